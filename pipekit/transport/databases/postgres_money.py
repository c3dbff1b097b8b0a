"""Amounts for a `money` column, which the server reads by its `lc_monetary`."""

import re
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal

SAMPLE_QUERY = "SELECT 0.1::money::text"
_AMOUNT = re.compile(r"-?(?:\$[\d,.]+|[\d.]+(?:[eE][+-]?\d+)?)")


def in_locale(texts: Sequence[str | None], sample: str) -> Sequence[str | None]:
    """Respell amounts with the decimal mark of `sample`, which is how the server prints 0.1.

    Where the mark is a comma, the server would skip a point as a separator of thousands.
    """
    fraction = re.search(r"0(\D)1", sample)
    if fraction and fraction[1] == ".":
        return texts

    def respelled(found: re.Match[str]) -> str:
        amount = Decimal(found[0].replace("$", "").replace(",", ""))
        if fraction is None:  # the currency has no cents
            return f"{amount.to_integral_value(ROUND_HALF_UP):f}"
        return f"{amount:f}".replace(".", fraction[1])

    return [text and _AMOUNT.sub(respelled, text) for text in texts]
