"""Each sink keeps the public contract, and leaves its destination alone if its process ends."""

import json
import os
import resource
import signal
import stat
import subprocess
import sys
import threading
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from pipekit import Pipeline, StageError
from pipekit.io import (
    read_csv,
    read_excel,
    read_json,
    read_jsonl,
    read_lines,
    read_parquet,
    read_singer,
    read_sql,
    singer_target,
    write_csv,
    write_excel,
    write_json,
    write_jsonl,
    write_lines,
    write_parquet,
    write_singer,
    write_sql,
    write_table,
)
from pipekit.stages import convert
from pipekit.testing import check_sink
from tests.processes import PIPEKIT, pipekit, wait_until

MODES = ["replace", "append"]
NO_RECORD = 5
UNWRITABLE = {"id": object()}
TYPED = [
    {"id": n, "share": n / 4, "ok": n % 2 == 0, "text": [None, "", "a"][n % 3]} for n in range(6)
]


@pytest.mark.parametrize(
    ("write", "read", "name", "refused"),
    [
        (write_csv, read_csv, "a.csv", NO_RECORD),
        (write_csv, read_csv, "a.csv.gz", NO_RECORD),
        (write_json, read_json, "a.json", UNWRITABLE),
        (write_jsonl, read_jsonl, "a.jsonl", UNWRITABLE),
        (write_parquet, read_parquet, "a.parquet", UNWRITABLE),
    ],
)
def test_file_sinks_keep_the_contract(write, read, name, refused):
    check_sink(write, read, name=name, modes=MODES, by="group", refused=refused)


@pytest.mark.parametrize(
    ("write", "read"),
    [(write_json, read_json), (write_parquet, read_parquet)],
)
def test_typed_values_come_back(write, read):
    check_sink(write, read, TYPED)


def test_parquet_keeps_dates_decimals_and_lists():
    records = [
        {"day": date(2024, 1, n), "price": Decimal(n) / 4, "tags": ["a"] * n} for n in range(1, 6)
    ]
    check_sink(write_parquet, read_parquet, records)


def test_write_excel_keeps_the_contract():
    records = [{"group": "ab"[n % 2], "text": f"text {n}"} for n in range(20)]
    options = {"name": "a.xlsx", "modes": ["replace"], "by": "group", "refused": NO_RECORD}
    check_sink(write_excel, read_excel, records, **options)


def test_write_lines_keeps_the_contract():
    texts = ["007", " padded ", 'say "so"', "Ünï 日本 😀"]
    check_sink(write_lines, read_lines, "abcdef", modes=MODES, refused="\ud800", texts=texts)


def test_write_table_keeps_the_contract():
    def read(path):
        return [{"n": word} for word in Path(path).read_text().split() if word.isdigit()]

    records = [{"n": str(n)} for n in range(20)]
    check_sink(write_table, read, records, modes=MODES, texts=["007"])


def test_write_sql_keeps_the_contract(db):
    def table(path):
        return f"t{abs(hash(path))}"

    def write(path, **settings):
        return write_sql(db.url, table(path), key="id", **settings)

    def read(path):
        return read_sql(db.url, f"select * from {table(path)} order by id")

    check_sink(write, read, modes=[*MODES, "upsert"], refused=UNWRITABLE)


def test_write_singer_keeps_the_contract_but_cannot_take_back_what_it_prints(capfd):
    def write(path):
        capfd.readouterr()
        return write_singer("rows")

    def read(path):
        messages = map(json.loads, capfd.readouterr().out.splitlines())
        return [message["record"] for message in messages if message["type"] == "RECORD"]

    undoing = ["failure_keeps_old_output", "commits_with_the_run", "dry_run_writes_nothing"]
    check_sink(write, read, refused=NO_RECORD, skip=undoing)


def test_singer_target_keeps_the_contract_but_commits_by_itself():
    copy = "import sys; open(sys.argv[1], 'wb').write(sys.stdin.buffer.read())"

    def write(path):
        return singer_target([sys.executable, "-S", "-c", copy, path], stream="rows")

    check_sink(write, read_singer, refused=NO_RECORD, skip=["commits_with_the_run"])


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


def test_an_exception_is_shown_and_ends_the_process_with_status_1():
    destination = File("write_csv", "a.csv", "replace")
    before, process = start(destination, "fail")
    assert "no more" in process.communicate()[1]
    assert process.returncode == 1
    assert (destination.contents(), destination.leftovers()) == (before, set())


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
