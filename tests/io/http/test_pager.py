"""Reading every page of the APIs in `api_shapes.py`, and knowing where they end."""

import pytest

from pipekit import PipelineError, StageError
from pipekit.io import read_http, write_sql
from pipekit.stages import take
from tests.io.http.api_shapes import APIS, Api, records
from tests.io.http.reads import ALL, TEN, by_offset, offered, read, refusal

BY_NAME = {api.name: api for api in APIS}


every_api = pytest.mark.parametrize("api", APIS, ids=BY_NAME)


@every_api
def test_an_api_is_read_whole_or_its_error_gives_the_paging_that_does(serve, api):
    url, paging = serve(api.server(25)).url, "auto"
    if not api.is_followed:
        message = refusal(url, api.root)
        assert "c10x" not in message
        paging = offered(message)
    for total in (25, 20, 10, 7):
        url = serve(api.server(total)).url
        assert read(url, api.root, paging=paging) == records(total)


@every_api
def test_a_complete_reply_raises_no_alarm(serve, api, capsys):
    for total in (10, 7, 0):
        server = serve(api.server(total))
        assert read(server.url, api.root) == records(total)
        assert len(server.requests) <= 6
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("api", [api for api in APIS if api.root], ids=lambda api: api.name)
def test_a_page_read_without_root_names_the_root(serve, api):
    assert f'root="{api.root}"' in refusal(serve(api.server(25)).url, None)


@every_api
def test_a_wrong_paging_never_ends_short(serve, api):
    url = serve(api.server(25)).url
    for paging in ({"cursor": "no.such"}, {"next": "none"}, {"offset": "o"}, {"page": "pg"}):
        if api.is_followed:
            assert "paging=" in refusal(url, api.root, paging=paging)
        else:
            assert read(url, api.root, paging=offered(refusal(url, api.root, paging=paging))) == ALL


@pytest.mark.parametrize("params", [{"token": "t"}, {"start": 1700000000}, {"after": "2024-01-01"}])
def test_a_filter_or_a_login_in_the_query_does_not_hide_a_shortfall(serve, params):
    url = serve(lambda request: {"data": TEN, "total": 25}).url
    assert "counts 25 records" in refusal(url, params=params)


def test_a_link_header_may_have_an_escaped_quote(serve):
    link = {"Link": r'</?p=2>; title="a \" b"; rel="next"'}
    assert read(serve(lambda r: ALL[10:] if r.query else (200, link, TEN)).url, None) == ALL


@pytest.mark.parametrize("name", ["CKAN datastore", "Zendesk export by time", "Sentry"])
def test_a_link_on_the_last_page_is_not_followed(serve, name):
    server = serve(BY_NAME[name].server(25))
    assert read(server.url, BY_NAME[name].root) == ALL
    assert len(server.requests) == 3


def by_skip(rows, total=None, before_each=lambda: None):
    def answer(request):
        before_each()
        skip = int(request.query.get("skip", 0))
        return {"data": rows[skip : skip + 10], "total": total or len(rows), "skip": skip}

    return answer


def test_fewer_records_than_the_total_commit_nothing(serve, sqlite):
    write_sql(sqlite.url, "t").run(TEN)
    url = serve(by_skip(ALL[:2], total=6)).url
    with pytest.raises(StageError, match="counts 6 records, and its pages held 2") as caught:
        (read_http(url, "data") | write_sql(sqlite.url, "t", mode="replace")).run()
    assert sqlite.column("select count(*) from t") == [10]
    assert read(url, paging=offered(str(caught.value.cause))) == ALL[:2]


@pytest.mark.parametrize("total", [4, 40])
def test_a_wrong_total_can_be_ignored(serve, total):
    assert read(serve(by_skip(ALL, total)).url, paging={"total": None}) == ALL


def test_a_total_that_is_too_low_does_not_end_the_pages(serve):
    assert read(serve(by_skip(ALL, total=4)).url) == ALL


def test_a_take_or_a_later_start_is_no_shortfall(serve):
    url = serve(by_skip(ALL)).url
    assert (read_http(url, "data") | take(12)).run().items == ALL[:12]
    assert read(url, params={"skip": 8}) == ALL[8:]
    linked = serve(BY_NAME["Django REST framework"].server(25)).url
    assert read(linked, "results", params={"page": 2}) == ALL[10:]


@pytest.mark.parametrize("rows", [ALL, list(range(25))])
@pytest.mark.parametrize("deleted", [slice(2, 3), slice(0, 4), slice(15, 17), slice(8, 12)])
def test_a_deletion_between_offset_pages_skips_no_live_record(serve, rows, deleted):
    live = list(rows)

    def delete_after_the_first_page():
        if len(server.requests) == 2:
            del live[deleted]

    server = serve(by_skip(live, before_each=delete_after_the_first_page))
    assert read(server.url) == [row for row in rows if row in rows[:10] or row in live]


