"""Finding the header of a CSV file or a sheet, between any title and the data."""

import re
from collections import Counter
from itertools import pairwise
from typing import Protocol

from pipekit.core.errors import DataError, listing, show
from pipekit.core.labels import quote
from pipekit.values.fields import MISSING, key_for

SAMPLE_LINES = 100
"""A header is looked for among so many lines."""

_KINDS = re.compile(
    r"(?P<year>(?:19|20)\d\d)"
    r"|(?P<date>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:[T ].*)?)"
    r"|(?P<number>[-+−]?[$€£]?\d[\d.,' ]*(?:e[-+]?\d+)?%?)"
    r"|(?P<address>\S+@\S+\.\w+|https?://\S+)",
    re.IGNORECASE,
)
_HEADER_WORD = re.compile(
    r"(\w+[ _])?(name|id|title|city|country|e-?mail|type|status|category|description|code)",
    re.IGNORECASE,
)
_LONGEST_TITLE = 30
_INTEGER = re.compile(r"[-+]?\d+")
_ANY_YEAR = re.compile(r"1[5-9]\d\d|2[01]\d\d")


class Source(Protocol):
    def error(self, line: int, message: str) -> DataError: ...


class HeaderRow:
    """`start` lines come before it. `reach` is its width without the empty cells at its end."""

    def __init__(self, cells: list[str], start: int, end: int) -> None:
        self.cells, self.start, self.end = [cell.strip() for cell in cells], start, end
        self.reach = max((place for place, cell in enumerate(self.cells, 1) if cell), default=0)
        self.is_comment = self.reach > 0 and self.cells[0].startswith("# ")
        self.is_tight = not any(cell.startswith(" ") for cell in cells)
        """No space follows a separator, as it would in a sentence."""

    def kind(self, place: int) -> str | None:
        found = _KINDS.fullmatch(self.cells[place][:100])
        return found.lastgroup if found else None

    def could_be_names(self) -> bool:
        kinds = {self.kind(place) for place, cell in enumerate(self.cells) if cell}
        return None in kinds and (kinds <= {None, "year"} or bool(self._run_of_years()))

    def _figures(self) -> list[int]:
        return [place for place in range(min(self.reach, 200)) if self.kind(place)]

    def _run_of_years(self) -> list[int]:
        """Return the places of its figures, if they are years that count up in even steps."""
        places = self._figures()
        if not all(_ANY_YEAR.fullmatch(self.cells[place]) for place in places):
            return []
        steps = {int(self.cells[right]) - int(self.cells[left]) for left, right in pairwise(places)}
        longest_step = 50 if len(places) > 2 else 1
        return places if len(steps) == 1 and 0 < min(steps) <= longest_step else []

    def has_years_as_names(self, below: list["HeaderRow"]) -> bool:
        """Tell whether it has a run of years, above figures that are mostly no years."""
        cells = [cell for place in self._run_of_years() for cell in _column(below, place)]
        return 2 * sum(bool(_ANY_YEAR.fullmatch(cell)) for cell in cells) < len(cells)

    def numbers_its_columns(self, below: list["HeaderRow"]) -> bool:
        """Tell whether its figures are 0, 1, 2 and so on, above two columns with no integer."""
        places = self._figures()
        if any(self.cells[place] != str(number) for number, place in enumerate(places)):
            return False
        columns = [_column(below, place) for place in places]
        unlike = [cells for cells in columns if cells and not any(map(_INTEGER.fullmatch, cells))]
        return len(unlike) > 1

    def stands_out(self, below: list["HeaderRow"]) -> bool | None:
        """Check whether it differs from the numbers and dates below. None if there are none."""
        if len(self.cells) > 1 and self.cells == ["", *map(str, range(len(self.cells) - 1))]:
            return True  # as pandas names columns
        if self.has_years_as_names(below) or self.numbers_its_columns(below):
            return True
        years, others = set(), set()
        for place, cell in enumerate(self.cells[:200]):
            filled = [row for row in below if row.reach > place and row.cells[place]]
            kinds = [row.kind(place) for row in filled if not MISSING.fullmatch(row.cells[place])]
            if cell and kinds.count(None) * 2 < len(kinds):
                own = "missing" if MISSING.fullmatch(cell) else self.kind(place)
                if own is None:
                    return True
                if own == "year":
                    years.add(kinds.count(own) * 2 < len(kinds))
                else:
                    others.add(
                        own not in (*kinds, "missing")
                        and (own, "year" in kinds) != ("number", True)
                    )
        return all(others) if others else any(years) if years else None


