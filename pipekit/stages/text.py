"""Stages for text."""

import re
import unicodedata
from typing import Annotated

from pipekit.decorator import stage
from pipekit.model.errors import DataError, show
from pipekit.stages.settings import Count

_ACCENTS = dict.fromkeys(range(0x300, 0x370))


def _text(value: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        raise DataError(
            "a record is not text\nto change one of its fields, write convert(field=stage)"
        )
    raise DataError(f"{show(value)} is not text\nput str before this stage")


def _raw(text: str) -> str:
    if re.search("[\x01-\x08]", text):
        raise ValueError(r"\b or \1 has become a control character" + '\nwrite it as r"..."')
    return text


def _pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return pattern


@stage
def strip(text: str) -> str:
    """Remove the white space at both ends.

    >>> strip("  a b ")
    'a b'
    """
    return _text(text).strip()


@stage
def lowercase(text: str) -> str:
    """Put text in lower case.

    >>> lowercase("Hello")
    'hello'
    """
    return _text(text).lower()


@stage
def uppercase(text: str) -> str:
    """Put text in upper case.

    >>> uppercase("Hello")
    'HELLO'
    """
    return _text(text).upper()


@stage
def remove_spaces(text: str) -> str:
    """Remove all white space.

    >>> remove_spaces("Hello big world")
    'Hellobigworld'
    """
    return "".join(_text(text).split())


@stage
def collapse_spaces(text: str) -> str:
    """Leave one space between words, and none at the ends.

    >>> collapse_spaces(" a   b ")
    'a b'
    """
    return " ".join(_text(text).split())


@stage
def remove_special_chars(text: str) -> str:
    """Keep only letters, marks and digits, of any script.

    >>> remove_special_chars("Café #1!")
    'Café1'
    """
    return "".join(letter for letter in _text(text) if unicodedata.category(letter)[0] in "LMN")


@stage
def remove_accents(text: str) -> str:
    """Take the accents off Latin, Greek and Cyrillic letters.

    >>> remove_accents("Crème brûlée")
    'Creme brulee'
    """
    bare = unicodedata.normalize("NFD", _text(text)).translate(_ACCENTS)
    return unicodedata.normalize("NFC", bare)


@stage
def snake_case(text: str) -> str:
    """Join the words in lower case with underscores.

    >>> snake_case("unitPrice (USD)")
    'unit_price_usd'
    """
    from fastcore.basics import to_snake

    spaced = "".join(remove_special_chars.func(letter) or " " for letter in _text(text))
    return str(to_snake(" ".join(spaced.split())))


@stage
def replace(text: str, old: str, new: str) -> str:
    """Replace each `old` with `new`.

    >>> replace("-", " ")("a-b-c")
    'a b c'
    """
    return _text(text).replace(old, new)


def _check_replacement(pattern: str, replacement: str) -> None:
    if isinstance(pattern, str) and isinstance(replacement, str):
        try:
            re.sub(pattern, replacement, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"the replacement does not fit the pattern: {error}") from None


@stage(check=_check_replacement)
def sub(
    text: str, pattern: Annotated[str, _raw, _pattern], replacement: Annotated[str, _raw]
) -> str:
    """Replace each match of a regular expression.

    >>> sub("[0-9]+", "#")("room 101")
    'room #'
    """
    return re.sub(pattern, replacement, _text(text))


@stage
def truncate(text: str, n: Count) -> str:
    """Keep the first `n` characters.

    >>> truncate(3)("pipeline")
    'pip'
    """
    return _text(text)[:n]


@stage(kind="expand")
def words(text: str) -> list[str]:
    """Give each word as an item of its own.

    >>> list(Pipeline([words]).stream(["to be", "or not"]))
    ['to', 'be', 'or', 'not']
    """
    return _text(text).split()
