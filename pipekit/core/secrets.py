"""Finding the secrets in a stage's settings."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from pipekit.core.credentials import SECRET_NAME, is_credential, secrets_in, suspects_in
from pipekit.core.definition import Definition, SettingKey
from pipekit.core.functions import composed_of, parts_of
from pipekit.core.stage import Stage, contents, leaves
from pipekit.core.traits import Role

_ANY_TOKEN = r"(?i).+_token"
_LOGIN_TOKEN = r"(?i)(?:^|_)(?:api|access|auth|bearer|refresh|session|secret)_token$"
_WORD_OR_MARKER = r"[A-Za-z]{1,10}|\W{1,4}|\[\w{1,20}\]|<[\w/|]{1,30}>"
_SENT_ROLES = frozenset({Role.URL_PARAMS, Role.BODY, Role.SENT})
_SENT_NAMES = "params", "headers", "config", "json"
"""A setting with such a name is taken to be sent to a service, unless it is for an SQL query."""


def secrets_within(stages: Sequence[Stage], *, suspects: bool = True) -> Iterator[str]:
    """Yield the secrets of some stages, and of all stages and partials within them."""
    for inner in chain.from_iterable(map(contents, stages)):
        if isinstance(inner, Stage):
            yield from secrets_of(inner, suspects=suspects)
            continue
        parts = parts_of(inner) if callable(inner) else None
        if parts:
            call = as_settings(parts.func, parts.args, parts.kwargs)
            yield from secrets_of(call, suspects=suspects)
            yield from secrets_within([_holding(tuple(call.referenced()))])
        elif functions := composed_of(inner):
            yield from secrets_within([_holding(functions)], suspects=suspects)


def secrets_of(stage: Stage, *, suspects: bool = False) -> Iterator[str]:
    """Yield the passwords and tokens that are written out in a stage's own settings.

    With `suspects`, it also yields the parts of its requests that look like random keys.
    """
    for place, value in stage.placed_settings():
        yield from _secrets_of_setting(stage, place, value, suspects)


def is_secret_setting(name: str, text: str) -> bool:
    """Tell whether a setting's name marks it as secret. `pad_token="[PAD]"` is no secret."""
    if not SECRET_NAME.search(name):
        return False
    if re.fullmatch(_ANY_TOKEN, name) and not re.search(_LOGIN_TOKEN, name):
        return not re.fullmatch(_WORD_OR_MARKER, text)
    return True


def as_settings(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Stage:
    """View a function with fixed arguments as a stage, all of whose parameters are settings."""
    return Stage(Definition(func, "source"), tuple(args), tuple(kwargs.items()))


def _holding(values: tuple[Any, ...]) -> Stage:
    """Make a stage that has some values as its settings, to search within those."""
    return Stage(Definition(id), values)


def _secrets_of_setting(
    stage: Stage, place: SettingKey, value: Any, suspects: bool
) -> Iterator[str]:
    parameter = stage.definition.parameter_for(place)
    roles = stage.definition.roles_of(place)
    name = place if isinstance(place, str) else getattr(parameter, "name", "")
    if Role.SECRET in roles or name in (stage.traits.secrets or ()):
        for text in leaves(value):
            if isinstance(text, str):
                yield from _with_token(text)
    for text, own_name, is_sent in _texts(value, name, _is_sent(stage, name, roles)):
        if is_sent or "://" in text or "=" in text or "--" in text:
            yield from secrets_in(text)
            if suspects:
                yield from suspects_in(text, is_sent=is_sent)
        if Role.FIELD in roles:
            continue  # the names of fields say nothing of secrecy
        is_named_so = stage.traits.secrets is None and is_secret_setting(own_name, text)
        if is_named_so or (is_sent and is_credential(own_name)):
            yield from _with_token(text)


class _Text(NamedTuple):
    """A text among the settings, with the name that it stands under."""

    text: str
    name: str
    is_sent: bool


def _texts(value: Any, name: Any, is_sent: bool) -> Iterator[_Text]:
    """Yield each text in a setting. A long number that is sent may be a key too."""
    is_long_number = is_sent and type(value) is int and value > 9_999
    if isinstance(value, str) or is_long_number:
        yield _Text(str(value), name if isinstance(name, str) else "", is_sent)
    elif type(value) is dict:
        for key, inner in value.items():
            yield from _texts(inner, key, is_sent)
    elif type(value) in (list, tuple):
        for before, inner in zip([None, *value], value, strict=False):
            if isinstance(before, str) and before.startswith("--"):  # the flag of a command
                yield from _texts(inner, before, True)
            else:
                yield from _texts(inner, name, is_sent)


def _is_sent(stage: Stage, name: str, roles: frozenset[Role]) -> bool:
    """Tell whether a setting is sent to a service, as the headers of a request are."""
    if roles & _SENT_ROLES:
        return True
    is_for_a_query = Role.SQL_PARAMS in roles or "query" in stage.definition.settings.parameters
    return name in _SENT_NAMES and not is_for_a_query


def _with_token(secret: str) -> list[str]:
    """Return a secret, and the token in it if it reads "Bearer token"."""
    if not secret:
        return []
    last_word = secret.rpartition(" ")[2]
    return [secret, last_word or secret]
