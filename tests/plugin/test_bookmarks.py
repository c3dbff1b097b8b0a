"""Whose bookmark a run finds."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from pipekit import PipekitError, Pipeline, PipelineError, StageError, env, expr, stage
from pipekit.core.settings import stages_of
from pipekit.core.stage import walk
from pipekit.io import incremental, read_http, read_jsonl, read_sql, write_jsonl, write_sql
from pipekit.plugin.bookmarks.migration import FormerBookmark
from pipekit.runtime.state import to_entry
from pipekit.stages import branch, derive, merge, take, where
from pipekit.transport.databases.sqlite.collation import with_collations
from pipekit.values.bookmark_order import meaning
from tests.io.bookmarks.runs import STATE, ids, source
from tests.processes import ROOT
from tests.stored import steps


def load(db, query, by="id", stages=(), **settings):
    new = incremental(Pipeline([read_sql(db.url, query), stages]), by, "id", "since", **settings)
    return (new | write_jsonl("out.jsonl", mode="append")).run(**STATE).written


def name_in(caught):
    return re.search('name="(.+?)"', str(caught.value))[1]


QUERY = "select * from t where id > :since"


@pytest.fixture
def two_rows(sqlite):
    sqlite("create table t as select 1 as id, 1 as at union select 2, 2")
    return sqlite


def test_an_edited_query_asks_before_it_appends_and_both_hints_work(two_rows):
    assert load(two_rows, f"{QUERY} order by id limit 5") == 2
    assert load(two_rows, f"{QUERY} order by id limit 50") == 0
    with pytest.raises(PipelineError, match="could come twice") as caught:
        load(two_rows, QUERY)
    with pytest.raises(PipelineError, match="twice\nto start afresh, so that all records come"):
        load(two_rows, QUERY, by="at")
    assert [load(two_rows, QUERY, name=name) for name in (name_in(caught), "new")] == [0, 2]


def test_a_source_can_be_added_beside_one_that_has_run(two_rows):
    first, second = (
        incremental(read_sql(two_rows.url, f"select * from t where id = {id}"), "id")
        for id in (1, 2)
    )
    sink = write_jsonl("out.jsonl", mode="append")
    runs = [first | sink, merge(second, first) | sink, second | sink]
    assert [p.run(**STATE).written for p in runs] == [1, 1, 0]


def test_the_first_name_takes_over_the_bookmark(two_rows):
    assert [load(two_rows, QUERY, name=name) for name in (None, "x", "x", "y")] == [2, 0, 0, 2]


def stored_by_the_first_release(p, by, newest):
    stages = list(walk(stages_of(p)))
    former = FormerBookmark((stages[1], stages[-1]), [], by, os.environ.__getitem__)
    place = {"by": by, "newest": newest, "from": meaning(newest), "seen": []}
    entry = to_entry({"scope": former.scope(former.key()), "place": place})
    Path("state.json").write_text(json.dumps({"bookmarks": {former.key(): entry}}))


def test_a_refused_first_run_after_the_upgrade_names_the_bookmark(two_rows):
    new = incremental(read_sql(two_rows.url, f"{QUERY} limit 9"), "id", "id", "since")
    p = new | write_jsonl("out.jsonl", mode="append")
    stored_by_the_first_release(p, "id", 1.5)
    with pytest.raises(PipelineError, match="LIMIT") as caught:
        p.run(**STATE)
    assert load(two_rows, QUERY, name=name_in(caught)) == 1


def test_an_old_bookmark_that_the_stages_computed_is_checked(two_rows):
    read = read_sql(two_rows.url, "select * from t where at > :since")
    new = incremental(read | derive(at=expr("at * 1000")), "at", "id", "since")
    p = new | write_jsonl("out.jsonl", mode="append")
    stored_by_the_first_release(p, "at", 1000)
    with pytest.raises(StageError, match='only after the source(.|\n)*name="bookmark-'):
        p.run(**STATE)


def test_an_old_bookmark_is_kept_when_the_total_is_turned_off(serve, capsys):
    rows = [{"id": 1}, {"id": 2}]
    url = serve(lambda r: {"total": 9, "data": rows[int(r.query.get("offset", 0)) :]}).url
    old, new = (
        incremental(read_http(url, root="data", paging={"offset": "offset"} | more), "id")
        | write_jsonl("out.jsonl", mode="append")
        for more in ({}, {"total": None})
    )
    stored_by_the_first_release(old, "id", 1.5)
    with pytest.raises(StageError, match="total"):
        old.run(**STATE)
    assert 'keep its bookmark with name="bookmark-' in capsys.readouterr().err
    assert [new.run(**STATE).written for _ in "ab"] == [1, 0]


def test_a_url_that_moves_to_a_variable_is_no_other_account(monkeypatch):
    monkeypatch.setenv("IN", "in.jsonl")
    assert ids(incremental(source({"id": 1}), "id")) == [1]
    with pytest.raises(PipelineError, match="other filters"):
        ids(incremental(read_jsonl(env("IN")), "id") | where("id > 0"))


@pytest.mark.parametrize("form", [":{}@", "@?password={}"])
def test_any_password_of_a_database_can_be_rotated(postgres, form):
    login, query = form.split("@")
    urls = [
        postgres.url.replace("@", login.format(password) + "@") + query.format(password)
        for password in ("Old#pass", "42?new", "a'b")
    ]
    assert [ids(incremental(read_sql(url, "select 1 as id"), "id")) for url in urls] == [
        [1],
        [],
        [],
    ]


def test_a_name_that_is_a_secret_is_not_stored(serve, monkeypatch):
    monkeypatch.setenv("T", "sesame")
    p = incremental(
        read_http(serve(lambda r: [{"id": 1}]).url, token=env("T")), "id", name=env("T")
    )
    assert ids(p) + ids(p) == [1]
    assert "sesame" not in Path("state.json").read_text()
    [entry] = json.loads(Path("state.json").read_text())["bookmarks"].values()
    Path("state.json").write_text(json.dumps({"bookmarks": {"sesame": entry}}))
    assert ids(p) + ids(p) == []


def test_a_date_parameter_leaves_the_index_and_the_names_alone(sqlite):
    days = "with c(i) as (select 0 union all select i + 1 from c where i < 2000) select"
    sqlite(f"create table t as {days} i as id, date('2000-01-01', i || ' days') as at from c")
    sqlite("create index days on t (at)")
    params = {"a": date(2003, 1, 1), "b": date(2003, 1, 2)}
    for condition, count in [("at = :a", 1), ("at between :a and :b", 2)]:
        text = with_collations(f"select * from t where {condition}", params)
        with closing(sqlite3.connect(sqlite.url.removeprefix("sqlite:///"))) as link:
            link.create_collation("pipekit", lambda left, right: 0)
            assert "SCAN" not in str(link.execute(f"explain query plan {text}", params).fetchall())
        assert len(ids(read_sql(sqlite.url, f"select * from t where {condition}", params))) == count
    assert read_sql(sqlite.url, "select :a", params).run().items == [{":a": "2003-01-01"}]


@pytest.mark.parametrize("login", ["api:{}@", "{}:@", "{}@"])
def test_another_key_in_a_url_cannot_take_over_a_bookmark(serve, login):
    url = serve(lambda request: [{"id": 1}]).url
    first, second = (url.replace("//", "//" + login.format(key)) for key in ("KEY_A", "KEY_B"))
    assert ids(incremental(read_http(first), "id")) == [1]
    with pytest.raises(PipelineError, match="another token"):
        ids(incremental(read_http(second), "id"))


def test_a_token_keeps_its_bookmark_in_any_variable_and_another_has_its_own(serve, monkeypatch):
    url = serve(lambda request: [{"id": 1}]).url
    found = []
    for name, token in [("A", "north"), ("B", "south"), ("C", "north"), ("D", "south")]:
        monkeypatch.setenv(name, token)
        found.append(ids(incremental(read_http(url, token=env(name)), "id")))
    assert found == [[1], [1], [], []]
    monkeypatch.setenv("D", "rotated")
    with pytest.raises(PipelineError, match="token"):
        ids(incremental(read_http(url, token=env("D")), "id"))


def test_a_filters_variable_is_part_of_what_a_bookmark_covers(monkeypatch):
    p = incremental(source({"id": 1, "to": "a"}), "id") | where(
        expr('to == env("TO")', trusted=True)
    )
    monkeypatch.setenv("TO", "b")
    assert ids(p) == []
    monkeypatch.setenv("TO", "a")
    with pytest.raises(PipelineError, match="other filters"):
        ids(p)


@pytest.mark.parametrize(
    "rest",
    [
        lambda url: branch(write_sql(url, "t"), take(2) | write_sql(url, "sample")),
        lambda url: take(2) | write_sql(url, "t"),
    ],
)
def test_records_that_the_bookmark_cannot_pass_are_not_appended(db, rest):
    db("create table t (id integer)")
    new = incremental(source(*({"id": n} for n in range(10))), "id")
    with pytest.raises(PipekitError, match="the same records again"):
        (new | rest(db.url)).run(state=db.url)
    assert db("select * from t") == []


@pytest.mark.parametrize(
    "text",
    [
        'incremental(read_jsonl("in.jsonl"), "id") | where(id > 0) | write_sql(url, table="t")',
        'incremental(read_jsonl("in.jsonl"), "id") | where(id>0) | write_sql(url, "t", "append")',
        'incremental(by="id", source=read_jsonl(path="./in.jsonl", encoding="utf-8"))'
        '| where("id > 0") | write_sql(table=["t"], url=env("URL"), after="select 1")',
    ],
)
def test_a_bookmark_does_not_depend_on_the_spelling_of_settings(sqlite, monkeypatch, text):
    monkeypatch.setenv("URL", sqlite.url)
    first = incremental(source({"id": 1}), "id") | where("id > 0") | write_sql(sqlite.url, "t")
    second = Pipeline.parse(text.replace("(url,", f'("{sqlite.url}",'), trusted=True)
    assert [p.run(**STATE).written for p in (first, second)] == [1, 0]


def test_a_source_can_gain_a_setting_with_a_default():
    def orders(shop):
        return [{"id": 1}]

    assert ids(incremental(stage(orders, kind="source")("a"), "id")) == [1]

    def orders(shop, *, timeout=30):
        return [{"id": 1}]

    assert ids(incremental(stage(orders, kind="source")(shop="a", timeout=30.0), "id")) == []


def test_the_name_of_a_bookmark_never_changes(monkeypatch):
    monkeypatch.setenv("TOKEN", "a-token")
    steps.arrive(steps.OLD)
    (steps.resuming("secrets", "file")[:1] | where("id > 0") | write_jsonl()).run(**STATE)
    [(name, entry)] = json.loads(Path("state.json").read_text())["bookmarks"].items()
    assert (name, entry["value"]["scope"]) == (
        "bookmark-a2aca4eb3ca22be275fa",
        "3682e15b1d7178aeba20",
    )


def test_a_bookmark_of_the_first_release_follows_a_new_setting_and_then_any_spelling():
    shutil.copy(ROOT / "tests/stored/0.1.0/state.json", ".")
    steps.arrive(steps.OLD + steps.NEW)
    text = 'incremental(read_jsonl("orders.jsonl", encoding="ascii"), by="at") | write_jsonl({})'
    settings = '"plain.jsonl", mode="append"', 'mode="append", path="plain.jsonl"'
    assert [steps.parse(text.format(one)).run(**STATE).written for one in settings] == [2, 0]
