"""Finding the spelling of columns from the first rows of a file, and from more where needed."""

import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain, filterfalse
from typing import Any, NamedTuple

from pipekit.core.errors import DataError, listing
from pipekit.tables.table import Table
from pipekit.values.fields import key_for
from pipekit.values.numerals import read_numeral
from pipekit.values.spellings import COMMA, PLAIN, WAYS, Question, Spelling

ROWS = 1_000
"""A column's spelling is told from so many rows."""
_TELLS_NOTHING = re.compile(r"-?[1-9]\d{0,2}(?:\.\d{3}|,000)?").fullmatch
"""Matches the commonest numerals that fit either decimal mark, which saves reading them."""
_HAS_MARKS = re.compile(r"\d[.,]\d").search
_HAS_COMMA = re.compile(r"\d,\d").search
_HAS_DAY_AND_MONTH = re.compile(r"^ *\d\d?[./-]\d\d?[./-]\d\d", re.MULTILINE).search

Asked = tuple[Any, Question]
"""A column and a question about it. The column of items that are no records is None."""
Batches = Iterable[Sequence[Any]]


def _cells(items: Sequence[Any], name: Any) -> Sequence[Any]:
    """Return the cells of a column, or of a tuple of columns that share one spelling."""
    if type(name) is tuple:
        return [cell for item in items for part in name for cell in _cells([item], part)]
    if name is None:
        return () if type(items) is Table else items
    try:
        if type(items) is Table:
            return items.column(name).values
        return _cells_of_records(items, name)
    except DataError:
        return ()  # the run reports a name that fits no field, or two


def _cells_of_records(items: Sequence[Any], name: Any) -> list[Any]:
    cells = []
    for item in items:
        if type(item) is dict or isinstance(item, Mapping):  # the first test is far quicker
            key = name if name in item else key_for(item, name)
            if key in item:
                cells.append(item[key])
    return cells


def fields_of(items: Sequence[Any]) -> tuple[Any, ...]:
    """Return the names of the fields of the first items."""
    if isinstance(items, Table):
        return tuple(items.columns)
    records = [item for item in items[:100] if type(item) is dict]
    return tuple(dict.fromkeys(chain.from_iterable(records)))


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
            done += len(items)
            if done >= stop:
                return


class Turnout(NamedTuple):
    """The questions that the first rows had cells for, and how many rows those were."""

    found: set[Asked]
    rows: int


def vote_on(batches: Batches, spellings: Mapping[Asked, Spelling]) -> Turnout:
    """Let the cells of the first rows vote on the spelling of their columns."""
    found = set()
    count = 0
    for items in _rows(batches, 0, ROWS):
        count += len(items)
        for (name, question), spelling in spellings.items():
            cells = _cells(items, name)
            if cells:
                found.add((name, question))
            if spelling.ways:
                for text in _texts(cells):
                    spelling.vote(question.read(text, *question.settings))
    for spelling in spellings.values():
        spelling.take_likelier_way()
    return Turnout(found, count)


class _Scan:
    """One pass over the later rows for several spellings. It goes on when one of them needs it."""

    def __init__(self, again: Callable[[], Batches], spellings: dict[Asked, Spelling]) -> None:
        self.again = again
        self.spellings = spellings
        self.rows = _rows_after_the_first(again)
        self.lock = threading.Lock()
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
    """Yield the later rows. As a generator, it opens the file only if one is asked for."""
    yield from _rows(again(), ROWS, sys.maxsize)


