"""Streaming and running a row of stages."""

import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import compress, repeat
from operator import length_hint
from typing import Any

from pipekit.engine.commits import commit_along, open_stores
from pipekit.engine.compiler import Hooks, fuse, segments
from pipekit.engine.delivery import open_sink
from pipekit.engine.flow import add_steps, connect, splits
from pipekit.engine.options import Options
from pipekit.engine.progress import progress_bar
from pipekit.engine.report import Report
from pipekit.engine.run import Run
from pipekit.engine.signals import ending_on_signals
from pipekit.engine.sources import spans
from pipekit.language.write import label
from pipekit.model.errors import PipelineError, show
from pipekit.model.marks import Flow, Origin
from pipekit.model.parts import Part
from pipekit.model.stage import Stage


def check_input(stages: tuple[Stage, ...], items: Any) -> None:
    has_source = bool(stages) and stages[0].kind == "source"
    if has_source and items is not None:
        raise PipelineError(
            f"{label(stages[0])} is the source, so the pipeline takes no items"
            "\nleave out one of the two"
        )
    if not has_source and items is None:
        raise PipelineError("the pipeline has no source\npass it items, or start it with a source")
    is_many = (
        isinstance(items, Iterable) or hasattr(items, "__aiter__") or hasattr(items, "__getitem__")
    )
    if not has_source and (isinstance(items, str | bytes | dict) or not is_many):
        raise PipelineError(
            f"{show(items)} is one item\nput it in a list, or call the pipeline on it"
        )


def _flow(run: Run, stages: tuple[Stage, ...], items: Any, *, held: bool = True) -> Flow:
    given = iter(()) if items is None else spans(run, None, iter([Part(run.iterate(items))]))
    is_made_already = items is None or isinstance(items, list | tuple | range)
    return connect(run, stages, lent=not is_made_already, held=held)(given)


def stream(stages: tuple[Stage, ...], items: Any, *, verbose: bool = False) -> Iterator[Any]:
    check_input(stages, items)
    if stages and stages[-1].kind == "sink":
        raise PipelineError(f"{label(stages[-1])} is a sink, so nothing comes out\nuse .run()")
    run = Run(stages, Options(verbose=verbose, counts=False))
    is_one_loop = all(stage.is_fused for stage in stages) and len([*segments(stages)]) == 1
    if is_one_loop and not verbose:
        # With nothing to open or to trace, a record's number is all the mark that it needs.
        steps, ticks = add_steps(run, stages, intact=True), repeat(True, sys.maxsize)

        def fail(index: int, error: Exception, mark: None, item: Any, partly: bool) -> None:
            number = sys.maxsize - length_hint(ticks)
            raise run.failure(steps[index], error, (number, None, item, Origin()), item)

        flow = fuse(stages, run, Hooks(fail), marks=False).build("flow")
        return flow(compress(run.iterate(items), ticks))  # type: ignore[no-any-return]
    return _stream(run, items)


def _stream(run: Run, items: Any) -> Iterator[Any]:
    with run:
        for span in _flow(run, run.stages, items, held=False):
            for _, item in span.pairs:
                yield item


def execute(run: Run, items: Any) -> Report[Any]:
    """Run to the end, with a commit at each checkpoint that allows one, and one at the end."""
    stages = run.stages
    check_input(stages, items)
    results: list[Any] = []
    with ending_on_signals(run), run, progress_bar(run):
        open_stores(run)
        if stages and stages[-1].kind == "sink":
            flow = _flow(run, stages[:-1], items)
            drain = open_sink(run, stages[-1], intact=not splits(stages[:-1]))
        else:
            flow, drain = _flow(run, stages, items), partial(_collect, results)
            run.single_commit = "the results are handed over only at the end"
        commit_along(run, drain(flow))
    return run.report(results)


def _collect(results: list[Any], flow: Flow) -> Iterator[None]:
    for span in flow:
        results.extend(item for _, item in span.pairs)
        yield
