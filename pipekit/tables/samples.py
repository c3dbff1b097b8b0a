"""`Sample`, which finds how the columns of a file spell their numbers and dates.

It looks at the first rows. If those fit more than one spelling, it reads on, but only once some
cell's value depends on the answer.
"""

import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import chain, filterfalse
from typing import Any, NamedTuple

from pipekit.core.errors import DataError, listing
from pipekit.tables.table import Table
from pipekit.values.fields import key_for
from pipekit.values.numbers import read_numeral
from pipekit.values.spellings import COMMA, PLAIN, WAYS, Question, Spelling

SAMPLE_ROWS = 1_000
"""The number of rows from which a column's spelling is told."""
_ROWS_FOR_NAMES = 100
"""The number of records in which the names of fields are looked for."""
_LONGEST_NUMERAL = 39
"""A longer cell is not tried as a numeral, when all columns are searched for a decimal comma."""
_FITS_EITHER_MARK = re.compile(r"-?[1-9]\d{0,2}(?:\.\d{3}|,000)?").fullmatch
"""Matches the commonest numerals that fit either decimal mark, which saves reading them."""
_HAS_MARKS = re.compile(r"\d[.,]\d").search
_HAS_COMMA = re.compile(r"\d,\d").search
_HAS_DAY_AND_MONTH = re.compile(r"^ *\d\d?[./-]\d\d?[./-]\d\d", re.MULTILINE).search

Asked = tuple[Any, Question]
"""A column and a question about it. The column of items that are no records is None."""
Batches = Iterable[Sequence[Any]]
_Report = Callable[[Any, Spelling], None]
"""Is told of a column and its spelling, once that is final."""


def _cells(items: Sequence[Any], name: Any) -> Sequence[Any]:
    """Return the cells of a column, or of a tuple of columns that share one spelling."""
    if type(name) is tuple:
        return _cells_of_columns(items, name)
    if name is None:
        return () if type(items) is Table else items
    try:
        if type(items) is Table:
            return items.column(name).values
        return _cells_of_records(items, name)
    except DataError:
        return ()  # the run reports a name that fits no field, or two


def _cells_of_columns(items: Sequence[Any], names: tuple[Any, ...]) -> list[Any]:
    """Return the cells of several columns, row by row."""
    cells: list[Any] = []
    for item in items:
        for name in names:
            cells += _cells([item], name)
    return cells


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
    records = [item for item in items[:_ROWS_FOR_NAMES] if type(item) is dict]
    return tuple(dict.fromkeys(chain.from_iterable(records)))


def _texts(cells: Sequence[Any]) -> list[str]:
    """Return the distinct texts among some cells, in order. Bare digits show no spelling."""
    texts = {cell: None for cell in cells if isinstance(cell, str) and not cell.isdigit()}
    return list(texts)


def _rows(batches: Batches, start: int, stop: int) -> Iterator[Sequence[Any]]:
    """Yield the rows from `start` to `stop` in batches.

    It ends quietly where the file is broken, as reading it for the run will report that.
    """
    passed = 0
    with suppress(DataError):
        for items in batches:
            first = max(start - passed, 0)
            if start - passed < len(items):
                end = min(stop - passed, len(items))
                yield items[first:end]
            passed += len(items)
            if passed >= stop:
                return


class _FirstRows(NamedTuple):
    """What was seen in the first rows of a file."""

    found: set[Asked]
    """The questions for whose columns they had cells."""
    size: int


def _learn_from_first_rows(batches: Batches, spellings: Mapping[Asked, Spelling]) -> _FirstRows:
    """Rule out the ways of spelling that the cells of the first rows do not fit."""
    found = set()
    size = 0
    for items in _rows(batches, 0, SAMPLE_ROWS):
        size += len(items)
        for (name, question), spelling in spellings.items():
            cells = _cells(items, name)
            if cells:
                found.add((name, question))
            if spelling.ways:
                for text in _texts(cells):
                    spelling.vote(question.read(text, *question.settings))
    for spelling in spellings.values():
        spelling.take_likelier_way()
    return _FirstRows(found, size)


class _Scan:
    """One pass over the later rows, which is the `read_more` of several spellings.

    It reads on until the spelling that calls it is decided. The others learn from the same rows.
    """

    def __init__(self, again: Callable[[], Batches], spellings: dict[Asked, Spelling]) -> None:
        self.again = again
        self.spellings = spellings
        self.rows = _rows_after_the_first(again)
        self.lock = threading.Lock()
        self.report: _Report | None = None

    def __call__(self, wanted: Spelling) -> None:
        with self.lock:
            while wanted.read_more:
                items = next(self.rows, None)
                for asked, spelling in self.spellings.items():
                    if spelling.read_more:
                        self._learn(asked, spelling, items)

    def _learn(self, asked: Asked, spelling: Spelling, items: Sequence[Any] | None) -> None:
        """Learn a spelling from one batch. `items` is None at the end of the file."""
        name, question = asked
        texts = _texts(_cells(items or (), name))
        for text in filterfalse(_FITS_EITHER_MARK, texts):
            spelling.vote(question.read(text, *question.settings), is_late=True)
            spelling.take_likelier_way()
            if len(spelling.ways) < 2:
                break
        if items is None or len(spelling.ways) < 2:
            spelling.read_more = None
            if self.report:
                self.report(name, spelling)

    def __getstate__(self) -> Any:
        """Leave out the open file and the lock. A copy starts its own pass, and reports nothing."""
        return self.again, self.spellings

    def __setstate__(self, state: Any) -> None:
        _Scan.__init__(self, *state)


