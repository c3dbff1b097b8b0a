"""Files from URLs, POST, and a request for each record."""

import gzip
import json
from pathlib import Path

import pytest

from pipekit import Pipeline, PipelineError, StageError, env
from pipekit.io import fetch, read_csv, read_http
from pipekit.stages import parallel, throttle
from tests.io.http.reads import ALL, by_offset, offered, read, refusal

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


def graphql(request):
    start = int(request.body["variables"].get("after") or 0)
    info = {"endCursor": str(start + 10), "hasNextPage": start < 15}
    return {"data": {"items": {"nodes": ALL[start : start + 10], "pageInfo": info}}}


def test_graphql_pages_as_its_error_says(serve):
    server, body = (
        serve(graphql),
        {"query": "query($n: Int, $after: String) { items }", "variables": {"n": 10}},
    )
    paging = offered(refusal(server.url, "data.items.nodes", json=body))
    assert paging == {"cursor": "data.items.pageInfo.endCursor", "param": "variables.after"}
    assert read(server.url, "data.items.nodes", json=body, paging=paging) == ALL
    last = server.requests[-1]
    assert (last.command, last.headers["Content-Type"], last.query) == (
        "POST",
        "application/json",
        {},
    )
    assert (last.body["variables"], body["variables"]) == ({"n": 10, "after": "20"}, {"n": 10})


@pytest.mark.parametrize(
    ("paging", "start_of"),
    [
        ({"offset": "from"}, lambda request: request.body.get("from", 0) + 0),
        ({"offset": "?from"}, lambda request: int(request.query.get("from", 0))),
        ({"page": "page.number", "start": 0}, lambda request: request.body["page"]["number"] * 10),
        (
            {"cursor": "data.-1.sort", "param": "after"},
            lambda request: request.body.get("after", [-1])[0] + 1,
        ),
    ],
)
def test_paging_parameters_go_into_the_body_with_their_types(serve, paging, start_of):
    rows = [{"id": n, "sort": [n]} for n in range(25)]
    server = serve(lambda request: {"data": rows[start_of(request) :][:10]})
    assert read(server.url, json={"q": "tea"}, paging=paging) == rows


def test_a_body_goes_to_no_other_origin_and_its_secrets_are_hidden(serve):
    other = serve(lambda request: [])
    server = serve(lambda request: (307, {"Location": other.url}, b""))
    with pytest.raises(StageError, match="leads on") as caught:
        read_http(server.url, json={"api_key": "s3cr3tvalue"}).run()
    assert (other.requests, "s3cr3tvalue" in str(caught.value)) == ([], False)


def users(request):
    if "gone" in request.path:
        return 404, {}, b"no such user"
    if "orders" not in request.path:
        return {"path": request.path}
    return (
        {"data": [2]} if request.query else (200, {"Link": '<?page=2>; rel="next"'}, {"data": [1]})
    )


@pytest.mark.parametrize(
    "around", [lambda one: one, lambda one: throttle(10_000) | parallel(one, 4, "threads")]
)
def test_fetch_pages_and_a_404_is_the_records_failure(serve, around):
    server = serve(users)
    orders = around(fetch(server.url + "/users/{id}/orders", into="orders", root="data"))
    report = orders.run([{"id": 1}, {"id": "gone"}, {"id": 3}], rejects="bad")
    assert report.items == [{"id": 1, "orders": [1, 2]}, {"id": 3, "orders": [1, 2]}]
    assert (len(server.requests), json.loads(Path("bad").read_text())["item"]) == (
        5,
        {"id": "gone"},
    )


def test_a_value_changes_neither_the_host_nor_the_structure(serve):
    user = fetch(serve(users).url + "/users/{id}?q={id}", into="user")
    assert user({"id": "a/../b?c#d"})["user"] == {
        "path": "/users/a%2F..%2Fb%3Fc%23d?q=a%2F..%2Fb%3Fc%23d"
    }
    for value in ("..", "", None, [1]):
        with pytest.raises(StageError, match="cannot go in the URL"):
            user.run([{"id": value}])
    for template in ("http://{host}/a", "http://127.0.0.1{rest}"):
        with pytest.raises(PipelineError, match="in the host"):
            fetch(template, into="x")
    with pytest.raises(PipelineError, match="not trusted"):
        Pipeline.parse('fetch("http://127.0.0.1/{id}", into="x")')


@pytest.mark.parametrize("status", [401, 503])
def test_an_outage_stops_the_run_despite_rejects(serve, status):
    server = serve(lambda request: (status, {}, b"no"))
    with pytest.raises(StageError, match=f"record 1\n.*{status}"):
        fetch(server.url + "/{id}", into="x", retries=1).run(
            [{"id": 1}, {"id": 2}], rejects="bad", max_rejects=9
        )


def test_a_cursor_that_equals_the_limit_is_no_echo(serve):
    server = serve(by_offset(lambda rows, start: {"next_cursor": start}, param="cursor"))
    assert offered(refusal(server.url, params={"limit": 10}))["param"] == "cursor"


@pytest.mark.parametrize(
    "page", [b"\xef\xbb\xbf<html>\n<p>", b"<!-- a -->\n<html>", b"<?xml ?>\n<a>"]
)
def test_a_page_of_markup_is_no_csv(serve, page):
    with pytest.raises(StageError, match="HTML page"):
        read_csv(serve(lambda request: page).url).run()


@pytest.mark.parametrize("value", [None, "", float("nan")])
def test_a_blank_filter_is_not_sent(serve, value):
    with pytest.raises(StageError, match="not blank"):
        fetch(serve(users).url + "/users?id={id}", into="user").run([{"id": value}])


def test_a_body_may_start_from_a_cursor(serve):
    def reply(request):
        start = int(request.body["cursor"])
        following = str(start + 10) if start < 20 else None
        return {"data": ALL[start : start + 10], "total": len(ALL), "next_cursor": following}

    paging = {"cursor": "next_cursor"}
    assert read(serve(reply).url, json={"cursor": "10"}, paging=paging) == ALL[10:]
