import json
import os
from datetime import UTC, date
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import PipekitError, Pipeline, PipelineError, Refused, Sink, StageError, env, stage
from pipekit.io import read_csv, read_rejects, write_csv, write_jsonl
from pipekit.runtime.stored import json_line, pack, unpack
from pipekit.stages import convert, derive, explode, replace, sort, take, to_int, unique, where
from tests.processes import pipekit


def entries(path="bad.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_reject_has_its_stage_place_and_error_and_the_report_adds_up():
    Path("in.csv").write_text("n,m\n1,a\nx,b\n2,c,surplus\n2,d\n2,e\n0,f\n")
    p = read_csv("in.csv") | convert(n=int) | where("n > 0") | unique("n") | write_csv("out.csv")
    report = p.run(rejects="bad.jsonl")
    assert (report.read, report.written, report.rejected) == (6, 2, 2)
    counts = [(s.items_in, s.items_out, s.dropped, s.rejected) for s in report.stages]
    assert counts == [(6, 5, 0, 1), (5, 4, 0, 1), (4, 3, 1, 0), (3, 2, 1, 0), (2, 2, 0, 0)]
    first, second = entries()
    assert (first["stage"], first["record"], first["position"]) == ("convert(n=int)", 2, "in.csv:3")
    assert (first["item"], second["item"]) == ({"n": "x", "m": "b"}, "2,c,surplus")
    assert os.stat("bad.jsonl").st_mode & 0o777 == 0o600


def test_a_replay_gives_the_record_as_its_source_did():
    def spoil(record):
        record["tags"].clear()
        record["n"] = 1 / record["n"]

    record = {"n": 0, "tags": [(1, b"x")], "price": Decimal("4.70"), "day": date(2024, 1, 2)}
    before = repr(record)
    Pipeline([spoil]).run([record], rejects="bad.jsonl", max_rejects=1)
    assert repr(*read_rejects("bad.jsonl").stream()) == before


leaves = st.one_of(
    st.none(), st.integers(), st.text(), st.binary(), st.floats(), st.decimals(), st.dates(),
    st.datetimes(timezones=st.sampled_from([None, UTC])).map(lambda at: at.replace(fold=0)),
    st.timedeltas(), st.uuids(),
)  # fmt: skip


@given(
    st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner)
        ),
        max_leaves=6,
    )
)
def test_stored_values_come_back_the_same(value):
    stored = unpack(*json.loads(json_line(pack(value))))
    assert repr(stored) == repr(value)


def test_a_replay_can_rewrite_its_own_file_but_not_replace_the_good_output():
    load = convert(n=int) | write_jsonl("out.jsonl")
    load.run([{"n": n} for n in "12xy"], rejects="bad.jsonl")
    with pytest.raises(PipelineError, match='mode="append"'):
        (read_rejects("bad.jsonl") | load).run(rejects="bad.jsonl")
    hint = convert(n=[replace("x", "3"), int]) | write_jsonl("out.jsonl", mode="append")
    with pytest.raises(StageError, match="stopped early"):
        (read_rejects("bad.jsonl") | take(1) | hint).run(rejects="bad.jsonl")
    (read_rejects("bad.jsonl") | hint).run(rejects="bad.jsonl")
    assert entries("out.jsonl") == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert [entry["item"] for entry in entries()] == [{"n": "y"}]


def test_a_piece_of_a_split_record_is_replayed_only_from_its_stage():
    items = [{"n": ["1", "x", "2", "3"]}, {"n": 5}]
    (explode("n") | convert(n=int)).run(items, rejects="bad.jsonl")
    with pytest.raises(StageError, match="add stage=2"):
        read_rejects("bad.jsonl").run()
    assert read_rejects("bad.jsonl", stage=0).run().items == [{"n": 5}]
    (read_rejects("bad.jsonl", stage=2) | write_jsonl("out.jsonl")).run(rejects="bad.jsonl")
    assert entries("out.jsonl") == [{"n": "x"}]
    assert [entry["item"] for entry in entries()] == [{"n": 5}]


def test_an_item_that_failed_halfway_through_its_pieces_is_not_replayed():
    pieces = stage(lambda text: map(int, text), kind="expand")
    assert Pipeline([pieces]).run(["12x"], rejects="bad.jsonl").items == [1, 2]
    with pytest.raises(StageError, match="some pieces"):
        read_rejects("bad.jsonl", stage=1).run()


@pytest.mark.parametrize(
    ("most", "passes"), [(None, False), (2, False), (3, True), (0.8, True), (0.7, False)]
)
def test_too_many_rejects_fail_the_run_and_change_nothing(most, passes):
    def run():
        (to_int | write_jsonl("out.jsonl")).run(list("1xyz"), rejects="bad.jsonl", max_rejects=most)

    if passes:
        run()
    else:
        with pytest.raises(PipekitError, match="too many"):
            run()
    assert sorted(os.listdir()) == ["bad.jsonl", "out.jsonl"] * passes


def refuse_connection(item):
    raise ConnectionRefusedError


@pytest.mark.parametrize("failing", [sort(), refuse_connection])
def test_a_stream_stage_or_a_connection_is_never_a_reject(failing):
    with pytest.raises(StageError):
        Pipeline([failing]).run([1, "a"], rejects="bad.jsonl", max_rejects=9)


