"""Stages for text that go by the Unicode class of each character."""

import re
import unicodedata

from pipekit.core.decorator import stage
from pipekit.stages.text import not_text

_ASCII_SIGNS = bytes(code for code in range(128) if not chr(code).isalnum())
_ASCII_SIGNS_AS_SPACES = bytes.maketrans(_ASCII_SIGNS, b" " * len(_ASCII_SIGNS))
_ACCENTS = re.compile(
    r"""
    [\u0300-\u036f] (?<=[^\W\d_].)  # an accent on a letter; a search is quicker with it first
    [\u0300-\u036f]*
    """,
    re.VERBOSE,
)
_STROKES = "ŁłØøĐđĦħŦŧıĿŀ"
"""The letters that Unicode does not take apart into a base and an accent."""
_WITHOUT_STROKES = str.maketrans(_STROKES, "LlOoDdHhTtiLl")
_HAS_STROKE = re.compile(f"[{_STROKES}]")
_STARTS_A_WORD = re.compile(
    r"""
    [A-Z]
    (?: (?<=[a-z0-9].)           # the P of unitPrice
      | (?<=[A-Z].) (?=[a-z])    # the S of HTTPServer
    )
    """,
    re.VERBOSE,
)


class _SignTable(dict[int, str]):
    """A table for `str.translate`, which replaces all but letters, marks and digits."""

    def __init__(self, replacement: str) -> None:
        self.replacement = replacement

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_kept = unicodedata.category(character)[0] in "LMN"
        return self.setdefault(code, character if is_kept else self.replacement)


_WITHOUT_SIGNS = _SignTable("")
_SIGNS_AS_SPACES = _SignTable(" ")


@stage(pure=True, remember=False)
def remove_special_chars(text: str) -> str:
    """Keep only letters, marks and digits, of any script.

    >>> remove_special_chars("Café #1!")
    'Café1'
    """
    try:  # most signs are ASCII, and bytes are translated several times as fast as text
        text = str.encode(text).translate(None, _ASCII_SIGNS).decode()
    except UnicodeError:
        pass
    except TypeError:
        not_text(text)
    if text.isascii() or text.isalnum():
        return text
    return text.translate(_WITHOUT_SIGNS)


@stage(pure=True, remember=False)
def remove_accents(text: str) -> str:
    """Take the accents and strokes off Latin, Greek and Cyrillic letters.

    >>> remove_accents("Crème brûlée")
    'Creme brulee'
    """
    if not isinstance(text, str):
        not_text(text)
    if text.isascii():
        return text
    decomposed = unicodedata.normalize("NFD", text)
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed))
    if _HAS_STROKE.search(text):  # a search is much quicker than `translate`
        return text.translate(_WITHOUT_STROKES)
    return text


@stage(pure=True, remember=False)
def snake_case(text: str) -> str:
    """Join the words in lower case with underscores.

    >>> snake_case("unitPrice (USD)")
    'unit_price_usd'
    """
    if not isinstance(text, str):
        not_text(text)
    if text.isascii():
        spaced = text.encode().translate(_ASCII_SIGNS_AS_SPACES).decode()
    else:
        spaced = text.translate(_SIGNS_AS_SPACES)
    spaced = _STARTS_A_WORD.sub(lambda letter: " " + letter[0], spaced)
    return "_".join(spaced.split()).lower()
