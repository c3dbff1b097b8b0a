"""`convert` and the `to_` stages, on single values."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import DataError, Pipeline
from pipekit.stages import convert
from pipekit.values.spellings import is_missing

DAY = date(2024, 1, 31)


@pytest.mark.parametrize(
    ("kind", "expected", "texts"),
    [
        (int, 3, [" 3 ", "3.0", "+3", "0.3e1", "003", 3.0, Decimal("3.00")]),
        (int, 12345678901234567891, ["12345678901234567891.0"]),
        (float, -4.7, ["-4.70", "−4.7", "-47E-1", Decimal("-4.7")]),
        (float, 0.1, ["0.10000000000000001", ".1", "1.000000000000000056e-01"]),
        (float, 0.12345678901234566, ["0.12345678901234567", Decimal("0.12345678901234567")]),
        (float, 1.2345678901234567e19, ["1.2345678901234567891e19"]),
        (int, 6718, ["6,718", "$6,718"]),
        (str, "NA", ["NA"]),
        (Decimal, Decimal("4.7"), ["4.70", 4.7]),
        (float, 1250.5, ["1250,50", "1.250,50", "1 250,50", "1,250.50", "1'250.5", "1\u00a0250,5"]),
        (float, -12.0, ["(12.00)", "12.00-", "-$12", "$-12", "($12.00)", "$(12)", "12,00- €"]),
        (Decimal, Decimal("4.70"), ["4,70 €", "EUR 4.70", "R$ 4,70", "4,70 kr"]),
        (int, 1234567, ["12,34,567", "1.234.567", "1 234 567"]),
        (date, DAY, ["31.01.2024", "1/31/2024", "31-01-2024", "31. 1. 2024", "1/31/2024 9:05 PM"]),
        (bool, True, ["Yes", " TRUE", "1", "y", 1]),
        (list, ["a", 1], ['["a", 1]', ("a", 1)]),
        (dict, {"a": None}, ['{"a": null}']),
        (bool, False, ["no", "False", "0", "off"]),
        (date, DAY, ["2024-01-31", "2024/1/31", "20240131", "31 Jan 2024", "31-JAN-2024"]),
        (date, DAY, ["January 31st, 2024", "Wed, 31 Jan 2024", "2024-01-31 00:00:00"]),
        (date, date(2017, 11, 1), ["November 2017"]),
        (datetime, datetime(2024, 1, 31, 21, 5), ["2024-01-31T21:05", "Jan 31, 2024 9:05 PM"]),
        (datetime, datetime(2024, 1, 31, 9, tzinfo=UTC), ["31 Jan 2024 09:00:00 GMT"]),
        *[
            (kind, None, ["NA", "N/A", "NaN", "null", "#N/A", " n/a ", "NULL"])
            for kind in (int, float, Decimal, bool, date, datetime)
        ],
        *[
            (kind, None, ["", " ", None])
            for kind in (int, float, Decimal, bool, date, datetime, str)
        ],
    ],
)
def test_what_has_one_meaning_converts(kind, expected, texts):
    for text in texts:
        result = convert(x=kind)({"x": text})["x"]
        assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (int, "1,000", 1),
        (int, "1.000", 1000),
        (float, "($1,500)", -1.5),
        (float, "12,5 %", 0.125),
        (int, "3.7", 3.7),
        (float, "unknown", None),
        (float, "12345678901234567891", Decimal("12345678901234567891")),
        (float, "1e999", Decimal("1e999")),
        (date, "03/04/2024", date(2024, 4, 3)),
        (datetime, "2024-01-31 09.30", datetime(2024, 1, 31, 9, 30)),
        (datetime, "31.01.24 09:30", datetime(2024, 1, 31, 9, 30)),
    ],
)
def test_the_rest_is_refused_with_a_hint_that_works(kind, text, expected):
    with pytest.raises(DataError, match=f"x is {re.escape(repr(text))}") as caught:
        convert(x=kind)({"x": text})
    hints = re.findall(", write (.*)", str(caught.value))
    first, *others = (Pipeline.parse(hint)({"x": text})["x"] for hint in hints)
    assert first == expected
    assert expected not in others


@pytest.mark.parametrize(
    ("how", "text"),
    [
        ('to_float(decimal=",")', "1.5"),
        ('to_float(thousands=",")', "4,70"),
        ("to_float(missing=[])", "NA"),
        ('to_date(missing=["-"])', "null"),
        ("int", "1_000"),
        ("int", "SKU123"),
        ("float", "$12 €"),
        ("float", "(-12)"),
        ("float", "1,23,4.5"),
        ("to_float(percent=True)", "12"),
        ("datetime", "2024-01-31T09:30.5"),
        ("int", "1e999999999"),
        ("bool", "maybe"),
        ("list", "a,b"),
        ("date", "2024-02-30"),
        ("date", "45322"),
        ("datetime", "2024-01-31+02:00"),
        ("datetime", "2024013112345"),
    ],
)
def test_near_misses_are_refused(how, text):
    with pytest.raises(DataError):
        Pipeline.parse(f"convert(x={how})")({"x": text})


@given(
    st.text("0123456789.,-+eE $/:TZan") | st.text(),
    st.sampled_from([int, float, Decimal, bool, date, datetime]),
)
def test_any_text_converts_or_gets_our_own_error(text, kind):
    try:
        result = convert(x=kind)({"x": text})["x"]
    except DataError as error:
        assert str(error).startswith("x is")
    else:
        assert isinstance(result, kind) or is_missing(text, None)


@pytest.mark.parametrize("name", ["to_int", "to_float", "to_decimal"])
@pytest.mark.parametrize("settings", ["", 'decimal=","', 'thousands="."'])
def test_the_inlined_conversion_agrees_with_the_function(name, settings):
    def outcome(function, value):
        try:
            return repr(function(value))
        except DataError:
            return None

    plain = Pipeline.parse(f"{name}({settings})")
    inlined = Pipeline.parse(f'pluck("x") | {name}({settings})')
    for text in ("".join(one) for size in range(5) for one in product("-.,05", repeat=size)):
        assert outcome(inlined, {"x": text}) == outcome(plain, text), text
