"""Async stages, and `run_async`."""

import asyncio
import contextvars
import itertools
import os
import threading

import pytest
import trio

from pipekit import Pipeline, PipelineError, StageError, stage
from pipekit.io import write_lines
from pipekit.stages import (
    convert,
    derive,
    do,
    each,
    lookup,
    parallel,
    recover,
    retry,
    throttle,
    when,
    where,
)


@stage(kind="source")
async def ticks(n):
    for tick in range(n):
        await asyncio.sleep(0)
        yield tick


async def double(n):
    return n * 2


def test_async_stages_work_under_every_verb():
    p = ticks(3) | double
    assert p.run().items == list(p.stream()) == asyncio.run(p.run_async()).items == [0, 2, 4]
    assert Pipeline([double])(2) == 4


def test_run_async_uses_the_callers_loop_and_cancelling_rolls_back():
    async def main():
        queue, loop = asyncio.Queue(), asyncio.get_running_loop()

        async def wait_for_ever(item):
            queue.put_nowait(item)
            await asyncio.Event().wait()

        for slow in (
            wait_for_ever,
            lambda n: asyncio.run_coroutine_threadsafe(queue.put(n), loop).result(),
        ):
            task = asyncio.create_task((slow | write_lines("out")).run_async(itertools.count()))
            await queue.get()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert os.listdir() == []

    asyncio.run(main())


@pytest.mark.parametrize("waiting", ["retry", "throttle", "retry on a thread", "lookup"])
def test_cancelling_ends_a_wait_at_once(waiting):
    has_started = threading.Event()

    def fails(item):
        has_started.set()
        raise ConnectionError

    def endless():
        while True:
            has_started.set()
            yield {"n": 1}

    again = retry(fails, wait=3_600)
    p = {
        "retry": again,
        "lookup": lookup(stage(endless, kind="source"), on="n"),
        "throttle": (lambda item: has_started.set()) | throttle(1, per=3_600),
        "retry on a thread": parallel(again, 2, "threads"),
    }[waiting]

    async def main():
        task = asyncio.create_task(p.run_async([1, 2]))
        await asyncio.to_thread(has_started.wait)
        await asyncio.sleep(0.05)
        task.cancel()
        await asyncio.wait([task], timeout=20)
        assert task.cancelled()

    asyncio.run(main())


REQUEST = contextvars.ContextVar("request", default="nobody")


async def whose(item):
    await asyncio.sleep(0)
    return REQUEST.get(), threading.active_count(), asyncio.get_running_loop()


async def is_odd(n):
    await asyncio.sleep(0)
    return n % 2


@pytest.mark.parametrize(
    ("p", "value", "result"),
    [
        (Pipeline([double, str]), 2, "4"),
        (Pipeline([lambda n: double(n)]), 2, 4),
        (each(when(is_odd, double) | where(lambda n: n > 2)), [1, 2, 3], [6]),
        (recover(double, TypeError, 0) | do(double), None, 0),
        (convert(n=double) | derive(m=lambda r: double(r["n"])), {"n": 1}, {"n": 2, "m": 4}),
    ],
)
def test_call_async_awaits_at_any_depth(p, value, result):
    assert asyncio.run(p.call_async(value)) == result


def test_call_async_uses_the_callers_loop_context_and_thread():
    async def main():
        REQUEST.set("Ann")
        expected = "Ann", threading.active_count(), asyncio.get_running_loop()
        assert await each(whose).call_async([1]) == [expected]
        assert await Pipeline([lambda _: REQUEST.get()]).call_async(1) == "Ann"
        [(name, _, _)] = (await Pipeline([whose]).run_async([1])).items
        assert [name] == (await Pipeline([lambda _: REQUEST.get()]).run_async([1])).items == ["Ann"]
        await Pipeline([REQUEST.set]).call_async("Bo")
        assert REQUEST.get() == "Bo"

    asyncio.run(main())


def test_calls_overlap_keep_their_exceptions_and_can_be_cancelled():
    async def main():
        barrier, ended = asyncio.Barrier(3), []

        async def meet(n):
            await barrier.wait()
            return 1 / n

        calls = map(Pipeline([meet]).call_async, [1, 0, 2])
        one, error, half = await asyncio.gather(*calls, return_exceptions=True)
        assert (one, type(error), half) == (1, ZeroDivisionError, 0.5)
        assert error.__notes__ == ["in stage 1, meet, on 0"]
        slow = recover(retry(ended.append | stage(lambda _: 1 / 0), wait=3_600), Exception)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(slow.call_async(1), 0.01)
        assert ended == [1]

    asyncio.run(main())


def test_a_plain_call_does_not_block_a_running_loop():
    async def main():
        assert Pipeline([str])(1) == "1"
        with pytest.raises(PipelineError, match="call_async"):
            recover(each(double), Exception)([1])

    asyncio.run(main())


@pytest.mark.parametrize(
    "around",
    [lambda f: Pipeline([f, str]), where, do, lambda f: derive(a=f), lambda f: when(f, str)],
)
def test_a_run_refuses_a_coroutine_that_nothing_would_await(around):
    with pytest.raises(StageError, match="async def"):
        around(lambda item: double(1)).run([{}], rejects="bad.jsonl")


@pytest.mark.parametrize(
    "around",
    [
        lambda f: Pipeline([f, str]),
        lambda f: Pipeline([f]),
        lambda f: derive(a=1) | f | str,
        lambda f: when(len, f) | str,
        do,
    ],
)
def test_a_call_refuses_a_coroutine_and_names_the_call_that_awaits_it(around):
    p = around(lambda item: double(1))
    with pytest.raises(PipelineError, match="call_async"):
        p({"n": 1})
    assert asyncio.run(p.call_async({"n": 1})) in (2, "2", {"n": 1})


def test_trio_awaits_async_stages_and_is_told_what_needs_asyncio():
    async def slowly(n):
        await trio.sleep(0)
        return 1 / n

    assert trio.run(Pipeline([slowly, str]).call_async, 2) == "0.5"
    with pytest.raises(PipelineError, match="retry .* needs asyncio"):
        trio.run(retry(slowly).call_async, 0)
    with pytest.raises(PipelineError, match="run_async needs asyncio"):
        trio.run(Pipeline([abs]).run_async, [1])
    assert trio.run(trio.to_thread.run_sync, Pipeline([abs]).run, [-1]).items == [1]


def test_parallel_within_each_awaits_side_by_side_on_the_callers_loop():
    async def main():
        barrier = asyncio.Barrier(3)

        async def meet(n):
            await barrier.wait()
            return -n

        return await asyncio.wait_for(each(parallel(meet)).call_async([1, 2, 3]), 20)

    assert asyncio.run(main()) == [-1, -2, -3]
