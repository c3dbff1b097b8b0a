"""Fusing neighbouring map, filter and expand stages into one generated loop."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from pipekit.core.copier import copied, has_users_code
from pipekit.core.definition import Bound, Stage
from pipekit.core.nodes import Node
from pipekit.expressions.inliner import Inliner
from pipekit.tables.table import Table

MAX_EXPANDS = 6  # Python nests at most 20 blocks, and each expand stage opens two
MOST_AT_ONCE = 50_000


class _Dropped(Enum):
    DROPPED = "dropped"

    def __repr__(self) -> str:
        return self.value


DROPPED = _Dropped.DROPPED
"""Stands in a trace for the output of a stage that has dropped its item."""

Loop = Callable[[Iterable[Any], Any], Iterator[Any]]
"""Takes items and an observer, which it tells what happens to them.

It calls `observer.fail(index, error, item, partly)` when a stage raises. `partly` says that the
stage had already yielded some pieces of the item.
"""


class Probes(NamedTuple):
    """What else a loop tells its observer. A probe that is off leaves nothing in the code."""

    counts: bool = False
    """It adds to `dropped[index]` and, for an expand stage, to `made[index]`."""
    traces: bool = False
    """If `is_traced()`, it calls `before = mark(item)`, and then `watch(index, before, after)`."""
    times: bool = False
    """It calls `clock(index)` as each stage starts."""


class _Fuser:
    def __init__(self, stages: Sequence[Bound], probes: Probes, first: int = 0) -> None:
        self.stages, self.probes = dict(enumerate(stages, first)), probes
        self.code = Inliner()
        self.code.constants |= {"failure": self._failure, "DROPPED": DROPPED}
        self.loops: set[str] = set()

    def _failure(self, error: Exception, variables: dict[str, Any]) -> tuple[Any, ...]:
        """Tell the stage and its input by the line that failed."""
        assert error.__traceback__
        owner = self.code.lines[error.__traceback__.tb_lineno - 1][2]
        if owner is None:
            raise error
        index, name = owner
        return index, error, variables[name], name in self.loops

    def body(self, indices: list[int], last_line: str) -> None:
        """Write some stages. Each expand stage holds the rest in its loop."""
        code = self.code
        with code.block("try:"):
            for place, index in enumerate(indices):
                self._enter(index)
                if self.stages[index].stage.kind == "expand":
                    self._expand(index, indices[place + 1 :], last_line)
                    break
                self._apply(index)
            else:
                code.owner = None
                code.line(last_line)
        code.owner = None
        with code.block("except Exception as error:"):
            code.line("observer.fail(*failure(error, locals()))")

    def _enter(self, index: int) -> None:
        self.code.owner = None
        if self.probes.traces:
            self.code.line(f"if traced: before_{index} = observer.mark(item)")
        if self.probes.times:
            self.code.line(f"observer.clock({index})")
        self.code.start_stage(index)

    def _report(self, index: int, after: str, counter: str | None = None) -> None:
        self.code.owner = None
        if self.probes.counts and counter:
            self.code.line(f"{counter}[{index}] += 1")
        if self.probes.traces:
            self.code.line(f"if traced: observer.watch({index}, before_{index}, {after})")

    def _apply(self, index: int) -> None:
        code, bound = self.code, self.stages[index]
        if operations := bound.stage.definition.operations:
            keep = code.perform(operations(*bound.args, **bound.kwargs))
        elif bound.stage.kind == "filter":
            keep = code.result(bound, "item")
            code.replace()
        else:
            code.replace(code.result(bound, "item"))
        if bound.stage.kind == "filter":
            with code.block(f"if not {keep}:"):
                self._report(index, "DROPPED", "dropped")
                code.line("continue")
        self._report(index, "item")

    def _expand(self, index: int, rest: list[int], last_line: str) -> None:
        code = self.code
        whole = code.assign("item", "whole")
        items = code.assign(f"iter({code.call(self.stages[index], 'item')})", "items")
        self.loops.add(whole)
        code.replace()
        notes_drops = self.probes.traces or self.probes.counts
        if notes_drops:
            code.line(f"empty_{index} = True")
        code.owner = index, whole
        with code.block(f"for item in {items}:"):
            self._report(index, "item", "made")
            if notes_drops:
                code.line(f"empty_{index} = False")
            self.body(rest, last_line)
        if notes_drops:
            with code.block(f"if empty_{index}:"):
                self._report(index, "DROPPED", "dropped")


def fuse(stages: Sequence[Bound], probes: Probes, first: int = 0) -> Inliner:
    """Write a `Loop` over some stages. It knows them by their index, which starts at `first`."""
    fuser = _Fuser(stages, probes, first)
    code = fuser.code
    with code.block("def loop(given, observer):"):
        if probes.counts:
            code.line("dropped, made = observer.dropped, observer.made")
        with code.block("for item in given:"):
            if probes.traces:
                code.line("traced = observer.is_traced()")
            fuser.body(list(fuser.stages), "yield item")
    return code


def compile_batch(stages: Sequence[Bound], first: int = 0) -> Callable[..., Any]:
    """Make a function that passes a whole list through some stages, or raises.

    It takes the items, their indices, and the counts `dropped` and `made`, which it adds to. It
    returns the results and their indices, unless expand stages make too many to hold.
    """
    fuser = _Fuser(stages, Probes(counts=True), first)
    code = fuser.code
    code.constants["observer"] = _Noting(lambda *failure: None)
    with code.block("def batch(given, indices, dropped, made):"):
        code.line("results, kept = [], []")
        with code.block("for item, index in zip(given, indices):"):
            fuser.body(list(fuser.stages), "results.append(item); kept.append(index)")
            if fuser.loops:
                code.line(f"if len(results) > {MOST_AT_ONCE}: raise OverflowError")
        code.line("return results, kept")
    return code.build()


def pieces(stages: Sequence[Stage]) -> Iterator[range]:
    """Give the indices of the stages in each loop, and of each other stage by itself."""
    for is_fused, group in groupby(range(len(stages)), lambda index: stages[index].is_fused):
        indices = list(group)
        expands = [index for index in indices if stages[index].kind == "expand"]
        starts = [indices[0], *expands[MAX_EXPANDS::MAX_EXPANDS]] if is_fused else indices
        yield from map(range, starts, [*starts[1:], indices[-1] + 1])


class _Noting(NamedTuple):
    """An observer that lets an exception pass as it is, with a note."""

    add_note: Callable[[int, Exception, Any], None]

    def fail(self, index: int, error: Exception, item: Any, partly: bool) -> None:
        self.add_note(index, error, item)
        raise error


def compile_call(stages: Sequence[Bound], add_note: Callable[..., None]) -> Callable[[Any], Any]:
    """Make a function of one value from map stages."""
    fuser = _Fuser(stages, Probes())
    fuser.code.constants["observer"] = _Noting(add_note)
    with fuser.code.block("def call(item):"):
        fuser.body(list(fuser.stages), "return item")
    return fuser.code.build()


def compile_lazily(
    given: Sequence[Stage], binder: Any, *, shares_sources: bool = False
) -> Callable[[Iterable[Any]], Iterable[Any]]:
    """Make a function from items to results, whose errors are those of `compile_call`.

    What the user's code hands on is copied before anything keeps it. With `shares_sources`, a
    `lookup` reads its source once for all calls.
    """
    stages, add_note = binder.bind_all(given), partial(binder.add_note, given)
    copies = any(map(has_users_code, given))
    links: list[tuple[Callable[[Iterable[Any]], Iterable[Any]], bool]] = []
    for piece in pieces([bound.stage for bound in stages]):
        first = stages[piece.start].stage
        if first.kind == "map" and first.definition.takes_run:
            from pipekit.runtime.inner_run import through_own_run

            links.append((partial(through_own_run, first, binder), True))
        elif first.is_fused:
            loop = fuse(stages[piece.start : piece.stop], Probes(), piece.start).build()
            links.append((partial(loop, observer=_Noting(add_note)), False))
        elif shares_sources and hasattr(given[piece.start].definition.func, "is_stateless"):
            _, make, args, kwargs = binder.bind(given[piece.start])
            links.append((make(*args, **kwargs), True))
        else:
            links.append((partial(_through_stream, stages[piece.start]), True))

    def stream(items: Iterable[Any]) -> Iterable[Any]:
        may_refill = copies or not (shares_sources or hasattr(items, "__len__"))
        for link, keeps_items in links:
            items = link(copied(items) if keeps_items and may_refill else items)
        return copied(items) if may_refill else items

    return stream


def _through_stream(bound: Bound, items: Iterable[Any]) -> Any:
    return rows_of(bound.func(iter(items), *bound.args, **bound.kwargs))


def rows_of(items: Iterable[Any]) -> Iterator[Any]:
    """Yield items, with the rows of each table in its place."""
    for item in items:
        yield from item if type(item) is Table else [item]


def compile_expression(root: Node) -> Callable[[Any], Any]:
    code = Inliner()
    with code.block("def evaluate(item):"):
        code.start_stage(0)
        code.line(f"return {code.value(root)}")
    return code.build()
