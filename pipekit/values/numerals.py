"""The ways in which people spell a number: its marks, its sign and its currency."""

import re
from functools import lru_cache
from typing import Any

from pipekit.values.spellings import COMMA, POINT, Reading

MAX_DIGITS = 4_000
"""The most digits that a whole number may have."""
NUMERAL = re.compile(
    r"""
    \s*+ [+-]?
    (?: \d++ \.? \d*+ | \.\d++ )
    (?: [eE] [+-]? \d{1,9} )?
    \s*
    """,
    re.ASCII | re.VERBOSE,
)
"""Matches a plain numeral, with a decimal point."""
SPACES = " \u00a0\u202f\u2009"
THOUSANDS = ",.'\u2019" + SPACES
"""The marks that may group digits."""
_LONGEST_AMOUNT = 99
"""A longer text is not searched for a currency or an unusual minus sign."""

# Only listed codes count as a currency, as SKU123 is no amount.
_CODES = "USD EUR GBP JPY CHF CAD AUD NZD CNY INR BRL MXN SEK NOK DKK PLN CZK HUF ZAR kr zł Kč Ft"
_CURRENCY = rf"[A-Z]{{0,2}}[$£¥\u20a0-\u20bf]|kr\.|{_CODES.replace(' ', '|')}"
_AMOUNT = re.compile(
    rf"""
    (?P<sign> [+-]? )
    (?: (?P<before> {_CURRENCY} ) \s* )?
    (?P<numeral> [-+\d.,] .*? )
    (?: \s* (?P<after> {_CURRENCY} ) )?
    """,
    re.VERBOSE,
)
_ODD_NEGATIVE = re.compile(
    r"""
      ([^\d(+-]*) \( ([^()+-]+) \) (\D*)    # in brackets, as $(12.00)
    | ([^+-]* \d [^\d+-]*) - ([^\d+-]*)     # with the minus last, as 12.00- EUR
    """,
    re.VERBOSE,
)
_NO_CENTS = re.compile(r"(?<=\d[.,])--?(?!.*\d)")
"""The dash of `12,-`."""
_SWAPPED_MARKS = str.maketrans(",.", ".,")


@lru_cache(maxsize=64)
def grouped(point: str, thousands: str) -> re.Pattern[str]:
    """Return the pattern of a numeral whose digits are grouped, as 1,234,567 or 12,34,567."""
    mark = f"[{SPACES}]" if thousands in SPACES else re.escape(thousands)
    in_threes = rf"(?:{mark}\d{{3}})+"
    in_twos = rf"(?:{mark}\d\d)+{mark}\d{{3}}"
    fraction = rf"(?:{re.escape(point)}\d*)?"
    return re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:{in_threes}|{in_twos}){fraction}")


def with_minus_first(text: str) -> str:
    """Respell a negative amount such as `(12.00)` or `12.00-`. The dash of `12,-` is no minus."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if ",-" in text or ".-" in text:
        text = _NO_CENTS.sub("", text)
    if len(text) <= _LONGEST_AMOUNT and ("(" in text or "-" in text[1:]):
        negative = _ODD_NEGATIVE.fullmatch(text)
        if negative:
            return "-" + "".join(negative.groups("")).strip()
    return text


def odd_minus(text: str) -> str | None:
    """Name the way in which a numeral shows that it is negative, unless that is the usual one."""
    if "(" in text:
        return "brackets for a minus sign"
    if "-" in text[1:] and _ODD_NEGATIVE.fullmatch(_NO_CENTS.sub("", text.strip())):
        return "the minus sign last"
    return None


def without_currency(text: str, currency: str | None) -> str:
    """Take a given currency off either end of an amount, and keep its sign."""
    if not currency:
        return text
    sign = text[0] if text[:1] in ("+", "-") else ""
    amount = text[len(sign) :].removeprefix(currency).removesuffix(currency)
    return sign + amount.strip()


def in_pythons_spelling(text: str, point: str, thousands: str | None) -> str | None:
    """Return a numeral with a decimal point and no other mark, if it is one with these marks."""
    if thousands and grouped(point, thousands).fullmatch(text):
        text = re.sub(rf"[^\d+\-{point}]", "", text)
    if point == COMMA:
        text = text.translate(_SWAPPED_MARKS)
    return text if NUMERAL.fullmatch(text) else None


def read_numeral(
    cell: str, currency: str | None = None, percent: bool = False, missing: tuple[str, ...] = ()
) -> Reading:
    """Return the numeral that a cell is with either decimal mark, under a conversion's settings."""
    if cell.strip() in missing:
        return Reading({})
    text = without_currency(with_minus_first(cell), currency)
    if percent:
        text = text.removesuffix("%").rstrip()
    is_plain = bool(NUMERAL.fullmatch(text))

    found_currency = ""
    if not (is_plain or currency) and len(text) <= _LONGEST_AMOUNT:
        amount = _AMOUNT.fullmatch(text)
        if amount:
            sign, before, numeral, after = amount.groups("")
            if before and after:
                return Reading({})
            text = sign + numeral
            found_currency = before or after

    first_mark = None
    if not text.isdigit():
        first_mark = next(filter(THOUSANDS.__contains__, text), None)
    numerals = {}
    for point in (POINT, COMMA):
        thousands = None if first_mark == point else first_mark
        if plain := in_pythons_spelling(text, point, thousands):
            numerals[point] = plain
    return Reading(numerals, found_currency, is_plain)


def read_whole_numeral(cell: str, *settings: Any) -> Reading:
    """Read a cell that should be whole, which `6,718` is only with a comma for thousands."""
    reading = read_numeral(cell, *settings)
    if "," in cell and len(reading.values) == 2 and not reading.values[COMMA].endswith(".000"):
        return reading._replace(needs_thousands=True)
    return reading
