"""Finding the spelling of columns from the first rows of a file, and from more where needed."""

import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import filterfalse
from typing import Any

from pipekit.core.errors import DataError, listing
from pipekit.tables.table import Table
from pipekit.values.fields import key_for
from pipekit.values.numerals import read_numeral
from pipekit.values.spellings import COMMA, PLAIN, WAYS, Question, Spelling

ROWS = 1_000
_TELLS_NOTHING = re.compile(r"-?[1-9]\d{0,2}(?:\.\d{3}|,000)?").fullmatch
_HAS_MARKS = re.compile(r"\d[.,]\d").search

Asked = tuple[Any, Question]
"""A column and a question about it. The column of items that are no records is None."""
Batches = Iterable[Sequence[Any]]


def _cells(items: Sequence[Any], name: Any) -> Sequence[Any]:
    if type(name) is tuple:
        return [cell for item in items for one in name for cell in _cells([item], one)]
    if name is None:
        return () if type(items) is Table else items
    with suppress(DataError):
        if type(items) is Table:
            return items.column(name).values
        records = (item for item in items if type(item) is dict or isinstance(item, Mapping))
        return [
            one[key]
            for one in records
            if (key := name if name in one else key_for(one, name)) in one
        ]
    return ()


def fields_of(items: Sequence[Any]) -> tuple[Any, ...]:
    """Return the names of the fields of the first items."""
    if columns := getattr(items, "columns", None):
        return tuple(columns)
    return tuple(dict.fromkeys(name for one in items[:100] if type(one) is dict for name in one))


def _texts(cells: Sequence[Any]) -> list[str]:
    """Return the distinct texts that may tell something, in their order."""
    return [*{cell: None for cell in cells if isinstance(cell, str) and not cell.isdigit()}]


def _rows(batches: Batches, start: int, stop: int) -> Iterator[Sequence[Any]]:
    """Yield some rows in batches. Where the file is broken, reading it for the run will say so."""
    done = 0
    with suppress(DataError):
        for items in batches:
            if start - done < len(items):
                yield items[max(start - done, 0) : min(stop - done, len(items))]
            if (done := done + len(items)) >= stop:
                return


def vote_on(batches: Batches, spellings: Mapping[Asked, Spelling]) -> tuple[set[Asked], int]:
    """Let the first rows vote. Return what they have had cells for, and how many they are."""
    found, count = set(), 0
    for items in _rows(batches, 0, ROWS):
        count += len(items)
        for (name, question), spelling in spellings.items():
            if cells := _cells(items, name):
                found.add((name, question))
            for text in _texts(cells) if spelling.ways else ():
                spelling.vote(question.read(text, *question.settings))
    for spelling in spellings.values():
        spelling.take_likelier_way()
    return found, count


class _Scan:
    """One pass over the later rows for several spellings. It goes on when one of them needs it."""

    def __init__(self, again: Callable[[], Batches], spellings: dict[Asked, Spelling]) -> None:
        self.again, self.spellings = again, spellings
        self.rows, self.lock = _rows_after_the_first(again), threading.Lock()
        self.report: Callable[[Any, Spelling], None] | None = None

    def __call__(self, wanted: Spelling) -> None:
        with self.lock:
            while wanted.read_more:
                items = next(self.rows, None)
                for asked, spelling in self.spellings.items():
                    if spelling.read_more:
                        self._vote(asked, spelling, items)

    def _vote(self, asked: Asked, spelling: Spelling, items: Sequence[Any] | None) -> None:
        name, question = asked
        for text in filterfalse(_TELLS_NOTHING, _texts(_cells(items or (), name))):
            spelling.vote(question.read(text, *question.settings), is_late=True)
            spelling.take_likelier_way()
            if len(spelling.ways) < 2:
                break
        if items is None or len(spelling.ways) < 2:
            spelling.read_more = None
            if self.report:
                self.report(name, spelling)

    def __getstate__(self) -> Any:
        return self.again, self.spellings

    def __setstate__(self, state: Any) -> None:
        _Scan.__init__(self, *state)


def _rows_after_the_first(again: Callable[[], Batches]) -> Iterator[Sequence[Any]]:
    yield from _rows(again(), ROWS, sys.maxsize)


