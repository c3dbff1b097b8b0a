"""`max_by` and `min_by`."""

from random import Random

import pytest

from pipekit import Pipeline, PipelineError, StageError
from pipekit.io import write_csv

TOTALS = 'aggregate(by="g", top=max_by(v, k), low=min_by(v, k))'


def run(text, records=None):
    return Pipeline.parse(text, trusted=True).run(records).items


@pytest.mark.parametrize("kind", ["int", "date", "str"])
@pytest.mark.parametrize("shape", ["{}", 'parallel({}, 2, "threads")', "dict | {}"])
def test_it_gives_the_value_of_the_first_record_with_the_best_key(kind, shape):
    random = Random(1)
    spelling = "{}" if kind == "int" else "20{}-01-01"
    keys = ["", *map(spelling.format, range(10, 99))]
    records = [{"g": str(n % 7), "k": random.choice(keys), "v": str(n)} for n in range(3_000)]
    write_csv("in.csv").run(records)
    for found in run(f'read_csv("in.csv") | convert(k={kind}) | {shape.format(TOTALS)}'):
        own = [one for one in records if one["g"] == found["g"] and one["k"]]
        assert found["top"] == max(own, key=lambda one: one["k"])["v"]
        assert found["low"] == min(own, key=lambda one: one["k"])["v"]


def test_a_blank_key_is_skipped_and_a_blank_value_is_not():
    rows = [(1, 2, None), (1, 1, "a"), (1, None, "b"), (2, None, "c")]
    records = [dict(zip("gkv", row, strict=True)) for row in rows]
    assert run(TOTALS, records) == [
        {"g": 1, "top": None, "low": "a"},
        {"g": 2, "top": None, "low": None},
    ]


def test_numerals_as_text_and_a_quoted_key_are_refused():
    with pytest.raises(StageError, match="convert"):
        run(TOTALS, [{"g": 1, "k": "9", "v": "a"}, {"g": 1, "k": "10", "v": "b"}])
    with pytest.raises(PipelineError, match="no quotes"):
        run('aggregate(top=max_by(v, "k"))')


IN_TURN = "aggregate(top=max_by(v, (k, tie)), low=min_by(v, (k, tie)))"


def test_a_second_key_settles_ties_and_a_blank_part_loses():
    rows = [(None, 9, "a"), (2, None, "b"), (2, 1, "c"), (2, 5, "d"), (1, 7, "e"), (1, 3, "f")]
    records = [dict(zip(["k", "tie", "v"], row, strict=True)) for row in rows]
    assert run(IN_TURN, records) == run(IN_TURN, records[::-1]) == [{"top": "d", "low": "f"}]


def test_numerals_as_text_are_refused_as_a_part_of_a_key():
    with pytest.raises(StageError, match=r"convert\(tie="):
        run(IN_TURN, [{"k": 1, "tie": "9", "v": "a"}, {"k": 1, "tie": "10", "v": "b"}])


@pytest.mark.parametrize("text", ["aggregate(top=max((k, tie)))", 'where((k, tie) > (1, "10"))'])
def test_numerals_as_text_are_refused_as_a_part_of_any_tuple_that_is_ordered(text):
    with pytest.raises(StageError, match=r"convert\(tie="):
        run(text, [{"k": 1, "tie": "9"}, {"k": 1, "tie": "10"}])
