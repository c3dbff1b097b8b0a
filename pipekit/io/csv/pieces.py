"""Cutting one large CSV file into pieces of whole rows, for the workers of `parallel` to parse.

A piece carries its text, so a worker needs no access to the file.
"""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from pipekit import DataError, Layout, Part
from pipekit.io.csv.dialect import Dialect, Format, allow_cells_of, is_unclosed_quote, lines_of
from pipekit.io.csv.rows import Rows
from pipekit.plugin import (
    MAX_LINE,
    Input,
    Pieces,
    Sample,
    TextBlock,
    TotalError,
    has_total_label,
    has_total_stem,
)

LEAST_BYTES = 4 * 2**20
"""A smaller file is not cut into pieces."""
MOST_LETTERS = 2**20
"""A piece grows to about this many characters."""
LEAST_ARROW_LETTERS = 2**17
"""A shorter piece is parsed without Arrow."""
_MOST_GROWTH = 4
"""A piece is meant to be at most this many times as long as one that has been timed."""
_FOOTNOTE_CHARACTERS = 4_096
"""A shorter text may be the notes below a total, which must be in the same piece as that."""

_Call = tuple[tuple[Any, ...], dict[str, Any]]
"""The arguments and the keywords with which `read_csv` reads one piece."""


def _arrow_parser() -> ModuleType:
    from pipekit.io.csv import arrow_parser  # few files are large enough for it

    return arrow_parser


class Piece(str):
    """Some whole rows of a file, which `read_csv` is given in the place of a path.

    As a string, it is the name of the file.
    """

    block: TextBlock
    form: Format
    names: list[str]
    layout: Layout
    totals: dict[int, str]
    """The labels of its totals, by line."""
    suits_arrow: bool

    def parts(self, *, by_arrow: bool) -> Iterator[Part]:
        """Parse the rows."""
        rows = Rows(Input(str(self)), self.form, self.names)
        rows.layout = self.layout
        yield Part([], rows.layout)
        parsed = None
        if by_arrow:
            parsed = _arrow_parser().parts_of_piece(rows, self.block)
        if parsed:
            yield from parsed
        else:
            for block in _cut(self.block, rows.block_size):
                yield from rows.add(block)
        yield from rows.finish()


def _cut(whole: TextBlock, size: int) -> Iterator[TextBlock]:
    """Cut a block into smaller ones, each of which ends with the first line to pass `size`."""
    text = whole.text
    line = whole.line
    start = 0
    while start < len(text):
        line_end = text.find("\n", start + size)
        end = len(text) if line_end < 0 else line_end + 1
        block = TextBlock(text[start:end], line)
        yield block
        start = end
        line = block.next_line()


def _ends_within_a_cell(text: str, form: Format) -> bool:
    """Tell whether a text, which starts with a row, cannot end a piece."""
    if not form.is_plain:
        rows = Rows(Input(""), form, form.columns)
        with suppress(DataError):
            list(rows.add(TextBlock(text, 1)))
        return bool(rows.unfinished.text)
    if _plainly_closes_its_quotes(text, form.dialect):
        return False
    allow_cells_of(len(text))
    reader = form.dialect.reader(lines_of(text), strict=True)
    while True:
        try:
            if next(reader, None) is None:
                return False
        except csv.Error as error:  # after any other error, the reader goes on at the next line
            if is_unclosed_quote(error):
                return True


def _plainly_closes_its_quotes(text: str, dialect: Dialect) -> bool:
    """Tell, without parsing a text, whether each quote in it is part of a whole quoted cell."""
    if not dialect.quote or dialect.quote not in text:
        return True
    quote = re.escape(dialect.quote)
    ends = re.escape(dialect.delimiter + "\r\n")
    no_quotes = f"[^{quote}]*+"
    quoted = f"{quote}{no_quotes}(?:{quote}{quote}{no_quotes})*+{quote}"
    whole_cell = f"(?<![^{ends}]){quoted}(?![^{ends}])"
    return bool(re.fullmatch(f"(?:{no_quotes}{whole_cell})*+{no_quotes}", text))


def _may_end_in_a_total(text: str) -> bool:
    return has_total_label(text[-_FOOTNOTE_CHARACTERS:])


def _belongs_to(before: TextBlock, block: TextBlock, dialect: Dialect) -> bool:
    """Tell whether a block may follow the file's last record, so that it must not stand alone."""
    if re.fullmatch(rf"[\s{re.escape(dialect.delimiter)}]*", block.text):
        return True
    return len(block.text) < _FOOTNOTE_CHARACTERS and _may_end_in_a_total(before.text)


