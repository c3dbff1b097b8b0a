"""The signs in a reply that further pages exist."""

import pytest

from tests.io.http.reads import ALL, TEN, by_offset, offered, read, refusal


@pytest.mark.parametrize(
    "reply",
    [
        {"data": TEN, "a": {"b": {"c": {"nextBatchKey": "k"}}}},
        {"data": TEN, "extra": {"moreAvailable": "true"}},
        {"data": TEN, "status": {"resultsTruncated": True}},
        {"data": TEN, "LastEvaluatedKey": {"pk": {"S": "a"}}},
        {"data": TEN, "metadata": [{"total": 25}]},
        {"data": TEN, "metadata": {"remainingItemCount": 15}},
        {"data": TEN, "_links": {"last": {"href": "/list?page=3"}}},
        {"data": TEN, "is_last": 0},
        {"data": TEN, "search_after": ["a", 1]},
        {"data": TEN, "more": "/other?p=2"},
        {"data": TEN, "older": "/list?page=2"},
        {"data": TEN, "total": 5, "next_cursor": "c"},
        {"data": TEN, "total": 10, "next_cursor": "c"},
        {"data": TEN, "has_more_comments": False, "next_cursor": "c"},
        {"data": TEN, "total": {"value": 10_000, "relation": "gte"}},
        (206, {}, {"data": TEN}),
        (200, {"Content-Range": "items 0-9/25"}, {"data": TEN}),
        (200, {"Pagination-Total-Count": 25}, {"data": TEN}),
    ],
)
def test_a_sign_that_cannot_be_followed_stops_the_run(serve, reply):
    url = serve(lambda request: reply).url
    assert "paging=None" in refusal(url)
    assert read(url, paging=None) == TEN


LINES = [{"price": 30, "quantity": 2}, {"price": 5, "quantity": 1}]


@pytest.mark.parametrize(
    "beside",
    [
        {"id": 1, "total": 99, "done": False},
        {"total": 99.5},
        {"total": 65},
        {"total": 99, "discountedTotal": 90, "totalQuantity": 3},
        {"total": 99, "totalData": 2},
        {"estimated_total": 500},
        {"page": 1, "per_page": 2, "next": None},
        {"homepage": "http://[oops/?page=2"},
        {"next_billing_date": "2030-01-01", "next_update": 1900000000, "csrf_token": "t"},
        {"user": {"id": 7, "next": "x", "total": 80}, "more_info": "https://example.com/docs"},
        {"prev_cursor": "p", "next_cursor": None, "truncated": False, "errors": []},
    ],
)
def test_what_only_resembles_a_sign_raises_no_alarm(serve, beside):
    reply = {"data": LINES, **beside}
    url = serve(lambda request: reply).url
    assert read(url) == LINES
    assert read(url, None) == [reply]


def test_the_headers_of_proxies_and_frameworks_raise_no_alarm(serve):
    headers = {"X-Hits": 57, "x-middleware-next": 1, "X-Api-Remaining": 40, "X-Token": "t"}
    assert read(serve(lambda request: (200, headers, TEN)).url, None) == TEN


def test_a_promise_of_more_that_an_empty_page_breaks_is_noted(serve, capsys):
    server = serve(lambda r: {"data": []} if r.query else {"data": TEN, "has_more": True})
    assert read(server.url, paging="offset") == TEN
    assert "no record followed the first page" in capsys.readouterr().err


def test_a_parameter_that_empties_every_page_proves_no_end(serve):
    server = serve(lambda r: {"data": []} if r.query else {"data": TEN, "cursor": "c"})
    assert "cursor is set" in refusal(server.url)


COUNTS = "total_calls totalCredits hitCount nhits fullCount matching_results results_available"


@pytest.mark.parametrize(
    "beside",
    [
        *({name: 25} for name in [*COUNTS.split(), "filter_count", "size", "anything"]),
        *({name: True} for name in ["has_more_requests", "moreToSync", "hasMoreBefore"]),
        {"total": 25.0},
        {"completed": False},
    ],
    ids=str,
)
def test_an_unusual_count_or_flag_leads_to_the_second_page(serve, beside):
    url = serve(by_offset(lambda _, following: beside if following else {}, "calls")).url
    assert read(url, "calls", paging=offered(refusal(url, "calls"))) == ALL


@pytest.mark.parametrize(
    "beside",
    [
        *({name: "k"} for name in "next_before pageKey pageState pagingState skipToken".split()),
        {"lastKey": "k"},
        {"next_timestamp": 1700000000},
        {"next_date": "2024-01-02"},
        {"pagination": {"older_url": "/other"}},
        {"search": {"id": "q", "total": 25, "next_cursor": "10"}},
        {"totalFeatures": 25},
        {"hitCount": 25},
        {"total": 10, "limit": 100, "has_more": True},
    ],
    ids=str,
)
def test_an_unusual_sign_stops_the_run_though_no_way_of_paging_is_found(serve, beside):
    assert "paging=None" in refusal(serve(lambda request: {"data": TEN, **beside}).url)


def test_a_value_that_may_be_a_cursor_is_tried_under_its_own_name(serve):
    url = serve(by_offset(lambda _, following: {"max_id": following}, param="max_id")).url
    assert read(url, paging=offered(refusal(url))) == ALL


@pytest.mark.parametrize(
    "reply",
    [
        {"data": ALL, "completed": False},
        {"data": [], "error": {"code": 0, "message": ""}},
        {"data": [], "errcode": 0, "errmsg": "ok", "status": 200},
        {"data": ALL, "next_steps": "call us"},
        {"data": ALL, "next_steps": ["call us"], "total": 25},
        {"data": ALL, "next_action": "none", "total": 25},
        {"data": ALL, "calls_remaining": 900, "took": 40, "size": 4096},
    ],
)
def test_a_complete_reply_is_read_whatever_stands_beside_it(serve, reply):
    assert read(serve(lambda request: reply).url) == reply["data"]


def test_a_record_with_a_list_of_words_and_a_total_is_one_record(serve):
    reply = {"name": "x", "tags": ["a"], "total": 40, "count": 3}
    assert read(serve(lambda request: reply).url, None) == [reply]


@pytest.mark.parametrize(
    ("param", "beside"),
    [
        ("after_id", lambda last: {"last_id": last}),
        ("vidOffset", lambda last: {"vid-offset": last}),
        ("before", lambda last: {"pagination": {"before": last}}),
    ],
)
def test_a_cursor_with_an_odd_name_is_found_and_raises_no_false_alarm(serve, param, beside):
    def api(count):
        def answer(request):
            start = int(request.query.get(param, 0))
            rows = [{"id": n} for n in range(start + 1, min(start + 10, count) + 1)]
            return {"data": rows, **(beside(str(rows[-1]["id"])) if rows else {})}

        return serve(answer).url

    url = api(25)
    assert read(url, paging=offered(refusal(url))) == [{"id": n} for n in range(1, 26)]
    assert len(read(api(7))) == 7
