"""Finding the secrets in a stage's settings."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from pipekit.core.definition import (
    SECRET_NAME,
    Definition,
    Stage,
    composed_of,
    contents,
    leaves,
    parts_of,
)

_REQUEST_SETTINGS = ("params", "headers", "config", "json")
_ANY_TOKEN = r"(?i).+_token"
_LOGIN_TOKEN = r"(?i)(?:^|_)(?:api|access|auth|bearer|refresh|session|secret)_token$"
_WORD_OR_MARKER = r"[A-Za-z]{1,10}|\W{1,4}|\[\w{1,20}\]|<[\w/|]{1,30}>"


def is_secret_setting(name: str, text: str) -> bool:
    """Tell a secret by its setting's name. A tokenizer's `pad_token="[PAD]"` is none."""
    if not SECRET_NAME.search(name):
        return False
    if re.fullmatch(_ANY_TOKEN, name) and not re.search(_LOGIN_TOKEN, name):
        return not re.fullmatch(_WORD_OR_MARKER, text)
    return True


def _texts(stage: Stage) -> Iterator[tuple[str, str, bool]]:
    """Give each text in a stage's settings, with its name, and whether it is sent to a service."""

    def search(value: Any, name: Any, is_sent: bool) -> Iterator[tuple[str, str, bool]]:
        if isinstance(value, str) or (is_sent and type(value) is int and value > 9_999):
            yield str(value), name if isinstance(name, str) else "", is_sent
        elif type(value) is dict:
            for key, inner in value.items():
                yield from search(inner, key, is_sent)
        elif type(value) in (list, tuple):
            for before, inner in zip([None, *value], value, strict=False):
                is_flag = isinstance(before, str) and before.startswith("--")
                yield from search(inner, before if is_flag else name, is_sent or is_flag)

    names = [*stage.definition.settings.parameters] if stage.args or stage.kwargs else []
    positional = zip(chain(names, repeat("")), stage.args, strict=False)
    for name, value in chain(positional, stage.kwargs):
        if name in (stage.definition.secrets or ()):
            yield from ((text, "secret", True) for text in leaves(value) if isinstance(text, str))
        yield from search(value, name, name in _REQUEST_SETTINGS and "query" not in names)


def secrets_of(stage: Stage, *, suspects: bool = False) -> Iterator[str]:
    """Give the passwords and tokens that are written out in a stage's own settings.

    `suspects` adds the parts of its requests that are not plainly harmless.
    """
    # The keywords of a record stage are the names of fields, so they say nothing of secrecy.
    by_name = stage.definition.fields is None
    for text, name, is_sent in _texts(stage):
        is_secret = stage.definition.secrets is None and is_secret_setting(name, text)
        if is_sent or "://" in text or "=" in text or "--" in text:
            from pipekit.core.credentials import is_credential, secrets_in, suspects_in

            is_secret |= is_sent and is_credential(name)
            yield from secrets_in(text)
            yield from suspects_in(text, is_sent=is_sent) if suspects else ()
        if by_name and text and is_secret:
            yield text
            yield text.split(" ")[-1] or text  # the token of "Bearer token"


def secrets_within(stages: Sequence[Stage], *, suspects: bool = True) -> Iterator[str]:
    """Give all that is hidden of some stages, and of all stages and partials within them."""
    for inner in chain.from_iterable(map(contents, stages)):
        if isinstance(inner, Stage):
            yield from secrets_of(inner, suspects=suspects)
        elif parts := callable(inner) and parts_of(inner):
            func, args, kwargs = parts
            call = Stage(Definition(func, "source"), args, tuple(kwargs.items()))
            yield from secrets_of(call, suspects=suspects)
            yield from secrets_within([Stage(Definition(id), (*call.referenced(),))])
        elif functions := composed_of(inner):
            yield from secrets_within([Stage(Definition(id), functions)], suspects=suspects)
