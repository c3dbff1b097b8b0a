"""Describing a run's sources and sinks, so that the next run finds their bookmark.

These descriptions are hashed into users' state. A change to any rule here needs a migration, which
is why they share nothing with the labels and masks that messages use.
"""

import hashlib
import json
import os
import pathlib
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any

from pipekit.core.definition import definition_of
from pipekit.core.expression import Expression, Node
from pipekit.core.references import Env
from pipekit.core.scalars import as_decimal
from pipekit.core.stage import Stage, rebuild, variables_of
from pipekit.core.traits import Role
from pipekit.values.fields import listed

Environment = Callable[[str], str]
"""Gives the value of an environment variable, as `Context.environment` does."""
Roles = Mapping[str, frozenset[Role]]
"""The roles of each of a stage's settings, by its name."""

_ROLES_OF_A_CONNECTOR = frozenset(
    {Role.METHOD, Role.PATH, Role.GLOB, Role.URL, Role.TABLE, Role.COMMAND, Role.SQL}
)
"""A stage that declares none of these is described by all of its settings, as they are."""
_ROLES_OF_A_QUESTION = frozenset({Role.SQL, Role.SQL_PARAMS, Role.URL_PARAMS, Role.ROOT})
"""Such a setting says what is asked of a site."""

_PASSWORD = re.compile(r"(?i)(password|passwd|pwd)$")
_TOKEN = re.compile(
    r"(?i)(secret|token|((api|access|private|auth)_?|-|^)key|authorization|cookie|credentials?"
    r"|\bauth|^appid|^sig|signature)$"
)
_LOGIN = re.compile(r"(\w+)://([^/?#\s:]*):?([^/?#\s]*)@")
_PARAMETER = re.compile(r"(?:[?&]|--)([\w-]+)[= ]([^&#\s]+)")
_LIBPQ_PASSWORD = re.compile(r"^(postgres(?:ql)?://[^:@/]*):[^@/]*(?=@)|[?&]password=[^&]*")
_LAST_LIMIT = re.compile(r"(?i)\s(limit\s+\S+|fetch\s+(first|next)\s+\S+\s+rows?\s+only)[\s;]*$")


def resolved(value: Any, environment: Environment) -> Any:
    """Put the value of each variable in its place."""
    return rebuild(value, lambda one: environment(one.name) if isinstance(one, Env) else one)


