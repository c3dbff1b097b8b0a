"""Taking secrets out of a message, also where they were encoded or cut short."""

import binascii
import dataclasses
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from pipekit.core.credentials import secrets_of_variable
from pipekit.core.definition import SECRET_NAME, Env
from pipekit.core.errors import PipekitError, show

_RUN = 8
"""So many characters of a secret in a row are hidden, wherever they stand."""
_AROUND_A_LOGIN = re.compile(r'(?s)^(//(?=.*@$)|(?:user|role) \\?")?.+?((?<=.)@)?$')


def starred(secrets: Iterable[str]) -> dict[str, str]:
    """Give each secret its placeholder. That of a login keeps the marks around it."""
    return {secret: _AROUND_A_LOGIN.sub(r"\1***\2", secret, count=1) for secret in secrets}


def _forms(secret: str) -> set[str]:
    """Give the ways in which Python, JSON, a URL and a Basic header spell a secret."""
    forms = set()
    for text in {secret, secret.strip()}:
        data, in_json = text.encode(errors="replace"), json.dumps(text)[1:-1]
        forms |= {text, repr(text)[1:-1], repr(f'{text}"')[1:-2], in_json}
        forms |= {in_json.replace("/", "\\/"), quote(data), quote(data, safe=""), quote_plus(data)}
        in_url = quote(data, safe="")
        forms |= {re.sub("%..", lambda code: code[0].lower(), in_url), quote(in_url)}
        if ":" in text or len(text) >= _RUN:
            forms.add(binascii.b2a_base64(data, newline=False).decode().rstrip("="))
    return forms - {""}


class _Index(NamedTuple):
    forms: list[tuple[str, str]]
    runs: dict[str, str]
    words: set[str]


@lru_cache(maxsize=16)
def _index(secrets: tuple[tuple[str, str], ...]) -> _Index:
    index = _Index([], {}, set())
    for secret, placeholder in secrets:
        forms = _forms(secret)
        index.forms.extend((form, placeholder) for form in forms)
        # A URL, a path or a sentence has much in common with harmless text.
        if not re.search(r'://|^[/~.]| [a-z]+ | \\?"', secret.strip()):
            index.words.update(re.findall(r"[^\W\d_]+", secret))
            for form in forms:
                starts = range(len(form) - _RUN + 1)
                index.runs.update((form[start : start + _RUN], placeholder) for start in starts)
    index.forms.sort(key=lambda pair: (-len(pair[0]), pair[0]))
    return index


def _is_a_word(text: str) -> bool:
    return text.isalpha() and text.islower() and len(text) < 12


def masked(text: str, secrets: Mapping[str, str]) -> str:
    """Put each secret's placeholder in its place. A short one counts only as a whole word."""
    if not secrets:
        return text
    index = _index(tuple(secrets.items()))
    for form, placeholder in index.forms:
        if len(form) >= _RUN and not _is_a_word(form):
            text = text.replace(form, placeholder)
        elif form in text:
            start = r"(?:(?<![^\W_])|(?<=%\w\w))" * form[0].isalnum()
            end = r"(?![^\W_])" * form[-1].isalnum()
            text = re.sub(start + re.escape(form) + end, placeholder.replace("\\", ""), text)
    for form, placeholder in index.forms if "…" in text else ():
        text = _without_cut_ends(text, form, placeholder)
    return _without_runs(text, index) if index.runs else text


def _without_cut_ends(text: str, form: str, placeholder: str) -> str:
    """Hide the start of a secret that a shortened text ends in."""
    *pieces, last = text.split("…")
    for place, piece in enumerate(pieces):
        least = form.find("://") + 4 if "://" in form else 4
        sizes = range(min(len(form), len(piece)), least - 1, -1)
        if size := next((size for size in sizes if piece.endswith(form[:size])), 0):
            pieces[place] = piece[:-size] + placeholder
    return "…".join([*pieces, last])


