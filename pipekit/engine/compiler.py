"""Fusing neighbouring map, filter and expand stages into one generated function."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pipekit.engine.translate import Binder, Inliner
from pipekit.language.write import label
from pipekit.model.copies import snapshot
from pipekit.model.errors import PipelineError, show
from pipekit.model.expression import Node
from pipekit.model.stage import Stage

# Python nests at most 20 blocks, and each expand stage opens two.
MAX_EXPANDS = 6


class Watched(tuple[Any, ...]):
    """The mark of an item that is traced."""


@dataclass(frozen=True)
class Hooks:
    """What generated code reports to. A hook that is None leaves nothing in the code."""

    fail: Callable[[int, Exception, Any, Any, bool], None]
    """Gets the stage's index, the error, the mark, the stage's input, and if it had yielded."""
    watch: Callable[[int, Any, Any, Any], None] | None = None
    """Gets the stage's index, the mark, and the item before and after it."""
    tallies: Sequence[Any] | None = None
    clock: Callable[[int], object] | None = None


DROPPED = object()


class _Fuser:
    def __init__(self, stages: Sequence[Stage], setup: Binder, hooks: Hooks) -> None:
        self.stages, self.hooks = stages, hooks
        self.code = Inliner(setup)
        self.code.constants |= {"failed": self._failed, "watch": hooks.watch, "clock": hooks.clock}
        self.code.constants |= {"snapshot": snapshot, "Watched": Watched, "DROPPED": DROPPED}
        self.loops: set[str] = set()

    def _failed(self, error: Exception, variables: dict[str, Any]) -> None:
        """The line that failed tells the stage, so that nothing is noted while all goes well."""
        assert error.__traceback__
        owner = self.code.lines[error.__traceback__.tb_lineno - 1][2]
        if owner is None:
            raise error
        index, name = owner
        self.hooks.fail(index, error, variables.get("mark"), variables[name], name in self.loops)

    def body(self, start: int, last_line: str) -> None:
        """Write the stages from `start` on. Each expand stage holds the rest in its loop."""
        code = self.code
        with code.block("try:"):
            for index in range(start, len(self.stages)):
                self._enter(index)
                if self.stages[index].kind == "expand":
                    self._expand(index, last_line)
                    break
                self._apply(index)
            else:
                code.owner = None
                code.line(last_line)
        code.owner = None
        with code.block("except Exception as error:"):
            code.line("failed(error, locals())")

    def _enter(self, index: int) -> None:
        self.code.owner = None
        self._count(index, "taken")
        if self.hooks.watch:
            self.code.line(f"if watched: before_{index} = snapshot(item)")
        if self.hooks.clock:
            self.code.line(f"clock({index})")
        self.code.start_stage(index)

    def _count(self, index: int, what: str) -> None:
        if self.hooks.tallies:
            self.code.constants[f"tally_{index}"] = self.hooks.tallies[index]
            self.code.line(f"tally_{index}.{what} += 1")

    def _watch(self, index: int, after: str) -> None:
        self.code.owner = None
        if self.hooks.watch:
            self.code.line(f"if watched: watch({index}, mark, before_{index}, {after})")

    def _apply(self, index: int) -> None:
        code, stage = self.code, self.stages[index]
        if inline := stage.definition.inline:
            _, args, kwargs = code.binder.bind(stage)
            keep = inline(code, *args, **kwargs)
        elif stage.kind == "filter":
            keep = code.call(stage, "item")
            code.replace()
        else:
            code.replace(code.call(stage, "item"))
        if stage.kind == "filter":
            with code.block(f"if not {keep}:"):
                self._watch(index, "DROPPED")
                self._count(index, "dropped")
                code.line("continue")
        self._watch(index, "item")

    def _expand(self, index: int, last_line: str) -> None:
        code = self.code
        whole = code.assign("item", "whole")
        items = code.assign(f"iter({code.call(self.stages[index], 'item')})", "items")
        self.loops.add(whole)
        code.replace()
        notes_drops = self.hooks.watch or self.hooks.tallies
        if notes_drops:
            code.line(f"empty_{index} = True")
        code.owner = index, whole
        with code.block(f"for item in {items}:"):
            self._watch(index, "item")
            self._count(index, "made")
            if notes_drops:
                code.line(f"empty_{index} = False")
            self.body(index + 1, last_line)
        if notes_drops:
            with code.block(f"if empty_{index}:"):
                self._watch(index, "DROPPED")
                self._count(index, "dropped")


