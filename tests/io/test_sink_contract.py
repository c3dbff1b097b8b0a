"""Whatever ends a run, each sink leaves its destination as it was."""

import os
import resource
import signal
import stat
import subprocess
import threading
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError
from pipekit.io import read_csv, write_csv, write_lines
from pipekit.stages import convert
from tests.processes import PIPEKIT, pipekit, wait_until

STEPS = """
import pathlib, time
from pipekit import stage

@stage(kind="source")
def rows(then):
    for n in range(30_000):
        yield {"n": n, "text": f"{hash(str(n))}"}
    pathlib.Path("halfway").touch()
    while then == "wait" and not pathlib.Path("go on").exists():
        time.sleep(0.01)
    if then == "fail":
        raise RuntimeError("no more")
"""


class File:
    def __init__(self, writer, name, mode):
        self.path = Path("out", name)
        self.sink = f'{writer}("{self.path}", mode="{mode}")'

    def contents(self):
        return self.path.read_bytes()

    def leftovers(self):
        return set(os.listdir("out")) - {self.path.name}


class Table:
    def __init__(self, db, mode):
        self.db = db
        self.sink = f'write_sql("{db.url}", "t", mode="{mode}", key="n")'

    def contents(self):
        return self.db("select * from t")

    def leftovers(self):
        return set()


FILES = [
    ("write_csv", "a.csv"), ("write_csv", "a.csv.gz"), ("write_json", "a.json"),
    ("write_jsonl", "a.jsonl"), ("write_lines", "a.txt"), ("write_table", "a.txt"),
]  # fmt: skip


DESTINATIONS = [(*file, mode) for file in FILES for mode in ("replace", "append")]
DESTINATIONS += [("write_parquet", "a.parquet", mode) for mode in ("replace", "append")]
DESTINATIONS += [("write_excel", "a.xlsx", "replace")]
DESTINATIONS += [
    (db, mode) for db in ("sqlite", "postgres") for mode in ("replace", "append", "upsert")
]


@pytest.fixture(params=DESTINATIONS, ids="-".join)
def destination(request):
    first, *rest = request.param
    return File(first, *rest) if len(rest) == 2 else Table(request.getfixturevalue(first), *rest)


def start(destination, then, **options):
    """Load one record, and then start a run that loads many."""
    Path("steps.py").write_text(STEPS)
    Pipeline.parse(destination.sink, trusted=True).run([{"n": -1, "text": "old"}])
    before = destination.contents()
    command = [*PIPEKIT, "run", "-u", "steps", f'rows("{then}")', destination.sink]
    return before, subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def test_an_exception(destination):
    before, process = start(destination, "fail")
    assert "no more" in process.communicate()[1]
    assert (process.returncode, destination.contents(), destination.leftovers()) == (
        1,
        before,
        set(),
    )


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)]
)
def test_a_signal(destination, number, status):
    # A shell that starts the tests in the background has them ignore Ctrl-C.
    before, process = start(
        destination, "wait", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until(Path("halfway").exists)
    process.send_signal(number)
    process.communicate()
    assert (process.returncode, destination.contents()) == (status, before)
    if number == signal.SIGKILL:
        Pipeline.parse(destination.sink, trusted=True).run([{"n": -2, "text": "next"}])
    assert not destination.leftovers()


def test_a_full_disk_or_a_cut_connection(destination):
    if "postgresql" in destination.sink:
        before, process = start(destination, "wait")
        wait_until(Path("halfway").exists)
        ours = "application_name = 'pipekit' and datname = current_database()"
        assert destination.db(
            f"select pg_terminate_backend(pid) from pg_stat_activity where {ours}"
        )
        Path("go on").touch()
        process.communicate()
        assert (process.returncode, destination.contents()) == (1, before)
        return

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    before, process = start(destination, "end", preexec_fn=limit)
    assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, destination.contents(), destination.leftovers()) == (
        1,
        before,
        set(),
    )


def test_input_and_output_may_be_one_file_which_keeps_its_mode_and_link():
    Path("real.csv").write_text("n\n" + "01\n" * 50_000)
    os.chmod("real.csv", 0o640)
    os.symlink("real.csv", "link.csv")
    (read_csv("link.csv") | convert(n=int) | write_csv("link.csv")).run()
    assert Path("link.csv").is_symlink()
    assert Path("real.csv").read_text() == "n\n" + "1\n" * 50_000
    assert stat.S_IMODE(os.stat("real.csv").st_mode) == 0o640


def test_missing_folders_are_made_only_by_a_run_that_succeeds():
    with pytest.raises(StageError):
        (int | write_lines("a/b/c.txt")).run(["x"])
    assert os.listdir() == []


def test_pipes_and_devices_are_written_directly():
    os.mkfifo("pipe")
    got = []
    reader = threading.Thread(target=lambda: got.append(Path("pipe").read_text()))
    reader.start()
    write_lines("pipe").run(["a"])
    reader.join()
    assert (got, Path("pipe").is_fifo()) == (["a\n"], True)
    with pytest.raises(StageError, match="No space"):
        write_lines("/dev/full").run(["a"], rejects="bad.jsonl")


def test_two_runs_that_append_at_once_lose_nothing_silently():
    sink = write_lines("log.txt", mode="append")

    def meanwhile():
        yield "first"
        sink.run(["second"])

    with pytest.raises(StageError, match="changed by another program"):
        sink.run(meanwhile())
    assert Path("log.txt").read_text() == "second\n"


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", -15)])
def test_a_signal_that_arises_within_a_finalizer_still_undoes_the_run(name, status):
    Path("steps.py").write_text(
        "import signal\n"
        f"class Brief:\n    def __del__(self): signal.raise_signal(signal.{name})\n"
        "def step(text): return Brief() and text\n"
    )
    result = pipekit("run", "-u", "steps.py", "--value", "a", "step", 'write_lines("out")')
    assert (result.returncode, Path("out").exists()) == (status, False)
    assert "Exception ignored" not in result.stderr
