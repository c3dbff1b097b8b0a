"""`tap-pipekit`: pipelines as a Singer tap, for any runner."""

import argparse
from functools import partial
from typing import Any

from pipekit.cli.singer_config import config_parser, object_in, pipeline_in
from pipekit.core.errors import PipelineError
from pipekit.plugin.stdout import write_stdout
from pipekit.runtime.console import guarded
from pipekit.runtime.execute import execute
from pipekit.runtime.options import Options
from pipekit.runtime.protocols import Layout
from pipekit.runtime.run import Run
from pipekit.runtime.state import MemoryState
from pipekit.stages import take
from pipekit.values.fields import listed
from pipekit.values.json_text import encode_lines

_SAMPLE = 1_000


def _streams(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    given = config.get("streams")
    given = given if isinstance(given, dict) else {}
    streams = {n: s if isinstance(s, dict) else {"pipeline": s} for n, s in given.items()}
    if not streams or not all(
        "pipeline" in s and s.keys() <= {"pipeline", "key", "schema"} for s in streams.values()
    ):
        example = '{"streams": {"users": {"pipeline": "read_csv(\'users.csv\')", "key": "id"}}}'
        raise PipelineError(
            f'the config needs "streams", each with "pipeline", and perhaps "key" and "schema"\n'
            f"such as {example}"
        )
    for stream in streams.values():
        stream["pipeline"] = pipeline_in(config, stream["pipeline"])
        stream["key"] = listed(stream.get("key"))
    return streams


def _entry(name: str, stream: dict[str, Any]) -> dict[str, Any]:
    """Return a stream's entry in the catalog. Without a schema, infer one from a sample."""
    from pipekit.io.singer.catalog import metadata
    from pipekit.io.singer.output_schema import Description

    key = stream["key"]
    schema = stream.get("schema")
    if schema is None:
        sample = stream["pipeline"] | take(_SAMPLE)
        run = Run(sample.stages, Options(), MemoryState({}, "the state"))
        description = Description(Layout(), tuple(key))
        description.add(execute(run, None).items)
        schema = description.schema()
    entry = {"tap_stream_id": name, "stream": name, "schema": schema, "key_properties": key}
    metadata(entry).update({"selected-by-default": True, "table-key-properties": key})
    for field in schema.get("properties", ()):
        inclusion = "automatic" if field in key else "available"
        metadata(entry, "properties", field)["inclusion"] = inclusion
    return entry


def _tap(arguments: argparse.Namespace) -> int:
    # Here, a missing connector is an error like any other.
    from pipekit.io import write_singer
    from pipekit.io.singer.catalog import is_selected, metadata
    from pipekit.io.singer.deselection import deselect, deselected, schema_without
    from pipekit.io.singer.writer import state_line

    streams = _streams(object_in(arguments.config))
    if arguments.discover:
        write_stdout(encode_lines([{"streams": [_entry(*stream) for stream in streams.items()]}]))
        return 0
    catalog = object_in(arguments.catalog).get("streams", 0) if arguments.catalog else None
    is_valid = isinstance(catalog, list) and all("tap_stream_id" in entry for entry in catalog)
    if catalog is not None and not is_valid:
        raise PipelineError(f"{arguments.catalog} is not a catalog\nmake one with --discover")
    entries = {entry["tap_stream_id"]: entry for entry in catalog or ()}
    given = object_in(arguments.state) if arguments.state else {}
    state = MemoryState(given.get("bookmarks") if given else {}, f"the state {arguments.state}")
    for name, stream in streams.items():
        entry = entries.get(name, {})
        by_default = catalog is None or entry.get("schema", {}).get("selected")
        if not is_selected(metadata(entry), otherwise=by_default):
            continue
        pipeline = stream["pipeline"]
        schema = stream.get("schema")
        if paths := deselected(entry, stream["key"]):
            pipeline |= deselect(paths)
            for path in paths:
                schema = schema and schema_without(schema, path, schema)
        pipeline |= write_singer(name, stream["key"], schema)
        execute(Run(pipeline.stages, Options(), state), None)
        write_stdout(state_line({"bookmarks": state.entries}))
    return 0


def main() -> int:
    parser = config_parser("tap-pipekit", "Run pipelines as a Singer tap.")
    parser.add_argument("-s", "--state", metavar="FILE")
    parser.add_argument("--catalog", metavar="FILE")
    parser.add_argument("-d", "--discover", action="store_true")
    return guarded(partial(_tap, parser.parse_args()))
