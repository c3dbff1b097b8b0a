"""What `cached` remembers, for whom, and what makes it forget."""

import asyncio
import runpy
import shutil
import socket
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy
import pytest

from pipekit import DataError, Pipeline, PipelineError, StageError, env, param, stage
from pipekit.stages import (
    cached,
    derive,
    fork,
    of_fields,
    parallel,
    retry,
    timeout,
    truncate,
    uppercase,
    where,
)
from pipekit.stages.caching import cache, stores
from pipekit.stages.caching.keys import key_of
from pipekit.testing import check

stored = pytest.mark.parametrize("store", [None, "calls.db"])


@dataclass
class Label:
    text: str


def labelled(text):
    return Label(text)


def shout(text):
    return text.upper()


@stage
def ask(text, token, model="small"):
    return f"{model} {text}"


def counts(pipeline, items, **options):
    counters = pipeline.run(items, **options).counters
    return counters["cache hits"], counters["cache misses"]


@stored
def test_each_distinct_item_is_computed_once_in_all_verbs(store):
    calls = []
    p = cached(lambda text: calls.append(text) or [text], store)
    p("a").append("changed")
    assert p("a") == asyncio.run(p.call_async("a")) == p.trace("a")[-1].output == ["a"]
    assert list(p.stream(["a", "b"])) == [["a"], ["b"]]
    assert counts(p, ["a", "c"]) == (1, 1)
    assert "cache hits 2, cache misses 0" in p.run(["a", "c"], dry_run=True).summary()
    assert calls == ["a", "b", "c"]


def test_values_that_can_be_told_apart_have_different_keys():
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    values = [1, 1.0, True, "1", b"1", Decimal(1), Decimal("1.0"), 0.0, -0.0, [1], (1,), {1}]
    values += [{"a": 1, "b": 2}, {"b": 2, "a": 1}, noon, noon.replace(fold=1), Label("a")]
    values += [noon.astimezone(timezone(timedelta(hours=1))), Label("b"), "\ud800", "\ud801"]
    values += [numpy.zeros(2_000), numpy.zeros(2_000, int), numpy.eye(1, 2_000, 999)[0]]
    assert len(set(map(key_of, values))) == len(values)


@pytest.mark.parametrize("value", [iter([1]), [threading.Lock()], object(), shout])
def test_an_item_with_no_exact_key_is_an_error(value):
    with pytest.raises(DataError, match="cannot be a key"):
        cached(repr)(value)


def test_results_outlast_a_failed_run_and_failures_are_not_stored():
    with pytest.raises(StageError):
        cached(int, "calls.db").run(["1", "x"])
    assert counts(cached(int, "calls.db"), ["1", "x"], rejects="r", max_rejects=1) == (1, 1)


def test_stages_and_settings_share_a_file_and_no_results():
    inner = [truncate(1), truncate(2), uppercase, itemgetter(1), itemgetter(2), "-".join, "+".join]
    inner += [partial(str.split, sep="b"), partial(str.split, sep="c"), lambda t: 1, lambda t: 2]
    assert [cached(one, "calls.db")("abc") for one in inner] == [one("abc") for one in inner]


def test_a_filter_is_remembered_too():
    assert cached(where("row > 1")).run([1, 2, 1, 2]).items == [2, 2]


def test_memory_is_bounded_and_belongs_to_the_built_stage(monkeypatch):
    monkeypatch.setattr(stores, "MOST_ENTRIES", 2)
    p = cached(truncate(param("n", 1)))
    assert counts(p, list("aba")) == (1, 2)
    assert counts(p, list("acb")) == (1, 2)
    assert counts(p, ["b"], params={"n": 2}) == counts(cached(truncate(1)), ["b"]) == (0, 1)


def test_an_old_result_is_computed_again():
    assert counts(cached(shout, max_age=timedelta(hours=1)), ["a", "a"]) == (1, 1)
    assert counts(cached(shout, max_age=0), ["a", "a"]) == (0, 2)


SCRIPT = """
WORDS = ["a"]
def helper(text):
    return text + "!"
def work(text):
    return helper(text) + WORDS[0]
"""


def script_counts(text, **settings):
    Path("script.py").write_text(text)
    names = {"__file__": "script.py"}
    exec(compile(text, str(Path("script.py").resolve()), "exec"), names)
    return counts(cached(names["work"], "calls.db", **settings), ["x", "y"])


