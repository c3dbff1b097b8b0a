"""A cache in format 1 still gives its results."""

import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import PipelineError
from pipekit.stages import cached

DUMP = Path(__file__).with_name("cache_format_1.sql")


def price(record):
    raise AssertionError("the result is in the cache")


def restore(more=""):
    with closing(sqlite3.connect("calls.db")) as connection:
        connection.executescript(DUMP.read_text() + more)
    return cached(price, "calls.db", version="1")


def test_a_stored_result_is_a_hit():
    assert restore()({"item": "tea", "qty": 2}) == Decimal("4.70")


def test_a_newer_format_is_refused():
    with pytest.raises(PipelineError, match="in format 2\nit needs a newer pipekit"):
        restore("pragma user_version = 2;")({"item": "tea", "qty": 2})
