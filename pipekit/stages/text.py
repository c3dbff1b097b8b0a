"""Stages that trim, cut, split and join text."""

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