@pytest.mark.parametrize("edit", [('"!"', '"?"'), ('"a"', '"b"'), ("[0]", "[-1]")])
def test_an_edit_is_a_miss_with_one_note_unless_there_is_a_version(edit, capsys):
    assert script_counts(SCRIPT) == script_counts(SCRIPT, version=1) == (0, 2)
    assert script_counts("# A comment\n" + SCRIPT.replace(" + ", "  +  ")) == (2, 0)
    assert not capsys.readouterr().err
    assert script_counts(SCRIPT.replace(*edit)) == (0, 2)
    assert script_counts(SCRIPT.replace(*edit), version=1) == (2, 0)
    assert capsys.readouterr().err.count("the code of work has changed") == 1


def test_a_file_that_is_edited_after_its_import_gets_no_results_of_the_old_code():
    Path("early.py").write_text("def work(text):\n    return 1\n")
    old = runpy.run_path("early.py")["work"]
    Path("early.py").write_text("def work(text):\n    return 22\n")
    assert cached(old, "calls.db")("a") == 1
    assert cached(runpy.run_path("early.py")["work"], "calls.db")("a") == 22


def run_script(folder, store="calls.db"):
    work = runpy.run_path(f"{folder}/job.py")["work"]
    report = cached(work, store, version=1).run([1])
    return report.items[0], report.counters["cache hits"]


@pytest.fixture
def two_scripts():
    for name in "ab":
        Path("project", name).mkdir(parents=True)
        Path("project", name, "job.py").write_text(f"def work(item):\n    return {name!r}\n")


@pytest.mark.usefixtures("two_scripts")
def test_two_scripts_of_one_name_share_no_results_and_keep_theirs_when_moved():
    assert [run_script("project/a"), run_script("project/b")] == [("a", 0), ("b", 0)]
    Path("project").rename("moved")
    assert [run_script("moved/b"), run_script("moved/a")] == [("b", 1), ("a", 1)]


@pytest.mark.usefixtures("two_scripts")
def test_a_project_that_is_copied_with_its_store_still_hits():
    assert run_script("project/a", "project/calls.db") == ("a", 0)
    shutil.copytree("project", "copy")
    assert run_script("copy/a", "copy/calls.db") == ("a", 1)


def test_a_constant_that_is_assigned_between_two_calls_is_seen():
    factor = 2
    p = cached(lambda number: number * factor)
    assert p(1) == 2
    factor = 3
    assert p(1) == 3


def test_a_function_with_no_source_needs_a_version():
    function = eval("lambda text: text")
    with pytest.raises(PipelineError, match="version="):
        cached(function)("a")
    assert cached(function, version="1")("a") == "a"


@pytest.mark.parametrize("in_variable", [True, False])
def test_a_secret_counts_unless_there_is_a_version_and_is_not_stored(in_variable, monkeypatch):
    def misses(token, model="small", **settings):
        monkeypatch.setenv("KEY", token)
        inner = ask(env("KEY") if in_variable else token, model)
        return counts(cached(inner, "calls.db", **settings), ["a"])[1]

    assert [misses("first-s3cret"), misses("other-s3cret"), misses("first-s3cret")] == [1, 1, 0]
    assert [misses("first-s3cret", version=1), misses("other-s3cret", version=1)] == [1, 0]
    assert misses("first-s3cret", "large", version=1) == 1
    for file in Path().glob("calls.db*"):
        assert b"s3cret" not in file.read_bytes()
        assert file.stat().st_mode & 0o777 == 0o600


@stage
def fetch(text, url="", key="", headers=None):
    return text


def test_a_variable_that_is_no_secret_counts_under_a_version(monkeypatch):
    for model, misses in [("small", 1), ("large", 1), ("small", 0)]:
        monkeypatch.setenv("MODEL", model)
        report = cached(ask("s3cret", env("MODEL")), "calls.db", version=1).run(["a"])
        assert report.items == [f"{model} a"]
        assert report.counters["cache misses"] == misses


@pytest.mark.parametrize(
    ("inner", "name", "form"),
    [
        (ask(env("ACCOUNT")), "ACCOUNT", "{}"),
        (ask("", env("SERVICE_API_KEY")), "SERVICE_API_KEY", "{}"),
        (fetch(key=env("ACCOUNT")), "ACCOUNT", "{}"),
        (fetch(headers={"Authorization": env("ACCOUNT")}), "ACCOUNT", "Bearer {}"),
        (fetch(env("DATABASE")), "DATABASE", "postgresql://ann:{}@localhost/shop"),
    ],
)
def test_a_rotated_secret_in_a_variable_still_hits_under_a_version(inner, name, form, monkeypatch):
    for secret, misses in [("first-s3cret", 1), ("other-s3cret", 0)]:
        monkeypatch.setenv(name, form.format(secret))
        assert counts(cached(inner, "calls.db", version=1), ["a"])[1] == misses


