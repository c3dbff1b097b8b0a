"""Starting a run or a stream: where `Pipeline.run` and `Pipeline.stream` lead."""

import signal
from collections.abc import Generator, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from pipekit.core.binder import Binder
from pipekit.core.errors import PipelineError, to_stderr
from pipekit.core.pipeline import Pipeline
from pipekit.core.stage import Stage
from pipekit.core.streaming import Stream, check_input, is_frame, needs_planner
from pipekit.runtime.loop import Loop
from pipekit.runtime.messages import INPUT, Batch, Step, emit_nothing
from pipekit.runtime.needs import Needs, check_needs
from pipekit.runtime.options import Options, StreamOptions
from pipekit.runtime.plan import Planner, Surroundings, in_a_row
from pipekit.runtime.progress import progress_bar
from pipekit.runtime.rejects import RejectsFile
from pipekit.runtime.report import Report
from pipekit.runtime.run import Run
from pipekit.runtime.segment import Segment
from pipekit.runtime.signals import EndingOnSignals
from pipekit.runtime.sources import part_of, read_source, with_secret_names
from pipekit.runtime.spellings import BySpelling, needs_sample
from pipekit.runtime.state import FileState
from pipekit.tables.schema import NO_SCHEMA, follow

Cache = dict[Any, Any]
"""A pipeline's place for what was generated for it, and can serve again."""

_FOR_RUNS = Options(progress=True)
_FOR_STREAMS = Options(counts=False)


class _CachedPlan(NamedTuple):
    """The plan of a pipeline that is one segment, with the steps that it refers to."""

    segment: Segment
    steps: list[Step]


def new_run(stages: tuple[Stage, ...], given: Mapping[str, Any], *, verbose: Any) -> Run:
    """Make a run with the options that a user has given."""
    if not given:
        return Run(stages, _FOR_RUNS.tracing(verbose))
    return Run(stages, Options.checked({"progress": True, **given}, verbose=verbose))


