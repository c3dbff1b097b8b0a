"""Reading numbers and truth values from text.

A numeral such as `1,500` has two readings. It is converted only if the conversion's settings or the
other cells of its column leave just one.
"""

import math
import re
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pipekit.core.errors import DataError
from pipekit.core.scalars import as_decimal, float_holds
from pipekit.values.conversion_errors import ConversionError, conversion_text, unreadable
from pipekit.values.fields import Texts, listed
from pipekit.values.spellings import (
    COMMA,
    POINT,
    Cell,
    Question,
    Reading,
    is_missing,
    note_reading,
    spelling_of,
)

# The ways in which people spell a numeral: its marks, its sign and its currency.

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


# Converting a value.

Point = Literal[".", ","] | None

_ANY_CURRENCY = r"([A-Z]{0,2}[$¢-¥\u20a0-\u20bf]|[A-Z]{3}|kr\.?|zł|Kč|Ft)?"
_ANY_AMOUNT = re.compile(rf"[+-]?\s*{_ANY_CURRENCY}\s*[+-]?[\d.,'\u2019\s]*\d\s*{_ANY_CURRENCY}")
"""An amount in any currency, also one that is not listed. It serves only for hints."""
_is_short_integer = re.compile(r"-?[0-9]{1,15}").fullmatch
_is_integer = re.compile(r"\s*[+-]?[0-9]+\s*").fullmatch
_is_short_fraction = re.compile(r"-?[0-9]{1,10}\.(?![0-9]{3}$)[0-9]{1,5}").fullmatch
"""Three digits after the dot are left out, as it may then group thousands."""
_TRUTHS = dict.fromkeys(["true", "yes", "on", "t", "y", "1"], True)
_TRUTHS |= dict.fromkeys(["false", "no", "off", "f", "n", "0"], False)
_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


class _NumberFormat(NamedTuple):
    """The settings that say how a number is spelled."""

    decimal: Point
    thousands: str | None
    currency: str | None
    percent: bool

    def read(self, value: str) -> str | None:
        """Return the numeral that a text is under just these settings."""
        text = without_currency(with_minus_first(value), self.currency)
        if self.percent:
            text = text.removesuffix("%").rstrip()
        point = self.decimal
        if not point:
            point = "," if self.thousands == "." else "."
        return in_pythons_spelling(text, point, self.thousands)


def number_question(
    read: Callable[..., Reading], *, missing: Texts = None, **settings: Any
) -> Question | None:
    """Return what a conversion to numbers asks of its column, or None if its settings tell."""
    if settings.get("decimal") or settings.get("thousands"):
        return None
    percent = bool(settings.get("percent"))
    return Question("number", read, (settings.get("currency"), percent, tuple(listed(missing))))


def _read_by_column(value: str, name: str, marks: _NumberFormat, missing: Texts) -> str | None:
    """Return the numeral that a text is in its column's spelling, or None if it is none.

    A plain numeral is taken as it is, unless the column says otherwise. `name` is the conversion's.
    """
    read = read_whole_numeral if name == "to_int" else read_numeral
    reading = read(value, marks.currency, marks.percent)
    spelling = spelling_of(value, "number", reading)
    numeral: str | None = spelling.choose(reading)
    if numeral or not reading.values:
        return numeral

    has_other_currency = spelling.ways and reading.currency not in ("", spelling.currency)
    if spelling.ways == (COMMA,) or has_other_currency:
        raise spelling.contradicted_by(value)
    if "," in value or not (reading.is_plain or spelling.ways):
        return None
    numeral = reading.values.get(POINT)
    has_two_readings = numeral and numeral != reading.values.get(COMMA, numeral)
    if has_two_readings and (name == "to_int" or not spelling.assumes_point):
        raise _ambiguous_dot(value, reading, name, marks, missing)
    return numeral


