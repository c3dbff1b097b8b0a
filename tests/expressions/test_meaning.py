"""What the operators and functions of an expression mean."""

from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import DataError, Pipeline, StageError


def parse(text):
    return Pipeline.parse(text, trusted=True)


def value(text, **fields):
    return Pipeline.parse(f"derive(result={text})")(fields)["result"]


def test_row_beside_a_field_of_that_name_is_an_error():
    with pytest.raises(StageError, match=r'row\["row"\]'):
        Pipeline.parse('where(row == "A")').run([{"row": "A"}])
    assert value('"seat" in row and row["row"]', row="A", seat=1) == "A"


@given(st.integers(-99, 99), st.integers(-9, 9).filter(bool))
def test_every_type_divides_alike(a, b):
    for kind in (float, Decimal):
        assert value("[a // b, a % b]", a=kind(a) / 2, b=b) == [a / 2 // b, a / 2 % b]


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("round(x)", 2.5, 2),
        ("round_half_up(x)", 2.5, 3),
        ("round_half_up(x)", -2.5, -3),
        ("round_half_up(x, 2)", 2.675, 2.68),
        ("round_half_up(x, 2)", Decimal("1.005"), Decimal("1.01")),
        ("round_half_up(x, -1)", 25, 30),
        ("round_half_up(x, 2)", None, None),
        ('x + " " + x', "a", "a a"),
        ('x + " " + x', None, None),
        ("coalesce(x, 0)", " ", 0),
        ("str(x)", timedelta(days=4), "P4D"),
    ],
)
def test_a_function_gives_its_value_in_the_type_of_its_operand(text, x, expected):
    assert repr(value(text, x=x)) == repr(expected)


@pytest.mark.parametrize(("text", "x"), [("x + x", "1"), ('"n" + x', 1)])
def test_plus_joins_only_text_with_a_literal(text, x):
    with pytest.raises(DataError):
        value(text, x=x)


def test_get_reads_a_field_that_may_be_missing():
    p = parse('derive(b=row.get("Brand"), c=row.get("who", {}).get("city", "?"), d=coalesce(b, c))')
    assert p({"brand": "", "who": {"city": "Oslo"}})["d"] == "Oslo"
    assert p({}) == {"b": None, "c": "?", "d": "?"}
