"""Replies that report an error, or say that they are incomplete."""

import re

import pytest

from tests.io.http.reads import TEN, read, refusal


@pytest.mark.parametrize(
    ("reply", "root"),
    [
        ({"ok": False, "error": "bad_key"}, None),
        ({"ok": False, "error": "bad_key"}, "data"),
        ({"error": {"code": 498, "message": "bad_key"}}, None),
        ({"success": False, "message": "bad_key"}, None),
        ({"data": None, "errors": [{"message": "bad_key"}]}, "data"),
        ({"data": None, "errors": [{"message": "bad_key"}]}, None),
        ({"data": {"rows": None}, "errors": [{"message": "bad_key"}]}, "data.rows"),
        ({"data": [], "status": "REQUEST_DENIED", "error_message": "bad_key"}, "data"),
    ],
)
def test_an_error_with_status_200_is_shown(serve, reply, root):
    assert re.search("with an error: .*bad_key", refusal(serve(lambda r: reply).url, root))


def test_a_record_may_be_about_an_error(serve):
    job = {"id": 1, "success": False, "error": "disk full"}
    assert read(serve(lambda r: job).url, None) == [job]
    assert read(serve(lambda r: {"errors": [job]}).url, "errors") == [job]


def test_an_object_after_bare_lists_is_no_record(serve):
    link = {"Link": "</?p=2>; rel=next"}
    server = serve(lambda r: {"message": "slow down"} if r.query else (200, link, TEN))
    assert "no list after page 1" in refusal(server.url, None)


@pytest.mark.parametrize(
    "failure",
    [
        {"data": [], "errcode": 45009, "errmsg": "quota"},
        {"data": [], "status": 500},
        (202, {}, {}),
        (202, {}, {"data": []}),
    ],
)
def test_a_failure_that_looks_like_an_empty_page_is_an_error(serve, failure):
    later = serve(lambda r: failure if r.query else {"data": TEN, "next": "?p=2"})
    for server in (later, serve(lambda r: failure)):
        assert "it answered 20" in refusal(server.url)


INCOMPLETE = [
    {"request_status": {"type": "incomplete", "incomplete_reason": "query_result_limit_reached"}},
    {"timed_out": False, "_shards": {"total": 5, "successful": 4, "failed": 1}},
    {"timed_out": True, "_shards": {"total": 5, "successful": 5, "failed": 0}},
]


@pytest.mark.parametrize("sign", INCOMPLETE)
@pytest.mark.parametrize("paging", ["auto", None, "offset", {"total": None}])
@pytest.mark.parametrize("root", ["hits.hits", None])
def test_an_incomplete_reply_is_an_error_whatever_the_paging(serve, sign, paging, root):
    server = serve(lambda r: {"hits": {"hits": TEN}, **sign})
    message = refusal(server.url, root, paging=paging)
    assert "is incomplete" in message
    assert "paging=" not in message
    assert len(server.requests) == 1


@pytest.mark.parametrize("sign", [*INCOMPLETE, {"timed_out": True}, {"meta": {"timedOut": True}}])
def test_a_later_page_or_an_inner_reply_may_be_the_incomplete_one(serve, sign):
    later = serve(lambda r: {"data": [], **sign} if r.query else {"data": TEN, "next": "?p=2"})
    assert "is incomplete" in refusal(later.url)
    inner = serve(lambda r: {"id": "search", "response": {"data": TEN, **sign}})
    assert "is incomplete" in refusal(inner.url, "response.data")


def test_a_reply_that_says_it_is_complete_is_read(serve):
    signs = {"request_status": {"type": "complete"}, "timed_out": False, "_shards": {"failed": 0}}
    assert read(serve(lambda r: {"data": TEN, **signs}).url) == TEN


@pytest.mark.parametrize(
    "job",
    [
        {"id": 1, "timed_out": True},
        {"name": "build", "timed_out": True},
        {"id": 1, "request_status": {"type": "incomplete"}},
    ],
)
def test_a_record_may_be_about_something_incomplete(serve, job):
    assert read(serve(lambda r: job).url, None) == [job]
    assert read(serve(lambda r: {"data": job}).url) == [job]
    assert read(serve(lambda r: {"data": [job]}).url) == [job]
