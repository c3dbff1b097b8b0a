"""The source that lets only new records through."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Annotated, Any

from pipekit import Checkpoint, DataError, PipelineError, stage
from pipekit.io.bookmarks.reading import Reading, sql_settings
from pipekit.plugin import (
    ALLOW_PARTIAL_TOTALS,
    Batch,
    Bookmark,
    Changed,
    Context,
    Count,
    Cursor,
    End,
    Inbox,
    Message,
    Needs,
    Operator,
    Role,
    SourcePipeline,
    Stage,
    Texts,
    Watermark,
    check_totals,
    end_of,
    file_field_of,
    label,
    listed,
    loose,
    names_at_sink,
    show,
)


def _span(lookback: Any) -> Any:
    number = lookback.total_seconds() if isinstance(lookback, timedelta) else lookback or 0
    if isinstance(number, str) or number < 0:
        raise ValueError("it is a number from 0 up, in seconds for times")
    return lookback


def _check(
    source: Any,
    by: Any = None,
    key: Any = None,
    param: Any = None,
    lookback: Any = None,
    **others: Any,
) -> None:
    if by is None and any(one is not None for one in (key, param, lookback)):
        raise ValueError(
            'key=, param= and lookback= need by=, a field that grows\nsuch as by="updated_at"'
        )
    if by is not None and others.get("changed"):
        raise ValueError("changed= is for whole files\nleave out either by= or changed=")


def _traits(source: Any, by: Any = None, *settings: Any, **named: Any) -> dict[str, Any]:
    """An inbox looks at no record, and hands on whatever its source gives."""
    return {"gives": None} if by is None else {}


@stage(
    kind="source",
    takes_run=True,
    mutates=False,
    pipelines=("source",),
    check=_check,
    container=True,
    resumes=True,
    gives="records",
    varies=_traits,
)
def incremental(
    context: Context,
    source: SourcePipeline,
    by: str | None = None,
    key: Texts = None,
    param: str | None = None,
    lookback: Annotated[Any, _span] = None,
    *,
    name: Annotated[str | None, Role.METHOD, Role.BOOKMARK] = None,
    changed: Changed = None,
    reload: Count = 0,
    allow_duplicates: bool = False,
    allow_missing_output: bool = False,
    allow_partial_totals: bool = False,
) -> Operator:
    """Let through the records of `source` that are new since the last run, by the field `by`.

    With no `by`, it reads each file of the source's glob once. `changed` says whether to "skip"
    or "read" again one whose content has changed.
    `key` tells apart records that tie; without it, all fields do. `param` passes the bookmark
    to the source. `lookback`, in seconds for times, reads again a window for late records.
    Raise `reload` by one to read all records again, once; `allow_duplicates` lets that append to
    an output that holds records. `allow_missing_output` goes on after a table or a file has gone.
    `allow_partial_totals` lets totals or row numbers of the new records be upserted.

    >>> _ = write_jsonl("log.jsonl").run([{"at": 1}])
    >>> new = incremental(read_jsonl("log.jsonl"), by="at")
    >>> new.run(state="state.json").items, new.run(state="state.json").items
    ([{'at': 1}], [])
    """
    if context.state is None and not context.options.dry_run:
        raise PipelineError(
            "incremental needs a place for its bookmark\nrun it with state= (--state)"
        )
    file_field = file_field_of(source[0], context)
    if by is not None and (lookback or file_field is None or loose(by) != loose(file_field)):
        file_field = None  # a run may have just some of a file's records
    reason = 'an incremental source has only the new records\nuse mode="append", or upsert'
    if by is None:
        reason += "; or give the reader a file_field=, and replace by that"
    whole_keys = partial(names_at_sink, context, file_field)
    context.declare(Needs(appends_only=reason, whole_keys=whole_keys))
    bookmark = Bookmark(
        context,
        source[:1],
        name,
        by or "",
        reload=reload,
        allow_duplicates=allow_duplicates,
        allow_missing_output=allow_missing_output,
    )
    if by is not None:
        return _new_records(bookmark, source, by, key, param, lookback, allow_partial_totals)
    if not allow_partial_totals:
        cursor = Cursor(file_field, watches_ties=True, looks_back=True) if file_field else None
        context.declare(Needs(check=partial(check_totals, context, cursor, reads_only_new=True)))
    return _new_files(bookmark, source, changed)


def _count_sources(context: Context) -> int:
    stages = [step.stage for step in context.steps_within()]
    return sum(one.kind == "source" and not one.chains for one in stages)


def _replaces_by_key(context: Context, sink: Stage) -> bool:
    return any(needs.replaces_by for needs in context.plan.needs_of(sink))


def _new_files(bookmark: Bookmark, source: SourcePipeline, changed: Changed) -> Operator:
    """Make the operator that reads each file once."""
    context = bookmark.context
    inbox = Inbox(bookmark, bookmark.load(), source[0], changed)
    inner = context.plan([inbox.stage, *source[1:]])
    sources = _count_sources(context)

    def operator(nothing: Iterator[Message]) -> Iterator[Message]:
        ended = 0
        for message in inner(nothing):
            if type(message) is End:
                ended += 1
            yield message
        if ended >= sources:
            yield from inbox.reached()
            yield end_of(context.step)

    return operator


def _new_records(
    bookmark: Bookmark,
    source: SourcePipeline,
    by: str,
    key: Texts,
    param: str | None,
    lookback: Any,
    allow_partial_totals: bool,
) -> Operator:
    """Make the operator that lets through the records that are new by a field."""
    context = bookmark.context
    endless = bool(context.options.commit_every)
    if not endless:
        context.declare(Needs(one_commit="the bookmark is known only at the end"))
    stored = bookmark.load() or {}
    is_table = sql_settings(source[0], context.environment) is not None
    watermark = Watermark.resume(
        bookmark, stored, by, listed(key), lookback, stages=source[1:], is_table=is_table
    )
    with bookmark.hinting_at_name():
        reading = Reading(tuple(source), param, watermark, stored, context.environment)
    only_new = watermark.as_filter("incremental")
    inner = context.plan([reading.stage, *source[1:], only_new])
    sources = _count_sources(context)

    groups_by_cursor: Stage | None = None

    def check_later_stages() -> None:
        nonlocal groups_by_cursor
        # The last run's window is still open in the first run without a lookback.
        looks_back = bool(lookback) or watermark.bottom != watermark.top
        cursor = Cursor(by, watches_ties=True, limits_reading=bool(param), looks_back=looks_back)
        groups_by_cursor = check_totals(context, cursor)

    if not allow_partial_totals:
        context.declare(Needs(check=check_later_stages))

    def check_groups_are_whole() -> None:
        if groups_by_cursor and watermark.late_tie is not None:
            raise DataError(
                f"an earlier run also had records whose {by} is {show(watermark.late_tie)}, "
                f"so {label(groups_by_cursor)} would overwrite their results\n"
                f"to total all records again, give the source reload={bookmark.reload + 1}; "
                f"{ALLOW_PARTIAL_TOTALS}"
            )

    def check_files_are_whole() -> None:
        sinks = [one for one in bookmark.sinks if _replaces_by_key(context, one)]
        if sinks:
            raise DataError(
                f"an earlier run also had records of {show(watermark.late_tie)}, "
                f"which {label(sinks[0])} would delete\n"
                "to read a file again when it changes, leave by= out of incremental"
            )

    def reached() -> list[Checkpoint]:
        try:
            if watermark.late_tie is not None:
                check_files_are_whole()
            check_groups_are_whole()
            with bookmark.hinting_at_name():
                known = reading.stored()
            has_moved = watermark.newest is not None or reading.read_to is not None
            return [bookmark.at(watermark.stored() | known)] if has_moved else []
        except DataError as error:
            raise context.error(error)

    def operator(nothing: Iterator[Message]) -> Iterator[Message]:
        ended = 0
        for message in inner(nothing):
            if type(message) is Batch:
                reading.note(message)
            elif type(message) is End:
                ended += 1
            elif isinstance(message, Checkpoint) and endless and (own := reached()):
                yield from own
                if message == Checkpoint():
                    continue  # the bookmark stands for the clock's checkpoint
            yield message
        if ended >= sources:
            yield from reached()
            yield end_of(context.step)

    return operator
