"""Streaming items through stages that need no run: nothing is counted, rejected or committed."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import compress, repeat
from operator import length_hint
from typing import Any

from pipekit.core.binder import Binder, as_records
from pipekit.core.copies import Copier
from pipekit.core.errors import PipelineError, StageError, show
from pipekit.core.expression import Expression
from pipekit.core.failures import describe_record, stage_error, title
from pipekit.core.labels import label
from pipekit.core.loops import Failed, Loop, fuse, pieces
from pipekit.core.stage import Bound, Stage, contents, traits_within
from pipekit.core.traits import Traits
from pipekit.core.waiting import iterate

NOTHING: Any = object()
"""Stands for the item of a stream stage that has taken none yet, or has taken all."""
AT_HAND = list, tuple, range
"""Collections whose items exist already, so that nothing can fill one of them again."""
_WAYS_TO_ITERATE = "__iter__", "__aiter__", "__getitem__", "__arrow_c_stream__"


def is_frame(items: Any) -> bool:
    """Tell a DataFrame or the like, which would give its columns if it were iterated."""
    kind = type(items)
    if not hasattr(kind, "__arrow_c_stream__"):
        return False
    return hasattr(kind, "columns") or hasattr(kind, "schema")


def check_input(stages: Sequence[Stage], items: Any) -> None:
    """Refuse items that do not go with the stages, or that are just one item."""
    if stages and stages[0].kind == "source":
        if items is not None:
            raise PipelineError(
                f"{label(stages[0])} is the source, so the pipeline takes no items\n"
                "leave out one of the two"
            )
        return
    if type(items) in AT_HAND:
        return
    if items is None:
        raise PipelineError("the pipeline has no source\npass it items, or start it with a source")
    if type(items).__name__ == "LazyFrame":
        raise PipelineError("a LazyFrame has no rows yet\ncall .collect() on it first")
    is_many = any(hasattr(items, method) for method in _WAYS_TO_ITERATE)
    if isinstance(items, str | bytes | dict) or not is_many:
        raise PipelineError(
            f"{show(items)} is one item\nput it in a list, or call the pipeline on it"
        )


def check_has_output(stages: Sequence[Stage]) -> None:
    if stages and stages[-1].kind == "sink":
        raise PipelineError(f"{label(stages[-1])} is a sink, so nothing comes out\nuse .run()")


def needs_planner(stage: Stage) -> bool:
    """Tell a stage that needs the messages of a run, or that gains by its tables."""
    return stage.traits.takes_run or stage.traits.gives is not None


def _needs_preparing(traits: Traits) -> bool:
    moves_fields = traits.on_table is not None
    return bool(traits.operations or moves_fields or traits.spelling or traits.reads_numerals)


def streams_alone(stages: Sequence[Stage]) -> bool:
    """Tell stages that the runtime need not prepare, as it does those that work on fields."""
    for stage in stages:
        if needs_planner(stage) or any(map(_needs_preparing, traits_within(stage))):
            return False
        if any(isinstance(one, Expression) for one in contents(stage)):
            return False
    return True


def make_room_for(stages: Sequence[Any]) -> None:
    """Allow the stack that pulls an item, to which each stream stage adds a few frames."""
    if len(stages) > 50:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1_000 + 8 * len(stages)))


def close_now(items: Iterable[Any]) -> None:
    """End a generator now. One that another thread is waiting in is left to that thread."""
    if isinstance(items, Generator):
        with suppress(ValueError):
            items.close()


class Feed:
    """The items that a stream stage takes. `item` is the last so far.

    `blame` makes the error for an exception of the stage's own, from that and the item.
    """

    def __init__(self, items: Iterable[Any], blame: Callable[[Exception, Any], Exception]) -> None:
        self.items, self.blame = items, blame
        self.item = NOTHING
        self.is_exhausted = False
        self.error: BaseException | None = None

    def __iter__(self) -> Iterator[Any]:
        try:
            for self.item in self.items:  # noqa: B020
                yield self.item
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
            raise
        self.item = NOTHING
        self.is_exhausted = True

    def through(self, function: Callable[[Iterator[Any]], Iterable[Any]]) -> Iterator[Any]:
        """Yield the function's output. An error from upstream stands, even if it is caught."""
        try:
            yield from function(iter(self))
        except Exception as error:
            raise self.error or self.blame(error, self.item)
        if self.error:
            raise self.error


