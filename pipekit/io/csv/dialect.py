"""Working out, from its first lines, how a CSV file is laid out."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Annotated, Any

from pipekit import DataError
from pipekit.io.csv.width import start_of_wide_row, too_wide
from pipekit.plugin import (
    SAMPLE_LINES,
    HeaderRow,
    Input,
    TextBlock,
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

DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Settings:
    """The user's settings. Those left as None are detected."""

    delimiter: str | None = None
    skip: int | None = None
    columns: list[str] | None = None
    quote: str | None = '"'
    has_header: bool = False
    comment: str | None = None
    escape: str | None = None
    pad: bool = False
    units: Units = None


@dataclass(frozen=True)
class Format:
    """How to read the rows, which start after `header_end` lines. `notes` tell what was guessed.

    A line that starts with `comment` is no row. If that only `is_guessed`, such a line fails.
    `units` is a first row that may be no record.
    """

    dialect: dict[str, Any]
    columns: list[str]
    header_end: int
    notes: Sequence[str] = ()
    line_end: str = "\n"
    comment: str | None = None
    is_guessed: bool = False
    pad: bool = False
    units: HeaderRow | None = None

    @property
    def is_plain(self) -> bool:
        """Whether quotes alone tell where a row ends."""
        return not (self.comment or self.dialect.get("escapechar"))


def rows_of(lines: Iterable[str], dialect: dict[str, Any], *, strict: bool = False) -> Any:
    """Make a csv reader. An escape that escapes nothing stays, as in a Windows path."""
    if escape := dialect.get("escapechar"):
        special = re.escape(f"{escape}{dialect['delimiter']}{dialect.get('quotechar', '')}\r\n")
        stray = re.compile(rf"({re.escape(escape)}[{special}])|{re.escape(escape)}")
        lines = (stray.sub(lambda found: found[1] or escape * 2, line) for line in lines)
    return csv.reader(lines, strict=strict, **dialect)


def allow_cells_of(size: int) -> None:
    """Raise the csv module's limit, but only when needed, as the whole process shares it."""
    if size > csv.field_size_limit():
        csv.field_size_limit(size)


def _dialect(lines: list[str], delimiter: str, settings: Settings) -> dict[str, Any]:
    quote = settings.quote
    unquoted = re.sub("{0}[^{0}]*{0}".format(re.escape(quote or '"')), '"', "".join(lines))
    mark = re.escape(delimiter)
    is_spaced = f"{delimiter} " in unquoted and not re.search(rf'{mark}[^\s"{mark}]', unquoted)
    quoting: dict[str, Any] = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
    quoting |= {"escapechar": settings.escape} if settings.escape else {}
    return {"delimiter": delimiter, "skipinitialspace": is_spaced and delimiter != " ", **quoting}


def _rows(lines: list[str], start: int, dialect: dict[str, Any]) -> list[HeaderRow]:
    reader, rows, before = rows_of(lines[start:], dialect), [], start
    with contextlib.suppress(csv.Error):  # the strict reading reports it, with its place
        for cells in reader:
            rows.append(HeaderRow(cells, before, start + reader.line_num))
            before = rows[-1].end
    return rows


def _is_punctuation(mark: str, lines: list[str]) -> bool:
    """Tell a mark that a space follows in the header, as in a phrase, but not in all rows."""
    first, *others = (line.count(mark) == line.count(f"{mark} ") for line in lines if line.strip())
    return first and not all(others)


def _delimiter(source: Input, lines: list[str], start: int, settings: Settings) -> str:
    """Return the delimiter that gives the steadiest width, or a comma for a single column."""
    scores = {}
    for delimiter in DELIMITERS:
        rows = _rows(lines, start, _dialect(lines[start:], delimiter, settings))
        widths = [len(row.cells) for row in rows if row.reach]
        table = widths[next((n for n, width in enumerate(widths) if width > 1), len(widths)) :]
        if not table:
            continue
        width, times = Counter(width for width in table if width > 1).most_common(1)[0]
        if widths[0] > 1 or (times > 1 and times * 2 > len(table)):
            is_even = times > 1 and set(widths[:-1]) == {width}  # the last row may be cut short
            scores[delimiter] = is_even, times, widths[0] == width, width
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    rivals = [one for one in scores if scores[one][0] and scores[one][:2] == scores[best[0]][:2]]
    if len(rivals) > 1:
        best = [one for one in rivals if not _is_punctuation(one, lines[start:])] or rivals
    if len(best) > 1:
        options = " or ".join(f"delimiter={quote(delimiter)}" for delimiter in best)
        raise source.error(
            start + 1, f"the cells could be separated by {listing(best)}\nadd {options}"
        )
    return best[0] if best else ","


def _check_is_csv(source: Input, first_line: str) -> None:
    if first_line.count("\0") * 3 > len(first_line):
        raise source.not_text(1)
    if re.match(r'\[?\s*\{\s*"[^"]*"\s*:', first_line):
        raise source.error(1, "this is JSON, not CSV\nuse read_jsonl or read_json")


