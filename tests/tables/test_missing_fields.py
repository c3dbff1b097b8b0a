"""Some records may lack a field that `drop` or `require` names, but not all."""

from pathlib import Path

import pytest

from pipekit import DataError, Pipeline, StageError, stage
from pipekit.stages import drop

SPARSE = [{"a": 1}] * 1_500 + [{"a": 2, "email": "x"}]


def parse(text):
    return Pipeline.parse(text, trusted=True)


@pytest.mark.parametrize("around", ["{}", "parallel({}, 2)"])
def test_a_misspelt_require_empties_no_file(around):
    def write(name, records):
        text = around.format(f'require("{name}")') + ' | write_jsonl("out")'
        return Pipeline.parse(text, trusted=True).run(records).written

    records = [{"id": 1, "brand": "A", "line1": "x"}, {"id": 2}] * 40
    assert write("brand", records) == 40
    with pytest.raises(StageError, match="(?s)no field 'brnad' in any record.*did you mean brand"):
        write("brnad", records)
    assert Path("out").read_text().count("\n") == 40
    assert write("brnad", [*records, {"brnad": 1}]) == 1
    with pytest.raises(StageError, match="no field 'b_rand'"):
        write("b_rand", records[::-1])
    assert [write(name, records) for name in ("error", "line2", "brands", "ip")] == [0] * 4


@pytest.mark.parametrize("text", ["drop({})", "parallel(drop({}), 2)", "when(a > 0, drop({}))"])
def test_drop_minds_only_a_name_that_no_record_has(text, capsys):
    good, typo = (parse(text.format(name)) for name in ('"email"', '"emial"'))
    expected = [{"a": one["a"]} for one in SPARSE]
    assert good.run(SPARSE).items == list(good.stream(SPARSE)) == expected
    assert (good | parse('write_jsonl("good")')).run(SPARSE).written == len(SPARSE)
    got = []
    for sink in (
        parse("write_jsonl"),
        parse('write_csv("o")'),
        stage(lambda items: got.extend(items), kind="sink"),
    ):
        with pytest.raises(StageError, match="no field 'emial' in any record"):
            (typo | sink).run(SPARSE[::-1])
    with pytest.raises(StageError, match="emial"):
        next(typo.stream(SPARSE[::-1]))
    assert (capsys.readouterr().out, got, Path("o").exists()) == ("", [], False)


def test_drop_goes_by_all_headers_and_fails_at_once_under_one():
    Path("a.csv").write_text("a\n1\n")
    Path("b.csv").write_text("a,email\n")
    assert parse('read_csv("*.csv") | drop("email")').run().items == [{"a": "1"}]
    with pytest.raises(StageError, match="record 1"):
        parse('read_csv("a.csv") | drop("email")').run()
    with pytest.raises(DataError):
        drop("email")({"a": 1})


def test_a_field_of_a_record_that_was_filtered_out_does_not_count_for_drop():
    with pytest.raises(StageError, match="no field 'email'"):
        parse('where(k == 2) | drop("email")').run([{"k": 1, "email": "x"}, {"k": 2, "mail": "y"}])


def test_a_wrong_drop_fails_with_no_record_too():
    Path("a.csv").write_text("a,email\n")
    with pytest.raises(StageError, match="emial"):
        parse('read_csv("a.csv") | drop("emial")').run()
