"""Parsing the blocks of a large CSV file with Arrow, several at a time.

Arrow gets a block only if its quoting is plain. Any other block, and any row that is blank or of
the wrong width, goes to the csv module, which so has the last word on what is an error.
"""

import csv
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from importlib import import_module
from itertools import pairwise
from typing import Any

from pipekit import Part
from pipekit.io.csv.dialect import DELIMITERS, allow_cells_of, lines_of
from pipekit.io.csv.rows import Rows
from pipekit.io.csv.verbatim import SourceColumn, pattern_of
from pipekit.plugin import (
    TEXT,
    TOTAL_STEM,
    TOTAL_STEM_END,
    Later,
    Table,
    TextBlock,
    arrow,
    thread_count,
)

BLOCK_BYTES = 2**20
MOST_ROWS = 2**15
MOST_ODD_ROWS = 32
_BLANK = rf"^{arrow.SPACE}*$"


class _Parser:
    """What the blocks of one file share. `wanted` has the columns that a stage has asked for."""

    def __init__(self, rows: Rows, *, seeks_totals: bool) -> None:
        self.rows, self.wanted = rows, {0}
        self.seeks_totals = seeks_totals
        self.csv = import_module("pyarrow.csv")
        self.delimiter, self.quote = (
            rows.form.dialect["delimiter"],
            rows.form.dialect.get("quotechar", ""),
        )
        self.has_line_breaks = False
        """Some quoted cell has had one, so a block must not end at just any line."""
        self.wants_lines = False
        """A writer has asked for a block's lines as they are, so each later one is tested."""

    def verbatim_end(self, data: bytes) -> str | None:
        """Return the line end of a block, if a writer would spell each line as it stands."""
        if self.quote != '"' or self.delimiter not in DELIMITERS:
            return None
        end = "\r\n" if data.endswith(b"\r\n") else "\n"
        return end if _has(data, pattern_of(self.delimiter, end)) else None

    def is_plain(self, data: bytes, *, within_cells: str) -> bool:
        """Check that each quoted cell is closed, and followed by nothing but its separator."""
        quote, ends = (f"\\x{ord(one):02x}" for one in (self.quote, self.delimiter))
        ends += r"\r\n"
        quoted = f"{quote}(?:[^{quote}{within_cells}]|{quote}{quote})*{quote}"
        cell = f"(?:{quoted}|[^{quote}{ends}][^{ends}]*|)"
        whole = arrow.one_text(data).view(arrow.library().binary())
        return bool(arrow.matches(whole, rf"\A{cell}(?:[{ends}]{cell})*\z")[0].as_py())

    def arrays(
        self, data: bytes, places: Sequence[int], odd: list[int], *, has_breaks: bool
    ) -> dict[int, Any]:
        """Parse some columns. The rows of another width are left out, and added to `odd`."""

        def note(row: Any) -> str:
            odd.append(row.number - 1)
            return "skip" if len(odd) <= MOST_ODD_ROWS else "error"

        library, names = arrow.library(), list(map(str, range(self.rows.width)))
        table = self.csv.read_csv(
            library.BufferReader(data),
            self.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            self.csv.ParseOptions(
                delimiter=self.delimiter, quote_char=self.quote or False, ignore_empty_lines=False,
                newlines_in_values=has_breaks, invalid_row_handler=note,
            ),
            self.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, library.string()),
                include_columns=[names[place] for place in places],
            ),
        )  # fmt: skip
        columns = (
            one.chunk(0) if one.num_chunks == 1 else one.combine_chunks() for one in table.columns
        )
        return dict(zip(places, columns, strict=True))

    def parse(self, data: bytes) -> "_Parsed | None":
        if len(data) > 4 * BLOCK_BYTES:  # it may be past the limit of a line
            return None
        form = self.rows.form
        if any(
            mark and mark.encode() in data
            for mark in (form.comment, form.dialect.get("escapechar"))
        ):
            return None
        is_tested = self.wants_lines
        verbatim_end = self.verbatim_end(data) if is_tested else None
        has_breaks = (
            verbatim_end is None
            and bool(self.quote)
            and self.quote.encode() in data
            and not self.is_plain(data, within_cells=r"\r\n")
        )
        self.has_line_breaks |= has_breaks
        if data.startswith(b"\xef\xbb\xbf") or (
            has_breaks and not self.is_plain(data, within_cells="")
        ):
            return None
        try:
            arrow.one_text(data).validate(full=True)
            parsed = _Parsed(self, data, has_breaks)
        except arrow.library().ArrowInvalid:
            return None
        parsed.is_tested = is_tested
        parsed.verbatim_end = verbatim_end
        return parsed if len(parsed.blank) <= MOST_ODD_ROWS else None

    def pieces(self) -> Iterator[bytes]:
        """Yield the rest of the file, cut where the quotes are even if cells have line breaks."""
        rest = b""
        for data, _ in self.rows.source.pieces:
            data, rest = rest + data, b""
            end = len(data)
            if self.has_line_breaks and data.count(quote := self.quote.encode()) % 2:
                end = data.rfind(b"\n", 0, data.rfind(quote)) + 1
                while end > len(data) // 2 and not data.count(quote, end) % 2:
                    end = data.rfind(b"\n", 0, data.rfind(quote, 0, end)) + 1
            if len(data) // 2 < end < len(data):
                data, rest = data[:end], data[end:]
            yield data
        yield from [rest] if rest else ()


