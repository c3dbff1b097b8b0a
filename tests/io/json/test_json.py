import json
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import StageError, expr
from pipekit.io import read_json, read_jsonl, write_json, write_jsonl
from pipekit.stages import derive

LINE = '{"id":12345678901234567890123,"a":4.70,"b":0.1234567890123456789,"c":1e3,"d":"","e":null}'


def test_every_digit_survives_a_bom_and_blank_lines():
    Path("in.jsonl").write_text(f"\ufeff{LINE}\r\n\n  \n{LINE}")
    (read_jsonl("in.jsonl") | write_json("out.json.gz")).run()
    (read_json("out.json.gz") | write_jsonl("out.jsonl")).run()
    assert Path("out.jsonl").read_text() == f"{LINE}\n{LINE}\n"
    [record, _] = (
        read_jsonl("in.jsonl") | derive(x=expr("a * 2"), y=lambda r: r["a"] * 0.5)
    ).stream()
    assert (record["x"], record["y"]) == (9.4, 2.35)


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        (read_json("f", root="rows"), '{"data": [], "total": 0}', "the keys are 'data', 'total'"),
        (read_json("f"), '{"a": 1}\n{"a": 2}\n', "f:2: .*\n.*read_jsonl"),
        (read_json("f"), '[\n{"a": NaN}]', "f:2: .*\n.*no NaN"),
        (read_json("f"), "", "empty"),
        (read_json("f"), "[" * 201 + "]" * 201, "limit of 200"),
        (read_jsonl("f"), "1\n" + "[" * 100_000, "limit of 200"),
        (read_jsonl("f"), '[\n {"a": 1}\n]', "use read_json"),
        (read_jsonl("f"), '[{"a": 1},\n {"a": 2}]', "use read_json"),
        (read_jsonl("f"), '[{"a": 1}, {"a": 2}]\n', "use read_json"),
        (read_jsonl("f"), '{\n "a": 1\n}', "use read_json"),
        (read_jsonl("f"), '{"a": 1}\n\n{"a": 2} {"a": 3}', r"record 2 \(f:3\)"),
    ],
    ids=range(11),
)
def test_bad_json_names_its_cause(source, text, message):
    Path("f").write_text(text)
    with pytest.raises(StageError, match=message):
        source.run()


def test_an_unreadable_line_can_be_rejected():
    Path("f").write_text("1\n{oops\n2\n")
    assert read_jsonl("f").run(rejects="bad.jsonl").items == [1, 2]


@pytest.mark.parametrize("sink", [write_json, write_jsonl])
@pytest.mark.parametrize("value", [float("nan"), float("-inf"), Decimal("NaN")])
@pytest.mark.parametrize("other", [1, 10**30])
def test_nan_is_never_written_as_null(sink, value, other):
    with pytest.raises(StageError, match=r"(?s)record 2.*JSON cannot hold"):
        sink("out").run([{"a": None, "b": other}, {"a": [value]}])


def test_appending_keeps_one_json_list():
    for items in ([], [1], [], [2, 3]):
        write_json("out.json", mode="append").run(items)
    assert json.loads(Path("out.json").read_text()) == [1, 2, 3]
