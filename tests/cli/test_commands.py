"""The `pipekit` command, run as a process."""

import contextlib
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from tests.processes import ENVIRONMENT, PIPEKIT, pipekit

STEPS = "def shout(text):\n    return text + '!'\n\ndef boom(text):\n    return 1 / 0\n"


def at_a_terminal(*arguments, typed=b"", env=None):
    ours, theirs = pty.openpty()
    environment = {**ENVIRONMENT, "TERM": "xterm", "NO_COLOR": "", "COLUMNS": "80", **(env or {})}
    process = subprocess.Popen(
        [*PIPEKIT, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    )
    termios.tcsetwinsize(ours, (24, 80))
    os.close(theirs)
    os.write(ours, typed)
    screen = b""
    with contextlib.suppress(OSError):
        while data := os.read(ours, 4096):
            screen += data
    os.close(ours)
    process.wait()
    return screen.decode()


def test_data_goes_to_stdout_and_the_trace_to_stderr():
    done = pipekit("run", "remove_spaces", "-v", "lowercase", stdin="Hello World 123$\n")
    assert (done.returncode, done.stdout) == (0, "helloworld123$\n")
    assert done.stderr == "remove_spaces() ==> HelloWorld123$\nlowercase() ==> helloworld123$\n"


@pytest.mark.parametrize("use", ["steps", "steps.py", "sub/csv.py"])
def test_use_takes_a_module_or_a_file_and_a_saved_pipeline_runs_the_same(use):
    Path("sub").mkdir()
    for path in ("steps.py", "sub/csv.py"):
        Path(path).write_text(STEPS)
    assert pipekit("save", "p.pipe", "strip | shout", "-u", use).returncode == 0
    assert pipekit("run", "-f", "p.pipe", "-u", use, "--value", " a").stdout == "a!\n"


def test_only_the_users_code_gets_a_traceback():
    Path("steps.py").write_text(STEPS)
    done = pipekit("run", "-u", "steps", "strip | boom", stdin="a\n")
    assert done.returncode == 1
    assert done.stderr.count("File ") == 1
    assert "error: stage 2, boom, failed on record 1 (stdin:1)" in done.stderr


def test_an_error_gives_place_cause_and_hint():
    Path("in.csv").write_text('price\n"1,500"\n')
    assert pipekit("run", 'read_csv("in.csv") | convert(price=float)').stderr == (
        "error: stage 2, convert(price=float), failed on record 1 (in.csv:2)\n"
        "  price is '1,500', which has two readings\n"
        '  for 1.500, write convert(price=to_float(decimal=","))\n'
        '  for 1500, write convert(price=to_float(thousands=","))\n'
    )


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["run", "to_int", "--rejects", "bad.jsonl"], 3),
        (["run", "to_int", "--rejects", "bad.jsonl", "--max-rejects", "10%"], 1),
        (["run", 'read_csv("none.csv")'], 1),
        (["run", "to_itn"], 2),
        (["run"], 2),
        (["run", "-f", "none.pipe"], 2),
        (["run", "-u", "none", "strip"], 2),
        (["save", "p.pipe", "truncate"], 2),
        (["stages", "none"], 2),
        (["frobnicate"], 2),
        (["--version"], 0),
        (["--help"], 0),
    ],
)
def test_exit_status(arguments, status):
    done = pipekit(*arguments, stdin="1\n2\nx\n")
    assert done.returncode == status
    assert "Traceback" not in done.stderr
    assert not Path("p.pipe").exists()


def test_a_closed_pipe_ends_quietly():
    script = "yes | pipekit run uppercase | head -n 1; exit ${PIPESTATUS[1]}"
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=ENVIRONMENT)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Y\n", "")


def test_lines_from_a_live_pipe_are_answered_as_they_come():
    with subprocess.Popen(
        [*PIPEKIT, "run", "uppercase"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        for word in (b"a\n", b"b\n", b"c\n", b"d\n"):
            process.stdin.write(word)
            assert process.stdout.readline() == word.upper()


def test_a_terminal_is_told_that_input_is_expected_and_gets_colour_unless_refused():
    screen = at_a_terminal("run", "-v", "uppercase", typed=b"a\n\x04")
    assert "input is expected" in screen
    assert "\x1b[36muppercase()\x1b[0m ==> A" in screen
    plain = at_a_terminal("run", "-v", "--value", "\x1b[2J", "strip", env={"NO_COLOR": "1"})
    assert "\x1b" not in plain


def test_a_table_fits_a_terminal_and_cuts_no_number():
    Path("in.csv").write_text(f"price,note,a,b\n4.5,{'x' * 99},1234567890123,1\n120.25,y,1,2\n")
    screen = at_a_terminal("run", 'read_csv("in.csv") | write_table', env={"COLUMNS": "35"})
    assert screen.splitlines()[-3:] == [
        "  4.5   xxxxxxxxxxx…  1234567890123",
        "120.25  y                         1",
        "1 more: b",
    ]


def test_a_long_run_shows_progress_at_a_terminal():
    Path("steps.py").write_text("import time\ndef slow(line): time.sleep(0.02); return line")
    Path("in.txt").write_text("x\n" * 100)
    assert " records" in at_a_terminal(
        "run", "-u", "steps", 'read_lines("in.txt") | slow | write_lines("o")'
    )


def test_stats_charge_the_time_to_the_slow_stage():
    Path("steps.py").write_text("import time\ndef slow(line): time.sleep(0.3); return line")
    table = pipekit("run", "--stats", "-u", "steps", "slow | sort | strip", stdin="a\nb\n").stderr
    assert max(table.splitlines(), key=lambda line: line.count("█")).split()[:3] == [
        "slow",
        "2",
        "2",
    ]


def test_explain_opens_nothing_and_escapes_text():
    text = 'read_csv(env("UNSET")) | where(a == "<b>") | write_csv("out/x.csv")'
    assert "2. filter " in pipekit("explain", text).stdout
    assert "#34;#60;b#62;#34;" in pipekit("explain", "--mermaid", text).stdout
    assert "def loop(given, observer):" in pipekit("explain", "--code", text).stdout
    assert os.listdir() == []


def test_stages_lists_and_shows():
    assert "Keep the first `n` characters." in pipekit("stages").stdout
    assert pipekit("stages", "truncate").stdout.startswith("truncate(n)  [map]")


def test_a_job_on_files_needs_no_call_that_only_unix_has():
    code = """if True:
        import os, signal, sys, filelock, msgspec, sqlite3, tempfile, uuid
        sys.platform, sys.modules["fcntl"] = "win32", None
        del os.chown, os.fork, os.killpg, signal.SIGHUP, signal.SIGKILL
        from pipekit.cli import main
        job = 'incremental(read_csv, by="n") | convert(n=int) | sort("n")'
        sink = 'write_csv("out", mode="append")'
        sys.exit(main(["run", job, sink, "--rejects", "bad", "--state", "state"]))
    """
    for cells in ("n\n2\n1\n", "n\n2\n3\n"):
        subprocess.run([sys.executable, "-c", code], input=cells, text=True, check=True)
    assert Path("out").read_text() == "n\n1\n2\n3\n"


def test_a_data_error_of_the_users_own_comes_with_no_traceback():
    Path("own.py").write_text(
        "from pipekit import DataError\ndef refuse(text):\n    raise DataError('it is too short')"
    )
    result = pipekit("run", "--use", "own.py", "refuse", stdin="a\n")
    assert "it is too short" in result.stderr
    assert "Traceback" not in result.stderr
