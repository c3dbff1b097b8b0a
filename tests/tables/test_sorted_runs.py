"""Keys in Arrow arrays are ordered just as Python orders them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit.tables import arrow
from pipekit.tables.columns import Column
from pipekit.tables.sorted_runs import Block, Order, with_arrow_keys
from pipekit.tables.table import Table

pytest.importorskip("pyarrow")

TEXTS = st.sampled_from(["a", "B", "a\0", "é", "\uffff", "\U0001f600", "\ud800"])
FLOATS = st.sampled_from([0.0, -0.0, 1.5, float("inf"), -1e300, 2.0**53])
INTS = st.sampled_from([0, -1, 2**53 + 1, 2**63 - 1, 2**63])
PIECES = st.one_of(
    st.lists(st.tuples(texts, numbers), min_size=1, max_size=8)
    for texts, numbers in [(TEXTS, FLOATS), (TEXTS, INTS), (TEXTS, FLOATS | st.none())]
)


def blocks_from(pieces):
    """Make a block of each piece, whose rows are numbered through all pieces."""
    start = 0
    for piece in pieces:
        numbers = Column(arrow.integers_of(range(start, start + len(piece))))
        yield Block(list(zip(*piece, strict=True)), Table({"n": numbers}, len(piece)))
        start += len(piece)


def numbers_in(blocks):
    return [record["n"] for block in blocks for record in block.rows]


@given(st.lists(PIECES, min_size=1, max_size=4), st.tuples(st.booleans(), st.booleans()))
def test_sorting_and_merging_give_pythons_order(pieces, descending):
    order = Order(descending)
    plain = list(blocks_from(pieces))
    expected = numbers_in(order.sorted(plain, 3))
    blocks = list(map(with_arrow_keys, plain))
    assert numbers_in(order.sorted(blocks, 3)) == expected
    runs = [order.sorted([block], 3) for block in blocks]
    assert numbers_in(order.merged(runs, 3)) == expected


def test_plain_keys_of_arrow_rows_go_to_arrow():
    [block] = blocks_from([[("b", 1.5), ("a", 2.5)]])
    assert [key.is_arrow for key in with_arrow_keys(block).keys] == [True, True]
