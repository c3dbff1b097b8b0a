"""The limits on the columns of an output and on the values of a JSON text."""

import json
import os
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipekit import StageError
from pipekit.io import read_csv, read_json, write_csv, write_table
from pipekit.values.json_text import JsonError, decode_json

JSON = st.recursive(
    st.none() | st.integers() | st.text('a,[{"\\ '),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('a,[{"\\ '), inner),
)


def count_values(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return 1 + sum(map(count_values, value))
    return 1


@pytest.mark.parametrize("sink", [write_csv, write_table])
def test_records_that_keep_bringing_new_fields_are_refused(sink):
    records = ({f"k{row}_{n}": n for n in range(20)} for row in range(20_000))
    with pytest.raises(StageError, match="limit of 100,000 columns"):
        sink("out").run(records, rejects="bad.jsonl")
    assert os.listdir() == []


def test_a_table_of_60_000_columns_is_written():
    record = {f"gene_{n}": str(n) for n in range(60_000)}
    write_csv("o.csv").run([record])
    assert Path("o.csv").read_text().splitlines()[1] == ",".join(record.values())


def test_sparse_rows_are_written_as_full_ones_are():
    cells = ["a,b", 'a"b', "=1+1", 1, 1.5, Decimal("4.70"), None, True, [1], "", "a\nb"]
    records = [{f"k{row}": cells[row % len(cells)]} for row in range(600)] + [{}, {"last": 1}]
    blank = {name: None for record in records for name in record}
    sparse = write_csv("sparse.csv").run(records)
    full = write_csv("full.csv").run([blank | record for record in records])
    assert Path("sparse.csv").read_bytes() == Path("full.csv").read_bytes()
    assert sparse.guarded == full.guarded > 0


def test_a_sparse_row_that_is_refused_is_the_one_rejected():
    records = [{"id": row, f"k{row}": 1} for row in range(600)]
    records[555]["k555"] = [object()]
    assert write_csv("o.csv").run(records, rejects="bad.jsonl").rejected == 1
    ids = [int(row["id"]) for row in read_csv("o.csv").stream()]
    assert ids == [row for row in range(600) if row != 555]


@given(JSON, st.sampled_from([None, 1]))
def test_json_is_refused_just_when_it_has_too_many_values(value, indent):
    text, count = json.dumps([value], indent=indent), count_values([value])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipekit.values.json_text.MAX_VALUES", count)
        assert decode_json(text) == [value]
        patch.setattr("pipekit.values.json_text.MAX_VALUES", count - 1)
        with pytest.raises(JsonError, match="more values than the limit"):
            decode_json(text)


def test_a_document_of_too_many_values_is_refused_before_it_is_parsed(monkeypatch):
    monkeypatch.setattr("pipekit.values.json_text.MAX_VALUES", 1_000_000)
    monkeypatch.setattr("pipekit.values.json_text.decode_quickly", None)
    Path("a.json").write_text("[" + "{}," * 1_100_000 + "{}]")
    with pytest.raises(StageError, match="a.json:1: .*limit of 1,000,000"):
        read_json("a.json").run()
