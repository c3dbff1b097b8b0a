"""The source that lets only new records through."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any

from pipekit import Checkpoint, DataError, PipelineError, stage
from pipekit.io.bookmarks.reading import Reading, sql_settings
from pipekit.plugin import (
    ALLOW_PARTIAL_TOTALS,
    Batch,
    Bookmark,
    Context,
    Count,
    Cursor,
    End,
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
    label,
    listed,
    show,
)


def _span(lookback: Any) -> Any:
    number = lookback.total_seconds() if isinstance(lookback, timedelta) else lookback or 0
    if isinstance(number, str) or number < 0:
        raise ValueError("it is a number from 0 up, in seconds for times")
    return lookback


@stage(
    kind="source",
    takes_run=True,
    mutates=False,
    pipelines=("source",),
    container=True,
    resumes=True,
    gives="records",
)
def incremental(
    context: Context,
    source: SourcePipeline,
    by: str,
    key: Texts = None,
    param: str | None = None,
    lookback: Annotated[Any, _span] = None,
    *,
    name: Annotated[str | None, Role.METHOD, Role.BOOKMARK] = None,
    reload: Count = 0,
    allow_duplicates: bool = False,
    allow_missing_output: bool = False,
    allow_partial_totals: bool = False,
) -> Operator:
    """Let through the records of `source` that are new since the last run, by the field `by`.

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
    endless = bool(context.options.commit_every)
    if context.state is None and not context.options.dry_run:
        raise PipelineError(
            "incremental needs a place for its bookmark\nrun it with state= (--state)"
        )
    reason = 'an incremental source has only the new records\nuse mode="append", or upsert'
    one_commit = None if endless else "the bookmark is known only at the end"
    context.declare(Needs(appends_only=reason, one_commit=one_commit))
    bookmark = Bookmark(
        context,
        source[:1],
        name,
        by,
        reload=reload,
        allow_duplicates=allow_duplicates,
        allow_missing_output=allow_missing_output,
    )
    stored = bookmark.load() or {}
    is_table = sql_settings(source[0], context.environment) is not None
    watermark = Watermark.resume(
        bookmark, stored, by, listed(key), lookback, stages=source[1:], is_table=is_table
    )
    with bookmark.hinting_at_name():
        reading = Reading(tuple(source), param, watermark, stored, context.environment)
    only_new = watermark.as_filter("incremental")
    inner = context.plan([reading.stage, *source[1:], only_new])
    sources = sum(
        one.stage.kind == "source" and not one.stage.chains for one in context.steps_within()
    )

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

    def reached() -> list[Checkpoint]:
        try:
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
