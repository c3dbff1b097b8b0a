"""Any stage can count, note, and keep something between runs."""

import pytest

from pipekit import stage
from pipekit.stages import parallel


def with_tally(binder, args, kwargs, seen):
    return args, {"tally": binder.tally, "seen": seen}


@stage(bind=with_tally, counters=("new words",), memory=set)
def vocabulary(word, tally=None, seen=None):
    if word not in seen:
        seen.add(word)
        tally.count("new words")
        tally.note("there are new words")
    return word


def test_each_run_has_its_own_counts_and_the_built_stage_its_memory():
    p = vocabulary()
    assert [p.run(list("aab")).counters["new words"] for _ in range(2)] == [2, 0]


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_counts_and_one_note_come_back_from_workers(executor, capfd):
    assert parallel(vocabulary(), 2, executor).run(list("abcd")).counters == {"new words": 4}
    assert capfd.readouterr().err == "note: there are new words\n"
