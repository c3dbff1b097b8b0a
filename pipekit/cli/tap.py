"""`tap-pipekit`: pipelines as a Singer tap, for any runner.

The Singer connector is imported within functions, so that its absence is an error like any other.
"""

import argparse
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from pipekit.cli.singer_config import config_parser, parse_pipeline, read_json_object
from pipekit.core.errors import PipelineError
from pipekit.core.pipeline import Pipeline
from pipekit.plugin.stdout import write_stdout
from pipekit.runtime.console import guarded
from pipekit.runtime.execute import execute
from pipekit.runtime.options import Options
from pipekit.runtime.protocols import Layout
from pipekit.runtime.run import Run
from pipekit.runtime.state import MemoryState
from pipekit.stages import take
from pipekit.values.fields import listed
from pipekit.values.json_text import encode_json_lines

Json = dict[str, Any]

_SAMPLE_SIZE = 1_000
_STREAM_KEYS = {"pipeline", "key", "schema"}
_EXAMPLE_CONFIG = """{"streams": {"users": {"pipeline": "read_csv('users.csv')", "key": "id"}}}"""


class _Stream(NamedTuple):
    """One of the config's "streams"."""

    name: str
    pipeline: Pipeline[Any, Any]
    key: list[str]
    schema: Mapping[str, Any] | None


def main() -> int:
    """Run the tap, and return the exit status."""
    parser = config_parser("tap-pipekit", "Run pipelines as a Singer tap.")
    parser.add_argument("-s", "--state", metavar="FILE")
    parser.add_argument("--catalog", metavar="FILE")
    parser.add_argument("-d", "--discover", action="store_true")
    return guarded(partial(_tap, parser.parse_args()))


def _tap(arguments: argparse.Namespace) -> int:
    from pipekit.io import write_singer  # first, as it explains a missing connector
    from pipekit.io.singer.writer import state_line

    streams = _streams_in(read_json_object(arguments.config))
    if arguments.discover:
        entries = [_catalog_entry(stream) for stream in streams]
        write_stdout(encode_json_lines([{"streams": entries}]))
        return 0
    catalog = _read_catalog(arguments.catalog)
    state = _read_state(arguments.state)
    for stream in _selected(streams, catalog):
        pipeline = stream.pipeline | write_singer(stream.name, stream.key, stream.schema)
        execute(Run(pipeline.stages, Options(), state), None)
        write_stdout(state_line({"bookmarks": state.entries}))
    return 0


def _streams_in(config: Json) -> list[_Stream]:
    streams = []
    for name, settings in _settings_of_streams(config).items():
        pipeline = parse_pipeline(config, settings["pipeline"])
        key = listed(settings.get("key"))
        streams.append(_Stream(name, pipeline, key, settings.get("schema")))
    return streams


def _settings_of_streams(config: Json) -> dict[str, Json]:
    """Return each stream's settings as an object. The config may give just the pipeline."""
    given = config.get("streams")
    if not given or not isinstance(given, dict):
        raise _config_error()
    streams = {}
    for name, settings in given.items():
        if not isinstance(settings, dict):
            settings = {"pipeline": settings}
        if "pipeline" not in settings or not settings.keys() <= _STREAM_KEYS:
            raise _config_error()
        streams[name] = settings
    return streams


def _config_error() -> PipelineError:
    return PipelineError(
        'the config needs "streams", each with "pipeline", and perhaps "key" and "schema"\n'
        f"such as {_EXAMPLE_CONFIG}"
    )


def _catalog_entry(stream: _Stream) -> Json:
    """Return what `--discover` says of a stream."""
    from pipekit.io.singer.catalog import metadata

    schema = stream.schema
    if schema is None:
        schema = _schema_of_sample(stream)
    entry = {
        "tap_stream_id": stream.name,
        "stream": stream.name,
        "schema": schema,
        "key_properties": stream.key,
    }
    metadata(entry).update({"selected-by-default": True, "table-key-properties": stream.key})
    for field in schema.get("properties", ()):
        inclusion = "automatic" if field in stream.key else "available"
        metadata(entry, "properties", field)["inclusion"] = inclusion
    return entry


def _schema_of_sample(stream: _Stream) -> Mapping[str, Any]:
    from pipekit.io.singer.output_schema import Description

    sample = stream.pipeline | take(_SAMPLE_SIZE)
    run = Run(sample.stages, Options(), MemoryState({}, "the state"))
    description = Description(Layout(), tuple(stream.key))
    description.add(execute(run, None).items)
    return description.schema()


def _read_catalog(path: str | None) -> dict[str, Json] | None:
    """Return the entries of a catalog by their streams' names, or None if there is no catalog."""
    if not path:
        return None
    catalog = read_json_object(path)
    entries = catalog.get("streams")
    if entries is None and "streams" in catalog:  # an explicit null selects every stream
        return None
    if not isinstance(entries, list) or not all("tap_stream_id" in entry for entry in entries):
        raise PipelineError(f"{path} is not a catalog\nmake one with --discover")
    return {entry["tap_stream_id"]: entry for entry in entries}


def _read_state(path: str | None) -> MemoryState:
    saved = read_json_object(path) if path else {}
    bookmarks = saved.get("bookmarks") if saved else {}
    return MemoryState(bookmarks, f"the state {path}")


def _selected(streams: list[_Stream], catalog: dict[str, Json] | None) -> Iterator[_Stream]:
    """Yield the streams that a catalog selects, each without the fields that it deselects."""
    from pipekit.io.singer.catalog import is_selected, metadata

    if catalog is None:
        yield from streams
        return
    for stream in streams:
        entry = catalog.get(stream.name, {})
        is_selected_in_schema = entry.get("schema", {}).get("selected")
        if is_selected(metadata(entry), otherwise=is_selected_in_schema):
            yield _without_deselected_fields(stream, entry)


def _without_deselected_fields(stream: _Stream, entry: Json) -> _Stream:
    from pipekit.io.singer.deselection import deselect, deselected, schema_without

    paths = deselected(entry, stream.key)
    if not paths:
        return stream
    schema = stream.schema
    for path in paths:
        if schema:
            schema = schema_without(schema, path, schema)
    return stream._replace(pipeline=stream.pipeline | deselect(paths), schema=schema)
