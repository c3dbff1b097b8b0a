"""Lines that are written as they were read equal those that the writer spells itself."""

import random
from pathlib import Path

import pytest

from pipekit import Pipeline
from pipekit.io import read_csv, write_csv
from pipekit.io.csv import writer
from pipekit.io.csv.dialect import DELIMITERS
from tests.paths import taking

pytest.importorskip("pyarrow")

USUAL = ["a", "Oslo", "é", "", "12", "-5", "+1.5", "-", "a b ", "a=b", "a,b", "a;b|c", 'a "b"', '"']
FORMULAS = ["=1+1", "-x+1", "+a(b)", "@a(b)", "＝1", "－x!", "-1+1", '=a("b")', "=a,b;c|d\te"]
SPACES = [" ", "\t", "\x0b", "\x0c", "\x1c", "\x85", "\xa0", "\u2003", "\u2028", "\u3000"]
ODD = [
    *FORMULAS,
    *SPACES,
    *(f"{start}=1" for start in [*SPACES, ",", ";", "|", '"', "\ufeff", "\u200b", "\0"]),
    *["-١", "-5 kg", "@a", "two\nlines", "cr\rlf\r\n"],
]
STAGES = [
    "derive(k=1)",
    'where(a != "a")',
    'where(a != "a") | derive(k=b) | where(c != "12")',
    'derive(k="=" + a)',
    "derive(b=c)",
    "derive(k=joined(a, b))",
    "enrich",
    'where(a != "a") | enrich | where(c != "12")',
    'unique("a", "b")',
    'rename(a="z")',
    'select("b", "a", "c")',
    'drop("c")',
    "skip(3)",
]


def joined(first, second):
    return first + second


def enrich(record):
    return record | {"k": len(record["a"])}


def spelled(cell, delimiter, *, always_quotes=False):
    if always_quotes or set(cell) & set('"\r\n' + delimiter):
        return '"' + cell.replace('"', '""') + '"'
    return cell


def random_line(chance, delimiter):
    """Most lines are as the writer would spell them, as one that is not spoils its block."""
    cells = [spelled(cell, delimiter) for cell in chance.choices(USUAL, k=3)]
    place = chance.randrange(3)
    match chance.randrange(40):
        case 0 | 1:
            cells[place] = spelled(chance.choice(ODD), delimiter)
        case 2:
            cells[place] = spelled(chance.choice(USUAL), delimiter, always_quotes=True)
        case 3:
            cells = chance.choice([[], [""] * 3, [" "] * 3, ['""'] * 3])
        case 4:
            cells[place] = "5'1\""
    return delimiter.join(cells)


@pytest.fixture
def reused(monkeypatch):
    """A list that gets a member for each table that is written from its source's lines."""
    found = []
    verbatim_start = writer.verbatim_start

    def watched(columns, delimiter):
        verbatim = verbatim_start(columns, delimiter)
        if verbatim:
            found.append(verbatim)
        return verbatim

    monkeypatch.setattr(writer, "verbatim_start", watched)
    return found


def assert_paths_agree(delimiter, stages, settings, block):
    text = f'read_csv("in", skip=0, delimiter={delimiter!r}) | {stages} | write_csv({settings})'
    pipeline = Pipeline.parse(text, use={"joined": joined, "enrich": enrich}, trusted=True)
    outcomes = []
    for path in ("lists", "arrow"):
        with taking(path, block):
            report = pipeline.run()
        outcomes.append((Path("out").read_bytes(), report.guarded, report.stages))
    assert outcomes[1] == outcomes[0], text


@pytest.mark.parametrize("delimiter", DELIMITERS)
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_arrow_writes_the_same_bytes_as_lists(delimiter, end, reused):
    chance = random.Random(delimiter + end)
    for stages in STAGES:
        lines = [random_line(chance, delimiter) for _ in range(60)]
        text = end.join([delimiter.join("abc"), *lines]) + chance.choice([end, ""])
        Path("in").write_bytes(text.encode())
        written = chance.choice([delimiter] * 12 + [*DELIMITERS])
        formulas = chance.choice(["guard", "guard", "keep"])
        settings = f'"out", delimiter={written!r}, formulas={formulas!r}'
        assert_paths_agree(delimiter, stages, settings, block=chance.choice([40, 150]))
    assert reused


@pytest.mark.parametrize("delimiter", DELIMITERS)
def test_one_odd_cell_among_plain_lines_is_spelled_by_the_writer(delimiter, reused):
    plain = [delimiter.join("xyz")] * 15
    lines = [delimiter.join("abc"), *plain]
    for cell in ODD:
        for always_quotes in (False, True):
            odd = spelled(cell, delimiter, always_quotes=always_quotes)
            lines += [delimiter.join(["x", odd, "z"]), *plain]
    Path("in").write_bytes("\n".join([*lines, ""]).encode())
    assert_paths_agree(delimiter, "derive(k=1)", f'"out", delimiter={delimiter!r}', block=40)
    assert reused


@pytest.mark.parametrize("stages", ['where(a != "a")', "derive(k=joined(a, b))", "enrich"])
def test_lines_are_reused_after_a_stage_that_changes_no_cell(stages, reused):
    Path("in").write_text("a,b,c\n" + 'one,"two, too",three\n' * 200)
    assert_paths_agree(",", stages, '"out"', block=500)
    assert reused


def test_lines_are_still_reused_after_one_result_of_another_shape(reused):
    def reorders_one(record):
        if record["a"] == "odd":
            return dict(reversed(record.items()))
        if record["a"] == "last":
            reused.clear()
        return record

    starts = ["one"] * 100 + ["odd"] + ["one"] * 100 + ["last"] + ["one"] * 100
    Path("in").write_text("a,b,c\n" + "".join(f"{start},two,three\n" for start in starts))
    with taking("arrow", 300):
        (read_csv("in") | reorders_one | write_csv("out")).run()
    assert Path("out").read_bytes() == Path("in").read_bytes()
    assert reused
