"""Cutting one large CSV file into pieces of whole rows, for workers to parse.

A piece carries its text, so that a worker needs no way to the file.
"""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from pipekit.core.errors import DataError
from pipekit.io.csv.dialect import Format, allow_cells_of, lines_of
from pipekit.io.csv.rows import Rows
from pipekit.plugin.headers.total_labels import LAST_ROW_WORD, TOTAL_WORD, LabelColumns
from pipekit.runtime.protocols import Layout, Part, Pieces
from pipekit.tables.samples import Sample
from pipekit.transport.input import MAX_LINE, Block, Input

LEAST_BYTES = 4 * 2**20
"""A smaller file is parsed where the run is."""
MOST_LETTERS = 2**20


class Piece(str):
    """Stands in the place of a file's path. It has the file's name as its own text."""

    block: Block
    form: Any
    names: list[str]
    is_last: bool
    layout: Layout
    label_columns: LabelColumns

    def parts(self) -> Iterator[Part]:
        rows = Rows(Input(str(self)), self.form, self.names)
        rows.layout = self.layout
        yield Part([], rows.layout)
        text, line, start = self.block.text, self.block.line, 0
        while start < len(text):
            end = text.find("\n", start + rows.block_size) + 1 or len(text)
            yield from rows.add(block := Block(text[start:end], line))
            start, line = end, block.next_line()
        yield from rows.finish()


def _ends_within_a_cell(text: str, form: Format) -> bool:
    dialect = form.dialect
    if not form.is_plain:
        rows = Rows(Input(""), form, form.columns)
        with suppress(DataError):
            list(rows.add(Block(text, 1)))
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


def _may_end_a_total(before: str, text: str) -> bool:
    """Tell whether a text may be the notes below a total, which the last piece must have."""
    label = f"(?i){TOTAL_WORD}|{LAST_ROW_WORD}"
    return len(text) < 4_096 and bool(re.search(label, before[-4_096:]))


class CsvPieces(Pieces):
    """The settings of the source for each piece. A piece has about `size` letters."""

    def __init__(
        self,
        start: Callable[[], tuple[Rows, Iterator[Block]]],
        sample: Callable[[], Sample | None],
        settings: Any,
        label_columns: LabelColumns,
    ) -> None:
        self.start, self.sample, self.settings, self.size = start, sample, settings, 1
        self.label_columns = label_columns

    def took(self, piece: Piece, share: float) -> None:
        """Learn that a piece has taken some share of the time that one should."""
        self.size = min(int(len(piece.block.text) / max(share, 0.25)), MOST_LETTERS)

    def _blocks(self, rows: Rows, blocks: Iterator[Block]) -> Iterator[Block]:
        texts: list[str] = []
        line = size = tried = 0
        try:
            for block in blocks:
                line, size = line or block.line, size + len(block.text)
                texts.append(block.text)
                if size >= max(self.size, 2 * tried):
                    text, tried = "".join(texts), size
                    if size > MAX_LINE or not _ends_within_a_cell(text, rows.form):
                        yield Block(text, line)
                        texts, line, size, tried = [], 0, 0, 0
        except Exception:
            if not _ends_within_a_cell("".join(texts), rows.form):
                yield Block("".join(texts), line)
            raise
        yield Block("".join(texts), line)

    def __iter__(self) -> Iterator[Any]:
        rows, blocks = self.start()
        self.layout = rows.layout.sampled(self.sample(), ())
        self.schema = self.layout.schema
        blank = re.compile(f"[\\s{re.escape(rows.form.dialect['delimiter'])}]*")
        before: Block | None = None
        try:
            for block in self._blocks(rows, blocks):
                if before and (
                    blank.fullmatch(block.text) or _may_end_a_total(before.text, block.text)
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

    def _settings(self, rows: Rows, block: Block, *, is_last: bool) -> Any:
        piece = Piece(rows.source.name)
        piece.block, piece.form, piece.names, piece.is_last = block, rows.form, rows.names, is_last
        piece.layout = self.layout
        piece.label_columns = self.label_columns if is_last else {}
        return (piece,), self.settings
