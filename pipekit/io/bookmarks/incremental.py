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
    FileNames,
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
    get_field,
    label,
    listed,
    loose,
    names_at_sink,
    show,
)


def _checked_lookback(lookback: Any) -> Any:
    number = lookback or 0
    if isinstance(lookback, timedelta):
        number = lookback.total_seconds()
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
    if by is None and any(setting is not None for setting in (key, param, lookback)):
        raise ValueError(
            'key=, param= and lookback= need by=, a field that grows\nsuch as by="updated_at"'
        )
    if by is not None and others.get("changed"):
        raise ValueError("changed= is for whole files\nleave out either by= or changed=")


def _traits(source: Any, by: Any = None, *settings: Any, **named: Any) -> dict[str, Any]:
    """Return the traits that depend on `by`. An inbox hands on whatever its source gives."""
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
    lookback: Annotated[Any, _checked_lookback] = None,
    *,
    name: Annotated[str | None, Role.METHOD, Role.BOOKMARK] = None,
    changed: Changed = None,
    reload: Count = 0,
    allow_duplicates: bool = False,
    allow_missing_output: bool = False,
    allow_partial_totals: bool = False,
) -> Operator:
    """Let through the records of `source` that are new since the last run.

    `by` is a field that grows. `key` tells apart the records that tie; without it, all fields do.
    `param` passes the bookmark to the source. `lookback` reads a window again, for late records,
    and is in seconds for times.

    With no `by`, each file of the source's glob is read once. `changed` says whether to "skip" or
    to "read" a file whose content has changed.

    Raise `reload` by one to read all records again, once. `allow_duplicates` lets such a run append
    to an output that holds records. `allow_missing_output` goes on after a table or a file has
    gone. `allow_partial_totals` lets totals or row numbers of the new records be upserted.

    >>> _ = write_jsonl("log.jsonl").run([{"at": 1}])
    >>> new = incremental(read_jsonl("log.jsonl"), by="at")
    >>> new.run(state="state.json").items, new.run(state="state.json").items
    ([{'at': 1}], [])
    """
    if context.state is None and not context.options.dry_run:
        raise PipelineError(
            "incremental needs a place for its bookmark\nrun it with state= (--state)"
        )
    file_field = _field_of_whole_files(context, source[0], by, lookback)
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
    if by is None:
        if not allow_partial_totals:
            context.declare(Needs(check=partial(_check_totals_of_files, context, file_field)))
        return _new_files(bookmark, source, changed)
    new_records = _NewRecords(bookmark, source, by, key, param, lookback, file_field)
    if not allow_partial_totals:
        context.declare(Needs(check=new_records.check_totals))
    return new_records


def _field_of_whole_files(
    context: Context, reader: Stage, by: str | None, lookback: Any
) -> str | None:
    """Return the reader's `file_field`, unless a run may have just some of a file's records."""
    file_field = file_field_of(reader, context)
    if file_field is None or by is None:
        return file_field
    if lookback or loose(by) != loose(file_field):
        return None
    return file_field


def _check_totals_of_files(context: Context, file_field: str | None) -> None:
    cursor = None
    if file_field:
        cursor = Cursor(file_field, watches_ties=True, looks_back=True)
    check_totals(context, cursor, reads_only_new=True)


def _count_readers(context: Context) -> int:
    """Count the sources that have been planned within this stage. Each will send an `End`."""
    stages = [step.stage for step in context.steps_within()]
    return sum(stage.kind == "source" and not stage.chains for stage in stages)


def _new_files(bookmark: Bookmark, source: SourcePipeline, changed: Changed) -> Operator:
    """Make the operator that reads each file once."""
    context = bookmark.context
    inbox = Inbox(bookmark, bookmark.load(), source[0], changed)
    inner = context.plan([inbox.stage, *source[1:]])
    readers = _count_readers(context)

    def operator(nothing: Iterator[Message]) -> Iterator[Message]:
        ended = 0
        for message in inner(nothing):
            if type(message) is End:
                ended += 1
            yield message
        if ended >= readers:
            yield from inbox.reached()
            yield end_of(context.step)

    return operator


