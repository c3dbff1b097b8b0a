"""Parsing the blocks of a large CSV file with Arrow, several at a time on threads.

Arrow gets a block only if its quoting is regular. Any other block goes to `Rows`, and so does any
row that is blank or of the wrong width. `Rows` therefore has the last word on what is an error.

In this file, a `row` counts all rows of a block, and an `index` only those in Arrow's arrays.
A `place` is that of a column.
"""

import codecs
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import cached_property, partial
from importlib import import_module
from typing import Any

from pipekit import Part
from pipekit.io.csv.dialect import DELIMITERS, allow_cells_of, lines_of
from pipekit.io.csv.rows import Rows
from pipekit.io.csv.verbatim import SourceColumn, verbatim_pattern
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
"""The most rows in one part."""
MOST_ODD_ROWS = 32
"""A block with more blank rows than this, or more of the wrong width, goes to `Rows` whole."""
_BLANK = rf"^{arrow.SPACE}*$"


def arrow_parts(rows: Rows, line: int, pool: Executor, *, seeks_totals: bool) -> Iterator[Part]:
    """Yield the parts of the rest of a file, which starts at a line."""
    rows.source.block_size = BLOCK_BYTES
    parser = _Parser(rows, seeks_totals=seeks_totals)
    for data, future in _parse_ahead(parser, pool):
        parsed = future.result()
        if parsed and not rows.unfinished.text:
            yield from parsed.parts(line)
            line += parsed.line_count
        else:
            for block in rows.source.decoded(data, line):
                yield from rows.add(block)
                line = block.next_line()


def parts_of_piece(rows: Rows, block: TextBlock) -> Iterator[Part] | None:
    """Return the parts of some whole rows, or None if Arrow cannot be given them."""
    parser = _Parser(rows, seeks_totals=False)
    parser.wanted = set(range(rows.width))
    parser.wants_verbatim = True
    parsed = parser.parse(block.text.encode())
    if parsed is None:
        return None
    return parsed.parts(block.line)


def has_stem(text: str) -> bool:
    """Tell whether raw text has the stem of a word for total, as `has_total_stem` does."""
    return _has_match(text.encode(), TOTAL_STEM + TOTAL_STEM_END)


def _has_match(data: Any, pattern: str) -> bool:
    """Tell whether some UTF-8, as bytes or as a buffer, has a match for one of Arrow's patterns."""
    if not data:
        return False
    [found] = arrow.matches(arrow.one_text(data), pattern)
    return bool(found.as_py())


def _count_lines(data: bytes) -> int:
    count = data.count(b"\n")
    if b"\r" in data:
        count += data.count(b"\r") - data.count(b"\r\n")
    if not data.endswith((b"\n", b"\r")):
        count += 1
    return count


