"""`read_http`: its settings, and the replies that it refuses."""

from datetime import date

import pytest

from pipekit import StageError
from pipekit.io import read_http
from pipekit.stages import take

ALL = [{"id": n} for n in range(8)]
PAGES = [ALL[:3], ALL[3:6], [], ALL[6:]]  # with an empty page in the middle


def by_offset(name, wrap=dict):
    def answer(request):
        start = int(request.query.get(name, 0))
        page = ALL[start : start + 3]  # whatever limit is asked for
        return {"data": page, **wrap({"total": 8, name: start, "limit": len(page)})}

    return answer


def by_index(name, extra, first=0):
    def answer(request):
        index = int(request.query.get(name, first)) - first
        fields = extra(index + first + 1 if index < 3 else None, index + first)
        return 200, fields.pop("headers", {}), {"data": PAGES[index], **fields}

    return answer


def link_header(following, current):
    link = f'</?p=0>; rel="first"; title="a, rel=next", </?x=a;b&p={following}>; rel="next last"'
    return {"headers": {"Link": link} if following else {}}


@pytest.mark.parametrize(
    ("answer", "paging"),
    [
        (by_offset("skip"), "auto"),
        (by_offset("offset", lambda meta: {"meta": meta}), "auto"),
        (by_offset("from"), {"offset": "from"}),
        (by_offset("from", lambda meta: {}), {"offset": "from"}),
        (by_index("p", link_header), "auto"),
        (by_index("p", lambda n, _: {"next": n and f"/?p={n}", "count": 8}), "auto"),
        (by_index("p", lambda n, _: {"_links": {"next": n and {"href": f"?p={n}"}}}), "auto"),
        (by_index("p", lambda n, _: {"go": {"on": n and f"?p={n}"}}), {"next": "go.on"}),
        (
            by_index("c", lambda n, _: {"meta": {"token": n}}),
            {"cursor": "meta.token", "param": "c"},
        ),
        (by_index("page", lambda _, page: {"page": page, "total_pages": 4}, 1), "page"),
        (by_index("page", lambda _, page: {"page": page, "total_pages": 4}, 0), "page"),
        (by_index("p", lambda n, _: {"has_more": bool(n)}), {"page": "p", "start": 0}),
        (by_index("page", lambda *_: {"total": 8}, 0), "page"),
        (by_index("page", lambda *_: {"total": 8}, 1), "page"),
        (by_index("p", lambda n, _: {"links": [{"rel": "next", "href": n and f"?p={n}"}]}), "auto"),
        (lambda r: (404, {}, b"") if "page" in r.query else {"data": ALL}, "page"),
        (
            lambda r: {"0": {"data": ALL[:4], "total": 8, "skip": 0}, "4": {"data": ALL[4:]}}.get(
                r.query.get("skip", "0")
            ),
            "auto",
        ),
        (lambda request: {"data": None if "page" in request.query else ALL}, "page"),
    ],
)
def test_every_way_of_paging_gets_all_records(serve, answer, paging):
    assert read_http(serve(answer).url, "data", {"limit": 100}, paging=paging).run().items == ALL


@pytest.mark.parametrize(
    "sign",
    [
        {"has_more": True},
        {"isLast": False},
        {"meta": {"token": "a"}},
        {"page": 1, "per_page": 8},
        {"meta": {"next_cursor": "abc"}},
        {"nextPageToken": "a"},
        {"total": 9},
        {"page": 1, "total_pages": 2},
    ],
)
def test_pages_that_cannot_be_followed_are_an_error(serve, sign):
    url = serve(lambda request: {"data": ALL, **sign}).url
    with pytest.raises(StageError, match="paging="):
        read_http(url, root="data").run()
    with pytest.raises(StageError, match='root="data"'):
        read_http(url).run()
    assert read_http(url, root="data", paging=None).run().items == ALL


def test_a_lone_record_or_a_last_page_signals_nothing(serve):
    order = {"id": 1, "total": 99, "next": "Tuesday"}
    assert read_http(serve(lambda request: order).url).run().items == [order]
    whole = {"data": ALL, "total": 8, "next": None, "has_more": False}
    assert read_http(serve(lambda request: whole).url, "data").run().items == ALL


@pytest.mark.parametrize(
    ("answer", "paging", "message"),
    [
        (
            lambda r: {"data": [r.path], "c": "ab"[r.query.get("cursor") == "a"]},
            {"cursor": "c"},
            "never end",
        ),
        (lambda r: {"data": ALL}, "page", "same page twice"),
        (lambda r: {"data": ALL, "mark": "a"}, {"cursor": "marc"}, "did you mean mark"),
        (lambda r: {"data": [r.path], "total": 9, "skip": 0}, "auto", "ignores skip=1"),
        (lambda r: {"data": [], "next": "file:///none"}, {"next": "next"}, "not an http"),
        (lambda r: b"<!DOCTYPE html><p>Log in", "auto", "HTML page, not JSON"),
        (lambda r: (404, {}, {"error": "gone"}), "auto", "404 Not Found: .*gone"),
        (lambda r: (302, {"Location": "/"}, b""), "auto", "redirects more than"),
        (lambda r: (429, {"Retry-After": "86400"}, b""), "auto", "run again later"),
        (lambda r: {"rows": []}, "auto", "the keys are 'rows'"),
    ],
)
def test_a_bad_reply_names_its_cause(serve, answer, paging, message):
    with pytest.raises(StageError, match=message):
        read_http(serve(answer).url, "data", paging=paging).run(rejects="bad.jsonl")


def test_paging_is_lazy(serve):
    server = serve(by_offset("skip"))
    (read_http(server.url, "data") | take(3)).run()
    assert len(server.requests) == 1


def test_text_stays_text_in_queries_and_headers(serve):
    server = serve(lambda request: [])
    read_http(
        f"{server.url}/?a=1", params={"q": "x&y=#z", "day": date(2024, 1, 2), "no": None}
    ).run()
    assert server.requests[0].query == {"a": "1", "q": "x&y=#z", "day": "2024-01-02"}
    with pytest.raises(StageError, match="line break"):
        read_http(server.url, headers={"A": "b\r\nC: d"}).run()


def test_pages_that_overlap_give_each_record_once(serve):
    def thinned(request):
        skip = int(request.query.get("skip", 0))
        return {"data": [r for r in ALL[skip : skip + 4] if r["id"] != 1], "total": 8, "skip": skip}

    source = read_http(serve(thinned).url, "data", paging={"total": None})
    assert source.run().items == [ALL[0], *ALL[2:]]
