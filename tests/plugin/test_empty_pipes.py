"""A pipe with no bytes empties no file, as the program before it may have failed."""

import subprocess
from pathlib import Path

import pytest

from pipekit.io import read_jsonl, write_jsonl
from tests.processes import PIPEKIT, pipekit


@pytest.fixture
def old():
    path = Path("o.csv")
    path.write_text("a\n1\n")
    return path


@pytest.mark.parametrize(
    ("start", "reader"),
    [
        ("read_jsonl", "read_jsonl"),
        ("read_lines", "read_lines"),
        ("strip", "read_lines"),
        ('read_jsonl("/dev/stdin") | convert(a=int)', "read_jsonl"),
    ],
)
def test_an_empty_pipe_replaces_a_file_only_if_that_is_allowed(old, start, reader):
    result = pipekit("run", start, 'write_csv("o.csv")')
    assert result.returncode == 1
    assert f"{reader}(allow_empty=True)" in result.stderr
    assert old.read_text() == "a\n1\n"
    assert pipekit("run", f"{reader}(allow_empty=True)", 'write_csv("o.csv")').returncode == 0
    assert old.read_text() == ""


@pytest.mark.parametrize(
    "sink", ['write_csv("new.csv")', 'write_csv("o.csv", mode="append")', "write_csv"]
)
def test_an_empty_pipe_is_fine_where_nothing_is_lost(old, sink):
    assert pipekit("run", "read_jsonl", sink).returncode == 0
    assert old.read_text() == "a\n1\n"


def test_an_empty_file_is_no_failure_even_on_stdin(old):
    Path("in.jsonl").touch()
    (read_jsonl("in.jsonl") | write_jsonl(old)).run()
    assert old.read_text() == ""
    old.write_text("old")
    with open("in.jsonl") as file:
        subprocess.run([*PIPEKIT, "run", 'read_jsonl | write_csv("o.csv")'], stdin=file, check=True)
    assert old.read_text() == ""
