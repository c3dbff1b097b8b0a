"""Telling which built-in a stage is, and what its settings are."""

from typing import Any

from pipekit.core.definition import Stage, is_built_in


def built_in_name(stage: Stage) -> str:
    """Return the name of a built-in stage, and nothing for any other."""
    func = stage.definition.func
    return getattr(func, "__name__", "conversion") if is_built_in(func) else ""


def settings_of(stage: Stage) -> dict[str, Any]:
    """Return a stage's settings by name, however they were passed."""
    settings: dict[str, Any] = dict(stage.kwargs)
    for place, value in enumerate(stage.args):
        parameter = stage.definition.parameter_for(place)
        assert parameter
        is_one_of_many = parameter.kind is parameter.VAR_POSITIONAL
        settings[f"{parameter.name} {place}" if is_one_of_many else parameter.name] = value
    return settings
