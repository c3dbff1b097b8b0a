"""`write_singer`, and the `MessageSink` that turns records into Singer messages."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pipekit import DataError, Layout, Refused, Sink, stage
from pipekit.io.singer.output_schema import Description
from pipekit.io.singer.reader import StateWriter, TimedLine
from pipekit.plugin import (
    Context,
    JsonCheck,
    JsonChecker,
    Keys,
    Method,
    Needs,
    Spool,
    decode_json,
    encode_json,
    encode_json_lines,
    key_fields,
    key_of,
    listing,
    need_records,
    stdout_sinks,
    write_stdout,
)


class MessageSink(Sink):
    """Turns records into messages.

    They wait on disk until the commit, so that a SCHEMA can describe all records that follow it.
    """

    wants_lines = True

    def __init__(self, stream: str | None, key: Keys, schema: Mapping[str, Any] | None) -> None:
        self.given_stream = stream
        self.given_key = key
        self.given_schema: dict[str, Any] | None = None
        self.check: JsonCheck | None = None
        if schema:
            self.given_schema = {"type": "object", **schema}
            self.check = JsonChecker(self.given_schema, closed=True).check_for(self.given_schema)
        self.many_streams = stream is None

        # These three are about the records that come next.
        self.stream = stream or ""
        self.version: int | None = None
        self.lines: list[Any] = []

        # These three have an entry for each stream.
        self.descriptions: dict[str, Description] = {}
        self.last_schema_message: dict[str, bytes] = {}
        self.announced: dict[str, int] = {}

        self.spool = Spool()
        self.queue: list[Callable[[], Iterator[bytes]]] = []
        """What gives the waiting messages, in order. A SCHEMA is worked out only when it is due."""

    def begin(self, layout: Layout) -> None:
        if layout.stream is None and (self.given_stream is None or self.descriptions):
            # The layout starts no stream, but it may bring more fields.
            if layout.fields:
                for description in self.descriptions.values():
                    description.expect(layout)
            return

        self.stream = self.given_stream or layout.stream or ""
        self.version = layout.version
        if layout.json_schema is not None or layout.stream is None:
            self._describe(layout)
            self._enqueue_schema()
        # An announcement goes out once, as a second would follow records and so complete them.
        if layout.announced is not None and layout.announced != self.announced.get(self.stream):
            self.announced[self.stream] = layout.announced
            self._enqueue_activation(layout.announced)
        if layout.replaces_older:
            self._enqueue_activation(layout.version)

    def _describe(self, layout: Layout) -> None:
        """Start a new description of the stream, unless its schema and its key are as before."""
        key = key_of(layout, self.given_key)
        known = self.descriptions.get(self.stream)
        if known is None or known.layout.json_schema != layout.json_schema or known.key != key:
            self.descriptions[self.stream] = Description(layout, key)

    def locate(self, lines: list[Any]) -> None:
        """Take the line numbers of the next batch, which may carry `time_extracted`."""
        self.lines = lines

    def write(self, items: list[Any]) -> None:
        need_records(items)
        if self.stream not in self.descriptions:
            raise DataError('the records belong to no stream\nname one, as in stream="users"')
        description = self.descriptions[self.stream]
        self._check_records(items, description.key)
        data = encode_json_lines(self._record_messages(items))
        if not self.queue:  # since the last commit, the records may have gained fields
            self._enqueue_schema()
        self._enqueue(data)
        description.add(items)

    def _check_records(self, records: list[Any], key: tuple[str, ...]) -> None:
        for index, record in enumerate(records):
            if None in map(record.get, key):
                raise Refused(
                    f"the record has no value for the key {listing(key)}; "
                    f"its fields are {listing(record)}\nkeep it, or give another key=",
                    index,
                )
            if self.check:
                as_received = decode_json(encode_json(record))
                if problem := self.check(as_received):
                    raise Refused(f"the record breaks schema=: {self.stream}{problem}", index)

    def _record_messages(self, records: list[Any]) -> list[dict[str, Any]]:
        envelope: dict[str, Any] = {"type": "RECORD", "stream": self.stream}
        if self.version is not None:
            envelope["version"] = self.version
        messages = [{**envelope, "record": record} for record in records]
        for message, line in zip(messages, self.lines, strict=False):
            if type(line) is TimedLine:
                message["time_extracted"] = line.time_extracted
        return messages

    def _enqueue(self, data: bytes) -> None:
        place = self.spool.extend([data])
        self.queue.append(partial(self.spool.read, place))

    def _enqueue_activation(self, version: int | None) -> None:
        message = {"type": "ACTIVATE_VERSION", "stream": self.stream, "version": version}
        self._enqueue(encode_json_lines([message]))

    def _enqueue_schema(self) -> None:
        description = self.descriptions[self.stream]
        self.queue.append(partial(self._schema_message, self.stream, description))

    def _schema_message(self, stream: str, description: Description) -> Iterator[bytes]:
        """Yield a stream's SCHEMA, unless it is the same as the last."""
        message = {
            "type": "SCHEMA",
            "stream": stream,
            "schema": self.given_schema or description.schema(),
            "key_properties": description.key,
        }
        if bookmarks := description.bookmark_fields():
            message["bookmark_properties"] = bookmarks
        line = encode_json_lines([message])
        if line != self.last_schema_message.get(stream):
            self.last_schema_message[stream] = line
            yield line

    def take_messages(self) -> Iterator[bytes]:
        """Yield the lines of the waiting messages, and forget them."""
        queue = self.queue
        self.queue = []
        for give_messages in queue:
            yield from give_messages()
        self.spool.close()

    def close(self) -> None:
        self.spool.close()


def state_line(value: Any) -> bytes:
    """Return the line of a STATE message."""
    return encode_json_lines([{"type": "STATE", "value": value}])


class _Printer(MessageSink, StateWriter):
    """Prints the messages at each commit."""

    commits_often = True
    may_wait = False
    """Messages may wait for a field's first value, as no saved state can run ahead of them."""

    def finish(self) -> None:
        self.may_wait = False

    def commit(self) -> None:
        descriptions = self.descriptions.values()
        if self.may_wait and any(one.has_field_of_only_nulls() for one in descriptions):
            return
        for data in self.take_messages():
            write_stdout(data)

    def write_state(self, state: Any) -> None:
        self._enqueue(state_line(state))
        self.commit()


def _has_key(stream: Any = None, key: Any = None, *settings: Any, **named: Any) -> bool:
    return bool(key)


@stage(kind="sink", takes_run=True, mutates=False, upserts=_has_key, prints=True)
def write_singer(
    context: Context,
    stream: str | None = None,
    key: Method[Keys] = None,
    schema: Mapping[str, Any] | None = None,
) -> Sink:
    """Print the records as Singer messages. A Singer source's streams, keys and STATEs carry over.

    Without `schema`, the SCHEMA is worked out from all records up to the next commit.

    >>> _ = write_singer("n", key="id").run([{"id": 1}])  # doctest: +ELLIPSIS
    {"type":"SCHEMA","stream":"n","schema":{...{"id":{"type":["integer"]}}},"key_properties":["id"]}
    {"type":"RECORD","stream":"n","record":{"id":1}}
    """
    sink = _Printer(stream, key, schema)
    sink.may_wait = not (context.state or context.options.commit_every)
    stdout_sinks(context).append(sink)
    uses_stream_keys = stream is None and key is None
    context.declare(
        Needs(only_shows=True, upserts=bool(key) or uses_stream_keys, key=key_fields(key))
    )
    return sink