class _Numbering:
    """Numbers items, and words the failures of the stages that get them.

    Each item uses up one of the `ticks`, so counting runs no Python code.
    """

    def __init__(self, stream: "Stream", maker: str | None = None) -> None:
        self.stream, self.maker = stream, maker
        self.ticks = repeat(True, sys.maxsize)

    def counted(self, items: Iterable[Any]) -> Iterator[Any]:
        return compress(items, self.ticks)

    def fail(self, failed: Failed) -> None:
        raise self.error(failed.stage, failed.error, failed.item, failed.entered)

    def error(self, index: int, cause: Exception, item: Any, entered: Any = None) -> StageError:
        stage, binder = self.stream.stages[index], self.stream.binder
        heading, number = f"{title(stage, index + 1)} failed", None
        if item is NOTHING:
            item = None
        else:
            number = sys.maxsize - length_hint(self.ticks)
            heading += f" on {describe_record(number, self.maker)}"
        secrets = binder.clean(cause, [item, entered])
        error = stage_error(binder, stage, heading, cause, item, secrets)
        error.record = number
        return error


class Stream:
    """Some stages as a function from items to results. It can serve any number of calls."""

    def __init__(self, stages: Sequence[Stage], binder: Binder) -> None:
        self.stages, self.binder = stages, binder
        bound = list(map(binder.bind, stages))
        self.links: dict[range, Loop | Bound] = {}
        for piece in pieces(stages):
            if stages[piece.start].is_fused:
                self.links[piece] = fuse(bound[piece.start : piece.stop], first=piece.start).build()
            else:
                self.links[piece] = bound[piece.start]
        self.only_loop: Any = None
        if len(self.links) == 1 and stages[0].is_fused:
            [self.only_loop] = self.links.values()
        make_room_for(stages)

    def __call__(self, items: Any) -> Iterator[Any]:
        if self.only_loop is None:
            return self._results(items)
        numbering = _Numbering(self)
        results: Iterator[Any] = self.only_loop(numbering.counted(iterate(items)), numbering)
        return results

    def _results(self, items: Any) -> Iterator[Any]:
        numbering = _Numbering(self)
        may_refill = items is not None and type(items) not in AT_HAND
        with ExitStack() as exits:
            if items is not None:
                items = numbering.counted(iterate(items))
            for piece, link in self.links.items():
                if not isinstance(link, Bound):
                    items = link(items, numbering)
                elif link.stage.kind == "source":
                    items = numbering.counted(self._read(link, numbering, exits))
                elif link.stage.whole:
                    if may_refill:
                        items = map(Copier(), items)
                    items = self._through(link, piece.start, items, numbering)
                    numbering, may_refill = _Numbering(self, label(link.stage)), False
                    items = numbering.counted(items)
                else:
                    items = self._through(link, piece.start, items, numbering)
                may_refill |= any(map(_may_refill, self.stages[piece.start : piece.stop]))
            yield from items

    def _read(self, source: Bound, numbering: _Numbering, exits: ExitStack) -> Iterator[Any]:
        function = self._function(source, 0, numbering)
        try:
            items = iterate(function if source.stage.definition.is_class else function())
            exits.callback(close_now, items)
            yield from items
        except Exception as error:
            raise numbering.error(0, error, NOTHING)

    def _through(
        self, bound: Bound, index: int, items: Iterable[Any], numbering: _Numbering
    ) -> Iterable[Any]:
        feed = Feed(items, partial(numbering.error, index))
        return as_records(bound.stage, feed.through(self._function(bound, index, numbering)))

    def _function(self, bound: Bound, index: int, numbering: _Numbering) -> Any:
        """Give a stage's function with its settings in place, or a new instance of its class."""
        if not bound.stage.definition.is_class:
            return partial(bound.ask, bound.func)
        try:
            return bound.ask(bound.func)
        except (PipelineError, StageError):
            raise
        except Exception as error:
            raise numbering.error(index, error, NOTHING)


def _may_refill(stage: Stage) -> bool:
    """Tell a stage that may hand on one object again and again, with other contents."""
    return stage.kind != "filter" and stage.mutates
