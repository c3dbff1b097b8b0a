"""The user's functions are called as a naive interpreter calls them, whatever path a run takes."""

import json
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import Pipeline, StageError
from pipekit.core.binder import Binder
from pipekit.io import read_csv, write_csv
from pipekit.runtime.outbox import MOST_ITEMS
from pipekit.stages import take
from tests.paths import PATHS, taking

calls = []
kept = []


def joined(a, b):
    calls.append(("joined", a, b))
    if b == "bad":
        raise ValueError("no good")
    return f"{a}{b}"


def is_long(a, least=2):
    calls.append(("is_long", a))
    return len(str(a)) >= least


def refilled(a):
    calls.append(("refilled", a))
    kept[:] = [a]
    return kept


def enriched(record):
    calls.append(("enriched", dict(record)))
    if record["a"] == "7":
        raise ValueError("no good")
    return {**record, "e": record["b"]}


def in_place(record):
    calls.append(("in_place", dict(record)))
    if record["b"] == "y":
        record["a"] = "1"
    return record


def erratic(record):
    calls.append(("erratic", dict(record)))
    return dict(reversed(record.items())) if record["b"] == "zz" else record


def has_x(record):
    calls.append(("has_x", dict(record)))
    return record["b"] != "x"


USE = {one.__name__: one for one in (joined, is_long, refilled, enriched, in_place, erratic, has_x)}
STAGES = [
    "derive(j=joined(a, b))", "derive(b=joined(B, b=a), k=is_long(b))", "derive(r=refilled(a))",
    "where(is_long(a))", "where(is_long(b, least=len(a)))",
    "derive(j=joined(a, b) if a != '1' else 0)",
    "derive(j=joined(a, nowhere))", "convert(b=is_long)", "enriched", "in_place", "erratic",
    "where(has_x)", "when(has_x, enriched)", "recover(enriched, ValueError, {'a': '0', 'b': ''})",
    "do(has_x)", "convert(a=int)", 'where(b != "y")', 'select("a", "b")', "derive(n=1)",
]  # fmt: skip
cells = st.tuples(
    st.sampled_from(["1", "22", "333"] * 8 + ["7", "w"]),
    st.sampled_from(["x", "y", "zz"] * 8 + ["bad"]),
)


def naive(pipeline, records, *, rejects):
    """Return the results, and each failure as its record's number and its stage's input."""
    binder = Binder(pipeline.stages)
    stages = binder.bind_all(pipeline.stages)
    results, failures = [], []
    for number, item in enumerate(records, 1):
        try:
            for bound in stages:
                result = bound.ask(bound.func, item)
                if bound.stage.kind == "map":
                    item = json.loads(json.dumps(result))
                elif not result:
                    break
            else:
                results.append(item)
        except Exception:
            failures.append((number, item))
            if not rejects:
                break
    return results, failures


def calls_made():
    made = json.dumps(calls)
    calls.clear()
    return json.loads(made)


@pytest.mark.parametrize("path", [*PATHS, "a list"])
@settings(max_examples=150)
@given(
    texts=st.lists(st.sampled_from(STAGES), min_size=1, max_size=4),
    rows=st.lists(cells, min_size=16, max_size=40),
    rejects=st.booleans(),
)
def test_calls_have_the_order_and_the_number_of_the_naive_ones(path, texts, rows, rejects):
    # A result that is filled again is copied only where something keeps it.
    texts = [text for text in texts[:-1] if "refilled" not in text] + texts[-1:]
    pipeline = Pipeline.from_names(texts, use=USE)
    calls.clear()
    results, failures = naive(pipeline, [{"a": a, "b": b} for a, b in rows], rejects=rejects)
    expected = calls_made()
    Path("in.csv").write_text("a,b\n" + "".join(f"{a},{b}\n" for a, b in rows))
    Path("bad").unlink(missing_ok=True)
    options = {"rejects": "bad", "max_rejects": 100} if rejects else {}

    def run():
        if path == "a list":
            return pipeline.run([{"a": a, "b": b} for a, b in rows], **options)
        with taking(path, block=100):
            return (read_csv("in.csv", skip=0) | pipeline).run(**options)

    if failures and not rejects:
        with pytest.raises(StageError) as raised:
            run()
        assert (raised.value.record, raised.value.item) == failures[0]
        assert calls_made()[: len(expected)] == expected
        return
    report = run()
    assert calls_made() == expected
    assert [list(item.items()) for item in report.items] == [list(one.items()) for one in results]
    assert (report.read, report.rejected) == (len(rows), len(failures))
    assert sum(one.dropped for one in report.stages) == len(rows) - len(results) - len(failures)


def numbers_file(count, bad=None):
    lines = (f"{'w' if number == bad else number},x\n" for number in range(count))
    Path("in.csv").write_text("a,b\n" + "".join(lines))
    return read_csv("in.csv")


def test_a_slow_function_runs_little_ahead_of_a_later_failure():
    seen = []

    def paid(a):
        seen.append(a)
        time.sleep(0.002)
        return a

    steps = Pipeline.parse("derive(c=paid(a)) | convert(c=int)", use={"paid": paid})
    with pytest.raises(StageError, match="record 21"):
        (numbers_file(5_000, bad=20) | steps).run()
    assert len(seen) < 40


def test_a_function_that_turns_slow_is_at_most_a_batch_ahead():
    seen = []

    def paid(a):
        if a == "w" or seen:
            seen.append(a)
            time.sleep(0.0002)
        return a

    steps = Pipeline.parse("derive(c=paid(a)) | convert(c=int)", use={"paid": paid})
    with pytest.raises(StageError, match="record 2001"):
        (numbers_file(5_000, bad=2_000) | steps).run()
    assert len(seen) <= MOST_ITEMS


@pytest.mark.parametrize("text", ["derive(j=joined(a, b))", "enriched"])
def test_no_function_runs_ahead_of_take_or_of_a_stream(text):
    steps = numbers_file(5_000) | Pipeline.parse(text, use=USE)
    calls.clear()
    (steps | take(3) | write_csv("out.csv")).run()
    assert len(calls_made()) == 3
    results = steps.stream()
    next(results)
    results.close()
    assert len(calls_made()) == 1


def test_a_function_of_fields_stays_on_the_callers_thread():
    steps = Pipeline.parse(
        "derive(t=thread(a, b))", use={"thread": lambda a, b: threading.get_ident()}
    )
    with taking(PATHS[-1]):
        items = (numbers_file(2_000) | steps).run().items
    assert {item["t"] for item in items} == {threading.get_ident()}


def test_a_field_that_a_function_changes_only_late_is_written_as_changed():
    def late(record):
        return record | {"b": "changed"} if record["a"] == "4000" else record

    (numbers_file(5_000) | late | write_csv("out.csv")).run()
    expected = Path("in.csv").read_text().replace("4000,x", "4000,changed")
    assert Path("out.csv").read_text() == expected
