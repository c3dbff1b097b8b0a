"""A signal that comes during a commit waits for its end."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pipekit import Sink, stage

SIGNALLED_AT_EACH_RENAME = """
import os, sys
from pipekit.io import write_csv, write_jsonl
from pipekit.stages import branch

def replace(*paths, original=os.replace):
    original(*paths)
    os.kill(os.getpid(), int(sys.argv[1]))

os.replace = replace
sinks = branch(write_csv("out/{k}.csv", by="k"), write_jsonl("out/all.jsonl"))
sinks.run([{"k": k} for k in range(20)])
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_all_files_are_renamed_and_then_the_signal_ends_the_process(number):
    result = subprocess.run(
        [sys.executable, "-c", SIGNALLED_AT_EACH_RENAME, str(int(number))],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert result.returncode == -number
    assert "the commit, which was completed" in result.stderr
    assert set(os.listdir("out")) == {"all.jsonl", *(f"{k}.csv" for k in range(20))}
    assert Path("out/19.csv").read_text() == "k\n19\n"


def test_the_programs_own_handler_runs_after_the_commit():
    log = []

    @stage(kind="sink")
    class signalled(Sink):
        def write(self, items):
            pass

        def commit(self):
            signal.raise_signal(signal.SIGTERM)
            log.append("commit")

    def handler(number, frame):
        log.append("handler")

    usual = signal.signal(signal.SIGTERM, handler)
    try:
        signalled().run([1])
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert log == ["commit", "handler"]
