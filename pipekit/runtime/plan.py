"""Turning stages into operators, so that all that can be refused is, before anything is read."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any, NamedTuple

from pipekit.core.binder import Binder, Nested
from pipekit.core.errors import PipelineError, StageError
from pipekit.core.labels import label
from pipekit.core.loops import Probes, fuse, pieces
from pipekit.core.stage import Bound, Stage, leaves, walk
from pipekit.core.streaming import close_now, is_frame, make_room_for
from pipekit.core.traits import Role
from pipekit.core.waiting import iterate
from pipekit.runtime.context import Context
from pipekit.runtime.lists import ListPlan, are_pure
from pipekit.runtime.messages import INPUT, Emit, Failure, Operator, Step
from pipekit.runtime.needs import Needs
from pipekit.runtime.outbox import MOST_ITEMS
from pipekit.runtime.protocols import NO_LAYOUT, Layout, Part
from pipekit.runtime.reader import Group, Link, Ways
from pipekit.runtime.run import Run
from pipekit.runtime.segment import Joint, Segment
from pipekit.runtime.sinks import Discard, SinkWriter
from pipekit.runtime.sources import part_of, read_source
from pipekit.runtime.spellings import BySpelling
from pipekit.runtime.stream_stages import counted, stepwise, through_whole_stream
from pipekit.runtime.tables import TablePlan
from pipekit.tables.schema import follow
from pipekit.tables.stream_classes import Gatherer, first_items_taken


class Place(NamedTuple):
    """What stands before and after some stages."""

    emit: Emit
    gets_whole_records: bool = True
    may_stop: bool = False
    """A later stage may stop early, so items go on one by one, and the counts stay exact."""
    flushes_each_item: bool = False
    """An item of a source that may block goes on at once."""

    def after(self, stages: Sequence[Stage]) -> "Place":
        is_whole = self.gets_whole_records and not any(map(_splits, walk(stages, of_the_run=True)))
        return self._replace(gets_whole_records=is_whole)

    def before(self, stages: Sequence[Stage]) -> "Place":
        for stage in walk(stages, of_the_run=True):
            if stage.kind == "sink" or stage.traits.gathers:
                return self._replace(may_stop=False)
            if stage.traits.reads_ahead and self.flushes_each_item:
                return self._replace(flushes_each_item=False).before(stages)
            if stage.may_stop:
                return self._replace(may_stop=True)
        return self


def _splits(stage: Stage) -> bool:
    """Tell whether an item that comes out may be less or more than one that went in."""
    if stage.kind == "stream":
        return stage.whole or stage.traits.splits is not False
    return stage.kind == "expand"


def layout_after(stages: Sequence[Stage], binder: Binder, layout: Layout) -> Layout:
    """Follow a layout through some stages."""
    schema = follow(stages, binder, layout.schema).schema
    is_split = layout.is_split or any(one.kind == "expand" or one.traits.splits for one in stages)
    if schema is layout.schema and is_split == layout.is_split:
        return layout
    return replace(layout, schema=schema, is_split=is_split)


class Planner:
    """Opens a run's stages. `items` are the caller's, which the stage `INPUT` stands for."""

    def __init__(self, run: Run, items: Any = None) -> None:
        self.frame = items if is_frame(items) else None
        self.run, self.items = run, (items := None if is_frame(items) else items)
        self.reuses_items = items is not None and type(items) not in (list, tuple, range)
        self.number = run.options.first_number
        # A reject holds a record as it was read, and only a stage that mutates can change that.
        self.copies_records = bool(run.options.rejects) and (
            self.reuses_items or any(stage.mutates for stage in run.stages)
        )

    def add_step(self, stage: Stage, place: Place) -> Step:
        is_hidden = stage is INPUT or stage.traits.container
        number = None if is_hidden else self.number
        step = Step(len(self.run.steps), stage, number, place.gets_whole_records)
        self.number += not is_hidden
        self.run.steps.append(step)
        return step

    def plan(self, stages: Sequence[Stage], place: Place) -> Operator:
        """Make one operator of some stages."""
        operators, last = self.operators(stages, place)
        return in_a_row(
            [*operators, partial(last.operate, self.run, place.emit)] if last else operators
        )

    def operators(
        self, stages: Sequence[Stage], place: Place
    ) -> tuple[list[Operator], Segment | None]:
        """Give the operators of some stages, and apart from them any segment that ends them."""
        operators: list[Operator] = []
        head: Step | None = None
        steps: list[Step] = []
        for index, stage in enumerate(stages):
            step = self.add_step(stage, place)
            if not _has_own_operator(stage, self.run.options.dry_run):
                steps.append(step)
            else:
                if head or steps:
                    segment = self.segment(head, steps, place.before(stages[index:]))
                    operators.append(partial(segment.operate, self.run, place.emit))
                operator, is_head = self.open(step, place.before(stages[index + 1 :]))
                operators.append(operator)
                head, steps = step if is_head else None, []
            place = place.after([stage])
        return operators, self.segment(head, steps, place) if head or steps else None

    def segment(self, head: Step | None, steps: Sequence[Step], place: Place) -> Segment:
        groups: list[Group] = []
        joints: list[Joint] = []
        stages, start = [step.stage for step in steps], 0
        for index, step in enumerate(steps):
            if step.stage.whole or step.stage.kind == "sink":
                may_stop = step.stage.kind == "sink" or place.before(stages[start:]).may_stop
                groups.append(self.group(head, steps[start:index], may_stop))
                joints.append(self._joint(step, stages[index + 1 :]))
                head, start = step, index + 1
        groups.append(self.group(head, steps[start:], place.before(stages[start:]).may_stop))
        make_room_for(steps)
        most = 1 if place.may_stop and self.run.options.counts else MOST_ITEMS
        return Segment(groups, joints, most, place.flushes_each_item)

    def group(self, head: Step | None, steps: Sequence[Step], may_stop: bool) -> Group:
        options, stages = self.run.options, [step.stage for step in steps]
        instances = {n: self.instance(one) for n, one in enumerate(steps) if not one.stage.is_fused}
        makers = [one for one in [head and head.stage, *stages] if one and one.kind != "filter"]
        copies = any(self.reuses_items if one is INPUT else one.mutates for one in makers)
        spans_batches = any(one.kind == "stream" and one.traits.state == "call" for one in stages)
        has_tables = not (may_stop or spans_batches or options.traces)

        def ways(stages: Sequence[Stage]) -> Ways:
            links_from = cache(partial(self._links, stages, instances))
            tables = (
                TablePlan(stages, self.run.binder, instances, links_from) if has_tables else None
            )
            lists = ListPlan(stages, self.run.binder) if are_pure(stages) else None
            return Ways(links_from(0), lists, tables)

        by_spelling = BySpelling(stages, self.run.binder, ways)
        return Group(head, steps, by_spelling, self.layout_function(stages), copies, spans_batches)

    def _links(self, stages: Sequence[Stage], instances: dict[int, Any], first: int) -> list[Link]:
        """Make the links that take items through the stages from one of them on."""
        options, links = self.run.options, []
        probes = Probes(options.counts, options.traces, options.stats)
        for piece in pieces(stages[first:]):
            if (start := first + piece.start) in instances:
                links.append(stepwise(start, instances[start]))
            else:
                bound = [self.run.binder.bind(stages[first + index]) for index in piece]
                loop = fuse(bound, probes, start).build()
                links.append(_timed(loop) if options.stats else loop)
        return links

    def layout_function(self, stages: Sequence[Stage]) -> Callable[[Layout], Layout]:
        """Make the function that follows a layout. The empty one is followed once for all runs."""
        after = partial(layout_after, stages, self.run.binder)
        after_empty = cache(partial(after, NO_LAYOUT))
        if not stages:
            return lambda layout: layout
        return lambda layout: after_empty() if layout is NO_LAYOUT else after(layout)

    def _joint(self, step: Step, later: Sequence[Stage]) -> Joint:
        bound = self.run.binder.bind(step.stage)
        function = self._instance(step, bound)
        if isinstance(function, Gatherer) and later:
            function.wanted = first_items_taken(later[0])
        if step.stage.kind == "sink":
            self.run.limit_to_one_commit(step, "commits only once")
            function = partial(_into_function, function)
        else:
            self.run.limit_to_one_commit(step, "needs the whole stream")
        pipelines = _pipelines_of_its_items(bound) if step.stage.traits.gathers else []
        layout_function = self.layout_function([step.stage])
        return partial(through_whole_stream, step, function, pipelines, layout_function)

    def instance(self, step: Step, place: Place | None = None) -> Any:
        """Give the stage's function with its settings in place, or what it makes for this run."""
        return self._instance(step, self.run.binder.bind(step.stage), place)

    def _instance(self, step: Step, bound: Bound, place: Place | None = None) -> Any:
        stage, func, args, kwargs = bound
        try:
            if stage.traits.takes_run and place:
                context = Context(self.run, step, place.emit, InnerPlanner(self, place))
                return func(context, *args, **kwargs)
            if stage.definition.is_class:
                made = func(*args, **kwargs)
                if isinstance(needs := getattr(made, "needs", None), Needs):
                    self.run.needs.append((step, needs))
                return made
        except Exception as error:
            if isinstance(error, PipelineError | StageError):
                raise
            raise self.run.error(Failure(step.id, error))
        return lambda *items: func(*items, *args, **kwargs)

    def open(self, step: Step, place: Place) -> tuple[Operator, bool]:
        """Give a stage's operator, and whether that yields a source's own batches."""
        run, definition, kind = self.run, step.stage.definition, step.stage.kind
        if step.stage is INPUT and self.frame is not None:
            from pipekit.runtime.frames import parts_of_frame  # it loads Arrow's code

            return self._source(step, parts_of_frame(self.frame))
        if step.stage is INPUT:
            return self._source(step, iter([part_of(self.items, converts=run.converts)]))
        if kind == "sink" and run.options.dry_run and not definition.traits.pipelines:
            return SinkWriter(run, step, Discard()), False
        made = self.instance(step, place)
        if run.state and definition.traits.resumes:
            self._require_to_finish(step)
        if kind == "sink" and hasattr(made, "write"):
            run.join(made, step)
            run.has_small_batches |= getattr(made, "batch_size", MOST_ITEMS) < MOST_ITEMS
            if not getattr(made, "commits_often", False):
                run.limit_to_one_commit(step, "commits only once")
            return SinkWriter(run, step, made), False
        if definition.traits.takes_run and callable(made):
            return made if definition.traits.container else counted(run, step, made), False

        if definition.traits.takes_run and run.state and definition.traits.resumes is None:
            self._require_to_finish(step)

        def plain_parts() -> Iterator[Part]:
            items = iterate(made if definition.is_class else made())
            run.exits.callback(close_now, items)
            yield Part(items)

        return self._source(step, iter(made) if definition.traits.takes_run else plain_parts())

    def needs_of(self, stage: Stage) -> list[Needs]:
        return [needs for step, needs in self.run.needs if step.stage is stage]

    def _require_to_finish(self, source: Step) -> None:
        """Have the run fail if it stops before a source's end, unless its sinks only print."""

        def check() -> None:
            sink = next(filter(self._stores, walk(self.run.stages, of_the_run=True)), None)
            if sink is None:
                return
            reason = (
                "a stage such as take stopped before the last record, so the bookmark cannot "
                f"move, and the next run would give {label(sink)} the same records again\n"
                "leave that stage out; to try a run, use dry_run"
            )
            self.run.needs.append((source, Needs(must_finish=reason)))

        self.run.needs.append((source, Needs(check=check)))

    def _stores(self, stage: Stage) -> bool:
        if stage.kind != "sink" or stage.chains:
            return False
        return not any(needs.only_shows for needs in self.needs_of(stage))

    def _source(self, step: Step, parts: Iterator[Part]) -> tuple[Operator, bool]:
        return lambda nothing: read_source(self.run, step, parts, copies=self.copies_records), True


