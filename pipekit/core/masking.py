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

_FRAGMENT = 8
"""Any part of a secret that has this many characters is hidden, wherever it stands."""
SHORTEST_SECRET = 4
"""A shorter value is not looked for in other texts, as it would be found by chance."""
_PLAIN_VALUES = str, int, float, Decimal
_JSON_FIELD = re.compile(
    r"""["']([^"'\\]{1,100})["']"""  # the name
    r"""\s*:\s*+["']?"""
    r"""((?<=")(?:[^"\\]|\\.)*+"""  # the value: what is within double quotes,
    r"""|[^,\[\]{}"']*+)"""  # or else all up to the next punctuation
)
"""A name and its value in JSON text, which may be broken or cut short."""
_AROUND_A_LOGIN = re.compile(
    r'(?s)^(//(?=.*@$)|(?:user|role) \\?")?'  # what stays before the stars: `//` or `user "`
    r".+?"  # the secret
    r"((?<=.)@)?$"  # what stays after them
)
_URL_PATH_OR_SENTENCE = r'://|^[/~.]| [a-z]+ | \\?"'

# Limits on the search for secrets within an item, which may be huge or hold itself.
_MOST_FIELDS = 2_000
_MOST_NESTED_FIELDS = 50
_MOST_MEMBERS = 20
_MOST_SECRETS_IN_A_LIST = 100
_LONGEST_SECRET = 1_000
_LONGEST_JSON = 100_000
_DEEPEST_SEARCH = 3
_DEEPEST_SHOWN = 20
_MOST_CAUSES = 20
"""The causes of an exception are followed this far, as they may form a circle."""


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
        """The normalised names of the fields that a schema marks as secret."""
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
        """Hide the fields with these names, normalised by `loose`, even if they look harmless."""
        new = frozenset(names) - self.secret_fields
        if new:  # threads share it, and a needless write could undo another's
            self.secret_fields |= new

    @property
    def secrets(self) -> dict[str, str]:
        """The secrets of the settings and variables, each with the placeholder that is shown."""
        if self._secrets is None:
            literals = [*secrets_within(self.stages), *self.others]
            self._secrets = _placeholders(literals, self.variables, self.urls)
        return self._secrets

    @secrets.setter
    def secrets(self, known: dict[str, str]) -> None:
        self._secrets = known

    def is_secret_field(self, name: object) -> bool:
        """Tell whether a field is secret, either by its name or because a schema marks it."""
        if not isinstance(name, str):
            return False
        if is_secret_name(name):
            return True
        return bool(self.secret_fields) and loose(name) in self.secret_fields

    def hides_field(self, name: Any, value: Any) -> bool:
        """Tell whether to show a field as stars. None, True and False give nothing away."""
        return self.is_secret_field(name) and value is not None and type(value) is not bool

    def secrets_of(self, items: Iterable[Any], shortest: int = 1) -> dict[str, str]:
        """Return the values of the secret fields of some items, each with its placeholder."""
        found: list[str] = []
        for item in items:
            with suppress(Exception):  # an object may fail to show its fields
                if None in self.secret_fields:  # an item that is no record is the field None
                    found.extend(_plain_texts(item))
                found.extend(self._secret_values(item))
        return starred(one for one in found if len(one) >= shortest)

    def _secret_values(self, item: Any, depth: int = 0) -> Iterator[str]:
        most = _MOST_FIELDS if depth == 0 else _MOST_NESTED_FIELDS
        for name, value in islice(_fields_of(item), most):
            if self.is_secret_field(name):
                yield from _plain_texts(value)
            if depth < _DEEPEST_SEARCH:
                yield from self._secret_values(value, depth + 1)

    def hide(self, text: str, *items: Any) -> str:
        """Take the pipeline's secrets, and the secret fields of `items`, out of a message."""
        return self.hide_all(text, self.secrets_of(items, SHORTEST_SECRET))

    def hide_all(self, text: str, secrets: Mapping[str, str]) -> str:
        """Take the pipeline's secrets, and some more, out of a message."""
        return masked(text, {**secrets, **self.secrets})

    def scrub(self, error: BaseException | None) -> None:
        """Take the secrets out of an exception and its causes, which tracebacks show."""
        if error and self.secrets:
            _scrub(error, self.secrets)

    def clean(self, error: BaseException, items: Sequence[Any]) -> dict[str, str]:
        """Take the secrets out of an error about some items, and return the items' secrets.

        The values of secret fields are taken only out of pipekit's own errors. The message of a
        user's exception keeps them.
        """
        self.scrub(error)
        shown = error.shown_records if isinstance(error, DataError) else ()
        secrets = self.secrets_of([*items, *shown])
        if secrets and isinstance(error, PipekitError):
            _scrub(error, secrets)
        return secrets

    def with_stars(self, value: Any, around: tuple[int, ...] = ()) -> Any:
        """Return a copy of a value for showing, with stars in its secret fields.

        `around` has the ids of the containers that hold the value, which ends a cycle.
        """
        if id(value) in around or len(around) > _DEEPEST_SHOWN:
            return _Verbatim("...")
        inner = *around, id(value)
        if type(value) is dict:
            record = {}
            for name, member in value.items():
                if self.hides_field(name, member):
                    record[name] = _Verbatim("***")
                else:
                    record[name] = self.with_stars(member, inner)
            return record
        if type(value) in (list, tuple):
            return type(value)(self.with_stars(one, inner) for one in value)
        if isinstance(value, str):
            return value
        secrets = self.secrets_of([value])
        if secrets:
            return _Verbatim(masked(show(value, 2_000), secrets))
        return value


