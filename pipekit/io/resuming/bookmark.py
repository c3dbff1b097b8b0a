"""Whose bookmark is whose."""

import hashlib
import json
import os
import pathlib
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pipekit.engine.run import Step
from pipekit.engine.state import damaged
from pipekit.io.digest import digest
from pipekit.language.write import label
from pipekit.model.errors import PipelineError
from pipekit.model.parts import Checkpoint
from pipekit.model.stage import Env, Stage, leaves, rebuild, variables_of, walk

_PASSWORD = re.compile(r"(password|passwd|pwd)$", re.IGNORECASE)
_IN_A_URL = re.compile(r"(://[^/:]++):[^/?#\s]*@|(?:password|passwd|pwd)=[^&]*", re.IGNORECASE)


class Bookmark:
    """Unless it has a name, it belongs to its sources and the run's sinks.

    Other stages can change freely. Its `scope` cannot: the filters decide what the bookmark
    covers, and another token or config may be another account.
    """

    def __init__(
        self, step: Step, sources: Sequence[Stage], name: str | None, about: str = ""
    ) -> None:
        self.run, self.is_named = step.run, name is not None
        stages = list(walk(self.run.stages))
        sinks = [one for one in stages if one.kind == "sink" and not one.definition.pipelines]
        filters = [one for one in stages if one.kind == "filter"]
        ends = (*sources, *sinks)
        self.filters, self.settings = self._fingerprint(filters), [*map(self._settings, walk(ends))]
        self.scopes: dict[tuple[int, ...], str] = {}
        self.key = name or f"bookmark-{digest(about + self._fingerprint(ends))}"
        used: Counter[str] = self.run.shared(Bookmark, Counter)
        used[self.key] += 1
        if used[self.key] > 1:
            self.key += f"-{used[self.key]}"

    def _resolved(self, stage: Stage) -> Stage:
        def resolve(value: Any) -> Any:
            return self.run.environment(value.name) if isinstance(value, Env) else value

        return replace(
            stage, args=rebuild(stage.args, resolve), kwargs=rebuild(stage.kwargs, resolve)
        )

    def _fingerprint(self, stages: Sequence[Stage]) -> str:
        """Labels hide secrets, so a new one does not start the reading afresh."""
        labels = [label(self._resolved(one), 10**6) for one in stages]
        variables = [name for one in stages for name in variables_of(one)]
        return digest(re.sub(r" at 0x\w+", "", "|".join(labels + variables)))

    def _settings(self, stage: Stage) -> dict[str, Any]:
        stage = self._resolved(stage)
        named = zip(stage.definition.settings.parameters, stage.args, strict=False)
        return dict([*named, *stage.kwargs])

    @property
    def scope(self) -> str:
        """It follows the config files, as a tap may write its next token to one while it runs."""
        versions = tuple(
            os.stat(path).st_mtime_ns for path in map(_config_file, self.settings) if path
        )
        if versions not in self.scopes:
            text = repr([self.filters, *map(_account, self.settings)]).encode()
            # Slow and salted, so that the state is of little use in guessing a token.
            self.scopes[versions] = hashlib.pbkdf2_hmac(
                "sha256", text, self.key.encode(), 20_000, 10
            ).hex()
        return self.scopes[versions]

    def load(self) -> Any:
        stored = self.run.state.get(self.key) if self.run.state else None
        if stored is None:
            return None
        if not isinstance(stored, dict) or stored.keys() != {"scope", "place"}:
            raise damaged(f"the bookmark {self.key}")
        if stored["scope"] != self.scope and not self.is_named:
            raise PipelineError(
                "the bookmark was made by a pipeline with this source and sink, "
                "but other filters, another token or another config\n"
                f'to go on from it, add name="{self.key}"; to start afresh, give any other name='
            )
        return stored["place"]

    def at(self, place: Any) -> Checkpoint:
        kept = {"scope": self.scope, "place": place} if self.run.state else None
        return Checkpoint(self.key, kept)


def _config_file(settings: dict[str, Any]) -> str | None:
    config = settings.get("config")
    return config if isinstance(config, str) and os.path.isfile(config) else None


def _account(settings: dict[str, Any]) -> list[str]:
    """The texts and numbers in a stage's settings, and in the file that its `config` names."""
    if path := _config_file(settings):
        with suppress(OSError, ValueError):  # the program that reads it says what is wrong
            settings = settings | {"config": json.loads(pathlib.Path(path).read_bytes())}
    values = leaves(_without_passwords(settings))
    return sorted(str(value) for value in values if isinstance(value, str | int))


def _without_passwords(value: Any) -> Any:
    """A password comes with a user's name, which tells the account. Its hash could be cracked."""
    if type(value) is dict:
        pairs = value.items()
        return {k: _without_passwords(v) for k, v in pairs if not _PASSWORD.search(str(k))}
    if type(value) in (list, tuple):
        return list(map(_without_passwords, value))
    return _IN_A_URL.sub(r"\1", value) if isinstance(value, str) else value