class _Parser:
    """Parses the blocks of one file, and keeps what the earlier ones have shown."""

    def __init__(self, rows: Rows, *, seeks_totals: bool) -> None:
        self.rows = rows
        self.dialect = rows.form.dialect
        self.seeks_totals = seeks_totals
        self.arrow_csv = import_module("pyarrow.csv")
        self.wanted = {0}
        """The columns that are parsed at once: the first, and any that a stage has asked for."""
        self.has_line_breaks = False
        """Some quoted cell has had a line break, so a block must not end at just any line."""
        self.wants_verbatim = False
        """A writer has asked for a block's lines as they are, so the threads test later blocks."""

    def blocks(self) -> Iterator[bytes]:
        """Yield the rest of the file, cut between rows where that can be seen."""
        rest = b""
        for new, _ in self.rows.source.pieces:
            data = rest + new
            end = self._end_of_rows(data)
            rest = data[end:]
            yield data[:end]
        if rest:
            yield rest

    def _end_of_rows(self, data: bytes) -> int:
        """Return where to cut some lines so that an even number of quotes comes before the cut.

        The cut is at their end, if there is no such place in their second half.
        """
        if not (self.has_line_breaks and self.dialect.quote):
            return len(data)
        quote = self.dialect.quote.encode()
        if data.count(quote) % 2 == 0:
            return len(data)
        end = len(data)
        while True:
            last_quote = data.rfind(quote, 0, end)
            end = data.rfind(b"\n", 0, last_quote) + 1
            if end <= len(data) // 2:
                return len(data)
            if data.count(quote, end) % 2:
                return end

    def parse(self, data: bytes) -> "_Block | None":
        """Parse a block, or return None if it is one for `Rows`."""
        if len(data) > 4 * BLOCK_BYTES:  # it may be past the limit of a line
            return None
        for mark in (self.rows.form.comment, self.dialect.escape):
            if mark and mark.encode() in data:
                return None
        is_tested = self.wants_verbatim
        verbatim_end = self.verbatim_end(data) if is_tested else None
        # Lines that a writer can use are regular, which saves a second scan.
        has_breaks = not verbatim_end and not self._has_regular_quotes(data, allows_breaks=False)
        if has_breaks:
            self.has_line_breaks = True
        if data.startswith(codecs.BOM_UTF8):  # Arrow would drop it from the first cell
            return None
        if has_breaks and not self._has_regular_quotes(data, allows_breaks=True):
            return None
        try:
            arrow.one_text(data).validate(full=True)
            block = _Block(self, data, has_breaks)
        except arrow.library().ArrowInvalid:
            return None
        if len(block.blank_indexes) > MOST_ODD_ROWS:
            return None
        block.is_tested = is_tested
        block.verbatim_end = verbatim_end
        return block

    def verbatim_end(self, data: bytes) -> str | None:
        """Return the line end of a block, if the writer would write each line just as it is."""
        delimiter = self.dialect.delimiter
        if self.dialect.quote != '"' or delimiter not in DELIMITERS:
            return None
        line_end = "\r\n" if data.endswith(b"\r\n") else "\n"
        if _has_match(data, verbatim_pattern(delimiter, line_end)):
            return line_end
        return None

    def _has_regular_quotes(self, data: bytes, *, allows_breaks: bool) -> bool:
        """Tell whether each quoted cell is closed, and is followed by a delimiter or a line end."""
        if not self.dialect.quote or self.dialect.quote.encode() not in data:
            return True
        quote = rf"\x{ord(self.dialect.quote):02x}"
        ends = rf"\x{ord(self.dialect.delimiter):02x}\r\n"
        within_quotes = f"[^{quote}]" if allows_breaks else rf"[^{quote}\r\n]"
        quoted = f"{quote}(?:{within_quotes}|{quote}{quote})*{quote}"
        bare = f"[^{quote}{ends}][^{ends}]*"
        cell = f"(?:{quoted}|{bare}|)"
        binary = arrow.one_text(data).view(arrow.library().binary())
        [found] = arrow.matches(binary, rf"\A{cell}(?:[{ends}]{cell})*\z")
        return bool(found.as_py())

    def arrays(
        self, data: bytes, places: Sequence[int], uneven_rows: list[int], *, has_breaks: bool
    ) -> dict[int, Any]:
        """Parse some columns. Rows of the wrong width are left out, and added to `uneven_rows`."""

        def leave_out(row: Any) -> str:
            uneven_rows.append(row.number - 1)
            return "skip" if len(uneven_rows) <= MOST_ODD_ROWS else "error"

        pyarrow = arrow.library()
        names = list(map(str, range(self.rows.width)))
        reading = self.arrow_csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=names
        )
        parsing = self.arrow_csv.ParseOptions(
            delimiter=self.dialect.delimiter,
            quote_char=self.dialect.quote or False,
            ignore_empty_lines=False,
            newlines_in_values=has_breaks,
            invalid_row_handler=leave_out,
        )
        converting = self.arrow_csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pyarrow.string()),
            include_columns=[names[place] for place in places],
        )
        table = self.arrow_csv.read_csv(pyarrow.BufferReader(data), reading, parsing, converting)
        return dict(zip(places, map(_one_array, table.columns), strict=True))


