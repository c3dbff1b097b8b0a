"""Streaming from async code."""

import asyncio
import threading
from contextlib import aclosing
from itertools import count

import pytest

from pipekit import Pipeline, StageError, param, stage
from pipekit.stages import take


async def double(number):
    await asyncio.sleep(0)
    return 2 * number


async def collected(results):
    return [result async for result in results]


def test_it_gives_what_stream_gives():
    pipeline = Pipeline([double, take(param("n"))])
    assert asyncio.run(collected(pipeline.stream_async(count(), params={"n": 3}))) == [0, 2, 4]
    with pytest.raises(StageError, match="stage 1, int, failed on record 2"):
        asyncio.run(collected(Pipeline([int]).stream_async(["1", "x"])))


def test_the_loop_goes_on_while_a_plain_stage_blocks():
    released = threading.Event()

    async def main():
        asyncio.get_running_loop().call_later(0.01, released.set)
        return await collected(Pipeline([lambda seconds: released.wait(seconds)]).stream_async([5]))

    assert asyncio.run(main()) == [True]


@pytest.mark.parametrize("is_source", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_stopping_closes_the_input_which_is_not_read_ahead(is_source, is_async):
    events = []

    def plain():
        try:
            for number in count():
                events.append(number)
                yield number
        finally:
            events.append("closed")

    async def awaiting():
        try:
            for number in count():
                events.append(number)
                yield number
        finally:
            await asyncio.sleep(0.001)
            events.append("closed")

    async def main():
        numbers = awaiting if is_async else plain
        if is_source:
            results = (stage(kind="source")(numbers) | double).stream_async()
        else:
            results = Pipeline([double]).stream_async(numbers())
        async with aclosing(results):
            assert [await anext(results), await anext(results)] == [0, 2]
        assert events == [0, 1, "closed"]

    asyncio.run(main())


@pytest.mark.parametrize("is_source", [False, True])
@pytest.mark.parametrize("waits_in_input", [False, True])
def test_cancelling_closes_the_input(is_source, waits_in_input):
    events = []
    is_waiting = asyncio.Event()

    async def hang(item):
        is_waiting.set()
        await asyncio.Event().wait()

    async def numbers():
        try:
            yield await hang(0) if waits_in_input else 0
        finally:
            await asyncio.sleep(0.001)
            events.append("closed")

    async def main():
        if is_source:
            results = (stage(kind="source")(numbers) | hang).stream_async()
        else:
            results = Pipeline([hang]).stream_async(numbers())
        task = asyncio.create_task(collected(results))
        await is_waiting.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert events == ["closed"]

    asyncio.run(main())
