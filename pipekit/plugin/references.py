"""Finding names and secrets among settings."""

from collections.abc import Sequence
from typing import Any

from pipekit.core.expression import loose
from pipekit.core.secrets import as_settings, secrets_of
from pipekit.core.stage import Stage, contents, leaves, walk


def names_in(stages: Sequence[Stage]) -> set[str]:
    """Return the names by which the stages between source and sink may refer to fields."""
    names: list[Any] = []
    for stage in walk(stages):
        if stage.kind not in ("source", "sink"):
            mappings = [one for one in (*stage.args, dict(stage.kwargs)) if isinstance(one, dict)]
            names += [*contents(stage), *leaves([stage.args, dict(stage.kwargs)])]
            names += [name for mapping in mappings for name in mapping]
    return {loose(name) for name in names if isinstance(name, str)}


def secrets_in_config(config: Any) -> set[str]:
    """Return the texts of a program's config that may be secret, for `Context.keep_secret`."""
    holder = as_settings(lambda config: (), (), {"config": config})
    return set(secrets_of(holder, suspects=True))
