"""Retries, redirects, proxies and credentials."""

import base64
import gzip
import socket
import threading
import time

import pytest

from pipekit import PipelineError, StageError, env
from pipekit.io import read_http

ALL = [{"id": n} for n in range(8)]


@pytest.fixture(autouse=True)
def _no_backoff(monkeypatch):
    monkeypatch.setattr("pipekit.transport.http.client.backoff", lambda *arguments: 0)


def test_it_retries_and_waits_as_long_as_it_is_told(serve):
    replies = [..., (200, {"Content-Length": 99}, b"[1,"), (429, {"Retry-After": "1"}, b""), ALL]
    times = []
    server = serve(lambda request: times.append(time.monotonic()) or replies.pop(0))
    assert read_http(server.url).run().items == ALL
    assert times[3] - times[2] >= 1


@pytest.mark.parametrize("answer", [lambda r: (503, {}, b""), lambda r: time.sleep(2)])
def test_it_gives_up(serve, answer):
    with pytest.raises(StageError, match="gave up after 2 attempts"):
        read_http(serve(answer).url, retries=1, timeout=0.3).run()


def test_a_reply_is_limited_after_decompression(serve):
    bomb = gzip.compress(b" " * 2**20) * 300
    with pytest.raises(StageError, match="limit of 256 MiB"):
        read_http(serve(lambda r: (200, {"Content-Encoding": "gzip"}, bomb)).url).run()


@pytest.mark.parametrize(
    "way", [lambda url: (302, {"Location": url}, b""), lambda url: {"data": [], "next": url}]
)
def test_credentials_never_go_to_another_origin(serve, way):
    other = serve(lambda request: {"data": ALL})
    home = serve(lambda request: way(other.url))
    url = home.url.replace("//", "//ann:secret@")
    assert read_http(url, "data", {"api_key": "k"}, {"X-Key": "k"}).run().items == ALL
    [ours], [theirs] = home.requests, other.requests
    assert (ours.headers["X-Key"], ours.headers["Authorization"][:5]) == ("k", "Basic")
    assert (theirs.headers["X-Key"], theirs.headers["Authorization"], theirs.query) == (
        None,
        None,
        {},
    )


def test_a_token_that_the_server_echoes_stays_out_of_the_error(serve, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-token")
    server = serve(lambda request: (401, {}, request.headers["Authorization"]))
    with pytest.raises(StageError, match="401.*Bearer env") as caught:
        read_http(server.url, token=env("TOKEN")).run()
    assert "s3cret" not in f"{caught.value}{caught.value.cause}"
    with pytest.raises(PipelineError, match="env"):
        read_http(server.url, headers={"X-Api-Key": "abc"}).save("a.pipe")


def test_the_proxy_variables_work(serve, monkeypatch):
    target, proxy = serve(lambda request: ["direct"]), serve(lambda request: [request.path])
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert read_http(f"{target.url}/a").run().items == [f"{target.url}/a"]
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert read_http(target.url).run().items == ["direct"]


@pytest.mark.parametrize(("written", "sent"), [("ann:p%C3%A4€", "ann:pä€"), (":token", ":token")])
def test_the_login_in_a_url_is_sent_in_utf8(serve, written, sent):
    server = serve(lambda request: [request.headers["Authorization"]])
    [header] = read_http(server.url.replace("://", f"://{written}@")).run().items
    assert base64.b64decode(header.removeprefix("Basic ")).decode() == sent


@pytest.mark.parametrize(
    ("status", "header", "form"), [(302, "Location", "{}"), (200, "Link", "<{}>; rel=next")]
)
def test_a_url_in_a_header_keeps_its_bytes(serve, status, header, form):
    on_the_wire = form.format("/?q=café").encode().decode("latin-1")
    server = serve(lambda r: [r.query["q"]] if r.query else (status, {header: on_the_wire}, []))
    assert read_http(server.url).run().items == ["café"]


def test_ten_redirects_are_followed(serve):
    def answer(request):
        hops = int(request.query.get("hops", 0))
        return [hops] if hops == 10 else (302, {"Location": f"/?hops={hops + 1}"}, b"")

    assert read_http(serve(answer).url).run().items == [10]


@pytest.mark.usefixtures("serve")
def test_a_hang_up_during_the_tls_handshake_is_tried_again():
    def hang_up(listener):
        for _ in range(2):
            with listener.accept()[0] as caller:
                caller.recv(2**16)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=hang_up, args=[listener], daemon=True).start()
        with pytest.raises(StageError, match="gave up after 2 attempts"):
            read_http(f"https://127.0.0.1:{listener.getsockname()[1]}", retries=1).run()


def test_a_wait_that_is_too_long_is_reported_as_it_was_asked(serve):
    server = serve(lambda request: (429, {"Retry-After": "86400"}, b""))
    with pytest.raises(StageError, match="86400 s"):
        read_http(server.url).run()
