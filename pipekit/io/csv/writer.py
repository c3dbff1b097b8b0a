"""Writing CSV files, a column of a batch at a time."""

import csv
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from operator import itemgetter
from types import NoneType
from typing import Any, Literal

from pipekit import DataError, Refused, Sink, stage
from pipekit.io.csv.cells import CellStyle
from pipekit.io.csv.decimal_commas import columns_with_commas, with_commas
from pipekit.io.csv.dialect import (
    DELIMITERS,
    Letter,
    Settings,
    allow_cells_of,
    open_csv,
)
from pipekit.plugin import (
    MAX_LINE,
    By,
    Column,
    Columns,
    Context,
    Encoding,
    Input,
    Method,
    Mode,
    SinkPath,
    Table,
    TextSink,
    check_by,
    check_width,
    file_sink,
    is_stdout,
    key_for,
    listing,
    need_records,
    render_cells,
    render_lines,
    show,
)

Places = dict[Any, Any]
"""For each column, the field of a record that fills it."""

SPARSE = 32
"""With this many times more cells than values, it is quicker to write a row at a time."""


class _Csv(TextSink):
    takes_tables = True
    counting = threading.Lock()
    guarded = 0
    """How many cells got an apostrophe, for the report."""

    def __init__(
        self,
        context: Context,
        path: Any,
        mode: Mode,
        encoding: str,
        columns: list[str] | None,
        delimiter: str | None,
        guards: bool,
    ) -> None:
        self.guards, self.picked = guards, list(columns or ())
        self.delimiter = delimiter or ""
        self.columns: list[Any] = list(self.picked)
        self.header_width = 0
        self.space, self.line_end = "", "\n"
        self.commas: set[int] = set()
        """The places of the old file's columns that have decimal commas."""
        self.unseen = set(self.picked)
        self.present: dict[Any, None] = {}
        super().__init__(context, path, mode, encoding)
        is_tsv = self.path.lower().endswith((".tsv", ".tsv.gz"))
        self.delimiter = self.delimiter or ("\t" if is_tsv else ",")

    def continue_file(self) -> None:
        """Adopt the columns and the dialect of the old file."""
        settings = Settings(self.delimiter, has_header=True)
        form, blocks = open_csv(Input(self.path, self.encoding), settings)
        self.commas = columns_with_commas(form, next(blocks).text)
        self.columns, self.delimiter = form.columns, form.dialect["delimiter"]
        self.header_width, self.line_end = len(self.columns), form.line_end
        self.space = " " if form.dialect["skipinitialspace"] else ""
        if new := [name for name in self.picked if key_for(self.columns, name) not in self.columns]:
            raise DataError(
                f"{self.path} has no column {listing(new)}; it has {listing(self.columns)}"
                "\nfix columns=, or write to a new file"
            )
        super().continue_file()

    def write(self, items: Any) -> None:
        if type(items) is Table and items.columns:
            known = dict.fromkeys(self.columns)
            places = self._places(tuple(items.columns), known, 0)
            blank = Column([None] * len(items))
            columns = list(known)
            values: Any = [
                items.columns[places[name]] if name in places else blank for name in known
            ]
        else:
            columns, values = self.columns, self._known_columns(items := list(items))
            if values is None:
                need_records(items)
                columns, fillings = self._aligned(items)
                if self._is_sparse(columns, fillings):
                    self._write_sparse(items, columns, fillings)
                    return
                values = _by_column(items, columns, fillings)
        for place in self.commas:
            values[place] = with_commas(values[place])
        style = CellStyle(self.delimiter, self.space, self.guards, len(columns) == 1)
        header, count = ("", 0) if self.header_width else self._header(columns)
        if self.header_width and self._suits_arrow(items, style):
            self._write_by_arrow(values, style)
        else:
            cells, counts = zip(*map(style.cells, values), strict=True)
            self.put(header + self._rows(cells))
            with self.counting:
                self.guarded += count + sum(counts)
        self.columns, self.header_width = columns, self.header_width or len(columns)

    def _suits_arrow(self, items: Any, style: CellStyle) -> bool:
        is_plain = self.takes_arrow and self.delimiter in DELIMITERS and not style.alone
        return is_plain and type(items) is Table and items.has_arrow

    def _write_by_arrow(self, columns: list[Column], style: CellStyle) -> None:
        """Spell Python's own cells now, as they may be refused, and the others on a thread."""
        counts: list[int] = []

        def spell(column: Column) -> Any:
            cells, count = style.array(column)
            counts.append(count)
            return cells

        try:
            ready = [
                None
                if one.is_arrow and one.types <= {str, int, float, NoneType}
                else render_cells(one, spell, style.shared_array, style)
                for one in columns
            ]
        except UnicodeEncodeError:
            raise Refused("a cell is not valid Unicode") from None

        def render() -> Any:
            pairs = zip(columns, ready, strict=True)
            cells = [spell(column) if array is None else array for column, array in pairs]
            with self.counting:
                self.guarded += sum(counts)
            return render_lines(
                cells, self.delimiter + self.space, self.line_end, self._blank_row(len(cells))
            )

        self.put_later(render)

    def _known_columns(self, records: list[Any]) -> list[Sequence[Any]] | None:
        """Return the values by column, or None if a record has a new field or spelling."""
        if not self.columns or self.unseen or set(map(type, records)) != {dict}:
            return None
        is_even = set(map(len, records)) == {len(self.columns)}
        if (self.picked and not self.appends) or (is_even and not self.picked):
            with suppress(KeyError):
                return [list(map(itemgetter(name), records)) for name in self.columns]
        if not self.picked and set(self.columns).issuperset(chain.from_iterable(records)):
            return [list(map(dict.get, records, repeat(name))) for name in self.columns]
        return None

    def _aligned(self, records: list[Any]) -> tuple[list[Any], list[Places]]:
        """Return the columns with any new ones, and how each record fills them."""
        columns = dict.fromkeys(self.columns)
        shapes = list(map(tuple, records))
        keys: dict[tuple[Any, ...], Places] = {}
        for index, shape in enumerate(shapes):
            if shape not in keys:
                keys[shape] = self._places(shape, columns, index)
        if not columns:
            raise Refused("the record has no fields", 0)
        return list(columns), [keys[shape] for shape in shapes]

    def _is_sparse(self, columns: list[Any], fillings: list[Places]) -> bool:
        if not self.header_width or self.commas or len(columns) < SPARSE:
            return False
        return len(columns) * len(fillings) > SPARSE * sum(map(len, fillings))

    def _write_sparse(self, records: list[Any], columns: list[Any], fillings: list[Places]) -> None:
        """Write rows that are mostly empty, spelling only the cells that they have."""
        style = CellStyle(self.delimiter, self.space, self.guards)
        numbers = {name: number for number, name in enumerate(columns)}
        separator = self.delimiter + self.space
        rows: list[str] = []
        guarded = 0
        for index, (record, places) in enumerate(zip(records, fillings, strict=True)):
            try:
                cells, count = style.cells([record[field] for field in places.values()])
            except Refused as error:
                raise Refused(str(error), index) from None
            row = [""] * len(columns)
            for name, cell in zip(places, cells, strict=True):
                row[numbers[name]] = cell
            rows.append(separator.join(row))
            guarded += count
        self.put(self._lines(rows, len(columns)))
        self.columns = columns
        with self.counting:
            self.guarded += guarded

    def _places(self, shape: tuple[Any, ...], columns: dict[Any, None], index: int) -> Places:
        """Map each column to its field in records of this shape. New fields become columns."""
        if self.picked:
            found = {name: key for name in self.picked if (key := key_for(shape, name)) in shape}
            self.unseen -= found.keys()
            self.present.update(dict.fromkeys(shape) if self.unseen else {})
            return {key_for(columns, name): key for name, key in found.items()}
        places = {key_for(columns, key) if self.appends else key: key for key in shape}
        places = places if len(places) == len(shape) else {key: key for key in shape}
        new = [name for name in places if name not in columns]
        if new and columns and (self.appends or not self.rewritable):
            raise Refused(
                f"the field {listing(new)} is new, and the header is written already: "
                f"{listing(columns)}\n"
                "list the columns to write, with columns=[...]",
                index,
            )
        columns.update(dict.fromkeys(new))
        check_width(columns)
        return places

    def _rows(self, columns: Sequence[Sequence[str]]) -> str:
        rows = list(map((self.delimiter + self.space).join, zip(*columns, strict=True)))
        return self._lines(rows, len(columns))

    def _lines(self, rows: list[str], width: int) -> str:
        bare, quoted = self._blank_row(width)
        rows = [quoted if row == bare else row for row in rows] if bare in rows else rows
        return self.line_end.join(rows) + self.line_end

    def _blank_row(self, width: int) -> tuple[str, str]:
        """Return a row of bare separators, which readers pass over, and what stands for it."""
        separator = self.delimiter + self.space
        return separator * (width - 1), separator.join(['""'] * width)

    def _header(self, columns: Iterable[Any]) -> tuple[str, int]:
        style = CellStyle(self.delimiter, self.space, self.guards, alone=True)
        cells, count = style.cells([*map(str, columns)])
        return self.delimiter.join(cells) + "\n", count

    def _put_header(self, columns: Iterable[Any]) -> None:
        header, count = self._header(columns)
        self.put(header)
        self.guarded += count

    def finish(self) -> None:
        if self.unseen and self.present:
            raise DataError(
                f"columns= lists {show(min(self.unseen))}, which no record has; "
                f"the fields are {listing(self.present)}\nfix the name, or add the field with fill"
            )
        if not self.header_width and (self.columns or self.expected):
            self._put_header(self.columns or self.expected)
        elif self.header_width < len(self.columns):
            self._widen()
        super().finish()

    def _widen(self) -> None:
        """Write the file again under the full header, with the early rows filled out."""
        allow_cells_of(MAX_LINE)
        rows = csv.reader(self.take_back(), delimiter=self.delimiter)
        old_header, width = next(rows), len(self.columns)
        self._put_header(chain(old_header, self.columns[len(old_header) :]))
        style = CellStyle(self.delimiter, self.space, guards=False)
        while block := [row + [""] * (width - len(row)) for row in islice(rows, self.batch_size)]:
            self.put(self._rows([style.cells(column)[0] for column in zip(*block, strict=True)]))