def test_a_deletion_between_numbered_pages_is_an_error(serve):
    def answer(request):
        page = int(request.query.get("page", 1))
        rows = ALL if page == 1 else ALL[1:]
        following = f"?page={page + 1}" if page < 3 else None
        return {"data": rows[page * 10 - 10 : page * 10], "count": len(rows), "next": following}

    assert "total fell from 25 to 24" in refusal(serve(answer).url)


def test_a_record_added_between_offset_pages_doubles_none(serve):
    live = list(ALL)
    server = serve(by_skip(live, before_each=lambda: live.insert(0, {"id": -len(live)})))
    assert read(server.url) == [{"id": -25}, *ALL]


def test_equal_records_on_both_sides_of_a_border_both_come(serve):
    rows = [*TEN, TEN[-1], *ALL[10:]]
    assert read(serve(by_skip(rows)).url) == rows


@pytest.mark.parametrize(
    "second",
    [
        {"data": [], "errors": ["timeout"]},
        {"message": "slow down"},
        {"data": ALL[10:20], "next": None, "has_more": True},
        {"data": ALL[10:20], "nextCursor": "c"},
        {"data": ALL[10:20], "total": 25},
    ],
)
def test_a_later_page_cannot_end_the_run_short(serve, second):
    server = serve(lambda r: second if "p" in r.query else {"data": TEN, "next": "?p=2"})
    assert refusal(server.url)


def test_a_page_may_leave_out_its_empty_list(serve):
    pages = {
        None: {"kind": "list", "nextPageToken": "a"},
        "a": {"kind": "list", "data": TEN, "nextPageToken": "b"},
        "b": {"kind": "list", "nextPageToken": "c"},
        "c": {"kind": "list", "data": ALL[10:], "nextPageToken": "d"},
        "d": {"kind": "list"},
    }
    url = serve(lambda request: pages[request.query.get("pageToken")]).url
    assert read(url, paging=offered(refusal(url))) == ALL
    assert "there is no key 'date'" in refusal(url, "date", paging=offered(refusal(url)))


@pytest.mark.parametrize(
    ("param", "by", "paging"),
    [
        ("$offset", "offset", {"offset": "$offset"}),
        ("before", "id", {"cursor": "-1.id", "param": "before"}),
    ],
)
def test_an_api_that_gives_no_sign_is_paged_as_told(serve, param, by, paging):
    url = serve(Api("bare", None, param, by, lambda page: page.items).server(25)).url
    assert read(url, None, paging=paging) == ALL


def test_a_cursor_is_read_before_later_stages_change_its_record(serve):
    url = serve(BY_NAME["Stripe"].server(25)).url
    paging = {"cursor": "data.-1.id", "param": "starting_after"}
    ids = (read_http(url, "data", paging=paging) | (lambda row: row.pop("id"))).run().items
    assert ids == [row["id"] for row in ALL]


@pytest.mark.parametrize("limit", [10, 100])
def test_a_total_of_one_page_does_not_end_the_pages(serve, limit):
    def beside(rows, following):
        return {"total": len(rows), "limit": limit, "next": following and f"?offset={following}"}

    assert read(serve(by_offset(beside)).url) == ALL
    url = serve(by_offset(lambda rows, _: {"total": len(rows), "limit": limit})).url
    assert read(url, paging="offset") == ALL


@pytest.mark.parametrize("paging", ["offset", "page"])
@pytest.mark.parametrize("status", [200, 400, 404])
def test_a_request_past_a_true_total_may_be_refused_or_ignored(serve, paging, status):
    page = {"data": TEN, "total": 10, "offset": 0}
    assert read(serve(lambda r: (status if r.query else 200, {}, page)).url, paging=paging) == TEN


@pytest.mark.parametrize(("count", "last"), [(25, 2), (15, 1), (15, 2), (5, 1)])
def test_the_last_page_may_be_an_index_from_zero_or_a_count(serve, count, last):
    def answer(request):
        page = int(request.query.get("page", 0))
        rows = ALL[:count][page * 10 : page * 10 + 10]
        return 200 if rows else 404, {}, {"data": rows, "page": page, "last_page": last}

    url = serve(answer).url
    assert read(url, paging={"page": "page", "start": 0}) == ALL[:count]
    assert read(url, paging=offered(refusal(url)) if count > 10 else "auto") == ALL[:count]


def test_a_page_number_is_not_taken_for_an_offset():
    with pytest.raises(PipelineError, match='write {"page": "page"}'):
        read_http("http://127.0.0.1/items", paging={"offset": "page"})
