"""Parsing the text of a CSV file into tables, without Arrow.

Each block goes the quickest of three ways that can read it:

1. `_split_cells` cuts it up with the methods of `str`, if its quoting is regular.
2. The csv module reads it whole, if all its rows have the header's width.
3. The csv module reads it row by row, to deal with comments, blank rows and errors.
"""

import csv
import re
from collections.abc import Container, Iterable, Iterator
from functools import cached_property, partial
from operator import length_hint

from pipekit import DataError, Layout, Part
from pipekit.io.csv.dialect import (
    Dialect,
    Format,
    allow_cells_of,
    is_unclosed_quote,
    lines_of,
    quote_message,
    start_of_wide_row,
    wide_row_message,
)
from pipekit.plugin import (
    MAX_LINE,
    SECRET_NAME,
    TEXT,
    Column,
    Input,
    Later,
    Strided,
    Table,
    TextBlock,
    WidthError,
    has_total_stem,
    show,
)

BLOCK_BYTES = 2**16
"""This much text stays in the processor's cache while it is parsed."""
BYTES_A_COLUMN = 2**11
"""Each column of a block has a cost of its own, so a wide file gets larger blocks."""
_MOST_BLOCK_BYTES = 7 * 2**17
"""With larger blocks, a job on 2,000 columns would take over 100 MB."""

_CELL_END = "\0"
_ROW_END = "\1"
_STRAY_QUOTE = re.compile(r'"(?:(?<=[^\0"]")|[^\0"])')
"""A quote with anything but a `_CELL_END` or another quote on either side."""
_CHARACTERS_A_QUOTE = 25
"""Where quotes are more frequent than this, the csv module is quicker than `_split_cells`."""


