"""The stage that runs other stages on workers."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from itertools import groupby
from typing import Annotated, Any

from pipekit.core.annotations import between
from pipekit.core.decorator import stage
from pipekit.core.functions import is_async
from pipekit.core.labels import label
from pipekit.core.stage import Chain, Stage, walk
from pipekit.core.trace import wants_colour
from pipekit.core.traits import Kind
from pipekit.runtime.context import Context
from pipekit.runtime.messages import Batch, Message, Operator, Rendered, end_of
from pipekit.runtime.plan import Outlet, Place, Planner, in_a_row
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


def _can_be_shared(stages: Chain) -> Chain:
    for number, one in enumerate(stages, 1):
        if one.kind == "sink":
            raise ValueError(
                f"{label(one)} is a sink, which commits in one place\nput it after parallel(...)"
            )
        if one.whole and (number < len(stages) or not one.definition.is_subclass(Reducer)):
            raise ValueError(
                f"{label(one)} needs the whole stream, and each worker sees only a part\n"
                "put it after parallel(...); only aggregate or fold can end a parallel pipeline"
            )
        reducer: Any = one.definition.func
        if one.whole and (why := one.ask(reducer.why_not_in_parts)):
            raise ValueError(f"{label(one)} cannot be shared among workers\n{why}")
    return stages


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


def _window(
    planner: Planner, stages: list[Stage], place: Place, pool: Pool, ordered: bool
) -> Window:
    run = planner.run
    steps = []
    for index, one in enumerate(stages):
        steps.append(planner.add_step(one, place.after(stages[:index])))
        run.binder.bind(one)  # so that a variable that is not set fails here, and the rest travel
    colour = run.options.traces and wants_colour()
    options = replace(
        run.options, params=None, state=None, commit_every=None, dry_run=False, colour=colour
    )
    if options.listener:  # it stays here, and the workers need to know only that there is one
        options = replace(options, listener=id)
    task = Task(
        steps=steps,
        options=options,
        variables=run.binder.variables,
        secrets=run.binder.secrets,
        field_names=run.binder.field_names,
        converts=run.converts,
        missing_fields=run.missing_fields,
        may_stop=place.may_stop,
        most_seconds=4 * pool.chunk_seconds,
    )
    reduces = stages[-1].whole
    return Window(run, task, pool, place.emit, ordered=ordered or reduces)


def _mapping(planner: Planner, window: Window) -> Operator:
    layout_after = planner.layout_function([step.stage for step in window.steps])

    def operator(messages: Iterator[Message]) -> Iterator[Message]:
        given, layout = None, Layout()
        for chunk, result in window.results(window.chunks(messages)):
            for message in window.messages(chunk, result):
                if type(message) is Batch and message.layout is not given:
                    given, layout = message.layout, layout_after(message.layout)
                    planner.run.binder.secret_fields |= layout.schema.secrets
                yield message._replace(layout=layout) if type(message) is Batch else message

    return operator


def _reducing(
    planner: Planner, window: Window, place: Place, pieces: SourcePieces | None = None
) -> Operator:
    """Workers reduce their chunks or their pieces, and the results are combined here."""
    run, step = planner.run, window.steps[-1]
    reducer, layout_after = planner.instance(step), planner.layout_function([step.stage])
    run.limit_to_one_commit(step, "needs the whole stream")

    def reduced(messages: Iterator[Message]) -> Iterator[Message]:
        whole, total = WholeStream(run, step), reducer.partial(())
        others = (one for one in messages if not whole.keeps(one) or type(one) is Batch)
        results = (
            (window.messages(chunk, result), result.partial)
            for chunk, result in window.results(window.chunks(others))
        )
        for given, partial_result in (
            results if pieces is None else _read_by_workers(window, pieces)
        ):
            yield from (one for one in given if type(one) is not Batch and not whole.keeps(one))
            with window.blaming(Chunk()):
                total = total if partial_result is None else reducer.combine(total, partial_result)
        part = Part(blaming(run, step, reducer.finish(total)), layout_after(whole.input_layout))
        yield from numbered(run, step, [part], maker=label(step.stage))
        yield from whole.release(layout_after)

    return in_a_row([reduced, planner.operator_of(planner.segment(step, [], place), place)])


def _pieces(context: Context, stages: Chain, pool: Pool, place: Place) -> SourcePieces | None:
    """Give the pieces of the source, if workers can read them and what they send back is small."""
    source, options, reduces = stages[0], context.options, stages[-1].whole
    is_simple = all(one.is_fused for one in stages[1 : len(stages) - reduces])
    if not (source.traits.split and is_simple) or options.traces:
        return None
    if not reduces and (pool.shares_memory or place.may_stop or options.commit_every):
        return None
    _, _, args, kwargs = context.plan.planner.run.binder.bind(source)
    pieces: SourcePieces | None = source.traits.split(context, *args, **kwargs)
    if reduces or isinstance(pieces, Pieces):
        return pieces
    return None


def _read_by_workers(
    window: Window, pieces: SourcePieces, outlet: Outlet | None = None
) -> Iterator[tuple[Iterator[Message], Any]]:
    """Yield the messages that come of each piece of the source, with any partial result."""
    source, read = window.steps[0], 0

    def chunks() -> Iterator[Chunk]:
        try:
            for args, kwargs in blaming(window.run, source, pieces):
                if isinstance(pieces, Pieces):
                    window.choose_spellings(pieces.schema)
                piece = replace(source.stage, args=args, kwargs=tuple(kwargs.items()))
                yield Chunk(source=piece, renderer=outlet.renderer() if outlet else None)
        except Exception as error:
            yield Chunk(is_barrier=True, error=error)

    for chunk, result in window.results(chunks()):
        yield window.messages(chunk, result, read), result.partial
        read += result.read
        if chunk.source and isinstance(pieces, Pieces):
            pieces.took(chunk.source.args[0], result.seconds / window.task.most_seconds)
    yield iter([end_of(source, read)]), None


def _reading(
    context: Context, window: Window, pieces: SourcePieces, outlet: Outlet | None
) -> Operator:
    """Workers read the pieces, and render their results if the sink that follows lets them."""

    def operator(nothing: Iterator[Message]) -> Iterator[Message]:
        has_rendered = False
        for messages, _ in _read_by_workers(window, pieces, outlet):
            for message in messages:
                if not has_rendered and type(message) is Batch and type(message.items) is Rendered:
                    has_rendered = True
                    context.note_path("workers render the output for the sink")
                yield message

    return operator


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
    pipeline: Annotated[Any, _can_be_shared],
    workers: Annotated[int | None, between(1, 10_000)] = None,
    executor: Annotated[Any, _known] = "processes",
    *,
    ordered: bool = True,
) -> Operator:
    """Run stages on several workers, with the same results, order, errors and counts.

    `executor` is "processes", "threads", "dask", a Dask scheduler's address or an Executor.
    `ordered=False` yields results as they come.

    >>> list(parallel(strip | uppercase, executor="threads").stream([" a", "b "]))
    ['A', 'B']
    """
    planner = context.plan.planner
    upstream = context.plan.place.upstream
    outer = context.plan.place._replace(flushes_each_item=False, upstream=())
    waits = executor == "processes" and any(is_async(one.definition.func) for one in walk(pipeline))
    pool = pool_for("threads" if waits else executor, workers)
    planner.run.exits.push(pool.exits)
    # Other executors may be on machines that lack the files, unless the user says that they read.
    reads_upstream = executor == "processes" and not pool.shares_memory
    shared = Chain((*upstream, *pipeline)) if reads_upstream else pipeline
    if pipeline and (pieces := _pieces(context, shared, pool, outer)) is not None:
        window = _window(planner, [*shared], outer, pool, True)
        context.note_path("workers parse the input")
        if pipeline[-1].whole:
            return _reducing(planner, window, outer, pieces)
        return _reading(context, window, pieces, outer.outlet)
    operators, done = [], 0
    if upstream:
        operators.append(planner.plan(upstream, outer.before(pipeline)))
        outer = outer.after(upstream)
    for is_shared, group in groupby(pipeline, lambda one: one.is_fused or one.whole):
        stages = list(group)
        place = outer.after(pipeline[:done]).before(pipeline[done + len(stages) :])
        done += len(stages)
        if not is_shared:  # a source, or a stage such as `take`, which holds for the whole run
            operators.append(planner.plan(stages, place))
        elif stages[-1].whole:
            window = _window(planner, stages, place._replace(may_stop=False), pool, ordered)
            operators.append(_reducing(planner, window, place))
        else:
            operators.append(_mapping(planner, _window(planner, stages, place, pool, ordered)))
    return in_a_row(operators)
