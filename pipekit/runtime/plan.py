"""Turning stages into operators, so that all that can be refused is, before anything is read."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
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
from pipekit.runtime.lists import ListPlan, can_take_lists
from pipekit.runtime.messages import INPUT, Emit, Failure, Message, Operator, Step
from pipekit.runtime.needs import Needs
from pipekit.runtime.outbox import MOST_ITEMS
from pipekit.runtime.protocols import NO_LAYOUT, Layout, Part
from pipekit.runtime.reader import Group, Link, Reader, Ways
from pipekit.runtime.run import Run
from pipekit.runtime.segment import Joint, Segment
from pipekit.runtime.sinks import Discard, SinkWriter
from pipekit.runtime.sources import part_of, read_source
from pipekit.runtime.spellings import BySpelling
from pipekit.runtime.stream_stages import between_commits, counted, stepwise, through_whole_stream
from pipekit.runtime.stretches import Loop, can_be_a_stretch, list_loop
from pipekit.runtime.tables import TablePlan
from pipekit.tables.schema import follow
from pipekit.tables.stream_classes import Gatherer, first_items_taken


class Surroundings(NamedTuple):
    """What the planner must know of the stages before and after those that it plans."""

    emit: Emit
    gets_whole_records: bool = True
    """Each item that arrives is all that became of one source record."""
    may_stop: bool = False
    """A later stage may stop early, so items go on one by one, and the counts stay exact."""
    flushes_each_item: bool = False
    """An item of a source that may block goes on at once."""
    upstream: tuple[Stage, ...] = ()
    """The source and the pure stages before a stage that `plans_upstream`, which are left to it."""
    outlet: "Outlet | None" = None
    """The way to the sink, if that is the very next stage."""

    def after(self, stages: Sequence[Stage]) -> "Surroundings":
        """Return the surroundings of what comes after some stages that stand here."""
        if any(map(_splits, walk(stages, of_the_run=True))):
            return self._replace(gets_whole_records=False)
        return self

    def before(self, stages: Sequence[Stage]) -> "Surroundings":
        """Return the surroundings of what comes before some stages that stand here."""
        around = self
        for stage in walk(stages, of_the_run=True):
            if stage.kind == "sink" or stage.traits.gathers:
                return around._replace(may_stop=False)
            if stage.traits.reads_ahead:
                around = around._replace(flushes_each_item=False)
            if stage.may_stop:
                return around._replace(may_stop=True)
        return around


class Outlet:
    """Lets a stage ask the sink that follows it, which is opened later, for its renderer."""

    writer: SinkWriter | None = None

    def renderer(self) -> Any:
        return self.writer.renderer() if self.writer else None


class Opened(NamedTuple):
    """The operator of one stage."""

    operator: Operator
    is_source: bool = False
    """It yields a source's own batches, which the next group must read and count."""


class Planned(NamedTuple):
    """The operators of some stages, and apart from them any segment that comes last."""

    operators: list[Operator]
    last: Segment | None


