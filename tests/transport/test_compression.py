"""Reading text whose name does not tell how it is compressed."""

import gzip
import subprocess
from pathlib import Path

import pytest

from pipekit import StageError
from pipekit.io import read_csv, read_json, read_jsonl, read_lines, read_rejects, read_singer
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
