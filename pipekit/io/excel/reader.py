"""Reading a sheet of a workbook as records."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, Literal

from pipekit import Part, stage
from pipekit.io.excel.rows import Reading, Settings
from pipekit.io.excel.sheets import Columns as Cells
from pipekit.io.excel.sheets import opened, with_one_type_of_time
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


def _parts(
    settings: Settings, source: Input, notice: Any = None, skips: bool = True
) -> Iterator[Part]:
    source.assumes_point = False  # numbers that are text may be in any country's spelling
    with source.as_file() as path, opened(source.name, path, settings.sheet) as sheet:
        reading, first = Reading(source, sheet, settings), list[Cells]()
        while 1_200 * len(first) < max(settings.skip or 0, sheet.start[0]) + 1_000 and (
            batch := next(sheet.batches, None)
        ):
            first.append(batch)
        top = [tuple(chain(*cells)) for cells in zip(*first, strict=True)]
        end = reading.header(top, skips)
        for note in reading.notes if notice else ():
            notice(f"{source.name}: {note}")
        batches = with_one_type_of_time(sheet, chain([top] * bool(top), sheet.batches), end)
        parts = without_marks(reading.parts(batches, end), settings.missing)
        yield from as_totals_say(
            parts, settings.totals, notice and (lambda text: notice(f"{source.name}: {text}"))
        )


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

    `sheet` is a name, or a place from 0. `merged` says whether a merged cell counts in all of its
    cells or in the first. The other settings are those of `read_csv`.

    >>> _ = write_excel("stock.xlsx").run([{"zip": "0150", "n": 5}])
    >>> list(read_excel("stock.xlsx").stream())
    [{'zip': '0150', 'n': 5}]
    """
    optional("python_calamine", "excel")
    again = partial(_parts, Settings(sheet, skip, columns, totals, units, merged, listed(missing)))
    skips = skipped_first_rows(context)

    def read(source: Input) -> Iterator[Part]:
        return again(source, context.notice, next(skips))

    return read_files(context, path, "utf-8", read, again, member=member, file_field=file_field)
