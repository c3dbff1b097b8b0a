"""`each`, `when`, `recover` and `do`."""

import itertools
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import DataError, Pipeline, PipelineError, StageError
from pipekit.io import read_csv, write_lines
from pipekit.stages import (
    do,
    each,
    join_text,
    lowercase,
    parallel,
    recover,
    rename,
    sort,
    take,
    when,
    where,
    words,
)


def test_they_run_and_round_trip_as_text():
    text = 'str.split | each(lowercase | where(len(row) > 2)) | join_text("-")'
    p = Pipeline.parse(text)
    assert p("The Cat is BIG") == "the-cat-big"
    assert str(p) == text
    assert p == str.split | each(lowercase | where("len(row) > 2")) | join_text("-")


@pytest.mark.parametrize(
    ("text", "results"),
    [
        ("when(str.isdigit, int)", [1, "a b", ""]),
        ("when(len(row) > 1, uppercase, otherwise=len)", [1, "A B", 0]),
        ("when(pipekit.len, str.split, None)", [["1"], ["a", "b"], ""]),
        ('when(" " in row, words)', ["1", "a", "b", ""]),
        ('when(row == "1", int, words)', [1, "a", "b"]),
        ("recover(int, ValueError)", [1, None, None]),
        ("recover(to_int, [KeyError, DataError], default=[])", [1, [], None]),
        ("recover(words | int, ValueError, 0)", [1, 0]),
        ("do(len)", ["1", "a b", ""]),
        ('str.split(" ") | each(sort(descending=True) | take(1))', [["1"], ["b"], [""]]),
        ("str.split | each(aggregate(n=count()))", [[{"n": 1}], [{"n": 2}], [{"n": 0}]]),
    ],
)
def test_every_verb_gives_the_same(text, results):
    p, items = Pipeline.parse(text), ["1", "a b", ""]
    assert Pipeline.from_names(p.names) == p
    traced = Pipeline(p, verbose=lambda step: None)
    for one in (p, traced, parallel(p, 2, "threads")):
        assert one.run(items).items == list(one.stream(items)) == results
    if p.stages[-1].kind == "map":
        assert list(map(p, items)) == list(map(traced, items)) == results


@given(st.lists(st.text("ab ", max_size=5), max_size=5))
def test_each_gives_what_a_stream_gives(lines):
    inner = Pipeline.parse("words | where(len(row) < 3) | unique | sort | batch(2) | skip(1)")
    p = each(inner)
    assert p(lines) == p(iter(lines)) == p(tuple(lines)) == list(inner.stream(lines))


def test_each_reads_no_more_than_it_needs():
    p = each(str | take(2))
    assert p(itertools.count()) == p.trace(itertools.count())[0].output == ["0", "1"]


def test_each_keeps_a_refilled_object_as_it_was():
    record = {}

    def refill(number):
        record["n"] = number
        return record

    expected = [{"n": 2}, {"n": 1}]
    assert each(refill)([2, 1]) == each(refill | sort("n", descending=True))([1, 2]) == expected
    assert each(sort("n", descending=True))(map(refill, [1, 2])) == expected


def test_a_record_stays_whole_though_stages_within_each_split_its_members():
    report = (each(words) | each(int)).run([["1 2"], ["x"], ["3"]], rejects="bad.jsonl")
    assert report.items == [[1, 2], [3]]
    assert '"holds": "record"' in Path("bad.jsonl").read_text()


def test_do_passes_the_item_on():
    seen, item = [], {"a": 1}
    assert do(seen.append)(item) is item is seen[0]


def test_recover_lets_other_errors_pass_and_copies_its_default():
    p = recover(int, ValueError, [])
    p("x").append(1)
    assert p("x") == []
    with pytest.raises(TypeError) as caught:
        p(None)
    assert caught.value.__notes__[0] == "in stage 1, int, on None"


def test_each_has_the_inverse_of_its_stages():
    assert each(rename(a="b")).inverse() == each(rename({"b": "a"}))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: each(read_csv("a.csv")), "stand outside this"),
        (lambda: each(write_lines), "stand outside this"),
        (lambda: each(parallel(words)), "put it around this"),
        (lambda: each("lowercase"), "is not a stage"),
        (lambda: when(bool, sort()), "put them in each"),
        (lambda: when(bool, int, take(1)), "put them in each"),
        (lambda: when(True, int), "is no condition"),
        (lambda: when(bool, None), "is not a stage"),
        (lambda: recover(sort(), ValueError), "put them in each"),
        (lambda: recover(int, "ValueError"), "errors"),
        (lambda: recover(int, None), "errors"),
        (lambda: recover(int, []), "give an exception type"),
        (lambda: do(words), "expand stage"),
        (lambda: join_text(1), "must be text"),
        (lambda: Pipeline.parse("str.startswith"), "at least 1 argument"),
        (lambda: Pipeline.parse("str.zfill('a')"), "as an integer"),
        (lambda: Pipeline.parse("str.splt"), "did you mean str.split"),
        (lambda: Pipeline.parse("str.format"), "nothing named"),
    ],
)
def test_a_mistake_fails_when_the_pipeline_is_built(build, message):
    with pytest.raises(PipelineError, match=message):
        build()


@pytest.mark.parametrize(
    ("broken", "value", "hint", "fixed", "result"),
    [
        ("lowercase", None, "when(row is not None", "when(row is not None, lowercase)", None),
        ("lowercase", ["A"], "each(stage)", "each(lowercase)", ["a"]),
        ("each(int)", "1 2", "str.split first", "str.split | each(int)", [1, 2]),
        ("join_text", [1, 2], "each(str) first", "each(str) | join_text", "1 2"),
        ("join_text", "a  b", "str.split first", "str.split | join_text", "a b"),
    ],
)
def test_a_hint_works(broken, value, hint, fixed, result):
    with pytest.raises(DataError) as caught:
        Pipeline.parse(broken)(value)
    assert hint in str(caught.value)
    assert Pipeline.parse(fixed)(value) == result


def test_text_is_no_condition():
    with pytest.raises(StageError, match="cannot be a condition"):
        Pipeline.parse("when(a, len)").run([{"a": "no"}])


def test_each_hands_its_stages_the_members_themselves():
    records = {"a": {"n": 1}}
    each(do(dict.clear))(records.values())
    assert records == {"a": {}}


def test_parallel_within_each_runs_the_members_side_by_side():
    barrier = threading.Barrier(3, timeout=20)

    def meet(n):
        barrier.wait()
        return 6 // n

    p = each(abs | parallel(meet, executor="threads") | str)
    assert p([1, -2, 3]) == ["6", "3", "2"]
    assert p.run([[1, 2, 3], [6, 6, 6]]).items == [["6", "3", "2"], ["1", "1", "1"]]


def test_parallel_within_each_raises_the_error_of_the_member():
    p = each(parallel(lambda n: 6 // n, executor="threads"))
    with pytest.raises(ZeroDivisionError) as raised:
        p([1, 0, 3])
    assert "in lambda, on member 2" in raised.value.__notes__
    assert recover(p, ZeroDivisionError, "none")([1, 0]) == "none"
    assert (p([]), p([2])) == ([], [3])


@pytest.mark.parametrize("text", ["recover(int, ValueError, default=str.upper)", "fill(a=list)"])
def test_a_function_is_refused_where_it_would_be_handed_on_as_a_value(text):
    with pytest.raises(PipelineError, match="is a function, which would be given as it is"):
        Pipeline.parse(text)