class _Verbatim(str):
    """Text that is shown without quotes within the `repr` of a container."""

    def __repr__(self) -> str:
        return self


def _placeholders(
    literals: Iterable[str], variables: Mapping[str, str], urls: Iterable[str]
) -> dict[str, str]:
    """Return each secret of a pipeline, with what is shown in its place."""
    secrets = list(literals)
    for value in [*variables.values(), *urls]:
        secrets += secrets_of_variable(value)
    placeholders = starred(secrets)
    for name, value in variables.items():
        # Hiding each "1" or "on" would garble messages, and keep no secret.
        if len(value.strip()) >= SHORTEST_SECRET:
            placeholders[value] = repr(Env(name))
    return placeholders


def _scrub(error: BaseException | None, secrets: Mapping[str, str]) -> None:
    """Take the secrets out of an exception and its causes."""
    for _ in range(_MOST_CAUSES):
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
    """Return the text of a string or a number, or of each of the first ones in a list."""
    values = value[:_MOST_SECRETS_IN_A_LIST] if type(value) in (list, tuple) else [value]
    return [str(one)[:_LONGEST_SECRET] for one in values if type(one) in _PLAIN_VALUES]


def _fields_of(item: Any) -> Iterable[tuple[Any, Any]]:
    """Return the names and values within a record, a list, an object, or JSON text."""
    if isinstance(item, str):
        if '"' not in item:
            return ()
        return _JSON_FIELD.findall(item[:_LONGEST_JSON])
    if isinstance(item, Mapping):
        return item.items()
    if hasattr(item, "_asdict"):
        return _fields_of(item._asdict())
    if isinstance(item, list | tuple | deque):
        return enumerate(islice(item, _MOST_MEMBERS))
    if dataclasses.is_dataclass(item):
        return ((one.name, getattr(item, one.name)) for one in dataclasses.fields(item))
    if callable(item):
        return ()
    return getattr(item, "__dict__", {}).items()


def with_secret_fields_starred(json_text: str) -> str:
    """Replace each character of a secret field's value in JSON text with a star."""

    def starred_if_secret(found: re.Match[str]) -> str:
        name, value = found.groups()
        if not is_secret_name(name):
            return found[0]
        return found[0].removesuffix(value) + "*" * len(value)

    return _JSON_FIELD.sub(starred_if_secret, json_text)


