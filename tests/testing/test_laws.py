"""Each law finds the stage that breaks it, and lets a sound pipeline pass."""

import itertools
import json
import operator
import os
from pathlib import Path

import pytest
from hypothesis import find
from hypothesis import strategies as st

import pipekit.stages
from pipekit import DataError, Pipeline, PipelineError, expr, stage
from pipekit.stages import derive, fold, lowercase, rename, sort, strip, to_int, truncate, words
from pipekit.testing import (
    Finding,
    check,
    equivalent,
    idempotent,
    messy_text,
    parallel_safe,
    preserves,
    records_like,
    round_trips,
)
from tests.processes import pipekit as command

ORDERS = [{"qty": 2, "total": 9.5, "note": "gift", "size": {"w": 1}}]


def found(law, *arguments, **settings):
    with pytest.raises(Finding) as caught:
        law(*arguments, **settings)
    return caught.value


def mutate(record):
    record["seen"] = True
    return record


def ascii_only(text):
    return "".join(filter(str.isascii, text))


def test_a_stage_that_changes_its_input():
    finding = found(check, [dict, mutate], ORDERS)
    assert (finding.stage, "changes its input" in str(finding)) == ("mutate", True)


def test_a_stage_that_depends_on_a_counter():
    counter = itertools.count()

    def stamp(text):
        return f"{text}{next(counter)}"

    for law in (check, parallel_safe):
        assert found(law, strip | stamp | lowercase).stage == "stamp"


def test_a_division_by_a_field_that_can_be_zero():
    finding = found(check, rename(qty="n") | derive(each=expr("total / n")), ORDERS)
    assert (finding.stage, finding.input["qty"]) == ("derive(each=total / n)", 0)
    assert isinstance(finding.__cause__, ZeroDivisionError)
    assert """rename(qty="n") ==> {'n': 0""" in str(finding)


def add_x(text):
    return text + "X"


@pytest.mark.parametrize(
    "stages",
    [
        [add_x],
        [lowercase, add_x],
        [add_x, lowercase],
        [json.dumps, json.loads, add_x],
        [str.split, " ".join, add_x],
    ],
)
def test_the_stage_that_is_not_idempotent_by_itself_is_blamed(stages):
    finding = found(idempotent, stages, examples=20)
    assert finding.stage == "add_x"
    assert "add_x, is not idempotent: it changes its own output" in str(finding)
    assert "clash" not in str(finding)


def test_idempotent_stages_that_are_not_so_together_are_said_to_clash():
    finding = found(idempotent, strip | truncate(2))
    assert finding.stage is None
    assert len(finding.input) < 5
    assert str(finding).startswith("the stages clash: ")


def test_lowercase_and_an_ascii_filter_do_not_commute():
    finding = found(equivalent, lowercase | ascii_only, ascii_only | lowercase)
    assert (finding.stage, finding.input in "\u212a\u0130") == ("lowercase", True)


def test_a_property_that_is_lost():
    assert (
        found(preserves, strip | lowercase | strip, lambda text: len(text.strip()) == 1).stage
        == "lowercase"
    )


def test_state_between_records_and_a_wrong_combine():
    seen = set()
    is_first = stage(lambda n: n not in seen and not seen.add(n), kind="filter")
    assert found(parallel_safe, abs | is_first, st.integers()).stage == "lambda"
    numbers = {}
    assert (
        found(parallel_safe, lambda text: numbers.setdefault(text, len(numbers))).stage == "lambda"
    )
    assert found(parallel_safe, fold(operator.add, 0, combine=max), st.integers()).stage.startswith(
        "fold"
    )
    with pytest.raises(AssertionError, match="needs the whole stream"):
        parallel_safe(sort())


