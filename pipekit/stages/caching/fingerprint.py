"""The fingerprint of some stages, which changes whenever their results may.

It has two hashes. `SettingsDescriber` spells out the stages with their settings, and collects the
functions and classes among them. `CodeDescriber` follows those to all the code that they name.
"""

from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

import toolz

from pipekit.core.binder import Binder
from pipekit.core.stage import Stage
from pipekit.stages.caching.code_describer import CodeDescriber
from pipekit.stages.caching.keys import hash_of
from pipekit.stages.caching.origins import script_of
from pipekit.stages.caching.settings_describer import SettingsDescriber, VersionedSettingsDescriber
from pipekit.stages.caching.usage import Usage, usage_of
from pipekit.stages.caching.watchlist import Watchlist


class Fingerprint(NamedTuple):
    """What identifies some stages in the cache."""

    stages: bytes
    """The hash of their names and settings."""
    code: bytes
    """The hash of their code, or of the version that stands for it."""
    classes: dict[str, type]
    """The user's classes that the code names, by their full names."""
    watchlist: Watchlist
    """The values that went into the hashes. If one changes, the fingerprint is out of date."""
    scripts: tuple[str, ...] = ()
    """Under a version, the scripts that define the functions, which count only by their names."""


def take_fingerprint(
    stages: Sequence[Stage], binder: Binder, version: str | int | None
) -> Fingerprint:
    """Return the fingerprint of stages. A version takes the place of their code and secrets."""
    usage = _usage_within(stages, binder)
    if version is None:
        return _by_code(stages, binder, usage)
    return _by_version(stages, binder, usage, version)


def _by_code(stages: Sequence[Stage], binder: Binder, usage: Usage) -> Fingerprint:
    settings = SettingsDescriber(binder, usage)
    stages_hash = hash_of(settings.describe(tuple(stages)))
    code = CodeDescriber(binder, usage, needs_source=True)
    code_hash = hash_of(code.follow(settings.definitions))
    settings.watchlist.extend(code.watchlist)
    return Fingerprint(stages_hash, code_hash, code.classes, settings.watchlist)


def _by_version(
    stages: Sequence[Stage], binder: Binder, usage: Usage, version: str | int
) -> Fingerprint:
    settings = VersionedSettingsDescriber(stages, binder, usage)
    stages_hash = hash_of(settings.describe(tuple(stages)))
    code = CodeDescriber(binder, usage, needs_source=False)
    code.follow(settings.definitions)  # only to find the classes that results may have
    scripts = _scripts_of(settings.definitions)
    return Fingerprint(stages_hash, hash_of(version), code.classes, settings.watchlist, scripts)


def _usage_within(stages: Sequence[Stage], binder: Binder) -> Usage:
    """Walk through all of the code, to learn what it reads and changes as it works.

    An attribute that is read may hold more code, so the walk is repeated until it finds no more.
    """
    known = Usage()
    while True:
        settings = SettingsDescriber(binder, known)
        settings.describe(tuple(stages))
        code = CodeDescriber(binder, known, needs_source=False)
        code.follow(settings.definitions)
        usage = usage_of(code.functions, settings.bound_methods + code.bound_methods)
        if usage.read <= known.read:
            return usage
        known = Usage(read=known.read | usage.read)


def _scripts_of(definitions: list[Any]) -> tuple[str, ...]:
    """Return the scripts that define some functions, and the methods of some classes."""
    members: list[Any] = []
    for definition in definitions:
        if isinstance(definition, type):
            members += vars(definition).values()
        else:
            members.append(definition)
    scripts = [script_of(member) for member in members if isinstance(member, FunctionType)]
    return tuple(toolz.unique(filter(None, scripts)))
