"""What `describe` tells of each field."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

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


def advice_on(text, capsys):
    Path("in.csv").write_text(text, encoding="utf-8")
    parse('read_csv("in.csv") | describe').run()
    return capsys.readouterr().err.splitlines()


def test_a_run_ends_with_the_convert_that_would_type_the_file(capsys):
    text = "n,price,day,ok,name\n1,4.70,2024-01-31,yes,Ann\nNA,5,,no,Bo\n"
    assert advice_on(text, capsys) == ["convert(n=int, price=float, day=date, ok=bool)"]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["1.299", "4,70"], 1299.0),
        (["$1,299.50", "$4.70"], 1299.5),
        (["1 299,5", "1.299,5"], 1299.5),
        (["12345678901234567891", "0.5"], Decimal("12345678901234567891")),
        (["03.04.2024", "14.03.2024"], date(2024, 4, 3)),
        (["3/4/2024 9:05 PM", "3/14/2024 1:00 AM"], datetime(2024, 3, 4, 21, 5)),
        (["03.04.2024 09:05", "14.03.2024"], datetime(2024, 4, 3, 9, 5)),
        (["007", "12"], "007"),
        (["12", "-007"], "12"),
        (["+4722334455", "+4722334456"], "+4722334455"),
        (["NO", "NO"], "NO"),
        (["03/04/2024", "04/03/2024"], "03/04/2024"),
        (["1.299", "2.500"], "1.299"),
        (["1,299", "2,500"], "1,299"),
    ],
)
def test_the_line_runs_as_pasted_and_changes_no_meaning(cells, first, capsys):
    line = advice_on("id;x\n" + "".join(f"1;{cell}\n" for cell in cells), capsys)[-1]
    found = parse(f'read_csv("in.csv") | {line}').run().items[0]["x"]
    assert (found, type(found)) == (first, type(first))


@pytest.mark.parametrize(
    "name", ["100g_USD", "class", "a b", "it's", 'a"b', "a\\b", "19*", "µ", "a|b"]
)
def test_the_line_spells_any_name(name, capsys):
    quoted = name.replace('"', '""')
    line = advice_on(f'"{quoted}",19x\n1,a\n2,b\n', capsys)[-1]
    assert "'" not in line
    assert parse(f'read_csv("in.csv") | {line}').run().items[0] == {name: 1, "19x": "a"}


@pytest.mark.parametrize("before", ["", 'rename(password="code") |', 'melt("id") |'])
def test_the_values_of_a_secret_field_are_hidden(before):
    records = [{"id": "a", "password": "hunter2", "user": {"token": "hunter3"}}]
    pipeline = parse(f"{before} describe")
    for found in (pipeline.run(records).items, list(pipeline.stream(records))):
        assert "hunter" not in str(found)
        assert "***" in str(found)


def test_in_a_comma_separated_file_a_comma_groups_thousands(capsys):
    advice = advice_on('n,x\n"6,718",1.299\n12,2.500\n', capsys)
    assert advice == ['convert(n=to_int(decimal=".", thousands=","), x=float)']
