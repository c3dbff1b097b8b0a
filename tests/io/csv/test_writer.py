"""Writing CSV files."""

import csv
import gzip
import re
from datetime import date
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pipekit import StageError, expr
from pipekit.io import read_csv, write_csv
from pipekit.stages import derive, drop, rename, where
from pipekit.transport import input as file_input
from tests.io.csv.test_reader import CLEAN, RECORDS, read
from tests.paths import PATHS, taking


@pytest.fixture(autouse=True)
def _even_small_files_go_to_arrow(monkeypatch):
    monkeypatch.setattr("pipekit.io.csv.reader.ARROW_BYTES", 0)
    monkeypatch.setattr("pipekit.io.csv.reader.ARROW_START", 0)


@pytest.fixture(params=PATHS)
def _each_path(request):
    with taking(request.param), patch("pipekit.io.csv.reader.SAMPLE_LINES", 100):
        yield


cells = st.text(st.sampled_from('ab1 ,;|\t"\r\né=\0'), max_size=5)


@settings(max_examples=300)
@given(
    st.integers(1, 3).flatmap(
        lambda n: st.lists(st.lists(cells, min_size=n, max_size=n), min_size=1)
    ),
    st.integers(1, 9),
)
def test_what_is_written_reads_back_wherever_blocks_are_cut(rows, block):
    records = [dict(zip("xyz", row, strict=False)) for row in rows]
    assume(any("".join(row).strip() or "\t" not in "".join(row) for row in rows))
    write_csv("out.csv", formulas="keep").run(records)
    with open("out.csv", newline="") as file:
        assert list(csv.DictReader(file)) == records
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file_input, "_BLOCK", block)
        filled = [
            r
            for r in records
            if len(r) == 1 or not re.fullmatch(r"[^\S\r\n]+", "".join(r.values()))
        ]
        assert read_csv("out.csv").run().items == filled


@pytest.mark.parametrize("path", ["out.csv", "out.csv.gz"])
def test_the_header_is_the_union_of_all_fields(path):
    records = [{"a": "=1"}] * 300 + [{"b": "x\ny", "a": 2}, {"c": None}]
    write_csv(path).run(records)
    with (gzip.open if "gz" in path else open)(path, "rt") as file:
        assert list(csv.reader(file)) == [
            ["a", "b", "c"],
            *[["'=1", "", ""]] * 300,
            ["2", "x\ny", ""],
            ["", "", ""],
        ]


def test_where_the_header_is_out_a_new_field_is_an_error(capsys):
    Path("out.csv").write_text("b;A\n1;2")
    for sink in (write_csv("out.csv", mode="append"), write_csv()):
        with pytest.raises(StageError, match=r"(?s)record 2.*'c' is new"):
            sink.run([{"a": 1}, {"a": 1, "c": 1}])
    write_csv("out.csv", mode="append").run([{"a": 4, "b": 3}, {"b": 5}])
    assert Path("out.csv").read_text() == "b;A\n1;2\n3;4\n5;\n"


def test_columns_pick_and_order_and_a_misspelt_one_is_an_error():
    write_csv("out.csv", columns=["price", "ID"]).run(RECORDS[:1])
    assert Path("out.csv").read_text() == "price,ID\n4.70,007\n"
    with pytest.raises(StageError, match="'prize', which no record has"):
        write_csv("out.csv", columns=["prize"]).run(RECORDS)


def test_values_are_written_whole():
    record = {
        "a": Decimal("0.00000010"),
        "b": 10**30,
        "c": date(2024, 1, 2),
        "d": {"x": [None]},
        "e": True,
    }
    write_csv("out.csv").run([record])
    assert (
        Path("out.csv").read_text().split()[1]
        == f'0.00000010,{10**30},2024-01-02,"{{""x"":[null]}}",true'
    )


def test_no_records_still_replace_the_file_and_keep_a_known_header():
    Path("in.csv").write_text(CLEAN)
    nothing = (
        read_csv("in.csv")
        | where("id == 'x'")
        | rename(id="n")
        | drop("name")
        | derive(x=expr("n"))
    )
    (nothing | write_csv("in.csv")).run()
    assert Path("in.csv").read_text() == "n,price,x\n"


def test_what_a_spreadsheet_would_run_is_guarded_and_counted():
    risky = ["=1+1", "@SUM(A1)", "-2+cmd|x", "+A1", " =x", "\t=x"]
    harmless = ["-5", "-1.5e-3", "-4,70", "+1 (555) 010-9999", "@ann_lee", "-", "a=b", -5]
    report = write_csv("out.csv").run([{"=h": cell, "n": 1} for cell in risky + harmless])
    with open("out.csv") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == [f"'{cell}" for cell in ["=h", *risky]] + list(map(str, harmless))
    assert report.guarded == 7
    assert re.search("guarded 7 cells", str(report))


def test_appended_rows_follow_the_style_of_the_file():
    Path("out.csv").write_bytes(b"1, 2\r\n3, 4\r\n")
    write_csv("out.csv", mode="append").run([{"1": "x", "2": " y"}])
    assert Path("out.csv").read_bytes() == b'1, 2\r\n3, 4\r\nx, " y"\r\n'


@pytest.mark.usefixtures("_each_path")
def test_a_record_of_blanks_is_written_so_that_it_reads_back():
    write_csv("a.csv").run([{"a": "x", "b": 1}, {"a": None, "b": None}] * 100)
    (read_csv("a.csv") | write_csv("b.csv")).run()
    assert Path("b.csv").read_text() == "a,b\n" + 'x,1\n"",""\n' * 100
    assert read("a,b\n,\nx,1\n") == [{"a": "x", "b": "1"}]


@pytest.mark.usefixtures("_each_path")
@pytest.mark.parametrize(
    ("text", "is_guarded"),
    [("-5 kg", False), ("-18°C", False), ("+3 km/h", False), ("\uff1d1+1", True), ("-2/A1", True)],
)
def test_a_quantity_is_no_formula(text, is_guarded):
    Path("a.csv").write_text("a,b\n" + f"{text},1\n" * 100)
    assert (read_csv("a.csv") | write_csv("b.csv")).run().guarded == 100 * is_guarded


@pytest.mark.usefixtures("_each_path")
def test_a_file_with_units_can_be_appended_to():
    Path("a.csv").write_text("name,weight\n,kg\nAnn,60\n")
    write_csv("a.csv", mode="append").run([{"name": "Bo", "weight": 70}])
    assert Path("a.csv").read_text() == "name,weight\n,kg\nAnn,60\nBo,70\n"


@pytest.mark.usefixtures("_each_path")
def test_a_fraction_is_appended_with_the_decimal_mark_of_the_file():
    Path("a.csv").write_text("id;price;tax\n1;4,70;0\n")
    write_csv("a.csv", mode="append").run([{"id": "v1.2", "price": -2.125, "tax": 0.5}])
    assert Path("a.csv").read_text() == "id;price;tax\n1;4,70;0\nv1.2;-2,125;0,5\n"
    Path("a.csv").write_text("id;price\n1,2;4.70\n")
    write_csv("a.csv", mode="append").run([{"id": 1, "price": 2.125}])
    assert Path("a.csv").read_text().endswith("1;2.125\n")
    Path("a.csv").write_text("sizes\tprice\n38,40\t5\n")
    write_csv("a.csv", mode="append").run([{"sizes": "42", "price": 4.5}])
    assert Path("a.csv").read_text().endswith("42\t4.5\n")
