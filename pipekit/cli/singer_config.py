"""The config that `tap-pipekit` and `target-pipekit` take."""

import argparse
from typing import Any

from pipekit.core.errors import PipelineError
from pipekit.core.pipeline import Pipeline
from pipekit.core.text.modules import load_module
from pipekit.values.fields import listed
from pipekit.values.json_text import decode_json


def config_parser(name: str, summary: str) -> argparse.ArgumentParser:
    """Return a parser with the `--config` option that every Singer program has."""
    parser = argparse.ArgumentParser(name, description=f"{summary} docs/singer.md has the config.")
    parser.add_argument("-c", "--config", required=True, metavar="FILE")
    return parser


def read_json_object(path: str) -> dict[str, Any]:
    """Read a config, a catalog or a state. An error quotes none of it, as it may hold secrets."""
    with open(path, encoding="utf-8-sig") as file:
        try:
            value = decode_json(file.read())
        except ValueError as error:
            line = getattr(error, "line", 1)
            raise PipelineError(f"{path} is not valid JSON, near line {line}") from None
    if not isinstance(value, dict):
        raise PipelineError(f"{path} must hold a JSON object")
    return value


def parse_pipeline(config: dict[str, Any], text: Any) -> Pipeline[Any, Any]:
    """Build a pipeline from a text or a list of texts, with the config's "use" modules."""
    modules = [load_module(name) for name in listed(config.get("use"))]
    texts = text if isinstance(text, list) else [text]
    return Pipeline.from_names(texts, use=modules, trusted=True)
