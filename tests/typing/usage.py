"""What a type checker knows about pipelines. Each `type: ignore` is an error that it must find."""

# pyright: reportUnusedExpression=false, reportUnnecessaryTypeIgnoreComment=true

import logging
from collections.abc import Iterator
from typing import Any, assert_type

from pipekit import Pipeline, stage
from pipekit.io import read_csv
from pipekit.stages import (
    convert,
    each,
    join_text,
    lowercase,
    recover,
    remove_spaces,
    strip,
    take,
    to_float,
    truncate,
    when,
    words,
)


def length(text: str) -> int:
    return len(text)


def half(number: int) -> float:
    return number / 2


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
