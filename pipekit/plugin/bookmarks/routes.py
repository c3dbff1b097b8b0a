"""The routes that records take through a pipeline, and what becomes of a field along one."""

from collections.abc import Iterator, Sequence

from pipekit.core.expression import loose
from pipekit.core.stage import Stage, walk
from pipekit.runtime.context import Context
from pipekit.runtime.protocols import Layout

Route = tuple[Stage, ...]
"""The stages that a record passes, from a source to a sink."""


def readers_in(stages: Sequence[Stage]) -> list[Stage]:
    """Return the sources that read something themselves, and do not just hold others."""
    return [stage for stage in walk(tuple(stages)) if stage.kind == "source" and not stage.chains]


def sinks_in(stages: Sequence[Stage]) -> list[Stage]:
    """Return the sinks that write something themselves, and do not just hold others."""
    return [stage for stage in walk(stages) if stage.kind == "sink" and not stage.chains]


def routes(stages: Sequence[Stage]) -> Iterator[Route]:
    """Yield each route through some stages.

    A source such as `incremental` comes after the stages within it. A stage such as `branch` is
    left out, and the stages of one of its arms stand in its place.
    """
    if not stages:
        yield ()
        return
    for start in _routes_within(stages[0]):
        for rest in routes(stages[1:]):
            yield start + rest


def _routes_within(stage: Stage) -> list[Route]:
    inner = [route for chain in stage.chains for route in routes(chain)]
    if not inner:
        return [(stage,)]
    if stage.kind == "source":
        return [(*route, stage) for route in inner]
    return inner


def place_on(route: Route, stage: Stage) -> int | None:
    """Return the index of this very stage on a route, or None if the route does not pass it."""
    for place, other in enumerate(route):
        if other is stage:
            return place
    return None


def copies_of(context: Context, field: str | None, stages: Route) -> set[str]:
    """Return the loose names of the fields that still hold a field's values after some stages."""
    if field is None:
        return set()
    before = Layout().sampled(None, [field])
    schema = context.plan.layout_after(stages, before).schema
    return {loose(name) for name in schema.names if schema[name].column == field}