@given(st.lists(st.booleans(), max_size=40), st.integers(1, 9), st.booleans())
def test_exactly_the_refused_items_are_rejected_whatever_the_batch(bad, size, tells_index):
    kept = []

    @stage(kind="sink")
    class picky(Sink):
        batch_size = size

        def write(self, items):
            for index, item in reversed(list(enumerate(items))):
                if bad[item]:
                    raise Refused("no", index if tells_index else None)
            kept.extend(items)

    picky().run(range(len(bad)), rejects="bad.jsonl", max_rejects=1.0)
    assert kept == [n for n, is_bad in enumerate(bad) if not is_bad]
    assert [entry["record"] - 1 for entry in entries()] == [
        n for n, is_bad in enumerate(bad) if is_bad
    ]


def test_rejects_cannot_overwrite_an_input_or_an_output():
    Path("in.csv").write_text("n\n1\n")
    for path in ("in.csv", "out.csv"):
        with pytest.raises((PipelineError, StageError), match="rejects="):
            (read_csv("in.csv") | write_csv("out.csv")).run(rejects=path)
    with pytest.raises(PipelineError, match="not a rejects file"):
        to_int().run(["1"], rejects="in.csv")
    assert Path("in.csv").read_text() == "n\n1\n"


def test_secrets_stay_out_of_traces_errors_and_rejects(monkeypatch, capsys):
    monkeypatch.setenv("TOKEN", "hunter2\\'" * 30)

    @stage
    def call(record, url):
        raise ValueError(f"{url} refused {record['auth']!r}")

    p = Pipeline(derive(auth=env("TOKEN")) | call("https://ann:s3cret@example.com"), verbose=True)
    report = p.run([{}], rejects="bad.jsonl", max_rejects=1)
    with pytest.raises(StageError) as caught:
        p.run([{}])
    shown = [repr(p), report, caught.value, caught.value.cause, capsys.readouterr().err, entries()]
    assert not any(secret in str(text) for text in shown for secret in ("hunter2", "s3cret"))
    with pytest.raises(PipelineError, match="env"):
        call("https://ann:s3cret@example.com").save("a.pipe")


def test_a_dry_run_traces_a_sample_and_writes_nothing(capsys):
    report = (to_int | write_jsonl("out/a.jsonl")).run(
        map(str, range(10**9)), dry_run=True, rejects="bad.jsonl", state="state/s.json"
    )
    assert report.read == 100
    assert "to_int() ==> 4" in capsys.readouterr().err
    assert os.listdir() == []


def rejected():
    return [entry["item"]["n"] for entry in entries()]


def test_a_reject_of_a_file_that_is_rewritten_in_place_stays_until_it_is_replayed(capsys):
    Path("r.csv").write_text("n\n1\nx\n2\ny\n3\n")
    load = read_csv("r.csv") | convert(n=int)
    for output in ("r.csv", "r.csv", "other.csv"):
        (load | write_csv(output)).run(rejects="bad.jsonl")
        assert rejected() == ["x", "y"]
    assert "keeps 2 of an earlier run's rejects" in capsys.readouterr().err
    fix = convert(n=[replace("x", "4"), int]) | write_csv("r.csv", mode="append")
    (read_rejects("bad.jsonl") | fix).run(rejects="bad.jsonl")
    assert load.run(rejects="bad.jsonl").written == 4
    assert rejected() == ["y"]


def test_the_rejects_are_saved_before_their_source_is_overwritten(monkeypatch):
    Path("r.csv").write_text("n\n1\nx\n2\n")
    renamed, rename = [], os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: (renamed.append(new), rename(old, new)))
    (read_csv("r.csv") | convert(n=int) | write_csv("r.csv")).run(rejects="bad.jsonl")
    assert list(map(os.path.basename, renamed)) == ["bad.jsonl", "r.csv"]


def test_the_rejects_of_a_pipe_add_up_and_those_of_a_file_are_replaced():
    for bad in "xy":
        Path("in.csv").write_text(f"n\n1\n{bad}\n2\n")
        (read_csv("in.csv") | convert(n=int)).run(rejects="bad.jsonl")
        assert rejected() == [bad]
    os.unlink("bad.jsonl")
    for bad in "xy":
        command = "run", "read_csv | convert(n=int)", "--rejects", "bad.jsonl"
        pipekit(*command, stdin=f"n\n1\n{bad}\n2\n")
    assert rejected() == ["x", "y"]


def test_a_replay_gives_the_rejects_before_a_broken_line():
    convert(n=int).run([{"n": "x"}] * 5, rejects="bad", max_rejects=1.0)
    Path("bad").write_text(Path("bad").read_text() + "junk\n")
    found = []
    with pytest.raises(StageError, match="bad:6"):
        found.extend(read_rejects("bad").stream())
    assert found == [{"n": "x"}] * 5


def test_a_run_with_no_state_keeps_the_rejects_that_a_bookmark_has_passed():
    Path("in.jsonl").write_text('{"id": 1, "n": "1"}\n{"id": 2, "n": "x"}\n')
    load = Pipeline.parse(
        'incremental(read_jsonl("in.jsonl"), by="id") | convert(n=int)', trusted=True
    )
    load.run(state="state.json", rejects="bad.jsonl")
    Pipeline([str]).run([1], rejects="bad.jsonl")
    assert read_rejects("bad.jsonl").run().items == [{"id": 2, "n": "x"}]
