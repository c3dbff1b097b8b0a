"""When a second page is searched for."""

import pytest

from pipekit import StageError
from pipekit.io import fetch, read_http
from tests.io.http.reads import ALL, TEN, by_offset, offered, read, refusal

CHAT = {
    "id": "chat-1",
    "created": 1_700_000_000,
    "choices": [{"index": 0, "message": {"content": "Hello"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 9, "completion_tokens": 12, "total_tokens": 21},
}


@pytest.mark.parametrize("root", [None, "choices", "choices.0.message"])
def test_a_weak_sign_costs_fetch_and_a_post_no_request(serve, root):
    server = serve(lambda request: CHAT)
    assert fetch(server.url, into="reply", root=root).run([{}, {}]).written == 2
    assert len(server.requests) == 2
    assert read_http(server.url, root, json={"prompt": "Hi"}).run().read == 1
    assert len(server.requests) == 3


def test_a_weak_sign_that_is_not_tried_is_noted(serve, capsys):
    url = serve(lambda request: {"data": TEN, "estimated_total": 25}).url
    assert read(url, json={}) == TEN
    assert "there may be more (estimated_total is 25)" in capsys.readouterr().err
    assert read(url, json={}, paging=None) == TEN
    assert capsys.readouterr().err == ""


def test_a_plain_sign_still_stops_fetch_and_a_post(serve):
    url = serve(by_offset(lambda rows, start: {"has_more": bool(start)})).url
    assert read(url, json={}, paging=offered(refusal(url, json={}))) == ALL
    with pytest.raises(StageError, match='write paging={"offset": "offset"}'):
        fetch(url, into="rows", root="data").run([{}])


@pytest.mark.parametrize("created", [1_700_000_000, 1_700_000_000_000])
@pytest.mark.parametrize("settings", [{}, {"json": {"prompt": "Hi"}}])
def test_a_timestamp_is_no_sign_of_more(serve, capsys, created, settings):
    server = serve(lambda request: CHAT | {"created": created})
    assert read(server.url, "choices", **settings) == CHAT["choices"]
    assert len(server.requests) == 1
    assert capsys.readouterr().err == ""
