"""Conversions to numbers and truth values. They read only what has one meaning in its column."""

import math
import re
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any, Literal, NamedTuple

from pipekit.core.errors import DataError
from pipekit.core.scalars import as_decimal, float_holds
from pipekit.values.conversion_errors import ConversionError, spelled, unreadable
from pipekit.values.fields import Texts, listed
from pipekit.values.numerals import (
    MAX_DIGITS,
    THOUSANDS,
    in_pythons_spelling,
    odd_minus,
    read_numeral,
    read_whole_numeral,
    with_minus_first,
    without_currency,
)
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

Point = Literal[".", ","] | None

_SIGN = r"([A-Z]{0,2}[$¢-¥\u20a0-\u20bf]|[A-Z]{3}|kr\.?|zł|Kč|Ft)?"
_MONEY = re.compile(rf"[+-]?\s*{_SIGN}\s*[+-]?[\d.,'\u2019\s]*\d\s*{_SIGN}")
_DIGITS = re.compile(r"-?[0-9]{1,15}").fullmatch
_INTEGER = re.compile(r"\s*[+-]?[0-9]+\s*").fullmatch
_FRACTION = re.compile(r"-?[0-9]{1,10}\.(?![0-9]{3}$)[0-9]{1,5}").fullmatch
_TRUTHS = dict.fromkeys(["true", "yes", "on", "t", "y", "1"], True)
_TRUTHS |= dict.fromkeys(["false", "no", "off", "f", "n", "0"], False)
_WHOLLY = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


class _Given(NamedTuple):
    """The settings that say how a number is spelled."""

    decimal: Point
    thousands: str | None
    currency: str | None
    percent: bool

    def read(self, value: str) -> str | None:
        """Return the numeral that a text is under just these settings."""
        text = without_currency(with_minus_first(value), self.currency)
        point = self.decimal or ("," if self.thousands == "." else ".")
        text = text.removesuffix("%").rstrip() if self.percent else text
        return in_pythons_spelling(text, point, self.thousands)


def number_question(
    read: Callable[..., Reading], *, missing: Texts = None, **settings: Any
) -> Question | None:
    """Return the question that a conversion to numbers asks of its column."""
    if settings.get("decimal") or settings.get("thousands"):
        return None
    percent = bool(settings.get("percent"))
    return Question("number", read, (settings.get("currency"), percent, tuple(listed(missing))))


def _in_its_spelling(value: str, name: str, given: _Given, missing: Texts) -> str | None:
    """Read a text as its column is spelled. A plain one holds unless that says otherwise."""
    read = read_whole_numeral if name == "to_int" else read_numeral
    reading = read(value, given.currency, given.percent)
    spelling = spelling_of(value, "number", reading)
    if (numeral := spelling.choose(reading)) or not reading.values:
        return numeral  # type: ignore[no-any-return]
    if spelling.ways == (COMMA,) or (
        spelling.ways and reading.currency not in ("", spelling.currency)
    ):
        raise spelling.contradicted_by(value)
    if "," in value or not (reading.is_plain or spelling.ways):
        return None
    numeral = reading.values.get(POINT)
    has_two_readings = numeral and numeral != reading.values.get(COMMA, numeral)
    if has_two_readings and (name == "to_int" or not spelling.assumes_point):
        settings = given._asdict() | {
            "currency": given.currency or reading.currency,
            "missing": missing,
        }
        point = spelled("to_float" if name == "to_int" else name, **settings | {"decimal": "."})
        grouped = spelled(name, **settings | {"thousands": "."})
        hints = (f"for {reading.values[COMMA]}", grouped), ("if the dot is a decimal point", point)
        raise ConversionError(value, "has two readings", *hints)
    return numeral


def _numeral(value: Any, name: str, missing: Texts, given: _Given) -> str:
    if isinstance(value, int | float | Decimal):
        value = int(value) if isinstance(value, bool) else value
        return str(as_decimal(value))
    if not isinstance(value, str):
        raise unreadable(value, "a number", name, missing)
    has_marks = given.decimal or given.thousands
    numeral = given.read(value) if has_marks else _in_its_spelling(value, name, given, missing)
    if numeral is None:
        raise _not_a_number(value, name, missing, given)
    if numeral.startswith("-") and (way := odd_minus(value)):
        note_reading(value, way)
    if not given.percent:
        return numeral
    if "%" not in value and Decimal(numeral):
        raise ConversionError(value, "has no percent sign, and so has two readings\nadd the sign")
    return str(Decimal(numeral).scaleb(-2, _WHOLLY))


