import json
import os
import random
import subprocess
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import PipekitError, PipelineError, StageError, env, stage
from pipekit.io import (
    incremental,
    read_http,
    read_jsonl,
    read_sql,
    write_csv,
    write_jsonl,
    write_sql,
)
from pipekit.stages import merge, sort, take, where
from tests.processes import PIPEKIT, wait_until

ROWS = []


@stage(kind="source")
def rows(tag="a"):
    return [dict(row) for row in ROWS if row.get("tag", "a") == tag]


@pytest.fixture(autouse=True)
def _no_rows():
    ROWS.clear()


def ids(pipeline, *added, **options):
    ROWS.extend(added)
    return [row["id"] for row in pipeline.run(**{"state": "state.json"} | options).items]


@given(
    st.lists(st.lists(st.integers(-2, 3), max_size=4), max_size=4),
    st.sampled_from(["id", None]),
    st.randoms(),
)
def test_each_record_comes_once_despite_ties_lateness_and_any_order(batches, key, shuffler):
    ROWS.clear()
    Path("state.json").unlink(missing_ok=True)
    for batch in batches:
        newest = max((row["at"] for row in ROWS), default=0)
        added = [{"id": len(ROWS) + n, "at": newest + step} for n, step in enumerate(batch)]
        ROWS.extend(added)
        shuffler.shuffle(ROWS)
        assert sorted(ids(incremental(rows, by="at", key=key, lookback=2))) == [
            row["id"] for row in added
        ]


@pytest.mark.parametrize(
    ("old", "new"),
    [("9", "10"), ("2024-01-01T12:00:00+05:00", "2024-01-01T08:00:00Z"), ("01HA", "01HB")],
)
def test_text_is_ordered_by_what_it_means(old, new):
    p = incremental(rows, by="at")
    assert ids(p, {"id": 1, "at": old}) + ids(p, {"id": 2, "at": new}) + ids(p) == [1, 2]


@pytest.mark.parametrize(
    ("value", "message"), [(None, "at is blank"), ("03/04/2024", "no sure order")]
)
def test_a_value_with_no_order_is_an_error(value, message):
    with pytest.raises(StageError, match=message):
        ids(incremental(rows, by="at"), {"id": 1, "at": value})


@pytest.mark.parametrize(
    "condition", ["at > :since", "at >= :since", "(:since is null or at > :since)"]
)
def test_the_bookmark_reaches_a_query(db, condition):
    db("create table t (id integer, at timestamp)")
    p = incremental(read_sql(db.url, f"select * from t where {condition}"), "at", "id", "since")
    db("insert into t values (1, '2024-01-01 10:00:00'), (2, '2024-01-02 10:00:00')")
    assert ids(p) == [1, 2]
    db("insert into t values (3, '2024-01-02 10:00:00')")
    report = p.run(state="state.json")
    assert ([row["id"] for row in report.items], report.read) == ([3], 2)


def test_the_bookmark_reaches_an_api_less_the_lookback(serve):
    server = serve(lambda request: [{"id": 1, "at": "2024-01-01T10:00:00Z"}])
    p = incremental(read_http(server.url), "at", param="since", lookback=60)
    assert ids(p) + ids(p) == [1]
    assert [request.query for request in server.requests] == [{}, {"since": "2024-01-01T09:59:00Z"}]


def test_bookmarks_are_not_mixed_up(monkeypatch):
    ROWS.extend([{"id": 1, "at": 9}, {"id": 2, "at": 1, "tag": "b"}])
    both = merge(incremental(rows("a"), "at"), incremental(rows("b"), "at"))
    assert ids(both) + ids(both, {"id": 3, "at": 2, "tag": "b"}) == [1, 2, 3]
    for tag, count in [("a", 1), ("b", 2)]:
        monkeypatch.setenv("TAG", tag)
        for path in ("x", "y"):
            load = incremental(rows(env("TAG")), "at") | write_jsonl(path, mode="append")
            assert load.run(state="state.json").written == count
    with pytest.raises(PipelineError, match="other filters") as caught:
        ids(incremental(rows("a"), "at") | where("id > 0"))
    assert (
        ids(incremental(rows("a"), "at", name=str(caught.value).split('"')[1]) | where("id > 0"))
        == []
    )