class TotalsSearch:
    """Finds the totals of each piece, ahead of the worker that gets it.

    A label is judged by its whole column, which no piece has. So from the first piece that may
    have a label, the file is read a second time, in step with the pieces.
    """

    def __init__(self, parts: Iterator[Part]) -> None:
        self.parts = parts
        """The second reading, in which each total is a failure."""
        self.is_needed = False
        self.line = 0
        """The line that the second reading has reached."""
        self.labels: dict[int, str] = {}
        """The totals that it has found and no piece has taken yet, by line."""

    def labels_in(self, block: TextBlock, *, is_last: bool, by_arrow: bool) -> dict[int, str]:
        """Return the labels of the totals in the next piece, by line."""
        if is_last and _may_end_in_a_total(block.text):
            self.is_needed = True
        if not self.is_needed:
            has_stem = _arrow_parser().has_stem if by_arrow else has_total_stem
            self.is_needed = has_stem(block.text)
        if not self.is_needed:
            return {}
        end = block.next_line()
        if is_last:
            end += 1  # the last line may have no line end
        with suppress(DataError):  # the worker that gets that line reports it
            self._read_up_to(end)
        own_lines = [line for line in self.labels if line < end]
        return {line: self.labels.pop(line) for line in own_lines}

    def _read_up_to(self, end: int) -> None:
        while self.line < end:
            part = next(self.parts, None)
            if part is None:
                return
            lines: Any = part.lines
            if lines:
                self.line = lines[-1]
            if isinstance(part.error, TotalError):
                self.labels |= dict.fromkeys(lines, part.error.label)


class CsvPieces(Pieces):
    """The pieces of one file, each as the settings with which `read_csv` reads it."""

    def __init__(
        self,
        read_header: Callable[[], tuple[Rows, Iterator[TextBlock]]],
        find_sample: Callable[[], Sample | None],
        keywords: dict[str, Any],
        totals: TotalsSearch | None,
        suits_arrow: Callable[[Rows], bool],
    ) -> None:
        self.read_header = read_header
        self.find_sample = find_sample
        self.keywords = keywords
        self.totals = totals
        self.suits_arrow = suits_arrow
        self.size = 1
        """The least number of characters for the next piece."""

    def took(self, piece: Piece, share: float) -> None:
        """Size the next pieces by the share of the intended time that this one took."""
        size = len(piece.block.text) / max(share, 1 / _MOST_GROWTH)
        self.size = min(int(size), MOST_LETTERS)

    def __iter__(self) -> Iterator[_Call]:
        rows, blocks = self.read_header()
        rows.layout = rows.layout.sampled(self.find_sample(), ())
        self.schema = rows.layout.schema
        held: TextBlock | None = None  # each waits for the next, as it may be the last
        try:
            for block in self._whole_rows(blocks, rows.form):
                if held and _belongs_to(held, block, rows.form.dialect):
                    held.text += block.text
                    continue
                if held:
                    yield self._call(rows, held, is_last=False)
                held = block
        except Exception:
            if held:
                yield self._call(rows, held, is_last=False)
            raise
        assert held
        yield self._call(rows, held, is_last=True)

    def _whole_rows(self, blocks: Iterator[TextBlock], form: Format) -> Iterator[TextBlock]:
        """Join blocks until they are long enough for a piece, and end with the end of a row."""
        texts: list[str] = []
        line = 0
        size = 0
        tried_size = 0
        try:
            for block in blocks:
                if not texts:
                    line = block.line
                texts.append(block.text)
                size += len(block.text)
                # A text that ended within a cell is tried again only once it has doubled.
                if size < max(self.size, 2 * tried_size):
                    continue
                text = "".join(texts)
                tried_size = size
                if size > MAX_LINE or not _ends_within_a_cell(text, form):
                    yield TextBlock(text, line)
                    texts = []
                    line = size = tried_size = 0
        except Exception:
            text = "".join(texts)
            if not _ends_within_a_cell(text, form):
                yield TextBlock(text, line)
            raise
        yield TextBlock("".join(texts), line)

    def _call(self, rows: Rows, block: TextBlock, *, is_last: bool) -> _Call:
        piece = Piece(rows.source.name)
        piece.block = block
        piece.form = rows.form
        piece.names = rows.names
        piece.layout = rows.layout
        piece.suits_arrow = len(block.text) >= LEAST_ARROW_LETTERS and self.suits_arrow(rows)
        piece.totals = {}
        if self.totals:
            piece.totals = self.totals.labels_in(block, is_last=is_last, by_arrow=piece.suits_arrow)
        return (piece,), self.keywords