def _count_lines(data: bytes) -> int:
    returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + returns + (not data.endswith((b"\n", b"\r")))


def _has(data: Any, pattern: str) -> bool:
    return bool(data and arrow.matches(arrow.one_text(data), pattern)[0].as_py())


class _Parsed:
    """One block. `odd` has the rows that Arrow left out, and `blank` those that may be blank."""

    def __init__(self, parser: _Parser, data: bytes, has_breaks: bool) -> None:
        self.parser, self.data, self.has_breaks = parser, data, has_breaks
        self.verbatim_end: str | None = None
        """Its line end, if it `is_tested` and a writer can use its lines as they stand."""
        self.is_tested = False
        self.width = parser.rows.width
        self.odd: list[int] = []
        self.parsing = threading.Lock()
        self.line_array: Any = None
        has_any = parser.seeks_totals and _has(data, TOTAL_STEM + TOTAL_STEM_END)
        places = sorted(parser.wanted.copy())
        # The search for totals reads the last row, which line breaks in cells make slow to find.
        if has_any or (has_breaks and parser.seeks_totals):
            places = list(range(parser.rows.width))
        self.arrays = parser.arrays(data, places, self.odd, has_breaks=has_breaks)
        self.suspects = frozenset(
            name
            for place, name in enumerate(parser.rows.names)
            if has_any and _has(self.arrays[place].buffers()[2], TOTAL_STEM)
        )
        self.rows_read: dict[int, list[str]] = {}
        self.size = len(self.arrays[0])
        self.blank = self._blank_rows()
        self.height = _count_lines(data) if has_breaks else self.size + len(self.odd)

    def _blank_rows(self) -> list[int]:
        bounds = arrow.compute().min_max(self.arrays[0]).as_py()
        if not self.size or "!" <= bounds["min"] <= bounds["max"] < "\x80":
            return []
        found = set(range(self.size))
        for place in range(self.parser.rows.width):
            found = found and found.intersection(
                arrow.places_of(arrow.matches(self.array(place), _BLANK))
            )
        return sorted(found)

    def array(self, place: int) -> Any:
        with self.parsing:
            if place not in self.arrays:
                others = [one for one in range(self.parser.rows.width) if one not in self.arrays]
                self.arrays |= self.parser.arrays(self.data, others, [], has_breaks=self.has_breaks)
        return self.arrays[place]

    def verbatim_lines(self, delimiter: str) -> Callable[[], Any] | None:
        if delimiter != self.parser.delimiter:
            return None
        self.parser.wants_lines = True
        if not self.is_tested:
            self.is_tested = True
            self.verbatim_end = self.parser.verbatim_end(self.data)
        if self.verbatim_end is None or self.odd:
            return None
        return self._line_array

    def _line_array(self) -> Any:
        assert self.verbatim_end
        with self.parsing:
            if self.line_array is None:
                self.line_array = arrow.split(self.data, self.verbatim_end).slice(0, self.size)
        return self.line_array

    @cached_property
    def lines(self) -> list[bytes]:
        return self.data.splitlines(keepends=True)

    @cached_property
    def starts(self) -> Sequence[int]:
        """The line in the block at which each row starts, and then the number of lines."""
        if not self.has_breaks:
            return range(self.height + 1)
        allow_cells_of(len(self.data))
        reader = csv.reader(map(bytes.decode, self.lines), **self.parser.rows.form.dialect)
        return [0, *(reader.line_num for _ in reader)]

    def text(self, row: int) -> str:
        if row == self.height - 1 and not self.has_breaks:  # each block's is looked at
            return (
                self.data[self.data.rfind(b"\n", 0, -1) + 1 :]
                .splitlines(keepends=True)[-1]
                .decode()
            )
        return b"".join(self.lines[self.starts[row] : self.starts[row + 1]]).decode()

    def row_of(self, place: int) -> int:
        """Return which of the block's rows is at a place in the arrays."""
        for row in self.odd:
            place += row <= place
        return place

    def cells(self, place: int) -> list[str]:
        if place not in self.rows_read:
            allow_cells_of(len(text := self.text(self.row_of(place))))
            self.rows_read[place] = next(
                csv.reader(lines_of(text), **self.parser.rows.form.dialect)
            )
        return self.rows_read[place]

    def parts(self, line: int) -> Iterator[Part]:
        """Yield the tables between the rows that the csv module must look at, and those rows."""
        rows, count = self.parser.rows, self.size + len(self.odd)
        table = Table({name: _Cells(self, n) for n, name in enumerate(rows.names)}, self.size)
        for before, row in pairwise(
            [-1, *sorted([*self.odd, *map(self.row_of, self.blank)]), count]
        ):
            if size := row - before - 1:
                start = before + 1 - sum(odd <= before for odd in self.odd)
                lines: Any = range(line + before + 1, line + row)
                if self.has_breaks:
                    lines = Later(partial(self._line_numbers, line, before + 1, row), size)
                part = table[start : start + size]
                for first in range(0, size, MOST_ROWS):
                    some = slice(first, first + MOST_ROWS)
                    rows.latest = self.suspects
                    yield Part(part[some], rows.layout, lines=lines[some])
            if row < count:
                yield from rows.add(TextBlock(self.text(row), line + self.starts[row]))

    def _line_numbers(self, line: int, start: int, stop: int) -> list[int]:
        return [line + offset for offset in self.starts[start:stop]]


