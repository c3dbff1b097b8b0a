"""`branch` gives the same items to several pipelines."""

import os
from pathlib import Path

import pytest

from pipekit import PipelineError, StageError
from pipekit.io import write_jsonl, write_lines
from pipekit.stages import branch, sort, to_int, where


def test_branch_runs_upstream_once_and_each_branch_gets_its_own_copy():
    calls = []

    def spoil(record):
        return record.pop("n")

    routes = branch(spoil | sort() | write_lines("a"), where("n > 1") | write_jsonl("b"))
    ((lambda n: calls.append(n) or {"n": n}) | routes).run([2, 1])
    assert (calls, Path("a").read_text(), Path("b").read_text()) == ([2, 1], "1\n2\n", '{"n":2}\n')


def test_a_failing_branch_undoes_them_all_and_two_cannot_share_a_file():
    with pytest.raises(StageError):
        branch(write_lines("a"), to_int | write_lines("b")).run(["x"])
    with pytest.raises(PipelineError, match="both write to"):
        branch(write_lines("a"), write_jsonl("./a")).run(["x"])
    assert os.listdir() == []
