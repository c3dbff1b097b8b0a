"""What `describe` tells of each field."""

from datetime import date

import pytest

from pipekit import Pipeline
from pipekit.stages.groups import describe as describing


def parse(text):
    return Pipeline.parse(text, trusted=True)


@pytest.mark.parametrize(
    ("cells", "kind", "low", "high"),
    [
        (["9", "10", ""], "int", 9, 10),
        (["1.299", "4,70"], "float", 4.7, 1299),
        (["1,500", "2,500"], "str", "1,500", "2,500"),
        (["007", "12"], "str", None, None),
        (["3", "none"], "str", None, None),
        (["3", "n/a"], "int", 3, 3),
        (["03.04.2024", "14.03.2024"], "date", date(2024, 3, 14), date(2024, 4, 3)),
        (["Yes", "no"], "bool", None, None),
        ([1, 2.5, None], "float", 1, 2.5),
        ([[1], []], "list", None, None),
        ([None, " "], None, None, None),
    ],
)
def test_describe_tells_what_a_field_would_convert_to(cells, kind, low, high):
    [found] = parse("describe").stream([{"x": cell} for cell in cells])
    assert (found["type"], found["min"], found["max"]) == (kind, low, high)


def test_describe_estimates_what_is_too_much_to_count(monkeypatch):
    monkeypatch.setattr(describing, "MOST_COUNTED", 6_000)
    ids, cities = parse("describe").stream(
        {"id": n, "city": "ab"[n % 3 > 0]} for n in range(30_000)
    )
    assert (str(ids["distinct"])[0], ids["min"], ids["max"]) == ("~", 0, 29_999)
    assert ids["distinct"] == pytest.approx(30_000, rel=0.07)
    assert set(ids["values"]) <= set("▇█")
    assert (str(cities["distinct"]), cities["values"]) == ("2", "b (20,000), a (10,000)")