def _without_runs(text: str, index: _Index) -> str:
    spans: list[list[int]] = []
    for start in (start for start in range(len(text)) if text[start : start + _RUN] in index.runs):
        if spans and start < spans[-1][1]:
            spans[-1][1] = start + _RUN
        else:
            spans.append([start, start + _RUN])
    for start, end in reversed(spans):
        word = text[start:end].strip("-_.:")
        if not (word in index.words and _is_a_word(word)):
            text = text[:start] + index.runs[text[start : start + _RUN]] + text[end:]
    return text


def placeholders(
    literals: Iterable[str], variables: Mapping[str, str], urls: Iterable[str]
) -> dict[str, str]:
    """Give each secret of a pipeline, with what is shown in its place."""
    pieces = (
        piece for value in [*variables.values(), *urls] for piece in secrets_of_variable(value)
    )
    # Hiding each "1" or "on" would garble messages, and keep no secret.
    named = {value: repr(Env(name)) for name, value in variables.items() if len(value.strip()) > 3}
    return starred([*literals, *pieces]) | named


def scrub(error: BaseException | None, secrets: Mapping[str, str]) -> None:
    """Take the secrets out of an exception and its causes."""
    for _ in range(20):
        if error is None:
            return
        if (text := masked(str(error), secrets)) != str(error):
            error.args = (text,)
            if isinstance(error, OSError) and isinstance(error.filename, str):
                error.filename = masked(error.filename, secrets)
        if notes := getattr(error, "__notes__", None):
            notes[:] = [masked(str(note), secrets) for note in notes]
        error = error.__cause__ or error.__context__


def _secret_fields(item: Any, depth: int = 0) -> Iterator[str]:
    """Yield the values of the fields with names such as `password`, in a record or an object."""
    fields: Iterable[Any] = ()
    if isinstance(item, Mapping) or hasattr(item, "_asdict"):
        fields = (item if isinstance(item, Mapping) else item._asdict()).items()
    elif isinstance(item, list | tuple | deque):
        fields = enumerate(islice(item, 20))
    elif dataclasses.is_dataclass(item):
        fields = ((one.name, getattr(item, one.name)) for one in dataclasses.fields(item))
    elif not callable(item):
        fields = getattr(item, "__dict__", {}).items()
    for name, value in islice(fields, 2_000 if depth == 0 else 50):
        if type(value) in (str, int):
            if type(name) is str and value != "" and SECRET_NAME.search(name):
                yield str(value)[:1_000]
        elif depth < 3:
            yield from _secret_fields(value, depth + 1)


def secrets_of_fields(items: Iterable[Any], shortest: int = 4) -> dict[str, str]:
    """Give the values of the secret fields of some items, each with its placeholder."""
    found: list[str] = []
    for item in items:
        with suppress(Exception):  # an object may fail to show its fields
            found.extend(_secret_fields(item))
    return starred(one for one in found if len(one) >= shortest)


def without_secret_fields(text: str, item: Any, error: BaseException) -> str:
    """Hide the secret fields of an item in a message about it, and in an error of our own."""
    secrets = secrets_of_fields([item], shortest=1)
    if secrets and isinstance(error, PipekitError):
        scrub(error, secrets)
    return masked(text, secrets)


class _Shown(str):
    def __repr__(self) -> str:
        return self


def with_stars(value: Any, around: tuple[int, ...] = ()) -> Any:
    """Return what to show for a value: a copy with stars in the fields that have secret names."""
    if id(value) in around or len(around) > 20:
        return _Shown("...")
    inner = *around, id(value)
    if type(value) is dict:
        return {
            name: _Shown("***") if _is_secret(name, one) else with_stars(one, inner)
            for name, one in value.items()
        }
    if type(value) in (list, tuple):
        return type(value)(with_stars(one, inner) for one in value)
    if not isinstance(value, str) and (secrets := secrets_of_fields([value], shortest=1)):
        return _Shown(masked(show(value, 2_000), secrets))
    return value


def _is_secret(name: Any, value: Any) -> bool:
    return bool(SECRET_NAME.search(str(name))) and value is not None and type(value) is not bool
