"""Parsing the rows of a CSV file into tables."""

import csv
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import cached_property, partial
from operator import length_hint
from typing import Any

from pipekit import DataError, Layout, Part
from pipekit.io.csv.dialect import Format, allow_cells_of, lines_of, quote_error, rows_of
from pipekit.io.csv.splitter import plain_cells
from pipekit.io.csv.width import start_of_wide_row, too_wide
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
BYTES_A_COLUMN = 2**11


def _has_blank_row(table: Table) -> bool:
    first, *others = table.columns.values()
    if all(map(str.strip, first)):
        return False
    suspects = [row for row, cell in enumerate(first) if not cell.strip()]
    for column in others:
        suspects = suspects and [row for row in suspects if not column.values[row].strip()]
    return bool(suspects)


class Rows:
    """Turns the blocks of one file into parts."""

    def __init__(self, source: Input, form: Format, names: list[str]) -> None:
        self.source, self.form, self.names, self.width = source, form, names, len(names)
        self.layout = Layout(names)
        self.unfinished = TextBlock("", 0)
        """The start of a row that has not ended yet. `waiting` has the text since."""
        self.waiting: list[str] = []
        self.size, self.is_open = 0, False
        self.latest: str | frozenset[str] = ""
        """The text that the latest part came from, or else the `suspects` in it."""

    def suspects(self) -> Container[str]:
        """Name the columns of the latest part that may have the stem of a word for total."""
        if isinstance(self.latest, str):
            self.latest = frozenset(self.names if has_total_stem(self.latest) else ())
        return self.latest

    @property
    def block_size(self) -> int:
        """So much text stays in the processor's cache. Each column has a cost of its own, too."""
        return max(BLOCK_BYTES, min(BYTES_A_COLUMN * self.width, 2**20))

    def table(self, rows: list[list[str]]) -> Table | list[Any]:
        return Table.of_rows(self.names, rows, TEXT) if rows else []

    def add(self, block: TextBlock) -> Iterator[Part]:
        self.waiting.append(block.text)
        self.size += len(block.text)
        self.is_open = self.is_open and not self._closes_cell(block.text)
        if self.is_open:
            self._check_length(len(self.unfinished.text) + self.size)
        # A row that spans many blocks is parsed again only each time that it has doubled.
        elif self.size >= len(self.unfinished.text) or block.pause:
            is_alone = len(self.waiting) == 1 and not self.unfinished.text
            yield from self._parse(block if is_alone else self._joined(self.waiting), last=False)
            self.waiting, self.size = [], 0
            self.is_open = bool(self.unfinished.text) and self.form.is_plain
        if block.pause:
            yield Part([], self.layout, pause=True)

    def finish(self) -> Iterator[Part]:
        if self.unfinished.text:
            rest = [] if self.is_open else self.waiting
            yield from self._parse(self._joined(rest), last=True)

    def _joined(self, texts: list[str]) -> TextBlock:
        return TextBlock("".join([self.unfinished.text, *texts]), self.unfinished.line)

    def _closes_cell(self, text: str) -> bool:
        """Look for the end of a quoted cell. Parsing up to there takes ten times the memory."""
        quote, delimiter = self.form.dialect["quotechar"], self.form.dialect["delimiter"]
        _, closing, after = text.replace(quote * 2, "").partition(quote)
        if after[:1] not in (delimiter, "\r", "\n", ""):
            raise self.source.error(self.unfinished.line, str(quote_error(csv.Error(), text)))
        return bool(closing)

    def _parse(self, block: TextBlock, *, last: bool) -> Iterator[Part]:
        text, first_line = block.text, block.line
        dialect = self.form.dialect
        wide = start_of_wide_row(text, dialect["delimiter"], dialect.get("quotechar"))
        if wide is not None:
            above = TextBlock(text[:wide], first_line)
            yield from self._parse(above, last=False)
            raise self.source.error(above.next_line(), too_wide())
        allow_cells_of(len(text))
        self.unfinished = TextBlock("", 0)
        self.latest = text
        if self.has_comment(text) or not (table := self._even_table(text)) or _has_blank_row(table):
            yield from self._parse_row_by_row(lines_of(text), first_line, last)
            return
        size = len(table)
        if self.form.is_plain and dialect.get("quotechar", '"') not in text:
            block.height = size  # each row is one line, which saves counting them
        lines: Any = range(first_line, first_line + size)
        if block.next_line() != first_line + size:
            lines = Later(partial(self._starts, text, first_line), size)
        yield Part(table, self.layout, lines=lines)

    def has_comment(self, text: str) -> bool:
        mark = self.form.comment
        return bool(mark and (text.startswith(mark) or f"\n{mark}" in text or f"\r{mark}" in text))

    def _even_table(self, text: str) -> Table | None:
        """Return the rows of a text, if all are whole and have the header's width."""
        step = self.width + 1
        if cells := plain_cells(text, self.form.dialect, self.width):
            size = len(cells) // step
            columns: dict[str, Column] = {
                name: Strided(cells, place, step) for place, name in enumerate(self.names)
            }
            return Table(columns, size)
        with suppress(csv.Error):
            rows = list(rows_of(lines_of(text), self.form.dialect, strict=True))
            if set(map(len, rows)) == {self.width}:
                return Table.of_rows(self.names, rows, TEXT)
        return None

    def _starts(self, text: str, first_line: int) -> list[int]:
        reader = rows_of(lines_of(text), self.form.dialect)
        return [first_line, *(first_line + reader.line_num for _ in reader)][:-1]

    def _parse_row_by_row(self, lines: list[str], first_line: int, last: bool) -> Iterator[Part]:
        form, rest = self.form, iter(lines)
        reader, quote = rows_of(rest, form.dialect, strict=True), form.dialect.get("quotechar")
        rows: list[list[str]] = []
        numbers: list[int] = []
        while (start := len(lines) - length_hint(rest)) < len(lines):
            error = None
            try:
                if form.comment and lines[start].startswith(form.comment):
                    next(rest)
                    if not form.is_guessed:
                        continue
                    error = DataError(
                        "this may be a comment, like the lines above the header\n"
                        'add comment="#" to pass over all such lines, '
                        f"or skip={form.header_end - 1} if it is a record"
                    )
                elif len(row := next(reader)) != self.width or not row[0].strip():
                    if not "".join(row).strip() and not (quote and quote in lines[start]):
                        continue
                    row += [""] * (self.width - len(row) if form.pad else 0)
                    error = self._width_error(row, first_line + start, lines[start])
            except csv.Error as problem:
                error = quote_error(problem, lines[start])
                if "end of data" in str(problem) and not last:
                    self.unfinished = TextBlock("".join(lines[start:]), first_line + start)
                    self._check_length(len(self.unfinished.text))
                    break
                if "end of data" in str(problem) or len(lines) - length_hint(rest) > start + 1:
                    # The start of the next row is unknown.
                    yield Part(self.table(rows), self.layout, lines=numbers)
                    raise self.source.error(first_line + start, str(error)) from None
            if error:
                yield Part(self.table(rows), self.layout, lines=numbers)
                text = "".join(lines[start : len(lines) - length_hint(rest)]).rstrip("\r\n")
                yield Part([text], self.layout, lines=[first_line + start], error=error)
                rows, numbers = [], []
            else:
                rows.append(row if len(row) == self.width else row[: self.width])
                numbers.append(first_line + start)
        yield Part(self.table(rows), self.layout, lines=numbers)

    def _check_length(self, length: int) -> None:
        if length > MAX_LINE:
            cause = f"a quote opens here and is not closed within the limit of {MAX_LINE >> 20} MiB"
            raise self.source.error(
                self.unfinished.line, f'{cause}\nclose it, or add quote=None if " is plain text'
            )

    def _width_error(self, row: list[str], line: int, text: str) -> DataError | None:
        if len(row) >= self.width and not "".join(row[self.width :]).strip():
            return None
        hint = "put quotes around a cell that holds the separator, or name more columns="
        hint = (
            hint
            if len(row) > self.width
            else "if it leaves out empty cells at its end, add pad=True"
        )
        if text.startswith("#"):
            hint = 'if it is a comment, add comment="#"'
        elif f"\\{self.form.dialect['delimiter']}" in text or '\\"' in text:
            hint = 'if a backslash escapes the letter after it, add escape="\\\\"'
        elif any(cell[:1] == "'" != cell[-1] for cell in row) and any(
            cell[-1:] == "'" for cell in row
        ):
            hint = 'if its cells stand in single quotes, add quote="\'"'
        elif line <= self.form.header_end + 3:
            hint += (
                ", or add skip= if the header is further down, or delimiter= for another separator"
            )
        cells = "" if self._has_secret else f": {show(row, 100)}"
        error = WidthError(
            f"the row has {len(row)} cells, and the header has {self.width}{cells}\n{hint}"
        )
        error.is_one_cell = len(row) == 1
        return error

    @cached_property
    def _has_secret(self) -> bool:
        return any(SECRET_NAME.search(str(name)) for name in self.names)
