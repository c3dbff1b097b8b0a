"""Tracing a stage within another, where it may drop an item, split it, or fail and be recovered."""

import time
from collections.abc import Callable, Iterable, Iterator
from types import CoroutineType
from typing import Any, NamedTuple

from pipekit.core.copies import snapshot
from pipekit.core.definition import Bound
from pipekit.core.errors import PipelineError, explain
from pipekit.core.loops import DROPPED
from pipekit.core.waiting import refuse_coroutine

Report = Callable[[Any, Any, float], object]
"""Takes a stage's input, its output, and the seconds that it took."""


class Raised(NamedTuple):
    """The output of a nested stage that failed."""

    error: BaseException

    def __deepcopy__(self, memo: Any) -> "Raised":
        return self

    def __repr__(self) -> str:
        name, text = type(self.error).__name__, explain(self.error).partition("\n")[0]
        return f"raised {text if text.startswith(name) else f'{name}: {text}'}"


def call_nested(bound: Bound, item: Any, within: Callable[..., Any], report: Report) -> Any:
    """Call a stage through `within`, and report each of its results.

    A stream stage's item is all its items.
    """
    stage, func, args, kwargs = bound
    before: Any = [] if stage.kind == "stream" else snapshot(item)
    start = time.perf_counter()

    def tell(after: Any) -> None:
        nonlocal start
        try:
            report(before, after, time.perf_counter() - start)
        except Exception as error:  # `recover` and `retry` must not take it for the stage's
            raise PipelineError(f"the trace failed: {explain(error)}") from error
        start = time.perf_counter()

    def noted(items: Iterable[Any]) -> Iterator[Any]:
        for one in items:
            before.append(snapshot(one))
            yield one

    def pieces(items: Iterable[Any]) -> Iterator[Any]:
        is_empty = True
        for piece in items:
            tell(piece)
            is_empty = False
            yield piece
        if is_empty:
            tell(DROPPED)

    if stage.kind == "stream":
        return pieces(func(noted(item), *args, **kwargs))
    try:
        output = within(func, item, *args, **kwargs)
    except Exception as error:
        tell(Raised(error))
        raise
    if type(output) is CoroutineType:
        refuse_coroutine(output)
    if stage.kind == "expand":
        return pieces(output)
    tell(output if stage.kind == "map" else item if output else DROPPED)
    return output