class Planner:
    """Opens the stages of a run, and joins them into operators.

    A connector gets an operator of its own. The stages between two connectors become one
    `Segment`. `items` are the caller's, which the stage `INPUT` stands for.
    """

    def __init__(self, run: Run, items: Any = None) -> None:
        self.run = run
        self.items = items
        self._next_number = run.options.first_number
        self._reuses_items = _may_reuse_items(items)
        # A reject holds a record as it was read, and only a stage that mutates can change that.
        self._copies_records = False
        if run.options.rejects:
            self._copies_records = self._reuses_items or any(one.mutates for one in run.stages)

    def plan(self, stages: Sequence[Stage], around: Surroundings) -> Operator:
        """Make one operator of some stages."""
        operators, last = self.operators(stages, around)
        if last:
            operators.append(self.operator_of(last, around))
        return in_a_row(operators)

    def operators(self, stages: Sequence[Stage], around: Surroundings) -> Planned:
        """Plan some stages, for a caller that runs their last segment in its own way."""
        operators: list[Operator] = []
        head: Step | None = None
        steps: list[Step] = []
        upstream = _left_to_next(stages)
        stages = stages[len(upstream) :]
        outlet = Outlet()
        for index, stage in enumerate(stages):
            step = self.add_step(stage, around)
            if _has_own_operator(stage, is_dry_run=self.run.options.dry_run):
                if head or steps:
                    segment = self.segment(head, steps, around.before(stages[index:]))
                    operators.append(self.operator_of(segment, around))
                later = stages[index + 1 :]
                feeds_sink = len(later) == 1 and later[0].kind == "sink"
                own = around._replace(upstream=upstream, outlet=outlet if feeds_sink else None)
                opened = self.open(step, own.before(later))
                if isinstance(opened.operator, SinkWriter):
                    outlet.writer = opened.operator
                operators.append(opened.operator)
                head = step if opened.is_source else None
                steps = []
            else:
                steps.append(step)
            around = around.after([*upstream, stage])
            upstream = ()
        if head or steps:
            return Planned(operators, self.segment(head, steps, around))
        return Planned(operators, None)

    def operator_of(self, segment: Segment, around: Surroundings) -> Operator:
        """Make the operator that runs a segment in this run."""
        return partial(segment.operate, self.run, around.emit)

    def add_step(self, stage: Stage, around: Surroundings) -> Step:
        """Add a stage to the run's steps, with the next number unless users never see it."""
        number = None
        if stage is not INPUT and not stage.traits.container:
            number = self._next_number
            self._next_number += 1
        step = Step(len(self.run.steps), stage, number, around.gets_whole_records)
        self.run.steps.append(step)
        return step

    # Stages that are functions of their items.

    def segment(self, head: Step | None, steps: Sequence[Step], around: Surroundings) -> Segment:
        """Plan some steps as groups, with a joint for each step that needs the whole stream."""
        stages = [step.stage for step in steps]
        groups: list[Group] = []
        joints: list[Joint] = []
        start = 0
        for index, step in enumerate(steps):
            is_sink = step.stage.kind == "sink"
            if is_sink or step.stage.whole:
                may_stop = is_sink or around.before(stages[start:]).may_stop
                groups.append(self._group(head, steps[start:index], may_stop=may_stop))
                joints.append(self._joint(step, later=stages[index + 1 :]))
                head = step
                start = index + 1
        may_stop = around.before(stages[start:]).may_stop
        groups.append(self._group(head, steps[start:], may_stop=may_stop))
        make_room_for(steps)
        most = MOST_ITEMS
        if around.may_stop and self.run.options.counts:
            most = 1
        return Segment(groups, joints, most=most, flushes_each_item=around.flushes_each_item)

    def _group(self, head: Step | None, steps: Sequence[Step], *, may_stop: bool) -> Group:
        stages = [step.stage for step in steps]
        instances = {
            index: self.instance(step)
            for index, step in enumerate(steps)
            if not step.stage.is_fused
        }
        spans_batches = any(one.kind == "stream" and one.traits.state == "call" for one in stages)
        takes_tables = not (may_stop or spans_batches or self.run.options.traces)
        copies = any(self._may_change_its_output(step.stage) for step in [head, *steps] if step)
        make_ways = partial(
            self._ways, instances=instances, takes_tables=takes_tables, copies=copies
        )
        return Group(
            head=head,
            steps=steps,
            ways=BySpelling(stages, self.run.binder, make_ways),
            layout_after=self.layout_function(stages),
            copies=copies,
            spans_batches=spans_batches,
        )

    def _may_change_its_output(self, stage: Stage) -> bool:
        """Tell whether a stage may change an item that it has handed on."""
        if stage is INPUT:
            return self._reuses_items
        return stage.kind != "filter" and stage.mutates

    def _ways(
        self,
        stages: Sequence[Stage],
        *,
        instances: Mapping[int, Any],
        takes_tables: bool,
        copies: bool,
    ) -> Ways:
        links_from = cache(partial(self._links, stages, instances))
        lists = None
        if can_take_lists(stages):
            lists = ListPlan(stages, self.run.binder, instances)
        if not takes_tables:
            return Ways(links_from(0), links_from, lists, own_lists=None, tables=None)
        probes = Probes(counts=True, times=self.run.options.stats)
        own_lists = None
        if lists is None and can_be_a_stretch(stages):
            own_lists = cache(partial(self._list_loop, stages, probes, copies=copies))
        tables = TablePlan(stages, self.run.binder, instances, probes)
        return Ways(links_from(0), links_from, lists, own_lists, tables)

    def _list_loop(self, stages: Sequence[Stage], probes: Probes, *, copies: bool) -> Loop:
        bound = [self.run.binder.bind(stage) for stage in stages]
        return list_loop(bound, probes, copies=copies)

    def _links(
        self, stages: Sequence[Stage], instances: Mapping[int, Any], first: int
    ) -> list[Link]:
        """Make the links that take items through the stages, from the one at `first` on."""
        options = self.run.options
        probes = Probes(options.counts, options.traces, options.stats)
        links = []
        for piece in pieces(stages[first:]):
            start = first + piece.start
            if start in instances:
                links.append(stepwise(start, instances[start]))
                continue
            bound = [self.run.binder.bind(stages[first + index]) for index in piece]
            loop = fuse(bound, probes, start).build()
            if options.stats:
                loop = _with_own_clock(loop)
            links.append(loop)
        return links

    def layout_function(self, stages: Sequence[Stage]) -> Callable[[Layout], Layout]:
        """Make the function that follows a layout through some stages."""
        if not stages:
            return lambda layout: layout
        after = partial(layout_after, stages, self.run.binder)
        # It saves each run of a cached plan a walk through the stages.
        after_empty = cache(partial(after, NO_LAYOUT))

        def follow_layout(layout: Layout) -> Layout:
            if layout is NO_LAYOUT:
                return after_empty()
            return after(layout)

        return follow_layout

    def _joint(self, step: Step, later: Sequence[Stage]) -> Joint:
        bound = self.run.binder.bind(step.stage)
        function = self._instance(step, bound)
        if isinstance(function, Gatherer) and later:
            function.wanted = first_items_taken(later[0])
        layout_function = self.layout_function([step.stage])
        if step.stage.kind == "sink":
            self.run.limit_to_one_commit(step, "commits only once")
            function = partial(_call_sink_function, function)
        elif step.stage.traits.restarts and self.run.options.commit_every:
            return partial(between_commits, step, function, layout_function)
        else:
            self.run.limit_to_one_commit(step, "needs the whole stream")
        pipelines = []
        if step.stage.traits.gathers:
            pipelines = _pipelines_of_its_items(bound)
        return partial(through_whole_stream, step, function, pipelines, layout_function)

    def instance(self, step: Step, around: Surroundings | None = None) -> Any:
        """Give the stage's function with its settings in place, or what it makes for this run."""
        return self._instance(step, self.run.binder.bind(step.stage), around)

    def _instance(self, step: Step, bound: Bound, around: Surroundings | None = None) -> Any:
        stage, func, args, kwargs = bound
        try:
            if stage.traits.takes_run and around:
                context = Context(self.run, step, around.emit, InnerPlanner(self, around))
                return func(context, *args, **kwargs)
            if stage.definition.is_class:
                instance = func(*args, **kwargs)
                needs = getattr(instance, "needs", None)
                if isinstance(needs, Needs):
                    self.run.declare(step, needs)
                return instance
        except (PipelineError, StageError):
            raise
        except Exception as error:
            raise self.run.error(Failure(step.id, error))
        return lambda *items: func(*items, *args, **kwargs)

    # Connectors, and other stages that have an operator of their own.

    def open(self, step: Step, around: Surroundings) -> Opened:
        """Open a stage that has an operator of its own."""
        stage = step.stage
        traits = stage.traits
        if stage is INPUT:
            return self._open_source(step, self._parts_of_input())
        if stage.kind == "sink" and self.run.options.dry_run and not traits.pipelines:
            return Opened(SinkWriter(self.run, step, Discard()))

        instance = self.instance(step, around)
        if traits.resumes:
            self._require_to_finish(step)
        if stage.kind == "sink" and hasattr(instance, "write"):
            return self._open_sink(step, instance)
        if not traits.takes_run:
            return self._open_source(step, self._parts_of_plain_source(stage, instance))
        if not callable(instance):
            if traits.resumes is None:
                self._require_to_finish(step)
            return self._open_source(step, iter(instance))
        if traits.container:
            return Opened(instance)
        return Opened(counted(self.run, step, instance))

    def _open_sink(self, step: Step, sink: Any) -> Opened:
        self.run.join(sink, step)
        writer = SinkWriter(self.run, step, sink)
        if writer.setting("batch_size") < MOST_ITEMS:
            self.run.has_small_batches = True
        if not writer.setting("commits_often"):
            self.run.limit_to_one_commit(step, "commits only once")
        return Opened(writer)

    def _open_source(self, step: Step, parts: Iterator[Part]) -> Opened:
        def read(nothing: Iterator[Message]) -> Iterator[Message]:
            return read_source(self.run, step, parts, copies=self._copies_records)

        return Opened(read, is_source=True)

    def _parts_of_input(self) -> Iterator[Part]:
        if is_frame(self.items):
            from pipekit.runtime.frames import parts_from_arrow  # it loads Arrow's code

            return parts_from_arrow(self.items)
        return iter([part_of(self.items, converts=self.run.converts)])

    def _parts_of_plain_source(self, stage: Stage, instance: Any) -> Iterator[Part]:
        """Yield the items of a source that knows nothing of parts, as one part."""
        iterable = instance if stage.definition.is_class else instance()
        items = iterate(iterable)
        self.run.exits.callback(close_now, items)
        yield Part(items)

    def _require_to_finish(self, source: Step) -> None:
        """Have a run that keeps state fail if it stores records, but stops before a source ends."""
        if not self.run.state:
            return

        def check() -> None:
            sinks = self.run.storing_sinks()
            if not sinks:
                return
            sink = label(sinks[0].stage)
            reason = (
                "a stage such as take stopped before the last record, so the bookmark cannot "
                f"move, and the next run would give {sink} the same records again\n"
                "leave that stage out; to try a run, use dry_run"
            )
            self.run.declare(source, Needs(must_finish=reason))

        self.run.declare(source, Needs(check=check))  # the sinks have not been opened yet


