"""`tap-pipekit` and `target-pipekit`: pipelines as plug-ins for any Singer runner."""

import argparse
import sys
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from toolz import dissoc

from pipekit.cli import guarded
from pipekit.engine.options import Options
from pipekit.engine.run import Run
from pipekit.engine.state import MemoryState
from pipekit.engine.verbs import execute
from pipekit.io import read_singer, write_singer, write_sql
from pipekit.io.files.output import write_stdout
from pipekit.io.json_text import decode, encode_lines
from pipekit.io.singer.catalog import is_selected, metadata
from pipekit.io.singer.describing import Description
from pipekit.io.singer.writing import state_line
from pipekit.language.modules import load_module
from pipekit.model.errors import PipelineError, suggestion
from pipekit.model.parts import Layout
from pipekit.pipeline import Pipeline
from pipekit.stages import drop, fill, take

_SAMPLE = 1_000


def _parser(name: str, summary: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, description=f"{summary} docs/singer.md has the config.")
    parser.add_argument("-c", "--config", required=True, metavar="FILE")
    return parser


def _object_in(path: str) -> dict[str, Any]:
    with open(path, encoding="utf-8-sig") as file:
        try:
            value = decode(file.read())
        except ValueError as error:
            raise PipelineError(
                f"{path} is not valid JSON, near line {getattr(error, 'line', 1)}"
            ) from None
    if not isinstance(value, dict):
        raise PipelineError(f"{path} must hold a JSON object")
    return value


def _pipeline(config: dict[str, Any], text: Any) -> Pipeline[Any, Any]:
    use = config.get("use") or []
    modules = [load_module(name) for name in ([use] if isinstance(use, str) else use)]
    return Pipeline.from_names(
        text if isinstance(text, list) else [text], use=modules, trusted=True
    )


def _streams(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    given = config.get("streams")
    streams = (
        {n: s if isinstance(s, dict) else {"pipeline": s} for n, s in given.items()}
        if isinstance(given, dict)
        else {}
    )
    if not streams or not all(
        "pipeline" in s and s.keys() <= {"pipeline", "key", "schema"} for s in streams.values()
    ):
        example = '{"streams": {"users": {"pipeline": "read_csv(\'users.csv\')", "key": "id"}}}'
        raise PipelineError(
            f'the config needs "streams", each with "pipeline", and perhaps "key" and "schema"\n'
            f"such as {example}"
        )
    for stream in streams.values():
        key = stream.get("key", [])
        stream |= {
            "pipeline": _pipeline(config, stream["pipeline"]),
            "key": [key] if isinstance(key, str) else key,
        }
    return streams


def _entry(name: str, stream: dict[str, Any]) -> dict[str, Any]:
    schema = stream.get("schema")
    if schema is None:
        run = Run((stream["pipeline"] | take(_SAMPLE)).stages, Options())
        run.state = MemoryState({}, "the state")
        description = Description(Layout(), tuple(stream["key"]))
        description.add(execute(run, None).items)
        schema = description.schema()
    entry = {
        "tap_stream_id": name,
        "stream": name,
        "schema": schema,
        "key_properties": stream["key"],
    }
    metadata(entry).update({"selected-by-default": True, "table-key-properties": stream["key"]})
    for field in schema.get("properties", ()):
        metadata(entry, "properties", field)["inclusion"] = (
            "automatic" if field in stream["key"] else "available"
        )
    return entry


def _unselected(entry: dict[str, Any], key: list[str]) -> set[str]:
    fields = {
        one["breadcrumb"][1]: one["metadata"]
        for one in entry["metadata"]
        if len(one["breadcrumb"]) == 2
    }
    return {
        name
        for name, facts in fields.items()
        if name not in key and not is_selected(facts, otherwise=True)
    }


def _tap(arguments: argparse.Namespace) -> int:
    streams = _streams(_object_in(arguments.config))
    if arguments.discover:
        write_stdout(encode_lines([{"streams": [_entry(*stream) for stream in streams.items()]}]))
        return 0
    catalog = _object_in(arguments.catalog).get("streams", 0) if arguments.catalog else None
    if catalog is not None and not (
        isinstance(catalog, list) and all("tap_stream_id" in e for e in catalog)
    ):
        raise PipelineError(f"{arguments.catalog} is not a catalog\nmake one with --discover")
    entries = {entry["tap_stream_id"]: entry for entry in catalog or ()}
    given = _object_in(arguments.state) if arguments.state else {}
    state = MemoryState(given.get("bookmarks") if given else {}, f"the state {arguments.state}")
    for name, stream in streams.items():
        entry = entries.get(name, {})
        if not is_selected(
            metadata(entry), otherwise=catalog is None or entry.get("schema", {}).get("selected")
        ):
            continue
        pipeline, schema = stream["pipeline"], stream.get("schema")
        if hidden := _unselected(entry, stream["key"]):
            pipeline |= fill(dict.fromkeys(hidden)) | drop(*hidden)
            schema = schema and schema | {
                "properties": dissoc(schema.get("properties", {}), *hidden)
            }
        run = Run((pipeline | write_singer(name, stream["key"], schema)).stages, Options())
        run.state = state
        execute(run, None)
        write_stdout(state_line({"bookmarks": state.entries}))
    return 0


def _url(config: dict[str, Any]) -> Any:
    """The URL, or one made from the keys that singer-target-postgres takes."""
    if "url" in config or "postgres_database" not in config:
        return config.get("url")
    given = {
        key.removeprefix("postgres_"): v
        for key, v in config.items()
        if key.startswith("postgres_") and v is not None
    }
    given["user"], given["dbname"] = given.pop("username", None), given.pop("database")
    settings = {"host": "localhost"} | {
        key: value for key, value in given.items() if key != "schema" and value is not None
    }
    return f"postgresql://?{urlencode(settings, quote_via=quote)}"


def _target(arguments: argparse.Namespace) -> int:
    config = _object_in(arguments.config)
    known = "pipeline", "url", "use", "rejects"
    for key in config.keys() - known:  # a runner adds keys of its own, so only near misses count
        if near := suggestion(key, known):
            raise PipelineError(f"the config has the key {key!r}{near}")
    pipeline = _pipeline(config, config.get("pipeline") or "")
    kinds = [one.kind for one in pipeline.stages]
    if "source" not in kinds:
        pipeline = read_singer() | pipeline
    if "sink" not in kinds:
        if (url := _url(config)) is None:
            raise PipelineError(
                'the config needs "url", "postgres_database", or a "pipeline" with a sink'
            )
        pipeline |= write_sql(url, schema=config.get("postgres_schema"))
    report = pipeline.run(rejects=config.get("rejects"), progress=False)
    print(report.summary(), file=sys.stderr)
    return 0


def tap() -> int:
    parser = _parser("tap-pipekit", "Run pipelines as a Singer tap.")
    parser.add_argument("-s", "--state", metavar="FILE")
    parser.add_argument("--catalog", metavar="FILE")
    parser.add_argument("-d", "--discover", action="store_true")
    return guarded(partial(_tap, parser.parse_args()))


def target() -> int:
    parser = _parser("target-pipekit", "Run a pipeline as a Singer target.")
    return guarded(partial(_target, parser.parse_args()))
