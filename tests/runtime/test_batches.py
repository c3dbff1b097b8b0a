"""Items wait in a batch neither too long, nor in too much memory."""

import gc
import threading
import tracemalloc
import weakref
from itertools import islice
from pathlib import Path

import pytest

from pipekit import Pipeline, Sink, stage
from pipekit.io import read_lines
from pipekit.stages import merge, parallel, take, where


@stage(kind="sink")
class collect(Sink):
    def __init__(self, add, size):
        self.write, self.batch_size = add, size

    def write(self, items): ...


def test_a_sink_of_single_items_has_each_before_the_source_goes_on():
    written = []

    def numbers():
        for number in range(50):
            yield number
            assert written[-1] == number

    assert (abs | collect(written.extend, 1)).run(numbers()).written == 50


@pytest.mark.parametrize("verb", [lambda p: (p | take(20)).run().items, lambda p: p.stream()])
def test_merge_hands_on_what_a_source_gave_before_it_stalled(verb):
    go_on, waits = threading.Event(), []

    @stage(kind="source")
    def stalling():
        yield from range(20)
        waits.append(go_on.wait(20))

    assert list(islice(verb(merge(stalling, stalling)), 20)) == list(range(20))
    go_on.set()
    assert all(waits)


def peak_of(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_large_records_that_may_become_rejects_are_not_kept_by_the_thousand():
    records = ({"n": n, "text": str(n) * 50_000} for n in range(100, 900))
    assert peak_of(lambda: where("n < 0").run(records, rejects="bad.jsonl")) < 20 * 2**20


def is_rare(line):
    return line.startswith("!")


@pytest.mark.parametrize("wrap", [lambda p: p, lambda p: parallel(p, 2, "threads")])
def test_an_item_that_waits_for_a_sink_does_not_keep_its_dropped_neighbours(wrap):
    Path("in.txt").write_text(("!\n" + ("x" * 2_000 + "\n") * 50) * 400)
    p = read_lines("in.txt") | wrap(where(is_rare)) | collect(len, 1_000)
    assert peak_of(p.run) < 15 * 2**20


def test_a_pipeline_keeps_no_item_of_its_last_run():
    class Record(dict):
        pass

    pipeline, records = Pipeline.parse("convert(n=int)"), [Record(n="1")]
    alive = weakref.ref(records[0])
    assert pipeline.run(records).items == [{"n": 1}]
    del records
    gc.collect()
    assert alive() is None