class InnerPlanner(NamedTuple):
    """Plans the pipelines within a stage, which has it as `context.plan`."""

    planner: Planner
    around: Surroundings

    def __call__(self, stages: Sequence[Stage], **changes: Any) -> Operator:
        """Make one operator of some stages. The keywords change fields of their `Surroundings`."""
        return self.planner.plan(stages, self.around._replace(**changes))

    def needs_of(self, stage: Stage) -> list[Needs]:
        """Return what a stage of the run has declared so far."""
        return self.planner.run.needs_of(stage)

    def layout_after(self, stages: Sequence[Stage], layout: Layout) -> Layout:
        """Follow a layout through some of the run's stages."""
        return layout_after(stages, self.planner.run.binder, layout)


def layout_after(stages: Sequence[Stage], binder: Binder, layout: Layout) -> Layout:
    """Follow a layout through some stages."""
    schema = follow(stages, binder, layout.schema).schema
    is_split = layout.is_split or any(one.kind == "expand" or one.traits.splits for one in stages)
    if schema is layout.schema and is_split == layout.is_split:
        return layout
    return replace(layout, schema=schema, is_split=is_split)


def in_a_row(operators: Sequence[Operator]) -> Operator:
    """Make an operator that passes messages through each of some operators in turn."""

    def operate(messages: Iterator[Message]) -> Iterator[Message]:
        for operator in operators:
            messages = operator(messages)
        return messages

    return operate


