"""Numbers and texts that remember how they were given, and reading numbers without loss."""

from decimal import Decimal
from typing import Any


class Written(float):
    """A float that prints as it was written, such as `4.70` or `1e3`."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return Written, (self.text,)


class Untyped(str):
    """The value of a parameter with no default, which may stand for a number or a date."""

    name = ""


def float_holds(text: str) -> bool:
    """Tell whether the float nearest to a numeral is that same number, to the digits given."""
    if len(text) < 16 and "e" not in text.lower():
        return True
    number = float(text)
    exact = Decimal(text)
    if Decimal(repr(number)) == exact:
        return True
    # Programs print a float with up to 17 digits, which is more than `repr` needs.
    return abs(number) < 1e15 and Decimal(f"{number:.17g}") == exact


def read_fraction(text: str) -> float | Decimal:
    """Read a JSON fraction as a float, and lose no digit of it."""
    number = float(text)
    # A short numeral with no exponent and no trailing zero prints back the same, unless it is
    # tiny. Testing for that saves the `repr` below, which is slow.
    if len(text) < 16 and text[-1] != "0" and "e" not in text and "E" not in text:  # noqa: SIM102
        if number > 1e-4 or number < -1e-4:
            return number
    if repr(number) == text:
        return number
    return Written(text) if float_holds(text) else Decimal(text)


def as_decimal(number: Any) -> Any:
    """Convert a number to a `Decimal`. A float gives the digits that it prints."""
    if type(number) is float:
        return Decimal(repr(number))
    return Decimal(str(number))