def fuse(
    stages: Sequence[Stage], setup: Binder, hooks: Hooks, *, marks: bool = True, owned: bool = False
) -> Inliner:
    """Write `flow`, which takes and yields pairs of mark and item, or without `marks`, items.

    Items that are `owned` have been seen by no one else, so they need no copy.
    """
    fuser = _Fuser(stages, setup, hooks)
    code = fuser.code
    code.replace(fresh=owned)
    header = "for mark, item in given:" if marks else "for item in given:"
    with code.block("def flow(given):"), code.block(header):
        if hooks.watch:
            code.line("watched = type(mark) is Watched")
        fuser.body(0, "yield mark, item" if marks else "yield item")
    return code


def segments(stages: Sequence[Stage]) -> Iterator[slice]:
    """Cut a row of stages where one function could not hold more."""
    start = expands = 0
    for index, stage in enumerate(stages):
        expands += stage.kind == "expand"
        if expands > MAX_EXPANDS:
            yield slice(start, index)
            start, expands = index, 1
    yield slice(start, len(stages))


def pieces(stages: Sequence[Stage]) -> Iterator[list[Stage]]:
    """The stages of each generated function, and each other stage by itself."""
    for is_fused, group in groupby(stages, lambda stage: stage.is_fused):
        row = list(group)
        yield from (row[cut] for cut in segments(row)) if is_fused else ([one] for one in row)


def _noting(
    stages: Sequence[Stage], setup: Binder
) -> Callable[[int, Exception, Any, Any, bool], None]:
    def fail(index: int, error: Exception, mark: Any, item: Any, partly: bool) -> None:
        setup.scrub(error)
        error.add_note(
            setup.hide(f"in stage {index + 1}, {label(stages[index])}, on {show(item, 200)}")
        )
        raise error

    return fail


def write_call(
    stages: Sequence[Stage], setup: Binder, watch: Any = None, clock: Any = None
) -> Inliner:
    """Write `call(item)`, for a pipeline of map stages."""
    for number, stage in enumerate(stages, 1):
        if stage.kind != "map":
            raise PipelineError(
                f"stage {number}, {label(stage)}, is a {stage.kind} stage, "
                "so a value has no single result\nuse .stream(items) or .run(items)"
            )
    fuser = _Fuser(stages, setup, Hooks(_noting(stages, setup), watch, None, clock))
    with fuser.code.block("def call(item):"):
        if watch:
            fuser.code.line("mark, watched = None, True")
        fuser.body(0, "return item")
    return fuser.code


def compile_call(
    stages: Sequence[Stage], setup: Binder, watch: Any = None, clock: Any = None
) -> Callable[[Any], Any]:
    return write_call(stages, setup, watch, clock).build("call")


def compile_items(
    stages: Sequence[Stage], setup: Binder
) -> Callable[[Iterable[Any]], Iterator[Any]]:
    """A function from items to items, whose errors are those of `compile_call`."""
    rows = [stages[cut] for cut in segments(stages)]
    flows = [fuse(r, setup, Hooks(_noting(r, setup)), marks=False).build("flow") for r in rows]

    def stream(items: Iterable[Any]) -> Iterator[Any]:
        for flow in flows:
            items = flow(items)
        return iter(items)

    return stream


def compile_expression(root: Node, setup: Binder) -> Callable[[Any], Any]:
    code = Inliner(setup)
    with code.block("def evaluate(item):"):
        code.start_stage(0)
        code.line(f"return {code.value(root)}")
    return code.build("evaluate")