def reporting_failure(given: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Have an error in getting a run ready go into its report, if the options ask for one."""
    if not given.get("report"):
        return nullcontext()
    from pipekit.runtime.report_file import reporting_errors

    return reporting_errors(str(given["report"]), is_dry_run=bool(given.get("dry_run")))


def run_pipeline(pipeline: Pipeline[Any, Any], items: Any, given: Mapping[str, Any]) -> Report[Any]:
    """Do the work of `Pipeline.run`."""
    with reporting_failure(given):
        run = new_run(pipeline.stages, given, verbose=pipeline.verbose)
    return execute(run, items, pipeline.cache)


def execute(run: Run, items: Any, cache: Cache | None = None) -> Report[Any]:
    """Run to the end, commit, and write the report if one is wanted."""
    if not run.options.report:
        return _execute(run, items, cache)
    from pipekit.runtime.report_file import reported

    return reported(run, partial(_execute, run, items, cache))


def _execute(run: Run, items: Any, cache: Cache | None) -> Report[Any]:
    check_input(run.stages, items)
    options = run.options
    if not (options.rejects or options.state or options.dry_run or options.commit_every):
        segment = _fused_segment(run, items, cache)
        if segment:
            return _execute_segment(run, segment, items)
    return _execute_planned(run, items)


def _execute_segment(run: Run, segment: Segment, items: Any) -> Report[Any]:
    """Run stages that open nothing and store nothing, so that nothing needs a rollback."""
    loop = Loop(run)
    with EndingOnSignals(run, [signal.SIGINT]), progress_bar(run):
        part = part_of(items, converts=segment.groups[0].ways.converts)
        messages = read_source(run, run.steps[0], iter([part]), copies=False)
        try:
            loop.consume(segment.operate(run, loop.handle, messages))
        finally:
            run.binder.end()
    return run.totals.report(loop.results)


def _execute_planned(run: Run, items: Any) -> Report[Any]:
    loop = Loop(run)
    with EndingOnSignals(run), run, progress_bar(run):
        _open_stores(run)
        operator = Planner(run, items).plan(_with_input(run, items), Surroundings(loop.handle))
        if not run.stages or run.stages[-1].kind != "sink":
            reason = "the results are handed over only at the end"
            run.declare(run.steps[0], Needs(one_commit=reason))
        _check_needs(run)
        loop.consume(operator(iter(())))
    guarded = sum(getattr(transaction, "guarded", 0) for _, transaction in run.transactions)
    report = run.totals.report(loop.results, guarded)
    if run.options.stats:
        from pipekit.runtime.paths import paths_of

        report.paths.extend(run.paths)
        report.paths.extend(paths_of(run.stages, run.binder, traces=run.options.traces))
    return report


def _with_input(run: Run, items: Any) -> tuple[Stage, ...]:
    if items is None:
        return run.stages
    return (INPUT, *run.stages)


def _check_needs(run: Run) -> None:
    declared = [(step.stage, needs) for step, needs in run.needs]
    uses_up_input = check_needs(declared, run.options)
    if uses_up_input and run.rejects:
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
    if not run.is_reusable:
        cache = None
    if cache and key in cache:
        cached: _CachedPlan = cache[key]
        run.steps.extend(cached.steps)
        return cached.segment
    if is_frame(items) or not all(stage.is_fused for stage in run.stages):
        return None
    planner = Planner(run, items)
    segment = planner.operators(_with_input(run, items), Surroundings(emit_nothing)).last
    planner.items = None  # the segment keeps its planner, and outlives this run in the cache
    if segment and cache is not None and run.binder.can_serve_again:
        cache[key] = _CachedPlan(segment, run.steps)
    return segment


def run_for_stream(pipeline: Pipeline[Any, Any], given: Mapping[str, Any]) -> Run:
    """Make the run of a stream, with the options that a user has given."""
    options = _FOR_STREAMS
    if given:
        unknown = given.keys() - StreamOptions.__annotations__.keys()
        if unknown:
            raise PipelineError(f"stream has no option {min(unknown)}\nuse .run()")
        options = replace(Options.checked(dict(given), verbose=False), counts=False)
    return Run(pipeline.stages, options.tracing(pipeline.verbose))


def stream_pipeline(
    pipeline: Pipeline[Any, Any], items: Any, given: Mapping[str, Any]
) -> Iterator[Any]:
    """Give the results of a pipeline that has no sink, each as it is asked for."""
    run = run_for_stream(pipeline, given)
    if run.options.traces or is_frame(items):
        return results_of(run, items)
    direct = _direct_stream(run, pipeline.cache)
    if direct is None:
        return results_of(run, items)
    schema = NO_SCHEMA
    if type(items) in (list, tuple):
        layout = part_of(items, converts=direct.converts).layout
        schema = with_secret_names(layout, items).schema
    if schema is not NO_SCHEMA:
        direct.binder.hide_fields(follow(run.stages, direct.binder, schema).schema.secrets)
    stream = direct(schema, to_stderr)
    return iter(run.once_sure(stream(items)))


def _direct_stream(run: Run, cache: Cache) -> BySpelling[Stream] | None:
    """Compile stages that need no messages, or take them from the cache."""
    if run.is_reusable and _direct_stream in cache:
        return cache[_direct_stream]  # type: ignore[no-any-return]
    is_one_loop = all(stage.is_fused for stage in run.stages)
    if any(map(needs_planner, run.stages)) or (run.converts and not is_one_loop):
        return None
    direct = BySpelling(run.stages, run.binder, partial(Stream, binder=run.binder))
    run.binder.hide_fields(follow(run.stages, run.binder, NO_SCHEMA).schema.secrets)
    if run.is_reusable and run.binder.can_serve_again:
        cache[_direct_stream] = direct
    return direct


def results_of(run: Run, items: Any) -> Iterator[Any]:
    """Yield the results of a run with no sink, each as it is asked for."""
    with run:
        planner = Planner(run, items)
        around = Surroundings(Loop(run).handle, flushes_each_item=True)
        operators, last = planner.operators(_with_input(run, items), around)
        _check_needs(run)
        last = last or planner.segment(None, [], around)
        messages = in_a_row(operators)(iter(()))
        yield from run.once_sure(last.items(run, around.emit, messages))


def batches_of(stages: tuple[Stage, ...], outer: Binder) -> Generator[Batch, None, None]:
    """Read a source and its stages in a run of their own, for the run of the binder `outer`."""
    with Run(stages, _FOR_STREAMS) as run:
        if outer.unknown_spelling:
            run.binder.unknown_spelling = outer.unknown_spelling
            run.converts |= needs_sample(outer.stages)
        loop = Loop(run)
        operator = Planner(run).plan(stages, Surroundings(loop.handle))
        for message in operator(iter(())):
            if type(message) is Batch:
                outer.hide_fields(run.binder.secret_fields)
                yield message
            else:
                loop.handle(message)
        run.check_missing_fields()
