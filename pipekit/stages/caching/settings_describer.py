"""Describing stages with their settings, which is one half of their fingerprint."""

from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.credentials import is_credential, is_secret_name, secrets_in
from pipekit.core.references import Env
from pipekit.core.secrets import secrets_of, secrets_within
from pipekit.core.stage import Stage, rebuild
from pipekit.stages.caching.describer import Describer, closure_of, made_from
from pipekit.stages.caching.origins import is_own_file, is_pipekit_function
from pipekit.stages.caching.source import source_of
from pipekit.stages.caching.usage import Usage
from pipekit.stages.caching.watchlist import Reader

_SHORTEST_WITHIN_TEXT = 8
"""A shorter secret may stand in another setting by chance."""


class SettingsDescriber(Describer):
    """Describes stages. An object that is a setting counts by all of its attributes."""

    def __init__(self, binder: Binder, usage: Usage) -> None:
        super().__init__(binder, usage)
        self._takes_objects_whole = True


class VersionedSettingsDescriber(SettingsDescriber):
    """Describes stages under `version=`.

    Secrets are left out, so that a rotated token still hits. As no code is hashed, a function is
    described with the values that tell it from others of its name.
    """

    def __init__(self, stages: Sequence[Stage], binder: Binder, usage: Usage) -> None:
        super().__init__(binder, usage)
        self._secrets: list[str] = []
        """The longest comes first, as it may hold another."""
        self._add_secrets(secrets_within(stages, suspects=False))

    def _add_secrets(self, secrets: Iterable[str]) -> None:
        known = {*self._secrets, *secrets} - {""}
        self._secrets = sorted(known, key=lambda secret: (-len(secret), secret))

    def describe_text(self, text: str) -> Any:
        for secret in self._secrets:
            if secret == text or len(secret) >= _SHORTEST_WITHIN_TEXT:
                text = text.replace(secret, "\0")
            else:
                text = text.replace(f":{secret}@", ":\0@")  # the password in a URL
        return text

    def describe_stage(self, stage: Stage) -> Any:
        """Describe a stage, once it is known which of its settings take a secret from `env`."""
        args, kwargs = rebuild((stage.args, dict(stage.kwargs)), self._resolve_env)
        resolved = Stage(stage.definition, args, tuple(kwargs.items()))
        self._add_secrets(secrets_of(resolved))
        for name, value in stage.named_settings().items():
            if type(value) is Env and is_credential(name):
                self._add_secrets([self._resolve_env(value)])
        return super().describe_stage(stage)

    def _resolve_env(self, value: Any) -> Any:
        if type(value) is Env:
            return self.binder.environment(value.name)
        return value

    def describe_env(self, name: str) -> Any:
        if is_credential(name):
            return "env", name
        value = self.binder.environment(name)
        self._add_secrets(secrets_in(value))
        return "env", name, self.describe_text(value)

    def describe_variable(self, name: str, read: Reader) -> Any:
        if is_secret_name(name) and isinstance(read(), str):
            return "secret"
        return super().describe_variable(name, read)

    def describe_function(self, function: FunctionType) -> Any:
        by_name = super().describe_function(function)
        if is_pipekit_function(function):
            return by_name
        code = function.__code__
        if not is_own_file(code.co_filename) and hasattr(function, "__wrapped__"):
            return by_name, self.describe(made_from(function))
        values = [self.describe_variable(name, read) for name, read in closure_of(function).items()]
        if "<" in code.co_qualname:  # it is local, so each one that is made may have other defaults
            values.append(self.describe((function.__defaults__, function.__kwdefaults__)))
        if code.co_name == "<lambda>":
            values.append(source_of(code, code.co_filename).text)
        return by_name, values
