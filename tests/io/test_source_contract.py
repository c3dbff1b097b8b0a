"""Each source keeps the public contract."""

import json
import sys
from pathlib import Path

import pyarrow
import pytest

from pipekit.io import (
    incremental,
    read_csv,
    read_excel,
    read_frame,
    read_http,
    read_json,
    read_jsonl,
    read_lines,
    read_parquet,
    read_rejects,
    read_singer,
    read_sql,
    singer_tap,
    write_csv,
    write_excel,
    write_json,
    write_jsonl,
    write_parquet,
    write_sql,
)
from pipekit.stages import convert
from pipekit.testing import check_file_source, check_source

RECORDS = [{"id": f"n{number:03}", "city": "São Paulo"} for number in range(300)]
MESSAGES = [
    {"type": "SCHEMA", "stream": "rows", "schema": {"properties": {}}},
    *({"type": "RECORD", "stream": "rows", "record": record} for record in RECORDS),
]
SINGER = "".join(json.dumps(message) + "\n" for message in MESSAGES)


@pytest.mark.parametrize(
    ("read", "write", "name", "first_line"),
    [
        (read_csv, write_csv, "a.csv", 2),
        (read_json, write_json, "a.json", None),
        (read_jsonl, write_jsonl, "a.jsonl", 1),
        (read_parquet, write_parquet, "a.parquet", 1),
        (read_excel, write_excel, "a.xlsx", None),
    ],
)
def test_file_sources_keep_the_contract(read, write, name, first_line):
    write(name).run(RECORDS)
    content = Path(name).read_bytes()
    check_file_source(read, content, RECORDS, name=name, first_line=first_line)


def test_read_lines_keeps_the_contract():
    check_file_source(read_lines, "a\n\n b\r\n", ["a", "", " b"], first_line=1)


def test_read_singer_keeps_the_contract():
    check_file_source(read_singer, SINGER, RECORDS, first_line=2)


def test_read_rejects_keeps_the_contract():
    convert(id=int).run(RECORDS, rejects="bad.jsonl", max_rejects=1.0)
    check_file_source(read_rejects, Path("bad.jsonl").read_bytes(), RECORDS)


def test_singer_tap_keeps_the_contract():
    Path("messages").write_text(SINGER)
    tap = singer_tap([sys.executable, "-S", "-c", "print(open('messages').read(), end='')"])
    check_source(tap, RECORDS, missing=singer_tap("./no-such-tap"))


def test_read_sql_keeps_the_contract(db):
    write_sql(db.url, "t").run(RECORDS)
    source = read_sql(db.url, "select * from t order by id")
    check_source(source, RECORDS, missing=read_sql(db.url, "select * from other"))


def test_read_frame_keeps_the_contract():
    check_source(read_frame(pyarrow.Table.from_pylist(RECORDS)), RECORDS)


def test_read_http_keeps_the_contract(serve):
    server = serve(lambda request: RECORDS if request.path == "/rows" else (404, {}, b""))
    source = read_http(f"{server.url}/rows", paging=None)
    check_source(source, RECORDS, missing=read_http(f"{server.url}/other"))


def test_incremental_keeps_the_contract_but_must_be_read_to_its_end():
    records = [{"id": number} for number in range(5)]
    write_jsonl("a.jsonl").run(records)
    source = incremental(read_jsonl("a.jsonl"), by="id")
    missing = incremental(read_jsonl("other.jsonl"), by="id")
    check_source(source, records, missing=missing, position="a.jsonl:1", skip=["stops_early"])
