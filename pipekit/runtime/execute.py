"""Starting a run or a stream: where `Pipeline.run` and `Pipeline.stream` lead."""

import sys
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from itertools import compress, repeat
from operator import length_hint
from typing import Any, NamedTuple

from pipekit.core.definition import Stage
from pipekit.core.errors import PipelineError, show, to_stderr
from pipekit.core.labels import label
from pipekit.core.waiting import iterate
from pipekit.runtime.loop import Loop
from pipekit.runtime.messages import INPUT, Batch, Failure, Origin
from pipekit.runtime.needs import Needs, check_needs
from pipekit.runtime.options import Options, StreamOptions
from pipekit.runtime.plan import Place, Planner, in_a_row
from pipekit.runtime.progress import progress_bar
from pipekit.runtime.rejects import RejectsFile
from pipekit.runtime.report import Report
from pipekit.runtime.run import Run
from pipekit.runtime.segment import Segment
from pipekit.runtime.signals import ending_on_signals
from pipekit.runtime.sources import part_of, read_source
from pipekit.runtime.spellings import needs_evidence
from pipekit.runtime.state import FileState
from pipekit.tables.arrow import is_frame

Cache = dict[Any, Any]
"""A pipeline's place for what was generated for it, and can serve again."""

_FOR_RUNS = Options(progress=True)
_FOR_STREAMS = Options(counts=False)


def _check_input(stages: tuple[Stage, ...], items: Any) -> None:
    has_source = bool(stages) and stages[0].kind == "source"
    if has_source and items is not None:
        raise PipelineError(
            f"{label(stages[0])} is the source, so the pipeline takes no items"
            "\nleave out one of the two"
        )
    if not has_source and items is None:
        raise PipelineError("the pipeline has no source\npass it items, or start it with a source")
    if type(items).__name__ == "LazyFrame":
        raise PipelineError("a LazyFrame has no rows yet\ncall .collect() on it first")
    is_many = any(
        map(hasattr, repeat(items), ("__iter__", "__aiter__", "__getitem__", "__arrow_c_stream__"))
    )
    if not has_source and (isinstance(items, str | bytes | dict) or not is_many):
        raise PipelineError(
            f"{show(items)} is one item\nput it in a list, or call the pipeline on it"
        )


def new_run(stages: tuple[Stage, ...], given: Mapping[str, Any], *, verbose: Any) -> Run:
    if not given:
        return Run(stages, _FOR_RUNS.tracing(verbose))
    return Run(stages, Options.checked({"progress": True, **given}, verbose=verbose))


def execute(run: Run, items: Any, cache: Cache | None = None) -> Report[Any]:
    """Run to the end, and commit."""
    _check_input(run.stages, items)
    options, loop = run.options, Loop(run)
    has_stores = options.rejects or options.state or options.dry_run or options.commit_every
    if not has_stores and (segment := _fused_segment(run, items, cache)):
        with ending_on_signals(run, ["SIGINT"]), progress_bar(run):  # nothing needs a rollback
            part = part_of(items, converts=segment.groups[0].ways.converts)
            messages = read_source(run, run.steps[0], iter([part]), copies=False)
            loop.consume(segment.operate(run, loop.handle, messages))
        return run.totals.report(loop.results)
    with ending_on_signals(run), run, progress_bar(run):
        _open_stores(run)
        operator = Planner(run, items).plan(_with_input(run, items), Place(loop.handle))
        if not run.stages or run.stages[-1].kind != "sink":
            reason = "the results are handed over only at the end"
            run.needs.append((run.steps[0], Needs(one_commit=reason)))
        _check_needs(run)
        loop.consume(operator(iter(())))
    guarded = sum(getattr(transaction, "guarded", 0) for _, transaction in run.transactions)
    report = run.totals.report(loop.results, guarded)
    if options.stats:
        from pipekit.runtime.paths import paths_of

        report.paths.extend([*run.paths, *paths_of(run.stages, run.binder, traces=options.traces)])
    return report


def _with_input(run: Run, items: Any) -> tuple[Stage, ...]:
    return run.stages if items is None else (INPUT, *run.stages)


