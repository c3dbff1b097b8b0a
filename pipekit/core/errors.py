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
        """Name the fields whose values it shows, beside the item's, to have secrets hidden."""
        self.shown_records = [*self.shown_records, *records]
        return self


class Refused(DataError):
    """A sink turned down one item of a batch, and kept nothing of that batch.

    `index` is the item's place in the batch. Without it, the engine finds the item by halving.
    """

    def __init__(self, message: str, index: int | None = None) -> None:
        super().__init__(message)
        self.index = index


class StageError(PipekitError):
    """A stage failed during `stream` or `run`.

    `stage` is its name, `record` the number of the record in the source, `position` the place
    in the source, such as `coffee.csv:18`, and `item` what the stage was given.
    """

    stage: str = ""
    record: int | None = None
    position: str | None = None
    item: Any = None
    cause: BaseException | None = None
    failure: Any = None
    """In a run, the `Failure` that it words, which a worker sends back in its place."""


class Cause(str):
    """A note on an error that gives one of its causes. Rejects keep it, unlike a note of place."""


def explain(error: BaseException) -> str:
    """Say what went wrong. Our own errors need no type name in front."""
    text = str(error)
    if isinstance(error, PipekitError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def shorten(text: str, width: int = 60) -> str:
    """Cut text to a width, and spell out the characters that would act on a terminal."""
    if len(text) > width:
        text = text[: width - 1] + "…"
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def show(value: object, width: int = 60) -> str:
    """Make a short `repr` for a message. It never fails, and never consumes the value."""
    try:
        return shorten(repr(value[:width] if isinstance(value, str) else value), width)
    except Exception:
        return f"<{type(value).__name__}>"


def listing(values: Iterable[object], most: int = 30) -> str:
    """List values in a message."""
    shown = [show(value, 40) for value in values]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more or "none"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Make a line that offers the known names that `name` may be a slip for, if there are any."""
    from difflib import get_close_matches  # it is slow to import

    names = sorted(set(known))
    if name in names:
        return ""  # its spelling is not what is wrong
    for spelling in (name[:100], name[:100].lower()):
        close = get_close_matches(spelling, names)
        if near := [one for one in close if _is_slip(spelling, one)]:
            return f"\ndid you mean {' or '.join(near)}?"
    return ""


def _is_slip(written: str, meant: str) -> bool:
    """Tell a name that is misspelt, cut short or added to from one that only shares letters."""
    from difflib import SequenceMatcher

    short, long = sorted([written.lower(), meant.lower()], key=len)
    if long.startswith(short) or f"_{short}" in long or sorted(short) == sorted(long):
        return True
    if len(short) == len(long) and sum(map(str.__ne__, short, long)) == 1:
        return True
    return SequenceMatcher(None, short, long).ratio() >= 0.75


def too_new(what: str, version: object) -> str:
    """Word the error of something that a later pipekit has stored."""
    return f"{what} is in format {version}\nit needs a newer pipekit"


def to_stderr(text: str) -> None:
    """Print a line to stderr at once."""
    print(text, file=sys.stderr, flush=True)
