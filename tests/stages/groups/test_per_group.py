"""`per_group` runs stages on each group apart."""

from itertools import groupby
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import Pipeline, StageError, stage
from pipekit.tables import sorter as sorting
from tests.paths import PATHS, taking
from tests.stages.keyed_rows import ROWS, run, save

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


def test_a_failure_within_per_group_stops_a_run_that_has_rejects():
    records = [{"k": 1, "n": "1"}, {"k": 1, "n": "one"}]
    with pytest.raises(StageError, match="in the group 1"):
        Pipeline.parse('per_group("k", convert(n=int))').run(records, rejects="bad.jsonl")
    before = Pipeline.parse('convert(n=int) | per_group("k", take(9))')
    assert before.run(records, rejects="bad.jsonl").rejected == 1
