"""Finding the header of a CSV file or a sheet, between any title and the data.

The main sign of a header is that it stands out: it has words where the rows below have figures.
A figure is here any cell of a recognised kind: a year, a date, a number or an address.
"""

import re
from collections import Counter
from itertools import pairwise
from typing import Protocol

from pipekit.core.errors import DataError, listing, show
from pipekit.core.labels import quote
from pipekit.values.fields import MISSING, key_for

SAMPLE_LINES = 100
"""A reader looks for the header in this many lines."""
SAMPLE_COLUMNS = 200
"""Only this many cells of a row are compared with those below them."""
_SAMPLE_CHARACTERS = 100
"""Only this much of a cell decides its kind."""
_LONGEST_TITLE = 30
"""A header is among this many rows that are not blank."""
_LONGEST_YEAR_STEP = 50

_KINDS = re.compile(
    r"""
      (?P<year>    (?:19|20)\d\d )
    | (?P<date>    \d{1,4} [-/.] \d\d? [-/.] \d{1,4} (?:[T ].*)? )     # with any time of day
    | (?P<number>  [-+−]? [$€£]? \d[\d.,' ]* (?:e[-+]?\d+)? %? )
    | (?P<address> \S+@\S+\.\w+ | https?://\S+ )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_HEADER_WORD = re.compile(
    r"(\w+[ _])?(name|id|title|city|country|e-?mail|type|status|category|description|code)",
    re.IGNORECASE,
)
"""Common names of columns, which tell a header where there are no figures to go by."""
_INTEGER = re.compile(r"[-+]?\d+")
_ANY_YEAR = re.compile(r"1[5-9]\d\d|2[01]\d\d")


class Source(Protocol):
    """A file or a sheet, which can say where in it an error is."""

    def error(self, line: int, message: str) -> DataError: ...


class WidthError(DataError):
    """A row has too many or too few cells."""

    is_one_cell = False


def kind_of_figure(cell: str) -> str | None:
    """Return "year", "date", "number" or "address", or None for any other text."""
    found = _KINDS.fullmatch(cell[:_SAMPLE_CHARACTERS])
    return found.lastgroup if found else None


def filled_cells(rows: list["HeaderRow"], place: int) -> list[str]:
    """Return the cells of a column that are not empty."""
    return [row.cells[place] for row in rows if row.reach > place and row.cells[place]]


def _is_minority(kind: str | None, kinds: list[str | None]) -> bool:
    return 2 * kinds.count(kind) < len(kinds)


class HeaderRow:
    """One of the first rows of a file, which may be its header.

    `start` lines come before it, and it ends on line `end`. `reach` is its width without the
    empty cells at its end.
    """

    def __init__(self, cells: list[str], start: int, end: int) -> None:
        self.cells = [cell.strip() for cell in cells]
        self.start = start
        self.end = end
        self.reach = len(cells)
        while self.reach and not self.cells[self.reach - 1]:
            self.reach -= 1
        self.is_comment = self.reach > 0 and self.cells[0].startswith("# ")
        self.is_tight = not any(cell.startswith(" ") for cell in cells)
        """No space follows a separator, as it would in a sentence."""

    @property
    def has_several_cells(self) -> bool:
        """Whether it is no comment, and reaches past the first column."""
        return self.reach > 1 and not self.is_comment

    def has_header_word(self) -> bool:
        """Tell whether one of its cells is a common name of a column, such as "id"."""
        return any(map(_HEADER_WORD.fullmatch, self.cells))

    def could_be_names(self) -> bool:
        """Tell whether it has some words, and no figures other than years."""
        kinds = {kind_of_figure(cell) for cell in self.cells if cell}
        if None not in kinds:
            return False
        return kinds <= {None, "year"} or bool(self._run_of_years())

    def places_of_figures(self) -> list[int]:
        """Return the places of its years, dates, numbers and addresses."""
        cells = self.cells[:SAMPLE_COLUMNS]
        return [place for place, cell in enumerate(cells) if kind_of_figure(cell)]

    def _run_of_years(self) -> list[int]:
        """Return the places of its figures, if they are years that count up in even steps."""
        places = self.places_of_figures()
        cells = [self.cells[place] for place in places]
        if not all(map(_ANY_YEAR.fullmatch, cells)):
            return []
        steps = {right - left for left, right in pairwise(map(int, cells))}
        longest_step = _LONGEST_YEAR_STEP if len(places) > 2 else 1
        if len(steps) == 1 and 0 < min(steps) <= longest_step:
            return places
        return []

    def has_years_as_names(self, below: list["HeaderRow"]) -> bool:
        """Tell whether it has a run of years, above cells that are mostly no years."""
        cells = []
        for place in self._run_of_years():
            cells += filled_cells(below, place)
        years = list(filter(_ANY_YEAR.fullmatch, cells))
        return 2 * len(years) < len(cells)

    def numbers_its_columns(self, below: list["HeaderRow"]) -> bool:
        """Tell whether its figures are 0, 1, 2 and so on, above two columns with no integer."""
        places = self.places_of_figures()
        if any(self.cells[place] != str(number) for number, place in enumerate(places)):
            return False
        columns = [filled_cells(below, place) for place in places]
        unlike = [cells for cells in columns if cells and not any(map(_INTEGER.fullmatch, cells))]
        return len(unlike) > 1

    def _is_from_pandas(self) -> bool:
        """Tell whether it is an empty cell and then 0, 1, 2 and so on, as pandas names columns."""
        numbers = list(map(str, range(len(self.cells) - 1)))
        return bool(numbers) and self.cells == ["", *numbers]

    def stands_out(self, below: list["HeaderRow"]) -> bool | None:
        """Tell whether it differs from the figures below it. Return None if there are none."""
        if self._is_from_pandas():
            return True
        if self.has_years_as_names(below) or self.numbers_its_columns(below):
            return True
        # For each of its cells above a column of figures, whether it differs from them.
        years_differ = []
        others_differ = []
        for place, cell in enumerate(self.cells[:SAMPLE_COLUMNS]):
            column = filled_cells(below, place)
            kinds = [kind_of_figure(one) for one in column if not MISSING.fullmatch(one)]
            if not cell or not _is_minority(None, kinds):
                continue
            kind = kind_of_figure(cell)
            if MISSING.fullmatch(cell):
                others_differ.append(False)
            elif kind is None:
                return True
            elif kind == "year":
                years_differ.append(_is_minority("year", kinds))
            else:
                is_number_above_years = kind == "number" and "year" in kinds
                others_differ.append(kind not in kinds and not is_number_above_years)
        if others_differ:
            return all(others_differ)
        if years_differ:
            return any(years_differ)
        return None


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
    """Return the header among the first rows that are not blank, and the names of the columns.

    With `is_sure`, the header is the first row. With `may_be_data`, a header that looks like data
    is an error. With `skips_empty`, a column with no name and no value gets an empty name.
    What was guessed is added to `notes`.
    """
    header = rows[0] if is_sure else _find_header(source, rows, delimiter)
    below = [row for row in rows if row.start > header.start]
    if may_be_data and not is_sure:
        _check_is_not_data(source, header, below)
        if header.cells[0] and header.numbers_its_columns(below):
            notes.append(f"read as the header: {listing(header.cells, 4)}")
    if not skips_empty:
        return header, _column_names(source, header, below, is_sure=is_sure, notes=notes)

    columns = zip(*(row.cells for row in [header, *below]), strict=True)
    used = [place for place, cells in enumerate(columns) if any(cells)]
    used_header = _with_only(header, used)
    used_below = [_with_only(row, used) for row in below]
    names = _column_names(source, used_header, used_below, is_sure=is_sure, notes=notes)
    by_place = dict(zip(used, names, strict=True))
    return header, [by_place.get(place, "") for place in range(used[-1] + 1)]


def _with_only(row: HeaderRow, places: list[int]) -> HeaderRow:
    return HeaderRow([row.cells[place] for place in places], row.start, row.end)


def _find_header(source: Source, rows: list[HeaderRow], delimiter: str) -> HeaderRow:
    """Return the header row. A title or metadata is skipped only if a header plainly follows."""
    widths = Counter(len(row.cells) for row in reversed(rows))  # in a tie, the later rows win
    [(width, _)] = widths.most_common(1)
    first = rows[0]
    after_gap = 0  # the place of the latest row that follows a blank line
    for place, row in enumerate(rows[1:_LONGEST_TITLE], 1):
        above = rows[:place]
        below = rows[place + 1 :]
        if row.start > above[-1].end:
            after_gap = place
        if not _may_start_a_table(row, above[after_gap:], below, width):
            continue
        stands_out = row.stands_out(below)
        if stands_out is None and row.has_header_word():
            stands_out = True
        may_be_header = row.could_be_names() and stands_out is not False

        is_widest_so_far = all(one.reach < row.reach or one.is_comment for one in above)
        if not is_widest_so_far:
            if may_be_header and stands_out and not any(_is_data(one, below) for one in above):
                raise source.error(first.start + 1, _two_headers_message(first, row))
            continue
        is_set_apart = stands_out or after_gap == place
        if not is_set_apart and _is_header_with_hash(above[-1], width):
            return above[-1]
        if may_be_header and (stands_out or after_gap or first.is_comment):
            _check_is_no_table(source, above, row)
            return row
        if len(first.cells) == 1:
            raise source.error(first.start + 1, _one_cell_message(first, row, delimiter))
    return first


def _may_start_a_table(
    row: HeaderRow, right_above: list[HeaderRow], below: list[HeaderRow], width: int
) -> bool:
    """Tell whether a row has the file's usual width, and is the first such row since a gap."""
    if not row.has_several_cells or width not in (len(row.cells), row.reach):
        return False
    if any(one.has_several_cells for one in right_above):
        return False
    # A row that a blank line and then wider rows follow is more of the metadata.
    has_gap_below = bool(below) and below[0].start > row.end
    return not (has_gap_below and any(one.reach > row.reach for one in below))


def _is_header_with_hash(row: HeaderRow, width: int) -> bool:
    """Tell whether what starts as a comment is a header, such as "# of rooms,hotel"."""
    return row.is_comment and row.is_tight and row.reach == width


def _is_data(row: HeaderRow, below: list[HeaderRow]) -> bool:
    """Tell whether a row has figures like those below it."""
    return row.stands_out(below) is False


def _check_is_no_table(source: Source, above: list[HeaderRow], header: HeaderRow) -> None:
    """Refuse to skip what may be records. Metadata has a label in front of each value."""
    rows = [row for row in above if row.has_several_cells and not row.cells[0].endswith(":")]
    is_header_and_record = len(rows) == 2 and kind_of_figure(rows[1].cells[0])
    if len(rows) > 2 or is_header_and_record:
        raise source.error(
            rows[0].start + 1,
            f"a table starts here, and a wider one on line {header.start + 1}\n"
            f"add skip={header.start} to read the second; for the first, save it by itself",
        )


def _two_headers_message(first: HeaderRow, row: HeaderRow) -> str:
    return (
        f"the header could be here, or on line {row.start + 1}\n"
        f"add skip={first.start} for this one, or skip={row.start} for that"
    )


def _one_cell_message(first: HeaderRow, row: HeaderRow, delimiter: str) -> str:
    other = "\t" if delimiter == "," else ","
    return (
        f"{show(first.cells[0])} is one cell, but line {row.start + 1} has more\n"
        f"if the header is on line {row.start + 1}, add skip={row.start}; if there is no header, "
        f"add columns=[...] too; if the file has one column, add delimiter={quote(other)}"
    )


def _check_is_not_data(source: Source, header: HeaderRow, below: list[HeaderRow]) -> None:
    if _is_data(header, below):
        raise source.error(
            header.start + 1,
            f"this looks like a row of data, not a header: {listing(header.cells, 4)}\n"
            f"name the columns with columns=[...], or add skip={header.start} if it is the header",
        )


def _column_names(
    source: Source, header: HeaderRow, below: list[HeaderRow], *, is_sure: bool, notes: list[str]
) -> list[str]:
    """Return a distinct name for each column, up to the last one with a name or a value."""
    width = max(row.reach for row in [header, *below])
    given = header.cells[:width]
    taken = set(given)
    if all(given) and len(taken) == len(given):
        return given
    if not is_sure and below and _may_be_above_the_header(header, below, len(given)):
        raise source.error(
            header.start + 1,
            f"the header could be here, with names left out, or on line {below[0].start + 1}\n"
            f"add skip={header.start} for this one, or skip={below[0].start} for that",
        )
    names = _distinct_names(given)
    made_up = [name for name in names if name not in taken]
    notes.append(f"columns with no name of their own are named {listing(made_up)}")
    return names


def _distinct_names(given: list[str]) -> list[str]:
    """Name an empty cell by its place, as `column_3`, and number a repeated name, as `a_2`."""
    taken = set(given)
    names: dict[str, None] = {}
    repeats = Counter[str]()
    for place, cell in enumerate(given, 1):
        stem = cell or f"column_{place}"
        name = stem
        while name in names or (name != cell and name in taken):
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        names[name] = None
    return list(names)


def _may_be_above_the_header(row: HeaderRow, below: list[HeaderRow], width: int) -> bool:
    """Tell whether a row may be a title, or the names of groups of columns."""
    second, *rest = below
    if not second.could_be_names():
        return False
    stands_out = second.stands_out(rest)
    if stands_out is not None:
        return stands_out
    if row.has_header_word():
        return False
    is_mostly_empty = 2 * sum(map(bool, row.cells)) < width
    return row.reach == 1 or is_mostly_empty or second.has_header_word()


def start_of_data(
    source: Source, rows: list[HeaderRow], columns: list[str], *, is_sure: bool
) -> int:
    """Return the number of lines above the data, where the user has named the `columns`.

    A first row that repeats those names is a header. Any other header is an error, unless the
    user `is_sure` that the data starts there.
    """
    first = rows[0]
    names = dict.fromkeys(columns)
    keys = [key_for(names, cell) for cell in first.cells]
    repeated = dict.fromkeys(key for key in keys if key in names)
    if len(repeated) * 2 > first.reach:
        if list(repeated) != [name for name in columns if name in repeated]:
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
