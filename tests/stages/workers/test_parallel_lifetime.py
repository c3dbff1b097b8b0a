"""Workers that die, and runs that end while workers are busy."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from pipekit import (
    StageError,
)
from pipekit.io import write_lines
from pipekit.stages import (
    parallel,
)
from pipekit.stages.workers import pools
from tests.processes import ENVIRONMENT, PIPEKIT, wait_until
from tests.stages.workers.cluster import cluster


def test_a_dead_process_loses_no_record_and_one_that_always_dies_fails_the_run():
    def fragile(n):
        if n == 50 and not (os.path.exists("died") and os.path.exists("hint")):
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    with pytest.raises(StageError, match="a worker died each time"):
        (parallel(fragile, 2) | write_lines("out")).run(range(99), rejects="bad.jsonl")
    assert os.listdir() == ["died"]
    os.rename("died", "hint")
    assert parallel(fragile, 2).run(range(99)).items == list(range(99))


MINE = """
import os, time
from pipekit import stage
PREFIX = "#"

@stage
def slowly(text, folder):
    open(os.path.join(folder, f"pid-{os.getpid()}"), "w").close()
    time.sleep(0.005)
    return PREFIX + text
"""


def start_slow_run(executor, lines):
    Path("mine.py").write_text(MINE)
    Path("in").write_text("".join(f"{n}\n" for n in range(lines)))
    text = f'read_lines("in") | parallel(slowly(env("HERE")), 2, "{executor}") | write_lines("out")'
    process = subprocess.Popen(
        [*PIPEKIT, "run", "-u", "mine.py", text],
        env=ENVIRONMENT | {"HERE": os.getcwd()},
        text=True,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: len(list(Path().glob("pid-*"))) == 2)
    return process


def test_a_real_cluster_runs_the_users_file_and_survives_a_killed_worker(tmp_path):
    with cluster(tmp_path / "elsewhere") as (address, workers):
        process = start_slow_run(address, 600)
        workers[0].kill()
        process.communicate()
        assert process.returncode == 0
        assert Path("out").read_text().split() == [f"#{n}" for n in range(600)]
        workers[1].kill()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(StageError, match="no worker"):
            patch.setattr(pools, "NO_WORKERS_SECONDS", 0)
            parallel(str, executor=address).run([1])


@pytest.mark.parametrize(
    ("executor", "end"),
    [("processes", "Ctrl-C"), ("dask", "Ctrl-C"), ("processes", "kill -9"), ("dask", "kill -9")],
)
def test_an_ended_run_leaves_no_process(executor, end):
    process = start_slow_run(executor, 100_000)
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT) if end == "Ctrl-C" else process.kill()
    errors = process.communicate()[1]
    wait_until(lambda: not any(c.is_running() and c.status() != "zombie" for c in children))
    assert not os.path.exists("out")
    assert end == "kill -9" or (process.returncode, errors) == (130, "interrupted\n")
