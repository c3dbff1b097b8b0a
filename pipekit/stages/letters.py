"""Stages for text that go by the Unicode class of each character."""

import re
import unicodedata

from pipekit.core.decorator import stage
from pipekit.stages.text import not_text

_ASCII_SIGNS = bytes(code for code in range(128) if not chr(code).isalnum())
_SIGNS_AS_SPACES = bytes.maketrans(_ASCII_SIGNS, b" " * len(_ASCII_SIGNS))
_ACCENTS = re.compile(r"[\u0300-\u036f](?<=[^\W\d_].)[\u0300-\u036f]*")
_STROKES = "ŁłØøĐđĦħŦŧıĿŀ"
_WITHOUT_STROKES = str.maketrans(_STROKES, "LlOoDdHhTtiLl")
_HAS_STROKE = re.compile(f"[{_STROKES}]")
_STARTS_A_WORD = re.compile("[A-Z](?:(?<=[a-z0-9].)|(?<=[A-Z].)(?=[a-z]))")


class _Signs(dict[int, str]):
    """A table for `str.translate`, which replaces all but letters, marks and digits."""

    def __init__(self, replacement: str) -> None:
        self.replacement = replacement

    def __missing__(self, code: int) -> str:
        is_kept = unicodedata.category(chr(code))[0] in "LMN"
        return self.setdefault(code, chr(code) if is_kept else self.replacement)


_REMOVED, _SPACED = _Signs(""), _Signs(" ")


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
    return text if text.isascii() or text.isalnum() else text.translate(_REMOVED)


@stage(pure=True, remember=False)
def remove_accents(text: str) -> str:
    """Take the accents and strokes off Latin, Greek and Cyrillic letters.

    >>> remove_accents("Crème brûlée")
    'Creme brulee'
    """
    if text.isascii() if isinstance(text, str) else not_text(text):
        return text
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text)))
    return text.translate(_WITHOUT_STROKES) if _HAS_STROKE.search(text) else text


@stage(pure=True, remember=False)
def snake_case(text: str) -> str:
    """Join the words in lower case with underscores.

    >>> snake_case("unitPrice (USD)")
    'unit_price_usd'
    """
    if text.isascii() if isinstance(text, str) else not_text(text):
        spaced = text.encode().translate(_SIGNS_AS_SPACES).decode()
    else:
        spaced = text.translate(_SPACED)
    return "_".join(_STARTS_A_WORD.sub(lambda letter: " " + letter[0], spaced).split()).lower()
