"""Cutting one large CSV file into pieces of whole rows, for workers to parse.

A piece carries its text, so that a worker needs no way to the file.
"""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pipekit import DataError, Layout, Part
from pipekit.io.csv.dialect import Format, allow_cells_of, lines_of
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
"""A smaller file is parsed where the run is."""
MOST_LETTERS = 2**20
LEAST_ARROW_LETTERS = 2**17
"""A shorter piece is parsed without Arrow."""
NOTE_LETTERS = 4_096
"""A shorter text may be the notes below a total, which the last piece must have."""


def _arrow_parser() -> Any:
    from pipekit.io.csv import arrow_parser  # few files are large enough for it

    return arrow_parser


class Piece(str):
    """Stands in the place of a file's path. It has the file's name as its own text."""

    block: TextBlock
    form: Any
    names: list[str]
    layout: Layout
    totals: dict[Any, str]
    """The labels of its totals, by line."""
    suits_arrow: bool

    def parts(self, *, by_arrow: bool) -> Iterator[Part]:
        rows = Rows(Input(str(self)), self.form, self.names)
        rows.layout = self.layout
        yield Part([], rows.layout)
        if by_arrow and (parsed := _arrow_parser().parts_of_piece(rows, self.block)):
            yield from parsed
            yield from rows.finish()
            return
        text, line, start = self.block.text, self.block.line, 0
        while start < len(text):
            end = text.find("\n", start + rows.block_size) + 1 or len(text)
            yield from rows.add(block := TextBlock(text[start:end], line))
            start, line = end, block.next_line()
        yield from rows.finish()


def _ends_within_a_cell(text: str, form: Format) -> bool:
    dialect = form.dialect
    if not form.is_plain:
        rows = Rows(Input(""), form, form.columns)
        with suppress(DataError):
            list(rows.add(TextBlock(text, 1)))
        return bool(rows.unfinished.text)
    if (quote := dialect.get("quotechar", "")) not in text or not quote:
        return False
    mark, ends = re.escape(quote), re.escape(dialect["delimiter"] + "\r\n")
    other = f"[^{mark}]*+"
    cell = f"(?<![^{ends}]){mark}{other}(?:{mark}{mark}{other})*+{mark}(?![^{ends}])"
    if re.fullmatch(f"(?:{other}{cell})*+{other}", text):
        return False
    allow_cells_of(len(text))
    reader = csv.reader(lines_of(text), strict=True, **dialect)
    while True:
        try:
            if next(reader, None) is None:
                return False
        except csv.Error as error:
            if "end of data" in str(error):
                return True


def _may_end_in_a_total(text: str) -> bool:
    return has_total_label(text[-NOTE_LETTERS:])


class Totals:
    """The totals of each piece. A label is judged by its whole column, which no piece has.

    So from the first piece that may have one, `searched` reads the file a second time, in step.
    """

    def __init__(self, searched: Iterator[Part]) -> None:
        self.searched = searched
        self.is_needed = False
        self.line = 0
        """The search has got so far."""
        self.labels: dict[Any, str] = {}

    def of(self, block: TextBlock, *, is_last: bool, by_arrow: bool) -> dict[Any, str]:
        if is_last and _may_end_in_a_total(block.text):
            self.is_needed = True
        has_stem = _arrow_parser().has_stem if by_arrow else has_total_stem
        self.is_needed = self.is_needed or has_stem(block.text)
        if not self.is_needed:
            return {}
        end = block.next_line() + is_last
        with suppress(DataError):  # the worker that gets the place reports it
            while self.line < end and (part := next(self.searched, None)):
                lines: Any = part.lines
                if lines:
                    self.line = lines[-1]
                if isinstance(part.error, TotalError):
                    self.labels |= dict.fromkeys(lines, part.error.label)
        return {line: self.labels.pop(line) for line in list(self.labels) if line < end}


class CsvPieces(Pieces):
    """The settings of the source for each piece. A piece has about `size` letters."""

    def __init__(
        self,
        start: Callable[[], tuple[Rows, Iterator[TextBlock]]],
        sample: Callable[[], Sample | None],
        settings: Any,
        totals: Totals | None,
        suits_arrow: Callable[[Rows], bool],
    ) -> None:
        self.start, self.sample, self.settings, self.size = start, sample, settings, 1
        self.totals = totals
        self.suits_arrow = suits_arrow

    def took(self, piece: Piece, share: float) -> None:
        """Learn that a piece has taken some share of the time that one should."""
        self.size = min(int(len(piece.block.text) / max(share, 0.25)), MOST_LETTERS)

    def _blocks(self, rows: Rows, blocks: Iterator[TextBlock]) -> Iterator[TextBlock]:
        texts: list[str] = []
        line = size = tried = 0
        try:
            for block in blocks:
                line, size = line or block.line, size + len(block.text)
                texts.append(block.text)
                if size >= max(self.size, 2 * tried):
                    text, tried = "".join(texts), size
                    if size > MAX_LINE or not _ends_within_a_cell(text, rows.form):
                        yield TextBlock(text, line)
                        texts, line, size, tried = [], 0, 0, 0
        except Exception:
            if not _ends_within_a_cell("".join(texts), rows.form):
                yield TextBlock("".join(texts), line)
            raise
        yield TextBlock("".join(texts), line)

    def __iter__(self) -> Iterator[Any]:
        rows, blocks = self.start()
        self.layout = rows.layout.sampled(self.sample(), ())
        self.schema = self.layout.schema
        blank = re.compile(f"[\\s{re.escape(rows.form.dialect['delimiter'])}]*")
        before: TextBlock | None = None
        try:
            for block in self._blocks(rows, blocks):
                is_short = len(block.text) < NOTE_LETTERS
                if before and (
                    blank.fullmatch(block.text) or (is_short and _may_end_in_a_total(before.text))
                ):
                    before.text += block.text
                    continue
                yield from [self._settings(rows, before, is_last=False)] if before else ()
                before = block
        except Exception:
            yield from [self._settings(rows, before, is_last=False)] if before else ()
            raise
        assert before
        yield self._settings(rows, before, is_last=True)

    def _settings(self, rows: Rows, block: TextBlock, *, is_last: bool) -> Any:
        piece = Piece(rows.source.name)
        piece.block, piece.form, piece.names = block, rows.form, rows.names
        piece.layout = self.layout
        piece.suits_arrow = len(block.text) >= LEAST_ARROW_LETTERS and self.suits_arrow(rows)
        piece.totals = {}
        if self.totals:
            piece.totals = self.totals.of(block, is_last=is_last, by_arrow=piece.suits_arrow)
        return (piece,), self.settings
