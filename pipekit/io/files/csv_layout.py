"""Working out, from its first lines, how a CSV file is laid out."""

import contextlib
import csv
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipekit.io.files.input import Input
from pipekit.language.write import quote
from pipekit.model.errors import DataError, listing, show
from pipekit.model.fields import key_for

DELIMITERS = ",;\t|"
SAMPLE_LINES = 100

_KINDS = {
    "year": re.compile(r"(19|20)\d\d"),
    "date": re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([T ].*)?"),
    "number": re.compile(r"[-+−]?[$€£]?\d[\d.,' ]*(e[-+]?\d+)?%?", re.IGNORECASE),
}


@dataclass(frozen=True)
class Settings:
    """What the user said. The rest is worked out."""

    delimiter: str | None = None
    skip: int | None = None
    columns: list[str] | None = None
    quote: str | None = '"'


@dataclass(frozen=True)
class Table:
    """How to read the rows, which start after `header_end` lines. `skipped` is any title."""

    dialect: dict[str, Any]
    columns: list[str]
    header_end: int
    skipped: list[str]


class _Row(NamedTuple):
    cells: list[str]
    start: int
    """How many lines come before it."""
    end: int

    @property
    def reach(self) -> int:
        """Its width without the empty cells at its end."""
        return max((place for place, cell in enumerate(self.cells, 1) if cell), default=0)


def allow_cells_of(size: int) -> None:
    """The csv module has one limit for the whole process, so it is raised only when needed."""
    if size > csv.field_size_limit():
        csv.field_size_limit(size)


def _dialect(lines: list[str], delimiter: str, quote: str | None) -> dict[str, Any]:
    unquoted = re.sub(r'"[^"]*"', '"', "".join(lines))
    mark = re.escape(delimiter)
    is_spaced = f"{delimiter} " in unquoted and not re.search(rf'{mark}[^\s"{mark}]', unquoted)
    quoting = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
    return {"delimiter": delimiter, "skipinitialspace": is_spaced and delimiter != " ", **quoting}


def _rows(lines: list[str], start: int, dialect: dict[str, Any]) -> list[_Row]:
    reader, rows, before = csv.reader(lines[start:], **dialect), [], start
    with contextlib.suppress(csv.Error):  # the strict reading reports it, with its place
        for cells in reader:
            rows.append(_Row([cell.strip() for cell in cells], before, start + reader.line_num))
            before = rows[-1].end
    return rows


def _delimiter(source: Input, lines: list[str], start: int, quote_mark: str | None) -> str:
    """The one that gives the steadiest width. A file of one column gets the comma."""
    scores = {}
    for delimiter in DELIMITERS:
        rows = _rows(lines, start, _dialect(lines[start:], delimiter, quote_mark))
        widths = [len(row.cells) for row in rows if row.reach]
        table = widths[next((n for n, width in enumerate(widths) if width > 1), len(widths)) :]
        if not table:
            continue
        width, times = Counter(width for width in table if width > 1).most_common(1)[0]
        if widths[0] > 1 or (times > 1 and times * 2 > len(table)):
            is_even = times > 1 and set(widths[:-1]) == {width}  # the last row may be cut short
            scores[delimiter] = is_even, times, widths[0] == width, width
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        options = " or ".join(f"delimiter={quote(delimiter)}" for delimiter in best)
        raise source.error(
            start + 1, f"the cells could be separated by {listing(best)}\nadd {options}"
        )
    return best[0] if best else ","


def _kind(cell: str) -> str | None:
    return next((kind for kind, form in _KINDS.items() if form.fullmatch(cell[:100])), None)


def _stands_out(row: _Row, below: list[_Row]) -> bool | None:
    """Whether a row differs in kind from the numbers and dates below it. None if there are none."""
    verdicts = []
    for place, cell in enumerate(row.cells):
        kinds = [
            _kind(other.cells[place])
            for other in below
            if other.reach > place and other.cells[place]
        ]
        if cell and kinds.count(None) * 2 < len(kinds):
            is_lone_year = _kind(cell) == "year" and sum(_kind(c) == "year" for c in row.cells) == 1
            alike = _kind(cell) in {*kinds} - {None} or (is_lone_year and row.start > 0)
            is_year_series = (
                sum(_kind(c) == "year" for c in row.cells) > 2 and _kind(cell) == "year"
            )
            verdicts.append(not alike or (is_year_series and kinds.count("year") < len(kinds)))
    return any(verdicts) if verdicts else None


def _could_be_names(row: _Row) -> bool:
    kinds = {_kind(cell) for cell in row.cells if cell}
    return None in kinds and kinds <= {None, "year"}


