"""Forcing a run to hold its rows as records, as lists or in Arrow."""

import contextlib
from importlib.util import find_spec
from unittest.mock import patch

from pipekit.io.csv import arrow_parser as csv_arrow
from pipekit.io.csv import reader as csv_reader
from pipekit.io.csv import rows as csv_rows
from pipekit.plugin import threads
from pipekit.runtime import sources, tables
from pipekit.tables import kernels
from pipekit.tables import sorter as sorting
from pipekit.transport import input

PATHS = ["lists", "arrow"] if find_spec("pyarrow") else ["lists"]


@contextlib.contextmanager
def taking(path, block=1_000, thread_count=2):
    """Force a path on a file of any size. For "records", a source's tables become lists."""
    changes = [
        (tables, "LEAST_ROWS", 1),
        (input, "_BLOCK", block),
        (threads, "THREADS", thread_count),
    ]
    changes += [(csv_rows, "BYTES_A_COLUMN", 0), (csv_reader, "ARROW_START", 0)]
    changes += [(one, "BLOCK_BYTES", block) for one in (csv_rows, csv_arrow, sorting)]
    changes += [
        (csv_reader, "ARROW_BYTES", 0 if path == "arrow" else 2**60),
        (csv_reader, "SAMPLE_LINES", 1),
    ]
    changes += [(kernels, "MOST_FAILURES", 1), (sorting, "MOST_BYTES", 20 * block)]
    if path == "records":
        changes += [(sources, "Table", type("Unknown", (), {}))]
    with contextlib.ExitStack() as exits:
        for change in changes:
            exits.enter_context(patch.object(*change))
        yield
