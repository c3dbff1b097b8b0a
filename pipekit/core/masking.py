"""Taking secrets out of a message, also where they were encoded or cut short."""

import binascii
import dataclasses
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from pipekit.core.credentials import as_whole_word, is_secret_name, secrets_of_variable
from pipekit.core.errors import Cause, DataError, PipekitError, show
from pipekit.core.expression import loose
from pipekit.core.references import Env
from pipekit.core.secrets import secrets_within
from pipekit.core.stage import Stage

_RUN = 8
"""So many characters of a secret in a row are hidden, wherever they stand."""
SHORTEST_SECRET = 4
"""A shorter value is not looked for in other texts, as it would be found by chance."""
_PLAIN_VALUES = str, int, float, Decimal
_JSON_FIELD = re.compile(
    r"""["']([^"'\\]{1,100})["']\s*:\s*+["']?((?<=")(?:[^"\\]|\\.)*+|[^,\[\]{}"']*+)"""
)
"""A name and its value in JSON text, which may be broken or cut short."""
_AROUND_A_LOGIN = re.compile(r'(?s)^(//(?=.*@$)|(?:user|role) \\?")?.+?((?<=.)@)?$')


class Masker:
    """Knows the secrets of a pipeline, and takes them out of what is shown.

    They are in its settings, in the variables that it reads, and in the secret fields of its items.
    """

    def __init__(self, stages: Sequence[Stage] = (), urls: Sequence[str] = ()) -> None:
        self.stages = stages
        self.urls = urls
        self.variables: dict[str, str] = {}
        self.others: Sequence[str] = ()
        self.secret_fields: frozenset[str | None] = frozenset()
        """The folded names that a schema marks as secret, though they do not look so."""
        self._secrets: dict[str, str] | None = None

    def keep_secret(self, texts: Iterable[str]) -> None:
        """Hide texts that are in no setting, such as those of a config file."""
        self.others = [*self.others, *texts]
        self._secrets = None

    def keep_variable(self, name: str, text: str) -> None:
        """Hide the text of an environment variable."""
        self.variables[name] = text
        self._secrets = None

    def hide_fields(self, names: Iterable[str | None]) -> None:
        """Hide the fields with these folded names, though they do not look secret."""
        self.secret_fields = self.secret_fields.union(names)

    @property
    def secrets(self) -> dict[str, str]:
        """Each secret that is in no item, with what is shown in its place."""
        if self._secrets is None:
            literals = [*secrets_within(self.stages), *self.others]
            self._secrets = _placeholders(literals, self.variables, self.urls)
        return self._secrets

    @secrets.setter
    def secrets(self, known: dict[str, str]) -> None:
        self._secrets = known

    def is_secret_field(self, name: object) -> bool:
        """Tell a field that is secret by its name, or that a schema marks so."""
        if not isinstance(name, str):
            return False
        if is_secret_name(name):
            return True
        return bool(self.secret_fields) and loose(name) in self.secret_fields

    def hides_field(self, name: Any, value: Any) -> bool:
        """Tell a field to show as stars. None, True and False give nothing away."""
        return self.is_secret_field(name) and value is not None and type(value) is not bool

    def secrets_of(self, items: Iterable[Any], shortest: int = 1) -> dict[str, str]:
        """Give the values of the secret fields of some items, each with its placeholder."""
        found: list[str] = []
        for item in items:
            with suppress(Exception):  # an object may fail to show its fields
                if None in self.secret_fields:  # an item that is no record is the field None
                    found.extend(_plain_texts(item))
                found.extend(self._secret_values(item))
        return starred(one for one in found if len(one) >= shortest)

    def _secret_values(self, item: Any, depth: int = 0) -> Iterator[str]:
        for name, value in islice(_fields_of(item), 2_000 if depth == 0 else 50):
            if self.is_secret_field(name):
                yield from _plain_texts(value)
            if depth < 3:
                yield from self._secret_values(value, depth + 1)

    def hide(self, text: str, *items: Any) -> str:
        """Take the secrets out of a message, with the secret fields of the items behind it."""
        return self.hide_all(text, self.secrets_of(items, SHORTEST_SECRET))

    def hide_all(self, text: str, secrets: Mapping[str, str]) -> str:
        """Take the pipeline's secrets, and some more, out of a message."""
        return masked(text, {**secrets, **self.secrets})

    def scrub(self, error: BaseException | None) -> None:
        """Take the secrets out of an exception and its causes, which tracebacks show."""
        if error and self.secrets:
            _scrub(error, self.secrets)

    def clean(self, error: BaseException, items: Sequence[Any]) -> dict[str, str]:
        """Scrub an error about some items, and return the secrets that are in those.

        The message of the user's own exception keeps the values of fields.
        """
        self.scrub(error)
        shown = error.shown_records if isinstance(error, DataError) else ()
        secrets = self.secrets_of([*items, *shown])
        if secrets and isinstance(error, PipekitError):
            _scrub(error, secrets)
        return secrets

    def with_stars(self, value: Any, around: tuple[int, ...] = ()) -> Any:
        """Return what to show for a value: a copy with stars in its secret fields."""
        if id(value) in around or len(around) > 20:
            return _Shown("...")
        inner = *around, id(value)
        if type(value) is dict:
            return {
                name: _Shown("***") if self.hides_field(name, one) else self.with_stars(one, inner)
                for name, one in value.items()
            }
        if type(value) in (list, tuple):
            return type(value)(self.with_stars(one, inner) for one in value)
        if not isinstance(value, str) and (secrets := self.secrets_of([value])):
            return _Shown(masked(show(value, 2_000), secrets))
        return value


