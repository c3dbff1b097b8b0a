"""Tracing a call: what each stage made of the value."""

import copy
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
from pipekit.core.errors import PipelineError, explain, shorten, to_stderr
from pipekit.core.functions import composed_of
from pipekit.core.html import table
from pipekit.core.labels import label
from pipekit.core.loops import DROPPED
from pipekit.core.previews import preview
from pipekit.core.stage import Bound, Stage, rebuild
from pipekit.core.waiting import refuse_coroutine

_CYAN = "36"
_DEBUG = 10
"""The value of `logging.DEBUG`. That module is slow to import."""
_NOT_PLAINLY_TEXT = re.compile(
    r"(?s)"  # nothing at all
    r"|\s.*|.*\s"  # a space at either end
    r"|[-+]?[\d.][-+\d._ej]*"  # a number
    r"|None|True|False|nan|-?inf|dropped|kept"  # a word that means something in a trace
    r"""|b?['"].*['"]"""  # a string literal
    r"|[\w.]*\(.*\)"  # a call or a tuple
    r"|[\[{<].*[]}>]"  # a list, a dict or an object
)
"""A trace puts such a text in quotes, as it could pass for something else."""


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
        step.steps = Trace(self[start:])
        self[start:] = [step]

    def flat(self) -> Iterator[TraceStep]:
        """Yield all steps, nested ones too, in the order in which they ended."""
        for step in self:
            yield from Trace(step.steps).flat()
            yield step

    def with_times(self) -> str:
        """Return the lines, each after its step's time. That includes the steps within it."""
        return "\n".join(f"{step.seconds * 1e3:10.3f} ms  {step.line}" for step in self.flat())

    def __repr__(self) -> str:
        return "\n".join(map(str, self.flat()))

    def _repr_html_(self) -> str:
        rows = [["stage", "output", "ms"]]
        for step in self.flat():
            name = "  " * step.depth + step.name
            output = step.line[len(name) :].partition(" ==> ")[2]
            rows.append([name, output, f"{step.seconds * 1e3:.3f}"])
        return table(rows, numeric=range(2, 3))


def trace(stages: tuple[Stage, ...], value: Any, verb: Verb = "run") -> Trace:
    """Pass a value through stages, and return their steps.

    If a stage raises, the steps before it become the exception's attribute `trace`.
    """
    steps = Trace()
    function = function_of(stages, verb, watched)

    def add(event: Event) -> None:
        is_final_failure = event.depth == 0 and isinstance(event.after, Raised)
        if not is_final_failure:
            steps.add(event.step(value))

    try:
        watching(add, 0, function, value)
    except Exception as error:
        vars(error)["trace"] = steps  # its class may forbid setting attributes
        raise
    return steps


def verbosely(stages: tuple[Stage, ...], verb: Verb, verbose: Any) -> Callable[[Any], Any]:
    """Compose stages into a function that prints, logs or hands on each step."""
    quiet = function_of(stages, verb)
    traced = function_of(stages, verb, watched)

    def call(value: Any, /) -> Any:
        listener = listener_of(verbose)
        if listener is False:
            return quiet(value)
        if listener is True:
            line = partial(Event.line, given=value, colour=wants_colour())
            return watching(lambda event: to_stderr(line(event)), 0, traced, value)
        return watching(lambda event: listener(event.step(value)), 0, traced, value)

    return call


def listener_of(verbose: Any) -> Callable[[TraceStep], object] | bool:
    """Return the function that gets each step, or else whether to print them."""
    is_logger = hasattr(verbose, "isEnabledFor")
    if not is_logger:
        return verbose  # type: ignore[no-any-return]
    if not verbose.isEnabledFor(_DEBUG):
        return False
    return partial(_log, verbose)


def _log(logger: Any, step: TraceStep) -> None:
    """Log a step's line, with its facts as fields of the record."""
    fields = {
        "stage": step.name,
        "depth": step.depth,
        "seconds": step.seconds,
        "record": step.record,
    }
    message = "%s"
    options: dict[str, Any] = {}
    while hasattr(type(logger), "process"):  # an adapter would put its fields in place of ours
        message, options = logger.process(message, options)
        fields = {**(options.pop("extra", None) or {}), **fields}
        logger = logger.logger
    logger.debug(message, step.line, extra=fields, **options)


# Watching stages


class Event(NamedTuple):
    """A stage has turned `before` into `after`. Only a nested stage's `before` is a copy."""

    stage: Stage
    binder: Binder
    depth: int
    before: Any
    after: Any
    seconds: float

    def line(self, given: Any = "", *, colour: bool = False) -> str:
        """Return its line. The secret fields of `given`, the pipeline's input, are hidden in it."""
        name = painted(called(self.stage), _CYAN, colour)
        result = self.binder.hide(describe(self.after, self.binder), given, self.before)
        return f"{'  ' * self.depth}{name} ==> {result}"

    def step(self, given: Any) -> TraceStep:
        """Make the step that a user sees, with a copy of the output."""
        step = TraceStep(label(self.stage), _copied(self.after), self.seconds)
        step.depth = self.depth
        step.line = self.line(given)
        return step


class Raised(NamedTuple):
    """The output of a stage that failed."""

    error: BaseException

    def __deepcopy__(self, memo: Any) -> "Raised":
        return self

    def __repr__(self) -> str:
        name = type(self.error).__name__
        text = explain(self.error).partition("\n")[0]
        if text.startswith(name):
            return f"raised {text}"
        return f"raised {name}: {text}"