def _column(rows: list[HeaderRow], place: int) -> list[str]:
    """Return the filled cells of a column."""
    return [row.cells[place] for row in rows if row.reach > place and row.cells[place]]


def header_of(
    source: Source,
    rows: list[HeaderRow],
    delimiter: str,
    *,
    is_sure: bool,
    notes: list[str],
    may_be_data: bool = True,
    skips_empty: bool = False,
) -> tuple[HeaderRow, list[str]]:
    """Return the header among the first rows, and the names of the columns.

    If it `is_sure`, it is the first row. With `skips_empty`, a column with no name and no value
    gets an empty name.
    """
    header = rows[0] if is_sure else find_header(source, rows, delimiter)
    below = [row for row in rows if row.start > header.start]
    if may_be_data and not is_sure:
        check_not_data(source, header, below)
        if header.cells[0] and header.numbers_its_columns(below):
            notes.append(f"read as the header: {listing(header.cells, 4)}")
    if not skips_empty:
        return header, column_names(source, header, below, is_sure=is_sure, notes=notes)
    used = [
        place
        for place, cells in enumerate(zip(*(row.cells for row in [header, *below]), strict=True))
        if any(cells)
    ]
    narrow, *others = (
        HeaderRow([row.cells[place] for place in used], row.start, row.end)
        for row in [header, *below]
    )
    names = dict(
        zip(used, column_names(source, narrow, others, is_sure=is_sure, notes=notes), strict=True)
    )
    return header, [names.get(place, "") for place in range(used[-1] + 1)]


def find_header(source: Source, filled: list[HeaderRow], delimiter: str) -> HeaderRow:
    """Return the header row. A title or metadata is skipped only if a header plainly follows."""
    width = Counter(len(row.cells) for row in reversed(filled)).most_common(1)[0][0]
    first, gap = filled[0], 0
    for place, row in enumerate(filled[1:_LONGEST_TITLE], 1):
        above, below = filled[:place], filled[place + 1 :]
        gap = place if row.start > above[-1].end else gap
        is_wide = row.reach > 1 and width in (len(row.cells), row.reach) and not row.is_comment
        is_more_metadata = (
            below and below[0].start > row.end and any(other.reach > row.reach for other in below)
        )
        if (
            not is_wide
            or is_more_metadata
            or any(r.reach > 1 and not r.is_comment for r in above[gap:])
        ):
            continue
        stands_out = row.stands_out(below)
        if stands_out is None and any(map(_HEADER_WORD.fullmatch, row.cells)):
            stands_out = True
        is_header = row.could_be_names() and stands_out is not False
        if all(r.reach < row.reach or r.is_comment for r in above):
            last = above[-1]
            if (
                last.is_comment
                and last.is_tight
                and last.reach == width
                and not (stands_out or gap == place)
            ):
                return last  # such as "# of rooms,hotel"
            if is_header and (stands_out or gap or first.is_comment):
                _check_is_no_table(source, above, row)
                return row
            if len(first.cells) == 1:
                raise source.error(first.start + 1, _one_cell(first, row, delimiter))
        elif is_header and stands_out and all(r.stands_out(below) is not False for r in above):
            raise source.error(
                first.start + 1,
                f"the header could be here, or on line {row.start + 1}\n"
                f"add skip={first.start} for this one, or skip={row.start} for that",
            )
    return first


