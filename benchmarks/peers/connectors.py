"""A plain script for each source and sink. Each has its file in the working folder."""

import csv
import json
import subprocess
from itertools import chain


def names_in(records):
    return list(dict.fromkeys(chain.from_iterable(records)))


def flat_rows(records, names):
    for record in records:
        cells = map(record.get, names)
        yield [json.dumps(cell) if isinstance(cell, dict | list) else cell for cell in cells]


def write_lines(path, texts):
    with open(path, "w") as file:
        for text in texts:
            file.write(text + "\n")


def read_lines(path):
    with open(path) as file:
        for line in file:
            yield line.removesuffix("\n")


def write_jsonl(path, items):
    write_lines(path, (json.dumps(item, default=str) for item in items))


def read_jsonl(path):
    with open(path) as file:
        yield from map(json.loads, file)


def write_json(path, items):
    write_lines(path, [json.dumps(list(items))])


def read_json(path):
    with open(path) as file:
        return json.load(file)


def write_csv(path, records):
    names = names_in(records := list(records))
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(chain([names], flat_rows(records, names)))


def read_csv(path):
    with open(path, newline="") as file:
        yield from csv.DictReader(file)


def write_table(path, records):
    names = names_in(records := list(records))
    rows = [names, *([str(cell) for cell in row] for row in flat_rows(records, names))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    write_lines(path, ("  ".join(map(str.ljust, row, widths)) for row in rows))


def write_parquet(path, records):
    import pyarrow.parquet

    names = names_in(records := list(records))
    columns = {name: [record.get(name) for record in records] for name in names}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def frame_in(path):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(path)


def read_parquet(path):
    return frame_in(path).to_pylist()


def write_excel(path, records):
    import xlsxwriter

    names = names_in(records := list(records))
    with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(chain([names], flat_rows(records, names))):
            sheet.write_row(number, 0, row)


def read_excel(path):
    from python_calamine import CalamineWorkbook

    with open(path, "rb") as file:
        names, *rows = CalamineWorkbook.from_filelike(file).get_sheet_by_index(0).to_python()
    return (dict(zip(names, row, strict=True)) for row in rows)


def write_sql(path, records):
    import sqlite3

    names = names_in(records := list(records))
    with sqlite3.connect(path) as link:
        link.execute(f"create table t ({', '.join(names)})")
        places = ", ".join("?" * len(names))
        link.executemany(f"insert into t values ({places})", flat_rows(records, names))
    link.close()


def read_sql(path):
    import sqlite3

    rows = sqlite3.connect(path).execute("select * from t")
    names = [column[0] for column in rows.description]
    return (dict(zip(names, row, strict=True)) for row in rows)


def messages(records):
    kinds = {"id": "integer", "units": "integer", "cost": "number"}
    fields = {
        name: {"type": [kinds.get(name, "string"), "null"]}
        for name in ("id", "shop", "buyer", "units", "cost", "remark")
    }
    schema = {"type": "object", "properties": fields}
    yield {"type": "SCHEMA", "stream": "s", "schema": schema, "key_properties": []}
    yield from ({"type": "RECORD", "stream": "s", "record": record} for record in records)


def write_singer(path, records):
    write_jsonl(path, messages(records))


def records_in(lines):
    return (one["record"] for one in map(json.loads, lines) if one["type"] == "RECORD")


def read_singer(path):
    return records_in(read_lines(path))


def from_tap(path):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as tap:
        yield from records_in(tap.stdout)


def to_target(path, records):
    with open(path, "w") as file, subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=file) as to:
        for message in messages(records):
            to.stdin.write(json.dumps(message).encode() + b"\n")


def write_rejects(path, records):
    facts = {"format": 1, "stage": 1, "error": "it failed", "holds": "record"}
    write_jsonl(path, (facts | {"item": record} for record in records))


def read_rejects(path):
    return (line["item"] for line in read_jsonl(path))


def read_http(path):
    from urllib.request import urlopen

    with urlopen(f"{next(read_lines('url'))}/{path}") as reply:
        return json.load(reply)


def fetch(records):
    import urllib3

    pool, url = urllib3.PoolManager(), next(read_lines("url"))
    return ({**r, "shop": pool.request("GET", f"{url}/shop?n={r['id']}").json()} for r in records)


def newer(path):
    records = [record for record in read_jsonl(path) if record["id"] > -1]
    write_lines("bookmark", [str(max(record["id"] for record in records))])
    return records


def twice(path):
    return chain(read_jsonl(path), read_jsonl(path))


def both(path, records):
    write_jsonl(path, records := list(records))
    write_json("other", records)


def on_stream(path):
    return ({**record, "sum": record["units"] + 1} for record in read_singer(path))


# A source has its text, its input (None for every shape), what writes its file, and its script.
SOURCES = {
    "read_lines": ('read_lines("in")', "texts", write_lines, read_lines),
    "read_csv": ('read_csv("in")', None, write_csv, read_csv),
    "read_json": ('read_json("in")', None, write_json, read_json),
    "read_jsonl": ('read_jsonl("in")', None, write_jsonl, read_jsonl),
    "read_parquet": ('read_parquet("in")', None, write_parquet, read_parquet),
    "read_frame": ("read_frame", "records", write_parquet, read_parquet),
    "read_excel": ('read_excel("in")', "non-Latin", write_excel, read_excel),
    "read_sql": ('read_sql("sqlite:///in", "select * from t")', None, write_sql, read_sql),
    "read_http": ('read_http(env("URL"))', "nested", write_json, read_http),
    "read_rejects": ('read_rejects("in")', "records", write_rejects, read_rejects),
    "read_singer": ('read_singer("in")', "records", write_singer, read_singer),
    "singer_tap": ("""singer_tap("sh -c 'cat in'")""", "records", write_singer, from_tap),
    "on_stream": (
        'read_singer("in") | on_stream("s", derive(sum=units + 1))',
        "records",
        write_singer,
        on_stream,
    ),
    "incremental": ('incremental(read_jsonl("in"), by="id")', "records", write_jsonl, newer),
    "merge": ('merge(read_jsonl("in"), read_jsonl("in"))', "records", write_jsonl, twice),
}
# A sink has its text, its input, its script, and what reads its file back.
SINKS = {
    "write_lines": ('write_lines("out")', "texts", write_lines, read_lines),
    "write_csv": ('write_csv("out")', None, write_csv, read_csv),
    "write_json": ('write_json("out")', None, write_json, read_json),
    "write_jsonl": ('write_jsonl("out")', None, write_jsonl, read_jsonl),
    "write_table": ('write_table("out")', "records", write_table, read_lines),
    "write_parquet": ('write_parquet("out")', None, write_parquet, read_parquet),
    "write_excel": ('write_excel("out.xlsx")', "non-Latin", write_excel, read_excel),
    "write_sql": ('write_sql("sqlite:///out", "t")', None, write_sql, read_sql),
    "write_singer": ('write_singer("s")', "records", write_singer, read_singer),
    "singer_target": (
        """singer_target("sh -c 'cat > out'", stream="s")""",
        "records",
        to_target,
        read_singer,
    ),
    "branch": ('branch(write_jsonl("out"), write_json("other"))', "records", both, read_jsonl),
}


def command(name):
    """Be the script that a command line stands for. Items come and go as JSON Lines."""
    from benchmarks.peers.stages import STAGES

    if name in SINKS:
        SINKS[name][2]("out", read_jsonl("items"))
    elif name in SOURCES:
        write_jsonl("out", SOURCES[name][3]("in"))
    else:
        write_jsonl("out", (fetch if name == "fetch" else STAGES[name][2])(read_jsonl("items")))
