"""`merge` reads several sources at once."""

import itertools
import os
import threading
import time

import pytest

from pipekit import StageError, stage
from pipekit.io import write_lines
from pipekit.stages import merge, take, to_int
from tests.processes import wait_until


def source(function):
    return stage(function, kind="source")


def test_merge_reads_at_the_same_time_and_yields_in_order():
    both = threading.Barrier(2, timeout=20)

    def meeting(*items):
        return source(lambda: (item for item in items if both.wait() >= 0))

    assert merge(meeting(1, 2), meeting(3, 4) | str).run().items == [1, 2, "3", "4"]


def test_unordered_merge_yields_as_items_arrive():
    seen = threading.Event()
    late = source(lambda: ["late"] * seen.wait(20))
    p = merge(late, source(lambda: ["early"]), ordered=False) | (lambda item: seen.set() or item)
    assert p.run().items == ["early", "late"]


def test_merge_reads_a_bounded_way_ahead_and_stops_its_threads():
    counter, before = itertools.count(), threading.active_count()
    slow = source(lambda: [time.sleep(0.3)])
    assert (merge(slow, source(lambda: counter)) | take(2)).run().items == [None, 0]
    assert next(counter) < 5_000
    wait_until(lambda: threading.active_count() <= before)


def test_one_failure_stops_all_and_keeps_its_record_number():
    endless = source(itertools.count)
    with pytest.raises(StageError, match="stage 3, to_int, failed on record 2"):
        (merge(endless, source(lambda: ["1", "x"]) | to_int) | write_lines("out")).run()
    assert os.listdir() == []


def test_rejects_of_merged_sources_are_counted():
    report = merge(*[source(lambda: ["1", "x", "2"]) | to_int] * 2).run(rejects="bad.jsonl")
    assert (report.read, report.items, report.rejected) == (6, [1, 2, 1, 2], 2)