def test_state_never_passes_what_was_written():
    p = incremental(rows, "id")
    assert ids(p | sort("id") | take(1), {"id": 1}, {"id": 2}) == [1]
    ids(p, dry_run=True)
    with pytest.raises(StageError):
        ids(p | (lambda row: 1 / 0))
    assert ids(p) == [1, 2]


@pytest.mark.parametrize(
    "text", ["", "{", "[]", '{"bookmarks": {"a": 1}}', '{"bookmarks": {"a": {"format": 2}}}']
)
def test_a_damaged_or_newer_state_is_an_error(text):
    Path("state.json").write_text(text)
    with pytest.raises(PipekitError, match="damaged|newer pipekit"):
        ids(incremental(rows, "id"))
    assert Path("state.json").read_text() == text


def test_state_in_format_1_opens():
    place = {"by": "at", "newest": "2024-01-02", "from": "2024-01-02 00:00:00", "seen": []}
    entry = {
        "format": 1,
        "value": {"scope": "", "place": place},
        "types": [[["place", "from"], "datetime"]],
    }
    Path("state.json").write_text(json.dumps({"bookmarks": {"mine": entry}}))
    added = {"id": 1, "at": "2024-01-01"}, {"id": 2, "at": "2024-01-03"}
    assert ids(incremental(rows, "at", name="mine"), *added) == [2]


@pytest.mark.parametrize("in_database", [True, False])
def test_two_runs_on_one_state_cannot_overlap(db, in_database):
    p, state = incremental(rows, "id"), db.url if in_database else "state.json"
    with pytest.raises(StageError, match="another run is using"):
        ids(p | (lambda row: p.run(state=state)), {"id": 1}, state=state)


@pytest.mark.parametrize(
    ("pipeline", "options", "message"),
    [
        (incremental(rows, "id"), {}, "state="),
        (incremental(rows, "id") | write_csv("a.csv"), {"state": "s"}, "only the new records"),
        (
            incremental(rows, "id") | write_sql("sqlite:///a.db", "t", "replace"),
            {"state": "s"},
            "only the new",
        ),
        (rows | write_csv("a.csv", mode="append"), {"commit_every": 1}, "commits only once"),
        (rows | sort("id") | write_jsonl(), {"commit_every": 1}, "whole stream"),
        (merge(rows, rows) | write_jsonl(), {"commit_every": 1}, "ordered=False"),
    ],
)
def test_what_would_lose_rows_is_refused_before_reading(pipeline, options, message):
    ROWS.append(None)  # reading would fail
    with pytest.raises(PipelineError, match=message):
        pipeline.run(**options)


@pytest.mark.parametrize(
    "wrap", [lambda source: source, lambda source: merge(source, ordered=False)]
)
def test_an_endless_source_is_committed_while_it_is_idle(db, wrap):
    db("create table t (id integer)")
    seen = threading.Event()

    @stage(kind="source")
    def endless():
        yield {"id": 1}
        wait_until(lambda: db("select * from t"))
        seen.set()
        raise RuntimeError("the line went dead")

    with pytest.raises(StageError, match="went dead"):
        (wrap(incremental(endless, "id")) | take(9) | write_sql(db.url, "t")).run(
            state=db.url, commit_every=0.05
        )
    assert seen.is_set()
    assert db("select count(*) from _pipekit_state where name like 'bookmark%'") == [(1,)]


FEED = """
import os, time
from pipekit import stage

@stage(kind="source")
def feed(since=0):
    open("started", "w").close()
    for n in range(since * 3, 3_000):
        time.sleep(0 if os.path.exists("hurry") else 0.0005)
        yield {"id": n, "at": n // 3}
"""