class Sample:
    """The sample of one file or list: its `first` rows if they are at hand, or a way to read it.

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
        self.name = name
        self.first = first
        self.again = again
        self.assumes_point = assumes_point
        self.inherited = inherited
        self.chosen: dict[Asked, Spelling] = {}
        self.aliases: dict[Any, Any] = {}
        """The column of each field that was converted under another name."""
        self.absent: set[Asked] = set()
        """What it has no cells for."""
        self.token = b""
        """Tells the copies of one sample in another process, once it has been pickled."""

    def spellings(
        self, questions: Sequence[Asked], notice: Callable[[str], None]
    ) -> list[Spelling]:
        """Answer the questions. Each choice that matters is given to `notice` once."""

        def report(name: Any, spelling: Spelling) -> None:
            if self.name and spelling.ways and not spelling.is_plain and str(spelling):
                name = listing(name, 3) if type(name) is tuple else name
                notice(f"{self.name}: {name or 'each item'} is read with {spelling}")

        new = {asked: self._open(*asked) for asked in questions if asked not in self.chosen}
        if new:
            if self.inherited is None:
                self._decide(new, report)
            else:
                self.absent.update(asked for asked in new if new[asked] is PLAIN)
            self.chosen = self.chosen | new
        return [self.chosen[asked] for asked in questions]

    def _open(self, name: Any, question: Question) -> Spelling:
        """Return a spelling that no cell has voted on yet, or the one that is inherited."""
        if self.inherited is None:
            return Spelling(WAYS[question.kind], assumes_point=self.assumes_point)
        known = self.inherited.get(question.kind, {})
        choice = known.get(key_for(known, str(name or "")))
        if not choice:
            return PLAIN
        ways, *details = choice
        return Spelling(tuple(ways), *details)

    def _batches(self) -> Batches:
        if self.first:
            return self.first
        return self.again() if self.again else ()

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
        return any(map(self._may_have_decimal_comma, columns.values()))

    @cached_property
    def spelled_columns(self) -> frozenset[Any]:
        """The columns that have a cell which may be read by the column's spelling."""
        if self.inherited is not None:
            return frozenset(chain.from_iterable(self.inherited.get(kind, ()) for kind in WAYS))
        has_mark = _HAS_COMMA if self.assumes_point else _HAS_MARKS
        found = set()
        for items in _rows(self._batches(), 0, ROWS):
            for name in fields_of(items):
                lines = "\n".join(_texts(_cells(items, name)))
                if has_mark(lines) or _HAS_DAY_AND_MONTH(lines):
                    found.add(name)
        return frozenset(found)

    def _may_have_decimal_comma(self, spelling: Spelling) -> bool:
        if spelling.ways == (COMMA,):
            return True
        return len(spelling.ways) > 1 and spelling.is_ambiguous and not self.assumes_point

    def without_rows(self) -> "Sample":
        """Return a copy that holds no rows, if it can read them again."""
        if not self.again:
            return self
        return Sample(self.name, None, self.again, assumes_point=self.assumes_point)

    def _decide(self, new: dict[Asked, Spelling], report: Callable[[Any, Spelling], None]) -> None:
        """Let the first rows vote. Where they leave a doubt, the later rows can be asked."""
        found, count = vote_on(self._batches(), new)
        scan = _Scan(self.again, new) if self.again and count == ROWS else None
        for asked, spelling in new.items():
            if asked not in found:
                spelling.ways = ()
                self.absent.add(asked)
            if scan and len(spelling.ways) > 1:
                spelling.read_more = scan
                scan.report = report
            else:
                report(asked[0], spelling)
        for spelling in new.values():
            if spelling.read_more and spelling.is_ambiguous:
                spelling.read_more(spelling)

    def stored(self, *, with_aliases: bool) -> dict[str, Any]:
        """Return the choices that a replay must inherit, as JSON holds them."""
        stored: dict[str, Any] = {}
        for (column, question), spelling in self.chosen.items():
            if (column, question) in self.absent:
                continue
            names = [str(column or "")]
            if with_aliases:
                names += [name for name, source in self.aliases.items() if source == column]
            assumes_point = spelling.assumes_point and not spelling.read_more
            choice = [spelling.ways, spelling.currency, assumes_point]
            stored.setdefault(question.kind, {}).update(dict.fromkeys(names, choice))
        return stored

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.token:
            self.token = os.urandom(12)
        sent = _Sent(
            self.name,
            self.again,
            self.assumes_point,
            self.inherited,
            self.chosen,
            self.aliases,
            self.absent,
        )
        return _received, (self.token, sent)


class _Sent(NamedTuple):
    """What another process is told of a sample, which is all but its rows."""

    name: str
    again: Callable[[], Batches] | None
    assumes_point: bool
    inherited: Mapping[str, Any] | None
    chosen: dict[Asked, Spelling]
    aliases: dict[Any, Any]
    absent: set[Asked]


@lru_cache(maxsize=16)
def _by_token(token: bytes) -> Sample:
    sample = Sample()
    sample.token = token
    return sample


def _received(token: bytes, sent: _Sent) -> Sample:
    """Return the copy that this process has of a sample, so that it reads the file only once."""
    sample = _by_token(token)
    sample.name = sent.name
    sample.again = sent.again
    sample.assumes_point = sent.assumes_point
    sample.inherited = sent.inherited
    sample.aliases = sent.aliases
    # What this process has found out by itself stays.
    sample.chosen = sent.chosen | sample.chosen
    sample.absent = sent.absent | sample.absent
    return sample
