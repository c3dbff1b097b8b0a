"""Finding the bookmarks that 0.1.0 stored, under hashes of its stages' labels.

This repeats how that release wrote a label and hid its secrets, so its results must never change.
It also has the names of the settings by which releases went before a stage could declare roles.
"""

import json
import os
import pathlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice, pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

from pipekit.core.catalogue import is_built_in
from pipekit.core.errors import shorten
from pipekit.core.labels import Label, Writer, quote
from pipekit.core.stage import Stage, leaves, rebuild, variables_of, walk
from pipekit.plugin.bookmarks.identity import (
    Environment,
    resolved,
    slow_digest,
    without_total,
)
from pipekit.values.digest import digest

_METHOD_SETTINGS = frozenset(
    """after allow_duplicates allow_empty allow_missing_output allow_partial_totals before columns
    comment compression delimiter encoding escape evolve file_field formulas key merged missing mode
    name nanoseconds pad paging quote reload retries skip timeout totals validate""".split()
)
"""The settings of built-in connectors that say how they read or write, and not where."""

_MOST_ADDED_SETTINGS = 3
_MOST_FORMS = 64

_SECRET_WORD = r"(?:password|passwd|pwd|secret|token|(?:api|access|private|secret|auth)[-_]?key)"
_SECRET_NAME = rf"(?i)(?:{_SECRET_WORD}|authorization|cookie|credentials?|\bauth|-key)$"
_SECRET_IN_TEXT = (
    r"(?i)://[^/:\s]*+:([^\s]+)@"  # the password of a URL
    rf"|(?:[?&]|--)(?:[\w-]{{0,40}}{_SECRET_WORD}|key|appid|sig|signature)[= ]([^&#\s]+)"
)
_PASSWORD_NAME = r"(?i)(password|passwd|pwd)$"
_PASSWORD_IN_URL = r"(?i)(://[^/:]++):[^/?#\s]*@|(?:password|passwd|pwd)=[^&]*"
_LONGEST_SEARCHED_TEXT = 10_000
_LONGEST_LABEL = 10**6
_LONGEST_SHORT_SECRET = 7
"""A secret up to this length was hidden only where it stood as a whole word."""


def upserts_by_name(sink: Stage) -> bool:
    """Tell whether a sink that does not declare `upserts` has been taken to upsert."""
    return sink.named_settings().get("mode") == "upsert"


class _Setting(NamedTuple):
    """A keyword of the stage at some place among a bookmark's `ends`."""

    place: int
    name: str


class FormerBookmark(NamedTuple):
    """The bookmark that 0.1.0 would have kept for these stages."""

    ends: Sequence[Stage]
    """The source, and then the sinks."""
    filters: Sequence[Stage]
    about: str
    environment: Environment

    def key(self) -> str:
        """Return its key in the state."""
        return f"bookmark-{digest(self.about + self._fingerprint(self.ends))}"

    def scope(self, key: str) -> str:
        """Return the hash of its filters and its account."""
        accounts = map(self._account, walk(tuple(self.ends)))
        return slow_digest(repr([self._fingerprint(self.filters), *accounts]), key)

    def paging(self) -> Any:
        """Return the part of the source's `paging=` that decides which records come."""
        return without_total(self.ends[0].named_settings().get("paging", "auto"))

    def earlier_forms(self) -> Iterator["FormerBookmark"]:
        """Yield it without settings such as `paging=`, which an upgrade may have called for."""
        yield self._replace(ends=list(map(_without_paging_total, self.ends)))
        yield self._replace(ends=list(map(_unconverted, self.ends)))
        for added in islice(self._possible_additions(), _MOST_FORMS):
            yield self._without(added)

    def _possible_additions(self) -> Iterator[tuple[_Setting, ...]]:
        """Yield each set of settings that the user may have added since, the smallest first."""
        settings = [
            _Setting(place, name)
            for place, stage in enumerate(self.ends)
            for name, _ in stage.kwargs
            if name in _METHOD_SETTINGS and is_built_in(stage.definition.func)
        ]
        for size in range(1, _MOST_ADDED_SETTINGS + 1):
            yield from combinations(settings, size)

    def _without(self, settings: tuple[_Setting, ...]) -> "FormerBookmark":
        ends = []
        for place, stage in enumerate(self.ends):
            names = {setting.name for setting in settings if setting.place == place}
            kwargs = tuple((name, value) for name, value in stage.kwargs if name not in names)
            ends.append(replace(stage, kwargs=kwargs))
        return self._replace(ends=ends)

    def _resolved(self, stage: Stage) -> Stage:
        """Return a stage with the values of its variables, and with its paths as text."""
        settings = resolved((stage.args, stage.kwargs), self.environment)
        args, kwargs = rebuild(settings, _path_as_text)
        return replace(stage, args=args, kwargs=kwargs)

    def _fingerprint(self, stages: Sequence[Stage]) -> str:
        labels = []
        variables: list[str] = []
        for stage in stages:
            label = _FormerLabel().stage(self._resolved(stage))
            labels.append(shorten(label, _LONGEST_LABEL))
            variables += variables_of(stage, in_functions=False)
        return digest(re.sub(r" at 0x\w+", "", "|".join(labels + variables)))

    def _account(self, stage: Stage) -> list[str]:
        """Return all values of a stage's settings and of its config file, except passwords."""
        stage = self._resolved(stage)
        settings = dict(zip(stage.definition.settings.parameters, stage.args, strict=False))
        settings.update(stage.kwargs)
        config = settings.get("config")
        if isinstance(config, str) and os.path.isfile(config):
            with suppress(OSError, ValueError):
                settings["config"] = json.loads(pathlib.Path(config).read_bytes())
        values = leaves(_without_passwords(settings))
        return sorted(str(value) for value in values if isinstance(value, str | int))