def _ambiguous_dot(
    value: str, reading: Reading, name: str, marks: _NumberFormat, missing: Texts
) -> ConversionError:
    """Make the error for a numeral such as `1.299`, whose dot may group thousands."""
    marks = marks._replace(currency=marks.currency or reading.currency)
    with_groups = marks._replace(thousands=".")._asdict()
    with_point = marks._replace(decimal=".")._asdict()
    for_fractions = "to_float" if name == "to_int" else name
    return ConversionError(
        value,
        "has two readings",
        (f"for {reading.values[COMMA]}", conversion_text(name, **with_groups, missing=missing)),
        (
            "if the dot is a decimal point",
            conversion_text(for_fractions, **with_point, missing=missing),
        ),
    )


def _numeral(value: Any, name: str, missing: Texts, marks: _NumberFormat) -> str:
    """Return a value as a numeral that Python reads, for the conversion `name`."""
    if isinstance(value, int | float | Decimal):
        if isinstance(value, bool):
            value = int(value)
        return str(as_decimal(value))
    if not isinstance(value, str):
        raise unreadable(value, "a number", name, missing)

    if marks.decimal or marks.thousands:
        numeral = marks.read(value)
    else:
        numeral = _read_by_column(value, name, marks, missing)
    if numeral is None:
        raise _not_a_number(value, name, missing, marks)
    if numeral.startswith("-"):
        way = odd_minus(value)
        if way:
            note_reading(value, way)

    if not marks.percent:
        return numeral
    if "%" not in value and Decimal(numeral):
        raise ConversionError(value, "has no percent sign, and so has two readings\nadd the sign")
    return str(Decimal(numeral).scaleb(-2, _EXACT))


def _possible_readings(value: str, marks: _NumberFormat) -> dict[Decimal, _NumberFormat]:
    """Return each number that a text could mean, with the first format that would read it so."""
    text = with_minus_first(value[:100])
    currency = marks.currency
    if amount := _ANY_AMOUNT.fullmatch(text):
        currency = amount[1] or amount[2] or currency
    percent = marks.percent or text.endswith("%")

    readings: dict[Decimal, _NumberFormat] = {}
    for thousands in (marks.thousands, *THOUSANDS):
        for decimal in (marks.decimal, ",", "."):
            if thousands == (decimal or ""):
                continue
            candidate = _NumberFormat(decimal, thousands, currency, percent)
            if numeral := candidate.read(value):
                readings.setdefault(Decimal(numeral), candidate)
    return readings


def _not_a_number(value: str, name: str, missing: Texts, marks: _NumberFormat) -> DataError:
    """Make the error for a text, with the settings that would read it."""
    readings = _possible_readings(value, marks)
    if not readings:
        return unreadable(value, "a number", name, missing, **marks._asdict())

    def needs_float(number: Decimal) -> bool:
        return name == "to_int" and number != number.to_integral_value()

    def conversion_for(number: Decimal) -> str:
        fitting = "to_float" if needs_float(number) else name
        return conversion_text(fitting, **readings[number]._asdict(), missing=missing)

    numbers = sorted(readings, key=needs_float)
    if len(numbers) > 1:
        hints = [(f"for {number}", conversion_for(number)) for number in numbers[:2]]
        return ConversionError(value, "has two readings", *hints)

    [number] = numbers
    if readings[number].percent and not marks.percent:
        case = "for a percentage"
    elif readings[number].decimal == ",":
        case = "for a decimal comma"
    else:
        case = f"to read it as {number}"
    return ConversionError(value, "is not a number", (case, conversion_for(number)))


def _is_simple(value: Any) -> bool:
    """Tell whether a value is a short numeral that Python reads as its column does. Most are."""
    if not isinstance(value, str):
        return False
    may_have_comma = isinstance(value, Cell) and COMMA in value.spelling.ways
    return bool((not may_have_comma and _is_short_fraction(value)) or _is_short_integer(value))


def float_would_lose(numeral: str) -> bool:
    """Tell whether a numeral is too large for a float, or is an id that a float would change."""
    if _is_integer(numeral):
        return not float_holds(numeral)
    return math.isinf(float(numeral)) and Decimal(numeral).is_finite()