def test_inverses():
    @stage(inverse=lambda number, by: number - by)
    def shift(number, by):
        return number + by

    halve = stage(lambda number: number // 2, inverse=lambda number: number * 2)
    round_trips(shift(1) | shift(5), st.integers())
    assert shift(1).inverse().inverse() == shift(1)
    assert rename(a="b").inverse() == rename({"b": "a"})
    finding = found(round_trips, shift(2) | halve, st.integers())
    assert (finding.stage, finding.input) == ("lambda", 1)
    with pytest.raises(PipelineError, match="no inverse of strip, lowercase"):
        (strip | shift(1) | lowercase).inverse()


def test_the_annotation_decides_and_a_seed_repeats_the_finding():
    def risky(number: int):
        assert number < 1_000

    first = found(check, risky, seed=7)
    assert (first.input, first.seed) == (1_000, 7)
    assert str(found(check, risky, seed=7)) == str(first)


def test_allowed_failures_pass_but_cannot_be_all_there_is():
    assert found(check, to_int).stage == "to_int"
    check(to_int, allow=ValueError)
    with pytest.raises(AssertionError, match="nothing was tested"):
        check(lambda _: 1 / 0, allow=ZeroDivisionError)


def test_no_alarm_on_correct_pipelines():
    class Box:
        def __init__(self, value):
            self.value = value

    check([Box, lambda box: float("nan"), lambda value: (v for v in [value])])
    check(words | sort(), allow=DataError)
    equivalent(int, lambda text: int(text), ["1", "x"])


RECORD = [{"a": "1", "b": 2, "c": [1], "d": {"e": " x"}}]
SETTINGS = {
    "replace": '("a", "b")', "sub": '("a+", "b")', "truncate": "(2)", "where": "(b > 1)",
    "require": '("a")', "derive": "(x=b + 1)", "convert": "(a=int)", "fill": "(z=[])",
    "select": '("a")', "drop": '("a")', "rename": '(a="z")', "pluck": '("d")', "explode": '("c")',
    "number_rows": '("n")', "take": "(2)", "skip": "(1)", "batch": "(2)", "sort": '("b")',
    "lookup": '(table, on="b")', "aggregate": '(by="a", n=count(), s=sum(b))', "fold": "(add, [])",
    "parallel": "(dict)", "retry": "(dict)", "throttle": "(1)",
    "each": "(str | take(2))", "when": "(b > 1, dict)", "recover": "(int, TypeError)",
    "do": "(len)", "expect": "(b > 1)", "extract": '("(?P<z>.)", "a")', "join": '(table, on="b")',
    "fork": "(len, dict)", "fallback": "(int, len, errors=TypeError)", "unpack": "(keywords)",
    "timeout": "(echo, 5)", "of_fields": '(keywords, "a", b="b")', "cached": "(dict)",
    "melt": '("a")', "pivot": '("a", "b", "c")', "per_group": '("a", sort("b") | take(1))',
}  # fmt: skip


async def echo(item):
    return item


@pytest.mark.parametrize("name", sorted(set(pipekit.stages.__all__) - {"merge", "branch"}))
def test_every_built_in_pure_stage_passes(name):
    use = {"table": stage(lambda: [{"b": 2, "z": [0]}], kind="source"), "add": lambda a, b: [*a, b]}
    use |= {"keywords": lambda *values, **named: sorted(named), "echo": echo}
    p = Pipeline.parse(name + SETTINGS.get(name, ""), use=use, trusted=True)
    module = p.stages[0].definition.func.__module__.rpartition(".")[2]
    module = "text" if module in ("patterns", "letters") else module
    lists = {"unbatch": st.integers(), "each": st.integers(), "join_text": messy_text()}
    values = st.sampled_from(["1", "2.5", "yes", "2024-01-31", 3, None]) | messy_text()
    inputs = {"text": None, "numbers": values, "dates": values}.get(module, RECORD)
    check(
        p,
        st.lists(lists[name]) if name in lists else inputs,
        allow=() if module == "text" else DataError,
        examples=40,
    )


@pytest.mark.parametrize(
    "trait",
    [
        lambda r: "qty" not in r,
        lambda r: r.get("total", 1) is None,
        lambda r: r.get("qty") == -2,
        lambda r: r.get("note") == "",
        lambda r: r.get("size") == {"w": 0},
    ],
)
def test_records_vary_as_real_ones_do(trait):
    assert trait(find(records_like(ORDERS), trait))


def test_the_command_learns_from_the_source_and_opens_no_sink():
    Path("in.csv").write_text("qty,total\n2,9.5\n")
    start, sink = (
        'read_csv("in.csv") | convert(qty=int, total=float)',
        'write_sql("sqlite:///a.db", "t")',
    )
    assert command("check", start, "derive(x=total * qty)", sink, "--examples=20").returncode == 0
    done = command("check", start, "derive(x=total / qty)", sink, "--examples=20")
    assert (done.returncode, done.stdout.split(" raises ")[0]) == (
        1,
        "stage 3, derive(x=total / qty),",
    )
    assert "a.db" not in os.listdir()


def test_notebook_pictures_escape_every_value():
    p = Pipeline.parse('replace("a", "<script>")')
    for thing in (p, p.trace("a"), p.run(["a"], stats=True)):
        assert "&lt;script&gt;" in thing._repr_html_()
        assert "<script" not in thing._repr_html_()


def test_stages_within_merge_and_branch_are_checked_and_secrets_stay_out(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    text = (
        'merge(rows | derive(t=env("TOKEN"))) | branch(write_lines, derive(x=1 / n) | write_lines)'
    )
    p = Pipeline.parse(text, use={"rows": stage(lambda: [{"n": 2}], kind="source")}, trusted=True)
    finding = found(check, p, examples=20)
    assert (finding.stage, "hunter2" in str(finding)) == ("derive(x=1 / n)", False)


def test_the_stage_that_only_one_side_has_is_blamed():
    assert found(equivalent, strip, strip | truncate(2)).stage == "truncate(2)"
