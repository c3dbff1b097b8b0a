"""Reading from a test server, for the tests of paging."""

import ast
import re

import pytest

from pipekit import StageError
from pipekit.io import read_http
from tests.io.http.api_shapes import records

TEN, ALL = records(10), records(25)


def read(url, root="data", **settings):
    return read_http(f"{url}/list", root, **settings).run().items


def refusal(url, root="data", **settings):
    with pytest.raises(StageError) as caught:
        read(url, root, **settings)
    return str(caught.value.cause)


def offered(message):
    """The paging= that an error says to write."""
    return ast.literal_eval(re.search(r"write paging=(\{.*?\})", message)[1])


def by_offset(beside, root="data", param="offset"):
    def answer(request):
        start = int(request.query.get(param, 0))
        rows = ALL[start : start + 10]
        return {root: rows, **beside(rows, start + 10 if start < 15 else None)}

    return answer
