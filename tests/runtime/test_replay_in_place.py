"""A replay that writes its own rejects back to the file that it reads."""

import os
from pathlib import Path

import pytest

from pipekit import Pipeline, PipelineError, stage
from pipekit.io import read_rejects, write_csv, write_jsonl, write_singer, write_table
from pipekit.stages import branch, convert
from tests.processes import pipekit

BAD = Path("bad.jsonl")


@pytest.fixture(autouse=True)
def old(_own_folder):
    convert(n=int).run([{"n": "1.5"}, {"n": "x"}], rejects=BAD, max_rejects=1.0)
    return BAD.read_bytes()


@stage(kind="sink")
def own_sink(items):
    list(items)


@pytest.mark.parametrize(
    "end",
    [
        write_table,
        write_table("look.txt"),
        write_csv,
        write_jsonl(os.devnull),
        write_singer("s"),
        branch(write_table, write_jsonl),
        Pipeline([]),
    ],
)
def test_a_look_leaves_the_rejects_as_they_are(old, end, capsys):
    report = (read_rejects(BAD) | convert(n=float) | end).run(rejects=BAD)
    assert report.rejected == 1
    assert BAD.read_bytes() == old
    assert "bad.jsonl stays as it is" in capsys.readouterr().err
    assert not list(Path().glob(".bad*"))


@pytest.mark.parametrize("sink", [[], ["write_table"]])
def test_a_look_from_the_command_leaves_them_too(old, sink):
    assert "1.5" in pipekit("run", 'read_rejects("bad.jsonl")', *sink, "--rejects", BAD).stdout
    assert BAD.read_bytes() == old


@pytest.mark.parametrize(
    "sink", [write_csv("o.csv"), branch(write_table, write_csv("o.csv")), own_sink]
)
def test_the_rejects_that_a_sink_has_stored_leave_the_file(sink):
    (read_rejects(BAD) | convert(n=float) | sink).run(rejects=BAD)
    assert read_rejects(BAD).run().items == [{"n": "x"}]


def test_no_commit_comes_before_all_rejects_are_read(old):
    with pytest.raises(PipelineError, match="would drop from bad.jsonl the rejects not yet"):
        (read_rejects(BAD) | write_jsonl).run(rejects=BAD, commit_every=0.001)
    assert BAD.read_bytes() == old