def _rows_after_the_first(again: Callable[[], Batches]) -> Iterator[Sequence[Any]]:
    """Yield the later rows. As a generator, it opens the file only if one is asked for."""
    yield from _rows(again(), SAMPLE_ROWS, sys.maxsize)


class Sample:
    """The rows of one file or list that show how its columns are spelled.

    `first` has the first rows, if they are at hand. `again` reads the rows from the start, and can
    be pickled. In a replay, `inherited` has the earlier run's choices, and no rows are read.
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
        """The answer to each question so far."""
        self.aliases: dict[Any, Any] = {}
        """The column of each field that was converted under another name."""
        self.absent: set[Asked] = set()
        """The questions about columns that it has no cells of."""
        self.token = b""
        """Identifies the sample in other processes. It is set when it is first pickled."""

    def spellings(
        self, questions: Sequence[Asked], notice: Callable[[str], None]
    ) -> list[Spelling]:
        """Return the spelling for each question. `notice` hears once of each that is not plain."""
        new = {}
        for asked in questions:
            if asked not in self.chosen:
                new[asked] = self._starting_spelling(*asked)
        if new:
            if self.inherited is None:
                self._decide(new, partial(self._report, notice))
            else:
                self.absent.update(asked for asked in new if new[asked] is PLAIN)
            self.chosen = self.chosen | new  # another thread may be reading the old dict
        return [self.chosen[asked] for asked in questions]

    def _report(self, notice: Callable[[str], None], column: Any, spelling: Spelling) -> None:
        """Give notice of a column's spelling, if some cell has needed it."""
        if not self.name or not spelling.ways or spelling.is_plain or not str(spelling):
            return
        if type(column) is tuple:
            column = listing(column, 3)
        notice(f"{self.name}: {column or 'each item'} is read with {spelling}")

    def _starting_spelling(self, name: Any, question: Question) -> Spelling:
        """Return a spelling that still allows all ways, or the one that is inherited."""
        if self.inherited is None:
            return Spelling(WAYS[question.kind], assumes_point=self.assumes_point)
        choices = self.inherited.get(question.kind, {})
        choice = choices.get(key_for(choices, str(name or "")))
        if not choice:
            return PLAIN
        ways, *details = choice  # as `stored` has listed them
        return Spelling(tuple(ways), *details)

    def _batches(self) -> Batches:
        if self.first:
            return self.first
        if self.again:
            return self.again()
        return ()

    def doubts_the_point(self) -> bool:
        """Tell whether some column has a decimal comma, or may have one."""
        if self.inherited is not None:
            return bool(self.inherited.get("doubts_the_point"))
        columns: defaultdict[Any, Spelling] = defaultdict(lambda: Spelling(WAYS["number"]))
        for items in _rows(self._batches(), 0, SAMPLE_ROWS):
            for name in [None, *fields_of(items)]:
                spelling = columns[name]
                texts = _texts(_cells(items, name))
                for text in filter(_HAS_MARKS, texts):
                    if len(text) <= _LONGEST_NUMERAL and COMMA in spelling.ways:
                        spelling.vote(read_numeral(text, percent=True))
        return any(map(self._may_have_decimal_comma, columns.values()))

    @cached_property
    def spelled_columns(self) -> frozenset[Any]:
        """The columns with a cell whose value may depend on the spelling, such as `4,70`."""
        if self.inherited is not None:
            names_by_kind = [self.inherited.get(kind, ()) for kind in WAYS]
            return frozenset(chain.from_iterable(names_by_kind))
        has_mark = _HAS_COMMA if self.assumes_point else _HAS_MARKS
        found = set()
        for items in _rows(self._batches(), 0, SAMPLE_ROWS):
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

    def _decide(self, new: dict[Asked, Spelling], report: _Report) -> None:
        """Decide spellings by the first rows. One that they leave in doubt may read later rows."""
        first_rows = _learn_from_first_rows(self._batches(), new)
        scan = None
        if self.again and first_rows.size == SAMPLE_ROWS:
            scan = _Scan(self.again, new)
            scan.report = report
        for asked, spelling in new.items():
            column, _ = asked
            if asked not in first_rows.found:
                spelling.ways = ()
                self.absent.add(asked)
            if scan and len(spelling.ways) > 1:
                spelling.read_more = scan
            else:
                report(column, spelling)
        # If the value of some cell among the first rows depends on it, it is needed right away.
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
            choices = stored.setdefault(question.kind, {})
            for name in names:
                choices[name] = choice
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
    """Return the one sample that this process has for a token, which is empty at first."""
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
