"""What `parallel` shares among workers, and how it paces them."""

import asyncio
import itertools
import operator
import threading
import time
from pathlib import Path

import pytest

from pipekit import (
    Pipeline,
    PipelineError,
    StageError,
)
from pipekit.io import write_lines
from pipekit.stages import (
    aggregate,
    fold,
    parallel,
    pluck,
    sort,
    take,
    where,
)


def test_an_endless_source_is_read_a_bounded_way_ahead_and_take_stops_the_work():
    numbers = itertools.count()
    assert (parallel(str, 2, "threads") | take(50_000)).run(numbers).read == 50_000
    assert next(numbers) < 100_000


def test_unordered_results_come_as_they_are_ready():
    seen = threading.Event()
    p = parallel(lambda n: n or (seen.wait(20) and 0), 2, "threads", ordered=False) | (
        lambda n: seen.set() or n
    )
    assert p.run([0, 1]).items == [1, 0]


def test_async_stages_run_as_up_to_that_many_tasks():
    running, most = set(), set()

    async def visit(n):
        running.add(n)
        most.add(len(running))
        while len(running) < 5 and 5 not in most:
            await asyncio.sleep(0.001)
        running.remove(n)
        return n

    assert asyncio.run(parallel(visit, 5).run_async(range(40))).items == list(range(40))
    assert max(most) == 5


@pytest.mark.parametrize(
    ("inner", "reason"),
    [
        (sort(), "needs the whole stream"),
        (aggregate(by="a") | pluck("a"), "needs the whole stream"),
        (write_lines(), "is a sink"),
        (fold(operator.add, 0), "combine="),
        (fold(operator.add, 1, combine=operator.add), "neutral"),
    ],
)
def test_what_cannot_be_shared_is_refused(inner, reason):
    with pytest.raises(PipelineError, match=reason):
        parallel(inner)


def test_one_value_needs_no_workers():
    assert parallel([abs, parallel(str)], executor="tcp://127.0.0.1:1")(-1) == "1"


def test_items_that_turn_slow_are_shared_out_again_and_none_runs_after_the_end():
    workers = []

    def uneven(n):
        if n >= 5_000:
            workers.append(threading.get_ident())
            time.sleep(0.01)
        return n

    p = where("row % 7 > 0") | parallel(uneven, 20, "threads")
    assert p.run(range(5_150)).items == [n for n in range(5_150) if n % 7]
    assert len(set(workers)) > 5
    (p | take(4_285)).run(itertools.count())
    calls = len(workers)
    time.sleep(0.1)
    assert len(workers) == calls


def with_square(record):
    return {**record, "square": int(record["n"]) ** 2}


@pytest.mark.parametrize("last", ["", 'x,"never closed\n', "Total,3\n\n", "\udcff\n"])
@pytest.mark.parametrize("tail", ["", "aggregate(n=count(), total=sum(square))"])
def test_workers_read_one_large_file_in_pieces(monkeypatch, tail, last):
    monkeypatch.setattr("pipekit.io.csv.pieces.LEAST_BYTES", 0)
    monkeypatch.setattr("pipekit.io.csv.pieces.MOST_LETTERS", 100)
    monkeypatch.setattr("pipekit.transport.input._BLOCK", 64)
    odd = {150: "x,bad\n", 170: "ragged\n", 190: "\n", 210: '7,"a"b\n', 230: "7,5'1\"\n"}
    rows = (odd.get(n, f'{n},"two\nlines"\n' if n % 7 else f"{n},a\n") for n in range(300))
    text = "A title\n\nn,note\n" + "".join(rows) + last
    Path("a.csv").write_bytes(text.encode(errors="surrogateescape"))
    inner = Pipeline.parse(
        f'read_csv("a.csv") | with_square | {tail}', use={"with_square": with_square}, trusted=True
    )
    after = Pipeline.parse('derive(x=1 / (n != "250"))' if not tail else "")

    def outcome(p, **options):
        try:
            report = (p | after).run(**options)
        except StageError as error:
            return str(error)
        return report, Path("bad.jsonl").read_text()

    for options in ({}, {"rejects": "bad.jsonl"}):
        assert outcome(parallel(inner, 2), **options) == outcome(inner, **options)
    monkeypatch.setattr("pipekit.io.csv.rows.Rows.add", None)  # only a worker has it
    assert outcome(parallel(inner, 2)) != outcome(inner)
