"""From records to Singer messages."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pipekit import DataError, Layout, Refused, Sink, stage
from pipekit.io.singer.output_schema import Description
from pipekit.io.singer.reader import StateWriter, TimedLine
from pipekit.plugin import (
    Context,
    JsonChecker,
    Keys,
    Method,
    Needs,
    Spool,
    current_name,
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
    """Messages wait on disk until the commit, so that a SCHEMA can describe all that follow it."""

    def __init__(self, stream: str | None, key: Keys, schema: Mapping[str, Any] | None) -> None:
        self.name, self.given = stream, schema and {"type": "object", **schema}
        self.key = key
        self.many_streams = stream is None
        self.check = self.given and JsonChecker(self.given, closed=True).check_for(self.given)
        self.descriptions: dict[str, Description] = {}
        self.sent: dict[str, bytes] = {}
        self.spool = Spool()
        self.queue: list[Callable[[], Iterator[bytes]]] = []
        self.stream = stream or ""
        self.version: dict[str, int] = {}
        self.announced: dict[str, int] = {}
        self.lines: list[Any] = []

    def begin(self, layout: Layout) -> None:
        if layout.stream is None and (self.name is None or self.descriptions):
            for description in self.descriptions.values() if layout.fields else ():
                description.expect(layout)
            return
        stream = self.stream = self.name or layout.stream or ""
        self.version = {} if layout.version is None else {"version": layout.version}
        if layout.json_schema is not None or layout.stream is None:
            known, key = self.descriptions.get(stream), key_of(layout, self.key)
            if known is None or (known.layout.json_schema, known.key) != (layout.json_schema, key):
                known = self.descriptions[stream] = Description(layout, key)
            self.queue.append(partial(self._schema, stream, known))
        # An announcement goes out once, as a second would follow records and so complete them.
        if layout.announced is not None and layout.announced != self.announced.get(stream):
            self.announced[stream] = layout.announced
            self._activate(layout.announced)
        if layout.replaces_older:
            self._activate(layout.version)

    def _activate(self, version: int | None) -> None:
        message = {"type": "ACTIVATE_VERSION", "stream": self.stream, "version": version}
        self._enqueue(encode_json_lines([message]))

    def _enqueue(self, data: bytes) -> None:
        place = self.spool.extend([data])
        self.queue.append(lambda: self.spool.read(place))

    def _schema(self, stream: str, description: Description) -> Iterator[bytes]:
        layout = description.layout
        message = {
            "type": "SCHEMA",
            "stream": stream,
            "schema": self.given or description.schema(),
            "key_properties": description.key,
        }
        given = (layout.extras or {}).get("bookmark_properties", ())
        bookmarks = (current_name(layout, name) for name in given)
        if kept := [name for name in bookmarks if name in description.shapes]:
            message["bookmark_properties"] = kept
        if self.sent.get(stream) != (line := encode_json_lines([message])):
            self.sent[stream] = line
            yield line

    wants_lines = True

    def locate(self, lines: list[Any]) -> None:
        """Take the line numbers of the next batch, which may carry `time_extracted`."""
        self.lines = lines

    def write(self, items: list[Any]) -> None:
        need_records(items)
        if self.stream not in self.descriptions:
            raise DataError('the records belong to no stream\nname one, as in stream="users"')
        description = self.descriptions[self.stream]
        for index, record in enumerate(items):
            if None in map(record.get, description.key):
                raise Refused(
                    f"the record has no value for the key {listing(description.key)}; "
                    f"its fields are {listing(record)}\nkeep it, or give another key=",
                    index,
                )
            if self.check and (problem := self.check(decode_json(encode_json(record)))):
                raise Refused(f"the record breaks schema=: {self.stream}{problem}", index)
        start = {"type": "RECORD", "stream": self.stream, **self.version}
        messages: list[dict[str, Any]] = [{**start, "record": record} for record in items]
        for message, line in zip(messages, self.lines, strict=False):
            if type(line) is TimedLine:
                message["time_extracted"] = line.time_extracted
        data = encode_json_lines(messages)
        if not self.queue:  # since the last commit, the records may have gained fields
            self.queue.append(partial(self._schema, self.stream, description))
        self._enqueue(data)
        description.add(items)

    def messages(self) -> Iterator[bytes]:
        queue, self.queue = self.queue, []
        for entry in queue:
            yield from entry()
        self.spool.close()

    def close(self) -> None:
        self.spool.close()


def state_line(value: Any) -> bytes:
    return encode_json_lines([{"type": "STATE", "value": value}])


class _Printer(MessageSink, StateWriter):
    commits_often = True
    may_wait = False
    """Whether messages may wait for a field's first value, as no saved state can run ahead."""

    def finish(self) -> None:
        self.may_wait = False

    def commit(self) -> None:
        if not (self.may_wait and any(d.has_only_nulls() for d in self.descriptions.values())):
            for data in self.messages():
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
