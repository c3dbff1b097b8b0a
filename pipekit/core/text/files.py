"""Decoding a pipeline's file, which holds the text form or a config in JSON, TOML or YAML."""

import os
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from pipekit.core.definition import Path
from pipekit.core.errors import PipelineError, listing, show
from pipekit.core.extras import optional
from pipekit.core.text.source import MAX_TEXT

_SHAPE = 'a config is a list of stages, or has that list under its one key, "stages"'


def is_config(path: Path) -> bool:
    """Tell whether a file's name says that it is JSON, TOML or YAML."""
    return _suffix(path) in _DECODERS


def entries_in(text: str, path: Path) -> list[Any]:
    """Return what `from_names` takes for the text of a file."""
    if not is_config(path) or _was_saved(text):
        return [text]
    if len(text) > MAX_TEXT:
        raise PipelineError(f"the config has more than {MAX_TEXT:,} characters")
    try:
        config = _DECODERS[_suffix(path)](text)
    except RecursionError:
        raise PipelineError("the config is nested too deep") from None
    if isinstance(config, dict):
        if list(config) != ["stages"]:
            raise PipelineError(f"the keys of this config are {listing(config)}\n{_SHAPE}")
        config = config["stages"]
    if not isinstance(config, list):
        raise PipelineError(f"this config has no list of stages\n{_SHAPE}")
    return config


def _suffix(path: Path) -> str:
    return os.path.splitext(path)[1].lower()


def _was_saved(text: str) -> bool:
    """Tell whether `save` wrote a text. That is the text form, whatever the file's name."""
    first_line = text.partition("\n")[0].rstrip()
    return first_line.startswith("# pipekit ") and first_line.removeprefix("# pipekit ").isdigit()


def _invalid(language: str, cause: object) -> PipelineError:
    return PipelineError(
        f"this is not valid {language}: {cause}\n"
        "correct it, or for the text form, end the file's name in .pipe"
    )


def _check_once(keys: Iterable[Hashable]) -> None:
    """Refuse a repeated key, of which JSON and YAML would keep only the last."""
    seen = set()
    for key in keys:
        if key in seen:
            raise ValueError(f"the key {show(key)} is given twice")
        seen.add(key)


# Each library is imported only for a file that needs it.


def _from_json(text: str) -> Any:
    import json

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _check_once(key for key, _ in pairs)
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=as_dict)
    except ValueError as error:
        raise _invalid("JSON", error) from None


def _from_toml(text: str) -> Any:
    import tomllib

    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise _invalid("TOML", error) from None


def _from_yaml(text: str) -> Any:
    yaml = optional("yaml", "yaml")

    class Loader(yaml.SafeLoader):  # type: ignore[name-defined, misc]
        def compose_mapping_node(self, anchor: str | None) -> Any:
            node = super().compose_mapping_node(anchor)
            _check_once(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
            return node

    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, with any secret in it
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}"
        raise _invalid("YAML", f"{error.problem} (at {place})") from None
    except (yaml.YAMLError, ValueError) as error:
        raise _invalid("YAML", str(error).partition("\n")[0]) from None


_DECODERS: dict[str, Callable[[str], Any]] = {
    ".json": _from_json,
    ".toml": _from_toml,
    ".yaml": _from_yaml,
    ".yml": _from_yaml,
}