def _check_widths(source: Input, text: str, start: int, delimiters: str, quote: str | None) -> None:
    for delimiter in delimiters:
        if (place := start_of_wide_row(text, delimiter, quote)) is not None:
            raise source.error(start + count_lines(text[:place]) + 1, too_wide())


_EMPTY = (
    "the file is empty, so there is no header\n"
    "get it again, or take it away; to read an empty file as no records, give columns=[...]"
)


def find_format(source: Input, lines: list[str], settings: Settings) -> Format:
    """Detect the layout of a file from its first lines."""
    first_line = lines[0] if lines else ""
    _check_is_csv(source, first_line)
    allow_cells_of(sum(map(len, lines)))
    if settings.comment:
        lines = ["\n" if line.startswith(settings.comment) else line for line in lines]
    given = partial(Format, comment=settings.comment, pad=settings.pad)
    declared = re.fullmatch(r'"?sep=([^"\r\n])"?[,;\t|]*\s*', first_line, re.IGNORECASE)
    start = max(settings.skip or 0, bool(declared))
    delimiter = settings.delimiter or (declared and declared[1])
    _check_widths(source, "".join(lines[start:]), start, delimiter or DELIMITERS, settings.quote)
    delimiter = delimiter or _delimiter(source, lines, start, settings)
    dialect = _dialect(lines[start:], delimiter, settings)
    rows = [row for row in _rows(lines, start, dialect) if row.reach]
    is_sure, notes = settings.skip is not None, list[str]()
    if settings.columns:
        end = start_of_data(source, rows, settings.columns, is_sure=is_sure) if rows else start
        below = [row for row in rows if row.start >= end]
        units = row_of_units(below, settings.units or "keep", notes)
        return given(dialect, list(settings.columns), units.end if units else end, notes)
    if not rows:
        if len(lines) < SAMPLE_LINES and not start:
            raise source.error(1, _EMPTY)
        raise source.error(
            start + 1, "these lines are blank, so there is no header\ngive columns=[...], or skip="
        )
    header, names = header_of(
        source, rows, delimiter, is_sure=is_sure, notes=notes, may_be_data=not settings.has_header
    )
    if settings.quote == '"' and all(re.fullmatch("'.*'", cell) for cell in header.cells):
        raise source.error(
            header.start + 1,
            "the names stand in single quotes\n"
            'add quote="\'", or quote=None if those are part of the text',
        )
    try:
        list(rows_of(lines[header.start : header.end], dialect, strict=True))
    except csv.Error as error:
        raise source.error(header.start + 1, str(quote_error(error, lines[header.start]))) from None
    dialect = _dialect(lines[header.start :], delimiter, settings)  # without the title
    dialect["skipinitialspace"] &= f"{delimiter} " in lines[header.start]
    title = [
        line.strip() for line in lines[start : header.start] if line.strip(f"{delimiter} \r\n")
    ]
    line_end = "\r\n" if lines[header.end - 1].endswith("\r\n") else "\n"
    if title:
        notes.insert(0, f"skipped above the header: {shorten(' / '.join(title), 200)}")
    form = given(dialect, names, header.end, notes, line_end)
    below = [row for row in rows if row.start > header.start]
    if not (is_sure or settings.has_header):
        check_one_table(source, header, below)
    if units := row_of_units(below, settings.units, notes):
        form = replace(form, header_end=units.end) if settings.units else replace(form, units=units)
    if not settings.comment and title and title[0].startswith("#"):
        return replace(form, comment="# " if title[0].startswith("# ") else "#", is_guessed=True)
    return form


def quote_error(error: csv.Error, text: str) -> DataError:
    is_open = "end of data" in str(error)
    cause = "a quote opens here and is never closed" if is_open else "text follows a closing quote"
    if '\\"' in text:
        return DataError(f'{cause}\nif a backslash escapes a quote, add escape="\\\\"')
    return DataError(
        f'{cause}\ndouble each quote within a quoted cell, or add quote=None if " is plain text'
    )


def _one_letter(text: str | None) -> str | None:
    if text is not None and (len(text) != 1 or text in "\r\n"):
        raise ValueError('it must be one character, such as ";" or "\\t"')
    return text


Letter = Annotated[str | None, _one_letter]


def lines_of(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def open_csv(
    source: Input, settings: Settings, sample: int = SAMPLE_LINES
) -> tuple[Format, Iterator[TextBlock]]:
    """Return the layout of a file, and its blocks from the first row of data on."""
    blocks, wanted = source.blocks(), sample + (settings.skip or 0)
    lines: list[str] = []
    pause = False
    while len(lines) < wanted and (block := next(blocks, None)) is not None:
        lines, pause = lines + (more := lines_of(block.text)), block.pause
        if settings.comment and wanted < 100_000:
            wanted += sum(line.startswith(settings.comment) for line in more)
    form = find_format(source, lines[:wanted], settings)
    rest = TextBlock("".join(lines[form.header_end :]), form.header_end + 1, pause)
    return form, chain([rest], blocks)
