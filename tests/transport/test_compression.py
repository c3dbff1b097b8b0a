"""Compressed files and zip archives."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

import pipekit.io
from pipekit import PipelineError, StageError
from pipekit.io import (
    read_csv,
    read_json,
    read_jsonl,
    read_lines,
    read_rejects,
    read_singer,
    write_csv,
    write_lines,
)
from pipekit.stages import convert, parallel
from tests.processes import PIPEKIT

SINGER = b"""{"type": "SCHEMA", "stream": "s", "schema": {"properties": {}}}
{"type": "RECORD", "stream": "s", "record": {"a": "x"}}
"""
SAMPLES = [
    (read_csv, b"a\nx\n", {"a": "x"}),
    (read_json, b'[{"a": "x"}]', {"a": "x"}),
    (read_jsonl, b'{"a": "x"}\n', {"a": "x"}),
    (read_lines, b"x\n", "x"),
    (read_singer, SINGER, {"a": "x"}),
]
REJECTS = (read_rejects, b'{"format": 1, "holds": "record", "item": "x"}\n', "x")


@pytest.mark.parametrize(("read", "text", "item"), SAMPLES)
def test_gzip_from_a_url_is_read_as_the_error_says(serve, read, text, item):
    url = serve(lambda request: (200, {}, gzip.compress(text))).url + "/export"
    with pytest.raises(StageError, match='compression="gzip"'):
        read(url).run()
    assert read(url, compression="gzip").run().items == [item]


@pytest.mark.parametrize(("read", "text", "item"), SAMPLES)
def test_plain_text_from_a_gz_url_is_read_as_the_error_says(serve, read, text, item):
    url = serve(lambda request: (200, {}, text)).url + "/export.gz"
    with pytest.raises(StageError, match='compression="none"'):
        read(url).run()
    assert read(url, compression="none").run().items == [item]


@pytest.mark.parametrize(("read", "text", "item"), [*SAMPLES, REJECTS])
def test_a_file_is_unpacked_whatever_its_name(read, text, item):
    Path("data").write_bytes(gzip.compress(text))
    assert read("data", compression="gzip").run().items == [item]


def test_a_pipe_is_unpacked():
    command = [*PIPEKIT, "run", 'read_lines(compression="gzip")']
    assert subprocess.check_output(command, input=gzip.compress(b"x\n")) == b"x\n"


@pytest.mark.parametrize("compression", ["gzip", "none"])
def test_a_servers_content_encoding_holds_whatever_the_setting(serve, compression):
    url = serve(lambda request: (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x\n"))).url
    assert read_lines(url, compression=compression).run().items == ["x"]


def test_gzip_within_gzip_is_called_so():
    Path("a.gz").write_bytes(gzip.compress(gzip.compress(b"x\n")))
    with pytest.raises(StageError, match="compressed twice"):
        read_lines("a.gz").run()


def test_the_file_is_unpacked_too_when_it_is_read_again_for_its_spelling():
    Path("data").write_bytes(gzip.compress(b"a;n\n" + b"x;1,500\n" * 5_000 + b"x;4,70\n"))
    records = (read_csv("data", compression="gzip") | convert(n=float)).run().items
    assert records[0]["n"] == 1.5


def test_a_file_is_unpacked_when_it_is_cut_into_pieces(monkeypatch):
    monkeypatch.setattr("pipekit.io.csv.pieces.LEAST_BYTES", 1)
    Path("data").write_bytes(gzip.compress(b"a,n\n" + b"x,1\n" * 5_000))
    job = read_csv("data", compression="gzip") | convert(n=int)
    assert parallel(job, workers=2, executor="threads").run().items == [{"a": "x", "n": 1}] * 5_000


ENDINGS = ["gz", "bz2", "xz", "zst"]


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize(("ending", "library"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_other_programs_can_unpack_what_is_written(ending, library):
    write_csv(f"a.tsv.{ending}").run([{"a": 1, "b": 2}])
    assert library.decompress(Path(f"a.tsv.{ending}").read_bytes()).split() == b"a b 1 2".split()


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_compressed_file_is_appended_to_and_its_header_can_grow(ending):
    path = f"a.csv.{ending}"
    write_csv(path).run([{"a": 1}] * 3_000 + [{"a": 2, "b": 3}])
    write_csv(path, mode="append").run([{"a": 4, "b": 5}])
    assert read_csv(path).run().items[-2:] == [{"a": "2", "b": "3"}, {"a": "4", "b": "5"}]


@pytest.mark.parametrize("ending", [*ENDINGS, "zip"])
def test_a_file_that_is_cut_anywhere_is_an_error(ending):
    path = Path(f"a.{ending}")
    if ending == "zip":
        path.write_bytes(zipped({"a.txt": "one\ntwo\n"}))
    else:
        write_lines(path).run(["one", "two"])
    whole = path.read_bytes()
    assert read_lines(path).run().items == ["one", "two"]
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(StageError, match="cut short"):
            read_lines(path).run()


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_damaged_second_stream_is_an_error(ending):
    path = Path(f"a.{ending}")
    write_lines(path).run(["one"])
    whole = path.read_bytes()
    path.write_bytes(whole * 2)
    assert read_lines(path).run().items == ["one", "one"]
    path.write_bytes(whole + whole[:8] + bytes(8) + whole[16:])
    with pytest.raises(StageError, match="damaged"):
        read_lines(path).run()


def test_the_size_limits_hold_after_unpacking(monkeypatch):
    monkeypatch.setattr("pipekit.transport.input.MAX_LINE", 50_000)
    monkeypatch.setattr("pipekit.io.json.files.MAX_DOCUMENT", 50_000)
    Path("a.zip").write_bytes(zipped({"a": "1" * 200_000}))
    Path("a.bz2").write_bytes(bz2.compress(b"1" * 200_000))
    for path in ("a.zip", "a.bz2"):
        for read in (read_lines, read_json):
            with pytest.raises(StageError, match="the limit of"):
                read(path).run()


def test_the_one_member_of_an_archive_is_read_without_what_macos_adds():
    Path("a.zip").write_bytes(zipped({"d/": "", "d/a.csv": "n\n1\n", "__MACOSX/d/._a.csv": "x"}))
    assert read_csv("a.zip").run().items == [{"n": "1"}]


def test_each_member_that_matches_is_a_file_of_its_own(serve):
    data = zipped({"d/b.csv": "n\n2.5\n", "a.csv": "n\n1\n", "README": "x"})
    Path("a.zip").write_bytes(data)
    with pytest.raises(StageError, match="(?s)has 3 members.*member="):
        read_csv("a.zip").run()
    with pytest.raises(StageError, match="no member of a.zip matches"):
        read_csv("a.zip", member="*.tsv").run()
    assert read_csv("a.zip", member="b.csv").run().items == [{"n": "2.5"}]
    for path in ("a.zip", serve(lambda request: (200, {}, data)).url + "/a.zip"):
        job = read_csv(path, member="*.csv", file_field="file") | convert(n=float)
        assert job.run().items == [
            {"n": 1, "file": f"{path}/a.csv"},
            {"n": 2.5, "file": f"{path}/d/b.csv"},
        ]


def test_an_archive_is_read_from_a_pipe():
    command = [*PIPEKIT, "run", 'read_lines(compression="zip")']
    assert subprocess.check_output(command, input=zipped({"a": "x\n"})) == b"x\n"


def test_an_archive_is_not_written():
    with pytest.raises(PipelineError, match="is a name for a zip archive"):
        write_csv("a.csv.zip").run([{"a": 1}])


def test_a_key_does_not_choose_the_compression():
    write_lines("a.{k}", by="k").run([{"k": ending} for ending in [*ENDINGS, "zip"]])
    assert all(Path(name).read_text().startswith("{") for name in os.listdir())


@pytest.mark.parametrize(("format", "name"), [("excel", "a.xlsx"), ("parquet", "a.parquet")])
def test_a_format_that_is_not_text_is_unpacked_if_it_is_packed(format, name):
    if format == "parquet":
        pytest.importorskip("pyarrow")
    read, write = (getattr(pipekit.io, f"{verb}_{format}") for verb in ("read", "write"))
    write(name).run([{"a": 1}])
    data = Path(name).read_bytes()
    files = {"a.gz": gzip.compress(data), "a.zip": zipped({name: data}), "plain.gz": data}
    for path, content in files.items():
        Path(path).write_bytes(content)
        assert read(path).run().items == [{"a": 1}]
    assert read("a.zip", member=name).run().items == [{"a": 1}]
