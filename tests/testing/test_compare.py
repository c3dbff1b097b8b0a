"""`compare`, in Python and in the shell, and the tolerance that it shares with the laws."""

import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal

import pytest

from pipekit import Pipeline, PipelineError, compare, param, stage
from pipekit.stages import strip, take, truncate
from pipekit.testing import Finding, ensures, equivalent
from pipekit.testing.comparing import same
from tests.processes import ENVIRONMENT, pipekit


def parse(text):
    return Pipeline.parse(text, trusted=True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_all_differences_are_counted_and_the_first_few_are_kept():
    found = compare(strip | truncate(3), strip | truncate(2), iter(["a", *["abc"] * 9]), shown=2)
    assert (found.compared, found.differing) == (10, 9)
    assert [one.number for one in found.differences] == [2, 3]
    one = found.differences[0]
    assert (one.input, one.first, one.second, one.step) == ("abc", ["abc"], ["ab"], "truncate(2)")


def test_a_dropped_or_failed_item_does_not_shift_the_others():
    found = compare(parse("int | where(row > 1)"), parse("float"), ["1", "2", "x", "2.5", "3"])
    assert (found.compared, [one.number for one in found.differences]) == (5, [1, 4])
    assert "<failed: ValueError" in str(found.differences[1])


def test_each_function_is_called_once_on_its_own_copy():
    calls = []

    def mark(record):
        calls.append(dict(record))
        record["seen"] = True
        return record

    items = [{"a": 1}]
    assert compare(mark, mark, items).differing == 0
    assert calls == [{"a": 1}, {"a": 1}]
    assert items == [{"a": 1}]


def test_sources_keep_their_spelling_and_no_sink_is_opened(folder):
    (folder / "in.csv").write_text("price;password\n4,70;hunter2222\n1.200;hunter3333\n")
    start = 'read_csv("in.csv", delimiter=";") | rename(password="word") | convert(price=float)'
    old = parse(f'{start} | write_csv("old.csv")')
    new = parse(f'{start} | where(price < 100) | write_csv("new.csv")')
    found = compare(old, new)
    [one] = found.differences
    assert (one.first[0]["price"], one.second) == (1200, [])
    assert "stage 4 of the second, where(price < 100)" in str(found)
    assert "hunter" not in repr(found)
    assert [path.name for path in folder.iterdir()] == ["in.csv"]


def test_branches_and_workers_are_seen_into(folder):
    text = 'parallel(strip) | branch(write_lines("a"), truncate({}) | write_lines("b"))'
    found = compare(parse(text.format(1)), parse(text.format(2)), ["x", "yz"])
    assert (found.compared, found.differing) == (4, 1)
    assert not list(folder.iterdir())


def test_an_incremental_source_saves_no_state(folder):
    (folder / "in.jsonl").write_text('{"id": 1}\n{"id": 2}\n')
    source = parse('incremental(read_jsonl("in.jsonl"), by="id")')
    found = compare(source, source | take(1))
    assert (found.compared, found.differing) == (2, 1)
    assert found.differences[0].step == "take(1)"
    assert [path.name for path in folder.iterdir()] == ["in.jsonl"]


def test_whole_outputs_are_compared_by_place():
    records = [{"a": 3}, {"a": 1}, {"a": 2}]
    found = compare(parse('sort("a")'), parse('sort("a") | take(2)'), records)
    [one] = found.differences
    assert (one.number, one.input, one.first, one.step) == (3, None, [{"a": 3}], "take(2)")


def test_a_failure_does_not_shift_a_whole_output():
    records = [{"a": "2.5"}, {"a": "1"}, {"a": "2"}]
    old, new = (parse(f'convert(a={kind}) | sort("a")') for kind in ("int", "float"))
    assert [one.number for one in compare(old, new, records).differences] == [3]


def test_a_parameter_may_be_in_only_one_pipeline():
    assert compare(truncate(2), truncate(param("n")), ["abc"], params={"n": 2}).differing == 0


def test_an_unrepeatable_stage_is_refused():
    pay = stage(unrepeatable=True)(lambda item: pytest.fail("it was called"))
    with pytest.raises(PipelineError, match="compare would send it"):
        compare(strip, pay, ["a"])


def test_the_command_exits_with_1_on_a_difference(folder):
    parse("strip").save("old.pipe")
    parse("strip | lowercase").save("new.pipe")
    done = pipekit("compare", "old.pipe", "new.pipe", stdin="a\nB\n")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "1 of 2 items differ")


def test_a_source_on_stdin_is_read_once_and_hypothesis_is_not_needed(folder):
    parse("read_lines | strip").save("old.pipe")
    code = (
        "import sys; sys.modules['hypothesis'] = None; from pipekit.cli import main; "
        "sys.exit(main(['compare', 'old.pipe', 'old.pipe']))"
    )
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, input="a\nb\n", text=True, capture_output=True, env=ENVIRONMENT)
    assert (done.returncode, done.stdout) == (0, "0 of 2 items differ\n")


@dataclass
class Point:
    x: float


def test_a_tolerance_reaches_into_containers_and_covers_only_numbers():
    assert same({"a": [Point(0.1 + 0.2)]}, {"a": [Point(0.3)]}, rtol=1e-9)
    assert not same(1.0, 1.1, rtol=1e-9)
    assert not same("1.0", "1.00", rtol=0.5)
    assert not same(True, 1.0, rtol=0.5)
    assert not same(Decimal("1e400"), Decimal("1e500"), rtol=0.5)


def test_equivalent_takes_a_tolerance():
    pair = (lambda x: x + 0.2), (lambda x: 0.3)
    equivalent(*pair, [0.1], examples=0, rtol=1e-9)
    with pytest.raises(Finding):
        equivalent(*pair, [0.1], examples=0)
    with pytest.raises(PipelineError, match="rtol is -1"):
        equivalent(*pair, rtol=-1)


def test_a_predicate_may_take_the_input_and_the_result():
    def keeps_length(text, result):
        return len(text) == len(result)

    ensures(strip, keeps_length, ["a"], examples=0)
    with pytest.raises(Finding, match="stage 2, truncate.*keeps_length is not true"):
        ensures(strip | truncate(1), keeps_length, ["ab"], examples=0)
    with pytest.raises(PipelineError, match="no single input"):
        ensures(take(1), keeps_length, ["a"], examples=0)


def test_long_records_show_the_fields_in_which_they_differ():
    first, second = (Pipeline.parse(f"derive(n={n}, password='hunter{n}{n}')") for n in (1, 2))
    text = str(compare(first, second, [{"review": "long " * 200}]))
    assert "the first has: {'n': 1, 'password': ***}" in text
    assert "the second has: {'n': 2, 'password': ***}" in text
    assert "hunter" not in text


def test_long_texts_show_the_stretch_in_which_they_differ():
    text = str(compare(str.lower, str.casefold, ["weg " * 200 + "straße"]))
    assert "weg straße'\n" in text
    assert "weg strasse'\n" in text