def _check_needs(run: Run) -> None:
    declared = [(label(step.stage), needs) for step, needs in run.needs]
    if check_needs(declared, run.options) and run.rejects:
        run.rejects.outlast_source()


def _open_stores(run: Run) -> None:
    """Join the state and the rejects to the run."""
    options = run.options
    if options.state and "://" in options.state:
        from pipekit.runtime.database_state import DatabaseState

        run.state = run.join(DatabaseState(run, options.state))
    elif options.state:
        run.state = run.join(FileState(options.state, only_reads=options.dry_run))
    if options.rejects and not options.dry_run:
        run.rejects = run.join(RejectsFile(options.rejects, append=bool(options.state)))


def _fused_segment(run: Run, items: Any, cache: Cache | None) -> Segment | None:
    """Plan a pipeline of only map, filter and expand stages, or take its plan from the cache."""
    key = run.options.traces, run.options.stats, run.options.counts, type(items)
    cache = cache if run.is_reusable else None
    if cache and key in cache:
        segment, run.steps[:] = cache[key]
        return segment  # type: ignore[no-any-return]
    if is_frame(items) or not all(stage.is_fused for stage in run.stages):
        return None
    planner = Planner(run, items)
    _, segment = planner.operators(_with_input(run, items), Place(print))
    planner.items = None  # the segment keeps its planner, and outlives this run in the cache
    if cache is not None and not run.binder.variables:
        cache[key] = segment, run.steps
    return segment


def stream(
    stages: tuple[Stage, ...], items: Any, cache: Cache, given: Mapping[str, Any], *, verbose: Any
) -> Iterator[Any]:
    _check_input(stages, items)
    if stages and stages[-1].kind == "sink":
        raise PipelineError(f"{label(stages[-1])} is a sink, so nothing comes out\nuse .run()")
    if unknown := given and given.keys() - StreamOptions.__annotations__.keys():
        raise PipelineError(f"stream has no option {min(unknown)}\nuse .run()")
    options = (
        replace(Options.checked(dict(given), verbose=False), counts=False)
        if given
        else _FOR_STREAMS
    )
    run = Run(stages, options.tracing(verbose))
    segment = None if run.options.traces else _fused_segment(run, items, cache)
    if segment and len((ways := segment.groups[0].ways).plain.links) == 1:
        ticks = repeat(True, sys.maxsize)
        evidence = (
            part_of(items, converts=True).layout.evidence
            if ways.converts and type(items) in (list, tuple)
            else None
        )
        loop: Any = (ways(evidence, to_stderr) if evidence else ways.plain).links[0]
        return run.once_sure(loop(compress(iterate(items), ticks), _Numbering(run, ticks)))  # type: ignore[return-value]
    return results_of(Run(stages, run.options), items)


class _Numbering(NamedTuple):
    """Observes a bare loop. Each item uses up one of the `ticks`, which so count the records."""

    run: Run
    ticks: Iterator[bool]

    def fail(self, index: int, error: Exception, item: Any, partly: bool) -> None:
        place = sys.maxsize - length_hint(self.ticks) - 1
        raise self.run.error(Failure(index + 1, error, item, Origin(), place))


def results_of(run: Run, items: Any) -> Iterator[Any]:
    """Yield the results of a run with no sink, each as it is asked for."""
    with run:
        planner, place = Planner(run, items), Place(Loop(run).handle, flushes_each_item=True)
        operators, last = planner.operators(_with_input(run, items), place)
        _check_needs(run)
        last = last or planner.segment(None, [], place)
        yield from run.once_sure(last.items(run, place.emit, in_a_row(operators)(iter(()))))


def batches_of(stages: tuple[Stage, ...], outer: Any = None) -> Generator[Batch, None, None]:
    """Read a source and its stages in a run of their own, for the run of the binder `outer`."""
    with Run(stages, _FOR_STREAMS) as run:
        if hasattr(outer, "no_evidence"):
            run.binder.no_evidence = outer.no_evidence
            run.converts |= needs_evidence(outer.stages)
        loop = Loop(run)
        for message in Planner(run).plan(stages, Place(loop.handle))(iter(())):
            if type(message) is Batch:
                yield message
            else:
                loop.handle(message)
        run.check_absences()
