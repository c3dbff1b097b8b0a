"""The source that reads a sheet of a workbook as records."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Literal

from pipekit import Part, stage
from pipekit.io.excel.rows import Settings, SheetReader
from pipekit.io.excel.sheets import Batch, Sheet, open_sheet, with_one_type_of_time
from pipekit.plugin import (
    Columns,
    Context,
    Input,
    Member,
    Method,
    Skip,
    SourcePath,
    Texts,
    Totals,
    Units,
    as_totals_say,
    by_file,
    is_one_file,
    listed,
    optional,
    read_files,
    skipped_first_rows,
    without_marks,
)

_HEADER_SEARCH_ROWS = 1_000
"""The header is looked for in at least so many rows past those that are skipped or empty."""


def _top_rows(sheet: Sheet, skip: int | None) -> Batch:
    """Take the batches in which the header may be, and join them into one."""
    first_filled_row, _ = sheet.start
    needed = max(skip or 0, first_filled_row) + _HEADER_SEARCH_ROWS
    batches = []
    rows = 0
    for batch in sheet.batches:
        batches.append(batch)
        rows += len(batch[0])
        if rows >= needed:
            break
    return [tuple(chain(*pieces)) for pieces in zip(*batches, strict=True)]


def _parts(
    settings: Settings,
    source: Input,
    notice: Callable[[str], None] | None = None,
    skips_first_record: bool = True,
) -> Iterator[Part]:
    """Yield the parts of one workbook. A file that is read a second time gives no notices."""

    def tell(text: str) -> None:
        if notice:
            notice(f"{source.name}: {text}")

    source.assumes_point = False  # numbers that are text may be in any country's spelling
    with source.as_file() as path, open_sheet(source.name, path, settings.sheet) as sheet:
        reader = SheetReader(source, sheet, settings)
        top = _top_rows(sheet, settings.skip)
        first_row = reader.read_header(top, skips_first_record=skips_first_record)
        for note in reader.notes:
            tell(note)
        batches = sheet.batches
        if top:
            batches = chain([top], batches)
        batches = with_one_type_of_time(sheet, batches, first_row)
        parts = without_marks(reader.parts(batches, first_row), settings.missing)
        yield from as_totals_say(parts, settings.totals, tell if notice else None)


@stage(
    kind="source",
    takes_run=True,
    mutates=False,
    split=by_file,
    resumes=False,
    gives="tables",
    one_header=is_one_file,
)
def read_excel(
    context: Context,
    path: SourcePath,
    sheet: str | int | None = None,
    *,
    skip: Skip = None,
    columns: Columns = None,
    totals: Totals = None,
    units: Units = None,
    merged: Method[Literal["fill", "first"] | None] = None,
    missing: Method[Texts] = None,
    member: Member = None,
    file_field: Method[str | None] = None,
) -> Iterator[Part]:
    """Read the rows of a sheet in an xlsx, xls or ods file. Cells keep their types.

    `sheet` is a name, or a position that counts from 0. With `merged="fill"` a merged cell counts
    in all of its cells, and with `"first"` only once. The other settings are those of `read_csv`.

    >>> _ = write_excel("stock.xlsx").run([{"zip": "0150", "n": 5}])
    >>> list(read_excel("stock.xlsx").stream())
    [{'zip': '0150', 'n': 5}]
    """
    optional("python_calamine", "excel")
    settings = Settings(sheet, skip, columns, totals, units, merged, listed(missing))
    read_again = partial(_parts, settings)
    skips = skipped_first_rows(context)

    def read(source: Input) -> Iterator[Part]:
        return _parts(settings, source, context.notice, next(skips))

    return read_files(
        context, path, "utf-8", read, read_again, member=member, file_field=file_field
    )