def _by_column(
    records: list[Any], columns: list[Any], fillings: list[Places]
) -> list[Sequence[Any]]:
    rows = list(zip(records, fillings, strict=True))
    return [
        [record[places[name]] if name in places else None for record, places in rows]
        for name in columns
    ]


@stage(
    kind="sink", takes_run=True, mutates=False, check=check_by, prints=is_stdout, takes_tables=True
)
def write_csv(
    context: Context,
    path: SinkPath = "-",
    columns: Columns = None,
    *,
    mode: Mode = "replace",
    by: By = None,
    delimiter: Method[Letter] = None,
    encoding: Encoding = "utf-8",
    formulas: Method[Literal["guard", "keep"]] = "guard",
) -> Sink:
    """Write records under a header of all their fields, or of the `columns` given.

    Text that a spreadsheet would run gets a leading apostrophe, unless `formulas="keep"`.
    With `by`, each key gets a file of its own, as in "out/{country}.csv".

    >>> _ = write_csv().run([{"name": "Ann, Jr", "tags": [1], "note": "=1+1"}])
    name,tags,note
    "Ann, Jr",[1],'=1+1
    """
    settings = mode, encoding, columns, delimiter, formulas == "guard"
    return file_sink(context, path, mode, by, lambda context, path: _Csv(context, path, *settings))
