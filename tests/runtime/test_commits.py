"""What is committed, and when."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import Checkpoint, Part, Pipeline, Refused, Sink, StageError, stage
from pipekit.io import write_sql
from pipekit.stages import branch, parallel, take, where


def invert(number):
    return 1 / number


def test_sources_and_sinks_can_be_classes_or_functions():
    log = []

    @stage(kind="source")
    class numbers:
        def __init__(self, n):
            self.n = n

        def __iter__(self):
            return iter(range(self.n, -1, -1))

    @stage(kind="sink")
    class record(Sink):
        def write(self, items):
            log.extend(items)

        def commit(self):
            log.append("commit")

        def rollback(self):
            log.append("rollback")

    @stage(kind="sink")
    def total(items):
        log.append(sum(items))

    assert (numbers(1) | record).run().written == 2
    assert (numbers(3) | total).run().written == 4
    for sink in (record, total):
        with pytest.raises(StageError, match="invert"):
            (numbers(1) | invert | sink).run()
    assert log == [1, 0, "commit", 6, 1.0, "rollback"]


@stage(kind="source", takes_run=True)
def pages(context, contents, log):
    for number, items in enumerate(contents):
        yield Part(items, checkpoint=Checkpoint("page", number, lambda n=number: log(("saved", n))))


@stage(kind="sink")
class shelf(Sink):
    commits_often = True

    def __init__(self, log, size=256):
        self.log, self.batch_size, self.waiting = log, size, []

    def write(self, items):
        if -1 in items:
            raise Refused("it is negative")
        self.waiting += items

    def commit(self):
        self.log(self.waiting)
        self.waiting = []


@settings(max_examples=150)
@given(
    contents=st.lists(st.lists(st.integers(-1, 3), max_size=5), max_size=4),
    size=st.integers(1, 4),
    is_parallel=st.booleans(),
)
def test_each_checkpoint_commits_just_the_items_before_it(contents, size, is_parallel):
    log = []
    steps = where(lambda n: n != 3) | invert
    steps = parallel(steps, 2, "threads") if is_parallel else steps
    Path("bad.jsonl").unlink(missing_ok=True)
    p = pages(contents, log.append) | steps | shelf(log.append, size)
    p.run(rejects="bad.jsonl", max_rejects=1.0)
    expected = []
    for number, items in enumerate(contents):
        expected += [[1 / n for n in items if n in (1, 2)], ("saved", number)]
    assert log == [*expected, []]
    numbers = [number for number, n in enumerate(sum(contents, []), 1) if n < 1]  # noqa: RUF017
    stored = Path("bad.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["record"] for line in stored) == numbers


def test_a_branch_that_stops_holds_back_the_state_but_not_the_other_branches():
    saved, all_of_it = [], []
    both = branch(shelf(all_of_it.append), take(2) | shelf(lambda items: None))
    (pages([[1], [2, 3], [4]], saved.append) | both).run()
    assert saved == [("saved", 0)]
    assert all_of_it == [[1], [2, 3], [4], []]


def test_records_past_the_last_checkpoint_are_not_stored_by_a_run_that_stops_early(sqlite):
    source = pages([[{"n": 1}], [{"n": 2}, {"n": 3}]], len) | take(2)
    with pytest.raises(StageError, match="the same records again"):
        (source | write_sql(sqlite.url, "t")).run(state=sqlite.url)
    assert sqlite.column("select n from t") == [1]
    with pytest.raises(StageError, match="the same records again"):
        (source | write_sql(sqlite.url, "u", "upsert", "n")).run(state=sqlite.url)
    assert sqlite.column("select n from u") == [1]


def test_a_sink_that_yields_is_run_to_its_end():
    sent = []

    @stage(kind="sink")
    def send(items):
        for item in items:
            sent.append(item)
            yield item

    assert Pipeline([send]).run([1, 2, 3]).written == 3
    assert sent == [1, 2, 3]
