"""Tracing a call: what each stage made of the value."""

import copy
import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from types import CoroutineType
from typing import Any, NamedTuple

from pipekit.core.binder import Binder, Nested, Verb, as_records, function_of
from pipekit.core.copies import snapshot
from pipekit.core.definition import Definition
from pipekit.core.errors import PipelineError, explain, shorten, show, to_stderr
from pipekit.core.functions import composed_of
from pipekit.core.labels import label
from pipekit.core.loops import DROPPED
from pipekit.core.stage import Bound, Stage, rebuild
from pipekit.core.waiting import refuse_coroutine

_NOT_PLAINLY_TEXT = re.compile(
    r"""(?s)|\s.*|.*\s|[-+]?[\d.][-+\d._ej]*|None|True|False|nan|-?inf|dropped|kept"""
    r"""|b?['"].*['"]|[\w.]*\(.*\)|[\[{<].*[]}>]"""
)


class _Step(NamedTuple):
    name: str
    output: Any
    seconds: float


class TraceStep(_Step):
    """What one stage returned, as it was at that moment, and how long the stage took.

    `depth` counts the stages around it, such as `each`, and `steps` has those within it. In a run,
    `record` is the item's number. `str(step)` is its line in a verbose trace.
    """

    depth = 0
    steps: Sequence["TraceStep"] = ()
    record: int | None = None
    line = ""

    def __repr__(self) -> str:
        return self.line


class Trace(list[TraceStep]):
    """The steps of one value through a pipeline."""

    def add(self, step: TraceStep) -> None:
        """Add a step, and move into it those that were taken within it."""
        start = len(self)
        while start and self[start - 1].depth > step.depth:
            start -= 1
        step.steps, self[start:] = Trace(self[start:]), [step]

    def flat(self) -> Iterator[TraceStep]:
        """Yield all steps, nested ones too, in the order in which they ended."""
        for step in self:
            yield from (*Trace(step.steps).flat(), step)

    def __repr__(self) -> str:
        return "\n".join(map(str, self.flat()))

    def _repr_html_(self) -> str:
        from pipekit.core.html import steps_table

        return steps_table(self.flat())


class Event(NamedTuple):
    """A stage has turned `before` into `after`. Only a nested stage's `before` is a copy."""

    stage: Stage
    binder: Binder
    depth: int
    before: Any
    after: Any
    seconds: float

    def line(self, given: Any = "", *, colour: bool = False) -> str:
        result = self.binder.hide(describe(self.after, self.binder), given, self.before)
        return f"{'  ' * self.depth}{painted(called(self.stage), '36', colour)} ==> {result}"

    def step(self, given: Any) -> TraceStep:
        step = TraceStep(label(self.stage), _copied(self.after), self.seconds)
        step.depth, step.line = self.depth, self.line(given)
        return step


Report = Callable[[Event], object]
WATCHER: ContextVar[tuple[Report, int] | None] = ContextVar("watcher", default=None)
"""Where the stages that are running now report to, and their depth."""


def watched(binder: Binder, bound: Bound) -> Bound:
    """Make a stage report its output to the watcher, if there is one."""
    stage, func, args, kwargs = bound
    if isinstance(func, Nested) and composed_of(stage.definition.func):
        return bound  # its parts report in its place
    event = partial(Event, stage, binder)

    def call(item: Any) -> Any:
        if (watcher := WATCHER.get()) is None:
            return func(item, *args, **kwargs)
        report, depth = watcher
        if depth:
            within = partial(watching, report, depth + 1)
            return call_nested(bound, item, within, lambda *seen: report(event(depth, *seen)))
        start = time.perf_counter()
        output = watching(report, 1, func, item, *args, **kwargs)
        report(event(0, item, output, time.perf_counter() - start))
        return output

    plain = replace(stage, definition=Definition(call, stage.kind), args=(), kwargs=())
    return Bound(plain, call, (), {})