class _Shown(str):
    """Text that stands as it is within the `repr` of a container."""

    def __repr__(self) -> str:
        return self


def _placeholders(
    literals: Iterable[str], variables: Mapping[str, str], urls: Iterable[str]
) -> dict[str, str]:
    """Give each secret of a pipeline, with what is shown in its place."""
    secrets = list(literals)
    for value in [*variables.values(), *urls]:
        secrets += secrets_of_variable(value)
    # Hiding each "1" or "on" would garble messages, and keep no secret.
    named = {value: repr(Env(name)) for name, value in variables.items() if len(value.strip()) > 3}
    return starred(secrets) | named


def _scrub(error: BaseException | None, secrets: Mapping[str, str]) -> None:
    """Take the secrets out of an exception and its causes."""
    for _ in range(20):  # the causes may form a circle
        if error is None:
            return
        text = masked(str(error), secrets)
        if text != str(error):
            error.args = (text,)
            if isinstance(error, OSError) and isinstance(error.filename, str):
                error.filename = masked(error.filename, secrets)
        if notes := getattr(error, "__notes__", None):
            notes[:] = [_masked_note(note, secrets) for note in notes]
        error = error.__cause__ or error.__context__


def _masked_note(note: object, secrets: Mapping[str, str]) -> str:
    text = masked(str(note), secrets)
    return Cause(text) if isinstance(note, Cause) else text


def _plain_texts(value: Any) -> list[str]:
    """Give the text of a plain value, or of each of the first ones in a list."""
    values = value[:100] if type(value) in (list, tuple) else [value]
    return [str(one)[:1_000] for one in values if type(one) in _PLAIN_VALUES]


def _fields_of(item: Any) -> Iterable[tuple[Any, Any]]:
    """Give the names and values within a record, a list, an object, or a text that holds JSON."""
    if isinstance(item, str):
        return _JSON_FIELD.findall(item[:100_000]) if '"' in item else ()
    if isinstance(item, Mapping):
        return item.items()
    if hasattr(item, "_asdict"):
        return _fields_of(item._asdict())
    if isinstance(item, list | tuple | deque):
        return enumerate(islice(item, 20))
    if dataclasses.is_dataclass(item):
        return ((one.name, getattr(item, one.name)) for one in dataclasses.fields(item))
    return () if callable(item) else getattr(item, "__dict__", {}).items()