def test_some_fields_are_the_key_and_have_a_text_form():
    p = derive(label=cached(of_fields(shout, "text")))
    assert p.names == ['derive(label=cached(of_fields(shout, "text")))']
    again = Pipeline.from_names(p.names, use={"shout": shout})
    assert again == p
    report = again.run([{"id": n, "text": text} for n, text in enumerate("aab")])
    assert [record["label"] for record in report.items] == ["A", "A", "B"]
    assert report.counters == {"cache hits": 1, "cache misses": 2}


def test_workers_share_a_file_with_other_runs_and_their_counts_come_back():
    p = retry(cached(labelled, "calls.db"))
    p("a")
    assert counts(parallel(p, 2), list("abcd")) == (1, 3)
    assert p.run(list("abcd")).items == list(map(Label, "abcd"))
    assert counts(parallel(p, 2, "threads"), list("abcd")) == (4, 0)


@stored
def test_equal_calls_at_the_same_time_run_once(store):
    async def slow(text):
        await asyncio.sleep(0.05)
        calls.append(text)

    async def together():
        await asyncio.gather(*(p.call_async("b") for _ in range(4)))

    calls = []
    p = cached(slow, store)
    assert counts(parallel(p, 4, "threads"), ["a"] * 4) == (3, 1)
    asyncio.run(together())
    assert calls == ["a", "b"]


def test_a_file_is_refused_on_a_remote_cluster():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(PipelineError, match="cannot run on a remote cluster"):
            parallel(retry(cached(shout, "calls.db")), 1, address).run(["a"])


@pytest.mark.parametrize(
    "entry",
    [
        'cached(strip, "x.db")',
        'retry(cached(strip, store=param("p")))',
        'derive(a=cached(of_fields(len, "a"), "x.db"))',
        "derive(a=cached(a, strip, store=path))",
        'of_fields(cached, "a", "b", "c")',
        {"cached": {"pipeline": "strip", "store": "x.db"}},
    ],
)
def test_untrusted_text_cannot_name_a_file(entry):
    with pytest.raises(PipelineError, match="not trusted"):
        Pipeline.from_names([entry])


def test_text_may_use_memory_and_trusted_text_a_file():
    assert Pipeline.parse("cached(strip, max_age=5)")(" a") == "a"
    assert Pipeline.parse('cached(strip, "x.db")', trusted=True) == cached(
        Pipeline.parse("strip"), "x.db"
    )


def execute(statement):
    with closing(sqlite3.connect("calls.db")) as connection:
        connection.executescript(statement)


def test_an_entry_that_no_longer_loads_is_a_miss():
    cached(shout, "calls.db")("a")
    execute("update results set result = x'00'")
    assert counts(cached(shout, "calls.db"), ["a", "a"]) == (1, 1)


def test_a_damaged_file_stops_the_run_despite_rejects():
    Path("calls.db").write_text("no database" * 100)
    with pytest.raises(StageError, match=r"calls\.db is damaged"):
        cached(shout, "calls.db").run(["a"], rejects="r", max_rejects=5)


def test_another_database_is_left_alone():
    execute("create table orders (id)")
    with pytest.raises(PipelineError, match="no cache"):
        cached(shout, "calls.db")("a")


def test_a_result_that_cannot_be_pickled_is_an_error():
    with pytest.raises(PipelineError, match="cannot be pickled"):
        cached(lambda text: threading.Lock())("a")


def test_the_test_kit_sees_into_it():
    with pytest.raises(AssertionError, match=r"at int, raises ValueError"):
        check(cached(int), ["x"], examples=1)


def test_it_counts_in_each_run_as_the_function_of_some_fields():
    p = derive(label=of_fields(cached(shout), "text"))
    assert [counts(p, [{"text": "a"}]) for _ in range(2)] == [(0, 1), (1, 0)]


def test_an_async_function_of_some_fields_is_awaited():
    async def length(text):
        return len(text)

    p = derive(n=cached(of_fields(length, "text")))
    assert asyncio.run(p.call_async({"text": "ab"})) == {"text": "ab", "n": 2}


def test_the_arms_of_a_fork_share_one_call_and_a_timeout_leaves_none_under_way():
    async def slow(seconds):
        await asyncio.sleep(seconds)
        return seconds

    p = cached(slow)
    assert counts(fork(p, p), [0.01]) == (1, 1)
    for _ in range(2):
        with pytest.raises(TimeoutError):
            timeout(p, 0.01)(5)
    assert not cache._UNDER_WAY


@pytest.mark.parametrize("options", [{}, {"rejects": "r"}])
def test_a_run_leaves_its_results_in_the_one_file(options):
    cached(shout, "calls.db").run(["a"], **options)
    assert list(map(str, Path().glob("calls.db*"))) == ["calls.db"]
