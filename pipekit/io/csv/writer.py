"""Writing CSV files, a column of a batch at a time."""

import csv
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, repeat
from operator import itemgetter
from types import NoneType
from typing import Any, Literal, NamedTuple

from pipekit import DataError, Refused, Sink, stage
from pipekit.io.csv.cells import CellStyle, LineStyle
from pipekit.io.csv.decimal_commas import columns_with_commas, with_commas
from pipekit.io.csv.dialect import (
    DELIMITERS,
    Letter,
    Settings,
    allow_cells_of,
    open_csv,
)
from pipekit.io.csv.verbatim import verbatim_start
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
    plain_name,
    render_cells,
    render_lines,
    show,
)

Places = dict[Any, Any]
"""For each column, the field of a record that fills it."""

SPARSE = 32
"""With this many times more cells than values, it is quicker to write a row at a time."""


class _Rendered(NamedTuple):
    """Some lines in UTF-8, and how many of their cells got an apostrophe."""

    data: Any
    guarded: int


def _suits_arrow(items: Any, style: CellStyle) -> bool:
    is_plain = style.delimiter in DELIMITERS and not style.alone
    return is_plain and type(items) is Table and items.has_arrow


def _arrow_renderer(
    columns: list[Column], style: CellStyle, lines: LineStyle
) -> Callable[[], _Rendered]:
    """Spell Python's own cells now, as they may be refused. The function does the rest."""
    counts: list[int] = []
    blank_row = lines.blank_row(len(columns))
    verbatim = None if style.space else verbatim_start(columns, style.delimiter)
    if verbatim:
        columns = columns[verbatim.width :]

    def spell(column: Column) -> Any:
        cells, count = style.array(column)
        counts.append(count)
        return cells

    def spell_now(column: Column) -> Any:
        if column.is_arrow and column.types <= {str, int, float, NoneType}:
            return None
        return render_cells(column, spell, style.shared_array, style)

    try:
        ready = list(map(spell_now, columns))
    except UnicodeEncodeError:
        raise Refused("a cell is not valid Unicode") from None

    def render() -> _Rendered:
        pairs = zip(columns, ready, strict=True)
        cells = [spell(column) if array is None else array for column, array in pairs]
        if verbatim:
            cells.insert(0, verbatim.lines())
        return _Rendered(render_lines(cells, lines.separator, lines.end, blank_row), sum(counts))

    return render


def _rendered(
    header: list[Any], style: CellStyle, lines: LineStyle, table: Table
) -> _Rendered | None:
    """Render a table in a worker, if it has just the columns of the header."""
    if list(table.columns) != header:
        return None
    if _suits_arrow(table, style):
        rendered = _arrow_renderer(list(table.columns.values()), style, lines)()
        return rendered._replace(data=rendered.data.to_pybytes())
    cells, counts = zip(*map(style.cells, table.columns.values()), strict=True)
    return _Rendered(lines.of_columns(cells).encode(), sum(counts))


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
        is_tsv = plain_name(self.path).lower().endswith(".tsv")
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
        if self.header_width and self.takes_arrow and _suits_arrow(items, style):
            self._write_by_arrow(values, style)
        else:
            cells, counts = zip(*map(style.cells, values), strict=True)
            self.put(header + self._lines.of_columns(cells))
            self._count_guarded(count + sum(counts))
        self.columns, self.header_width = columns, self.header_width or len(columns)

    def _count_guarded(self, count: int) -> None:
        with self.counting:
            self.guarded += count

    def _write_by_arrow(self, columns: list[Column], style: CellStyle) -> None:
        render = _arrow_renderer(columns, style, self._lines)

        def render_and_count() -> Any:
            rendered = render()
            self._count_guarded(rendered.guarded)
            return rendered.data

        self.put_later(render_and_count)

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
        self.put(self._lines.of_rows(rows, len(columns)))
        self.columns = columns
        self._count_guarded(guarded)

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

    @property
    def _lines(self) -> LineStyle:
        return LineStyle(self.delimiter + self.space, self.line_end)

    def renderer(self) -> Callable[[Table], Any] | None:
        is_settled = self.header_width and not (self.unseen or self.commas)
        if not (is_settled and self.takes_arrow):
            return None
        style = CellStyle(self.delimiter, self.space, self.guards, len(self.columns) == 1)
        return partial(_rendered, list(self.columns), style, self._lines)

    def write_rendered(self, rendered: _Rendered) -> None:
        self.put_bytes(rendered.data)
        self._count_guarded(rendered.guarded)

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
            self.put(
                self._lines.of_columns(
                    [style.cells(column)[0] for column in zip(*block, strict=True)]
                )
            )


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
