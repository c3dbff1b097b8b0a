"""Listing the names that text may use."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pipekit.core.catalogue import BUILT_IN_NAMES, built_in
from pipekit.core.definition import definition_of, is_pipeline
from pipekit.core.errors import PipelineError
from pipekit.core.functions import is_curried
from pipekit.core.text.names import EXCEPTIONS, PYTHONS_OWN, Names, Use


class StageInfo(NamedTuple):
    """What a name stands for. `summary` is the first line of its docstring.

    `kind` is that of a stage; "flow" if its settings decide that; "pipeline"; or "setting".
    """

    kind: str
    settings: Mapping[str, inspect.Parameter]
    summary: str


def description(value: Any) -> str:
    return repr(value) if is_pipeline(value) else inspect.getdoc(value) or ""


def info_of(value: Any) -> StageInfo:
    summary, definition = description(value).partition("\n")[0], definition_of(value)
    if value is built_in("env"):
        return StageInfo("setting", inspect.signature(value).parameters, summary)
    if is_pipeline(value):
        return StageInfo("pipeline", {}, summary)
    settings = {}
    with suppress(PipelineError):  # it takes no item, so it can only be another stage's setting
        settings = dict(definition.settings.parameters)
    if is_curried(value):
        settings = _before_the_item(value)
    return StageInfo(
        definition.kind if isinstance(definition.kind, str) else "flow", settings, summary
    )


def _before_the_item(curried: Any) -> dict[str, inspect.Parameter]:
    """Return the parameters of a curried function, but for the last one that it needs."""
    with suppress(ValueError):
        parameters = dict(inspect.signature(curried.func).parameters)
        needed = [name for name, one in parameters.items() if one.default is one.empty]
        return {name: one for name, one in parameters.items() if [name] != needed[-1:]}
    return {}


def groups_of(names: Names) -> dict[str, dict[str, Any]]:
    """Return the functions under each heading, in the order in which a name is looked up."""
    own = names.own.listed()
    if not names.has_builtins:
        return {"yours": own}
    return {
        "yours": own,
        "built in": {name: built_in(name) for name in BUILT_IN_NAMES},
        "Python's": {name: one for name, one in PYTHONS_OWN.items() if name not in EXCEPTIONS},
        "plug-ins": names.plugins.listed(taken=[*names.own.bare, *BUILT_IN_NAMES, *PYTHONS_OWN]),
    }


def available(use: Use = None, builtins: bool = True) -> dict[str, StageInfo]:
    """Map each name that text may use to its kind, settings and summary.

    >>> kind, settings, summary = available()["truncate"]
    >>> kind, list(settings), summary
    ('map', ['n'], 'Keep the first `n` characters.')
    """
    found: dict[str, StageInfo] = {}
    for group in groups_of(Names(use, builtins=builtins)).values():
        found |= {name: info_of(value) for name, value in group.items() if name not in found}
    return found
