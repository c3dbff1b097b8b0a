"""Generating one function from neighbouring map, filter and expand stages.

Such stages are called "fused". When one raises, the line number in the traceback tells which it
was, so an item that passes costs no bookkeeping.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from pipekit.core import bridges
from pipekit.core.code import Code, InlinedPipeline, Owner
from pipekit.core.expression import Expression
from pipekit.core.stage import Bound, Stage, contents

MOST_EXPANDS = 6
"""Python nests at most 20 blocks, and each expand stage opens two."""
MOST_AT_ONCE = 50_000
"""The most results that `compile_batch` holds for one list, however far its items expand."""


class _Dropped(Enum):
    DROPPED = "dropped"

    def __repr__(self) -> str:
        return self.value


DROPPED = _Dropped.DROPPED
"""Stands in a trace for the output of a stage that has dropped its item."""


class Failed(NamedTuple):
    """The facts about an exception that a stage of a generated function has raised."""

    stage: int
    """The index of the stage."""
    error: Exception
    item: Any
    """What the stage was given."""
    entered: Any
    """The item as the first stage of the function was given it."""
    partly: bool
    """Whether an expand stage had begun to hand on the item's results."""


Loop = Callable[[Iterable[Any], Any], Iterator[Any]]
"""A generated loop over items. If a stage raises, it calls `observer.fail` with a `Failed`."""


class Probes(NamedTuple):
    """What a loop tells its observer besides failures. A probe that is off generates no code."""

    counts: bool = False
    """It adds to `dropped[index]` and, for an expand stage, to `made[index]`."""
    traces: bool = False
    """If `is_traced()`, it calls `before = mark(item)`, and then `watch(index, before, after)`."""
    times: bool = False
    """It calls `clock(index)` as each stage starts."""


NO_PROBES = Probes()


class Raising(NamedTuple):
    """An observer that has `add_note` annotate an exception, and then raises it again."""

    add_note: Callable[[Failed], None]

    def fail(self, failed: Failed) -> None:
        self.add_note(failed)
        raise failed.error


def works_on_fields(stage: Stage) -> bool:
    """Tell whether a stage, or one within it, has an expression or operations on fields."""
    if not stage.references:
        return stage.traits.operations is not None
    for inner in contents(stage):
        if isinstance(inner, Expression):
            return True
        if isinstance(inner, Stage) and inner.traits.operations:
            return True
    return False


class LoopWriter:
    """Writes fused stages into `code`. Their indices are counted from `first`."""

    def __init__(
        self, stages: Sequence[Bound], probes: Probes, first: int = 0, code: Code | None = None
    ) -> None:
        self.stages = dict(enumerate(stages, first))
        self.probes = probes
        if code is None:
            has_fields = any(works_on_fields(bound.stage) for bound in stages)
            code = bridges.record_code() if has_fields else Code()
        self.code = code
        self.code.tells_failures = True
        self.code.constants["failure"] = self.failure
        self.code.constants["failure_in"] = self._failure_in
        self.code.constants["DROPPED"] = DROPPED
        self.expanded: set[str] = set()
        """The variables that hold the input of an expand stage."""
        self.on_failure = "observer.fail({})"
        """The statement that handles a failure, with `{}` in the place of the `Failed`."""
        self.on_drop: str | None = None
        """A statement for each item that a filter drops."""
        self.copier: str | None = None
        """To have results copied, the name of a variable that starts as None."""

    def failure(self, error: Exception, variables: dict[str, Any]) -> Failed:
        """Find the stage that raised, and its input, from the line number of the error."""
        return self._failure_in(None, error, variables)

    def _failure_in(
        self, scope: InlinedPipeline | None, error: Exception, variables: dict[str, Any]
    ) -> Failed:
        """Follow an error outwards to `scope`, and add a note for each inlined pipeline left."""
        assert error.__traceback__
        line_number = error.__traceback__.tb_lineno
        _, _, owner = self.code.lines[line_number - 1]
        if owner is None:
            raise error
        while True:
            item = variables[owner.variable]
            entered = variables.get("entered", item)
            partly = owner.variable in self.expanded
            failed = Failed(owner.stage, error, item, entered, partly)
            if owner.scope is None or owner.scope is scope:
                return failed
            owner.scope.add_note(failed)
            owner = owner.scope.around

    def write_all(self, finish: Callable[[], None]) -> None:
        """Write what happens to one item. `finish` writes what becomes of each result."""
        if len(self.stages) > 1:
            self.code.line("entered = item")
        self._write(list(self.stages), finish)

    def _write(self, indices: list[int], finish: Callable[[], None]) -> None:
        """Write some stages. The stages after an expand stage go within its loop."""
        code = self.code
        with code.block("try:"):
            for place, index in enumerate(indices):
                self._enter(index)
                if self.stages[index].stage.kind == "expand":
                    self._expand(index, indices[place + 1 :], finish)
                    break
                self._apply(index, is_last=index == indices[-1])
            else:  # there was no expand stage
                self._write_end(indices, finish)
        code.owner = None
        with code.block("except Exception as error:"):
            code.line(self.on_failure.format("failure(error, locals())"))

    def _write_end(self, indices: list[int], finish: Callable[[], None]) -> None:
        """Write what happens to an item that has passed the stages with these indices."""
        self.code.owner = None
        if self.copier:
            ends_with_map = bool(indices) and self.stages[indices[-1]].stage.kind == "map"
            if not ends_with_map:  # a map stage at the end has copied its own result
                self.code.copied("item", self.copier)
        finish()

    def _enter(self, index: int) -> None:
        """Write the probes that come before a stage, and make it the owner of the next lines."""
        self.code.owner = None
        if self.probes.traces:
            self.code.line(f"if traced: before_{index} = observer.mark(item)")
        if self.probes.times:
            self.code.line(f"observer.clock({index})")
        self.code.start_stage(index)

    def _report(self, index: int, after: str, counter: str | None = None) -> None:
        """Write the probes that come after a stage. `after` is the source of its output."""
        self.code.owner = None
        if self.probes.counts and counter:
            self.code.line(f"{counter}[{index}] += 1")
        if self.probes.traces:
            self.code.line(f"if traced: observer.watch({index}, before_{index}, {after})")

    def _apply(self, index: int, *, is_last: bool) -> None:
        code = self.code
        bound = self.stages[index]
        keeps = code.apply(bound, self.copier if is_last else None)
        if bound.stage.kind == "filter":
            with code.block(f"if not {keeps}:"):
                self._report(index, "DROPPED", "dropped")
                if self.on_drop:
                    code.line(self.on_drop)
                code.line("continue")
        self._report(index, "item")

    def _expand(self, index: int, rest: list[int], finish: Callable[[], None]) -> None:
        code = self.code
        whole = code.assign("item", "whole")
        call = code.call(self.stages[index], "item")
        results = code.assign(f"iter({call})", "items")
        self.expanded.add(whole)
        code.replace()
        notes_drops = self.probes.traces or self.probes.counts
        if notes_drops:
            code.line(f"empty_{index} = True")
        code.owner = Owner(index, whole)
        with code.block(f"for item in {results}:"):
            self._report(index, "item", "made")
            if notes_drops:
                code.line(f"empty_{index} = False")
            self._write(rest, finish)
        if notes_drops:
            with code.block(f"if empty_{index}:"):
                self._report(index, "DROPPED", "dropped")