EventHandler = Callable[[Event], object]
WATCHER: ContextVar[tuple[EventHandler, int] | None] = ContextVar("watcher", default=None)
"""The handler that the running stages report to, and how deep those stages are nested."""


def watching(
    report: EventHandler, depth: int, func: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call a function, and have the stages within it report at a depth."""
    before = WATCHER.get()
    WATCHER.set((report, depth))
    try:
        return func(*args, **kwargs)
    finally:
        WATCHER.set(before)


def watched(binder: Binder, bound: Bound) -> Bound:
    """Wrap a stage so that it reports its output to the watcher, if there is one."""
    stage, func, args, kwargs = bound
    if isinstance(func, Nested) and composed_of(stage.definition.func):
        return bound  # its parts report in its place

    def call(item: Any) -> Any:
        watcher = WATCHER.get()
        if watcher is None:
            return func(item, *args, **kwargs)
        report, depth = watcher
        if depth:
            return _NestedCall(bound, binder, report, depth).run(item)
        start = time.perf_counter()
        try:
            output = watching(report, 1, func, item, *args, **kwargs)
        except Exception as error:
            seconds = time.perf_counter() - start
            with suppress(Exception):  # the stage's error says more than a listener's would
                report(Event(stage, binder, 0, item, Raised(error), seconds))
            raise
        report(Event(stage, binder, 0, item, output, time.perf_counter() - start))
        return output

    plain = replace(stage, definition=Definition(call, stage.kind), args=(), kwargs=())
    return Bound(plain, call, (), {})


class _NestedCall:
    """One call of a stage within another. It may be of any kind, and reports each result."""

    def __init__(self, bound: Bound, binder: Binder, report: EventHandler, depth: int) -> None:
        self.bound = bound
        self.binder = binder
        self.report = report
        self.depth = depth
        self.before: Any = []
        """A copy of its input. For a stream stage, that is the items that it has taken so far."""
        self.start = time.perf_counter()

    def run(self, item: Any) -> Any:
        """Call the stage. A stream stage's item is all its items."""
        stage, func, args, kwargs = self.bound
        if stage.kind == "stream":
            return self._reporting_each(
                as_records(stage, func(self._recording_input(item), *args, **kwargs))
            )
        self.before = snapshot(item)
        self.start = time.perf_counter()
        try:
            output = watching(self.report, self.depth + 1, func, item, *args, **kwargs)
        except Exception as error:
            self._report(Raised(error))
            raise
        if type(output) is CoroutineType:
            refuse_coroutine(output)
        if stage.kind == "expand":
            return self._reporting_each(output)
        if stage.kind == "map":
            self._report(output)
        else:
            self._report(item if output else DROPPED)
        return output

    def _recording_input(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self.before.append(snapshot(item))
            yield item

    def _reporting_each(self, results: Iterable[Any]) -> Iterator[Any]:
        is_empty = True
        for result in results:
            self._report(result)
            is_empty = False
            yield result
        if is_empty:
            self._report(DROPPED)

    def _report(self, after: Any) -> None:
        seconds = time.perf_counter() - self.start
        event = Event(self.bound.stage, self.binder, self.depth, self.before, after, seconds)
        try:
            self.report(event)
        except Exception as error:  # `recover` and `retry` must not take it for the stage's
            raise PipelineError(f"the trace failed: {explain(error)}") from error
        self.start = time.perf_counter()


def _copied(value: Any) -> Any:
    """Return a deep copy. An iterator, or whatever cannot be copied, is returned as it is."""
    with suppress(Exception):
        if type(value) in (dict, list, tuple):
            return rebuild(value, _copied)
        if not isinstance(value, Iterator):
            return copy.deepcopy(value)
    return value


# Writing the lines


def called(stage: Stage) -> str:
    """Write a stage as a call, with brackets even if it has no settings."""
    name = label(stage)
    return name if "(" in name else f"{name}()"


def describe(item: Any, binder: Binder) -> str:
    """Show an item as a trace does: a record by its fields, and text bare if it is plainly text."""
    if isinstance(item, str) and not _NOT_PLAINLY_TEXT.fullmatch(item):
        return shorten(binder.hide(item), 2_000)
    if isinstance(item, Mapping):
        return "{" + ", ".join(describe_field(*field, binder) for field in item.items()) + "}"
    width = 2_000 if isinstance(item, str) else 500
    return _shown(item, width, binder)


def describe_field(name: Any, value: Any, binder: Binder) -> str:
    """Show one field of a record, with stars for its value if that is secret."""
    shown = "***" if binder.hides_field(name, value) else _shown(value, 40, binder)
    return f"{shorten(str(name), 40)}: {shown}"


def _shown(value: Any, width: int, binder: Binder) -> str:
    if binder.secrets:  # before shortening, which could leave half of one
        value = rebuild(value, lambda one: binder.hide(one) if isinstance(one, str) else one)
    text = binder.hide(preview(value, width))
    may_show_fields = "{" in text or "=" in text
    if may_show_fields:
        return binder.hide(preview(binder.with_stars(value), width))
    return text


def wants_colour() -> bool:
    """Tell whether stderr is a terminal that takes colours."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return not plain and sys.stderr is not None and sys.stderr.isatty()


def painted(text: str, code: str, colour: bool) -> str:
    """Colour text with an ANSI code, if `colour` is true."""
    return f"\x1b[{code}m{text}\x1b[0m" if colour else text
