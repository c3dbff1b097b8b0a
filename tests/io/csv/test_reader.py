"""Reading CSV files."""

import gzip
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError
from pipekit.io import read_csv, write_csv
from pipekit.stages import convert

CLEAN = 'id,name,price\n007,Ann,4.70\n2,"Bo, Jr",NA\n3,Cy,1\n'
RECORDS = [
    {"id": "007", "name": "Ann", "price": "4.70"},
    {"id": "2", "name": "Bo, Jr", "price": "NA"},
    {"id": "3", "name": "Cy", "price": "1"},
]


@pytest.fixture(autouse=True)
def _even_small_files_go_to_arrow(monkeypatch):
    monkeypatch.setattr("pipekit.io.csv.reader.ARROW_BYTES", 0)
    monkeypatch.setattr("pipekit.io.csv.reader.ARROW_START", 0)


def separated(mark):
    return CLEAN.replace(",", mark).replace(f"Bo{mark} Jr", "Bo, Jr")


def read(text, settings=""):
    Path("in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Pipeline.parse(f'read_csv("in.csv", {settings})', trusted=True).run().items


@pytest.mark.parametrize(
    "text",
    [
        *map(separated, [";", "\t", "|", ", ", "; "]),
        separated(", ").replace(', "', ',"'),
        "sep=;\n" + separated(";"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("\n", "\n\n") + "  \n,,\n , ,\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("price\n", "price,,\n"),
        CLEAN.replace("id,name,price", " id ,name , price"),
        "Prices\n" + CLEAN,
        "Prices,,\n,,\n" + CLEAN,
        "Prices, by shop\n\n" + CLEAN,
        "Source,Shop\n\nExported,2024-01-31\n\n" + CLEAN,
        "# made by a, b\n# on Monday\n" + CLEAN,
        "Prices, by shop\n" + separated(";"),
        "# a comment, with, commas\n" + CLEAN,
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert read(text) == RECORDS


def test_what_was_skipped_is_said(capsys):
    read("Prices 2024\n\n" + CLEAN)
    assert "skipped above the header: Prices 2024" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name\nAnn Lee\na;b\n\nCy\n", [{"name": "Ann Lee"}, {"name": "a;b"}, {"name": "Cy"}]),
        ("a,b\n x ,y\n1, 2\n", [{"a": " x ", "b": "y"}, {"a": "1", "b": " 2"}]),
        ("a;b\n1,5;2,5\n", [{"a": "1,5", "b": "2,5"}]),
        ("land,2020,2021\nPeru,1,2\n", [{"land": "Peru", "2020": "1", "2021": "2"}]),
        ("a,b\nx,\n\ny,z\n", [{"a": "x", "b": ""}, {"a": "y", "b": "z"}]),
        ('a,b\n5" nail,"two\r\nlines"\n', [{"a": '5" nail', "b": "two\r\nlines"}]),
        ("a,b\n", []),
        ("Staff\nname,city\nAnn,Rome\n", [{"name": "Ann", "city": "Rome"}]),
    ],
)
def test_cells_keep_their_text(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "message", "hint", "rows"),
    [
        ("Ann,1985\nBo,1990\n", "csv:1: this looks like a row of data", "skip=0", 1),
        ("home address\nMain St,Salem,OR\nElm St,Waco,TX\n", "is one cell", 'delimiter="\\t"', 2),
        ("Prices, March\n\nname,price\nTea,3\n", "here, or on line 3", "skip=2", 1),
        ("Account,Main\nCurrency,EUR\n\nday,sum\n2024-01-01,3\n", "or on line 4", "skip=3", 1),
        ("a,b,c\nx,1,EUR\nTotal (1),1,EUR\n", "looks like a total", 'totals="drop"', 1),
        ("1,Ann\n2,Bo\n", "csv:1: this looks like a row of data", "skip=0", 1),
        ("Title\n1,Ann\n2,Bo\n", "csv:1: 'Title' is one cell", "skip=1", 1),
        ("name\nLee, Ann\nDoe, Bo\n", "csv:1: 'name' is one cell", 'delimiter="\\t"', 2),
        ("a;b,c\n1;2,3\n", "could be separated by", 'delimiter=";"', 1),
        ('a,b\n1,"x\n2,y\n', "csv:2: a quote opens here", "quote=None", 2),
        ('a,b\n1,"x"y\n', r"(?s)csv:2\).*follows a closing quote", "quote=None", 1),
        ("a,b\nx,1\ny,2\nTotal,3\n", r"(?s)csv:4\).*looks like a total", 'totals="drop"', 2),
        ("a\nx\né\n".encode("cp1252"), "csv:3: this is not UTF-8", 'encoding="cp1252"', 2),
        ("a\nx\n".encode("utf-16"), "csv:1: this is not UTF-8", 'encoding="utf-16"', 1),
    ],
)
def test_a_doubtful_file_gets_a_message_whose_hint_works(text, message, hint, rows):
    with pytest.raises(StageError, match=message) as caught:
        read(text)
    assert hint in str(caught.value)
    assert len(read(text, hint)) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n"1\n1",2\n3,4,5\n', r"(?s)record 2 \(in.csv:4\).*3 cells, and the header has 2"),
        ("a,b\n1,2\n3\n", r"(?s)in.csv:3\).*1 cells"),
        ("a,b\n1,2,3\n4,5,6\n", r"(?s)in.csv:2\).*skip="),
        (" \n", "the file is empty"),
    ],
)
def test_a_broken_file_names_the_line(text, message):
    with pytest.raises(StageError, match=message):
        read(text)


