"""The limit on the cells of one CSV row, which is checked before they take up memory."""

import re

from pipekit.plugin import MAX_COLUMNS


def start_of_wide_row(text: str, delimiter: str, quote: str | None) -> int | None:
    """Return where in a text the first row with too many cells starts, if there is one."""
    if len(text) < MAX_COLUMNS or text.count(delimiter) < MAX_COLUMNS:
        return None
    separator = re.escape(delimiter)
    cell = rf"[^{separator}\r\n]*+"
    if quote:
        mark = re.escape(quote)
        cell = rf"(?:{mark}[^{mark}]*+{mark}?|[^{mark}{separator}\r\n]++)*+"
    row = rf"{cell}(?:{separator}{cell}){{0,{MAX_COLUMNS - 1}}}+"
    for found in re.finditer(rf"{row}(?:({separator})|[\r\n]|\Z)", text):
        if found[1]:
            return found.start()
    return None


def too_wide() -> str:
    return (
        f"the row has more cells than the limit of {MAX_COLUMNS:,} columns\n"
        "see if the file has line ends; if its cells have another separator, give delimiter="
    )
