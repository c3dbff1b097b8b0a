"""Try a copy of pipekit that lacks one folder of connectors, and write what is seen to a file.

python without_a_folder.py FOLDER URL NAME...
"""

import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

from pipekit import Pipeline, PipelineError, available, io, stage
from pipekit.cli import main
from pipekit.stages import convert

RECORDS = [{"id": "1"}]


@stage(kind="source")
def records():
    return RECORDS


def round_trip(write, read, path):
    write(path).run(RECORDS)
    return read(path).run().items


def lines(url):
    return list(map(json.loads, round_trip(io.write_lines, io.read_lines, "lines.txt")))


def rejects(url):
    convert(id=lambda text: 1 / 0).run(RECORDS, rejects="bad.jsonl", max_rejects=9)
    return io.read_rejects("bad.jsonl").run().items


def singer(url):
    with open("tap.singer", "w") as file, redirect_stdout(file):
        io.write_singer("ids").run(RECORDS)
    return io.read_singer("tap.singer").run().items


def sql(url):
    io.write_sql("sqlite:///shop.db", "ids").run(RECORDS)
    return io.read_sql("sqlite:///shop.db", "select * from ids").run().items


def table(url):
    io.write_table("table.txt").run(RECORDS)
    name, _, cell = Path("table.txt").read_text().split()
    return [{name: cell}]


JOBS = {
    "bookmarks": lambda url: io.incremental(records, "id").run(state="state.json").items,
    "csv": lambda url: round_trip(io.write_csv, io.read_csv, "ids.csv"),
    "excel": lambda url: round_trip(io.write_excel, io.read_excel, "ids.xlsx"),
    "frames": lambda url: io.read_frame(Pipeline([]).run(RECORDS).to_arrow()).run().items,
    "http": lambda url: io.read_http(url, paging=None).run().items,
    "json": lambda url: round_trip(io.write_jsonl, io.read_jsonl, "ids.jsonl"),
    "lines": lines,
    "parquet": lambda url: round_trip(io.write_parquet, io.read_parquet, "ids.parquet"),
    "rejects": rejects,
    "singer": singer,
    "sql": sql,
    "table": table,
}


def errors_of(name):
    """Yield the error of each way to ask for a missing connector."""
    try:
        exec(f"from pipekit.io import {name}")
    except ImportError as error:
        yield str(error)
    try:
        Pipeline.parse(name, trusted=True)
    except PipelineError as error:
        yield str(error)
    with redirect_stderr(StringIO()) as said:
        assert main(["run", name]) == 2
    yield said.getvalue()


def try_all(folder, url, *missing):
    with redirect_stdout(StringIO()) as listing:
        assert main(["stages"]) == 0
    listed = {line.split()[0] for line in listing.getvalue().splitlines()}
    names = sorted({*io.__all__, *missing})
    offered = available()
    seen = {
        "worked": [name for name, job in JOBS.items() if name != folder and job(url) == RECORDS],
        "exported": io.__all__,
        "available": [name for name in names if name in offered],
        "listed": [name for name in names if name in listed],
        "errors": [error for name in missing for error in errors_of(name)],
    }
    Path("seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    try_all(*sys.argv[1:])