class _NewRecords:
    """The operator that lets through the records that are new by a field."""

    def __init__(
        self,
        bookmark: Bookmark,
        source: SourcePipeline,
        by: str,
        key: Texts,
        param: str | None,
        lookback: Any,
        file_field: str | None,
    ) -> None:
        context = bookmark.context
        self.context = context
        self.bookmark = bookmark
        self.param = param
        self.file_names = FileNames(context, file_field)
        self.commits_often = bool(context.options.commit_every)
        if not self.commits_often:
            context.declare(Needs(one_commit="the bookmark is known only at the end"))
        place = bookmark.load() or {}
        is_table = sql_settings(source[0], context.environment) is not None
        self.watermark = Watermark.resume(
            bookmark, place, by, listed(key), lookback, stages=source[1:], is_table=is_table
        )
        with bookmark.hinting_at_name():
            self.reading = Reading(tuple(source), param, self.watermark, place, context.environment)
        only_new = self.watermark.as_filter("incremental")
        self.inner = context.plan([self.reading.stage, *source[1:], only_new])
        self.readers = _count_readers(context)
        self.groups_by_cursor: Stage | None = None
        """A later stage that totals the records of each value of `by`, for a sink that upserts."""

    def __call__(self, nothing: Iterator[Message]) -> Iterator[Message]:
        ended = 0
        for message in self.inner(nothing):
            if type(message) is Batch:
                self.reading.note(message)
                if self.file_names.are_keys:
                    self._note_files(message)
            elif type(message) is End:
                ended += 1
            elif isinstance(message, Checkpoint) and self.commits_often:
                checkpoints = self._reached()
                yield from checkpoints
                if checkpoints and message == Checkpoint():
                    continue  # the bookmark stands for the clock's checkpoint
            yield message
        if ended >= self.readers:
            yield from self._reached()
            yield end_of(self.context.step)

    def _note_files(self, batch: Batch) -> None:
        """Note the files of some records, where `by` is the reader's `file_field`."""
        by = self.watermark.by
        self.file_names.current.update(get_field(record, by) for record in batch.items)

    def check_totals(self) -> None:
        """Refuse totals of the new records that would overwrite those of earlier runs."""
        watermark = self.watermark
        # The last run's window is still open in the first run without a lookback.
        looks_back = bool(watermark.lookback) or watermark.bottom != watermark.top
        cursor = Cursor(
            watermark.by, watches_ties=True, limits_reading=bool(self.param), looks_back=looks_back
        )
        self.groups_by_cursor = check_totals(self.context, cursor)

    def _reached(self) -> list[Checkpoint]:
        """Return the checkpoint of the place that has been reached, if there is one."""
        try:
            if self.watermark.late_tie is not None:
                self._check_no_file_is_split()
                self._check_no_group_is_split()
            with self.bookmark.hinting_at_name():
                of_query = self.reading.stored()
            if self.watermark.newest is None and self.reading.read_to is None:
                return []
            return [self.bookmark.at(self.watermark.stored() | of_query)]
        except DataError as error:
            raise self.context.error(error)

    def _check_no_file_is_split(self) -> None:
        """Refuse a late record of an old file, if it would replace all of that file's rows."""
        for sink in self.bookmark.sinks:
            if any(needs.replaces_by for needs in self.context.plan.needs_of(sink)):
                raise DataError(
                    f"an earlier run also had records of {show(self.watermark.late_tie)}, "
                    f"which {label(sink)} would delete\n"
                    "to read a file again when it changes, leave by= out of incremental"
                )

    def _check_no_group_is_split(self) -> None:
        """Refuse a late record of an old group, if its total would overwrite the group's."""
        if self.groups_by_cursor:
            value = show(self.watermark.late_tie)
            raise DataError(
                f"an earlier run also had records whose {self.watermark.by} is {value}, "
                f"so {label(self.groups_by_cursor)} would overwrite their results\n"
                f"to total all records again, give the source reload={self.bookmark.reload + 1}; "
                f"{ALLOW_PARTIAL_TOTALS}"
            )
