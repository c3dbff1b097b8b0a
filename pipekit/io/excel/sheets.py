"""Getting the cells of a sheet from the process that loads it."""

import os
import pickle
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, time
from typing import Any, NamedTuple

from pipekit import DataError
from pipekit.plugin import listing, quote, shorten, show, suggestion

MOST_BYTES = 2**30
"""The most that a workbook may unpack to."""
MOST_MEMORY = 8 * 2**30

Place = tuple[int, int]
Columns = list[tuple[Any, ...]]


class Sheet(NamedTuple):
    """Rows and columns count from 0. The batches start at row 0, and at the column of `start`.

    `unsaved` has by row the formulas with no result. `sums` has by row how many formulas
    sum up their own column, or infinity if the row is surely a total. `blank_records` has the rows
    that `write_excel` has written for records with no value. `last_datetimes` and
    `last_durations` have by column, from that of `start`, the last row with a cell of that type.
    """

    name: str
    start: Place
    merged: list[tuple[Place, Place]]
    unsaved: dict[int, list[int]]
    sums: dict[int, float]
    blank_records: set[int]
    last_datetimes: dict[int, int]
    last_durations: dict[int, int]
    batches: Iterator[Columns]


def _as_datetime(cell: Any) -> Any:
    return datetime.combine(cell, time()) if type(cell) is date else cell


def _as_duration(cell: Any) -> Any:
    return datetime.combine(date.min, cell) - datetime.min if type(cell) is time else cell


def with_one_type_of_time(
    sheet: Sheet, batches: Iterator[Columns], first_row: int
) -> Iterator[Columns]:
    """Make a date among datetimes a datetime, and a time among durations a duration.

    Cells above `first_row`, as in a title, have no say.
    """
    datetimes = [column for column, row in sheet.last_datetimes.items() if row >= first_row]
    durations = [column for column, row in sheet.last_durations.items() if row >= first_row]
    for batch in batches:
        for column in datetimes:
            batch[column] = tuple(map(_as_datetime, batch[column]))
        for column in durations:
            batch[column] = tuple(map(_as_duration, batch[column]))
        yield batch


def _unpacked(name: str, path: str) -> tuple[int, bool]:
    """Return a workbook's size once it is unpacked, and whether it is an ods file."""
    size, is_ods = os.path.getsize(path), False
    with (
        suppress(zipfile.BadZipFile, NotImplementedError, ValueError),
        zipfile.ZipFile(path) as archive,
    ):
        size, is_ods = (
            sum(one.file_size for one in archive.infolist()),
            "content.xml" in archive.namelist(),
        )
    if size > MOST_BYTES:
        raise DataError(
            f"{name} unpacks to more than the limit of {MOST_BYTES >> 30} GiB\n"
            "save the sheet as CSV"
        )
    return size, is_ods


def _received(name: str, process: Any) -> Iterator[Any]:
    while True:
        try:
            message = pickle.load(process.stdout)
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


@contextmanager
def opened(name: str, path: str, wanted: str | int | None) -> Iterator[Sheet]:
    size, is_ods = _unpacked(name, path)
    script = os.path.join(os.path.dirname(__file__), "loader.py")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with subprocess.Popen(
        [sys.executable, "-P", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL, env=environment,
    ) as process:  # fmt: skip
        try:
            assert process.stdin
            with process.stdin as settings:
                pickle.dump((min(2**29 + 30 * size, MOST_MEMORY), path, wanted, is_ods), settings)
            messages = _received(name, process)
            if names := (facts := next(messages)).get("names"):
                if facts["are_several"]:
                    raise DataError(
                        f"{name} has data in the sheets {listing(names)}\n"
                        f"add one, such as sheet={quote(names[0])}"
                    )
                raise DataError(
                    f"{name} has no sheet {show(wanted)}; it has "
                    f"{listing(names)}{suggestion(str(wanted), names)}"
                )
            if "names" in facts:
                raise DataError(f"{name} has no worksheet")
            yield Sheet(**facts, batches=messages)
        finally:
            process.kill()
