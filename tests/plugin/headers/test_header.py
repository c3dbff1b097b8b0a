"""Telling a header from the data, and the limit on columns."""

from pathlib import Path

import pytest

from pipekit import StageError
from pipekit.io import read_csv
from tests.io.csv.test_reader import read


@pytest.mark.parametrize(
    "text",
    [
        "country,1800,1801\nPeru,5,6\n",
        "country,1790,1800,1810\nPeru,5,6,1800\n",
        "country,1899,1900,1901\nPeru,5.5,6,7\n",
        "0,1,2\n0.5,0.25,1.0\n0.1,0.2,0.3\n",
        "word,0,1\ntea,0.5,-0.25\n",
        "0,1,2\nAnn,3,0.5\nBo,4,0.7\n",
    ],
)
def test_years_and_the_numbers_of_columns_are_a_header(text):
    header, *rows = (line.split(",") for line in text.splitlines())
    assert read(text) == [dict(zip(header, row, strict=True)) for row in rows]


def test_a_header_of_years_is_found_below_a_title():
    assert read("People\ncountry,1800,1801\nPeru,5,6\n")[0]["1801"] == "6"


def test_a_header_that_counts_from_zero_is_noted(capsys):
    read("0,1\n0.5,0.25\n")
    assert "read as the header: '0', '1'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n3,4,5\n",
        "0,1\n1,0.5\n2,0.25\n",
        "Ann,1801,1802\nBo,1850,1870\n",
        "Ann,1600,1800\nBo,900,800\n",
    ],
)
def test_figures_like_those_below_them_are_no_header(text):
    with pytest.raises(StageError, match="looks like a row of data"):
        read(text)


def test_a_second_row_of_names_is_refused_as_units_are():
    text = "name,height,weight\nfirst,standing,morning\nAnn,170,60\n"
    with pytest.raises(StageError, match='units="drop"'):
        read(text)
    assert read(text, 'units="drop"') == [{"name": "Ann", "height": "170", "weight": "60"}]


def test_the_second_header_of_a_survey_is_no_answer():
    text = "id,Tea?,Milk?\n,Response,Response\n7,Yes,No\n"
    with pytest.raises(StageError, match='units="drop"'):
        read(text)
    assert read(text, 'units="drop"') == [{"id": "7", "Tea?": "Yes", "Milk?": "No"}]


@pytest.mark.parametrize("first", ["absent,absent", "absent,3", "NA,none", "sick,late\nBo,sick,2"])
def test_remarks_in_the_place_of_figures_are_a_record(first):
    assert read(f"name,maths,music\nAnn,{first}\nCy,1,2\n")[0]["name"] == "Ann"


@pytest.mark.parametrize("cell", ["1", '"a"', '"a\nb"'])
@pytest.mark.parametrize("rows_above", [0, 1, 50_000])
def test_a_row_of_too_many_cells_is_refused_at_its_line(monkeypatch, cell, rows_above):
    monkeypatch.setattr("pipekit.io.csv.dialect.MAX_COLUMNS", 20)
    above = "a,b\n" * rows_above
    Path("in.csv").write_text(above + ",".join([cell] * 21))
    with pytest.raises(StageError, match=f"in.csv:{rows_above + 1}: .* limit of 20 columns"):
        read_csv("in.csv").run()


def test_the_limit_counts_the_cells_of_one_row_and_no_separator_within_quotes(monkeypatch):
    monkeypatch.setattr("pipekit.io.csv.dialect.MAX_COLUMNS", 3)
    assert read('a;b;c\n1;"x,y,z,;;;";3\n4;5;6\n')[0]["b"] == "x,y,z,;;;"
    with pytest.raises(StageError, match="delimiter="):
        read("a;b\n1;x,y,z,w\n")
    assert read("a;b\n1;x,y,z,w\n", 'delimiter=";"') == [{"a": "1", "b": "x,y,z,w"}]


def test_words_above_numbers_are_said_to_have_two_readings():
    text = "plan,seats,price\nEnterprise,Unlimited,Custom\nTeam,10,50\nSolo,1,9\n"
    with pytest.raises(StageError, match="could be a record, or a part of the header") as caught:
        read(text)
    assert 'if it is a record, add units="keep"' in str(caught.value)
    assert [one["plan"] for one in read(text, 'units="keep"')] == ["Enterprise", "Team", "Solo"]