class Sample:
    """The evidence in one file or list: its `first` rows if they are at hand, or a way to read it.

    `again` reads it from the start, and can be pickled. `inherited` has an earlier run's choices.
    """

    def __init__(
        self,
        name: str = "",
        first: Batches | None = None,
        again: Callable[[], Batches] | None = None,
        *,
        assumes_point: bool = True,
        inherited: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.first, self.again = name, first, again
        self.assumes_point, self.inherited = assumes_point, inherited
        self.chosen: dict[Asked, Spelling] = {}
        self.aliases: dict[Any, Any] = {}
        """The column of each field that was converted under another name."""
        self.absent: set[Asked] = set()
        """What it has no cells for."""
        self.token = b""

    def spellings(
        self, questions: Sequence[Asked], notice: Callable[[str], None]
    ) -> list[Spelling]:
        """Answer the questions. Each choice that matters is given to `notice` once."""

        def report(name: Any, spelling: Spelling) -> None:
            if self.name and spelling.ways and not spelling.is_plain and str(spelling):
                name = listing(name, 3) if type(name) is tuple else name
                notice(f"{self.name}: {name or 'each item'} is read with {spelling}")

        if new := {one: self._open(*one) for one in questions if one not in self.chosen}:
            if self.inherited is None:
                self._decide(new, report)
            else:
                self.absent.update(one for one, spelling in new.items() if spelling is PLAIN)
            self.chosen = self.chosen | new
        return [self.chosen[one] for one in questions]

    def _open(self, name: Any, question: Question) -> Spelling:
        if self.inherited is None:
            return Spelling(WAYS[question.kind], assumes_point=self.assumes_point)
        known = self.inherited.get(question.kind, {})
        choice = known.get(key_for(known, str(name or "")))
        return Spelling(tuple(choice[0]), *choice[1:]) if choice else PLAIN

    def _batches(self) -> Batches:
        return self.first or (self.again() if self.again else ())

    def doubts_the_point(self) -> bool:
        """Tell whether some column has a decimal comma, or may have one."""
        if self.inherited is not None:
            return bool(self.inherited.get("doubts_the_point"))
        columns: defaultdict[Any, Spelling] = defaultdict(lambda: Spelling(WAYS["number"]))
        for items in _rows(self._batches(), 0, ROWS):
            for name in [None, *fields_of(items)]:
                for text in filter(_HAS_MARKS, _texts(_cells(items, name))):
                    if len(text) < 40 and COMMA in columns[name].ways:
                        columns[name].vote(read_numeral(text, None, True))
        return any(
            one.ways == (COMMA,)
            or (len(one.ways) > 1 and one.is_ambiguous and not self.assumes_point)
            for one in columns.values()
        )

    def without_rows(self) -> "Sample":
        """Return a copy that holds no rows, if it can read them again."""
        return (
            Sample(self.name, None, self.again, assumes_point=self.assumes_point)
            if self.again
            else self
        )

    def _decide(self, new: dict[Asked, Spelling], report: Callable[[Any, Spelling], None]) -> None:
        found, count = vote_on(self._batches(), new)
        scan = _Scan(self.again, new) if self.again and count == ROWS else None
        for asked, spelling in new.items():
            if asked not in found:
                spelling.ways = ()
                self.absent.add(asked)
            if scan and len(spelling.ways) > 1:
                spelling.read_more, scan.report = scan, report
            else:
                report(asked[0], spelling)
        for spelling in new.values():
            if spelling.read_more and spelling.is_ambiguous:
                spelling.read_more(spelling)

    def stored(self, *, with_aliases: bool) -> dict[str, Any]:
        """Return the choices that a replay must inherit, as JSON holds them."""
        stored: dict[str, Any] = {}
        for (column, question), one in self.chosen.items():
            if (column, question) in self.absent:
                continue
            aliases = [name for name, was in self.aliases.items() if with_aliases and was == column]
            choice = [one.ways, one.currency, one.assumes_point and not one.read_more]
            stored.setdefault(question.kind, {}).update(
                dict.fromkeys([str(column or ""), *aliases], choice)
            )
        return stored

    def __reduce__(self) -> tuple[Any, ...]:
        self.token = self.token or os.urandom(12)
        return _received, (self.token, vars(self) | {"first": None})


@lru_cache(maxsize=16)
def _by_token(token: bytes) -> Sample:
    return Sample()


def _received(token: bytes, state: dict[str, Any]) -> Sample:
    """Return the copy that this process has of a sample, so that it reads the file only once."""
    sample = _by_token(token)
    vars(sample).update(
        state, chosen=state["chosen"] | sample.chosen, absent=state["absent"] | sample.absent
    )
    return sample