class _Cells(SourceColumn):
    """A column of a block. Asking for all of it has it parsed with the later blocks at once."""

    is_arrow, _types = True, TEXT
    block: _Parsed

    def __init__(self, block: _Parsed, place: int) -> None:
        self.block, self.place, self.size = block, place, block.size

    def _make(self) -> Any:
        self.block.parser.wanted.add(self.place)
        return self.block.array(self.place)

    def cell(self, place: int) -> Any:
        array = self.block.arrays.get(self.place)
        return self.block.cells(place)[self.place] if array is None else array[place].as_py()


def _ahead(parser: _Parser, pool: Any) -> Iterator[tuple[bytes, Any]]:
    """Yield each block with its parse. One that cannot be read fails after those before it."""
    pending: deque[tuple[bytes, Any]] = deque()
    try:
        for count, data in enumerate(parser.pieces()):
            pending.append((data, pool.submit(parser.parse, data)))
            if len(pending) > min(count, thread_count()):  # the first shows what is wanted
                yield pending.popleft()
    except Exception:
        yield from pending
        raise
    yield from pending


def arrow_parts(rows: Rows, line: int, pool: Any, *, seeks_totals: bool) -> Iterator[Part]:
    """Yield the parts of the rest of a file, which starts at a line."""
    rows.source.block_size = BLOCK_BYTES
    for data, future in _ahead(_Parser(rows, seeks_totals=seeks_totals), pool):
        if (parsed := future.result()) and not rows.unfinished.text:
            yield from parsed.parts(line)
            line += parsed.height
        else:
            for block in rows.source.decoded(data, line):
                yield from rows.add(block)
                line = block.next_line()


def parts_of_piece(rows: Rows, block: TextBlock) -> Iterator[Part] | None:
    """Return the parts of some whole rows, unless Arrow cannot be given them."""
    parser = _Parser(rows, seeks_totals=False)
    parser.wanted = set(range(rows.width))
    parser.wants_lines = True
    parsed = parser.parse(block.text.encode())
    return parsed.parts(block.line) if parsed else None


def has_stem(text: str) -> bool:
    """Tell whether raw text has the stem of a word for total."""
    return _has(text.encode(), TOTAL_STEM + TOTAL_STEM_END)
