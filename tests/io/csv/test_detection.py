"""Detecting the format of CSV files, as people and other programs write them."""

from pathlib import Path
from unittest.mock import patch

import pytest

from pipekit import Pipeline, StageError
from pipekit.io import read_csv
from pipekit.stages import skip
from tests.io.csv.test_reader import read
from tests.paths import PATHS, taking


@pytest.fixture(autouse=True, params=PATHS)
def _each_path(request):
    with taking(request.param), patch("pipekit.io.csv.reader.SAMPLE_LINES", 100):
        yield


@pytest.mark.parametrize(
    ("text", "settings", "rows"),
    [
        (",name,n\n1,Ann,3\n", "", ["column_1 name n", "1 Ann 3"]),
        (",name\na,Ann\n", "", ["column_1 name", "a Ann"]),
        ("a,a,a_2\n1,2,3\n", "", ["a a_3 a_2", "1 2 3"]),
        ("name,\nAnn,Paris\n", "", ["name column_2", "Ann Paris"]),
        (
            "# of rooms,hotel\ntwo,Ritz\nsix,Savoy\n",
            "",
            ["#~of~rooms hotel", "two Ritz", "six Savoy"],
        ),
        ("# by Ann, Bo\nfirst,last\nx,y\n", "", ["first last", "x y"]),
        (
            "Name, Vorname;Betrag, EUR\nMeier, Hans;4,70\nKoch, Eva;12,50\n",
            "",
            ["Name,~Vorname Betrag,~EUR", "Meier,~Hans 4,70", "Koch,~Eva 12,50"],
        ),
        ("country,2019,2020\nPeru,1,2\n", "", ["country 2019 2020", "Peru 1 2"]),
        ("country,2019,2020\nPeru,2010,2\n", "", ["country 2019 2020", "Peru 2010 2"]),
        (",0,1\n0,5,6\n", "", ["column_1 0 1", "0 5 6"]),
        ("a,b\nAnn,(none)\nBo,3\n", "", ["a b", "Ann (none)", "Bo 3"]),
        ("a,b\nkg,m\ng,cm\n", "", ["a b", "kg m", "g cm"]),
        ("a,b,c\nx,[c],(D)\ny,1,2\n", "", ["a b c", "x [c] (D)", "y 1 2"]),
        ("a,b\nAED,3\nALL,92\n", "", ["a b", "AED 3", "ALL 92"]),
        (
            "a,b\nCrest,1\nColgate Total,2\nTotal,3\n",
            'totals="drop"',
            ["a b", "Crest 1", "Colgate~Total 2"],
        ),
        ("a\nL\n40\n", "", ["a", "L", "40"]),
        ("a,b\nWind,1\nHydro Total,2\n", "", ["a b", "Wind 1", "Hydro~Total 2"]),
        ("a,b\nkg,1\ng,2\n", "", ["a b", "kg 1", "g 2"]),
        ("a,b\nTotal SA,3\n", "", ["a b", "Total~SA 3"]),
        ("a,b\ny,2\nTotal,3\nnote,\nx,1\n", "", ["a b", "y 2", "Total 3", "note ", "x 1"]),
        ('#c\na,b\n# it"s, "\n1,"x\n#y"\n', 'comment="#"', ["a b", "1 x\n#y"]),
        ('a,b\n"\\"x\\"",C:\\new\\,2\n', r'escape="\\"', ["a b", '"x" C:\\new,2']),
        ("a,b\nx\ny,2\n", "pad=True", ["a b", "x ", "y 2"]),
    ],
)
def test_it_is_read(text, settings, rows):
    header, *cells = ([cell.replace("~", " ") for cell in row.split(" ")] for row in rows)
    assert read(text, settings) == [dict(zip(header, row, strict=True)) for row in cells]


