"""`read_singer`, and the `Reader` that turns Singer messages into the parts of a source."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pipekit import Checkpoint, DataError, Layout, Part, Sink, stage
from pipekit.io.singer.streams import Stream, check_streams_seen, is_among
from pipekit.plugin import (
    Compression,
    Context,
    Input,
    Member,
    Method,
    Needs,
    SourcePath,
    Table,
    Texts,
    encode_json_lines,
    listed,
    names_in,
    parse_json_lines,
    read_files,
    show,
    stdout_sinks,
    write_stdout,
)
from pipekit.transport.atomic import is_device

# Records are handed on, and so can be committed, when one of these limits is reached.
_MOST_BUFFERED_RECORDS = 10_000
_MOST_BUFFERED_SECONDS = 1.0


class TimedLine(int):
    """A record's line number, which takes its `time_extracted` past the stages to a Singer sink.

    In the layout, a time that changes with each record would cut the records into parts of one.
    """

    time_extracted: Any


def _with_time(line: int, message: Mapping[str, Any]) -> int:
    """Return a message's line number, as a `TimedLine` if the message has a time."""
    if extracted := message.get("time_extracted"):
        line = TimedLine(line)
        line.time_extracted = extracted
    return line


class _Buffer:
    """Gathers records in parts, and keeps their order within each stream."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.last_part_of: dict[str | None, Any] = {}
        """For each stream, the part that its next records may join."""
        self.record_count = 0
        self.has_error = False

    def add(
        self, layout: Layout, items: Any = (), lines: Any = (), error: Exception | None = None
    ) -> None:
        """Add records, or just a layout. A record with an error gets a part of its own."""
        part: Any = self.last_part_of.get(layout.stream)
        if part is None or part.layout is not layout or error or part.error:
            part = Part([], layout, lines=[], error=error)
            self.last_part_of[layout.stream] = part
            self.parts.append(part)
        part.items.extend(items)
        part.lines.extend(lines)
        self.record_count += len(items)
        if error is not None:
            self.has_error = True

    def take(self) -> list[Part]:
        """Empty the buffer, and return its parts."""
        parts = self.parts
        self.parts = []
        self.last_part_of = {}
        self.record_count = 0
        self.has_error = False
        return parts


class Reader:
    """Turns messages into parts. It joins small ones, so a STATE may give way to a later one.

    `is_wanted` tells which streams to read, and `checkpoint_at` makes a checkpoint of a STATE.
    """

    def __init__(
        self,
        context: Context,
        is_wanted: Callable[[str], bool],
        checkpoint_at: Callable[[Any], Checkpoint],
        validate: bool,
    ) -> None:
        self.is_wanted = is_wanted
        self.checkpoint_at = checkpoint_at
        self.new_stream = partial(Stream, validate=validate, named_fields=names_in(context.stages))
        self.streams: dict[str, Stream | None] = {}
        """Every stream that a message has named. One that is not wanted is None."""
        self.checkpoint: Checkpoint | None = None
        """The last STATE, until it is handed on."""
        self.before_state = _Buffer()
        self.after_state = _Buffer()
        self.last_record: dict[str, Any] | None = None
        """The last message, if it is a RECORD that is wanted."""

    def parts(self, source: Input, check_end: Callable[[], None]) -> Iterator[Part]:
        """Yield the records and checkpoints of an input. `check_end` is called at its end."""
        due = time.monotonic() + _MOST_BUFFERED_SECONDS
        try:
            for block in source.blocks():
                for messages in parse_json_lines(block):
                    if not self._add_at_once(messages):
                        yield from self._add_one_by_one(messages, source)
                buffered = self.before_state.record_count + self.after_state.record_count
                if block.pause or buffered >= _MOST_BUFFERED_RECORDS or time.monotonic() > due:
                    yield from self._take_all()
                    due = time.monotonic() + _MOST_BUFFERED_SECONDS
            check_end()
        except DataError:
            yield from self._take_up_to_state()
            raise
        yield from self._take_all()

    def complete_versions(self) -> None:
        """Complete the versions that the tap announced. Call it once the tap has succeeded."""
        for stream in self.streams.values():
            if stream and stream.is_incomplete:
                self.after_state.add(stream.complete(stream.layout.announced))

    def _take_up_to_state(self) -> Iterator[Part]:
        checkpoint = self.checkpoint
        self.checkpoint = None
        yield from self.before_state.take()
        if checkpoint:
            yield Part([], checkpoint=checkpoint)

    def _take_all(self) -> Iterator[Part]:
        yield from self._take_up_to_state()
        yield from self.after_state.take()

    def _add_at_once(self, part: Any) -> bool:
        """Add a whole part if it has only valid records like the last, and tell whether it did.

        This saves a look at each message of a long run.
        """
        last = self.last_record
        if not last:
            return False
        messages = Table.view_of(part.items)
        if not messages or not _are_all_like(messages, last):
            return False
        stream = self._wanted_stream(last)
        records = messages.columns["record"].values
        if not stream or not stream.admit_all(records):
            return False
        lines = part.lines
        if "time_extracted" in last:
            lines = map(_with_time, lines, messages)
        self.after_state.add(stream.layout, records, lines)
        return True

    def _add_one_by_one(self, part: Any, source: Input) -> Iterator[Part]:
        """Add each message of a part, and yield what must be handed on at once."""
        for message, line in part.placed():
            try:
                self._add_message(message, line, part.error)
            except DataError as problem:
                raise source.error(line, str(problem)) from None
            if self.checkpoint and self.after_state.has_error:
                yield from self._take_up_to_state()  # before the bad record may fail the run

    def _add_message(self, message: Any, line: int, error: Exception | None) -> None:
        if error or not isinstance(message, dict) or not isinstance(message.get("type"), str):
            raise DataError(
                f"this is not a Singer message: {error or show(message)}\n"
                "a tap's log belongs on stderr"
            )
        self.last_record = None
        message_type = message["type"].upper()
        if message_type == "STATE":
            self._add_state(_required(message, "value", object))
            return
        if message_type not in ("RECORD", "SCHEMA", "ACTIVATE_VERSION", "BATCH"):
            return
        stream = self._wanted_stream(message)
        if stream is None:
            return

        if message_type == "RECORD":
            self._add_record(stream, message, line)
        elif message_type == "SCHEMA":
            self._add_schema(stream, message)
        elif message_type == "ACTIVATE_VERSION":
            version = _required(message, "version", int)
            self.after_state.add(stream.activate(version))
        else:
            raise DataError(
                "BATCH messages are not supported\ntake batch_config out of the tap's config"
            )

    def _wanted_stream(self, message: dict[str, Any]) -> Stream | None:
        """Return the stream of a message, or None if it is not wanted."""
        name = _required(message, "stream", str)
        if name not in self.streams:
            self.streams[name] = self.new_stream(name) if self.is_wanted(name) else None
        return self.streams[name]

    def _add_state(self, value: Any) -> None:
        for part in self.after_state.take():
            self.before_state.add(part.layout, part.items, part.lines, part.error)
        self.checkpoint = self.checkpoint_at(value)

    def _add_schema(self, stream: Stream, message: dict[str, Any]) -> None:
        schema = _required(message, "schema", dict)
        if not isinstance(schema.get("properties"), dict):
            raise DataError(f'the schema of the stream {stream.name!r} has no "properties"')
        key = _field_names(message, "key_properties")
        bookmarks = _field_names(message, "bookmark_properties")
        is_new = stream.declare(schema, key, bookmarks)
        if is_new:
            self.after_state.add(stream.layout)

    def _add_record(self, stream: Stream, message: dict[str, Any], line: int) -> None:
        record = _required(message, "record", dict)
        version = message.get("version")
        if version:
            version = _required(message, "version", int)
        error = stream.admit(record, version)
        self.after_state.add(stream.layout, [record], [_with_time(line, message)], error)
        self.last_record = message


def _are_all_like(messages: Table, model: dict[str, Any]) -> bool:
    """Tell whether all messages are RECORDs of the same form, stream and version as `model`."""
    columns = messages.columns
    if list(columns) != list(model):
        return False
    for name in columns.keys() & {"type", "stream", "version"}:
        if columns[name].values.count(model[name]) != len(messages):
            return False
        if columns[name].types != {type(model[name])}:  # 1.0 and True are equal to 1
            return False
    return columns["record"].types == {type(model["record"])}


def _required(message: Mapping[str, Any], name: str, expected_type: type) -> Any:
    """Return a member of a message, which must be there and have this type."""
    if name not in message or not isinstance(message[name], expected_type):
        raise DataError(f'the {message["type"]} message has no valid "{name}"')
    return message[name]


def _field_names(message: Mapping[str, Any], member: str) -> tuple[str, ...]:
    """Return a member of a message that holds one name, a list of names, or nothing."""
    names = message.get(member) or []
    if isinstance(names, str):
        return (names,)
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise DataError(f'"{member}" must be a list of names')
    return tuple(names)


class StateWriter(Sink):
    """A sink that puts each STATE among the messages that it prints."""

    def write_state(self, state: Any) -> None:
        """Print a STATE message with this value, after the records so far."""
        raise NotImplementedError


def forward_state(context: Context, value: Any, *, or_print: bool) -> None:
    """Hand a committed STATE to the sink that owns stdout, or perhaps print it if none does."""
    sinks = stdout_sinks(context)
    if sinks and isinstance(sinks[0], StateWriter):
        sinks[0].write_state(value)
    elif or_print and not sinks:
        write_stdout(encode_json_lines([value]))


@stage(kind="source", takes_run=True, mutates=False, resumes=False, gives="records")
def read_singer(
    context: Context,
    path: SourcePath = "-",
    stream: Texts = None,
    *,
    validate: Method[bool] = True,
    compression: Compression = None,
    member: Member = None,
) -> Iterator[Part]:
    """Read the records of Singer messages, of all streams or of `stream`.

    Each STATE is printed once all before it is committed, unless the sink writes to stdout.
    `validate=False` lets records through that break their schema.

    >>> _ = write_lines("tap.singer").run([
    ...     {"type": "SCHEMA", "stream": "users", "schema": {"properties": {}}},
    ...     {"type": "RECORD", "stream": "users", "record": {"id": 1}},
    ... ])
    >>> list(read_singer("tap.singer").stream())
    [{'id': 1}]
    """
    wanted = listed(stream)
    if path == "-" or is_device(os.fspath(path)):
        reason = (
            "a pipe cannot tell a tap that crashed from one that finished\n"
            "run the tap with singer_tap(...), or append"
        )
        context.declare(Needs(keeps_old=reason))

    def checkpoint_at(state: Any) -> Checkpoint:
        has_sink = context.stages[-1].kind == "sink"
        forward = partial(forward_state, context, state, or_print=has_sink)
        return Checkpoint("singer", state, committed=forward, state=state)

    def parts(source: Input) -> Iterator[Part]:
        reader = Reader(context, partial(is_among, wanted), checkpoint_at, validate)
        return reader.parts(source, partial(check_streams_seen, wanted, reader.streams))

    return read_files(context, path, "utf-8", parts, compression=compression, member=member)
