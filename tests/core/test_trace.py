"""Traces of calls and runs: to stderr, to a logger and to a function."""

import asyncio
import logging

import fastcore.basics
import numpy
import pandas
import polars
import pytest
import toolz

from pipekit import Pipeline, PipelineError
from pipekit.stages import each, lowercase, parallel, recover, sort, strip, where

NESTED = Pipeline.parse("str.split | each(recover(int, ValueError, 0) | where(row > 0)) | len")
LINES = [
    "split() ==> ['7', 'x']",
    "    int() ==> 7",
    "  recover(int, ValueError, 0) ==> 7",
    "  where(row > 0) ==> 7",
    "    int() ==> raised ValueError: invalid literal for int() with base 10: 'x'",
    "  recover(int, ValueError, 0) ==> 0",
    "  where(row > 0) ==> dropped",
    "each(recover(int, ValueError, 0) | where(row > 0)) ==> [7]",
    "len() ==> 1",
]
VERBS = {
    "call": lambda p, item: p(item),
    "call_async": lambda p, item: asyncio.run(p.call_async(item)),
    "stream": lambda p, item: list(p.stream([item])),
    "run": lambda p, item: p.run([item]),
    "threads": lambda p, item: Pipeline(parallel(p, 2, "threads"), verbose=p.verbose).run([item]),
    "processes": lambda p, item: Pipeline(parallel(p, 1), verbose=p.verbose).run([item]),
}


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_traces_nested_stages_to_each_place(verb, capsys, caplog):
    steps, prefix = [], "" if "call" in verb else "record 1: "
    caplog.set_level(logging.DEBUG, "ours")
    for verbose in (True, steps.append, logging.getLogger("ours")):
        VERBS[verb](Pipeline(NESTED, verbose=verbose), "7 x")
    assert capsys.readouterr().err.splitlines() == LINES
    assert list(map(str, steps)) == caplog.messages == [prefix + line for line in LINES]
    assert {record.levelname for record in caplog.records} == {"DEBUG"}
    outer = [(step.name[:4], step.output) for step in steps if not step.depth]
    assert outer == [("spli", ["7", "x"]), ("each", [7]), ("len", 1)]
    assert all(step.seconds > 0 for step in steps)


def test_a_function_gets_the_steps_of_every_record():
    steps = []
    p = Pipeline([where("n > 0"), sort("n")], verbose=steps.append)
    p.run([{"n": n} for n in range(8)])
    assert [step.record for step in steps] == [*range(1, 9), *range(1, 8)]
    assert (repr(steps[0].output), steps[1].output) == ("dropped", {"n": 1})


def test_a_logger_is_asked_for_its_level_each_time(caplog):
    p = Pipeline([strip], verbose=logging.getLogger("ours"))
    assert (p(" a"), p.run([" a"]).items, caplog.messages) == ("a", ["a"], [])
    caplog.set_level(logging.DEBUG, "ours")
    assert (p | lowercase)("100%s") == "100%s"
    assert p(" b") == "b"
    assert caplog.messages == ["strip() ==> 100%s", "lowercase() ==> 100%s", "strip() ==> b"]


def test_a_trace_nests():
    trace = NESTED.trace("7 x")
    assert str(trace).splitlines() == LINES
    assert [len(step.steps) for step in trace] == [0, 4, 0]
    name, output, _ = trace[1].steps[0].steps[0]
    assert (name, output) == ("int", 7)


def test_a_failed_trace_keeps_its_earlier_steps():
    with pytest.raises(ValueError) as caught:
        (strip | lowercase | int).trace(" A ")
    assert [step.output for step in caught.value.trace] == ["A", "a"]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (1, "1"),
        ("1", "'1'"),
        ("None", "'None'"),
        ("[1]", "'[1]'"),
        ("", "''"),
        ("a ", "'a '"),
        ("1 apple", "1 apple"),
        (numpy.arange(10).reshape(5, 2), "ndarray of shape (5, 2): [[0, 1], [2, 3], [4, 5]] …"),
        (pandas.DataFrame({"a": [1, 2]}), "DataFrame of shape (2, 1): [{'a': 1}, {'a': 2}]"),
        (polars.DataFrame({"a": [1, 2]}), "DataFrame of shape (2, 1): [{'a': 1}, {'a': 2}]"),
        (numpy.float64(2), "np.float64(2.0)"),
    ],
)
def test_a_trace_shows_what_a_value_is(value, shown):
    assert str(Pipeline([lambda _: value]).trace(0)) == f"lambda() ==> {shown}"


@pytest.mark.parametrize(
    "function",
    [toolz.compose(str, abs), toolz.compose_left(abs, str), fastcore.basics.compose(abs, str)],
)
def test_a_composition_is_traced_step_by_step(function, capsys):
    assert [step[:2] for step in Pipeline([function]).trace(-3)] == [("abs", 3), ("str", "3")]
    Pipeline([function], verbose=True).run([-3])
    assert capsys.readouterr().err.startswith("  abs() ==> 3\n  str() ==> '3'\ncompose(")
    assert [step.name for step in each(function).trace([-3])[0].steps] == ["abs", "str"]


def test_a_trace_changes_no_result():
    async def double(n):
        return n * 2

    p = Pipeline([toolz.compose_left(double, str)])
    assert (
        p(1) == asyncio.run(p.call_async(1)) == p.trace(1)[-1].output == p.run([1]).items[0] == "2"
    )
    with pytest.raises(PipelineError, match="coroutine"):
        each(lambda n: double(n)).trace([1])
    with pytest.raises(PipelineError, match="the trace failed"):
        Pipeline(recover(abs, ValueError), verbose=lambda step: int("x"))(1)


@pytest.mark.parametrize("verb", ["call", "stream", "run"])
def test_verbose_mode_shows_the_stage_that_failed(verb, capsys):
    pipeline = Pipeline([strip, int], verbose=True)
    verbs = {
        "call": lambda: pipeline("x"),
        "stream": lambda: list(pipeline.stream(["x"])),
        "run": lambda: pipeline.run(["x"]),
    }
    with pytest.raises(Exception, match="invalid literal"):
        verbs[verb]()
    assert capsys.readouterr().err.splitlines()[-1].startswith("int() ==> raised ValueError")


def test_a_log_record_has_the_step_as_fields_beside_those_of_an_adapter(caplog):
    logger = logging.LoggerAdapter(logging.getLogger("steps"), {"job": "night"})
    with caplog.at_level(logging.DEBUG, "steps"):
        Pipeline([each(strip)], verbose=logger)(["a"])
    fields = [(one.stage, one.depth, one.job) for one in caplog.records]
    assert fields == [("strip", 1, "night"), ("each(strip)", 0, "night")]
    assert all(one.seconds > 0 for one in caplog.records)


def test_a_trace_can_be_printed_with_its_times():
    steps = Pipeline([strip]).trace(" a")
    assert steps.with_times().strip() == f"{steps[0].seconds * 1e3:.3f} ms  strip() ==> a"


def test_async_traces_run_together_and_keep_their_own_steps():
    barrier = asyncio.Barrier(2)

    async def meet(text):
        await barrier.wait()
        return text

    async def main():
        pipeline = each(meet | lowercase)
        return await asyncio.gather(pipeline.trace_async(["A"]), pipeline.trace_async(["B"]))

    outputs = [[step.output for step in trace.flat()] for trace in asyncio.run(main())]
    assert outputs == [["A", "a", ["a"]], ["B", "b", ["b"]]]
