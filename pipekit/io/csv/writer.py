"""The sink `write_csv`, which lines records up under one header and writes them by column."""

import csv
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import chain, islice, repeat
from operator import itemgetter
from types import NoneType
from typing import Any, Literal, NamedTuple

from pipekit import DataError, Refused, Sink, stage
from pipekit.io.csv.cells import CellStyle, LineStyle
from pipekit.io.csv.detection import Settings, open_csv
from pipekit.io.csv.dialect import Character, Format, allow_cells_of, lines_of
from pipekit.io.csv.verbatim import verbatim_start
from pipekit.plugin import (
    COMMA,
    MAX_LINE,
    POINT,
    SAMPLE_ROWS,
    WAYS,
    By,
    Column,
    Columns,
    Context,
    Encoding,
    Input,
    Method,
    Mode,
    SinkPath,
    Spelling,
    Table,
    TextSink,
    cell_text,
    check_by,
    check_width,
    file_sink,
    is_stdout,
    key_for,
    listing,
    need_records,
    plain_name,
    read_numeral,
    render_cells,
    render_lines,
    show,
)

FieldMap = dict[Any, Any]
"""For each column that a record fills, the field that fills it."""

SPARSE = 32
"""With this many times more cells than values, it is quicker to write a row at a time."""
_LONGEST_NUMERAL = 39


class _Rendered(NamedTuple):
    """Some lines in UTF-8, and how many of their cells got a guard."""

    data: Any
    guard_count: int


def _format_columns(
    columns: Iterable[Sequence[Any]], style: CellStyle, lines: LineStyle
) -> tuple[str, int]:
    """Return the lines for some columns of values, and how many cells got a guard."""
    cells, guard_counts = zip(*map(style.cells, columns), strict=True)
    return lines.of_columns(cells), sum(guard_counts)


def _suits_arrow(table: Table, style: CellStyle) -> bool:
    return style.leaves_numbers_bare and table.has_arrow


def _arrow_renderer(
    columns: list[Column], style: CellStyle, lines: LineStyle
) -> Callable[[], _Rendered]:
    """Return a function that renders some columns with Arrow, and may run on another thread.

    Columns of Python's own values are formatted at once, as one of those may be refused.
    """
    guard_counts: list[int] = []
    blank_row = lines.blank_row(len(columns))
    verbatim = None if style.space else verbatim_start(columns, style.delimiter)
    if verbatim:
        columns = columns[verbatim.width :]

    def format_column(column: Column) -> Any:
        cells, guard_count = style.array(column)
        guard_counts.append(guard_count)
        return cells

    def format_if_refusable(column: Column) -> Any:
        if column.is_arrow and column.types <= {str, int, float, NoneType}:
            return None
        return render_cells(column, format_column, style.shared_array, style)

    try:
        ready = list(map(format_if_refusable, columns))
    except UnicodeEncodeError:
        raise Refused("a cell is not valid Unicode") from None

    def render() -> _Rendered:
        arrays = []
        for column, array in zip(columns, ready, strict=True):
            arrays.append(format_column(column) if array is None else array)
        if verbatim:
            arrays.insert(0, verbatim.lines())
        data = render_lines(arrays, lines.separator, lines.end, blank_row)
        return _Rendered(data, sum(guard_counts))

    return render


def _render_in_worker(
    header: list[Any], style: CellStyle, lines: LineStyle, table: Table
) -> _Rendered | None:
    """Render a table as bytes, if it has just the columns of the header."""
    if list(table.columns) != header:
        return None
    columns = list(table.columns.values())
    if _suits_arrow(table, style):
        render = _arrow_renderer(columns, style, lines)
        buffer, guard_count = render()
        return _Rendered(buffer.to_pybytes(), guard_count)
    text, guard_count = _format_columns(columns, style, lines)
    return _Rendered(text.encode(), guard_count)


