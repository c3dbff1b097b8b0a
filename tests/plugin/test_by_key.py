"""File sinks with `by=`, which write one file for each key."""

import os
import resource
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import Pipeline, PipelineError, StageError
from pipekit.io import read_jsonl, write_csv, write_jsonl


def parse(text):
    return Pipeline.parse(text, trusted=True)


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json", "lines", "table"])
def test_each_file_is_what_the_sink_writes_for_its_key(kind):
    records = [{"k": "ab"[n % 2], "n": n} for n in range(9)]
    for mode in ("replace", "append"):
        parse(f'write_{kind}("out/{{k}}/x", by="k", mode="{mode}")').run(records)
        parse(f'where(k == "b") | write_{kind}("alone", mode="{mode}")').run(records)
        assert Path("out/b/x").read_text() == Path("alone").read_text()
    assert len(files()) == 3


@settings(max_examples=60)
@given(
    st.lists(
        st.text("aA./\\%~- \0:é\u0301\n", max_size=4) | st.sampled_from(["..", "%blank", "x.gz"])
    )
)
def test_no_value_leaves_the_folder_or_takes_anothers_file(keys):
    folder = os.urandom(4).hex()
    write_jsonl(folder + "/in/{k}", by="k").run([{"k": key} for key in keys])
    found = [read_jsonl(str(path)).run().items for path in Path(folder).glob("in/*")]
    groups = parse('aggregate(by="k", all=count())').run([{"k": key} for key in keys]).items
    assert sorted(map(len, found)) == sorted(group["all"] for group in groups)


def test_thousands_of_keys_need_few_open_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        write_csv("out/{k}.csv", by="k").run({"k": n % 2_000, "n": n} for n in range(4_000))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (len(os.listdir("out")), Path("out/7.csv").read_text()) == (2_000, "k,n\n7,7\n7,2007\n")


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"a": "x-y", "b": "z"}, {"a": "x", "b": "y-z"}], "has too"),
        ([{"a": "x" * 300, "b": 1}], "too long"),
        ([{"a": "x", "b": float("nan")}], "record 2"),
        ([{"a": "x"}], "no field 'b'"),
    ],
)
def test_the_files_commit_together_or_not_at_all(records, message):
    sink = write_jsonl("out/{a}-{b}.jsonl", by=["a", "b"])
    sink.run([{"a": "old", "b": "1"}])
    before = files()
    with pytest.raises(StageError, match=message):
        sink.run([{"a": "old", "b": "1", "new": 1}, *records])
    assert files() == before


def test_a_refused_record_is_a_reject_and_the_input_is_never_written_over():
    report = write_jsonl("{k}.jsonl", by="k").run(
        [{"k": "a"}, {"k": "b", "n": float("inf")}], rejects="bad"
    )
    assert (report.written, sorted(files())) == (1, ["a.jsonl", "bad"])
    with pytest.raises(StageError, match="read_jsonl"):
        (read_jsonl("a.jsonl") | write_jsonl("{k}.jsonl", by="k")).run()
    with pytest.raises(PipelineError, match="the path has no"):
        write_csv("out.csv", by="k")


@pytest.mark.parametrize(
    ("kind", "text"),
    [("csv", "line\nx\n"), ("jsonl", '{"line": "x"}'), ("json", '[{"line": "x"}]'), ("lines", "x")],
)
def test_readers_add_the_files_name(kind, text):
    for name in "ab":
        Path(name).write_text(text)
    expected = [{"line": "x", "file": name} for name in "ab"]
    assert parse(f'read_{kind}("?", file_field="file")').run().items == expected
    with pytest.raises(StageError, match="another file_field"):
        parse(f'read_{kind}("a", file_field="line")').run()


def test_a_place_in_the_path_that_nothing_fills_is_refused():
    with pytest.raises(PipelineError, match=r'write by=\["city"\]'):
        write_csv("out/{city}.csv").run([{"city": "Oslo"}])
    with pytest.raises(PipelineError, match=r'write by=\["a", "b"\]'):
        write_csv("out/{a}-{b}.csv", by="a").run([{"a": 1, "b": 2}])
    Path("{city}").mkdir()
    assert write_csv("{city}/a.csv").run([{"city": "Oslo"}]).written == 1
