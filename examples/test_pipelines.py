"""Property tests for a pipeline. Copy this file, and put your own stages in.

pytest examples/test_pipelines.py
"""

import pytest

from pipekit import DataError, expr
from pipekit.stages import collapse_spaces, convert, derive, lowercase, strip, where
from pipekit.testing import check, equivalent, idempotent, parallel_safe

tidy = strip | collapse_spaces | lowercase
unit_price = convert(qty=int, total=float) | derive(each=expr("total / qty"))
ORDERS = [{"qty": "2", "total": "9.40"}]


def test_tidy_handles_any_text():
    check(tidy)
    idempotent(tidy)
    parallel_safe(tidy)


def test_strip_is_not_needed():
    equivalent(tidy, collapse_spaces | lowercase)


def test_a_quantity_of_zero_is_found():
    with pytest.raises(AssertionError, match="derive.*ZeroDivisionError"):
        check(unit_price, ORDERS, allow=DataError)


def test_and_is_gone_with_a_filter():
    check(unit_price[0] | where("qty != 0") | unit_price[1], ORDERS, allow=DataError)
