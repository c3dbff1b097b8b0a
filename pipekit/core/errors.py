"""The errors of pipekit. Each gives the place, the cause and, where there is one, a hint."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self


class PipekitError(Exception):
    """Any error that pipekit raises itself."""


class PipelineError(PipekitError, ValueError):
    """The pipeline itself is wrong: its text, a setting, its shape or the verb it was given."""


class DataError(PipekitError, ValueError):
    """A value, a record or a file is not what a stage needs."""

    shown_records: Sequence[Mapping[Any, Any]] = ()

    def showing(self, *records: Mapping[Any, Any]) -> Self:
        """Note the records whose values the message shows, so that their secrets are hidden.

        The failing item needs no such note. It returns the error, for use in a `raise`.
        """
        self.shown_records = [*self.shown_records, *records]
        return self


class Refused(DataError):
    """A sink turned down one item of a batch, and kept nothing of that batch.

    `index` is the item's position in the batch. Without it, the run bisects the batch to find the
    item.
    """

    def __init__(self, message: str, index: int | None = None) -> None:
        super().__init__(message)
        self.index = index


class StageError(PipekitError):
    """A stage failed during `stream` or `run`.

    - `stage` is the stage's name.
    - `record` is the number of the record in the source.
    - `position` is its place in the source, such as `coffee.csv:18`.
    - `item` is what the stage was given.
    - `cause` is the exception that the stage raised.
    """

    stage: str = ""
    record: int | None = None
    position: str | None = None
    item: Any = None
    cause: BaseException | None = None
    failure: Any = None
    """In a run, the `Failure` behind this error. A worker sends that back in place of the error."""


class Cause(str):
    """A note on an error that gives one of its causes.

    A reject keeps such notes, and leaves out those that only say where the error arose.
    """


def explain(error: BaseException) -> str:
    """Return an error's message, after the name of its type unless it is one of pipekit's."""
    text = str(error)
    if isinstance(error, PipekitError):
        return text
    name = type(error).__name__
    return f"{name}: {text}" if text else name


def shorten(text: str, width: int = 60) -> str:
    """Cut text to a width, and escape the characters that would act on a terminal."""
    if len(text) > width:
        text = text[: width - 1] + "…"
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def show(value: object, width: int = 60) -> str:
    """Return a short `repr` for a message. It never fails, and never consumes an iterator."""
    try:
        if isinstance(value, str):
            value = value[:width]
        return shorten(repr(value), width)
    except Exception:
        return f"<{type(value).__name__}>"


def listing(values: Iterable[object], most: int = 30) -> str:
    """Join the short `repr`s of values with commas, for a message. Past `most`, count the rest."""
    shown = [show(value, 40) for value in values]
    text = ", ".join(shown[:most])
    if len(shown) > most:
        text += f" and {len(shown) - most} more"
    return text or "none"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a line such as "did you mean price?" for a misspelt name, or else empty text.

    The line starts with a line break, so that it can be added to a message as it is.
    """
    from difflib import get_close_matches  # it is slow to import

    names = sorted(set(known))
    if name in names:
        return ""  # its spelling is not what is wrong
    for spelling in (name[:100], name[:100].lower()):
        close = get_close_matches(spelling, names)
        near = [candidate for candidate in close if _is_misspelling(spelling, candidate)]
        if near:
            return f"\ndid you mean {' or '.join(near)}?"
    return ""


def _is_misspelling(written: str, meant: str) -> bool:
    """Tell whether a name is misspelt, cut short or added to, and does not just share letters."""
    from difflib import SequenceMatcher

    short, long = sorted([written.lower(), meant.lower()], key=len)
    is_a_part = long.startswith(short) or f"_{short}" in long
    has_same_letters = sorted(short) == sorted(long)
    differs_in_one_letter = len(short) == len(long) and sum(map(str.__ne__, short, long)) == 1
    if is_a_part or has_same_letters or differs_in_one_letter:
        return True
    return SequenceMatcher(None, short, long).ratio() >= 0.75


def too_new(what: str, version: object) -> str:
    """Return the message for something that a later pipekit has stored."""
    return f"{what} is in format {version}\nit needs a newer pipekit"


def to_stderr(text: str) -> None:
    """Print a line to stderr at once."""
    print(text, file=sys.stderr, flush=True)
