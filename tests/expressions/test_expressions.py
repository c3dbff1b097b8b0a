"""An expression gives what Python gives, or an error where Python would be silently wrong."""

from datetime import date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import DataError, expr
from pipekit.stages import derive, where

RECORD = {
    "n": 3, "price": Decimal("4.70"), "text": "10", " Name ": "Ann Lee", "blank": None,
    "day": date(2024, 1, 31), "at": datetime(2024, 1, 31, 9), "tags": ["a", "b"], "size": {"W": 2},
}  # fmt: skip


def evaluate(text, record=RECORD):
    return derive(result=expr(text))(record)["result"]


numeric = st.recursive(
    st.sampled_from(["a", "b", "2", "0", "1.5"]),
    lambda inner: st.one_of(
        st.builds(
            "({} {} {})".format,
            inner,
            st.sampled_from(["+", "-", "*", "/", "//", "%", "<", ">=", "==", "!=", "and", "or"]),
            inner,
        ),
        st.builds("({} if {} else {})".format, inner, inner, inner),
        st.builds("({} < {} <= {})".format, inner, inner, inner),
        st.builds("{}({})".format, st.sampled_from(["abs", "round", "int", "-"]), inner),
        st.builds("(not max({}, {}))".format, inner, inner),
    ),
    max_leaves=8,
)


@settings(max_examples=500)
@given(numeric, st.integers(-3, 3), st.floats(-9, 9))
def test_on_plain_numbers_it_is_python(text, a, b):
    def outcome(function):
        try:
            return repr(function(text, {"a": a, "b": b}))
        except (ArithmeticError, ValueError) as error:
            return type(error)

    assert outcome(evaluate) == outcome(eval)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("price >= 4.7 and price == 4.7 and price in (4.7, 5)", True),
        ("price * 1.2", Decimal("5.640")),
        ("blank + 1", None),
        ("-blank", None),
        ("blank < 1 or blank >= 1", False),
        ("max(blank, n, 2)", 3),
        ("lowercase(blank)", None),
        ("blank.strip()", None),
        ("blank in (None, 1)", True),
        ("'a' in blank", False),
        ('f"{name}: {price:.1f}{blank}"', "Ann Lee: 4.7"),
        ("name.split()[-1][:2]", "Le"),
        ("truncate(NAME, 3)", "Ann"),
        ("day >= to_date('2024-01-31')", True),
        ("row['size']['w'] + len(tags)", 4),
        ("'a' in tags and text in ('10', 10) and text < '11'", True),
        ("n if n else missing", 3),
        ("int(text) + floor(price)", 14),
    ],
)
def test_values(text, expected):
    assert evaluate(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text * 2", r"text is the text '10'.*\nput convert\(text=float\)"),
        ("text + text", "to join text"),
        ("text == 10", "cannot be compared with 10"),
        ("text != n", "cannot be compared with 3"),
        ("text in (1, 2)", "cannot be compared"),
        ("n in ('1', '2')", "cannot be compared"),
        ("(text, 1) == (10, 1)", "cannot be compared"),
        ("day > '2024-01-01'", "write to_date"),
        ("at == day", "time of day"),
        ("text < '9'", "ordered as text"),
        ("max(text, '9')", "ordered as text"),
        ("not text", "a condition"),
        ("1 if text else 2", "a condition"),
        ("text and n", "a condition"),
        ("float('9007199254740993' if n else '')", "Decimal"),
        ("max(f'${text},5', '$9,5')", "ordered as text"),
        ("round(text)", "given to round"),
        ("nmae", "no field 'nmae'; the fields are 'n', 'price'"),
        ("9 ** 9 ** 9", "huge"),
        ("tags * 10**9", "not a number"),
        ("text.zfill(10**10)", "huge"),
        ("f'{n:9999999999}'", "huge"),
        ("round(n, -10**9)", "huge"),
        ("int(Decimal('1e999999999'))", "huge"),
    ],
)
def test_what_python_would_get_silently_wrong_is_an_error(text, message):
    with pytest.raises(DataError, match=message):
        evaluate(text)


def test_a_text_field_is_no_condition_for_where():
    with pytest.raises(Exception, match="convert"):
        where("text").run([RECORD])


def test_each_expression_sees_the_earlier_ones_and_a_string_is_text():
    assert derive(a=expr("n + 1"), b=expr("a * 2"), c="n")({"n": 1}) == {
        "n": 1,
        "a": 2,
        "b": 4,
        "c": "n",
    }


def test_a_name_that_fits_two_fields_is_an_error_unless_one_is_exact():
    assert evaluate("ab", {"ab": 1, "AB": 2}) == 1
    with pytest.raises(DataError, match="could be any of"):
        evaluate("Ab", {"ab": 1, "AB": 2})