class Rows:
    """The parser of one file. Give each block to `add`, and then call `finish`."""

    def __init__(self, source: Input, form: Format, names: list[str]) -> None:
        self.source = source
        self.form = form
        self.names = names
        self.width = len(names)
        self.layout = Layout(names)
        self.unfinished = TextBlock("", 0)
        """The start of a row that did not end within its block."""
        self.waiting: list[str] = []
        """The text that has come since, and is not parsed yet."""
        self.waiting_size = 0
        self.is_in_quotes = False
        """The quoted cell that the unfinished row has opened is known to be open still."""
        self.latest: str | frozenset[str] = ""
        """The text that the latest part came from, or its `suspects` once they are known."""

    def suspects(self) -> Container[str]:
        """Return the columns of the latest part that may have the stem of a word for total."""
        if isinstance(self.latest, str):
            names = self.names if has_total_stem(self.latest) else ()
            self.latest = frozenset(names)
        return self.latest

    @property
    def block_size(self) -> int:
        """How much text is best parsed at a time."""
        return max(BLOCK_BYTES, min(BYTES_A_COLUMN * self.width, _MOST_BLOCK_BYTES))

    def add(self, block: TextBlock) -> Iterator[Part]:
        """Take the next block, and yield the rows that are complete."""
        self.waiting.append(block.text)
        self.waiting_size += len(block.text)
        if self.is_in_quotes and self._closes_cell(block.text):
            self.is_in_quotes = False
        if self.is_in_quotes:
            self._check_length(len(self.unfinished.text) + self.waiting_size)
        # A row that spans many blocks is parsed again only each time that it has doubled.
        elif self.waiting_size >= len(self.unfinished.text) or block.pause:
            yield from self._parse_waiting(block)
        if block.pause:
            yield Part([], self.layout, pause=True)

    def finish(self) -> Iterator[Part]:
        """Yield the last rows of the file, or fail if it ends within a cell."""
        if self.unfinished.text:
            rest = [] if self.is_in_quotes else self.waiting
            yield from self._parse(self._unfinished_with(rest), is_last=True)

    def _parse_waiting(self, latest: TextBlock) -> Iterator[Part]:
        block = latest
        if self.unfinished.text or len(self.waiting) > 1:
            block = self._unfinished_with(self.waiting)
        yield from self._parse(block, is_last=False)
        self.waiting = []
        self.waiting_size = 0
        self.is_in_quotes = bool(self.unfinished.text) and self.form.is_plain

    def _unfinished_with(self, texts: list[str]) -> TextBlock:
        return TextBlock("".join([self.unfinished.text, *texts]), self.unfinished.line)

    def _closes_cell(self, text: str) -> bool:
        """Tell whether a text ends the open cell. Parsing it would take ten times the memory."""
        dialect = self.form.dialect
        assert dialect.quote
        _, closing, after = text.replace(dialect.quote * 2, "").partition(dialect.quote)
        if after[:1] not in (dialect.delimiter, "\r", "\n", ""):
            raise self.source.error(self.unfinished.line, quote_message(text, is_unclosed=False))
        return bool(closing)

    def _check_length(self, length: int) -> None:
        if length > MAX_LINE:
            raise self.source.error(
                self.unfinished.line,
                f"a quote opens here and is not closed within the limit of {MAX_LINE >> 20} MiB\n"
                'close it, or add quote=None if " is plain text',
            )

    def _parse(self, block: TextBlock, *, is_last: bool) -> Iterator[Part]:
        text = block.text
        dialect = self.form.dialect
        wide_row = start_of_wide_row(text, dialect.delimiter, dialect.quote)
        if wide_row is not None:
            above = TextBlock(text[:wide_row], block.line)
            yield from self._parse(above, is_last=False)
            raise self.source.error(above.next_line(), wide_row_message())
        allow_cells_of(len(text))
        self.unfinished = TextBlock("", 0)
        self.latest = text
        table = None if self._has_comment(text) else self._even_table(text)
        if table and not _has_blank_row(table):
            yield Part(table, self.layout, lines=self._line_numbers(block, len(table)))
        else:
            yield from self._parse_row_by_row(lines_of(text), block.line, is_last=is_last)

    def _has_comment(self, text: str) -> bool:
        mark = self.form.comment
        if not mark:
            return False
        return text.startswith(mark) or f"\n{mark}" in text or f"\r{mark}" in text

    def _even_table(self, text: str) -> Table | None:
        """Return the rows of a text, if all are whole and have the header's width."""
        if cells := _split_cells(text, self.form.dialect, self.width):
            step = self.width + 1
            columns: dict[str, Column] = {
                name: Strided(cells, place, step) for place, name in enumerate(self.names)
            }
            return Table(columns, len(cells) // step)
        try:
            rows = list(self.form.dialect.reader(lines_of(text), strict=True))
        except csv.Error:
            return None
        if set(map(len, rows)) != {self.width}:
            return None
        return Table.of_rows(self.names, rows, TEXT)

    def _line_numbers(self, block: TextBlock, row_count: int) -> Iterable[int]:
        """Return the line on which each row of a block starts."""
        quote = self.form.dialect.quote or '"'
        if self.form.is_plain and quote not in block.text:
            block.height = row_count  # each row is one line, which saves counting them
        if block.next_line() == block.line + row_count:
            return range(block.line, block.line + row_count)
        return Later(partial(self._starts_of_rows, block.text, block.line), row_count)

    def _starts_of_rows(self, text: str, first_line: int) -> list[int]:
        reader = self.form.dialect.reader(lines_of(text))
        ends = [first_line + reader.line_num for _ in reader]
        return [first_line, *ends][:-1]

    def _parse_row_by_row(
        self, lines: list[str], first_line: int, *, is_last: bool
    ) -> Iterator[Part]:
        """Yield the good rows as tables, and each bad one between them as a failure."""
        form = self.form
        quote = form.dialect.quote
        unread = iter(lines)
        reader = form.dialect.reader(unread, strict=True)
        rows: list[list[str]] = []
        numbers: list[int] = []
        # The reader's own count of lines would leave out the comments, which it never sees.
        while unread_count := length_hint(unread):
            start = len(lines) - unread_count
            error = None
            try:
                if form.comment and lines[start].startswith(form.comment):
                    next(unread)
                    if not form.is_comment_guessed:
                        continue
                    error = self._comment_error()
                else:
                    row = next(reader)
                    if len(row) != self.width or not row[0].strip():
                        has_quotes = quote and quote in lines[start]
                        if not has_quotes and not "".join(row).strip():
                            continue
                        error = self._fit_to_width(row, first_line + start, lines[start])
            except csv.Error as problem:
                is_unclosed = is_unclosed_quote(problem)
                if is_unclosed and not is_last:
                    self.unfinished = TextBlock("".join(lines[start:]), first_line + start)
                    self._check_length(len(self.unfinished.text))
                    break
                message = quote_message(lines[start], is_unclosed=is_unclosed)
                spans_lines = unread_count - length_hint(unread) > 1
                if is_unclosed or spans_lines:  # so the start of the next row is unknown
                    yield self._part(rows, numbers)
                    raise self.source.error(first_line + start, message) from None
                error = DataError(message)
            if error:
                yield self._part(rows, numbers)
                end = len(lines) - length_hint(unread)
                text = "".join(lines[start:end]).rstrip("\r\n")
                yield Part([text], self.layout, lines=[first_line + start], error=error)
                rows = []
                numbers = []
            else:
                rows.append(row)
                numbers.append(first_line + start)
        yield self._part(rows, numbers)

    def _part(self, rows: list[list[str]], line_numbers: list[int]) -> Part:
        if not rows:
            return Part([], self.layout, lines=line_numbers)
        return Part(Table.of_rows(self.names, rows, TEXT), self.layout, lines=line_numbers)

    def _comment_error(self) -> DataError:
        return DataError(
            "this may be a comment, like the lines above the header\n"
            'add comment="#" to pass over all such lines, '
            f"or skip={self.form.header_end - 1} if it is a record"
        )

    def _fit_to_width(self, row: list[str], line: int, text: str) -> DataError | None:
        """Pad a row or cut off its blank end, or else return the error for its width."""
        if self.form.pad:
            row += [""] * (self.width - len(row))
        if len(row) >= self.width and not "".join(row[self.width :]).strip():
            del row[self.width :]
            return None
        cause = f"the row has {len(row)} cells, and the header has {self.width}"
        if not self._has_secret:
            cause += f": {show(row, 100)}"
        error = WidthError(f"{cause}\n{self._width_hint(row, line, text)}")
        error.is_one_cell = len(row) == 1
        return error

    def _width_hint(self, row: list[str], line: int, text: str) -> str:
        """Return the likeliest fix for a row of the wrong width."""
        if text.startswith("#"):
            return 'if it is a comment, add comment="#"'
        if f"\\{self.form.dialect.delimiter}" in text or '\\"' in text:
            return 'if a backslash escapes the letter after it, add escape="\\\\"'
        opens_quote = any(cell.startswith("'") and not cell.endswith("'") for cell in row)
        if opens_quote and any(cell.endswith("'") for cell in row):
            return 'if its cells stand in single quotes, add quote="\'"'
        if len(row) > self.width:
            hint = "put quotes around a cell that holds the separator, or name more columns="
        else:
            hint = "if it leaves out empty cells at its end, add pad=True"
        is_near_header = line <= self.form.header_end + 3
        if is_near_header:
            hint += ", or add skip= if the header is further down"
            hint += ", or delimiter= for another separator"
        return hint

    @cached_property
    def _has_secret(self) -> bool:
        return any(SECRET_NAME.search(str(name)) for name in self.names)


def _has_blank_row(table: Table) -> bool:
    first, *others = table.columns.values()
    if all(map(str.strip, first)):
        return False
    blank_so_far = [row for row, cell in enumerate(first) if not cell.strip()]
    for column in others:
        blank_so_far = [row for row in blank_so_far if not column.values[row].strip()]
        if not blank_so_far:
            return False
    return True


def _split_cells(text: str, dialect: Dialect, width: int) -> list[str] | None:
    """Return all cells of a text in one list, with a `_ROW_END` after those of each row.

    This takes half the time of the csv module. It returns None unless all rows have the same
    width, and each quote opens a cell, closes one or is doubled within one.
    """
    if dialect.quote != '"' or dialect.is_spaced or not text.endswith("\n"):
        return None
    if dialect.escape and dialect.escape in text:
        return None
    # The even spans are outside quotes, and the odd ones within. `in` is ten times as fast
    # as a split that finds nothing.
    spans = text.split('"') if '"' in text else [text]
    is_quicker = len(spans) < 2 + len(text) / _CHARACTERS_A_QUOTE
    ends_outside_quotes = len(spans) % 2 == 1
    if not (is_quicker and ends_outside_quotes) or _CELL_END in text or _ROW_END in text:
        return None

    outside = '"'.join(spans[::2])  # each quote in it stands for a quoted span
    if "\r" in outside:
        outside = outside.replace("\r\n", "\n")
        if "\r" in outside:
            return None
    marked = outside.replace(dialect.delimiter, _CELL_END)
    marked = marked.replace("\n", _CELL_END + _ROW_END + _CELL_END)
    row_count = (len(marked) - len(outside)) // 2  # each line end has grown by two characters

    if len(spans) > 1:
        if _STRAY_QUOTE.search(marked):
            return None
        first, *between, last = marked.split('"')
        # Where nothing stands between two quoted spans, a quote was doubled.
        between = [span or '"' for span in between]
        spans[::2] = [first, *between, last]
        marked = "".join(spans)

    cells = marked.split(_CELL_END)
    cells.pop()
    step = width + 1
    if len(cells) != row_count * step or cells[width::step].count(_ROW_END) != row_count:
        return None
    return cells
