"""From Singer messages to parts."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from pipekit.decorator import stage
from pipekit.engine.atomic import is_device
from pipekit.engine.run import Run, Step
from pipekit.io.files.finding import read_files
from pipekit.io.files.input import Input
from pipekit.io.files.json import json_lines
from pipekit.io.files.output import write_stdout
from pipekit.io.json_text import encode_lines
from pipekit.io.singer.checking import Check, Checker
from pipekit.model.errors import DataError, listing, show
from pipekit.model.fields import loose
from pipekit.model.parts import Checkpoint, Layout, Part
from pipekit.model.stage import Texts, listed
from pipekit.pipeline import Path

MOST_WAITING = 10_000
JOIN_SECONDS = 1.0


def state_listeners(run: Run) -> list[Callable[[Any], None]]:
    """The sinks that pass each STATE on, once it is committed."""
    return run.shared(state_listeners, list)


class _Waiting:
    """Records by stream, in parts. The order within each stream is kept."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.open: dict[str | None, Any] = {}
        self.count, self.has_error = 0, False

    def add(
        self, layout: Layout, items: list[Any], lines: list[Any], error: Exception | None = None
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
    """Small parts are joined, so a STATE may be passed over in favour of a later one."""

    def __init__(
        self, source: Input, wanted: Callable[[str], bool], at: Callable[[Any], Checkpoint]
    ) -> None:
        self.source, self.wanted, self.at = source, wanted, at
        self.streams: dict[str, tuple[Layout, Check]] = {}
        self.names: set[str] = set()
        self.covered, self.uncovered = _Waiting(), _Waiting()
        self.checkpoint: Checkpoint | None = None

    def parts(self, check_end: Callable[[], None] = lambda: None) -> Iterator[Part]:
        due = time.monotonic() + JOIN_SECONDS
        try:
            for block in self.source.blocks():
                for part in json_lines(block):
                    for message, line in part.placed():
                        self._read(message, line, part.error)
                        if self.checkpoint and self.uncovered.has_error:
                            yield from self._up_to_the_state()  # before the run may fail
                is_full = self.covered.count + self.uncovered.count >= MOST_WAITING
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
        try:
            if error or not isinstance(message, dict) or not isinstance(message.get("type"), str):
                raise DataError(
                    f"this is not a Singer message: {error or show(message)}\n"
                    "a tap's log belongs on stderr"
                )
            kind = message["type"].upper()
            if kind == "STATE":
                self._state(_member(message, "value", object))
            elif kind in ("RECORD", "SCHEMA", "ACTIVATE_VERSION", "BATCH"):
                name = _member(message, "stream", str)
                self.names.add(name)
                if self.wanted(name):
                    getattr(self, f"_{kind.lower()}")(name, message, line)
        except DataError as problem:
            raise self.source.error(line, str(problem)) from None

    def _state(self, value: Any) -> None:
        for part in self.uncovered.take():
            self.covered.add(part.layout, part.items, part.lines, part.error)  # type: ignore[arg-type]
        self.checkpoint = self.at(value)

    def _schema(self, name: str, message: dict[str, Any], line: int) -> None:
        schema = _member(message, "schema", dict)
        if not isinstance(schema.get("properties"), dict):
            raise DataError(f'the schema of the stream {name!r} has no "properties"')
        key, bookmarks = (
            _names(message, word) for word in ("key_properties", "bookmark_properties")
        )
        fields = {field: field for field in schema["properties"]}
        layout = Layout(fields, name, schema, key, extras={"bookmark_properties": bookmarks})
        if name not in self.streams or replace(self.streams[name][0], version=None) != layout:
            self.streams[name] = layout, Checker(schema).check_for(schema)
            self.uncovered.add(layout, [], [])

    def _record(self, name: str, message: dict[str, Any], line: int) -> None:
        if name not in self.streams:
            raise DataError(
                f"a record of the stream {name!r} comes before its SCHEMA"
                "\nthe tap must send that first"
            )
        (layout, check), record = self.streams[name], _member(message, "record", dict)
        if message.get("version") != layout.version:
            layout = replace(
                layout, version=message.get("version") and _member(message, "version", int)
            )
            self.streams[name] = layout, check
        try:
            problem = check(record)
        except RecursionError:
            raise DataError(
                f"the schema of the stream {name!r} refers to itself without end"
            ) from None
        if not problem and None in map(record.get, layout.key):
            problem = f" has no value for its key {listing(layout.key)}"
        error = None
        if problem:
            error = DataError(f"a record of {name!r} breaks its schema: record{problem}")
        self.uncovered.add(layout, [record], [line], error)

    def _activate_version(self, name: str, message: dict[str, Any], line: int) -> None:
        layout = self.streams[name][0] if name in self.streams else Layout(stream=name)
        self.uncovered.add(
            replace(layout, version=_member(message, "version", int), replaces_older=True), [], []
        )

    def _batch(self, name: str, message: dict[str, Any], line: int) -> None:
        raise DataError(
            "BATCH messages are not supported\ntake batch_config out of the tap's config"
        )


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


def check_streams_seen(wanted: list[str], seen: set[str]) -> None:
    if seen and (missing := [name for name in wanted if not is_among(seen, name)]):
        raise DataError(
            f"there was no stream {listing(missing)}; the streams are {listing(sorted(seen))}"
        )


def pass_on(run: Run, value: Any, *, or_print: bool) -> None:
    for listener in state_listeners(run):
        listener(value)
    if or_print and not run.outputs.has_stdout:
        write_stdout(encode_lines([value]))


@stage(kind="source", takes_run=True)
def read_singer(step: Step, path: Path = "-", stream: Texts = None) -> Iterator[Part]:
    """Read the records of Singer messages, of all streams or of `stream`.

    Each STATE is printed once all before it is committed, unless the sink writes to stdout.

    >>> _ = write_lines("tap.singer").run([
    ...     {"type": "SCHEMA", "stream": "users", "schema": {"properties": {}}},
    ...     {"type": "RECORD", "stream": "users", "record": {"id": 1}},
    ... ])
    >>> list(read_singer("tap.singer").stream())
    [{'id': 1}]
    """
    run, wanted = step.run, listed(stream)
    if path == "-" or is_device(os.fspath(path)):
        run.outputs.keeps_old = (
            "a pipe cannot tell a tap that crashed from one that finished\n"
            "run the tap with singer_tap(...), or append"
        )

    def at(value: Any) -> Checkpoint:
        has_sink = run.stages[-1].kind == "sink"
        return Checkpoint("singer", value, partial(pass_on, run, value, or_print=has_sink), value)

    def parts(source: Input) -> Iterator[Part]:
        reader = Reader(source, partial(is_among, wanted), at)
        return reader.parts(lambda: check_streams_seen(wanted, reader.names))

    return read_files(step, path, "utf-8", parts)


def is_among(wanted: Collection[str], stream: str) -> bool:
    """Where no stream is named, all are wanted."""
    return not wanted or loose(stream) in map(loose, wanted)