def _not_a_number(value: str, name: str, missing: Texts, given: _Given) -> DataError:
    """Make the error for a text, with the settings that would read it."""
    text = with_minus_first(value[:100])
    money = _MONEY.fullmatch(text)
    currency = (money and (money[1] or money[2])) or given.currency
    readings: dict[Decimal, dict[str, Any]] = {}
    for thousands in (given.thousands, *THOUSANDS):
        for decimal in (given.decimal, ",", "."):
            other = _Given(decimal, thousands, currency, given.percent or text.endswith("%"))
            if thousands != (decimal or "") and (numeral := other.read(value)):
                readings.setdefault(Decimal(numeral), other._asdict())
    if not readings:
        return unreadable(value, "a number", name, missing, **given._asdict())
    ranked = sorted(
        readings, key=lambda number: name == "to_int" and number != number.to_integral_value()
    )
    number, settings = ranked[0], readings[ranked[0]]

    def for_number(one: Decimal) -> str:
        is_fraction = name == "to_int" and one != one.to_integral_value()
        return spelled("to_float" if is_fraction else name, **readings[one], missing=missing)

    if len(ranked) > 1:
        hints = ((f"for {one}", for_number(one)) for one in ranked[:2])
        return ConversionError(value, "has two readings", *hints)
    when = "for a decimal comma" if settings["decimal"] == "," else f"to read it as {number}"
    when = "for a percentage" if settings["percent"] and not given.percent else when
    return ConversionError(value, "is not a number", (when, for_number(number)))


def _is_simple(value: Any) -> bool:
    """Tell a short numeral that Python reads as its column does. Most are, so this comes first."""
    if not isinstance(value, str):
        return False
    may_have_comma = isinstance(value, Cell) and COMMA in value.spelling.ways
    return bool((not may_have_comma and _FRACTION(value)) or _DIGITS(value))


def float_would_lose(numeral: str) -> bool:
    """Tell whether a numeral is too large for a float, or is an id that a float would change."""
    if _INTEGER(numeral):
        return not float_holds(numeral)
    return math.isinf(float(numeral)) and Decimal(numeral).is_finite()


def check_separators(*, decimal: Any = None, thousands: Any = None, **others: Any) -> None:
    if thousands is not None and (thousands == decimal or len(str(thousands)) != 1):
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
    if isinstance(value, str) and not (thousands or percent or missing) and _DIGITS(value):
        return int(value)
    if is_missing(value, missing):
        return None
    if type(value) is int:
        return value
    given = _Given(decimal, thousands, currency, percent)
    number = Decimal(_numeral(value, "to_int", missing, given))
    if not number.is_finite() or number.adjusted() > MAX_DIGITS:
        raise ConversionError(value, f"is no whole number of up to {MAX_DIGITS} digits")
    if number != number.to_integral_value():
        how = spelled("to_float", **given._asdict(), missing=missing)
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
    given = _Given(decimal, thousands, currency, percent)
    numeral = _numeral(value, "to_float", missing, given)
    if float_would_lose(numeral):
        how = spelled("to_decimal", **given._asdict(), missing=missing)
        how = "Decimal" if how == "to_decimal" else how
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
    given = _Given(decimal, thousands, currency, percent)
    return Decimal(_numeral(value, "to_decimal", missing, given))


def to_bool(value: Any, *, missing: Texts = None) -> bool | None:
    """Read true/false, yes/no, on/off, t/f, y/n or 1/0, in any letter case.

    >>> to_bool()("Yes"), to_bool()("0")
    (True, False)
    """
    truth = _TRUTHS.get(value.strip().lower()) if isinstance(value, str) else None
    if truth is not None and not missing:
        return truth
    if is_missing(value, missing):
        return None
    if not isinstance(value, str) and value in (0, 1):
        return bool(value)
    if (truth := _TRUTHS.get(str(value).strip().lower())) is None:
        raise unreadable(value, "yes, no, true, false, 1 or 0", "to_bool", missing)
    return truth