def with_secret_fields_starred(json_text: str) -> str:
    """Put a star in the place of each letter of a secret field's value."""

    def starred_if_secret(found: re.Match[str]) -> str:
        name, value = found.groups()
        if not is_secret_name(name):
            return found[0]
        return found[0].removesuffix(value) + "*" * len(value)

    return _JSON_FIELD.sub(starred_if_secret, json_text)


# Finding secrets in a text


def starred(secrets: Iterable[str]) -> dict[str, str]:
    """Give each secret its placeholder. That of a login keeps the marks around it."""
    return {secret: _AROUND_A_LOGIN.sub(r"\1***\2", secret, count=1) for secret in secrets}


def masked(text: str, secrets: Mapping[str, str]) -> str:
    """Put each secret's placeholder in its place. A short one counts only as a whole word."""
    if not secrets:
        return text
    index = _index(tuple(secrets.items()))
    for form, placeholder in index.forms:
        if len(form) >= _RUN and not _is_a_word(form):
            text = text.replace(form, placeholder)
        elif form in text:
            text = re.sub(as_whole_word(form), placeholder.replace("\\", ""), text)
    if "…" in text:
        for form, placeholder in index.forms:
            text = _without_cut_ends(text, form, placeholder)
    if index.runs:
        text = _without_runs(text, index)
    return text


class _Index(NamedTuple):
    """What to search a text for."""

    forms: list[tuple[str, str]]
    """Each spelling of each secret with its placeholder, the longest first."""
    runs: dict[str, str]
    """The placeholder for each piece of a spelling that is `_RUN` characters long."""
    words: set[str]
    """The words within the secrets, which may stand in a message by themselves."""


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


def _forms(secret: str) -> set[str]:
    """Give the ways in which Python, JSON, a URL and a Basic header spell a secret."""
    forms = set()
    for text in {secret, secret.strip()}:
        in_python = repr(text)[1:-1]
        in_single_quotes = repr(f'{text}"')[1:-2]
        in_json = json.dumps(text)[1:-1]
        forms |= {text, in_python, in_single_quotes, in_json, in_json.replace("/", "\\/")}

        data = text.encode(errors="replace")
        in_url = quote(data, safe="")
        in_lower_case = re.sub("%..", lambda code: code[0].lower(), in_url)
        forms |= {in_url, in_lower_case, quote(in_url), quote(data), quote_plus(data)}

        if ":" in text or len(text) >= _RUN:
            forms.add(binascii.b2a_base64(data, newline=False).decode().rstrip("="))
    return forms - {""}


def _is_a_word(text: str) -> bool:
    return text.isalpha() and text.islower() and len(text) < 12


def _without_cut_ends(text: str, form: str, placeholder: str) -> str:
    """Hide the start of a secret that a shortened text ends in."""
    shortest = form.find("://") + 4 if "://" in form else 4
    *pieces, last = text.split("…")
    for place, piece in enumerate(pieces):
        for size in range(min(len(form), len(piece)), shortest - 1, -1):
            if piece.endswith(form[:size]):
                pieces[place] = piece[:-size] + placeholder
                break
    return "…".join([*pieces, last])


def _without_runs(text: str, index: _Index) -> str:
    """Hide each stretch of a text that consists of pieces of secrets."""
    spans: list[range] = []
    for start in range(len(text)):
        if text[start : start + _RUN] in index.runs:
            first = spans.pop().start if spans and start in spans[-1] else start
            spans.append(range(first, start + _RUN))
    for span in reversed(spans):
        found = text[span.start : span.stop]
        word = found.strip("-_.:")
        if not (word in index.words and _is_a_word(word)):
            text = text[: span.start] + index.runs[found[:_RUN]] + text[span.stop :]
    return text
