"""Starting a run or a stream: where `Pipeline.run` and `Pipeline.stream` lead."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.errors import PipelineError, to_stderr
from pipekit.core.labels import label
from pipekit.core.pipeline import Pipeline
from pipekit.core.stage import Stage
from pipekit.core.streaming import Stream, check_input, is_frame, needs_planner
from pipekit.runtime.loop import Loop
from pipekit.runtime.messages import INPUT, Batch
from pipekit.runtime.needs import Needs, check_needs
from pipekit.runtime.options import Options, StreamOptions
from pipekit.runtime.plan import Place, Planner, in_a_row
from pipekit.runtime.progress import progress_bar
from pipekit.runtime.rejects import RejectsFile
from pipekit.runtime.report import Report
from pipekit.runtime.run import Run
from pipekit.runtime.segment import Segment
from pipekit.runtime.signals import ending_on_signals
from pipekit.runtime.sources import part_of, read_source, with_secret_names
from pipekit.runtime.spellings import BySpelling, needs_sample
from pipekit.runtime.state import FileState
from pipekit.tables.schema import NO_SCHEMA, follow

Cache = dict[Any, Any]
"""A pipeline's place for what was generated for it, and can serve again."""

_FOR_RUNS = Options(progress=True)
_FOR_STREAMS = Options(counts=False)


def new_run(stages: tuple[Stage, ...], given: Mapping[str, Any], *, verbose: Any) -> Run:
    if not given:
        return Run(stages, _FOR_RUNS.tracing(verbose))
    return Run(stages, Options.checked({"progress": True, **given}, verbose=verbose))


def run_pipeline(pipeline: Pipeline[Any, Any], items: Any, given: Mapping[str, Any]) -> Report[Any]:
    return execute(new_run(pipeline.stages, given, verbose=pipeline.verbose), items, pipeline.cache)


def execute(run: Run, items: Any, cache: Cache | None = None) -> Report[Any]:
    """Run to the end, and commit."""
    check_input(run.stages, items)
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


def stream_pipeline(
    pipeline: Pipeline[Any, Any], items: Any, given: Mapping[str, Any]
) -> Iterator[Any]:
    """Give the results of a pipeline that has no sink, each as it is asked for."""
    options = _FOR_STREAMS
    if given:
        if unknown := given.keys() - StreamOptions.__annotations__.keys():
            raise PipelineError(f"stream has no option {min(unknown)}\nuse .run()")
        options = replace(Options.checked(dict(given), verbose=False), counts=False)
    run = Run(pipeline.stages, options.tracing(pipeline.verbose))
    direct = None if run.options.traces or is_frame(items) else _direct_stream(run, pipeline.cache)
    if direct is None:
        return results_of(run, items)
    schema = NO_SCHEMA
    if type(items) in (list, tuple):
        layout = part_of(items, converts=direct.converts).layout
        schema = with_secret_names(layout, items).schema
    if schema is not NO_SCHEMA:
        direct.binder.secret_fields |= follow(run.stages, direct.binder, schema).schema.secrets
    return iter(run.once_sure(direct(schema, to_stderr)(items)))


def _direct_stream(run: Run, cache: Cache) -> BySpelling[Stream] | None:
    """Compile stages that need no messages, or take them from the cache."""
    if run.is_reusable and _direct_stream in cache:
        return cache[_direct_stream]  # type: ignore[no-any-return]
    is_one_loop = all(stage.is_fused for stage in run.stages)
    if any(map(needs_planner, run.stages)) or (run.converts and not is_one_loop):
        return None
    direct = BySpelling(run.stages, run.binder, partial(Stream, binder=run.binder))
    run.binder.secret_fields |= follow(run.stages, run.binder, NO_SCHEMA).schema.secrets
    if run.is_reusable and not run.binder.variables:
        cache[_direct_stream] = direct
    return direct


def results_of(run: Run, items: Any) -> Iterator[Any]:
    """Yield the results of a run with no sink, each as it is asked for."""
    with run:
        planner, place = Planner(run, items), Place(Loop(run).handle, flushes_each_item=True)
        operators, last = planner.operators(_with_input(run, items), place)
        _check_needs(run)
        last = last or planner.segment(None, [], place)
        yield from run.once_sure(last.items(run, place.emit, in_a_row(operators)(iter(()))))


def batches_of(stages: tuple[Stage, ...], outer: Binder) -> Generator[Batch, None, None]:
    """Read a source and its stages in a run of their own, for the run of the binder `outer`."""
    with Run(stages, _FOR_STREAMS) as run:
        if outer.unknown_spelling:
            run.binder.unknown_spelling = outer.unknown_spelling
            run.converts |= needs_sample(outer.stages)
        loop = Loop(run)
        for message in Planner(run).plan(stages, Place(loop.handle))(iter(())):
            if type(message) is Batch:
                outer.secret_fields |= run.binder.secret_fields
                yield message
            else:
                loop.handle(message)
        run.check_absences()
