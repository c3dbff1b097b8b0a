"""Finding the bookmarks that 0.1.0 stored, under hashes of its stages' labels.

This repeats how that release wrote a label and hid its secrets, and must never change. It also has
the names of the settings by which releases went before a stage could declare roles.
"""

import json
import os
import pathlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice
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

_WORD = r"(?:password|passwd|pwd|secret|token|(?:api|access|private|secret|auth)[-_]?key)"
_NAME = rf"(?i)(?:{_WORD}|authorization|cookie|credentials?|\bauth|-key)$"
_IN_TEXT = (
    rf"(?i)://[^/:\s]*+:([^\s]+)@"
    rf"|(?:[?&]|--)(?:[\w-]{{0,40}}{_WORD}|key|appid|sig|signature)[= ]([^&#\s]+)"
)
_IN_A_URL = r"(?i)(://[^/:]++):[^/?#\s]*@|(?:password|passwd|pwd)=[^&]*"


def _secrets(value: Any, name: Any, by_name: bool) -> Iterator[str]:
    if isinstance(value, str):
        if by_name and value and isinstance(name, str) and re.search(_NAME, name):
            yield from (value, value.split(" ")[-1] or value)
        for match in re.finditer(_IN_TEXT, value[:10_000]):
            yield from (match[1] or match[2], unquote(match[1] or match[2]))
    elif type(value) is dict:
        for key, inner in value.items():
            yield from _secrets(inner, key, by_name)
    elif type(value) in (list, tuple):
        for before, inner in zip([None, *value], value, strict=False):
            is_flag = isinstance(before, str) and before.startswith("--")
            yield from _secrets(inner, before if is_flag else name, by_name)


def _named(stage: Stage) -> dict[str, Any]:
    names = [*stage.definition.settings.parameters]
    names += [f"{place} " for place in range(len(stage.args))]
    return dict([*zip(names, stage.args, strict=False), *stage.kwargs])


class _Label(Label):
    def stage(self, stage: Stage) -> str:
        declares_fields = stage.traits.fields or stage.traits.schema or stage.traits.operations
        found = _secrets(_named(stage), "", not declares_fields)
        name, bracket, text = Writer.stage(self, stage).partition("(")
        for secret in sorted((quote(one)[1:-1] for one in found), key=len, reverse=True):
            for form in filter(None, (secret, repr(secret)[1:-1], repr(f'{secret}"')[1:-2])):
                whole_word = rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
                text = re.sub(re.escape(form) if len(form) > 7 else whole_word, "***", text)
        return name + bracket + text


def _without_passwords(value: Any) -> Any:
    if type(value) is dict:
        pairs = value.items()
        kept = {k: v for k, v in pairs if not re.search("(?i)(password|passwd|pwd)$", str(k))}
        return {key: _without_passwords(inner) for key, inner in kept.items()}
    if type(value) in (list, tuple):
        return list(map(_without_passwords, value))
    return re.sub(_IN_A_URL, r"\1", value) if isinstance(value, str) else value


def _before_total(stage: Stage) -> Stage:
    kwargs = ((name, without_total(one) if name == "paging" else one) for name, one in stage.kwargs)
    return replace(stage, kwargs=tuple(kwargs))


def _unconverted(stage: Stage) -> Stage:
    """Put back the literals that a user's stage now gets as paths, members, sets or floats."""
    if stage.given and not is_built_in(stage.definition.func):
        return replace(stage, args=stage.given[0], kwargs=tuple(stage.given[1].items()))
    return stage


def upserts_by_name(sink: Stage) -> bool:
    """Tell whether a sink that does not declare `upserts` has been taken to upsert."""
    return sink.named_settings().get("mode") == "upsert"


class FormerBookmark(NamedTuple):
    """The bookmark that 0.1.0 would have kept for these stages."""

    ends: Sequence[Stage]
    filters: Sequence[Stage]
    about: str
    environment: Environment

    def key(self) -> str:
        return f"bookmark-{digest(self.about + self._fingerprint(self.ends))}"

    def scope(self, key: str) -> str:
        accounts = map(self._account, walk(tuple(self.ends)))
        return slow_digest(repr([self._fingerprint(self.filters), *accounts]), key)

    def paging(self) -> Any:
        return without_total(self.ends[0].named_settings().get("paging", "auto"))

    def earlier_forms(self) -> Iterator["FormerBookmark"]:
        """Yield it without settings such as `paging=`, which an upgrade may have called for."""
        yield self._replace(ends=list(map(_before_total, self.ends)))
        yield self._replace(ends=list(map(_unconverted, self.ends)))
        settings = [
            (place, name)
            for place, stage in enumerate(self.ends)
            for name, _ in stage.kwargs
            if name in _METHOD_SETTINGS and is_built_in(stage.definition.func)
        ]
        subsets = (subset for size in (1, 2, 3) for subset in combinations(settings, size))
        for added in islice(subsets, 64):
            ends = [
                replace(one, kwargs=tuple(kw for kw in one.kwargs if (place, kw[0]) not in added))
                for place, one in enumerate(self.ends)
            ]
            yield self._replace(ends=ends)

    def _resolved(self, stage: Stage) -> Stage:
        args, kwargs = resolved((stage.args, stage.kwargs), self.environment)
        args, kwargs = rebuild(
            (args, kwargs), lambda one: os.fspath(one) if isinstance(one, os.PathLike) else one
        )
        return replace(stage, args=args, kwargs=kwargs)

    def _fingerprint(self, stages: Sequence[Stage]) -> str:
        labels = [shorten(_Label().stage(self._resolved(one)), 10**6) for one in stages]
        variables = [name for one in stages for name in variables_of(one, in_functions=False)]
        return digest(re.sub(r" at 0x\w+", "", "|".join(labels + variables)))

    def _account(self, stage: Stage) -> list[str]:
        stage = self._resolved(stage)
        named = zip(stage.definition.settings.parameters, stage.args, strict=False)
        settings = dict([*named, *stage.kwargs])
        if isinstance(path := settings.get("config"), str) and os.path.isfile(path):
            with suppress(OSError, ValueError):
                settings["config"] = json.loads(pathlib.Path(path).read_bytes())
        values = leaves(_without_passwords(settings))
        return sorted(str(value) for value in values if isinstance(value, str | int))