def test_the_advice_for_an_empty_file_works():
    with pytest.raises(StageError, match="as no records, give columns="):
        read("")
    assert read("", 'columns=["a", "b"]') == []


def test_columns_name_a_file_without_a_header():
    assert (
        read("1,2\n", 'columns=["a", "b"]')
        == read("A,b\n1,2\n", 'columns=["a", "b"]')
        == [{"a": "1", "b": "2"}]
    )
    for text in ("x,y\n1,2\n", "b,a\n1,2\n"):
        with pytest.raises(StageError, match="header"):
            read(text, 'columns=["a", "b"]')


def test_cells_of_several_megabytes_and_the_lines_after_them():
    cell = "line\n" * 1_000_000
    Path("in.csv").write_text(f'a,b\n"{cell}",1\n{"y" * 3_000_000},x\n')
    assert next(read_csv("in.csv").stream())["a"] == cell
    with pytest.raises(StageError, match="in.csv:1000003"):
        (read_csv("in.csv") | convert(b=int)).run()


@pytest.mark.parametrize("start", ["", '"'])
def test_an_endless_line_or_cell_is_refused(start):
    with gzip.open("in.csv.gz", "wt", compresslevel=1) as file:
        file.write(f"a\n{start}")
        file.writelines(["x" * 2**16 + "\n" * len(start)] * 1_100)
    with pytest.raises(StageError, match="csv.gz:2: .* limit of 64 MiB"):
        read_csv("in.csv.gz").run()


def test_globbed_files_line_up_by_name_and_never_include_the_output():
    Path("1.csv").write_text("a,b\n1,2\n")
    Path("2.csv").write_text("B;A\n4;3\n")
    p = read_csv("*.csv") | write_csv("all.csv")
    p.run()
    assert Path("all.csv").read_text() == "a,b\n1,2\n3,4\n"
    with pytest.raises(Exception, match="would read all.csv"):
        p.run()
    with pytest.raises(StageError, match="no file matches"):
        read_csv("*.tsv").run()


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_bad_byte_is_placed_whatever_the_line_ends(end):
    Path("in.csv").write_bytes(end.join([b"name", *[b"Ann"] * 9_000, b"Jos\xe9", b"Bo"]))
    with pytest.raises(StageError, match=r"in\.csv:9002: this is not UTF-8"):
        read_csv("in.csv").run()


def test_bytes_that_are_no_cp1252_either_get_another_hint():
    text = "name\nAgnès\n".encode("mac-roman")
    with pytest.raises(StageError, match='encoding="mac-roman"'):
        read(text, 'encoding="cp1252"')
    assert read(text, 'encoding="mac-roman"') == [{"name": "Agnès"}]
