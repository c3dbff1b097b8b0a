"""The ways in which people spell a number: its marks, its sign and its currency."""

import re
from functools import lru_cache
from typing import Any

from pipekit.values.spellings import COMMA, POINT, Reading

MAX_DIGITS = 4_000
NUMERAL = re.compile(r"\s*+[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d{1,9})?\s*", re.ASCII)
"""Matches a plain numeral, with a decimal point."""
SPACES = " \u00a0\u202f\u2009"
THOUSANDS = ",.'\u2019" + SPACES

# Only listed codes count as a currency, as SKU123 is no amount.
_CODES = "USD EUR GBP JPY CHF CAD AUD NZD CNY INR BRL MXN SEK NOK DKK PLN CZK HUF ZAR kr zł Kč Ft"
_CURRENCY = rf"[A-Z]{{0,2}}[$£¥\u20a0-\u20bf]|kr\.|{_CODES.replace(' ', '|')}"
_AMOUNT = re.compile(rf"([+-]?)(?:({_CURRENCY})\s*)?([-+\d.,].*?)(?:\s*({_CURRENCY}))?")
_NEGATIVE = re.compile(r"([^\d(+-]*)\(([^()+-]+)\)(\D*)|([^+-]*\d[^\d+-]*)-([^\d+-]*)")
_WHOLE = re.compile(r"(?<=\d[.,])--?(?!.*\d)")
_SWAPPED = str.maketrans(",.", ".,")


@lru_cache(maxsize=64)
def grouped(point: str, thousands: str) -> re.Pattern[str]:
    group = f"[{SPACES}]" if thousands in SPACES else re.escape(thousands)
    return re.compile(
        rf"[+-]?[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:{group}\d\d)+{group}\d{{3}})"
        rf"(?:{re.escape(point)}\d*)?"
    )


def with_minus_first(text: str) -> str:
    """Respell a negative amount such as `(12.00)` or `12.00-`. The dash of `12,-` is no minus."""
    text = text.strip().replace("\u2212", "-")
    if ",-" in text or ".-" in text:
        text = _WHOLE.sub("", text)
    if (
        len(text) < 100
        and ("(" in text or "-" in text[1:])
        and (found := _NEGATIVE.fullmatch(text))
    ):
        return "-" + "".join(found.groups("")).strip()
    return text


def odd_minus(text: str) -> str | None:
    """Name the way in which a numeral shows that it is negative, unless that is the usual one."""
    if "(" in text:
        return "brackets for a minus sign"
    if "-" in text[1:] and _NEGATIVE.fullmatch(_WHOLE.sub("", text.strip())):
        return "the minus sign last"
    return None


def without_currency(text: str, currency: str | None) -> str:
    if not currency:
        return text
    sign = text[0] if text[:1] in ("+", "-") else ""
    return sign + text[len(sign) :].removeprefix(currency).removesuffix(currency).strip()


def in_pythons_spelling(text: str, point: str, thousands: str | None) -> str | None:
    """Return a numeral with a decimal point and no other mark, if it is one with these marks."""
    if thousands and grouped(point, thousands).fullmatch(text):
        text = re.sub(rf"[^\d+\-{point}]", "", text)
    text = text.translate(_SWAPPED) if point == COMMA else text
    return text if NUMERAL.fullmatch(text) else None


def read_numeral(
    cell: str, currency: str | None = None, percent: bool = False, missing: tuple[str, ...] = ()
) -> Reading:
    """Return the numeral that a cell is with either decimal mark, under a conversion's settings."""
    if cell.strip() in missing:
        return Reading({})
    text = without_currency(with_minus_first(cell), currency)
    text, sign = text.removesuffix("%").rstrip() if percent else text, ""
    is_plain = bool(NUMERAL.fullmatch(text))
    if not (is_plain or currency) and len(text) < 100 and (found := _AMOUNT.fullmatch(text)):
        if found[2] and found[4]:
            return Reading({})
        text, sign = found[1] + found[3], found[2] or found[4] or ""
    mark = next((one for one in text if one in THOUSANDS), None) if not text.isdigit() else None
    numerals = {
        point: in_pythons_spelling(text, point, mark if mark != point else None)
        for point in (POINT, COMMA)
    }
    return Reading({point: one for point, one in numerals.items() if one}, sign, is_plain)


def read_whole_numeral(cell: str, *settings: Any) -> Reading:
    """Read a cell that should be whole, which `6,718` is only with a comma for thousands."""
    reading = read_numeral(cell, *settings)
    if "," in cell and len(reading.values) == 2 and not reading.values[COMMA].endswith(".000"):
        return reading._replace(needs_thousands=True)
    return reading
