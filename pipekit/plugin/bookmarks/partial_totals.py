"""Keeping the totals and row numbers of one run from overwriting those of earlier runs."""

from typing import NamedTuple

from pipekit.core.errors import PipelineError
from pipekit.core.expression import loose
from pipekit.core.labels import label
from pipekit.core.stage import Stage
from pipekit.plugin.bookmarks.routes import Route, copies_of, place_on, routes
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Grouping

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

    A stage that groups by the cursor is allowed, and is returned. The source must then fail if a
    new record ties with an old one. `reads_only_new` says that the stages within the source get no
    old record either.
    """
    groups_by_cursor = None
    for route in routes(context.stages):
        sink = route[-1]
        place = place_on(route, context.stage)
        upserts = any(needs.upserts for needs in context.plan.needs_of(sink))
        if place is None or not upserts:
            continue
        within = route[:place]
        after = route[place + 1 : -1]
        if reads_only_new:
            after = within[1:] + after  # all but the reader get only the new records
            _check_numbers(context, after, sink)
        elif cursor and cursor.limits_reading:
            _check_within(context, within, sink, cursor.field)
            _check_numbers(context, within + after, sink)
        elif cursor and cursor.watches_ties:
            _check_numbers(context, after, sink, ", or number them within the source")
        else:
            _check_numbers(context, after, sink)
        found = _check_after(context, after, sink, cursor)
        if groups_by_cursor is None:
            groups_by_cursor = found
    return groups_by_cursor


def _grouping_of(context: Context, stage: Stage) -> Grouping | None:
    for needs in context.plan.needs_of(stage):
        if needs.grouping:
            return needs.grouping
    return None


def _check_numbers(context: Context, stages: Route, sink: Stage, other_way: str = "") -> None:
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
    groups_by_cursor = None
    field = cursor.field if cursor else None  # its name after the last stage that grouped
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
            field = keys[0]
            groups_by_cursor = stage
        elif keeps_latest:
            fix = (
                "with lookback=, those may be older: move that stage within the source, "
                "and have by= name the field as that stage gives it"
            )
            raise _refusal(stage, sink, fix)
        else:
            raise _refusal(stage, sink, _other_ways(cursor))
    return groups_by_cursor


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
