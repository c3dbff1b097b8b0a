"""What a type checker knows about pipelines. Each `type: ignore` is an error that it must find."""

from collections.abc import Iterator
from typing import assert_type

from pipekit import Pipeline, stage
from pipekit.io import read_csv
from pipekit.stages import convert, lowercase, strip, take, to_float, truncate, words


def length(text: str) -> int:
    return len(text)


@stage
def scale(number: int, by: float, *, offset: float = 0) -> float:
    return number * by + offset


@stage(kind="filter")
def is_even(number: int) -> bool:
    return number % 2 == 0


def accepted() -> None:
    assert_type(lowercase("A"), str)
    assert_type(truncate(3), Pipeline[str, str])
    assert_type(to_float(decimal=",")("1,5"), float | None)
    assert_type(strip | length, Pipeline[str, int])
    assert_type(length | scale(2), Pipeline[str, float])
    assert_type((strip | length | scale(2, offset=1))("a"), float)
    assert_type((words | length | is_even).stream(["a"]), Iterator[int])
    read_csv("a.csv", skip=1) | convert({"a b": int}, c=float) | take(3)


def refused() -> None:
    scale("2")  # type: ignore[arg-type]
    scale(2, ofset=1)  # type: ignore[call-arg]
    take("3")  # type: ignore[arg-type]
    read_csv("a.csv", skip="1")  # type: ignore[call-overload]
    strip | scale(2)  # type: ignore[operator]
    (strip | length)(3)  # type: ignore[arg-type]
