"""`sort`, in memory and on disk."""

import tracemalloc
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import Pipeline, StageError
from pipekit.stages import (
    sort,
)


def run(text, items):
    return Pipeline.parse(text).run(items).items


@given(
    st.lists(st.tuples(st.none() | st.integers(0, 3), st.integers())),
    st.booleans(),
    st.integers(1, 5),
)
def test_sort_is_stable_with_blanks_last_in_memory_and_on_disk(pairs, descending, in_memory):
    records = [{"n": n, "tag": tag} for n, tag in pairs]
    filled = sorted(
        (r for r in records if r["n"] is not None), key=lambda r: r["n"], reverse=descending
    )
    result = sort("n", descending=descending, in_memory=in_memory).run(records).items
    assert result == filled + [r for r in records if r["n"] is None]


def test_sort_spills():
    tracemalloc.start()
    deque(
        sort("n", in_memory=2000).stream({"n": -n, "pad": str(n) * 200} for n in range(20_000)), 0
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8_000_000  # all of it is 25 MB


@pytest.mark.parametrize(
    "text",
    ['sort("n") | take(1)', 'sort("n", in_memory=1)', "aggregate(x=max(n))", "aggregate(x=min(n))"],
)
def test_numerals_are_not_ordered_as_text_where_that_differs(text):
    assert run(text, [{"n": n} for n in ("03", "12", "07")])
    with pytest.raises(StageError, match=r"convert\(n=float\)"):
        run(text, [{"n": n} for n in ("9", "10", "11")])


def test_text_is_not_added_up_or_sorted_among_numbers():
    for text in ("aggregate(x=sum(n))", 'sort("n")'):
        with pytest.raises(StageError, match=r"(?s)on record 2.*n is the text '2'"):
            run(text, [{"n": 1}, {"n": "2"}])
