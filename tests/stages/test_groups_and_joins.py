import statistics
from decimal import Decimal
from itertools import groupby
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import Pipeline, PipelineError, StageError, stage
from pipekit.tables import sorter as sorting
from tests.tables.test_tables import PATHS, taking


def run(text, items=None, **sources):
    use = {name: stage(lambda rows=rows: rows, kind="source") for name, rows in sources.items()}
    return Pipeline.parse(text, use=use, trusted=True).run(items).items


NUMBERS = st.lists(st.integers(-99, 99) | st.floats(-1e12, 1e12), min_size=2, max_size=30)


@given(NUMBERS)
def test_statistics_are_pythons(values):
    totals = "m=median(x), q=quantile(x, 0.95), s=stdev(x), f=first(x), l=last(x), c=collect(x)"
    [found] = run(
        f"aggregate({totals}, d=count_distinct(x))", [{"x": x} for x in [None, *values, " "]]
    )
    exact = [Decimal(repr(x)) for x in values]
    near = {
        "m": statistics.median(exact),
        "q": statistics.quantiles(exact, n=20, method="inclusive")[-1],
        "s": statistics.stdev(exact),
    }
    assert {name: found.pop(name) for name in near} == pytest.approx(
        {k: float(v) for k, v in near.items()}
    )
    assert found == {"f": values[0], "l": values[-1], "c": values, "d": len(set(values))}


def test_aggregates_of_nothing_of_decimals_and_of_text():
    totals = "aggregate(m=median(x), s=stdev(x), f=first(x), c=collect(x), d=count_distinct(x))"
    assert run(totals, []) == [{"m": None, "s": None, "f": None, "c": [], "d": 0}]
    [found] = run(totals, [{"x": Decimal(n)} for n in ("0.1", "0.2")])
    assert (found["m"], type(found["s"])) == (Decimal("0.15"), Decimal)
    with pytest.raises(StageError, match=r"convert\(x=float\)"):
        run(totals, [{"x": "1"}])
    with pytest.raises(PipelineError, match="from 0 to 1"):
        run("aggregate(q=quantile(x, 95))", [])


ROWS = st.lists(
    st.tuples(st.sampled_from(["a", "b", "c", ""]), st.integers(0, 5) | st.none()), max_size=60
)
INNER = [
    'sort("n", descending=True) | take(2)',
    'sort("n", "id", descending=[False, True]) | skip(1) | number_rows("r") | take(2)',
    "take(1)",
    "take(0)",
    'number_rows("r", 0)',
    'where(n > 1) | unique("n") | number_rows("r")',
    "aggregate(k=first(k), s=sum(n))",
    'sort("n")',
]


def save(rows):
    lines = (f"{place},{key},{'' if n is None else n}\n" for place, (key, n) in enumerate(rows))
    Path("a.csv").write_text("id,k,n\n" + "".join(lines))
    return 'read_csv("a.csv", skip=0) | convert(id=int, n=int)'


@settings(max_examples=300)
@given(ROWS, st.sampled_from(INNER), st.sampled_from(["records", *PATHS]), st.integers(20, 400))
def test_per_group_is_the_pipeline_on_each_group(rows, inner, path, block):
    records = run(source := save(rows))
    keys = dict.fromkeys(record["k"] for record in records)
    expected = [one for key in keys for one in run(inner, [r for r in records if r["k"] == key])]
    with taking(path, block):
        assert run(f'{source} | per_group("k", {inner})') == expected


def test_per_group_spills_reads_a_lookup_once_and_names_a_failing_group():
    records, reads = [{"k": n % 7, "n": n} for n in range(3_000)], []
    source = stage(lambda: reads.append(1) or [{"k": 0, "z": 1}], kind="source")
    p = Pipeline.parse('per_group("k", lookup(source, on="k"))', use={"source": source})
    with patch.object(sorting, "MOST_BYTES", 20_000):
        assert [key for key, _ in groupby(one["k"] for one in p.stream(records))] == [*range(7)]
    assert reads == [1]
    with pytest.raises(StageError, match="in the group 3"):
        run('per_group("k", expect(n != 10))', records)


@settings(max_examples=150)
@given(ROWS, ROWS, st.sampled_from(["inner", "left", "anti"]), st.sampled_from(["records", *PATHS]))
def test_join_is_two_nested_loops(rows, others, how, path):
    records, other = run(source := save(rows)), [{"k": k, "n": n} for k, n in [*others, ("z", 1)]]
    expected = []
    for record in records:
        found = [one["n"] for one in other if one["k"] == record["k"] != ""]
        if how == "anti":
            expected += [] if found else [record]
        else:
            expected += [{**record, "o_n": n} for n in found or [None] * (how == "left")]
    with taking(path, 100):
        assert run(f'{source} | join(other, "k", "{how}", prefix="o_")', other=other) == expected


def test_a_join_never_puts_two_fields_under_one_name():
    other = [{"k": 1, "n": 2}, {"k": 1, "n": 3}]
    with pytest.raises(StageError, match="prefix="):
        run('join(other, "k")', [{"k": 1, "n": 1}], other=other)
    with pytest.raises(StageError, match="both the record and the source"):
        run('join(other, "k", prefix="o_")', [{"k": 1}, {"k": 1, "n": 1}], other=other)
    with pytest.raises(StageError, match="use join"):
        run('lookup(other, "k")', [{"k": 1}], other=other)


@pytest.mark.parametrize("path", ["records", *PATHS])
def test_melt_and_pivot_undo_each_other(path):
    Path("a.csv").write_text("id;2023;2024\n" + "".join(f"{n};1.{n:03};{n},5\n" for n in range(99)))
    with taking(path):
        long = run('read_csv("a.csv") | melt("i*") | convert(value=float)')
        assert long[2:4] == [
            {"id": "1", "name": "2023", "value": 1001},
            {"id": "1", "name": "2024", "value": 1.5},
        ]
        assert run('read_csv("a.csv") | melt("id") | pivot("id")') == run('read_csv("a.csv")')
        with pytest.raises(StageError, match=r"record 2 .*\n.*is both"):
            run('read_csv("a.csv") | melt("id") | derive(id=1) | pivot("id")')
    assert run(
        'pivot("k")', [{"k": 1, "name": 1, "value": 2}, {"k": 2, "name": "b", "value": 3}]
    ) == [
        {"k": 1, "1": 2, "b": None},
        {"k": 2, "1": None, "b": 3},
    ]


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_aggregates_merge_under_parallel(executor):
    records = [{"k": n % 3, "x": n * 7 % 101 / 4} for n in range(2_000)]
    totals = 'aggregate(by="k", m=median(x), s=stdev(x), f=first(x), l=last(x), c=collect(x), '
    totals += "d=count_distinct(x))"
    assert run(f'parallel({totals}, 2, "{executor}")', records) == run(totals, records)


def test_pivot_takes_a_key_that_is_named_twice_as_one():
    long = [{"k": 1, "name": "a", "value": 5}]
    assert Pipeline.parse('pivot(["k", "k"])').run(long).items == [{"k": 1, "a": 5}]
