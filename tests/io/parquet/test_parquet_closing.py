"""A run that stops early closes its Parquet file, and a table that outlives it still works."""

import pytest

from pipekit import DataError, Sink, StageError, stage
from pipekit.io import read_parquet, write_parquet

RECORDS = [{"a": number, "b": -number} for number in range(5)]


@pytest.fixture
def table(monkeypatch):
    """The first table of a file, kept by a sink that then failed."""
    monkeypatch.setattr("pipekit.io.parquet.reader._File.rows_per_batch", lambda file, group: 2)
    kept = []

    @stage(kind="sink", takes_tables=True)
    class keep(Sink):
        takes_tables = True
        batch_size = 2

        def write(self, items):
            kept.append(items)
            raise OSError("full")

    write_parquet("a.parquet").run(RECORDS)
    with pytest.raises(StageError):
        (read_parquet("a.parquet") | keep()).run()
    return kept[0]


def test_a_table_can_be_read_after_its_run_has_stopped(table):
    assert list(table) == RECORDS[:2]


def test_a_table_is_not_filled_from_a_file_that_has_changed(table):
    write_parquet("a.parquet").run(RECORDS[::-1])
    with pytest.raises(DataError, match="has changed"):
        list(table)