def _columns_with_decimal_commas(form: Format, text: str) -> set[int]:
    """Return the places of the columns that have decimal commas in a file's first rows."""
    spellings = [Spelling(WAYS["number"]) for _ in form.columns]
    has_commas = False
    rows = form.dialect.reader(lines_of(text))
    with suppress(csv.Error):  # the text may end within a cell
        for row in islice(rows, SAMPLE_ROWS):
            for spelling, cell in zip(spellings, row, strict=False):
                if len(cell) > _LONGEST_NUMERAL or not ("," in cell or "." in cell):
                    continue
                reading = read_numeral(cell, None, True)
                spelling.vote(reading)
                if "," in cell and COMMA in reading.values:
                    has_commas = True
    marks = [spelling.ways for spelling in spellings]
    # With semicolons between the cells, a column that does not show its mark follows the others.
    if has_commas and (POINT,) not in marks and form.dialect.delimiter == ";":
        return set(range(len(marks)))
    return {place for place, own in enumerate(marks) if own == (COMMA,)}


def _with_decimal_commas(values: Sequence[Any]) -> Column:
    cells = [
        cell_text(value).replace(".", ",") if isinstance(value, float | Decimal) else value
        for value in values
    ]
    return Column(cells)


def _values_by_column(
    records: list[Any], columns: list[Any], field_maps: list[FieldMap]
) -> list[Sequence[Any]]:
    rows = list(zip(records, field_maps, strict=True))
    values: list[Sequence[Any]] = []
    for name in columns:
        values.append([record[fields[name]] if name in fields else None for record, fields in rows])
    return values


