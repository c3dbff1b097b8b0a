"""Where next links and redirects lead."""

import re
from urllib.parse import urlsplit

import pytest

from pipekit import StageError, env
from pipekit.io import read_http
from tests.io.http.reads import ALL, TEN, by_offset, offered, read, refusal


@pytest.mark.parametrize("paging", ["auto", {"next": "_links.next"}])
@pytest.mark.parametrize(
    ("path", "link"),
    [
        ("/wiki/rest/api/content", "/rest/api/content"),
        ("/wiki/api/v2/pages", "/wiki/api/v2/pages"),
        ("/wiki/wikis", "/wikis"),
        ("/rest/api/content", "/rest/api/content"),  # behind a proxy that adds /wiki
    ],
)
def test_a_link_is_read_from_the_base_beside_it(serve, path, link, paging):
    def links(rows, start):
        return {"_links": {"base": f"{server.url}/wiki", "next": start and f"{link}?at={start}"}}

    server = serve(by_offset(links, param="at"))
    assert read_http(server.url + path, "data", paging=paging).run().items == ALL
    assert {urlsplit(request.path).path for request in server.requests} == {path}


@pytest.fixture
def two_origins(serve):
    """An API whose links name its second address. Without the token, it has no records."""

    def answer(request):
        if not request.headers["Authorization"]:
            return []
        start = int(request.query.get("offset", 0))
        link = {"Link": f"<{other.url}/list?offset={start + 10}>; rel=next"}
        return 200, link if start < 15 else {}, ALL[start : start + 10]

    home = serve(answer)
    other = serve(answer)
    return home, other


def test_an_empty_page_that_got_no_credentials_is_an_error_with_two_ways_out(two_origins):
    home, other = two_origins
    message = refusal(home.url, None, token="s3cr3tvalue")
    assert "got no credentials" in message
    assert not any(request.headers["Authorization"] for request in other.requests)
    assert read(home.url, None, token="s3cr3tvalue", paging=offered(message)) == ALL
    address = re.search(r"start your URL with (\S+)", message)[1]
    assert read(address, None, token="s3cr3tvalue") == ALL


def test_a_redirect_to_an_empty_page_is_an_error_unless_its_url_is_signed(serve):
    other = serve(lambda request: [])
    plain = serve(lambda request: (302, {"Location": other.url}, b""))
    assert f"start your URL with {other.url}" in refusal(plain.url, None, token="s3cr3tvalue")
    signed = serve(lambda request: (302, {"Location": f"{other.url}?X-Amz-Signature=0a1b2c"}, b""))
    assert read(signed.url, None, token="s3cr3tvalue") == []


@pytest.mark.parametrize("name", ["next", "older"])
@pytest.mark.parametrize("query", ["page=2", "token=abc"])
def test_no_link_to_an_empty_page_without_credentials_ends_the_pages(serve, name, query):
    other = serve(lambda request: {"data": []})
    home = serve(lambda request: {"data": TEN, name: f"{other.url}/list?{query}"})
    assert "paging=" in refusal(home.url, token="s3cr3tvalue")


def test_a_refusal_by_another_origin_does_not_ask_for_credentials_again(serve):
    other = serve(lambda request: (401, {}, b""))
    home = serve(lambda request: {"data": TEN, "next": other.url})
    assert "go only to the origin of your URL" in refusal(home.url, token="s3cr3tvalue")


@pytest.mark.parametrize(
    ("beside", "settings"),
    [({}, {}), ({}, {"headers": {"User-Agent": "us"}}), ({"total": 10}, {"token": "s3cr3tvalue"})],
)
def test_another_origin_may_end_the_pages_where_nothing_can_be_missing(serve, beside, settings):
    other = serve(lambda request: {"data": []})
    home = serve(lambda request: {"data": TEN, "next": other.url, **beside})
    assert read(home.url, **settings) == TEN


def test_another_origin_that_has_sent_records_may_end_with_an_empty_page(serve):
    other = serve(lambda r: {"data": []} if r.query else {"data": ALL[10:], "next": "?p=3"})
    home = serve(lambda request: {"data": TEN, "next": other.url})
    assert read(home.url, token="s3cr3tvalue") == ALL


def moved(status, location="/new?v=2"):
    def answer(request):
        if request.path.startswith("/new"):
            return [{"method": request.command}]
        return status, {"Location": location}, b""

    return answer


@pytest.mark.parametrize("status", [301, 302])
def test_a_post_that_may_have_moved_is_an_error_that_gives_the_url(serve, status):
    server = serve(moved(status))
    url = re.search(r"points to (\S+)", refusal(server.url, None, json={"q": "tea"}))[1]
    assert url == f"{server.url}/new?v=2"
    assert len(server.requests) == 1
    assert read_http(url, json={"q": "tea"}).run().items == [{"method": "POST"}]


@pytest.mark.parametrize(("status", "method"), [(303, "GET"), (307, "POST"), (308, "POST")])
def test_a_redirect_that_names_its_method_is_followed(serve, status, method):
    assert read(serve(moved(status)).url, None, json={"q": "tea"}) == [{"method": method}]


def test_the_new_url_of_a_post_is_shown_without_secrets(serve, monkeypatch):
    server = serve(moved(301, "/new/s3cr3tvalue?token=0a1b2c3d4e"))
    monkeypatch.setenv("URL", f"{server.url}/old/s3cr3tvalue")
    with pytest.raises(StageError, match="points to .*/new/") as caught:
        read_http(env("URL"), json={}).run()
    assert not re.search("s3cr3tvalue|0a1b2c3d4e", str(caught.value))


@pytest.mark.parametrize("empty", [[], {"results": []}])
@pytest.mark.parametrize("param", ["offset", "unguessable"])
def test_withheld_credentials_are_named_whatever_the_root_after_few_requests(serve, empty, param):
    def link(rows, start):
        return {"next": start and f"{other.url}/list?{param}={start}"}

    other = serve(lambda request: empty)
    home = serve(by_offset(link, "results", param))
    message = refusal(home.url, "results", token="s3cr3tvalue")
    assert "got no credentials" in message
    assert "root=" not in message
    assert len(home.requests) + len(other.requests) <= 8
