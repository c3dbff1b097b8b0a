"""The format of a CSV file, and how the csv module is made to read it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pipekit.plugin import MAX_COLUMNS, HeaderRow

DELIMITERS = ",;\t|"
"""The delimiters that are detected. Any other must be given."""


def _check_character(text: str | None) -> str | None:
    if text is not None and (len(text) != 1 or text in "\r\n"):
        raise ValueError('it must be one character, such as ";" or "\\t"')
    return text


Character = Annotated[str | None, _check_character]
"""A setting that is one character, such as a delimiter."""


@dataclass(frozen=True)
class Dialect:
    """How the cells of a row are separated and quoted."""

    delimiter: str
    quote: str | None = '"'
    escape: str | None = None
    is_spaced: bool = False
    """A space follows each delimiter, and is no part of the cell."""

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        """Return a `csv.reader` of some lines."""
        options: dict[str, Any] = {"delimiter": self.delimiter, "skipinitialspace": self.is_spaced}
        if self.quote:
            options["quotechar"] = self.quote
        else:
            options["quoting"] = csv.QUOTE_NONE
        if self.escape:
            options["escapechar"] = self.escape
            lines = self._keeping_stray_escapes(lines, self.escape)
        return csv.reader(lines, strict=strict, **options)

    def _keeping_stray_escapes(self, lines: Iterable[str], escape: str) -> Iterator[str]:
        """Double each escape that escapes nothing, as in a Windows path, so that it stays."""
        special = re.escape(f"{escape}{self.delimiter}{self.quote or ''}\r\n")
        mark = re.escape(escape)
        pattern = re.compile(rf"({mark}[{special}])|{mark}")

        def doubled_if_stray(found: re.Match[str]) -> str:
            return found[1] or escape * 2

        return (pattern.sub(doubled_if_stray, line) for line in lines)


@dataclass(frozen=True)
class Format:
    """All that is needed to read the rows of one file."""

    dialect: Dialect
    columns: list[str]
    header_end: int
    """The number of lines above the first row of data."""
    notes: Sequence[str] = ()
    """What was guessed, for the user to read."""
    line_end: str = "\n"
    comment: str | None = None
    """A line that starts with this is no row."""
    is_comment_guessed: bool = False
    """The user gave no `comment`, so a line that starts with it is an error."""
    pad: bool = False
    units: HeaderRow | None = None
    """The first row, if it seems to hold units and no setting says what to do with it."""

    @property
    def is_plain(self) -> bool:
        """Whether quotes alone tell where a row ends."""
        return not (self.comment or self.dialect.escape)


def lines_of(text: str) -> list[str]:
    """Return the lines of a text with their ends. Only LF, CRLF and CR end a line."""
    return io.StringIO(text, newline="").readlines()


def allow_cells_of(size: int) -> None:
    """Raise the csv module's limit on a cell, but only if needed, as the process shares it."""
    if size > csv.field_size_limit():
        csv.field_size_limit(size)


def is_unclosed_quote(error: csv.Error) -> bool:
    """Tell whether the csv module failed because its text ended within a cell."""
    return "end of data" in str(error)


def quote_message(text: str, *, is_unclosed: bool) -> str:
    """Return the message for a quote in a text that is never closed, or that more text follows."""
    if is_unclosed:
        cause = "a quote opens here and is never closed"
    else:
        cause = "text follows a closing quote"
    if '\\"' in text:
        return f'{cause}\nif a backslash escapes a quote, add escape="\\\\"'
    return f'{cause}\ndouble each quote within a quoted cell, or add quote=None if " is plain text'


def start_of_wide_row(text: str, delimiter: str, quote: str | None) -> int | None:
    """Return where in a text the first row with too many cells starts, if there is one.

    This is asked before the text is parsed, as the cells of such a row would fill the memory.
    """
    if len(text) < MAX_COLUMNS or text.count(delimiter) < MAX_COLUMNS:
        return None
    separator = re.escape(delimiter)
    cell = rf"[^{separator}\r\n]*+"
    if quote:
        mark = re.escape(quote)
        quoted = f"{mark}[^{mark}]*+{mark}?"
        bare = rf"[^{mark}{separator}\r\n]++"
        cell = f"(?:{quoted}|{bare})*+"
    allowed_cells = rf"{cell}(?:{separator}{cell}){{0,{MAX_COLUMNS - 1}}}+"
    for row in re.finditer(rf"{allowed_cells}(?:(?P<more>{separator})|[\r\n]|\Z)", text):
        if row["more"]:
            return row.start()
    return None


def wide_row_message() -> str:
    """Return the message for a row that `start_of_wide_row` has found."""
    return (
        f"the row has more cells than the limit of {MAX_COLUMNS:,} columns\n"
        "see if the file has line ends; if its cells have another separator, give delimiter="
    )
