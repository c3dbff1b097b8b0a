"""Finding the spelling of columns from the first rows of a file, and from more where needed."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pipekit.errors import DataError
from pipekit.records.fields import key_for
from pipekit.records.spellings import WAYS, Question, Spelling
from pipekit.records.table import Table

ROWS = 1_000

Asked = tuple[Any, Question]
"""A column and a question about it. The column of items that are no records is None."""
Batches = Iterable[Sequence[Any]]


def _cells(items: Sequence[Any], name: Any) -> Sequence[Any]:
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


def vote_on(batches: Batches, spellings: Mapping[Asked, Spelling]) -> set[Asked]:
    """Let the first rows vote, and return what they have had cells for."""
    found = set()
    for items in _rows(batches, 0, ROWS):
        for (name, question), spelling in spellings.items():
            if cells := _cells(items, name):
                found.add((name, question))
            for text in _texts(cells) if spelling.ways else ():
                spelling.vote(question.read(text, *question.settings))
    return found


class _Scan:
    """One pass over the later rows for several spellings. It goes on when one of them needs it."""

    def __init__(self, again: Callable[[], Batches], spellings: dict[Asked, Spelling]) -> None:
        self.again, self.spellings = again, spellings
        self.rows, self.lock = _rows_after_the_first(again), threading.Lock()
        self.report: Callable[[Any, Spelling], None] | None = None

    def __call__(self, wanted: Spelling) -> None:
        with self.lock:
            while wanted.settle:
                items = next(self.rows, None)
                for asked, spelling in self.spellings.items():
                    if spelling.settle:
                        self._vote(asked, spelling, items)

    def _vote(self, asked: Asked, spelling: Spelling, items: Sequence[Any] | None) -> None:
        name, question = asked
        for text in _texts(_cells(items or (), name)):
            spelling.vote(question.read(text, *question.settings), is_late=True)
            if len(spelling.ways) < 2:
                break
        if items is None or len(spelling.ways) < 2:
            spelling.settle = None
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
        self.token = b""

    def spellings(
        self, questions: Sequence[Asked], notice: Callable[[str], None]
    ) -> list[Spelling]:
        """Answer the questions. Each choice that matters is given to `notice` once."""

        def report(name: Any, spelling: Spelling) -> None:
            if self.name and spelling.ways and not spelling.is_plain and str(spelling):
                notice(f"{self.name}: {name or 'each item'} is read with {spelling}")

        if new := {one: self._open(*one) for one in questions if one not in self.chosen}:
            if self.inherited is None:
                self._decide(new, report)
            self.chosen = self.chosen | new
        return [self.chosen[one] for one in questions]

    def _open(self, name: Any, question: Question) -> Spelling:
        if self.inherited is None:
            return Spelling(WAYS[question.kind], assumes_point=self.assumes_point)
        known = self.inherited.get(question.kind, {})
        ways, currency, assumes_point = known.get(key_for(known, name or ""), ((), "", True))
        return Spelling(tuple(ways), currency, assumes_point)

    def _decide(self, new: dict[Asked, Spelling], report: Callable[[Any, Spelling], None]) -> None:
        found = vote_on(self.first or (self.again() if self.again else ()), new)
        scan = self.again and _Scan(self.again, new)
        for asked, spelling in new.items():
            spelling.ways = spelling.ways if asked in found else ()
            if scan and len(spelling.ways) > 1:
                spelling.settle, scan.report = scan, report
            else:
                report(asked[0], spelling)
        for spelling in new.values():
            if spelling.settle and spelling.is_torn:
                spelling.settle(spelling)

    def stored(self, *, with_aliases: bool) -> dict[str, Any]:
        """Return the choices that a replay must inherit, as JSON holds them."""
        stored: dict[str, Any] = {}
        for (column, question), one in self.chosen.items():
            aliases = [name for name, was in self.aliases.items() if with_aliases and was == column]
            choice = [one.ways, one.currency, one.assumes_point and not one.settle]
            stored.setdefault(question.kind, {}).update(
                dict.fromkeys([column or "", *aliases], choice)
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
    vars(sample).update(state, chosen=state["chosen"] | sample.chosen)
    return sample