def _one_array(column: Any) -> Any:
    """Return a chunked array as one array, with no copy if it has a single chunk."""
    if column.num_chunks == 1:
        return column.chunk(0)
    return column.combine_chunks()


class _Block:
    """One block that Arrow has parsed. The columns that nobody wants yet are parsed on demand."""

    def __init__(self, parser: _Parser, data: bytes, has_breaks: bool) -> None:
        self.parser = parser
        self.data = data
        self.has_breaks = has_breaks
        """Some quoted cell has a line break, so rows and lines differ."""
        self.width = parser.rows.width
        self.is_tested = False
        """Its `verbatim_end` has been looked for."""
        self.verbatim_end: str | None = None
        """Its line end, if a writer can use its lines as they are."""
        self.lock = threading.Lock()
        self.line_array: Any = None
        self.cells_by_index: dict[int, list[str]] = {}
        """The single rows that the csv module has parsed."""
        self.uneven_rows: list[int] = []
        """The rows that Arrow left out, as they have the wrong width."""

        has_stem = parser.seeks_totals and _has_match(data, TOTAL_STEM + TOTAL_STEM_END)
        places = sorted(parser.wanted.copy())  # a copy, as another thread may add to it
        # The search for totals reads the last row, which line breaks in cells make slow to find.
        if has_stem or (has_breaks and parser.seeks_totals):
            places = list(range(self.width))
        self.arrays = parser.arrays(data, places, self.uneven_rows, has_breaks=has_breaks)
        self.size = len(self.arrays[0])
        self.row_count = self.size + len(self.uneven_rows)
        self.line_count = _count_lines(data) if has_breaks else self.row_count
        self.suspects = self._columns_with_stem() if has_stem else frozenset[str]()
        """The columns that may have the stem of a word for total."""
        self.blank_indexes = self._find_blank_indexes()
        """Where all cells are blank. Such a row is a record only if it has quotes."""

    def _columns_with_stem(self) -> frozenset[str]:
        names = []
        for place, name in enumerate(self.parser.rows.names):
            _validity, _offsets, text = self.arrays[place].buffers()
            if _has_match(text, TOTAL_STEM):
                names.append(name)
        return frozenset(names)

    def _find_blank_indexes(self) -> list[int]:
        if not self.size:
            return []
        # If each first cell starts with a visible ASCII character, no row is blank.
        bounds = arrow.compute().min_max(self.arrays[0]).as_py()
        if "!" <= bounds["min"] <= bounds["max"] < "\x80":
            return []
        blank_so_far = set(range(self.size))
        for place in range(self.width):
            is_blank = arrow.matches(self.array(place), _BLANK)
            blank_so_far.intersection_update(arrow.places_of(is_blank))
            if not blank_so_far:
                break
        return sorted(blank_so_far)

    def array(self, place: int) -> Any:
        """Return a column. If it is not parsed yet, all such columns are parsed in one pass."""
        with self.lock:
            if place not in self.arrays:
                others = [one for one in range(self.width) if one not in self.arrays]
                self.arrays |= self.parser.arrays(self.data, others, [], has_breaks=self.has_breaks)
        return self.arrays[place]

    def verbatim_lines(self, delimiter: str) -> Callable[[], Any] | None:
        """Return a function that gives its lines as an array, if a writer can use them."""
        if delimiter != self.parser.dialect.delimiter:
            return None
        self.parser.wants_verbatim = True
        if not self.is_tested:
            self.is_tested = True
            self.verbatim_end = self.parser.verbatim_end(self.data)
        if self.verbatim_end is None or self.uneven_rows:
            return None
        return self._line_array

    def _line_array(self) -> Any:
        assert self.verbatim_end
        with self.lock:
            if self.line_array is None:
                self.line_array = arrow.split(self.data, self.verbatim_end).slice(0, self.size)
        return self.line_array

    @cached_property
    def _lines(self) -> list[bytes]:
        return self.data.splitlines(keepends=True)

    @cached_property
    def _starts(self) -> Sequence[int]:
        """The line in the block at which each row starts, and then the number of lines."""
        if not self.has_breaks:
            return range(self.line_count + 1)
        allow_cells_of(len(self.data))
        reader = self.parser.dialect.reader(map(bytes.decode, self._lines))
        ends = [reader.line_num for _ in reader]
        return [0, *ends]

    def _text_of(self, row: int) -> str:
        # The search for totals reads the last row of every block, so this saves splitting them.
        if row == self.line_count - 1 and not self.has_breaks:
            start = self.data.rfind(b"\n", 0, -1) + 1
            last_lines = self.data[start:].splitlines(keepends=True)
            return last_lines[-1].decode()
        lines = self._lines[self._starts[row] : self._starts[row + 1]]
        return b"".join(lines).decode()

    def _row_at(self, index: int) -> int:
        row = index
        for uneven in self.uneven_rows:
            if uneven <= row:
                row += 1
        return row

    def cells(self, index: int) -> list[str]:
        """Return the cells of one row, without parsing any more columns."""
        if index not in self.cells_by_index:
            text = self._text_of(self._row_at(index))
            allow_cells_of(len(text))
            self.cells_by_index[index] = next(self.parser.dialect.reader(lines_of(text)))
        return self.cells_by_index[index]

    def parts(self, line: int) -> Iterator[Part]:
        """Yield its rows as tables, and give the odd ones between them to `Rows`."""
        rows = self.parser.rows
        places = enumerate(rows.names)
        table = Table({name: _Cells(self, place) for place, name in places}, self.size)
        blank_rows = map(self._row_at, self.blank_indexes)
        start = 0
        for row in sorted([*self.uneven_rows, *blank_rows]):
            yield from self._parts_between(table, line, start, row)
            yield from rows.add(TextBlock(self._text_of(row), line + self._starts[row]))
            start = row + 1
        yield from self._parts_between(table, line, start, self.row_count)

    def _parts_between(self, table: Table, line: int, start: int, stop: int) -> Iterator[Part]:
        """Yield the rows from `start` up to `stop`, none of which is odd."""
        size = stop - start
        if not size:
            return
        line_numbers: Sequence[int] = range(line + start, line + stop)
        if self.has_breaks:
            line_numbers = Later(partial(self._line_numbers, line, start, stop), size)
        index = start - sum(uneven < start for uneven in self.uneven_rows)
        records = table[index : index + size]
        rows = self.parser.rows
        for first in range(0, size, MOST_ROWS):
            some = slice(first, first + MOST_ROWS)
            rows.latest = self.suspects
            yield Part(records[some], rows.layout, lines=line_numbers[some])

    def _line_numbers(self, line: int, start: int, stop: int) -> list[int]:
        return [line + offset for offset in self._starts[start:stop]]


class _Cells(SourceColumn):
    """A column of a block. Once all of it is asked for, later blocks parse it at once."""

    is_arrow = True
    _types = TEXT
    block: _Block

    def __init__(self, block: _Block, place: int) -> None:
        self.block = block
        self.place = place
        self.size = block.size

    def _make(self) -> Any:
        self.block.parser.wanted.add(self.place)
        return self.block.array(self.place)

    def cell(self, index: int) -> Any:
        array = self.block.arrays.get(self.place)
        if array is None:
            return self.block.cells(index)[self.place]
        return array[index].as_py()


def _parse_ahead(parser: _Parser, pool: Executor) -> Iterator[tuple[bytes, Future[_Block | None]]]:
    """Yield each block with the future of its parse, while the threads parse the next ones.

    If the file cannot be read, the blocks before that point come first.
    """
    pending: deque[tuple[bytes, Future[_Block | None]]] = deque()
    try:
        for count, data in enumerate(parser.blocks()):
            pending.append((data, pool.submit(parser.parse, data)))
            # Nothing is parsed ahead of the first block, which shows what columns are wanted.
            if len(pending) > min(count, thread_count()):
                yield pending.popleft()
    except Exception:
        yield from pending
        raise
    yield from pending
