"""Paging parameters and cursors in a request's body or its query."""

import pytest

from pipekit import StageError
from pipekit.io import read_http
from tests.io.http.reads import ALL, by_offset, offered, read, refusal


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr("pipekit.transport.http.client.backoff", lambda *arguments: 0)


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


def test_a_cursor_that_equals_the_limit_is_no_echo(serve):
    server = serve(by_offset(lambda rows, start: {"next_cursor": start}, param="cursor"))
    assert offered(refusal(server.url, params={"limit": 10}))["param"] == "cursor"


def test_a_body_may_start_from_a_cursor(serve):
    def reply(request):
        start = int(request.body["cursor"])
        following = str(start + 10) if start < 20 else None
        return {"data": ALL[start : start + 10], "total": len(ALL), "next_cursor": following}

    paging = {"cursor": "next_cursor"}
    assert read(serve(reply).url, json={"cursor": "10"}, paging=paging) == ALL[10:]