# Finding secrets in a text


def starred(secrets: Iterable[str]) -> dict[str, str]:
    """Map each secret to its placeholder. That is `***`, or for a login in a URL `//***@`."""
    return {secret: _AROUND_A_LOGIN.sub(r"\1***\2", secret, count=1) for secret in secrets}


def masked(text: str, secrets: Mapping[str, str]) -> str:
    """Replace each secret in a text with its placeholder. A short one must be a whole word."""
    if not secrets:
        return text
    index = _index(tuple(secrets.items()))
    for form, placeholder in index.forms:
        if len(form) >= _FRAGMENT and not _is_a_word(form):
            text = text.replace(form, placeholder)
        elif form in text:
            text = re.sub(as_whole_word(form), placeholder.replace("\\", ""), text)
    if "…" in text:
        for form, placeholder in index.forms:
            text = _without_cut_ends(text, form, placeholder)
    if index.fragments:
        text = _without_fragments(text, index)
    return text


class _Index(NamedTuple):
    """What to search a text for."""

    forms: list[tuple[str, str]]
    """Each encoding of each secret with its placeholder, the longest first."""
    fragments: dict[str, str]
    """The placeholder for each part of an encoding that is `_FRAGMENT` characters long."""
    words: set[str]
    """The words within the secrets, which may stand in a message by themselves."""


@lru_cache(maxsize=16)
def _index(secrets: tuple[tuple[str, str], ...]) -> _Index:
    index = _Index([], {}, set())
    for secret, placeholder in secrets:
        forms = _encodings_of(secret)
        index.forms.extend((form, placeholder) for form in forms)
        # A URL, a path or a sentence has much in common with harmless text.
        if not re.search(_URL_PATH_OR_SENTENCE, secret.strip()):
            index.words.update(re.findall(r"[^\W\d_]+", secret))
            for form in forms:
                for start in range(len(form) - _FRAGMENT + 1):
                    index.fragments[form[start : start + _FRAGMENT]] = placeholder
    index.forms.sort(key=lambda pair: (-len(pair[0]), pair[0]))
    return index


def _encodings_of(secret: str) -> set[str]:
    """Return the ways in which Python, JSON, a URL and a Basic header write a secret."""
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

        if ":" in text or len(text) >= _FRAGMENT:
            in_base64 = binascii.b2a_base64(data, newline=False).decode()
            forms.add(in_base64.rstrip("="))
    return forms - {""}


def _is_a_word(text: str) -> bool:
    return text.isalpha() and text.islower() and len(text) < 12


def _without_cut_ends(text: str, form: str, placeholder: str) -> str:
    """Hide the start of a secret where a text was cut short within it, just before a `…`."""
    shortest = SHORTEST_SECRET
    if "://" in form:  # the scheme alone gives nothing away
        shortest += form.find("://")
    *pieces, last = text.split("…")
    for place, piece in enumerate(pieces):
        for size in range(min(len(form), len(piece)), shortest - 1, -1):
            if piece.endswith(form[:size]):
                pieces[place] = piece[:-size] + placeholder
                break
    return "…".join([*pieces, last])


def _without_fragments(text: str, index: _Index) -> str:
    """Hide each stretch of a text that consists of fragments of secrets."""
    spans: list[range] = []
    for start in range(len(text)):
        if text[start : start + _FRAGMENT] in index.fragments:
            first = start
            if spans and start in spans[-1]:  # it overlaps the last span, so the two become one
                first = spans.pop().start
            spans.append(range(first, start + _FRAGMENT))
    for span in reversed(spans):
        found = text[span.start : span.stop]
        word = found.strip("-_.:")
        if not (word in index.words and _is_a_word(word)):
            placeholder = index.fragments[found[:_FRAGMENT]]
            text = text[: span.start] + placeholder + text[span.stop :]
    return text
