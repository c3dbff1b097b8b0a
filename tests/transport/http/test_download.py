"""Files that are read from URLs."""

import gzip
from pathlib import Path

import pytest

from pipekit import Pipeline, PipelineError, StageError, env
from pipekit.io import read_csv

CSV = b"n,text\n" + b"".join(b"%d,row\n" % n for n in range(20_000))


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr("pipekit.transport.http.client.backoff", lambda *arguments: 0)


@pytest.mark.parametrize("kind", ["csv", "json", "jsonl", "lines", "parquet", "excel"])
def test_every_reader_takes_a_url(serve, kind):
    name = "a.xlsx" if kind == "excel" else f"a.{kind}"
    Pipeline.parse(f'write_{kind}("{name}")', trusted=True).run([{"name": "Ann"}])
    server = serve(lambda request: Path(name).read_bytes())
    here, there = (
        Pipeline.parse(f'read_{kind}("{one}")', trusted=True)
        for one in (name, f"{server.url}/{name}?v=1")
    )
    assert here.run().items == there.run().items != []


@pytest.mark.parametrize(
    ("name", "headers"),
    [("a.gz", {}), ("a", {"Content-Encoding": "gzip"}), ("a.gz", {"Content-Encoding": "gzip"})],
)
def test_gzip_is_unpacked_once_and_must_be_whole(serve, name, headers):
    replies = [gzip.compress(CSV)[:-99], gzip.compress(CSV)]
    source = read_csv(f"{serve(lambda request: (200, headers, replies.pop())).url}/{name}")
    assert source.run().read == 20_000
    with pytest.raises(StageError, match="cut short"):
        source.run()


def unframed(request, data):
    request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + data)
    return ...


@pytest.mark.parametrize("is_framed", [True, False])
def test_a_download_that_breaks_off_is_never_a_whole_file(serve, is_framed):
    def source(*bodies):
        def answer(request):
            body = bodies[min(len(server.requests), len(bodies)) - 1]
            return (
                (200, {"Content-Length": len(CSV)}, body) if is_framed else unframed(request, body)
            )

        server = serve(answer)
        return read_csv(server.url)

    lines = CSV.splitlines(keepends=True)
    cuts = [b"".join(lines[: 1_000 * n]) for n in range(1, 10)]
    assert source(cuts[5], cuts[1], CSV).run().read == 20_000
    with pytest.raises(StageError, match="gave up"):
        source(*cuts).run()
    with pytest.raises(StageError, match="has changed"):
        source(cuts[0], CSV.replace(b"row", b"new")).run()


def test_a_url_has_retries_and_keeps_its_secrets(serve, monkeypatch):
    replies = [(404, {}, b"no"), b"<!DOCTYPE html>", b"a,b\n1\n", (503, {}, b"")]
    url = (
        serve(lambda request: replies.pop()).url.replace("//", "//ann:hunter22@")
        + "/a.csv?token=s3cr3tvalue"
    )
    monkeypatch.setenv("URL", url)
    for source, message in [(url, "a.csv:2"), (env("URL"), "HTML page"), (url, "404")]:
        with pytest.raises(StageError, match=message) as caught:
            read_csv(source).run()
        assert not {"hunter22", "s3cr3tvalue"} & set(
            str(caught.value).replace("=", " ").replace(":", " ").replace("@", " ").split()
        )
    with pytest.raises(PipelineError, match="only be read"):
        Pipeline.parse(f'write_csv("{url}")', trusted=True)


@pytest.mark.parametrize(
    "page", [b"\xef\xbb\xbf<html>\n<p>", b"<!-- a -->\n<html>", b"<?xml ?>\n<a>"]
)
def test_a_page_of_markup_is_no_csv(serve, page):
    with pytest.raises(StageError, match="HTML page"):
        read_csv(serve(lambda request: page).url).run()
