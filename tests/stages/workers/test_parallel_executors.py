"""Every executor gives the outcome of a serial run."""

import contextlib
import io
import itertools
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loky
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import (
    Checkpoint,
    Part,
    PipekitError,
    Pipeline,
    Sink,
    expr,
    stage,
)
from pipekit.io import read_csv
from pipekit.stages import (
    aggregate,
    convert,
    derive,
    explode,
    number_rows,
    parallel,
    skip,
    take,
    where,
)
from pipekit.stages.workers import pools
from tests.effort import scaled
from tests.stages.workers.cluster import cluster


@pytest.fixture(
    scope="module",
    params=["threads", "processes", "dask", "address", "thread pool", "process pool"],
)
def executor(request, tmp_path_factory):
    """An executor, and how many examples its start-up leaves time for."""
    if request.param == "address":
        with cluster(tmp_path_factory.mktemp("cluster")) as (address, _):
            yield address, 12
    elif request.param.endswith("pool"):
        with (ThreadPoolExecutor if "thread" in request.param else loky.ProcessPoolExecutor)(
            2
        ) as pool:
            yield pool, scaled(40)
    else:
        yield request.param, {"threads": scaled(40), "processes": 8, "dask": 2}[request.param]


class OddError(Exception):
    def __init__(self, number, reason):
        super().__init__(f"{number} is {reason}")


def picky(record):
    if record["n"] == 5:
        raise OddError(5, "too odd")
    return record


@stage(kind="source", takes_run=True)
def in_parts(step, parts):
    for number, part in enumerate(parts):
        yield Part(
            [{"n": n} for n in part],
            origin="part",
            lines=itertools.count(1),
            checkpoint=Checkpoint("k", number),
        )


def all_that_happens(pipeline, **options):
    log = []

    @stage(kind="sink")
    class keep(Sink):
        commits_often = True

        def write(self, items):
            log.extend(items)

        def commit(self):
            log.append("commit")

    Path("bad.jsonl").unlink(missing_ok=True)
    with contextlib.redirect_stderr(io.StringIO()) as trace:
        try:
            outcome = Pipeline(pipeline | keep, verbose=options.pop("verbose", False)).run(
                **options
            )
        except PipekitError as error:
            outcome = str(error), type(error.__cause__), getattr(error, "item", None)
    return (
        outcome,
        log,
        trace.getvalue(),
        os.path.exists("bad.jsonl") and Path("bad.jsonl").read_text(),
    )


STEPS = [
    picky,
    where("n != 2"),
    derive(m=expr("6 // n")),
    derive(m=lambda r: [r["n"]] * (r["n"] % 3)) | explode("m"),
    number_rows("i"),
    skip(1),
]


ENDS = [[], [], [aggregate(by="n", count=expr("count()"), top=expr("max(n)"))]]


def test_parallel_equals_serial(executor):
    executor, examples = executor

    @settings(max_examples=examples)
    @given(
        st.lists(st.lists(st.integers(0, 6), max_size=12), max_size=3),
        *[st.lists(st.sampled_from(STEPS), max_size=size) for size in (1, 3)],
        st.sampled_from(ENDS),
        st.sampled_from([[], [take(3)], [lambda r: 1 / (r["n"] - 4)]]),
        st.sampled_from([{}, {"rejects": "bad.jsonl", "max_rejects": 1.0}]),
        st.booleans(),
    )
    def check(parts, before, inner, end, after, options, verbose):
        start, middle = (
            in_parts([[1, 3], *parts]) | Pipeline(before),
            Pipeline([dict, *inner, *end]),
        )
        serial, shared = (
            all_that_happens(start | form | Pipeline(after), verbose=verbose, **options)
            for form in (middle, parallel(middle, 2, executor))
        )
        assert shared == serial

    check()


def test_workers_read_their_own_files_with_the_same_outcome(executor):
    for name, rows in [("a", "1\n2\n"), ("b", "x\n3\n4,4\n"), ("c", "")]:
        Path(f"{name}.csv").write_text(f"n\n{rows}")
    totals = read_csv("*.csv") | convert(n=int) | aggregate(total=expr("sum(n)"))
    for options in [{"rejects": "bad.jsonl"}, {}][: 1 if executor[0] == "dask" else 2]:
        assert all_that_happens(parallel(totals, 2, executor[0]), **options) == all_that_happens(
            totals, **options
        )


def test_dasks_own_executor_runs_equal_chunks_each_time(tmp_path):
    distributed = pools.optional("distributed", "dask")
    with (
        cluster(tmp_path) as (address, _),
        distributed.Client(address, set_as_default=False) as client,
    ):
        made = parallel(lambda _: uuid.uuid4(), 2, client.get_executor()).run([0] * 20).items
    assert len(set(made)) == 20
