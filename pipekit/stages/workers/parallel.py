"""The stage that runs other stages on workers: `parallel`.

The workers get either items, or pieces of the source to read by themselves. They send back either
their results, or a partial result of a last stage such as `aggregate`.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from itertools import groupby
from typing import Annotated, Any, NamedTuple

from pipekit.core.annotations import between
from pipekit.core.decorator import stage
from pipekit.core.functions import is_async
from pipekit.core.labels import label
from pipekit.core.stage import Chain, Stage, walk
from pipekit.core.trace import wants_colour
from pipekit.core.traits import Kind
from pipekit.runtime.context import Context
from pipekit.runtime.messages import Batch, Message, Operator, Rendered, end_of
from pipekit.runtime.options import Options
from pipekit.runtime.plan import Outlet, Planner, Surroundings, in_a_row
from pipekit.runtime.protocols import Layout, Part, Pieces
from pipekit.runtime.sources import blaming, numbered
from pipekit.runtime.stream_stages import WholeStream
from pipekit.stages.workers.chunks import Chunk
from pipekit.stages.workers.pools import Pool, pool_for
from pipekit.stages.workers.window import Window
from pipekit.stages.workers.worker import Task
from pipekit.tables.stream_classes import Reducer

SourcePieces = Iterable[tuple[tuple[Any, ...], dict[str, Any]]]
"""The arguments and the keywords with which a source reads each of its pieces."""
_PATIENCE = 4
"""A worker gives the rest of a chunk back when it has taken so many times the intended time."""


class _Outcome(NamedTuple):
    """What has come of one chunk."""

    messages: Iterator[Message]
    partial: Any = None
    """The partial result, if the last stage reduces."""


def _check_pipeline(stages: Chain) -> Chain:
    for number, one in enumerate(stages, 1):
        if one.kind == "sink":
            raise ValueError(
                f"{label(one)} is a sink, which commits in one place\nput it after parallel(...)"
            )
        if not one.whole:
            continue
        if number < len(stages) or not one.definition.is_subclass(Reducer):
            raise ValueError(
                f"{label(one)} needs the whole stream, and each worker sees only a part\n"
                "put it after parallel(...); only aggregate or fold can end a parallel pipeline"
            )
        reducer: Any = one.definition.func
        reason = one.ask(reducer.why_not_in_parts)
        if reason:
            raise ValueError(f"{label(one)} cannot be shared among workers\n{reason}")
    return stages


def _check_executor(executor: Any) -> Any:
    is_named = isinstance(executor, str) and executor in ("processes", "threads", "dask")
    is_address = isinstance(executor, str) and "://" in executor
    if not (is_named or is_address or isinstance(executor, Executor)):
        raise ValueError(
            'it is "processes", "threads", "dask", a scheduler\'s address or an Executor'
        )
    return executor


def _kind(pipeline: Chain, *settings: Any, **named: Any) -> Kind:
    kinds = {one.kind for one in pipeline}
    if "source" in kinds:
        return "source"
    return "map" if kinds <= {"map"} else "stream"


def _window(
    planner: Planner, stages: list[Stage], around: Surroundings, pool: Pool, *, ordered: bool
) -> Window:
    """Add some stages to the run as steps, and make the window that sends them to the workers."""
    run = planner.run
    steps = []
    for index, one in enumerate(stages):
        steps.append(planner.add_step(one, around.after(stages[:index])))
        run.binder.bind(one)  # so that a variable that is not set fails here, and the rest travel
    task = Task(
        steps=steps,
        options=_options_for_workers(run.options),
        variables=run.binder.variables,
        secrets=run.binder.secrets,
        field_names=run.binder.field_names,
        converts=run.converts,
        missing_fields=run.missing_fields,
        may_stop=around.may_stop,
        most_seconds=_PATIENCE * pool.chunk_seconds,
    )
    return Window(run, task, pool, around.emit, ordered=ordered)


def _options_for_workers(options: Options) -> Options:
    """Return the options without those that only the main process acts on."""
    colour = options.traces and wants_colour()
    options = replace(
        options, params=None, state=None, commit_every=None, dry_run=False, colour=colour
    )
    if options.listener:  # it stays here, and the workers need to know only that there is one
        options = replace(options, listener=id)
    return options


# Workers that get items


def _plan_on_items(
    planner: Planner, pipeline: Chain, pool: Pool, outer: Surroundings, *, ordered: bool
) -> list[Operator]:
    """Plan an operator for each row of stages that workers can share, and for each between them."""
    operators = []
    start = 0
    for is_shared, group in groupby(pipeline, lambda one: one.is_fused or one.whole):
        stages = list(group)
        stop = start + len(stages)
        around = outer.after(pipeline[:start]).before(pipeline[stop:])
        start = stop
        if not is_shared:  # a source, or a stage such as `take`, which holds for the whole run
            operators.append(planner.plan(stages, around))
        elif stages[-1].whole:
            window = _window(planner, stages, around._replace(may_stop=False), pool, ordered=True)
            operators.append(_reducing(planner, window, around))
        else:
            window = _window(planner, stages, around, pool, ordered=ordered)
            operators.append(_mapping(planner, window))
    return operators


def _mapping(planner: Planner, window: Window) -> Operator:
    """Make the operator that sends items to the workers, and hands on their results."""
    binder = planner.run.binder
    layout_after = planner.layout_function([step.stage for step in window.steps])

    def operator(messages: Iterator[Message]) -> Iterator[Message]:
        input_layout = None
        output_layout = Layout()
        for chunk, result in window.results(window.chunks(messages)):
            for message in window.messages(chunk, result):
                if type(message) is not Batch:
                    yield message
                    continue
                if message.layout is not input_layout:
                    input_layout = message.layout
                    output_layout = layout_after(input_layout)
                    binder.hide_fields(output_layout.schema.secrets)
                yield message._replace(layout=output_layout)

    return operator


def _outcomes_of_items(
    window: Window, messages: Iterator[Message], whole: WholeStream
) -> Iterator[_Outcome]:
    """Have the workers reduce the items. `whole` notes the layouts, and keeps the checkpoints."""

    def passing() -> Iterator[Message]:
        for message in messages:
            is_kept = whole.keeps(message)
            if type(message) is Batch or not is_kept:
                yield message

    for chunk, result in window.results(window.chunks(passing())):
        yield _Outcome(window.messages(chunk, result), result.partial)


# Workers that read the source


def _pieces(
    context: Context, stages: Chain, pool: Pool, around: Surroundings
) -> SourcePieces | None:
    """Return the pieces of the source, if workers can read them and send back little enough."""
    source = stages[0]
    options = context.options
    reduces = stages[-1].whole
    middle = stages[1:-1] if reduces else stages[1:]
    if not source.traits.split or not all(one.is_fused for one in middle) or options.traces:
        return None
    if not reduces and (pool.shares_memory or around.may_stop or options.commit_every):
        return None
    bound = context.plan.planner.run.binder.bind(source)
    pieces: SourcePieces | None = source.traits.split(context, *bound.args, **bound.kwargs)
    if reduces or isinstance(pieces, Pieces):
        return pieces
    return None


def _chunks_of_pieces(
    window: Window, pieces: SourcePieces, outlet: Outlet | None
) -> Iterator[Chunk]:
    """Yield a chunk for each piece. An error waits its turn, behind the earlier pieces."""
    source = window.steps[0]
    try:
        for args, kwargs in blaming(window.run, source, pieces):
            if isinstance(pieces, Pieces):
                window.choose_spellings(pieces.schema)
            piece = replace(source.stage, args=args, kwargs=tuple(kwargs.items()))
            renderer = outlet.renderer() if outlet else None
            yield Chunk(source=piece, renderer=renderer)
    except Exception as error:
        yield Chunk(is_barrier=True, error=error)


def _outcomes_of_pieces(
    window: Window, pieces: SourcePieces, outlet: Outlet | None = None
) -> Iterator[_Outcome]:
    """Have the workers read the pieces. The last outcome has only the end of the source."""
    records_read = 0
    for chunk, result in window.results(_chunks_of_pieces(window, pieces, outlet)):
        yield _Outcome(window.messages(chunk, result, records_read), result.partial)
        records_read += result.records_read
        if chunk.source and isinstance(pieces, Pieces):
            pieces.took(chunk.source.args[0], result.seconds / window.task.most_seconds)
    end = end_of(window.steps[0], records_read)
    yield _Outcome(iter([end]))


def _reading(
    context: Context, window: Window, pieces: SourcePieces, outlet: Outlet | None
) -> Operator:
    """Make the operator whose workers read pieces, and render their results if the sink allows."""

    def operator(nothing: Iterator[Message]) -> Iterator[Message]:
        has_rendered = False
        for outcome in _outcomes_of_pieces(window, pieces, outlet):
            for message in outcome.messages:
                if not has_rendered and type(message) is Batch and type(message.items) is Rendered:
                    has_rendered = True
                    context.note_path("workers render the output for the sink")
                yield message

    return operator


# Workers that reduce


def _reducing(
    planner: Planner, window: Window, around: Surroundings, pieces: SourcePieces | None = None
) -> Operator:
    """Make the operator whose workers reduce the items, or else the pieces of the source.

    Their partial results are combined and finished here.
    """
    run = planner.run
    step = window.steps[-1]
    reducer = planner.instance(step)
    layout_after = planner.layout_function([step.stage])
    run.limit_to_one_commit(step, "needs the whole stream")

    def operator(messages: Iterator[Message]) -> Iterator[Message]:
        whole = WholeStream(run, step)
        total = reducer.partial(())
        if pieces is None:
            outcomes = _outcomes_of_items(window, messages, whole)
        else:
            outcomes = _outcomes_of_pieces(window, pieces)

        for outcome in outcomes:
            for message in outcome.messages:  # rejects, counts and notes do not wait for the end
                if type(message) is not Batch and not whole.keeps(message):
                    yield message
            if outcome.partial is not None:
                with window.blaming():
                    total = reducer.combine(total, outcome.partial)

        output = blaming(run, step, reducer.finish(total))
        part = Part(output, layout_after(whole.input_layout))
        yield from numbered(run, step, [part], maker=label(step.stage))
        yield from whole.release(layout_after)

    # The output is lazy, as a source's is. A segment with no stages reads it into batches.
    into_batches = planner.operator_of(planner.segment(step, [], around), around)
    return in_a_row([operator, into_batches])


@stage(
    kind=_kind,
    takes_run=True,
    container=True,
    plans_upstream=True,
    pipelines=("pipeline",),
    effects=True,
    mutates=False,
    may_stop=False,
    reads_ahead=True,
    splits=False,
    resumes=False,
)
def parallel(
    context: Context,
    pipeline: Annotated[Any, _check_pipeline],
    workers: Annotated[int | None, between(1, 10_000)] = None,
    executor: Annotated[Any, _check_executor] = "processes",
    *,
    ordered: bool = True,
) -> Operator:
    """Run stages on several workers, with the same results, order, errors and counts.

    `executor` is "processes", "threads", "dask", a Dask scheduler's address or an Executor.
    `workers` is how many work at once. With `ordered=False`, results come as they are ready.

    >>> list(parallel(strip | uppercase, executor="threads").stream([" a", "b "]))
    ['A', 'B']
    """
    planner = context.plan.planner
    upstream = context.plan.around.upstream
    outer = context.plan.around._replace(flushes_each_item=False, upstream=())
    has_async_stages = any(is_async(one.definition.func) for one in walk(pipeline))
    if executor == "processes" and has_async_stages:
        executor = "threads"
    pool = pool_for(executor, workers)
    planner.run.exits.push(pool.exits)

    # Other executors may be on machines that lack the files, unless the user says that they read.
    with_source = Chain((*upstream, *pipeline)) if executor == "processes" else pipeline
    pieces = _pieces(context, with_source, pool, outer) if pipeline else None
    if pieces is not None:
        window = _window(planner, list(with_source), outer, pool, ordered=True)
        context.note_path("workers parse the input")
        if pipeline[-1].whole:
            return _reducing(planner, window, outer, pieces)
        return _reading(context, window, pieces, outer.outlet)

    operators = []
    if upstream:
        operators.append(planner.plan(upstream, outer.before(pipeline)))
        outer = outer.after(upstream)
    operators += _plan_on_items(planner, pipeline, pool, outer, ordered=ordered)
    return in_a_row(operators)
