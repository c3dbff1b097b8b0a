"""Detecting the format of a CSV file from its first lines: its delimiter, and then its header."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, dropwhile
from typing import NamedTuple

from pipekit import DataError
from pipekit.io.csv.dialect import (
    DELIMITERS,
    Dialect,
    Format,
    allow_cells_of,
    is_unclosed_quote,
    lines_of,
    quote_message,
    start_of_wide_row,
    wide_row_message,
)
from pipekit.plugin import (
    SAMPLE_LINES,
    HeaderRow,
    Input,
    TextBlock,
    Texts,
    Totals,
    Units,
    check_one_table,
    count_lines,
    header_of,
    listing,
    quote,
    row_of_units,
    shorten,
    start_of_data,
)

_MOST_SAMPLE_LINES = 100_000
"""Comments do not count toward the sample, until it has this many lines."""
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t|]*\s*', re.IGNORECASE)
"""A first line such as `sep=;`, by which Excel is told the delimiter."""
_START_OF_JSON = re.compile(r'\[?\s*\{\s*"[^"]*"\s*:')


@dataclass(frozen=True)
class Settings:
    """The settings of `read_csv` that say how to read the text of a file."""

    delimiter: str | None = None
    skip: int | None = None
    columns: list[str] | None = None
    quote: str | None = '"'
    comment: str | None = None
    escape: str | None = None
    pad: bool = False
    units: Units = None
    totals: Totals = None
    missing: Texts = None
    has_header: bool = False
    """The file is known to have a header, however much that looks like data."""


def open_csv(
    source: Input, settings: Settings, sample_lines: int = SAMPLE_LINES
) -> tuple[Format, Iterator[TextBlock]]:
    """Return the format of a file, and its blocks from the first row of data on."""
    blocks = source.blocks()
    wanted = sample_lines + (settings.skip or 0)
    lines: list[str] = []
    pause = False
    for block in blocks:
        new_lines = lines_of(block.text)
        lines += new_lines
        pause = block.pause
        if settings.comment and wanted < _MOST_SAMPLE_LINES:
            wanted += sum(line.startswith(settings.comment) for line in new_lines)
        if len(lines) >= wanted:
            break
    form = _find_format(source, lines[:wanted], settings)
    rest = TextBlock("".join(lines[form.header_end :]), form.header_end + 1, pause)
    return form, chain([rest], blocks)


def _find_format(source: Input, lines: list[str], settings: Settings) -> Format:
    first_line = lines[0] if lines else ""
    _check_is_csv(source, first_line)
    allow_cells_of(sum(map(len, lines)))
    if settings.comment:
        lines = ["\n" if line.startswith(settings.comment) else line for line in lines]
    sep_line = _SEP_LINE.fullmatch(first_line)
    start = settings.skip or 0
    delimiter = settings.delimiter
    if sep_line:
        start = max(start, 1)
        delimiter = delimiter or sep_line[1]

    head = _Head(source, lines, start, settings)
    head.check_widths(delimiter or DELIMITERS)
    if not delimiter:
        delimiter = head.find_delimiter()
    if settings.columns:
        return head.format_with_columns(delimiter, settings.columns)
    return head.format_with_header(delimiter)


def _check_is_csv(source: Input, first_line: str) -> None:
    if first_line.count("\0") * 3 > len(first_line):
        raise source.not_text(1)
    if _START_OF_JSON.match(first_line):
        raise source.error(1, "this is JSON, not CSV\nuse read_jsonl or read_json")


def _dialect_of(lines: list[str], delimiter: str, settings: Settings) -> Dialect:
    """Return the dialect with a delimiter. The lines show whether a space always follows it."""
    mark = re.escape(settings.quote or '"')
    unquoted = re.sub(f"{mark}[^{mark}]*{mark}", '"', "".join(lines))
    separator = re.escape(delimiter)
    is_spaced = (
        delimiter != " "
        and f"{delimiter} " in unquoted
        and not re.search(rf'{separator}[^\s"{separator}]', unquoted)
    )
    return Dialect(delimiter, settings.quote, settings.escape, is_spaced)


class _Fit(NamedTuple):
    """How well a delimiter cuts the first lines into a table. A greater fit is a better one."""

    is_even: bool
    """All rows have the commonest width, except perhaps the last, which may be cut short."""
    row_count: int
    """How many rows have that width."""
    fits_first_row: bool
    width: int


def _fit_of(rows: list[HeaderRow]) -> _Fit | None:
    """Return how well some rows make a table, or None if they are rather one column."""
    widths = [len(row.cells) for row in rows]
    below_title = list(dropwhile(lambda width: width == 1, widths))
    if not below_title:
        return None
    counts = Counter(width for width in below_title if width > 1)
    [(width, row_count)] = counts.most_common(1)
    is_majority = row_count > 1 and row_count * 2 > len(below_title)
    if widths[0] == 1 and not is_majority:
        return None
    is_even = row_count > 1 and set(widths[:-1]) == {width}
    return _Fit(is_even, row_count, fits_first_row=widths[0] == width, width=width)


@dataclass(frozen=True)
class _Head:
    """The first lines of a file, with its comments made blank."""

    source: Input
    lines: list[str]
    start: int
    """The number of lines at the top that are known to be no rows."""
    settings: Settings

    def check_widths(self, delimiters: str) -> None:
        """Refuse a row that any of the delimiters would cut into too many cells."""
        text = "".join(self.lines[self.start :])
        for delimiter in delimiters:
            place = start_of_wide_row(text, delimiter, self.settings.quote)
            if place is not None:
                line = self.start + count_lines(text[:place]) + 1
                raise self.source.error(line, wide_row_message())

    def _dialect(self, delimiter: str) -> Dialect:
        return _dialect_of(self.lines[self.start :], delimiter, self.settings)

    def _rows(self, dialect: Dialect) -> list[HeaderRow]:
        """Return the rows that are not blank."""
        reader = dialect.reader(self.lines[self.start :])
        rows = []
        start = self.start
        with suppress(csv.Error):  # the strict reading reports it, with its line
            for cells in reader:
                end = self.start + reader.line_num
                rows.append(HeaderRow(cells, start, end))
                start = end
        return [row for row in rows if row.reach]

    def find_delimiter(self) -> str:
        """Return the delimiter that gives the steadiest width, or a comma for a single column."""
        fits = {}
        for delimiter in DELIMITERS:
            rows = self._rows(self._dialect(delimiter))
            if fit := _fit_of(rows):
                fits[delimiter] = fit
        if not fits:
            return ","
        best = self._best_delimiters(fits)
        if len(best) > 1:
            options = " or ".join(f"delimiter={quote(delimiter)}" for delimiter in best)
            raise self.source.error(
                self.start + 1, f"the cells could be separated by {listing(best)}\nadd {options}"
            )
        return best[0]

    def _best_delimiters(self, fits: dict[str, _Fit]) -> list[str]:
        """Return the delimiters that fit best. Among even tables, the width does not decide."""
        best = max(fits.values())
        even = [one for one, fit in fits.items() if fit.is_even and fit.row_count == best.row_count]
        if len(even) < 2:
            return [one for one, fit in fits.items() if fit == best]
        likely = [one for one in even if not self._is_punctuation(one)]
        return likely or even

    def _is_punctuation(self, mark: str) -> bool:
        """Tell whether a space follows a mark in the header, as in a phrase, but not all over."""

        def is_spaced(line: str) -> bool:
            return line.count(mark) == line.count(f"{mark} ")

        header, *others = filter(str.strip, self.lines[self.start :])
        return is_spaced(header) and not all(map(is_spaced, others))

    def format_with_columns(self, delimiter: str, columns: list[str]) -> Format:
        """Return the format of a file whose columns the user has named."""
        settings = self.settings
        dialect = self._dialect(delimiter)
        rows = self._rows(dialect)
        end = self.start
        if rows:
            end = start_of_data(self.source, rows, columns, is_sure=settings.skip is not None)
        below = [row for row in rows if row.start >= end]
        notes: list[str] = []
        if units := row_of_units(below, settings.units or "keep", notes):
            end = units.end
        return Format(
            dialect, list(columns), end, notes, comment=settings.comment, pad=settings.pad
        )

    def format_with_header(self, delimiter: str) -> Format:
        """Return the format of a file whose header names its columns."""
        settings = self.settings
        dialect = self._dialect(delimiter)
        rows = self._rows(dialect)
        if not rows:
            raise self._no_header_error()
        is_sure = settings.skip is not None
        notes: list[str] = []
        header, names = header_of(
            self.source,
            rows,
            delimiter,
            is_sure=is_sure,
            notes=notes,
            may_be_data=not settings.has_header,
        )
        self._check_quotes(header, dialect)
        title = self._title(header, delimiter)
        if title:
            notes.insert(0, f"skipped above the header: {shorten(' / '.join(title), 200)}")

        below = [row for row in rows if row.start > header.start]
        if not (is_sure or settings.has_header):
            check_one_table(self.source, header, below)
        end = header.end
        units = row_of_units(below, settings.units, notes)
        if units and settings.units == "drop":
            end = units.end
            units = None
        comment = settings.comment or _comment_mark(title)
        return Format(
            self._dialect_below_title(header, delimiter),
            names,
            end,
            notes,
            line_end="\r\n" if self.lines[header.end - 1].endswith("\r\n") else "\n",
            comment=comment,
            is_comment_guessed=comment != settings.comment,
            pad=settings.pad,
            units=units,
        )

    def _no_header_error(self) -> DataError:
        if len(self.lines) < SAMPLE_LINES and not self.start:
            return self.source.error(
                1,
                "the file is empty, so there is no header\n"
                "get it again, or take it away; "
                "to read an empty file as no records, give columns=[...]",
            )
        return self.source.error(
            self.start + 1,
            "these lines are blank, so there is no header\ngive columns=[...], or skip=",
        )

    def _check_quotes(self, header: HeaderRow, dialect: Dialect) -> None:
        """Refuse a header whose quotes are broken, or are not those of the dialect."""
        if dialect.quote == '"' and all(re.fullmatch("'.*'", cell) for cell in header.cells):
            raise self.source.error(
                header.start + 1,
                "the names stand in single quotes\n"
                'add quote="\'", or quote=None if those are part of the text',
            )
        try:
            list(dialect.reader(self.lines[header.start : header.end], strict=True))
        except csv.Error as error:
            message = quote_message(self.lines[header.start], is_unclosed=is_unclosed_quote(error))
            raise self.source.error(header.start + 1, message) from None

    def _title(self, header: HeaderRow, delimiter: str) -> list[str]:
        """Return the lines above the header that are not blank."""
        above = self.lines[self.start : header.start]
        return [line.strip() for line in above if line.strip(f"{delimiter} \r\n")]

    def _dialect_below_title(self, header: HeaderRow, delimiter: str) -> Dialect:
        """Return the dialect of the table itself, which is spaced only if its header is."""
        dialect = _dialect_of(self.lines[header.start :], delimiter, self.settings)
        if f"{delimiter} " in self.lines[header.start]:
            return dialect
        return replace(dialect, is_spaced=False)


def _comment_mark(title: list[str]) -> str | None:
    """Return the mark that starts a title, if that looks like a comment."""
    for mark in ("# ", "#"):
        if title and title[0].startswith(mark):
            return mark
    return None