def _check_is_no_table(source: Source, above: list[HeaderRow], header: HeaderRow) -> None:
    """Refuse to skip what may be records. Metadata has a label in front of each value."""
    rows = [row for row in above if row.reach > 1 and not row.is_comment]
    rows = [row for row in rows if not row.cells[0].endswith(":")]
    if len(rows) > 2 or (len(rows) == 2 and rows[1].kind(0)):
        raise source.error(
            rows[0].start + 1,
            f"a table starts here, and a wider one on line {header.start + 1}\n"
            f"add skip={header.start} to read the second; for the first, save it by itself",
        )


def _one_cell(first: HeaderRow, row: HeaderRow, delimiter: str) -> str:
    other = "," if delimiter != "," else "\t"
    return (
        f"{show(first.cells[0])} is one cell, but line {row.start + 1} has more\n"
        f"if the header is on line {row.start + 1}, add skip={row.start}; if there is no header, "
        f"add columns=[...] too; if the file has one column, add delimiter={quote(other)}"
    )


def check_not_data(source: Source, header: HeaderRow, below: list[HeaderRow]) -> None:
    if header.stands_out(below) is False:
        raise source.error(
            header.start + 1,
            f"this looks like a row of data, not a header: {listing(header.cells, 4)}\n"
            f"name the columns with columns=[...], or add skip={header.start} if it is the header",
        )


def column_names(
    source: Source, header: HeaderRow, below: list[HeaderRow], *, is_sure: bool, notes: list[str]
) -> list[str]:
    """Return a name of its own for each column, but for last ones with neither name nor value."""
    given = header.cells[: max(row.reach for row in [header, *below])]
    if all(given) and len(set(given)) == len(given):
        return given
    if not is_sure and below and _may_be_above_the_header(header, below, len(given)):
        raise source.error(
            header.start + 1,
            f"the header could be here, with names left out, or on line {below[0].start + 1}\n"
            f"add skip={header.start} for this one, or skip={below[0].start} for that",
        )
    names: dict[str, None] = {}
    taken, numbers = set(given), Counter[str]()
    for place, cell in enumerate(given, 1):
        name = stem = cell or f"column_{place}"
        while name in names or (name != cell and name in taken):
            numbers[stem] += 1
            name = f"{stem}_{numbers[stem] + 1}"
        names[name] = None
    new = [name for name in names if name not in taken]
    notes.append(f"columns with no name of their own are named {listing(new)}")
    return list(names)


def _may_be_above_the_header(row: HeaderRow, below: list[HeaderRow], width: int) -> bool:
    """Tell whether a row may be a title, or the names of groups of columns."""
    stands_out = below[0].stands_out(below[1:])
    is_like_a_title = row.reach == 1 or 2 * sum(map(bool, row.cells)) < width
    is_like_a_title = is_like_a_title or any(map(_HEADER_WORD.fullmatch, below[0].cells))
    is_like_a_title = is_like_a_title and not any(map(_HEADER_WORD.fullmatch, row.cells))
    return below[0].could_be_names() and (stands_out or (stands_out is None and is_like_a_title))


def start_of_data(
    source: Source, rows: list[HeaderRow], columns: list[str], *, is_sure: bool
) -> int:
    """Count the lines before the data. A first row that repeats `columns` is a header."""
    first, names = rows[0], dict.fromkeys(columns)
    known = {key: None for cell in first.cells if (key := key_for(names, cell)) in names}
    if len(known) * 2 > first.reach:
        if list(known) != [name for name in columns if name in known]:
            raise source.error(
                first.start + 1,
                "columns= names the cells from left to right, and the header has another order\n"
                "to pick or order fields, leave it out and add select(...)",
            )
        return first.end
    if not is_sure and first.could_be_names() and first.stands_out(rows[1:]):
        raise source.error(
            first.start + 1,
            "this looks like a header, and columns= is given\n"
            f"add skip={first.end} to pass over it, or skip=0 to read it as a record",
        )
    return first.start


class WidthError(DataError):
    """A row has too many or too few cells."""

    is_one_cell = False