class _FormerLabel(Label):
    """Writes a stage as 0.1.0 did, with `***` for each secret."""

    def stage(self, stage: Stage) -> str:
        names_fields = stage.traits.fields or stage.traits.schema or stage.traits.operations
        secrets = _secrets_in(_settings_by_name(stage), "", goes_by_name=not names_fields)
        name, bracket, settings = Writer.stage(self, stage).partition("(")
        escaped = [quote(secret)[1:-1] for secret in secrets]
        for secret in sorted(escaped, key=len, reverse=True):
            settings = _hidden(secret, settings)
        return name + bracket + settings


def _hidden(secret: str, text: str) -> str:
    """Return a text with `***` for a secret, also where `repr` has escaped that in either way."""
    for form in (secret, repr(secret)[1:-1], repr(f'{secret}"')[1:-2]):
        if not form:
            continue
        pattern = re.escape(form)
        if len(form) <= _LONGEST_SHORT_SECRET:
            pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
        text = re.sub(pattern, "***", text)
    return text


def _secrets_in(value: Any, name: Any, *, goes_by_name: bool) -> Iterator[str]:
    """Yield the secrets in a setting. With `goes_by_name`, a name such as `token` marks one."""
    if isinstance(value, str):
        if goes_by_name and value and isinstance(name, str) and re.search(_SECRET_NAME, name):
            yield value
            yield value.split(" ")[-1] or value  # the token of "Bearer token"
        for match in re.finditer(_SECRET_IN_TEXT, value[:_LONGEST_SEARCHED_TEXT]):
            secret = match[1] or match[2]
            yield secret
            yield unquote(secret)
    elif type(value) is dict:
        for key, inner in value.items():
            yield from _secrets_in(inner, key, goes_by_name=goes_by_name)
    elif type(value) in (list, tuple):
        for before, inner in pairwise([None, *value]):
            follows_flag = isinstance(before, str) and before.startswith("--")
            inner_name = before if follows_flag else name
            yield from _secrets_in(inner, inner_name, goes_by_name=goes_by_name)


def _settings_by_name(stage: Stage) -> dict[str, Any]:
    """Return a stage's settings. Those past its parameters get names that no keyword can have."""
    names = list(stage.definition.settings.parameters)
    names += [f"{place} " for place in range(len(stage.args))]
    settings = dict(zip(names, stage.args, strict=False))
    settings.update(stage.kwargs)
    return settings


def _without_passwords(value: Any) -> Any:
    if type(value) is dict:
        return {
            name: _without_passwords(inner)
            for name, inner in value.items()
            if not re.search(_PASSWORD_NAME, str(name))
        }
    if type(value) in (list, tuple):
        return list(map(_without_passwords, value))
    if isinstance(value, str):
        return re.sub(_PASSWORD_IN_URL, r"\1", value)
    return value


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _without_paging_total(stage: Stage) -> Stage:
    kwargs = dict(stage.kwargs)
    if "paging" in kwargs:
        kwargs["paging"] = without_total(kwargs["paging"])
    return replace(stage, kwargs=tuple(kwargs.items()))


def _unconverted(stage: Stage) -> Stage:
    """Put back the literals that a user's stage now gets as paths, members, sets or floats."""
    if not stage.given or is_built_in(stage.definition.func):
        return stage
    args, kwargs = stage.given
    return replace(stage, args=args, kwargs=tuple(kwargs.items()))
