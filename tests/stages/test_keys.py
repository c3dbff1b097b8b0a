"""What is the same key, in groups and in joins."""

import re
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError, stage
from pipekit.stages import join, lookup
from tests.paths import PATHS, taking

ONE_DAY = ["2024-03-31T01:00+01:00", "2024-03-31T12:00+02:00"]
BY_DAY = [
    'aggregate(by=start_of(at, "day"), n=count())',
    'aggregate(by=start_of(at, "month"), n=count())',
    'derive(day=start_of(at, "day")) | aggregate(by="day", n=count())',
    'derive(day=start_of(at, "day")) | unique("day")',
    'derive(day=start_of(at, "month")) | sort("shop", in_memory=10) | unique("day")',
    'parallel(derive(day=start_of(at, "day")), 2) | unique("day")',
    'per_group(start_of(at, "day"), take(1))',
    'parallel(aggregate(by=start_of(at, "day"), n=count()), 2, "threads")',
]


def run(stages, rows):
    Path("a.csv").write_text("shop,at\n" + "".join(f"{shop},{at}\n" for shop, at in rows))
    text = f'read_csv("a.csv") | convert(at=datetime) | {stages}'
    return Pipeline.parse(text, trusted=True).run().items


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("stages", BY_DAY)
def test_a_day_with_two_offsets_is_not_two_keys(path, stages):
    rows = [("a", at) for at in ONE_DAY for _ in range(50)]
    unit = "month" if "month" in stages else "day"
    with taking(path):
        with pytest.raises(StageError, match=f"one {unit} would be two keys") as caught:
            run(stages, rows)
        hint = re.search(r'to_datetime\(zone=".*?"\)', str(caught.value))[0]
        assert len(run(f"convert(at={hint}) | {stages}", rows)) == 1


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "stages",
    [
        'unique("at")',
        'aggregate(by="at", n=count())',
        'aggregate(by=start_of(at, "hour"), n=count())',
        'derive(day=start_of(at, "day")) | unique("at")',
    ],
)
def test_the_midnights_of_two_zones_are_two_keys(path, stages):
    rows = [("a", "2024-01-01T00:00-05:00"), ("a", "2024-01-01T00:00-08:00")] * 50
    with taking(path):
        assert len(run(stages, rows)) == 2


def test_shops_in_two_zones_may_each_have_their_own_day():
    stages = 'aggregate(by=[shop, start_of(at, "day")], n=count())'
    assert len(run(stages, zip("ab", ONE_DAY, strict=True))) == 2


@pytest.mark.parametrize("nan", [float("nan"), Decimal("NaN")])
@pytest.mark.parametrize("on", ["x", ["k", "x"]])
@pytest.mark.parametrize("size", [1, 200])
def test_nan_matches_nothing(nan, on, size):
    theirs = [{"x": x, "n": n} for n, x in enumerate([nan, 1.5, nan])]
    if on != "x":
        theirs = [{"k": "a", **one} for one in theirs]
    source = stage(lambda: theirs, kind="source")
    ours = [{"k": "a", "x": nan}, {"k": "a", "x": 1.5}] * size
    assert [one["n"] for one in lookup(source, on=on).run(ours).items] == [None, 1] * size
    assert [one["n"] for one in join(source, on=on).run(ours).items] == [1] * size
    assert len(join(source, on=on, how="anti").run(ours).items) == size


def test_nan_from_parquet_matches_nothing():
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.table({"x": [1.5, float("nan")] * 50}), "a.parquet")
    text = 'read_parquet("a.parquet") | join(read_parquet("a.parquet") | unique("x"), on="x")'
    assert Pipeline.parse(text, trusted=True).run().items == [{"x": 1.5}] * 50