def described(value: Any, environment: Environment) -> Any:
    """Return a stage or a setting as JSON that does not depend on its spelling.

    A setting that has its default is left out, so a stage can gain new ones.
    """

    def describe(value: Any) -> Any:
        match value:
            case Env():
                return environment(value.name)
            case Stage():
                return {"stage": describe(value.definition.func), "settings": chosen(value)}
            case Expression():
                return describe(value.root)
            case Node():
                return [value.operation, describe(value.value), describe(value.operands)]
            case Mapping():
                return {str(key): describe(inner) for key, inner in value.items()} or None
            case list() | tuple():
                return describe(value[0]) if len(value) == 1 else [*map(describe, value)] or None
            case set() | frozenset():
                return sorted(map(describe, value), key=json.dumps)
            case os.PathLike():
                return os.fspath(value)
            case Enum():
                return describe(value.value)
            case None | bool() | str():
                return value
            case int() | float() | Decimal():
                return {"number": re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", str(as_decimal(value)))}
            case date():
                return value.isoformat()
        if callable(value):
            func = definition_of(value).func
            return getattr(func, "__name__", type(func).__name__)
        return re.sub(r" at 0x\w+", "", repr(value))

    def chosen(stage: Stage) -> dict[str, Any]:
        parameters = stage.definition.settings.parameters
        given = {name: describe(value) for name, value in stage.named_settings().items()}
        defaults = {name: describe(parameter.default) for name, parameter in parameters.items()}
        return {name: value for name, value in given.items() if value != defaults.get(name, ...)}

    return describe(value)


class Endpoints:
    """The sources and sinks of a run. `places` says where they lead, and `account` as whom.

    A database's password is in neither: the user's name tells the account. `sites` is `places`
    without what is asked of them, and `pagings` decide which records come, as filters do.
    """

    def __init__(self, stages: Iterable[Stage], environment: Environment) -> None:
        self.account: list[Any] = []
        self.places: list[Any] = []
        self.sites: list[Any] = []
        self.pagings: list[Any] = []
        self.config_files: list[str] = []
        variables: dict[str, str] = {}
        for stage in stages:
            self._add(stage, described(stage, environment))
            variables |= {name: environment(name) for name in variables_of(stage)}
        self.account_variables = sorted(
            name for name, value in variables.items() if self._is_of_account(value)
        )

    def _is_of_account(self, value: str) -> bool:
        tokens: list[Any] = []
        _public(value, tokens)
        return bool(tokens) or as_text(value) in as_text(self.account)

    def _add(self, stage: Stage, description: dict[str, Any]) -> None:
        roles = stage.definition.roles
        config = description["settings"].get("config")  # as with a token, its name tells
        if isinstance(config, str) and os.path.isfile(config):
            self.config_files.append(config)
        is_connector = any(own & _ROLES_OF_A_CONNECTOR for own in roles.values())
        if is_connector:
            description["settings"] = self._where(description["settings"], roles)
        place = _public(description, self.account)
        self.places.append(place)
        self.sites.append(_site(place, roles) if is_connector else place)

    def _where(self, settings: dict[str, Any], roles: Roles) -> dict[str, Any]:
        """Return the settings that say where a connector leads, each in one spelling."""
        where = {}
        for name, value in settings.items():
            own = roles.get(name, frozenset())
            if Role.PAGING in own:
                self._add_paging(value)
            elif Role.METHOD not in own:
                where[name] = _normalized(value, own)
        for name in _names_with(Role.TABLE, where, roles):
            parts = listed(where[name])
            for schema in _names_with(Role.TABLE_SCHEMA, where, roles):
                parts = [*listed(where.pop(schema)), *parts]
            where[name] = ".".join(parts)
        return where

    def _add_paging(self, setting: Any) -> None:
        paging = without_total(setting)
        if paging != "auto":
            self.pagings.append(paging)

    def configs(self) -> list[Any]:
        """Return the current contents of the config files, without passwords."""
        contents: list[Any] = []
        for path in self.config_files:
            with suppress(OSError, ValueError):  # the program that reads it says what is wrong
                tokens: list[Any] = []
                config = json.loads(pathlib.Path(path).read_bytes())
                contents.append([_public(config, tokens), tokens])
        return contents


def without_total(paging: Any) -> Any:
    """Return `paging=` without its total, which only checks the records that come."""
    if not isinstance(paging, Mapping):
        return paging
    return {name: value for name, value in paging.items() if name != "total"} or "auto"


def _names_with(role: Role, settings: Mapping[str, Any], roles: Roles) -> list[str]:
    """Return the names of the settings that have a role, and are text."""
    names = (name for name in settings if role in roles.get(name, ()))
    return [name for name in names if _is_text(settings[name])]


def _is_text(value: Any) -> bool:
    """Tell a text, or a list of texts."""
    if isinstance(value, list):
        return all(isinstance(one, str) for one in value)
    return isinstance(value, str)


def _normalized(value: Any, roles: frozenset[Role]) -> Any:
    """Return a setting in a form that is the same for all of its spellings."""
    if Role.COMMAND in roles and (value is None or _is_text(value)):
        return " ".join(listed(value))
    if not isinstance(value, str):
        return value
    if roles & {Role.PATH, Role.GLOB} and "://" not in value:
        return os.path.normpath(value)
    if Role.URL in roles:
        url = re.sub("^postgres:", "postgresql:", value)
        return re.sub(r"^sqlite:///(\./)+", "sqlite:///", url)
    if Role.SQL in roles:
        return re.findall(r"(?:'[^']*'|[^\s;])+", _LAST_LIMIT.sub("", value))
    return value


def _site(place: dict[str, Any], roles: Roles) -> Any:
    """Return a place without what is asked of it."""
    site = {"url": "None"}  # the stored hash of a site with no URL has this
    for name, value in place["settings"].items():
        own = roles.get(name, frozenset())
        if Role.URL in own:
            site[name] = str(value).partition("?")[0]
        elif not own & _ROLES_OF_A_QUESTION:
            site[name] = value
    return [place["stage"], site]


def _public(value: Any, tokens: list[Any]) -> Any:
    """Return a description without passwords, and move its tokens to a list."""

    def take_secret(name: str, secret: Any) -> bool:
        if _TOKEN.search(name):
            tokens.append([name, secret])
        return bool(_TOKEN.search(name) or _PASSWORD.search(name))

    def login(match: re.Match[str]) -> str:
        scheme, user, password = match.groups()
        if scheme.startswith("http"):  # either half may be an API's key
            tokens.append([user, password])
            user = user if password else ""
        return f"{scheme}://{user}@"

    if isinstance(value, dict):
        pairs = sorted(value.items())
        return {
            name: _public(inner, tokens) for name, inner in pairs if not take_secret(name, inner)
        }
    if isinstance(value, list):
        return [_public(inner, tokens) for inner in value]
    if isinstance(value, str):
        if value.startswith("postgres"):
            value = _LIBPQ_PASSWORD.sub(r"\1", value)
        return _PARAMETER.sub(
            lambda match: "" if take_secret(*match.groups()) else match[0], _LOGIN.sub(login, value)
        )
    return value


def as_text(description: Any) -> str:
    return json.dumps(description, sort_keys=True)


def slow_digest(text: str, salt: str) -> str:
    """Hash a text so slowly that the state is of little use in guessing a token in it."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(), salt.encode(), 20_000, 10).hex()
