"""Converting a whole column of numerals gives what converting each cell gives."""

import contextlib
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit.tables import bulk
from pipekit.tables.columns import TEXT, Column
from pipekit.tables.table import RowsFailed
from pipekit.values.numbers import to_decimal, to_float, to_int
from tests.paths import PATHS
from tests.tables.test_tables import FRACTIONS, ODD, WHOLE


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=500)
@given(
    st.lists(
        st.text("0123456789-.,$ ", max_size=18)
        | st.from_regex(r"-?\$?[1-9]([,. ][0-9]{3}){0,2}([.,][0-9]{1,3})?( \$)?", fullmatch=True)
        | st.sampled_from(WHOLE + FRACTIONS + ODD),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([(int, to_int), (float, to_float), (Decimal, to_decimal)]),
    st.sampled_from([(".", ""), (",", ""), (".", ","), (",", "."), (",", " ")]),
    st.sampled_from(["", "$"]),
)
def test_a_shortcut_for_numerals_is_exact_or_declines(path, texts, conversion, marks, currency):
    kind, convert = conversion
    column = Column(bulk.arrow.texts_of(texts) if path == "arrow" else texts, TEXT)
    with contextlib.suppress(RowsFailed):
        if numbers := bulk.numbers(column, kind, *marks, currency):
            given = {"decimal": marks[0], "thousands": marks[1] or None, "currency": currency}
            assert repr(list(numbers)) == repr([convert(text, **given) for text in texts])