def fuse(
    stages: Sequence[Bound], probes: Probes = NO_PROBES, first: int = 0, *, copies: bool = False
) -> Code:
    """Write a `Loop` over some stages, whose indices are counted from `first`.

    With `copies`, it yields a copy of each mutable result.
    """
    writer = LoopWriter(stages, probes, first)
    code = writer.code
    with code.block("def loop(given, observer):"):
        if probes.counts:
            code.line("dropped, made = observer.dropped, observer.made")
        if copies:
            writer.copier = code.assign("None", "copier")
        with code.block("for item in given:"):
            if probes.traces:
                code.line("traced = observer.is_traced()")
            writer.write_all(partial(code.line, "yield item"))
    return code


def compile_call(stages: Sequence[Bound], observer: Raising) -> Callable[[Any], Any]:
    """Make a function of one value from map stages."""
    writer = LoopWriter(stages, NO_PROBES)
    writer.code.constants["observer"] = observer
    with writer.code.block("def call(item):"):
        writer.write_all(partial(writer.code.line, "return item"))
    return writer.code.build()


def compile_batch(stages: Sequence[Bound], first: int = 0) -> Callable[..., Any]:
    """Return a function that passes a whole list through some stages, or raises.

    That function takes the items, their indices, and the counts `dropped` and `made`, which it adds
    to. It returns the results and their indices. If expand stages make too many results to hold, it
    raises `OverflowError`.
    """
    writer = LoopWriter(stages, Probes(counts=True), first)
    code = writer.code
    code.constants["observer"] = Raising(lambda failed: None)
    with code.block("def batch(given, indices, dropped, made):"):
        code.line("results, kept = [], []")
        with code.block("for item, index in zip(given, indices):"):
            writer.write_all(partial(code.line, "results.append(item); kept.append(index)"))
            if writer.expanded:
                code.line(f"if len(results) > {MOST_AT_ONCE}: raise OverflowError")
        code.line("return results, kept")
    return code.build()


def pieces(stages: Sequence[Stage]) -> Iterator[range]:
    """Yield the range of indices of each run of fused stages, and of each other stage alone."""
    for is_fused, group in groupby(range(len(stages)), lambda index: stages[index].is_fused):
        indices = list(group)
        starts = indices
        if is_fused:
            expands = [index for index in indices if stages[index].kind == "expand"]
            starts = [indices[0], *expands[MOST_EXPANDS::MOST_EXPANDS]]
        stops = [*starts[1:], indices[-1] + 1]
        yield from map(range, starts, stops)
