"""Temporary folders of runs that were killed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pipekit.io import write_excel
from pipekit.transport.scratch import scratch_folder

KILLED_WHILE_WRITING = """
import os, signal, xlsxwriter
from pipekit.io import write_excel

xlsxwriter.Workbook.close = lambda book: os.kill(os.getpid(), signal.SIGKILL)
write_excel("o.xlsx").run([{"a": 1}])
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


def test_the_next_run_removes_the_folder_of_a_killed_one(temporary):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING])
    assert killed.returncode == -signal.SIGKILL
    assert os.listdir(temporary)
    write_excel("o.xlsx").run([{"a": 1}])
    assert os.listdir(temporary) == []
    assert sorted(os.listdir()) == ["o.xlsx", "temporary"]


def test_the_folder_of_a_live_run_stays(temporary):
    with scratch_folder() as folder:
        Path(folder, "work").touch()
        write_excel("o.xlsx").run([{"a": 1}])
        assert os.listdir(folder) == ["work"]
    assert os.listdir(temporary) == []
