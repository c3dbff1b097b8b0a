"""`Pipeline.stream` for stages that need no run: nothing is counted, rejected or committed.

A `Stream` is a chain of links. A link is a generated loop of fused stages, or one source or stream
stage.

A stage "refills" an object if it hands on the same one again and again, with new contents. A stage
that keeps many items, such as `sort`, must then be given copies.
"""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import compress, islice, repeat
from operator import length_hint
from types import CodeType
from typing import Any, NamedTuple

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
"""Stands for the current item of a stream stage that has taken none yet, or has taken all."""
AT_HAND = list, tuple, range
"""Collections whose items all exist already, so that none of them can be refilled."""
_WAYS_TO_ITERATE = "__iter__", "__aiter__", "__getitem__", "__arrow_c_stream__"


def is_frame(items: Any) -> bool:
    """Tell whether this is a DataFrame or the like, whose iteration would give its columns."""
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
    """Refuse to stream through stages that end in a sink."""
    if stages and stages[-1].kind == "sink":
        raise PipelineError(f"{label(stages[-1])} is a sink, so nothing comes out\nuse .run()")


def needs_planner(stage: Stage) -> bool:
    """Tell whether a stage needs the messages of a run, or is faster with a run's tables."""
    return stage.traits.takes_run or stage.traits.gives is not None


def _needs_preparing(traits: Traits) -> bool:
    moves_fields = traits.on_table is not None
    return bool(traits.operations or moves_fields or traits.spelling or traits.reads_numerals)


def streams_alone(stages: Sequence[Stage]) -> bool:
    """Tell whether stages can stream without the runtime. Those that work on fields cannot."""
    for stage in stages:
        if needs_planner(stage) or any(map(_needs_preparing, traits_within(stage))):
            return False
        if any(isinstance(one, Expression) for one in contents(stage)):
            return False
    return True


def make_room_for(stages: Sequence[Any]) -> None:
    """Raise the recursion limit for a long pipeline, as each stream stage adds a few frames."""
    if len(stages) > 50:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1_000 + 8 * len(stages)))


def close_now(items: Iterable[Any]) -> None:
    """Close a generator now, unless another thread is running it."""
    if isinstance(items, Generator):
        with suppress(ValueError):
            items.close()


class Feed:
    """The input of a stream stage, which is watched so that an error can name its item.

    `item` is the last item that the stage has taken. `blame` takes an exception of the stage's own
    and that item, and returns the error to raise.
    """

    def __init__(self, items: Iterable[Any], blame: Callable[[Exception, Any], Exception]) -> None:
        self.items = items
        self.blame = blame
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
        """Yield the function's output. An upstream error is raised even if the function hid it."""
        try:
            yield from function(iter(self))
        except Exception as error:
            if self.error:
                raise self.error
            raise self.blame(error, self.item)
        if self.error:
            raise self.error


class _Numbering:
    """Counts items, and builds the errors of the stages that get them.

    Each item uses up one of the `ticks`, so counting runs no Python code. `maker` names the stage,
    such as `sort`, whose output is counted. It is None for the pipeline's input.
    """

    def __init__(self, stream: "Stream", maker: str | None = None) -> None:
        self.stream = stream
        self.maker = maker
        self.ticks = repeat(True, sys.maxsize)

    def counted(self, items: Iterable[Any]) -> Iterator[Any]:
        return compress(items, self.ticks)

    def fail(self, failed: Failed) -> None:
        raise self.error(failed.stage, failed.error, failed.item, failed.entered)

    def error(self, index: int, cause: Exception, item: Any, entered: Any = None) -> StageError:
        stage = self.stream.stages[index]
        binder = self.stream.binder
        heading = f"{title(stage, index + 1)} failed"
        number = None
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
        self.stages = stages
        self.binder = binder
        self.links: list[_LoopLink | _StageLink] = []
        bound = list(map(binder.bind, stages))
        # If a stage may refill one object, a stage that keeps many items must be given copies.
        may_refill = False
        for piece in pieces(stages):
            first = stages[piece.start]
            if first.is_fused:
                if any(map(_may_refill, stages[piece.start : piece.stop])):
                    may_refill = True
                next_keeps_items = piece.stop < len(stages) and stages[piece.stop].whole
                copies = may_refill and next_keeps_items
                code = fuse(bound[piece.start : piece.stop], first=piece.start, copies=copies)
                self.links.append(_LoopLink(code.build()))
                if copies:
                    may_refill = False
            else:
                self.links.append(_StageLink(piece.start, bound[piece.start], may_refill))
                if _may_refill(first):
                    may_refill = True
                elif first.whole:  # it was given copies
                    may_refill = False
        make_room_for(stages)

    def __call__(self, items: Any) -> Iterator[Any]:
        if len(self.links) == 1:
            link = self.links[0]
            if type(link) is _LoopLink:  # this saves a generator's step for each item
                numbering = _Numbering(self)
                return link.loop(numbering.counted(iterate(items)), numbering)
        return _Pass(self).results(items)


