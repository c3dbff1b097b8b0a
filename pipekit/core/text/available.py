"""Listing the names that text may use."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from pipekit.core.catalogue import BUILT_IN_NAMES, built_in
from pipekit.core.definition import definition_of, is_pipeline
from pipekit.core.errors import PipelineError
from pipekit.core.functions import is_curried
from pipekit.core.references import env
from pipekit.core.text.names import EXCEPTIONS, PYTHONS_OWN, Names, Use


class StageInfo(NamedTuple):
    """What a name stands for. `summary` is the first line of its docstring.

    `kind` is the kind of a stage, or "flow" if the stage's settings decide that. For a name that is
    no stage, it is "pipeline" or "setting".
    """

    kind: str
    settings: Mapping[str, inspect.Parameter]
    summary: str


def available(use: Use = None, builtins: bool = True) -> dict[str, StageInfo]:
    """Map each name that text may use to its kind, settings and summary.

    >>> kind, settings, summary = available()["truncate"]
    >>> kind, list(settings), summary
    ('map', ['n'], 'Keep the first `n` characters.')
    """
    found: dict[str, StageInfo] = {}
    for group in groups_of(Names(use, builtins=builtins)).values():
        for name, value in group.items():
            if name not in found:
                found[name] = info_of(value)
    return found


def groups_of(names: Names) -> dict[str, dict[str, Any]]:
    """Return the functions under each heading, in the order in which a name is looked up."""
    own = names.listed()
    if not names.has_builtins:
        return {"yours": own}
    return {
        "yours": own,
        "built in": {name: built_in(name) for name in BUILT_IN_NAMES},
        "Python's": {name: one for name, one in PYTHONS_OWN.items() if name not in EXCEPTIONS},
        "plug-ins": names.plugins.listed(taken=[*names.own.bare, *BUILT_IN_NAMES, *PYTHONS_OWN]),
    }


def info_of(value: Any) -> StageInfo:
    """Describe a function, a stage or a pipeline."""
    summary = description(value).partition("\n")[0]
    if value is env:
        return StageInfo("setting", inspect.signature(value).parameters, summary)
    if is_pipeline(value):
        return StageInfo("pipeline", {}, summary)
    kind = definition_of(value).kind
    return StageInfo(kind if isinstance(kind, str) else "flow", _settings_of(value), summary)


def description(value: object) -> str:
    """Return the docstring of a function, or the stages of a pipeline."""
    if is_pipeline(value):
        return repr(value)
    return inspect.getdoc(value) or ""


def _settings_of(value: object) -> dict[str, inspect.Parameter]:
    if is_curried(value):
        return _before_the_item(value)
    try:
        return dict(definition_of(value).settings.parameters)
    except PipelineError:  # it takes no item, so it can only be another stage's setting
        return {}


def _before_the_item(curried: Any) -> dict[str, inspect.Parameter]:
    """Return the parameters of a curried function, without the last required one: the item."""
    try:
        parameters = dict(inspect.signature(curried.func).parameters)
    except ValueError:  # many functions in C have no signature
        return {}
    needed = [name for name, one in parameters.items() if one.default is one.empty]
    if needed:
        del parameters[needed[-1]]
    return parameters
