"""A connector's settings give the hashes under which 0.2.0 stored its bookmarks."""

import json
from pathlib import Path
from typing import Annotated

import pytest

from pipekit import Pipeline, stage
from pipekit.plugin import Method, Role, SinkPath
from pipekit.plugin.bookmarks.identity import Endpoints, as_text
from pipekit.plugin.bookmarks.sinks import appending_sinks, upserts
from pipekit.values.digest import digest

STORED = json.loads((Path(__file__).parent / "0.2.0/endpoints.json").read_text())
VARIABLES = {"URL": "postgres://ann:secret@db/shop", "TOKEN": "abc"}


@stage(kind="source")
def own_source(url, query=None, params=None, timeout=1, paging="auto"):
    return []


@stage(kind="sink")
def own_sink(items, path="-", mode="append", table=None, schema=None):
    list(items)


def hashes_of(pipeline):
    ends = Endpoints(pipeline.stages, VARIABLES.get)
    parts = [ends.places, ends.sites, ends.pagings, ends.account]
    return [digest(as_text(part)) for part in parts]


@pytest.mark.parametrize("text", STORED)
def test_a_connector_has_the_hashes_and_the_manner_that_it_had(text):
    use = {"own_source": own_source, "own_sink": own_sink}
    pipeline = Pipeline.parse(text, use=use, trusted=True)
    manner = [upserts(pipeline.stages[0]), bool(appending_sinks(pipeline.stages))]
    assert [*hashes_of(pipeline), *manner] == STORED[text]


def test_the_roles_of_a_plug_in_tell_which_settings_say_where():
    @stage(kind="sink")
    def load(items, file: SinkPath, into: Annotated[str, Role.TABLE], batch: Method[int] = 1):
        list(items)

    assert hashes_of(load("./a.db", "t", batch=9)) == hashes_of(load("a.db", "t"))
    assert hashes_of(load("a.db", "u")) != hashes_of(load("a.db", "t"))


@pytest.mark.parametrize(
    ("start", "settings"),
    [
        ("read_jsonl('a.jsonl'", "compression='gzip', allow_empty=True"),
        ("read_parquet('a.parquet'", "nanoseconds='drop'"),
        ("singer_tap('tap-x'", "reload=1, allow_duplicates=True, allow_missing_output=True"),
        ("singer_tap('tap-x'", "allow_partial_totals=True"),
        ("write_sql('sqlite:///shop.db', 't'", "before='select :a', params={'a': 1}"),
    ],
)
def test_a_newer_setting_that_says_only_how_keeps_the_hashes(start, settings):
    plain = Pipeline.parse(f"{start})", trusted=True)
    assert hashes_of(Pipeline.parse(f"{start}, {settings})", trusted=True)) == hashes_of(plain)
