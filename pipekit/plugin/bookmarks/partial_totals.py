"""Keeping the totals and row numbers of one run from overwriting those of earlier runs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipekit.core.errors import PipelineError
from pipekit.core.expression import loose
from pipekit.core.labels import label
from pipekit.core.stage import Stage
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Grouping, Needs
from pipekit.runtime.protocols import Layout

Route = tuple[Stage, ...]
"""The stages that a record passes, from a source to a sink."""

ALLOW_PARTIAL_TOTALS = "to overwrite them all the same, give the source allow_partial_totals=True"
"""The hint that ends an error about the totals of new records alone."""


class Cursor(NamedTuple):
    """The field by which a source tells new records from old."""

    field: str
    watches_ties: bool = False
    """The source can tell when a new record has the value of an old one."""
    limits_reading: bool = False
    """The stages within the source get only the records from the bookmark on."""
    looks_back: bool = False
    """A new record may be older than one that an earlier run gave."""


def check_totals(
    context: Context, cursor: Cursor | None, *, reads_only_new: bool = False
) -> Stage | None:
    """Refuse a stage that totals or numbers this source's records for a sink that upserts.

    One that groups by the cursor is returned instead, and the source must then watch for ties.
    With `reads_only_new`, the stages within the source get no old record either.
    """
    by_cursor = None
    for route in routes(context.stages):
        sink = route[-1]
        places = [place for place, stage in enumerate(route) if stage is context.stage]
        if not places or not any(needs.upserts for needs in context.plan.needs_of(sink)):
            continue
        within, after = route[: places[0]], route[places[0] + 1 : -1]
        if reads_only_new:
            after = within[1:] + after
            _check_numbers(context, after, sink, "")
        elif cursor and cursor.limits_reading:
            _check_within(context, within, sink, cursor.field)
            _check_numbers(context, within + after, sink, "")
        else:
            _check_numbers(context, after, sink, _where_to_number(cursor))
        found = _check_after(context, after, sink, cursor)
        by_cursor = by_cursor or found
    return by_cursor


def routes(stages: Sequence[Stage]) -> Iterator[Route]:
    """Yield each route. A source follows the stages within it, and a branch gives way to them."""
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


def _grouping_of(context: Context, stage: Stage) -> Grouping | None:
    declared: list[Needs] = context.plan.needs_of(stage)
    for needs in declared:
        if needs.grouping:
            return needs.grouping
    return None


def _check_numbers(context: Context, stages: Route, sink: Stage, other_way: str) -> None:
    """Refuse a stage that gives numbers for the sink's key, as each run gives the same ones."""
    key = {loose(name) for needs in context.plan.needs_of(sink) for name in needs.key}
    for place, stage in enumerate(stages):
        for needs in context.plan.needs_of(stage):
            if needs.numbers and key & _names_of(context, needs.numbers, stages[place + 1 :]):
                raise PipelineError(
                    f"{label(stage)} starts again in each run, so the new records would "
                    f"overwrite those of earlier runs in {label(sink)}\n"
                    f"give the sink a key that the records bring{other_way}; {ALLOW_PARTIAL_TOTALS}"
                )


def _where_to_number(cursor: Cursor | None) -> str:
    if cursor and cursor.watches_ties:
        return ", or number them within the source"
    return ""


def _names_of(context: Context, field: str, stages: Route) -> set[str]:
    """Return each loose name that a field has on its way through some stages."""
    names = {loose(field)}
    for end in range(1, len(stages) + 1):
        names |= copies_of(context, field, stages[:end])
    return names


def _check_within(context: Context, stages: Route, sink: Stage, field: str) -> None:
    """Check the stages within the source, which read again all records that tie."""
    for stage in stages:
        grouping = _grouping_of(context, stage)
        if grouping is None:
            continue
        safe_fields = [*grouping.keys, grouping.keeps_latest_by]
        if loose(field) not in map(loose, safe_fields):
            raise _refusal(stage, sink, f"leave out param=, or group by {field} too")


def _check_after(
    context: Context, stages: Route, sink: Stage, cursor: Cursor | None
) -> Stage | None:
    """Check the stages after the source, and return any that groups by the cursor."""
    by_cursor = None
    field = cursor.field if cursor else None
    start = 0
    for place, stage in enumerate(stages):
        grouping = _grouping_of(context, stage)
        if grouping is None:
            continue
        copies = copies_of(context, field, stages[start:place])
        start = place + 1
        keys = [name for name, source in grouping.keys.items() if loose(source) in copies]
        keeps_latest = loose(grouping.keeps_latest_by) in copies
        if keeps_latest and cursor and not cursor.looks_back:
            field = None
        elif keys and cursor and cursor.watches_ties:
            field, by_cursor = keys[0], stage
        elif keeps_latest:
            fix = (
                "with lookback=, those may be older: move that stage within the source, "
                "and have by= name the field as that stage gives it"
            )
            raise _refusal(stage, sink, fix)
        else:
            raise _refusal(stage, sink, _other_ways(cursor))
    return by_cursor


def copies_of(context: Context, field: str | None, stages: Route) -> set[str]:
    """Return the loose names of the fields that still hold a field's values after some stages."""
    if field is None:
        return set()
    schema = context.plan.layout_after(stages, Layout().sampled(None, [field])).schema
    return {loose(name) for name in schema.names if schema[name].column == field}


def _other_ways(cursor: Cursor | None) -> str:
    load_first = "load the records, and total them in a second run"
    if cursor and cursor.watches_ties:
        return f"{load_first}; or group by {cursor.field} too, just as the source gives it"
    return load_first


def _refusal(stage: Stage, sink: Stage, fix: str) -> PipelineError:
    return PipelineError(
        f"{label(stage)} gets only the new records, so its results would overwrite "
        f"those of earlier runs in {label(sink)}\n{fix}; {ALLOW_PARTIAL_TOTALS}"
    )