def test_names_that_are_made_up_are_noted(capsys):
    read(",a,a\n1,2,3\n")
    assert "'column_1', 'a_2'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "hint", "rows"),
    [
        ("# log\na,b\n1,2\n# paused, resumed\n3,4\n", 'comment="#"', 2),
        ("# log\na,b\n1,2\n# paused, resumed\n3,4\n", "skip=1", 3),
        ("a,b\n1,2\n# paused\n3,4\n", 'comment="#"', 2),
        ("a,b\nx,1\ny,2\n\nc,d,e\n" + "1,2,3\n" * 5, "skip=4", 5),
        ("a,b\n1,2\n\nc,d,e\n1,2,3\n", "skip=3", 1),
        (",Sales,\ncity,q1,q2\nOslo,1,2\n", "skip=1", 1),
        ("city,amount\nOslo,10\nRome,20\nTotal 2024,30\n", 'totals="drop"', 2),
        ("city,amount\nOslo,10\nRome,20\nTotal,30\n\nSource: the till\n", 'totals="drop"', 2),
        ("city,amount\nOslo,10\nRome,20\nTotal,30\nSource: the till,\n", 'totals="keep"', 4),
        ('n,t\n1,"a \\"big\\" cup"\n', r'escape="\\"', 1),
        ("n,t\n1,a\\,b\n", r'escape="\\"', 1),
        ("n,t\n1,'a, b'\n", 'quote="\'"', 1),
        ("'n','t'\n'1','a'\n", 'quote="\'"', 1),
        ("city,n\nOslo,1\nTotal,1\nSource: x, 2024\n", 'totals="keep"', 3),
        ("Report,2024,\nname,city,town\nAnn,Oslo,x\n", "skip=1", 1),
        ("id, from|to, km\n1, A|B, 5\n2, C|D, 7\n", 'delimiter=","', 2),
        ("a,b,c\n1,2,3\n4,5\n", "pad=True", 2),
        ("name,weight\n,kg\nAnn,60\n", 'units="drop"', 1),
        ("site,depth,speed\nunit,[m],m s-1\nA,1,2\nB,3,4\n", 'units="drop"', 2),
        ("time,heat\n-,°C\n2024-01-01,3\n", 'units="keep"', 2),
        ("city,n,,shop,m\nOslo,1,,A,2\nBern,1,,B,2\nRome,3,,,\n", "skip=0", 3),
        ("city,amount\nOslo,10\nRome,20\nAll,30\n", 'totals="drop"', 2),
        ("city,n,,city,n\nOslo,1,,Bern,2\n", "skip=0", 1),
        ("city,amount\nOslo,10\nRome,20\nGesamtergebnis,30\n", 'totals="drop"', 2),
        ("city,amount\nOslo,10\nRome,20\nTotal général,30\n", 'totals="drop"', 2),
        ("city,amount\nOslo,10\nRome,20\nИтого:,30\n", 'totals="drop"', 2),
    ],
)
def test_the_error_names_the_setting_that_reads_it(text, hint, rows):
    with pytest.raises(StageError) as caught:
        read(text)
    assert hint in str(caught.value)
    assert len(read(text, hint)) == rows


@pytest.mark.parametrize(
    "text",
    [
        "2008-02-28,NA,7\n2008-02-29,40.5,8\n2008-03-01,41,9\n",
        "Oslo,n/a\nRome,3\n",
        "5,2019\n6,35\n",
    ],
)
def test_a_first_row_that_is_plainly_data_is_refused(text):
    with pytest.raises(StageError, match="columns="):
        read(text)


def test_a_total_above_a_note_is_a_reject_and_not_a_record():
    Path("in.csv").write_text("city,amount\n" + "Oslo,10\n" * 3 + "Total,30\nSource: the till\n")
    assert len(read_csv("in.csv").run(rejects="bad.jsonl").items) == 3


def test_missing_holds_for_every_column():
    Path("in.csv").write_text("a,b\n" + "NULL,1\nx, NULL\n" * 50)
    p = Pipeline.parse('read_csv("in.csv", missing=["NULL"]) | convert(b=int)', trusted=True)
    assert p.run().items == [{"a": None, "b": 1}, {"a": "x", "b": None}] * 50


def test_skip_leaves_out_the_units_of_the_first_file_only():
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("name,weight\n,kg\nAnn,60\n")
    assert (read_csv("a.csv") | skip(1)).run().items == [{"name": "Ann", "weight": "60"}]
    with pytest.raises(StageError, match="b.csv:2: this row could be a record"):
        (read_csv("*.csv") | skip(1)).run()
    assert read_csv("*.csv", units="drop").run().read == 2


@pytest.mark.parametrize("options", [{}, {"commit_every": 1}])
@pytest.mark.parametrize("settings", ["", 'columns=["day", "heat"],'])
def test_a_row_that_is_said_to_hold_units_is_dropped_unless_it_has_a_figure(options, settings):
    Path("a.csv").write_text("day,heat\nyyyy-mm-dd,Celsius\n2024-01-01,1\n")
    Path("b.csv").write_text("day,heat\n2024-01-02,2\n")
    text = f'read_csv("*.csv", {settings} units="drop") | write_sql("sqlite:///a.db", "t")'
    assert Pipeline.parse(text, trusted=True).run(**options).written == 2


def test_german_units_are_no_record():
    with pytest.raises(StageError, match="could be a record"):
        read("ort;summe;anteil\n;Tsd. EUR;Prozent\nBonn;671;3,3\nKleve;127;2,9\n")


def test_the_hint_below_a_sep_line_gives_skip_as_a_number():
    with pytest.raises(StageError, match="add skip=1 if"):
        read("sep=;\n1;2\n3;4\n")
    assert read("sep=;\n1;2\n3;4\n", "skip=1") == [{"1": "3", "2": "4"}]
