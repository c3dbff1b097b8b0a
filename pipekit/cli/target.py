"""`target-pipekit`: a pipeline as a Singer target, for any runner."""

import argparse
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from pipekit import io
from pipekit.cli.singer_config import config_parser, parse_pipeline, read_json_object
from pipekit.core.errors import PipelineError, suggestion, to_stderr
from pipekit.core.pipeline import Pipeline
from pipekit.runtime.console import guarded

_CONFIG_KEYS = ("pipeline", "url", "use", "rejects", "validate")


def main() -> int:
    """Run the target, and return the exit status."""
    parser = config_parser("target-pipekit", "Run a pipeline as a Singer target.")
    return guarded(partial(_target, parser.parse_args()))


def _target(arguments: argparse.Namespace) -> int:
    config = read_json_object(arguments.config)
    _check_spelling(config)
    report = _pipeline_of(config).run(rejects=config.get("rejects"), progress=False)
    to_stderr(report.summary())
    return 0


def _check_spelling(config: dict[str, Any]) -> None:
    """Refuse a key that is nearly one of ours. Others pass, as a runner adds keys of its own."""
    for key in config.keys() - _CONFIG_KEYS:
        if hint := suggestion(key, _CONFIG_KEYS):
            raise PipelineError(f"the config has the key {key!r}{hint}")


def _pipeline_of(config: dict[str, Any]) -> Pipeline[Any, Any]:
    """Build the pipeline, which reads Singer messages and writes to a database by default."""
    pipeline = parse_pipeline(config, config.get("pipeline") or "")
    kinds = [stage.kind for stage in pipeline.stages]
    if "source" not in kinds:
        pipeline = io.read_singer(validate=config.get("validate", True)) | pipeline
    elif "validate" in config:
        raise PipelineError(
            'the "pipeline" has a source of its own, so "validate" does not apply\n'
            "give that source validate= instead"
        )
    if "sink" not in kinds:
        pipeline |= io.write_sql(_database_url(config), schema=config.get("postgres_schema"))
    return pipeline


def _database_url(config: dict[str, Any]) -> Any:
    if "url" not in config and config.get("postgres_database") is not None:
        return _postgres_url(config)
    if config.get("url") is None:
        raise PipelineError(
            'the config needs "url", "postgres_database", or a "pipeline" with a sink'
        )
    return config["url"]


def _postgres_url(config: dict[str, Any]) -> str:
    """Make a URL from the keys that singer-target-postgres takes."""
    given = {}
    for key, value in config.items():
        if key.startswith("postgres_") and value is not None:
            given[key.removeprefix("postgres_")] = value
    given.pop("schema", None)  # it is a setting of the sink
    given["user"] = given.pop("username", None)
    given["dbname"] = given.pop("database")

    settings = {"host": "localhost"}
    settings |= {name: value for name, value in given.items() if value is not None}
    return f"postgresql://?{urlencode(settings, quote_via=quote)}"
