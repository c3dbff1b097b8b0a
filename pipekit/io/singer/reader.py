"""From Singer messages to parts."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

from pipekit import Checkpoint, DataError, Layout, Part, Sink, stage
from pipekit.io.singer.streams import Stream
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
    listing,
    loose,
    names_in,
    parse_json_lines,
    read_files,
    show,
    stdout_sinks,
    write_stdout,
)
from pipekit.transport.atomic import is_device

MAX_BUFFERED = 10_000
JOIN_SECONDS = 1.0


class TimedLine(int):
    """A record's line number, which takes its `time_extracted` past the stages to a Singer sink.

    In the layout, a time that changes with each record would cut the records into parts of one.
    """

    time_extracted: Any


def _timed(line: int, message: Mapping[str, Any]) -> int:
    if extracted := message.get("time_extracted"):
        line = TimedLine(line)
        line.time_extracted = extracted
    return line


class _Buffer:
    """A buffer that gathers records in parts, and keeps their order within each stream."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.open: dict[str | None, Any] = {}
        self.count, self.has_error = 0, False

    def add(
        self, layout: Layout, items: Any = (), lines: Any = (), error: Exception | None = None
    ) -> None:
        part = self.open.get(layout.stream)
        if part is None or part.layout is not layout or error or part.error:
            part = self.open[layout.stream] = Part([], layout, lines=[], error=error)
            self.parts.append(part)
        part.items.extend(items)  # type: ignore[union-attr]
        part.lines.extend(lines)  # type: ignore[union-attr]
        self.count += len(items)
        self.has_error |= error is not None

    def take(self) -> list[Part]:
        parts, self.parts, self.open, self.count = self.parts, [], {}, 0
        self.has_error = False
        return parts


