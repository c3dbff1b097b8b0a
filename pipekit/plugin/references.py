"""Finding the names of fields, and secrets, among the settings of stages."""

from collections.abc import Sequence
from typing import Any

from pipekit.core.expression import loose
from pipekit.core.secrets import as_settings, secrets_of
from pipekit.core.stage import Stage, contents, leaves, walk


def names_in(stages: Sequence[Stage]) -> set[str]:
    """Return the names by which the stages between source and sink may refer to fields."""
    names: list[Any] = []
    for stage in walk(stages):
        if stage.kind in ("source", "sink"):
            continue
        keywords = dict(stage.kwargs)
        names += contents(stage)
        names += leaves([stage.args, keywords])
        names += keywords.keys()
        for setting in stage.args:
            if isinstance(setting, dict):
                names += setting.keys()
    return {loose(name) for name in names if isinstance(name, str)}


def secrets_in_config(config: Any) -> set[str]:
    """Return the texts of a program's config that may be secret, for `Context.keep_secret`."""
    stage = as_settings(lambda config: (), (), {"config": config})
    return set(secrets_of(stage, suspects=True))
