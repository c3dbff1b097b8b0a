"""Write the stored files of the installed pipekit, into a folder named after its version.

Run it once for each release: `python tests/stored/write.py`.
"""

import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import steps

import pipekit
from pipekit import jobs


def dump(database, table):
    with closing(sqlite3.connect(database)) as link:
        return "".join(f"{line}\n" for line in link.iterdump() if table in line.partition("(")[0])


def write_rejects(folder):
    typed = {"id": "x", "day": date(2024, 1, 2), "price": Decimal("4.70"), "raw": b"\0\xff"}
    typed["seen"] = [datetime(2024, 1, 2, 3, tzinfo=UTC), (1, 2)]
    Path("ragged.csv").write_text("id,n\n1,2\n3\n")
    runs = {
        "record": ("convert(id=int)", [typed]),
        "unread_text": ('read_csv("ragged.csv")', None),
        "stage_input": ('explode("n") | convert(n=int)', [{"id": 1, "n": ["1", "x"]}]),
        "partly_used": ("pieces", steps.OLD),
    }
    for name, (text, items) in runs.items():
        steps.parse(text).run(items, rejects=folder / f"rejects_{name}.jsonl", max_rejects=9)


def write_rejects_that_know_their_source(folder):
    """Write one reject with the spellings of its file, and one whose file is then overwritten."""
    Path("sales.csv").write_text(steps.SALES)
    runs = {
        "spellings": 'read_csv("sales.csv") | convert(Price=float, Day=date, Qty=int)',
        "only_copy": 'read_csv("sales.csv") | convert(Qty=int) | write_csv("sales.csv")',
    }
    for name, text in runs.items():
        steps.parse(text).run(rejects=folder / f"rejects_{name}.jsonl", max_rejects=9)


def write_states(folder):
    steps.arrive(steps.OLD)
    for kept_in, state in steps.STATES.items():
        for name in steps.RESUMING | steps.RESUMING_SINCE_0_2:
            steps.resuming(name, kept_in).run(state=state)
    shutil.copy("state.json", folder)
    (folder / "state.sql").write_text(dump("shop.db", "_pipekit_state"))


def write_inbox_states(folder):
    steps.arrive_in_inbox("b.jsonl", steps.OLD)
    for kept_in, state in steps.STATES.items():
        steps.inbox(kept_in).run(state=state)
    shutil.copy("state.json", folder)
    (folder / "state.sql").write_text(dump("shop.db", "_pipekit_state"))


def write_history(folder):
    Path("pipekit.toml").write_text(steps.JOBS)
    for name in ("good", "bad"):
        jobs.run(name)
    (folder / "history.sql").write_text(dump(".pipekit/history.db", "attempts"))


def main():
    folder = Path(__file__).resolve().parent / pipekit.__version__.partition(".dev")[0]
    folder.mkdir()
    os.environ.update(steps.VARIABLES)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        steps.parse(steps.SAVED).save(folder / "saved.pipe")
        steps.parse(steps.SAVED_SINCE_0_2).save(folder / "saved_since_0_2.pipe")
        write_rejects(folder)
        write_rejects_that_know_their_source(folder)
        write_states(folder)
        write_history(folder)
    (folder / "inbox").mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_inbox_states(folder / "inbox")


if __name__ == "__main__":
    main()