class _LoopLink(NamedTuple):
    loop: Loop


class _StageLink(NamedTuple):
    """A source or a stream stage. `may_refill` says that an earlier stage may refill its items."""

    index: int  # type: ignore[assignment]
    bound: Bound
    may_refill: bool


class _DirectStage(NamedTuple):
    """A pure stream stage that takes its items straight from a generated loop, with no `Feed`."""

    index: int  # type: ignore[assignment]
    loop: Any
    numbering: _Numbering


class _Pass:
    """One pass of some items through the links of a stream."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.numbering = _Numbering(stream)
        self.exits = ExitStack()
        self.direct: _DirectStage | None = None

    def results(self, items: Any) -> Iterator[Any]:
        with self.exits:
            try:
                yield from self._linked(items)
            except Exception as error:
                raise self._blamed(error)

    def _linked(self, items: Any) -> Iterable[Any]:
        """Chain the links together over the items, and return the output of the last."""
        is_lazy = items is not None and type(items) not in AT_HAND
        if items is not None:
            items = self.numbering.counted(iterate(items))
        follows_loop = False
        for link in self.stream.links:
            if isinstance(link, _LoopLink):
                items = link.loop(items, self.numbering)
            elif link.bound.stage.kind == "source":
                items = self.numbering.counted(self._read(link))
            else:
                if link.bound.stage.whole:
                    if link.may_refill or is_lazy:  # a lazy input may refill one object too
                        items = map(Copier(), items)
                        follows_loop = False
                    is_lazy = False
                items = self._through(link, items, follows_loop)
            follows_loop = isinstance(link, _LoopLink)
        return items  # type: ignore[no-any-return]

    def _read(self, source: _StageLink) -> Iterator[Any]:
        """Yield the items of a source."""
        function = self._function(source)
        try:
            if source.bound.stage.definition.is_class:
                items = iterate(function)  # it is an instance, which is iterable
            else:
                items = iterate(function())
            self.exits.callback(close_now, items)
            yield from items
        except Exception as error:
            raise _Numbering(self.stream).error(source.index, error, NOTHING)

    def _through(self, link: _StageLink, items: Any, follows_loop: bool) -> Iterable[Any]:
        """Return the output of a stream stage."""
        stage = link.bound.stage
        if stage.traits.keeps and stage.is_pure:
            kept = link.bound.ask(stage.traits.keeps)
            return islice(items, kept.start, kept.stop, kept.step)
        is_last = link is self.stream.links[-1]
        if is_last and follows_loop and stage.is_pure:
            # Leaving out the `Feed` saves as much for each item as a light function takes.
            self.direct = _DirectStage(link.index, items, self.numbering)
            return as_records(stage, self._function(link)(items))
        feed = Feed(items, partial(self.numbering.error, link.index))
        output = as_records(stage, feed.through(self._function(link)))
        if stage.whole:
            self.numbering = _Numbering(self.stream, label(stage))
            return self.numbering.counted(output)
        return output

    def _function(self, link: _StageLink) -> Any:
        """Return a stage's function with its settings in place, or a new instance of its class."""
        bound = link.bound
        if not bound.stage.definition.is_class:
            return partial(bound.ask, bound.func)
        try:
            return bound.ask(bound.func)
        except (PipelineError, StageError):
            raise
        except Exception as error:
            raise self.numbering.error(link.index, error, NOTHING)

    def _blamed(self, error: Exception) -> Exception:
        """Return an error as that of the stage with no `Feed`, unless it came from upstream."""
        if self.direct is None or isinstance(error, StageError):
            return error
        index, loop, numbering = self.direct
        if _came_through(error, loop.gi_code):
            return error
        variables = loop.gi_frame.f_locals if loop.gi_frame else {}
        return numbering.error(index, error, variables.get("item", NOTHING))


def _may_refill(stage: Stage) -> bool:
    """Tell whether a stage may hand on one object again and again, with new contents."""
    return stage.kind != "filter" and stage.mutates


def _came_through(error: Exception, code: CodeType) -> bool:
    """Tell whether the traceback of an error has a frame of this code."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code is not code:
        entry = entry.tb_next
    return entry is not None
