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
    r"""(?ix)
    ( secret | token | authorization | cookie | credentials? | signature
    | ((api|access|private|auth)_? | - | ^) key     # api_key, X-Key and key, but not monkey
    | \bauth | ^appid | ^sig
    )$
    """
)
_LOGIN = re.compile(r"(?P<scheme>\w+)://(?P<user>[^/?#\s:]*):?(?P<password>[^/?#\s]*)@")
_PARAMETER = re.compile(r"(?:[?&]|--)(?P<name>[\w-]+)[= ](?P<value>[^&#\s]+)")
"""A parameter of a URL, or an option of a command."""
_LIBPQ_PASSWORD = re.compile(
    r"""(?x)
    ^(postgres(?:ql)?://[^:@/]*) :[^@/]* (?=@)      # after the user, whom the group keeps
    | [?&]password=[^&]*
    """
)
_LAST_LIMIT = re.compile(r"(?i)\s(limit\s+\S+|fetch\s+(first|next)\s+\S+\s+rows?\s+only)[\s;]*$")
_SQL_WORD = re.compile(r"(?:'[^']*'|[^\s;])+")
_TRAILING_ZEROS = re.compile(r"\.0*$|(\.\d*?)0+$")

_HASH_ROUNDS = 20_000
_HASH_BYTES = 10


def resolved(value: Any, environment: Environment) -> Any:
    """Return a setting with the value of each variable in its place."""

    def resolve(leaf: Any) -> Any:
        return environment(leaf.name) if isinstance(leaf, Env) else leaf

    return rebuild(value, resolve)


def described(value: Any, environment: Environment) -> Any:
    """Return a stage or a setting as JSON that does not depend on its spelling.

    A setting that has its default is left out, so a stage can gain new ones.
    """

    def describe(value: Any) -> Any:
        match value:
            case Env():
                return environment(value.name)
            case Stage():
                return {
                    "stage": describe(value.definition.func),
                    "settings": chosen_settings(value),
                }
            case Expression():
                return describe(value.root)
            case Node():
                return [value.operation, describe(value.value), describe(value.operands)]
            case Mapping() | list() | tuple() if not value:
                return None
            case Mapping():
                return {str(key): describe(inner) for key, inner in value.items()}
            case list() | tuple() if len(value) == 1:
                return describe(value[0])
            case list() | tuple():
                return list(map(describe, value))
            case set() | frozenset():
                return sorted(map(describe, value), key=json.dumps)
            case os.PathLike():
                return os.fspath(value)
            case Enum():
                return describe(value.value)
            case None | bool() | str():
                return value
            case int() | float() | Decimal():
                return {"number": _TRAILING_ZEROS.sub(r"\1", str(as_decimal(value)))}
            case date():
                return value.isoformat()
        if callable(value):
            func = definition_of(value).func
            return getattr(func, "__name__", type(func).__name__)
        return re.sub(r" at 0x\w+", "", repr(value))

    def chosen_settings(stage: Stage) -> dict[str, Any]:
        parameters = stage.definition.settings.parameters
        given = {name: describe(value) for name, value in stage.named_settings().items()}
        defaults = {name: describe(parameter.default) for name, parameter in parameters.items()}
        return {name: value for name, value in given.items() if value != defaults.get(name, ...)}

    return describe(value)


class Endpoints:
    """A description of the sources and sinks of a run.

    A database's password is no part of it, as the user's name tells the account.
    """

    def __init__(self, stages: Iterable[Stage], environment: Environment) -> None:
        self.places: list[Any] = []
        """Where each stage leads, and what it asks for there."""
        self.sites: list[Any] = []
        """The places without what is asked, such as a query."""
        self.account: list[Any] = []
        """The tokens and logins."""
        self.pagings: list[Any] = []
        """They decide which records come, as filters do."""
        self.config_files: list[str] = []
        variables: dict[str, str] = {}
        for stage in stages:
            self._add(stage, described(stage, environment))
            variables |= {name: environment(name) for name in variables_of(stage)}
        self.account_variables = sorted(
            name for name, value in variables.items() if self._is_of_account(value)
        )
        """The names of the variables that hold some part of the account."""

    def _is_of_account(self, value: str) -> bool:
        tokens: list[Any] = []
        _without_secrets(value, tokens)
        return bool(tokens) or as_text(value) in as_text(self.account)

    def _add(self, stage: Stage, description: dict[str, Any]) -> None:
        roles = stage.definition.roles
        config = description["settings"].get("config")  # it is known by its name, not by a role
        if isinstance(config, str) and os.path.isfile(config):
            self.config_files.append(config)
        is_connector = any(own & _ROLES_OF_A_CONNECTOR for own in roles.values())
        if is_connector:
            description["settings"] = self._where(description["settings"], roles)
        place = _without_secrets(description, self.account)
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
                rest = _without_secrets(config, tokens)
                contents.append([rest, tokens])
        return contents


def without_total(paging: Any) -> Any:
    """Return `paging=` without its total, which only checks the records that come."""
    if not isinstance(paging, Mapping):
        return paging
    rest = {name: value for name, value in paging.items() if name != "total"}
    return rest or "auto"


def _names_with(role: Role, settings: Mapping[str, Any], roles: Roles) -> list[str]:
    """Return the names of the settings that have a role, and are text."""
    names = (name for name in settings if role in roles.get(name, ()))
    return [name for name in names if _is_text(settings[name])]


def _is_text(value: Any) -> bool:
    """Tell whether a value is a text, or a list of texts."""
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
        return _SQL_WORD.findall(_LAST_LIMIT.sub("", value))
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


def _without_secrets(value: Any, tokens: list[Any]) -> Any:
    """Return a description without its passwords and tokens, and add the tokens to a list."""
    if isinstance(value, dict):
        kept = {}
        for name, inner in sorted(value.items()):
            if not _take_if_secret(name, inner, tokens):
                kept[name] = _without_secrets(inner, tokens)
        return kept
    if isinstance(value, list):
        return [_without_secrets(inner, tokens) for inner in value]
    if isinstance(value, str):
        return _text_without_secrets(value, tokens)
    return value


def _text_without_secrets(text: str, tokens: list[Any]) -> str:
    def without_password(login: re.Match[str]) -> str:
        scheme, user, password = login.groups()
        if scheme.startswith("http"):  # either half may be an API's key
            tokens.append([user, password])
            if not password:
                user = ""
        return f"{scheme}://{user}@"

    def unless_secret(parameter: re.Match[str]) -> str:
        if _take_if_secret(parameter["name"], parameter["value"], tokens):
            return ""
        return parameter[0]

    if text.startswith("postgres"):
        text = _LIBPQ_PASSWORD.sub(r"\1", text)
    text = _LOGIN.sub(without_password, text)
    return _PARAMETER.sub(unless_secret, text)


def _take_if_secret(name: str, value: Any, tokens: list[Any]) -> bool:
    """Tell whether a name is that of a password or a token, and add a token to the list."""
    if _TOKEN.search(name):
        tokens.append([name, value])
        return True
    return bool(_PASSWORD.search(name))


def as_text(description: Any) -> str:
    """Return a description in the form that is hashed."""
    return json.dumps(description, sort_keys=True)


def slow_digest(text: str, salt: str) -> str:
    """Hash a text so slowly that the state is of little use in guessing a token in it."""
    hashed = hashlib.pbkdf2_hmac("sha256", text.encode(), salt.encode(), _HASH_ROUNDS, _HASH_BYTES)
    return hashed.hex()
