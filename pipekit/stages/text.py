"""Stages that clean, cut, split and join text."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from pipekit.core.annotations import Count
from pipekit.core.code import Code
from pipekit.core.decorator import stage
from pipekit.core.errors import DataError, show
from pipekit.core.stage import Bound


def not_text(value: Any) -> NoReturn:
    """Raise the error for a value that a text stage cannot take."""
    cause = f"{show(value)} is not text"
    hint = "put str before this stage"
    if isinstance(value, dict):
        cause = "a record is not text"
        hint = "to change a field, write convert(field=stage)"
    elif isinstance(value, list | tuple):
        hint = "for the members of a list, write each(stage); to join them, put join_text first"
    elif value is None:
        hint = "to leave None alone, write when(row is not None, stage); in a record, use fill"
    raise DataError(f"{cause}\n{hint}") from None


def _on_text(template: str) -> Callable[[Code, Bound, str], str]:
    """Make the `inline=` of a stage that is one method of text. A call takes twice as long."""

    def inline(code: Code, bound: Bound, text: str) -> str:
        settings = [*bound.args, *bound.kwargs.values()]
        quick = template.format(text, *map(code.constant, settings))
        return f"({quick} if type({text}) is str else {code.plain_call(bound, text)})"

    return inline


def _join_inline(code: Code, bound: Bound, texts: str) -> str:
    """Write the joining of a list. Any other item goes to `join_text`, which says what is wrong."""
    separator = code.constant(_separator(*bound.args, **bound.kwargs))
    joined = code.variable()
    with code.block("try:"):
        code.line(f"{joined} = {separator}.join({texts}) if type({texts}) is list else None")
    with code.block("except TypeError:"):
        code.line(f"{joined} = None")
    return f"({code.plain_call(bound, texts)} if {joined} is None else {joined})"


def _separator(separator: str = " ") -> str:
    """Return the setting of `join_text`, whether it came by position, by keyword or not at all."""
    return separator


@stage(pure=True, remember=False, keeps_spelling=True, inline=_on_text("{}.strip()"))
def strip(text: str) -> str:
    """Remove the white space at both ends.

    >>> strip("  a b ")
    'a b'
    """
    try:
        return str.strip(text)
    except TypeError:
        not_text(text)


@stage(pure=True, remember=False, inline=_on_text("{}.lower()"))
def lowercase(text: str) -> str:
    """Put text in lower case.

    >>> lowercase("Hello")
    'hello'
    """
    if not isinstance(text, str):
        not_text(text)
    return text.lower()


@stage(pure=True, remember=False, inline=_on_text("{}.upper()"))
def uppercase(text: str) -> str:
    """Put text in upper case.

    >>> uppercase("Hello")
    'HELLO'
    """
    if not isinstance(text, str):
        not_text(text)
    return text.upper()


@stage(pure=True, remember=False)
def remove_spaces(text: str) -> str:
    """Remove all white space, also that of no width.

    >>> remove_spaces("Hello big world")
    'Hellobigworld'
    """
    if not isinstance(text, str):
        not_text(text)
    text = "".join(text.split())
    if text.isascii():
        return text
    return text.replace("\N{ZERO WIDTH SPACE}", "").replace("\N{ZERO WIDTH NO-BREAK SPACE}", "")


@stage(pure=True, remember=False)
def collapse_spaces(text: str) -> str:
    """Leave one space between words, and none at the ends.

    >>> collapse_spaces(" a   b ")
    'a b'
    """
    if not isinstance(text, str):
        not_text(text)
    return " ".join(text.split())


@stage(pure=True, remember=False)
def replace(text: str, old: str, new: str) -> str:
    """Replace each `old` with `new`.

    >>> replace("-", " ")("a-b-c")
    'a b c'
    """
    if not isinstance(text, str):
        not_text(text)
    return text.replace(old, new)


@stage(pure=True, remember=False, inline=_on_text("{}[:{}]"))
def truncate(text: str, n: Count) -> str:
    """Keep the first `n` characters.

    >>> truncate(3)("pipeline")
    'pip'
    """
    if not isinstance(text, str):
        not_text(text)
    return text[:n]


@stage(kind="expand", pure=True, remember=False)
def words(text: str) -> list[str]:
    """Give each word as an item of its own.

    >>> list(Pipeline([words]).stream(["to be", "or not"]))
    ['to', 'be', 'or', 'not']
    """
    if not isinstance(text, str):
        not_text(text)
    return text.split()


@stage(pure=True, remember=False, inline=_join_inline)
def join_text(texts: Iterable[str], separator: str = " ") -> str:
    """Join a list of texts into one.

    >>> join_text("-")(["a", "b"])
    'a-b'
    """
    if isinstance(texts, (str, dict)) or not hasattr(texts, "__iter__"):
        raise DataError(f"{show(texts)} is not a list\nto make one of text, put str.split first")
    members = list(texts)
    try:
        return separator.join(members)
    except TypeError:
        other = next(member for member in members if not isinstance(member, str))
        fix = "each(where(row is not None))" if other is None else "each(str)"
        raise DataError(f"the list holds {show(other)}, not text\nput {fix} first") from None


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
