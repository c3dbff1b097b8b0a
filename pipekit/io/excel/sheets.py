"""Opening one sheet of a workbook. `loader.py` loads it, in a process of its own."""

import os
import pickle
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, time
from typing import IO, Any, NamedTuple

from pipekit import DataError
from pipekit.plugin import listing, quote, shorten, show, suggestion

MOST_BYTES = 2**30
"""The most that a workbook may unpack to."""
_LEAST_MEMORY = 2**29
_MEMORY_PER_BYTE = 30
_MOST_MEMORY = 8 * 2**30
"""The loader may use the least memory, and more for each unpacked byte, up to the most."""

Place = tuple[int, int]
"""The row and the column of a cell."""
Batch = list[tuple[Any, ...]]
"""Some rows of a sheet, as the cells of each column. An error cell is its text, as bytes."""


class Sheet(NamedTuple):
    """The cells of a sheet, and what else its file says of them. Rows and columns count from 0."""

    name: str
    start: Place
    """The first row and the first column that hold anything."""
    merged: list[tuple[Place, Place]]
    """The first and the last cell of each merged range."""
    uncalculated: dict[int, list[int]]
    """For each row, the columns whose formulas have no stored result."""
    sums: dict[int, float]
    """For each row, how many formulas sum up their own column. Infinity marks a sure total."""
    blank_records: set[int]
    """The rows that `write_excel` has written for records with no value."""
    last_datetimes: dict[int, int]
    """For each column of the batches, the last row that has a datetime."""
    last_durations: dict[int, int]
    """For each column of the batches, the last row that has a duration."""
    batches: Iterator[Batch]
    """The cells. They begin at row 0, and at the column of `start`."""


@contextmanager
def open_sheet(name: str, path: str, wanted: str | int | None) -> Iterator[Sheet]:
    """Load the `wanted` sheet of the workbook at a path. Errors call the workbook `name`."""
    size, is_ods = _unpacked_size_and_format(path)
    if size > MOST_BYTES:
        raise DataError(
            f"{name} unpacks to more than the limit of {MOST_BYTES >> 30} GiB\n"
            "save the sheet as CSV"
        )
    memory = min(_LEAST_MEMORY + _MEMORY_PER_BYTE * size, _MOST_MEMORY)
    with _start_loader() as process:
        try:
            assert process.stdin and process.stdout
            with process.stdin as request:
                pickle.dump((memory, path, wanted, is_ods), request)
            messages = _received(name, process.stdout)
            description = next(messages)
            if "names" in description:
                raise _choice_error(name, wanted, **description)
            yield Sheet(**description, batches=messages)
        finally:
            process.kill()


def _unpacked_size_and_format(path: str) -> tuple[int, bool]:
    """Return the size of a workbook once it is unpacked, and whether it is an ods file."""
    with (
        suppress(zipfile.BadZipFile, NotImplementedError, ValueError),
        zipfile.ZipFile(path) as archive,
    ):
        size = sum(member.file_size for member in archive.infolist())
        return size, "content.xml" in archive.namelist()
    return os.path.getsize(path), False


def _start_loader() -> subprocess.Popen[bytes]:
    script = os.path.join(os.path.dirname(__file__), "loader.py")
    search_path = os.pathsep.join(filter(None, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": search_path},
    )


def _received(name: str, output: IO[bytes]) -> Iterator[Any]:
    """Yield the loader's messages, and raise if it reports a failure or dies."""
    while True:
        try:
            message = pickle.load(output)
        except (EOFError, pickle.UnpicklingError):
            raise DataError(
                f"{name} does not fit in memory: its cells are too many, or lie too far apart\n"
                "delete any stray cell far from the table, or save the sheet as CSV"
            ) from None
        if isinstance(message, str):
            raise DataError(
                f"{name} cannot be read as a workbook: {shorten(message, 200)}\n"
                "save it again as xlsx, with no password; for text, use read_csv"
            )
        if message is None:
            return
        yield message


def _choice_error(
    name: str, wanted: str | int | None, names: list[str], are_several: bool
) -> DataError:
    """Make the error for a `sheet=` that fits no sheet, or several that have data."""
    if not names:
        return DataError(f"{name} has no worksheet")
    if are_several:
        return DataError(
            f"{name} has data in the sheets {listing(names)}\n"
            f"add one, such as sheet={quote(names[0])}"
        )
    near = suggestion(str(wanted), names)
    return DataError(f"{name} has no sheet {show(wanted)}; it has {listing(names)}{near}")


def with_one_type_of_time(
    sheet: Sheet, batches: Iterator[Batch], first_row: int
) -> Iterator[Batch]:
    """Make a date among datetimes a datetime, and a time among durations a duration.

    Cells above `first_row`, as in a title, do not decide the type of their column.
    """
    datetimes = [column for column, row in sheet.last_datetimes.items() if row >= first_row]
    durations = [column for column, row in sheet.last_durations.items() if row >= first_row]
    for batch in batches:
        for column in datetimes:
            batch[column] = tuple(map(_as_datetime, batch[column]))
        for column in durations:
            batch[column] = tuple(map(_as_duration, batch[column]))
        yield batch


def _as_datetime(cell: Any) -> Any:
    if type(cell) is date:
        return datetime.combine(cell, time())
    return cell


def _as_duration(cell: Any) -> Any:
    if type(cell) is time:
        return datetime.combine(date.min, cell) - datetime.min
    return cell