class _CsvSink(TextSink):
    """One CSV file. If fields turn up after the header is written, it is rewritten at the end."""

    takes_tables = True
    _counting = threading.Lock()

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
        self.guards = guards
        self.guarded = 0
        """How many cells got a guard, for the report."""
        self.delimiter = delimiter or ""
        self.space = ""
        self.line_end = "\n"
        self.picked = list(columns or ())
        """The columns that the user has listed, if any."""
        self.columns: list[Any] = list(self.picked)
        self.header_width = 0
        """How many columns the header in the file has. It is 0 until that is written."""
        self.decimal_commas: set[int] = set()
        """The places of the old file's columns that have decimal commas."""
        self.unseen = set(self.picked)
        """The picked columns that no record has had so far."""
        self.seen_fields: dict[Any, None] = {}
        """The fields that records have had meanwhile, for the error."""
        super().__init__(context, path, mode, encoding)  # to append, it calls `continue_file`
        if not self.delimiter:
            is_tsv = plain_name(self.path).lower().endswith(".tsv")
            self.delimiter = "\t" if is_tsv else ","

    def continue_file(self) -> None:
        """Adopt the columns and the dialect of the old file."""
        settings = Settings(self.delimiter, has_header=True)
        form, blocks = open_csv(Input(self.path, self.encoding), settings)
        self.decimal_commas = _columns_with_decimal_commas(form, next(blocks).text)
        self.columns = form.columns
        self.header_width = len(form.columns)
        self.delimiter = form.dialect.delimiter
        self.space = " " if form.dialect.is_spaced else ""
        self.line_end = form.line_end
        new = [name for name in self.picked if key_for(self.columns, name) not in self.columns]
        if new:
            raise DataError(
                f"{self.path} has no column {listing(new)}; it has {listing(self.columns)}"
                "\nfix columns=, or write to a new file"
            )
        super().continue_file()

    def _cell_style(self, *, alone: bool) -> CellStyle:
        return CellStyle(self.delimiter, self.space, self.guards, alone)

    @property
    def _line_style(self) -> LineStyle:
        return LineStyle(self.delimiter + self.space, self.line_end)

    def _count_guards(self, count: int) -> None:
        with self._counting:  # the threads that render count too
            self.guarded += count

    def write(self, items: Any) -> None:
        if type(items) is Table and items.columns:
            self._write_table(items)
        else:
            self._write_records(list(items))

    def _write_table(self, table: Table) -> None:
        columns = dict.fromkeys(self.columns)
        fields = self._map_fields(tuple(table.columns), columns, 0)
        blank = Column([None] * len(table))
        values = [table.columns[fields[name]] if name in fields else blank for name in columns]
        self._write_columns(list(columns), values, table)

    def _write_records(self, records: list[Any]) -> None:
        values = self._values_if_known(records)
        if values is not None:
            self._write_columns(self.columns, values)
            return
        need_records(records)
        columns, field_maps = self._align(records)
        if self._is_sparse(columns, field_maps):
            self._write_sparse(records, columns, field_maps)
        else:
            self._write_columns(columns, _values_by_column(records, columns, field_maps))

    def _write_columns(
        self, columns: list[Any], values: list[Any], table: Table | None = None
    ) -> None:
        """Write a list of values for each column. `table` is the one that they came from, if any.

        The sink takes on the new columns only at the end, as the batch may be refused.
        """
        for place in self.decimal_commas:
            values[place] = _with_decimal_commas(values[place])
        style = self._cell_style(alone=len(columns) == 1)
        if not self.header_width:
            header, header_guard_count = self._header(columns)
            text, guard_count = _format_columns(values, style, self._line_style)
            self.put(header + text)
            self._count_guards(header_guard_count + guard_count)
            self.header_width = len(columns)
        elif table is not None and self.takes_arrow and _suits_arrow(table, style):
            self._write_by_arrow(values, style)
        else:
            text, guard_count = _format_columns(values, style, self._line_style)
            self.put(text)
            self._count_guards(guard_count)
        self.columns = columns

    def _write_by_arrow(self, columns: list[Column], style: CellStyle) -> None:
        render = _arrow_renderer(columns, style, self._line_style)

        def render_and_count() -> Any:
            rendered = render()
            self._count_guards(rendered.guard_count)
            return rendered.data

        self.put_later(render_and_count)

    def _values_if_known(self, records: list[Any]) -> list[Sequence[Any]] | None:
        """Return the values by column, or None if some record may have a new field or spelling.

        This is the quick way, with no loop in Python over the records.
        """
        if not self.columns or self.unseen or set(map(type, records)) != {dict}:
            return None
        if self.picked:
            may_ignore_others = not self.appends
        else:
            # A record with all the columns, and of their number, has no other field.
            may_ignore_others = set(map(len, records)) == {len(self.columns)}
        if may_ignore_others:
            with suppress(KeyError):
                return [list(map(itemgetter(name), records)) for name in self.columns]
        if not self.picked and set(self.columns).issuperset(chain.from_iterable(records)):
            return [list(map(dict.get, records, repeat(name))) for name in self.columns]
        return None

    def _align(self, records: list[Any]) -> tuple[list[Any], list[FieldMap]]:
        """Return the columns with any new ones, and how each record fills them."""
        columns = dict.fromkeys(self.columns)
        shapes = list(map(tuple, records))
        by_shape: dict[tuple[Any, ...], FieldMap] = {}
        for index, shape in enumerate(shapes):
            if shape not in by_shape:
                by_shape[shape] = self._map_fields(shape, columns, index)
        if not columns:
            raise Refused("the record has no fields", 0)
        return list(columns), [by_shape[shape] for shape in shapes]

    def _map_fields(
        self, fields: tuple[Any, ...], columns: dict[Any, None], index: int
    ) -> FieldMap:
        """Map each column to one of a record's fields, and add its new fields to `columns`.

        `index` is the place of that record in its batch, for an error.
        """
        if self.picked:
            return self._map_picked_fields(fields, columns)
        field_map = {field: field for field in fields}
        if self.appends:  # the old file may spell the names in another way
            respelled = {key_for(columns, field): field for field in fields}
            if len(respelled) == len(fields):
                field_map = respelled
        new = [name for name in field_map if name not in columns]
        is_header_fixed = self.appends or not self.rewritable
        if new and columns and is_header_fixed:
            raise Refused(
                f"the field {listing(new)} is new, and the header is written already: "
                f"{listing(columns)}\n"
                "list the columns to write, with columns=[...]",
                index,
            )
        columns.update(dict.fromkeys(new))
        check_width(columns)
        return field_map

    def _map_picked_fields(self, fields: tuple[Any, ...], columns: dict[Any, None]) -> FieldMap:
        field_map = {}
        for name in self.picked:
            field = key_for(fields, name)
            if field in fields:
                field_map[key_for(columns, name)] = field
                self.unseen.discard(name)
        if self.unseen:
            self.seen_fields.update(dict.fromkeys(fields))
        return field_map

    def _is_sparse(self, columns: list[Any], field_maps: list[FieldMap]) -> bool:
        if not self.header_width or self.decimal_commas or len(columns) < SPARSE:
            return False
        cell_count = len(columns) * len(field_maps)
        value_count = sum(map(len, field_maps))
        return cell_count > SPARSE * value_count

    def _write_sparse(
        self, records: list[Any], columns: list[Any], field_maps: list[FieldMap]
    ) -> None:
        """Write rows that are mostly empty, formatting only the cells that they have."""
        style = self._cell_style(alone=False)
        places = {name: place for place, name in enumerate(columns)}
        separator = self._line_style.separator
        rows: list[str] = []
        guard_count = 0
        for index, (record, fields) in enumerate(zip(records, field_maps, strict=True)):
            try:
                cells, count = style.cells([record[field] for field in fields.values()])
            except Refused as error:
                raise Refused(str(error), index) from None
            row = [""] * len(columns)
            for name, cell in zip(fields, cells, strict=True):
                row[places[name]] = cell
            rows.append(separator.join(row))
            guard_count += count
        self.put(self._line_style.of_rows(rows, len(columns)))
        self.columns = columns
        self._count_guards(guard_count)

    def renderer(self) -> Callable[[Table], Any] | None:
        """Return a function with which workers can render tables, once the header is written."""
        if not self.header_width or self.unseen or self.decimal_commas or not self.takes_arrow:
            return None
        style = self._cell_style(alone=len(self.columns) == 1)
        return partial(_render_in_worker, list(self.columns), style, self._line_style)

    def write_rendered(self, rendered: _Rendered) -> None:
        self.put_bytes(rendered.data)
        self._count_guards(rendered.guard_count)

    def _header(self, columns: Iterable[Any]) -> tuple[str, int]:
        """Return the line of the header, and how many of its names got a guard."""
        # A name with another delimiter in it gets quotes, so that a reader detects the right one.
        style = self._cell_style(alone=True)
        cells, guard_count = style.cells(list(map(str, columns)))
        return self.delimiter.join(cells) + "\n", guard_count

    def _put_header(self, columns: Iterable[Any]) -> None:
        header, guard_count = self._header(columns)
        self.put(header)
        self._count_guards(guard_count)

    def finish(self) -> None:
        if self.unseen and self.seen_fields:
            raise DataError(
                f"columns= lists {show(min(self.unseen))}, which no record has; "
                f"the fields are {listing(self.seen_fields)}\n"
                "fix the name, or add the field with fill"
            )
        names = self.columns or self.expected
        if names and not self.header_width:
            self._put_header(names)
        elif self.header_width < len(self.columns):
            self._widen()
        super().finish()

    def _widen(self) -> None:
        """Write the file again under the full header, with the early rows filled out."""
        allow_cells_of(MAX_LINE)
        reader = csv.reader(self.take_back(), delimiter=self.delimiter)
        old_header = next(reader)
        self._put_header(chain(old_header, self.columns[len(old_header) :]))
        width = len(self.columns)
        style = CellStyle(self.delimiter, self.space, guards=False)  # the cells have theirs
        while True:
            rows = [row + [""] * (width - len(row)) for row in islice(reader, self.batch_size)]
            if not rows:
                break
            text, _ = _format_columns(zip(*rows, strict=True), style, self._line_style)
            self.put(text)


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
    delimiter: Method[Character] = None,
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

    def open_sink(context: Context, path: str) -> Sink:
        guards = formulas == "guard"
        return _CsvSink(context, path, mode, encoding, columns, delimiter, guards)

    return file_sink(context, path, mode, by, open_sink)
