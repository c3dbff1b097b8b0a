import pytest

from pipekit.io.sql import table_sink


@pytest.fixture(params=[1, 25, 1024], ids="batches of {}".format)
def any_batch(request, monkeypatch):
    """Run the test with batches of one row, of just enough for COPY, and of the usual size."""
    monkeypatch.setattr(table_sink, "BATCH", request.param)
