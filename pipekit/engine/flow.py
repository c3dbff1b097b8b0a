"""Connecting stages, so that items flow from a source through all but the sink."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from pipekit.engine.compiler import Hooks, fuse, pieces
from pipekit.engine.run import Run, Step
from pipekit.engine.sources import close_now, spans
from pipekit.engine.streams import layout_after, stepwise, whole
from pipekit.language.names import TYPES, is_built_in
from pipekit.model.copies import Copier
from pipekit.model.errors import PipelineError
from pipekit.model.marks import Flow, Span
from pipekit.model.parts import Part
from pipekit.model.stage import Stage, contents, walk

Link = Callable[[Flow], Flow]


def splits(stages: Sequence[Stage]) -> bool:
    """Whether an item that comes out may be less or more than one that went in."""
    return any(stage.kind == "expand" or stage.whole for stage in walk(tuple(stages)))


def add_steps(run: Run, stages: Sequence[Stage], *, intact: bool) -> list[Step]:
    steps = []
    for stage in stages:
        steps.append(Step(run, stage, intact=intact))
        intact = intact and not splits([stage])
    run.steps += steps
    return steps


def connect(
    run: Run, stages: Sequence[Stage], *, intact: bool = True, lent: bool = False, held: bool = True
) -> Link:
    """Set up each stage now, so that all that can be refused is, before anything is read.

    Items are `lent` if the user's code may change them again, as a loop that fills one dict does.
    They are copied before anything keeps them, and at the end if they will be `held` there.
    """
    links: list[Link] = []
    owned = False
    for piece in pieces(stages):
        if lent and not (piece[0].is_fused or piece[0].definition.stepwise):
            links.append(_copying)
            lent = False
        steps = add_steps(run, piece, intact=intact)
        links.append(fused(run, steps, owned=owned) if piece[0].is_fused else _open(steps[0]))
        owned, lent = steps[0].gives_away, lent or any(map(_lends, piece))
        intact = intact and not splits(piece)
    if lent and held:
        links.append(_copying)
    if len(links) > 50:  # each stream stage adds a few frames to the stack that pulls an item
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1_000 + 6 * len(links)))
    return in_a_row(links)


def in_a_row(links: Sequence[Link]) -> Link:
    return lambda flow: reduce(lambda flow, link: link(flow), links, flow)


def _lends(stage: Stage) -> bool:
    """Whether its items may come from the user's code. Inner pipelines do their own copying."""
    if stage.kind == "filter" or (stage.chains and is_built_in(stage.definition.func)):
        return False
    functions = (value for value in contents(stage) if callable(value))
    return not all(is_built_in(func) or func in TYPES.values() for func in functions)


def _copying(flow: Flow) -> Flow:
    copy = Copier()
    for layout, pairs in flow:
        yield Span(layout, ((mark, copy(item)) for mark, item in pairs))


def hooks_for(run: Run, steps: Sequence[Step]) -> Hooks:
    tracer = run.tracer
    return Hooks(
        lambda index, *facts: run.fail(steps[index], *facts),
        (lambda index, *facts: tracer.watch(steps[index].stage, *facts)) if tracer else None,
        steps if run.options.counts else None,
        (lambda index: run.clock.switch(steps[index])) if run.options.stats else None,
    )


def fused(run: Run, steps: Sequence[Step], *, owned: bool = False) -> Link:
    stages = [step.stage for step in steps]
    function = fuse(stages, run, hooks_for(run, steps), owned=owned).build("flow")
    return lambda flow: (
        Span(layout_after(run, stages, span.layout), run.clock.timed(None, function(span.pairs)))
        for span in flow
    )


@contextmanager
def opening(step: Step) -> Iterator[None]:
    """Blame a step for what goes wrong as it is set up."""
    try:
        yield
    except PipelineError:
        raise
    except Exception as error:
        raise step.run.failure(step, error)


def instance(step: Step) -> Callable[..., Any]:
    """The stage's function with its settings in place, or what it makes for this run."""
    func, args, kwargs = step.run.bind(step.stage)
    with opening(step):
        if step.stage.definition.takes_run:
            return func(step, *args, **kwargs)  # type: ignore[no-any-return]
        if step.stage.definition.is_class:
            return func(*args, **kwargs)  # type: ignore[no-any-return]
    return lambda *items: func(*items, *args, **kwargs)


def _open(step: Step) -> Link:
    stage, run, made = step.stage, step.run, instance(step)
    definition = stage.definition
    if stage.kind != "source":
        if stage.whole:
            run.single_commit = f"{step.label} needs the whole stream"
        adapt = partial(whole if stage.whole else stepwise, step, made)
        return made if definition.takes_run else adapt
    if definition.takes_run and callable(made):
        return made  # a source made of other sources, whose items are marked already

    def plain_parts() -> Iterator[Part]:
        items = iter(run.iterate(made if definition.is_class else made()))
        run.exits.callback(close_now, items)
        yield Part(items)

    return lambda nothing: spans(run, step, iter(made) if definition.takes_run else plain_parts())  # type: ignore[call-overload]
