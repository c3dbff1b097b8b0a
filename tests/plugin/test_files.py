"""What all file sources and sinks share: globs, file types and limits."""

import gzip
import io
import os
import sqlite3
import tarfile
import tracemalloc
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from pipekit import PipelineError, StageError
from pipekit.io import (
    read_csv,
    read_json,
    read_jsonl,
    read_lines,
    read_rejects,
    read_singer,
    write_csv,
    write_json,
    write_jsonl,
    write_lines,
    write_table,
)

SOURCES = [read_csv, read_json, read_jsonl, read_lines, read_rejects, read_singer]
SINKS = [write_csv, write_json, write_jsonl, write_lines, write_table]
TEXT = b"name\nAnn\n"


@pytest.fixture
def folders():
    for name in "ab":
        os.makedirs(f"d/{name}")
        Path(f"d/{name}/s.csv").write_bytes(TEXT)
    os.mkdir("d/empty")
    Path("d/notes.txt").touch()


@contextmanager
def as_an_ordinary_user():
    """Root can read every folder."""
    user = os.geteuid()
    os.chmod(".", 0o755)
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("pattern", ["d/*/s.csv", "d/*/*.csv", "d/**/*.csv"])
def test_a_glob_stops_at_a_folder_that_cannot_be_read(folders, pattern):
    assert read_csv(pattern).run().read == 2
    os.chmod("d/b", 0)
    with as_an_ordinary_user(), pytest.raises(StageError, match="d/b cannot be read: Permission"):
        read_csv(pattern).run()
    os.chmod("d/b", 0o755)


@pytest.mark.parametrize("pattern", ["d/*/s.csv", "d/**/*.csv"])
@pytest.mark.parametrize("link", ["d/c", "d/empty/s.csv"])
def test_a_glob_stops_at_a_dangling_link(folders, pattern, link):
    os.symlink("gone", link)
    with pytest.raises(StageError, match=f"{link} cannot be read"):
        read_csv(pattern).run()
    assert read_csv("d/[ab]/s.csv").run().read == 2


@pytest.mark.parametrize(
    ("data", "hint"), [(b"", "get the file again"), (TEXT, "if it is plain text")]
)
def test_a_gz_file_with_no_gzip_data_wipes_nothing(data, hint):
    Path("in.gz").write_bytes(data)
    Path("out").write_text("old")
    with pytest.raises(StageError, match=hint):
        (read_lines("in.gz") | write_lines("out")).run()
    assert Path("out").read_text() == "old"
    Path("in.gz").write_bytes(gzip.compress(b""))
    assert read_lines("in.gz").run().items == []


def zipped():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", TEXT)
    return data.getvalue()


def tarred():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))
    return data.getvalue()


def database():
    with closing(sqlite3.connect(":memory:")) as link:
        link.execute("create table t (a)")
        return link.serialize()


BINARY = {
    "a.xlsx": (zipped(), "an Excel workbook"),
    "a.xls": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "an Excel workbook"),
    "a.ods": (zipped(), "an OpenDocument spreadsheet"),
    "a.csv.LZ4": (b"\x04\x22\x4d\x18", "LZ4 data"),
    "a.tar.gz": (tarred(), "a tar archive"),
    "a.parquet": (b"PAR1\x15\x04", "a Parquet file"),
    "a.db": (database(), "a SQLite database"),
}


@pytest.mark.parametrize("name", BINARY)
def test_a_file_that_is_not_text_is_called_what_it_is(name):
    data, what = BINARY[name]
    for sink in SINKS:
        with pytest.raises(PipelineError, match=f"is a name for {what}"):
            sink(name).run([{"a": 1}])
    with pytest.raises(PipelineError, match="rejects= writes text"):
        write_csv("o.csv").run([{"a": 1}], rejects=name)
    assert os.listdir() == []
    Path(name).write_bytes(data)
    for source in SOURCES:
        with pytest.raises(StageError, match=f"{name} is {what}"):
            source(name).run()


def test_the_contents_of_a_file_decide_how_it_is_read():
    Path("a.xlsx").write_text("PAR1,PK,ORC\nx,y,1\n")
    assert read_csv("a.xlsx").run().items == [{"PAR1": "x", "PK": "y", "ORC": "1"}]
    Path("a.csv").write_bytes(zipped())
    with pytest.raises(StageError, match="a zip archive"):
        read_csv("a.csv", encoding="latin-1").run()


def memory_to_refuse(source, message):
    tracemalloc.start()
    try:
        with pytest.raises(StageError, match=message):
            source.run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("name", "pack"), [("a.json", bytes), ("a.json.gz", gzip.compress)])
def test_json_past_the_limit_is_refused_without_being_held(monkeypatch, name, pack):
    monkeypatch.setattr("pipekit.io.json.files.MAX_DOCUMENT", limit := 2**24)
    Path(name).write_bytes(pack(b" " * (limit + 1)))
    assert memory_to_refuse(read_json(name), "limit of") < limit / 2


@pytest.mark.parametrize(
    ("rows", "last", "message"),
    [(300_000, "", "limit of"), (200_000, "", "never closed"), (200_000, '"y",2', "text follows")],
)
def test_an_unclosed_quote_is_refused_in_little_more_memory_than_its_text(
    monkeypatch, rows, last, message
):
    monkeypatch.setattr("pipekit.io.csv.rows.MAX_LINE", limit := 2**21)
    Path("a.csv").write_text("a,b\n" + "x,1\n" * 200 + '"x,1\n' + 'text,""\n' * rows + last)
    assert memory_to_refuse(read_csv("a.csv"), f"a.csv:202: .*{message}") < 2 * limit


def test_a_quoted_cell_may_span_many_blocks():
    cell = 'a "quoted" line\n' * 10_000
    records = [{"a": "x", "b": "1"}] * 200 + [{"a": cell, "b": cell}, {"a": "y", "b": "2"}]
    write_csv("a.csv").run(records)
    assert read_csv("a.csv").run().items == records