class InnerPlanner(NamedTuple):
    """Plans the pipelines within a stage. Keywords change what its `Place` says."""

    planner: Planner
    place: Place

    def __call__(self, stages: Sequence[Stage], **changes: Any) -> Operator:
        return self.planner.plan(stages, self.place._replace(**changes))

    def needs_of(self, stage: Stage) -> list[Needs]:
        """Return what any stage of the run has declared so far."""
        return self.planner.needs_of(stage)

    def layout_after(self, stages: Sequence[Stage], layout: Layout) -> Layout:
        """Follow a layout through some of the run's stages."""
        return layout_after(stages, self.planner.run.binder, layout)


def _pipelines_of_its_items(bound: Bound) -> list[Nested]:
    """Return the pipelines among a stage's settings that are given its own items."""
    settings: dict[Any, Any] = dict(enumerate(bound.args)) | bound.kwargs
    values = [settings[place] for place in bound.stage.settings_with(Role.SAME_ITEMS)]
    return [value for value in leaves(values) if isinstance(value, Nested)]


def _has_own_operator(stage: Stage, is_dry_run: bool) -> bool:
    """Tell a connector from a stage that is a function of its items, as a simple sink is."""
    func = stage.definition.func
    is_object = stage.definition.is_class and (
        hasattr(func, "write") or "__call__" not in dir(func)
    )
    is_sink_object = stage.kind == "sink" and (is_object or is_dry_run)
    return stage.traits.takes_run or stage.kind == "source" or is_sink_object


def in_a_row(operators: Sequence[Operator]) -> Operator:
    return lambda messages: reduce(lambda given, operator: operator(given), operators, messages)


def _timed(loop: Link) -> Link:
    return lambda items, reader: reader.timed(None, loop(items, reader))


def _into_function(function: Callable[..., Any], items: Iterator[Any]) -> list[Any]:
    if isinstance(result := function(items), Generator):
        deque(result, maxlen=0)  # none of its code runs until it is iterated
    return []
