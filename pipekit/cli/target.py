"""`target-pipekit`: a pipeline as a Singer target, for any runner."""

import argparse
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from pipekit import io
from pipekit.cli.singer_config import config_parser, object_in, pipeline_in
from pipekit.core.errors import PipelineError, suggestion, to_stderr
from pipekit.runtime.console import guarded


def _url(config: dict[str, Any]) -> Any:
    """Return the URL, or make one from the keys that singer-target-postgres takes."""
    if "url" in config or "postgres_database" not in config:
        return config.get("url")
    given = {
        key.removeprefix("postgres_"): v
        for key, v in config.items()
        if key.startswith("postgres_") and v is not None
    }
    given["user"] = given.pop("username", None)
    given["dbname"] = given.pop("database")
    settings = {"host": "localhost"} | {
        key: value for key, value in given.items() if key != "schema" and value is not None
    }
    return f"postgresql://?{urlencode(settings, quote_via=quote)}"


def _target(arguments: argparse.Namespace) -> int:
    config = object_in(arguments.config)
    known = "pipeline", "url", "use", "rejects", "validate"
    for key in config.keys() - known:  # a runner adds keys of its own, so only near misses count
        if near := suggestion(key, known):
            raise PipelineError(f"the config has the key {key!r}{near}")
    pipeline = pipeline_in(config, config.get("pipeline") or "")
    kinds = [one.kind for one in pipeline.stages]
    if "source" not in kinds:
        pipeline = io.read_singer(validate=config.get("validate", True)) | pipeline
    elif "validate" in config:
        raise PipelineError(
            'the "pipeline" has a source of its own, so "validate" does not apply\n'
            "give that source validate= instead"
        )
    if "sink" not in kinds:
        if (url := _url(config)) is None:
            raise PipelineError(
                'the config needs "url", "postgres_database", or a "pipeline" with a sink'
            )
        pipeline |= io.write_sql(url, schema=config.get("postgres_schema"))
    report = pipeline.run(rejects=config.get("rejects"), progress=False)
    to_stderr(report.summary())
    return 0


def main() -> int:
    parser = config_parser("target-pipekit", "Run a pipeline as a Singer target.")
    return guarded(partial(_target, parser.parse_args()))
