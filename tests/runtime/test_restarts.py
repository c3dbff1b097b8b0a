"""A stream stage that `restarts` lets a run commit in parts."""

import threading

import pytest

from pipekit import Checkpoint, Part, PipelineError, Sink, StageError, stage
from pipekit.io import read_csv
from pipekit.plugin import Needs
from pipekit.stages import batch, take


class Store(Sink):
    commits_often = True

    def __init__(self):
        self.written, self.committed = [], []
        self.has_committed = threading.Event()

    def write(self, items):
        self.written += items

    def commit(self):
        self.committed = list(self.written)
        self.has_committed.set()

    def sink(self):
        return stage(lambda context: self, kind="sink", takes_run=True)


@stage(kind="source", takes_run=True)
def pages(context):
    context.declare(Needs(own_checkpoints=True))
    return iter([Part([1, 2, 3], checkpoint=Checkpoint()), Part([4, 5, 6])])


def sums(items):
    yield sum(items)


def test_a_short_batch_is_committed_while_the_source_is_idle():
    store = Store()

    def items():
        yield 1
        assert store.has_committed.wait(20)
        assert store.committed == [[1]]
        yield 2

    report = (batch(10) | store.sink()).run(items(), commit_every=0.01)
    assert (store.committed, report.read, report.written) == ([[1], [2]], 2, 2)


@pytest.mark.parametrize(
    ("middle", "commit_every", "expected"),
    [
        (batch(2), 9, [[1, 2], [3], [4, 5], [6]]),
        (batch(2), None, [[1, 2], [3, 4], [5, 6]]),
        (take(4) | batch(2), 9, [[1, 2], [3], [4]]),
        (batch(2) | take(3), 9, [[1, 2], [3], [4, 5]]),
        (stage(sums, kind="stream", restarts=True), 9, [6, 15]),
    ],
)
def test_the_input_ends_at_a_checkpoint_only_with_commit_every(middle, commit_every, expected):
    store = Store()
    (pages | middle | store.sink()).run(commit_every=commit_every)
    assert store.committed == expected


def test_a_failure_keeps_the_earlier_commits_and_counts_from_the_first_batch():
    store = Store()
    failing = pages | batch(2) | (lambda pair: 1 // (pair[0] - 4)) | store.sink()
    with pytest.raises(StageError) as caught:
        failing.run(commit_every=9)
    assert (store.committed, caught.value.record) == ([-1, -1], 3)


def test_a_stage_that_does_not_declare_it_is_refused():
    with pytest.raises(PipelineError, match="needs the whole stream"):
        (pages | stage(sums, kind="stream")).run(commit_every=9)


def test_the_rows_of_a_file_keep_their_lines_with_commit_every():
    with open("numbers.csv", "w") as file:
        file.write("n\n" + "1\n" * 3_000 + "0\n")
    failing = read_csv("numbers.csv") | (lambda record: 1 / int(record["n"])) | Store().sink()
    with pytest.raises(StageError) as caught:
        failing.run(commit_every=9)
    assert (caught.value.record, caught.value.position) == (3_001, "numbers.csv:3002")