class Reader:
    """Turns messages into parts. It joins small ones, so a STATE may give way to a later one.

    `checkpoint` is the last STATE. `covered` has the records before it, and `uncovered` the rest.
    """

    def __init__(
        self,
        context: Context,
        wanted: Callable[[str], bool],
        at: Callable[[Any], Checkpoint],
        validate: bool,
    ) -> None:
        self.wanted, self.at = wanted, at
        self.new_stream = partial(Stream, validate=validate, named=names_in(context.stages))
        self.streams: dict[str, Stream | None] = {}
        """Every stream that a message has named. One that is not wanted is None."""
        self.covered, self.uncovered = _Buffer(), _Buffer()
        self.checkpoint: Checkpoint | None = None
        self.last_record: dict[str, Any] | None = None
        """The last message, if it is a RECORD that is wanted."""

    def parts(self, source: Input, check_end: Callable[[], None]) -> Iterator[Part]:
        due = time.monotonic() + JOIN_SECONDS
        line: Any
        try:
            for block in source.blocks():
                for part in parse_json_lines(block):
                    for message, line in () if self._add_at_once(part) else part.placed():
                        try:
                            self._read(message, line, part.error)
                        except DataError as problem:
                            raise source.error(line, str(problem)) from None
                        if self.checkpoint and self.uncovered.has_error:
                            yield from self._up_to_the_state()  # before the run may fail
                is_full = self.covered.count + self.uncovered.count >= MAX_BUFFERED
                if block.pause or is_full or time.monotonic() > due:
                    yield from self._up_to_the_state()
                    yield from self.uncovered.take()
                    due = time.monotonic() + JOIN_SECONDS
            check_end()
        except DataError:
            yield from self._up_to_the_state()
            raise
        yield from self._up_to_the_state()
        yield from self.uncovered.take()

    def _up_to_the_state(self) -> Iterator[Part]:
        parts, checkpoint, self.checkpoint = self.covered.take(), self.checkpoint, None
        yield from parts
        if checkpoint:
            yield Part([], checkpoint=checkpoint)

    def _read(self, message: Any, line: Any, error: Exception | None) -> None:
        if error or not isinstance(message, dict) or not isinstance(message.get("type"), str):
            raise DataError(
                f"this is not a Singer message: {error or show(message)}\n"
                "a tap's log belongs on stderr"
            )
        self.last_record = None
        match message["type"].upper():
            case "RECORD" if stream := self._wanted_stream(message):
                self._record(stream, message, line)
            case "SCHEMA" if stream := self._wanted_stream(message):
                self._schema(stream, message)
            case "STATE":
                self._state(_member(message, "value", object))
            case "ACTIVATE_VERSION" if stream := self._wanted_stream(message):
                self.uncovered.add(stream.activate(_member(message, "version", int)))
            case "BATCH" if self._wanted_stream(message):
                raise DataError(
                    "BATCH messages are not supported\ntake batch_config out of the tap's config"
                )

    def _wanted_stream(self, message: dict[str, Any]) -> Stream | None:
        name = _member(message, "stream", str)
        if name not in self.streams:
            self.streams[name] = self.new_stream(name) if self.wanted(name) else None
        return self.streams[name]

    def _state(self, value: Any) -> None:
        for part in self.uncovered.take():
            self.covered.add(part.layout, part.items, part.lines, part.error)
        self.checkpoint = self.at(value)

    def _schema(self, stream: Stream, message: dict[str, Any]) -> None:
        schema = _member(message, "schema", dict)
        if not isinstance(schema.get("properties"), dict):
            raise DataError(f'the schema of the stream {stream.name!r} has no "properties"')
        key, bookmarks = _names(message, "key_properties"), _names(message, "bookmark_properties")
        if stream.declare(schema, key, bookmarks):
            self.uncovered.add(stream.layout)

    def _record(self, stream: Stream, message: dict[str, Any], line: int) -> None:
        record = _member(message, "record", dict)
        version = message.get("version") and _member(message, "version", int)
        error = stream.admit(record, version)
        self.uncovered.add(stream.layout, [record], [_timed(line, message)], error)
        self.last_record = message

    def _add_at_once(self, part: Any) -> bool:
        """Add a whole part, if it has only valid records that go on from the last message."""
        last = self.last_record
        if not (
            last and (messages := Table.view_of(part.items)) and [*messages.columns] == [*last]
        ):
            return False
        columns, stream = messages.columns, self._wanted_stream(last)
        for name in columns.keys() & {"type", "stream", "version", "record"}:
            is_alike = name == "record" or columns[name].values.count(last[name]) == len(messages)
            if not (is_alike and columns[name].types == {type(last[name])}):
                return False
        if not (stream and stream.admits_all(records := columns["record"].values)):
            return False
        lines = map(_timed, part.lines, messages) if "time_extracted" in last else part.lines
        self.uncovered.add(stream.layout, records, lines)
        return True

    def complete_versions(self) -> None:
        """Complete the versions that the tap announced. Call it once the tap has succeeded."""
        for stream in self.streams.values():
            if stream and stream.is_incomplete:
                self.uncovered.add(stream.complete(stream.layout.announced))


def _member(message: Mapping[str, Any], name: str, kind: type) -> Any:
    if name not in message or not isinstance(message[name], kind):
        raise DataError(f'the {message["type"]} message has no valid "{name}"')
    return message[name]


def _names(message: Mapping[str, Any], word: str) -> tuple[str, ...]:
    names = message.get(word) or []
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise DataError(f'"{word}" must be a list of names')
    return tuple(names)


def check_streams_seen(wanted: list[str], seen: Collection[str]) -> None:
    if seen and (missing := [name for name in wanted if not is_among(seen, name)]):
        raise DataError(
            f"there was no stream {listing(missing)}; the streams are {listing(sorted(seen))}"
        )


class StateWriter(Sink):
    """A sink that puts each STATE among the messages that it prints."""

    def write_state(self, state: Any) -> None:
        raise NotImplementedError


def forward_state(context: Context, value: Any, *, or_print: bool) -> None:
    """Hand a committed STATE to the sink that owns stdout, or print it if there is none."""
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

    def at(value: Any) -> Checkpoint:
        has_sink = context.stages[-1].kind == "sink"
        return Checkpoint(
            "singer", value, partial(forward_state, context, value, or_print=has_sink), value
        )

    def parts(source: Input) -> Iterator[Part]:
        reader = Reader(context, partial(is_among, wanted), at, validate)
        return reader.parts(source, lambda: check_streams_seen(wanted, reader.streams))

    return read_files(context, path, "utf-8", parts, compression=compression, member=member)


def is_among(wanted: Collection[str], stream: str) -> bool:
    """Return whether a stream is wanted. If none is named, all are."""
    return not wanted or loose(stream) in map(loose, wanted)