@pytest.mark.parametrize("in_database", [True, False])
def test_a_run_killed_at_random_moments_loses_nothing(db, in_database):
    Path("steps.py").write_text(FEED)
    pipeline = f'incremental(feed, "at", "id", "since") | write_sql("{db.url}", "t")'
    state = db.url if in_database else "state.json"
    command = [*PIPEKIT, "run", "-u", "steps", pipeline, "--state", state, "--commit-every", "0.01"]
    moments = random.Random(5)
    db("create table t (id integer, at integer)")
    for _ in range(8):
        with subprocess.Popen(command) as process:
            wait_until(Path("started").exists)
            wait_until(lambda: db("select 1 from t limit 1"))  # a busy machine commits late
            time.sleep(moments.uniform(0, 0.1))
            process.kill()
        os.unlink("started")
    assert 0 < db.column("select count(distinct id) from t")[0] < 3_000
    Path("hurry").touch()
    subprocess.run(command, check=True)
    loaded = sorted(db.column("select id from t"))
    assert (loaded if in_database else sorted(set(loaded))) == list(range(3_000))


def test_a_first_query_that_cannot_be_run_without_a_bookmark_asks_for_a_start(sqlite):
    sqlite("create table t as select 2 as id")
    query = "select * from t where id * 10 > :since"
    with pytest.raises(PipelineError, match="a value to start from"):
        ids(incremental(read_sql(sqlite.url, query), "id", param="since"))
    assert ids(incremental(read_sql(sqlite.url, query, {"since": 0}), "id", param="since")) == [2]


def test_many_ties_are_remembered_and_a_named_bookmark_keeps_its_field():
    p = incremental(rows, "at", name="mine")
    assert len(ids(p, *({"id": n, "at": 1} for n in range(300)))) == 300
    assert ids(p, {"id": 300, "at": 1}) == [300]
    with pytest.raises(PipelineError, match="follows at, not id"):
        ids(incremental(rows, "id", name="mine"))


def test_another_token_cannot_take_over_a_bookmark(serve, monkeypatch):
    newest = {"Bearer north-token": 9, "Bearer south-token": 1}
    server = serve(lambda request: [{"id": newest[request.headers["Authorization"]]}])
    source = read_http(server.url, token=env("TOKEN"))
    monkeypatch.setenv("TOKEN", "north-token")
    assert ids(incremental(source, by="id")) == [9]
    monkeypatch.setenv("TOKEN", "south-token")
    with pytest.raises(PipelineError, match="another token"):
        ids(incremental(source, by="id"))
    assert ids(incremental(source, by="id", name="south")) == [1]


def test_a_new_database_password_keeps_the_bookmark(postgres, monkeypatch):
    new = incremental(read_sql(env("URL"), "select 1 as id"), by="id")
    for password, expected in [("first-one", [1]), ("second-one", [])]:
        monkeypatch.setenv("URL", postgres.url.replace("@", f":{password}@"))
        assert ids(new) == expected


def test_a_database_password_leaves_no_mark_on_the_state(postgres, monkeypatch):
    for password in ("first-one", "second-one"):
        monkeypatch.setenv("URL", postgres.url.replace("@", f":{password}@"))
        ids(incremental(read_sql(env("URL"), "select 1 as id"), by="id"), state=password)
    assert Path("first-one").read_text() == Path("second-one").read_text()


@pytest.mark.parametrize("login", ["", "ann:a-password@"])
def test_an_address_in_a_urls_query_is_not_taken_for_its_password(serve, login):
    server = serve(lambda request: [{"id": 9 if request.query["user"][0] == "a" else 1}])
    url = server.url.replace("://", f"://{login}") + "/?user={}@example.com"
    assert ids(incremental(read_http(url.format("a")), by="id")) == [9]
    assert ids(incremental(read_http(url.format("b")), by="id")) == [1]


def test_a_time_far_ahead_does_not_move_the_bookmark():
    def run(*days):
        write_jsonl("in.jsonl").run([{"at": day} for day in days])
        return incremental(read_jsonl("in.jsonl"), by="at").run(state="state", rejects="bad")

    assert run("2024-01-01", "2204-01-01").rejected == 1
    assert run("2024-01-01", "2024-01-02").items == [{"at": "2024-01-02"}]
