"""The stage that runs other stages on workers."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import Annotated, Any

from pipekit.decorator import stage
from pipekit.engine.binding import is_async
from pipekit.engine.flow import Link, add_steps, connect, in_a_row, instance, splits
from pipekit.engine.run import Run, Step
from pipekit.engine.streams import joined, layout_after, whole
from pipekit.engine.translate import Inliner
from pipekit.language.write import label
from pipekit.model.marks import Flow, Span
from pipekit.model.stage import Chain, Kind, Stage, variables_of, walk
from pipekit.stages.scaling.chunks import Chunk
from pipekit.stages.scaling.pools import Pool, pool_for
from pipekit.stages.scaling.window import Window
from pipekit.stages.scaling.worker import Task
from pipekit.stages.settings import between


def _can_be_shared(chain: Chain) -> Chain:
    for one in chain:
        if one.kind == "sink":
            raise ValueError(
                f"{label(one)} is a sink, which commits in one place\nput it after parallel(...)"
            )
        if one.whole and (one is not chain[-1] or not hasattr(one.definition.func, "partial")):
            raise ValueError(
                f"{label(one)} needs the whole stream, and each worker sees only a part\n"
                "put it after parallel(...); only aggregate or fold can end a parallel pipeline"
            )
        reason = getattr(one.definition.func, "why_not_in_parts", None) if one.whole else None
        if reason and (why := reason(*one.args, **dict(one.kwargs))):
            raise ValueError(f"{label(one)} cannot be shared among workers\n{why}")
    return chain


def _known(executor: Any) -> Any:
    is_named = isinstance(executor, str) and (
        executor in ("processes", "threads", "dask") or "://" in executor
    )
    if not is_named and not isinstance(executor, Executor):
        raise ValueError(
            'it is "processes", "threads", "dask", a scheduler\'s address or an Executor'
        )
    return executor


def _kind(pipeline: Chain, *settings: Any, **named: Any) -> Kind:
    kinds = {one.kind for one in pipeline}
    if "source" in kinds:
        return "source"
    return "map" if kinds <= {"map"} else "stream"


def _on_one_value(code: Inliner, pipeline: Chain, *settings: Any, **named: Any) -> None:
    """A single value gains nothing from workers."""
    for one in pipeline:
        if one.definition.takes_run:
            _on_one_value(code, *one.args, **dict(one.kwargs))
        else:
            code.replace(code.call(one, "item"))


def _window(run: Run, stages: list[Stage], pool: Pool, *, intact: bool, ordered: bool) -> Window:
    upstream = list(run.steps)
    steps = add_steps(run, stages, intact=intact)
    for one in stages:  # so that a variable that is not set fails here, and the rest travel
        run.bind(one)
        for name in variables_of(one):
            run.environment(name)
    reduces = stages[-1].whole
    may_stop = run.options.counts and any(
        s.kind == "stream" and not s.definition.takes_run and s is not stages[-1]
        for s in walk(run.stages)
    )
    options = replace(run.options, state=None, commit_every=None, dry_run=False)
    colour = bool(run.tracer and run.tracer.colour)
    task = Task(
        tuple(stages),
        options,
        run.variables,
        run.secrets,
        colour,
        reduces,
        may_stop,
        4 * pool.chunk_seconds,
        run.wait,
    )
    window = Window(steps, task, pool, ordered=ordered or reduces)
    if may_stop and not reduces:
        window.ledger.count_only_what_is_used(upstream)
    return window


def _mapping(window: Window) -> Link:
    run, stages = window.run, window.task.stages
    return lambda flow: (
        Span(layout_after(run, stages, span.layout), window.through(span.pairs)) for span in flow
    )


def _reducing(window: Window, files: Iterator[Stage] | None) -> Link:
    """Workers reduce their chunks, or their files, and the results are combined here."""
    run, step = window.run, window.steps[-1]
    reducer: Any = instance(step)
    run.single_commit = f"{step.label} needs the whole stream"

    def link(flow: Flow) -> Flow:
        layout, pairs = joined(step, flow, [])
        chunks = map(Chunk, files) if files else window.chunks(pairs)

        def results(nothing: Iterator[Any]) -> Iterator[Any]:
            partials = (partial for partial in window.partials(chunks) if partial is not None)
            return reducer.finish(reduce(reducer.combine, partials, reducer.partial(())))  # type: ignore[no-any-return]

        yield from whole(step, results, iter([Span(layout, ())]))

    return link


def _files(run: Run, chain: Chain) -> Iterator[Stage] | None:
    """The pieces of the source, if workers can read them and send back only totals."""
    source = chain[0]
    is_simple = chain[-1].whole and all(one.is_fused for one in chain[1:-1])
    if not (source.definition.split and is_simple) or run.tracer:
        return None
    _, args, kwargs = run.bind(source)
    pieces = source.definition.split(run, *args, **kwargs)
    if pieces is None:
        return None
    return (replace(source, args=args, kwargs=tuple(kwargs.items())) for args, kwargs in pieces)


@stage(kind=_kind, takes_run=True, pipelines=("pipeline",), inline=_on_one_value, effects=True)
def parallel(
    step: Step,
    pipeline: Annotated[Any, _can_be_shared],
    workers: Annotated[int | None, between(1, 10_000)] = None,
    executor: Annotated[Any, _known] = "processes",
    *,
    ordered: bool = True,
) -> Link:
    """Run stages on several workers, with the same results, order, errors and counts.

    `executor` is "processes", "threads", "dask", a Dask scheduler's address or an Executor.
    `ordered=False` yields results as they come.

    >>> list(parallel(strip | uppercase, executor="threads").stream([" a", "b "]))
    ['A', 'B']
    """
    run, intact = step.run, step.intact
    step.stand_aside()
    waits = executor == "processes" and any(is_async(one.definition.func) for one in walk(pipeline))
    pool = pool_for("threads" if waits else executor, workers)
    run.exits.push(pool.exits)
    if pipeline and (files := _files(run, pipeline)):
        return _reducing(_window(run, list(pipeline), pool, intact=intact, ordered=True), files)
    links = []
    for is_shared, group in groupby(pipeline, lambda one: one.is_fused or one.whole):
        stages = list(group)
        if is_shared:
            window = _window(run, stages, pool, intact=intact, ordered=ordered)
            links.append(_reducing(window, None) if stages[-1].whole else _mapping(window))
        else:  # a source, or a stage such as `take` or `throttle`, which holds for the whole run
            links.append(connect(run, stages, intact=intact))
        intact = intact and not splits(stages)
    return in_a_row(links)