def _left_to_next(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """Return a source that splits and the pure stages after it, if the next stage plans those."""
    if not (stages and stages[0].traits.split):
        return ()
    for index, stage in enumerate(stages[1:], 1):
        if stage.traits.plans_upstream:
            return tuple(stages[:index])
        if not (stage.is_fused and stage.is_pure):
            break
    return ()


def _splits(stage: Stage) -> bool:
    """Tell whether an item that comes out may be less or more than one that went in."""
    if stage.kind == "stream":
        return stage.whole or stage.traits.splits is not False
    return stage.kind == "expand"


def _may_reuse_items(items: Any) -> bool:
    """Tell whether the caller's items may be one object, which is filled again for each."""
    if items is None or type(items) in (list, tuple, range):
        return False
    return not is_frame(items)


def _has_own_operator(stage: Stage, *, is_dry_run: bool) -> bool:
    """Tell a connector from a stage that is a function of its items, as a simple sink is."""
    if stage.traits.takes_run or stage.kind == "source":
        return True
    if stage.kind != "sink":
        return False
    if is_dry_run:
        return True
    if not stage.definition.is_class:
        return False
    sink_class = stage.definition.func
    return hasattr(sink_class, "write") or "__call__" not in dir(sink_class)


def _pipelines_of_its_items(bound: Bound) -> list[Nested]:
    """Return the pipelines among a stage's settings that are given its own items."""
    settings: dict[Any, Any] = dict(enumerate(bound.args)) | bound.kwargs
    values = [settings[key] for key in bound.stage.settings_with(Role.SAME_ITEMS)]
    return [value for value in leaves(values) if isinstance(value, Nested)]


def _with_own_clock(loop: Link) -> Link:
    """Wrap a loop that times its own stages, so that their time ends as it hands on an item."""

    def link(items: Any, reader: Reader) -> Iterator[Any]:
        return reader.timed(None, loop(items, reader))

    return link


def _call_sink_function(function: Callable[..., Any], items: Iterator[Any]) -> list[Any]:
    """Run a sink that is a function of all items, as a stream stage that hands on nothing."""
    result = function(items)
    if isinstance(result, Generator):
        deque(result, maxlen=0)  # none of its code runs until it is iterated
    return []