def check_separators(*, decimal: Any = None, thousands: Any = None, **others: Any) -> None:
    """Refuse a mark for thousands that cannot be one."""
    if thousands is None:
        return
    if thousands == decimal or len(str(thousands)) != 1:
        raise ValueError("thousands is one character, and not the same as decimal")


def to_int(
    value: Any,
    *,
    decimal: Point = None,
    thousands: str | None = None,
    currency: str | None = None,
    percent: bool = False,
    missing: Texts = None,
) -> int | None:
    """Read a whole number.

    A blank gives None. So do NA, N/A, NaN, null and #N/A, unless `missing` lists other texts.

    >>> to_int()(" 3.0 "), to_int(thousands=",")("1,500")
    (3, 1500)
    """
    if (
        isinstance(value, str)
        and not (thousands or percent or missing)
        and _is_short_integer(value)
    ):
        return int(value)
    if is_missing(value, missing):
        return None
    if type(value) is int:
        return value
    marks = _NumberFormat(decimal, thousands, currency, percent)
    number = Decimal(_numeral(value, "to_int", missing, marks))
    if not number.is_finite() or number.adjusted() > MAX_DIGITS:
        raise ConversionError(value, f"is no whole number of up to {MAX_DIGITS} digits")
    if number != number.to_integral_value():
        how = conversion_text("to_float", **marks._asdict(), missing=missing)
        raise ConversionError(value, "is not a whole number", ("to keep the fraction", how))
    return int(number)


def to_float(
    value: Any,
    *,
    decimal: Point = None,
    thousands: str | None = None,
    currency: str | None = None,
    percent: bool = False,
    missing: Texts = None,
) -> float | None:
    """Read a number as the nearest float. An integer that would change is refused: it may be an id.

    >>> to_float()("1.204,5 €"), to_float(thousands=",")("1,500"), to_float(percent=True)("12%")
    (1204.5, 1500.0, 0.12)
    """
    if not (decimal or thousands or percent or missing) and _is_simple(value):
        return float(value)
    if is_missing(value, missing):
        return None
    if isinstance(value, float):
        return float(value)
    marks = _NumberFormat(decimal, thousands, currency, percent)
    numeral = _numeral(value, "to_float", missing, marks)
    if float_would_lose(numeral):
        how = conversion_text("to_decimal", **marks._asdict(), missing=missing)
        if how == "to_decimal":
            how = "Decimal"
        problem = f"would become {float(numeral)!r} as a float"
        raise ConversionError(value, problem, ("to keep every digit as a Decimal", how))
    return float(numeral)


def to_decimal(
    value: Any,
    *,
    decimal: Point = None,
    thousands: str | None = None,
    currency: str | None = None,
    percent: bool = False,
    missing: Texts = None,
) -> Decimal | None:
    """Read a number exactly, with all of its digits.

    >>> to_decimal(currency="$", thousands=",")("$1,204.50")
    Decimal('1204.50')
    """
    if not (decimal or thousands or percent or missing) and _is_simple(value):
        return Decimal(value)
    if is_missing(value, missing):
        return None
    marks = _NumberFormat(decimal, thousands, currency, percent)
    return Decimal(_numeral(value, "to_decimal", missing, marks))


def to_bool(value: Any, *, missing: Texts = None) -> bool | None:
    """Read true/false, yes/no, on/off, t/f, y/n or 1/0, in any letter case.

    >>> to_bool()("Yes"), to_bool()("0")
    (True, False)
    """
    if isinstance(value, str) and not missing:
        truth = _TRUTHS.get(value.strip().lower())
        if truth is not None:
            return truth
    if is_missing(value, missing):
        return None
    if not isinstance(value, str) and value in (0, 1):
        return bool(value)
    truth = _TRUTHS.get(str(value).strip().lower())
    if truth is None:
        raise unreadable(value, "yes, no, true, false, 1 or 0", "to_bool", missing)
    return truth