def watching(report: Report, depth: int, func: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, and have the stages within it report at a depth."""
    before = WATCHER.get()
    WATCHER.set((report, depth))
    try:
        return func(*args, **kwargs)
    finally:
        WATCHER.set(before)


def _copied(value: Any) -> Any:
    """Copy a value as it is now. An iterator, or whatever cannot be copied, stands for itself."""
    with suppress(Exception):
        if type(value) in (dict, list, tuple):
            return rebuild(value, _copied)
        return value if isinstance(value, Iterator) else copy.deepcopy(value)
    return value


def trace(stages: tuple[Stage, ...], value: Any) -> Trace:
    steps, function = Trace(), function_of(stages, "run", watched)
    try:
        watching(lambda event: steps.add(event.step(value)), 0, function, value)
    except Exception as error:
        vars(error)["trace"] = steps
        raise
    return steps


def listener_of(verbose: Any) -> Callable[[TraceStep], object] | bool:
    """Return the function that gets each step, or else whether to print them."""
    if not hasattr(verbose, "isEnabledFor"):
        return verbose  # type: ignore[no-any-return]
    return verbose.isEnabledFor(10) and (lambda step: verbose.debug("%s", step.line))  # DEBUG


def verbosely(stages: tuple[Stage, ...], verb: Verb, verbose: Any) -> Callable[[Any], Any]:
    """Compose stages into a function that prints, logs or hands on each step."""
    quiet, traced = function_of(stages, verb), function_of(stages, verb, watched)

    def call(value: Any, /) -> Any:
        if (listener := listener_of(verbose)) is True:
            line = partial(Event.line, given=value, colour=wants_colour())
            return watching(lambda event: to_stderr(line(event)), 0, traced, value)
        if listener is False:
            return quiet(value)
        return watching(lambda event: listener(event.step(value)), 0, traced, value)

    return call


def wants_colour() -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return not plain and sys.stderr is not None and sys.stderr.isatty()


def painted(text: str, code: str, colour: bool) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if colour else text


def called(stage: Stage) -> str:
    name = label(stage)
    return name if "(" in name else f"{name}()"


def describe(item: Any, binder: Binder) -> str:
    """Show an item as a trace does: a record by its fields, and text bare if it is plainly text."""
    if isinstance(item, str) and not _NOT_PLAINLY_TEXT.fullmatch(item):
        return shorten(binder.hide(item), 2_000)
    if isinstance(item, Mapping):
        return "{" + ", ".join(describe_field(*field, binder) for field in item.items()) + "}"
    return _shown(item, 2_000 if isinstance(item, str) else 500, binder)


def describe_field(name: Any, value: Any, binder: Binder) -> str:
    is_secret = binder.hides_field(name, value)
    return f"{shorten(str(name), 40)}: {'***' if is_secret else _shown(value, 40, binder)}"


def _shown(value: Any, width: int, binder: Binder) -> str:
    if binder.secrets:  # before shortening, which could leave half of one
        value = rebuild(value, lambda one: binder.hide(one) if isinstance(one, str) else one)
    if "{" in (text := binder.hide(preview(value, width))) or "=" in text:
        return binder.hide(preview(binder.with_stars(value), width))
    return text


def preview(value: Any, width: int) -> str:
    if not hasattr(type(value), "shape"):
        return show(value, width)
    return shorten(array_text(value), width)


Tell = Callable[[Any, Any, float], object]
"""Takes a stage's input, its output, and the seconds that it took."""


class Raised(NamedTuple):
    """The output of a nested stage that failed."""

    error: BaseException

    def __deepcopy__(self, memo: Any) -> "Raised":
        return self

    def __repr__(self) -> str:
        name, text = type(self.error).__name__, explain(self.error).partition("\n")[0]
        return f"raised {text if text.startswith(name) else f'{name}: {text}'}"


def call_nested(bound: Bound, item: Any, within: Callable[..., Any], report: Tell) -> Any:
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
        return pieces(as_records(stage, func(noted(item), *args, **kwargs)))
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


ROWS = 3


def _first_rows(array: Any) -> Any:
    head = array.head(ROWS) if hasattr(array, "head") else array[:ROWS]
    if math.prod(array.shape[1:]) < 10_000:
        for method in ("to_dicts", "to_pylist", "tolist", "to_list"):  # polars, Arrow, numpy
            if hasattr(type(head), method):
                return getattr(head, method)()
        return head.to_dict("records")
    return head


def array_text(array: Any) -> str:
    with suppress(Exception):  # it has no rows, as a scalar has not, or they are not at hand
        shape, rows = (
            tuple(map(int, array.shape)),
            " ".join(show(_first_rows(array), 2_000).split()),
        )
        more = " …" * (shape[0] > ROWS)
        return f"{type(array).__name__} of shape {shape}: {rows}{more}"
    return show(array, 2_000)
