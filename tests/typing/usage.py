"""What a type checker knows about pipelines. Each `type: ignore` is an error that it must find."""

# pyright: reportUnusedExpression=false, reportUnnecessaryTypeIgnoreComment=true

import logging
from collections.abc import Iterator
from typing import Any, assert_type

from pipekit import Pipeline, stage
from pipekit.io import read_csv
from pipekit.stages import (
    cached,
    convert,
    each,
    fallback,
    fork,
    join_text,
    lowercase,
    recover,
    remove_spaces,
    retry,
    strip,
    take,
    timeout,
    to_float,
    truncate,
    unpack,
    when,
    words,
)


def length(text: str) -> int:
    return len(text)


def half(number: int) -> float:
    return number / 2


async def count(text: str) -> int:
    return len(text)


def area(width: int, height: float) -> float:
    return width * height


@stage
async def ask(text: str, model: str = "small") -> bytes:
    return (model + text).encode()


@stage
def scale(number: int, by: float, *, offset: float = 0) -> float:
    return number * by + offset


@stage
def quote(text: str, prefix: str = "> ") -> str:
    return prefix + text


@stage(kind="filter")
def is_even(number: int) -> bool:
    return number % 2 == 0


def accepted() -> None:
    Pipeline([remove_spaces, lowercase], verbose=logging.getLogger())("Hello World!")
    assert_type(lowercase("A"), str)
    assert_type(quote("hi"), Pipeline[str, str])
    assert_type(truncate(3), Pipeline[str, str])
    assert_type(to_float(decimal=",")("1,5"), float | None)
    assert_type(strip | length, Pipeline[str, int])
    assert_type(length | scale(2), Pipeline[str, float])
    assert_type((strip | length | scale(2, offset=1))("a"), float)
    assert_type((words | length | is_even).stream(["a"]), Iterator[int])
    assert_type(Pipeline(length) | half, Pipeline[str, float])
    assert_type(Pipeline((length, half)), Pipeline[str, float])
    assert_type(Pipeline((strip, truncate(3), length, half)), Pipeline[str, float])
    assert_type(Pipeline([length, half]), Pipeline[Any, Any])
    numerals = each(when(str.isdigit, recover(int, ValueError)) | str)
    assert_type((numerals | join_text("-"))(["1"]), str)
    read_csv("a.csv", skip=1) | convert({"a b": int}, c=float) | take(3)


def combined() -> None:
    assert_type(each(length)(["a"]), list[int])
    assert_type(each(strip | length | half)(["a"]), list[float])
    assert_type(each(quote)(["a"]), list[str])
    assert_type((strip | str.split | each(count))("a"), list[int])
    assert_type(when(str.isdigit, length)("1"), str | int)
    assert_type(when("row > 1", half, otherwise=scale(2)), Pipeline[int, float])
    assert_type(recover(length, ValueError)("a"), int | None)
    assert_type(recover(strip | length, [ValueError, OSError], 0), Pipeline[str, int])
    assert_type(retry(length, 5, wait=1), Pipeline[str, int])
    assert_type(retry(timeout(count, 2)) | half, Pipeline[str, float])
    assert_type(cached(retry(count), "calls.db") | half, Pipeline[str, float])
    assert_type(timeout(ask, 2), Pipeline[str, bytes])
    assert_type(fork(length, strip)("a"), tuple[int, str])
    assert_type(fork(count, ask("large")), Pipeline[str, tuple[int, bytes]])
    assert_type(fork(n=len, slug=strip | lowercase)("a"), dict[str, Any])
    assert_type((fork(length, count) | unpack(area))("a"), float)
    assert_type(fallback(count, length, errors=OSError), Pipeline[str, int])
    assert_type((strip | recover(length, ValueError))("a"), int | None)
    assert_type((strip | recover(int, ValueError, 0) | half)("a"), float)
    assert_type((strip | when(str.isdigit, length))("a"), str | int)
    assert_type((strip | when(str.isdigit, lowercase) | length)("a"), int)
    assert_type((strip | retry(count) | half)("a"), float)
    assert_type((strip | fork(length, count))("a"), tuple[int, int])
    assert_type((strip | fallback(length, count) | half)("a"), float)
    assert_type(each(recover(length, ValueError))(["a"]), list[int | None])
    each([strip, length])


def with_async_stages() -> None:
    assert_type(strip | count | half, Pipeline[str, float])
    assert_type(count | scale(2), Pipeline[str, float])
    assert_type(Pipeline(count), Pipeline[str, int])
    assert_type(Pipeline((strip, count)), Pipeline[str, int])
    assert_type(strip | ask, Pipeline[str, bytes])


async def awaited() -> None:
    assert_type(await (strip | length).call_async("a"), int)


def refused() -> None:
    scale("2")  # type: ignore[arg-type]
    scale(2, ofset=1)  # type: ignore[call-arg]
    take("3")  # type: ignore[arg-type]
    read_csv("a.csv", skip="1")  # type: ignore[arg-type]
    strip | scale(2)  # type: ignore[operator]
    (strip | length)(3)  # type: ignore[arg-type]
    Pipeline((length, half))(3)  # type: ignore[arg-type]
    each(length)([1])  # type: ignore[list-item]
    retry(count) | strip  # type: ignore[operator]
    recover(half, ValueError)("a")  # type: ignore[arg-type]
    timeout(count, "2")  # type: ignore[call-overload]