def _header_index(source: Input, rows: list[_Row], dialect: dict[str, Any]) -> int:
    """Pass over a title or metadata, but only where a header plainly follows."""
    filled = [index for index, row in enumerate(rows) if row.reach]
    first = rows[filled[0]]
    width = Counter(len(rows[index].cells) for index in reversed(filled)).most_common(1)[0][0]
    for order, index in enumerate(filled[1:], 1):
        row, above, below = rows[index], [rows[n] for n in filled[:order]], rows[index + 1 :]
        if (len(row.cells) != width and row.reach != width) or row.reach < 2:
            continue
        last_blank = max((n for n in range(filled[0], index) if not rows[n].reach), default=0)
        loose = [rows[n] for n in filled[:order] if n > last_blank or not last_blank]
        is_title = all(
            r.reach == 1 or (r.cells[0][:1] == "#" and r.reach < row.reach) for r in loose
        )
        is_narrow = all(r.reach < row.reach for r in above)
        is_metadata = row.reach == 2 and (
            not _could_be_names(first) or first.reach == 1 or ":" in first.cells[0]
        )
        if not (is_title and (is_narrow or (is_metadata and last_blank))):
            continue
        stands_out = _stands_out(row, below)
        is_set_off = last_blank > 0 or len(first.cells) > 1 or first.cells[0][:1] == "#"
        reads_as_title = " " in first.cells[0] and width > 2 and not dialect["skipinitialspace"]
        is_plain = stands_out or (
            stands_out is None and is_narrow and (is_set_off or reads_as_title)
        )
        is_metadata_too = any(not r.reach for r in below[:3]) and any(
            r.reach > row.reach for r in below
        )
        if is_metadata_too:
            continue
        if _could_be_names(row) and is_plain:
            return index
        if len(first.cells) == 1:
            other = "," if dialect["delimiter"] != "," else "\t"
            raise source.error(
                first.start + 1,
                f"{show(first.cells[0])} is one cell, but line {row.start + 1} has more\n"
                f"if the header is on line {row.start + 1}, add skip={row.start}; if the file has "
                "no header, add columns=[...] too; "
                f"if it has one column, add delimiter={quote(other)}",
            )
    return filled[0]


def _names(source: Input, header: _Row, below: list[_Row]) -> list[str]:
    names = header.cells[: max([header.reach, *(min(r.reach, len(header.cells)) for r in below)])]
    repeated = [name for name, times in Counter(names).items() if name and times > 1]
    if all(names) and not repeated:
        return names
    seen: Counter[str] = Counter()
    mended = []
    for place, name in enumerate(names, 1):
        seen[name] += 1
        mended.append(
            f"column_{place}" if not name else name if seen[name] == 1 else f"{name}_{seen[name]}"
        )
    cause = (
        f"names {listing(repeated)} twice"
        if repeated
        else f"has no name for column {names.index('') + 1}"
    )
    mend = f"name the columns: skip={header.end}, columns=[{', '.join(map(quote, mended))}]"
    if (
        below
        and below[0].reach >= len(names)
        and all(below[0].cells[: len(names)])
        and _could_be_names(below[0])
    ):
        mend += f"\nor, if the header is on line {below[0].start + 1}, add skip={below[0].start}"
    raise source.error(header.start + 1, f"the header {cause}\n{mend}")


def _start_of_data(source: Input, rows: list[_Row], settings: Settings) -> int:
    """Where the user names the columns, a first row of those very names is the header."""
    first, columns = rows[0], settings.columns or []
    known = [cell for cell in first.cells if cell and key_for(columns, cell) in columns]
    if len(known) * 2 > first.reach:
        in_place = [
            cell
            for cell, name in zip(first.cells, columns, strict=False)
            if key_for([name], cell) == name
        ]
        if len(set(known)) > len(in_place):
            raise source.error(
                first.start + 1,
                "columns= names the cells from left to right, and the header has another order\n"
                "to pick or order fields, leave it out and add select(...)",
            )
        return first.end
    if settings.skip is None and _could_be_names(first) and _stands_out(first, rows[1:]):
        mend = f"add skip={first.end} to pass over it, or skip=0 to read it as a record"
        raise source.error(
            first.start + 1, f"this looks like a header, and columns= is given\n{mend}"
        )
    return first.start


def find_table(source: Input, lines: list[str], settings: Settings) -> Table:
    """Read the layout off the first lines of a file."""
    if lines and lines[0].count("\0") * 3 > len(lines[0]):
        raise source.not_text(1)
    allow_cells_of(sum(map(len, lines)))
    declared = (
        re.fullmatch(r'"?sep=([^"\r\n])"?[,;\t|]*\s*', lines[0], re.IGNORECASE) if lines else None
    )
    start = max(settings.skip or 0, bool(declared))
    delimiter = (
        settings.delimiter
        or (declared and declared[1])
        or _delimiter(source, lines, start, settings.quote)
    )
    dialect = _dialect(lines[start:], delimiter, settings.quote)
    rows = _rows(lines, start, dialect)
    filled = [row for row in rows if row.reach]
    if settings.columns:
        end = _start_of_data(source, filled, settings) if filled else start
        return Table(dialect, list(settings.columns), end, [])
    if not filled:
        cause = f"nothing is left after skip={start}" if settings.skip else "the file is empty"
        raise source.error(1, f"{cause}, so there is no header\nto allow that, give columns=[...]")
    header = filled[0] if settings.skip is not None else rows[_header_index(source, rows, dialect)]
    below = [row for row in filled if row.start > header.start]
    if (
        settings.skip is None
        and _stands_out(header, below) is False
        and not _could_be_names(header)
    ):
        raise source.error(
            header.start + 1,
            f"this looks like a row of data, not a header: {listing(header.cells, 4)}\n"
            f"name the columns with columns=[...], or add skip={header.start} if it is the header",
        )
    try:
        list(csv.reader(lines[header.start : header.end], strict=True, **dialect))
    except csv.Error as error:
        raise source.error(header.start + 1, str(quote_error(error))) from None
    if dialect["skipinitialspace"] is False:  # a title may have hidden it
        dialect = _dialect(lines[header.start :], delimiter, settings.quote)
    dialect["skipinitialspace"] &= f"{delimiter} " in lines[header.start]
    skipped = [
        line.strip() for line in lines[start : header.start] if line.strip(f"{delimiter} \r\n")
    ]
    return Table(dialect, _names(source, header, below), header.end, skipped)


def quote_error(error: csv.Error) -> DataError:
    is_open = "end of data" in str(error)
    cause = "a quote opens here and is never closed" if is_open else "text follows a closing quote"
    return DataError(
        f'{cause}\ndouble each quote within a quoted cell, or add quote=None if " is plain text'
    )
