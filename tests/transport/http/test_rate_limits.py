"""Rate limits, and the waits that they ask for."""

import time
from email.utils import formatdate

import pytest

from pipekit import StageError
from pipekit.core.waiting import Waiter
from pipekit.io import fetch, read_http
from pipekit.runtime.run import Run


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(Run, "sleep", lambda run, seconds: slept.append(seconds))
    monkeypatch.setattr(Waiter, "sleep", lambda waiter, seconds: slept.append(seconds))
    return slept


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (403, lambda now: {"Retry-After": "20"}, 20),
        (429, lambda now: {"Retry-After": "20.0"}, 20),
        (503, lambda now: {"Retry-After": formatdate(now + 20, usegmt=True)}, 20),
        (403, lambda now: {"x-ratelimit-remaining": 0, "x-ratelimit-reset": now + 3_000}, 3_000),
        (429, lambda now: {"x-rate-limit-reset": now + 20}, 20),
        (429, lambda now: {"X-RateLimit-Reset": (now + 20) * 1_000}, 20),
        (429, lambda now: {"RateLimit-Reset": 20}, 20),
        (429, lambda now: {"RateLimit": '"default";r=0;t=20'}, 20),
        (429, lambda now: {"x-ratelimit-reset-requests": "1m30s"}, 90),
    ],
)
def test_it_waits_as_long_as_the_limit_lasts(serve, waits, status, headers, seconds):
    replies = [(status, headers(int(time.time())), b""), [1]]
    assert read_http(serve(lambda request: replies.pop(0)).url).run().items == [1]
    assert waits == [pytest.approx(seconds, abs=5)]


def test_a_limit_that_only_the_body_names_is_tried_again(serve, waits):
    replies = [(403, {}, {"error": {"errors": [{"reason": "userRateLimitExceeded"}]}}), [1]]
    assert read_http(serve(lambda request: replies.pop(0)).url).run().items == [1]


def test_a_refusal_with_requests_left_is_no_limit(serve, waits):
    headers = {"x-ratelimit-remaining": 59, "x-ratelimit-reset": int(time.time()) + 20}
    with pytest.raises(StageError, match="give credentials"):
        read_http(serve(lambda request: (403, headers, b"")).url).run()
    assert waits == []


@pytest.mark.parametrize(("seconds", "waited"), [(20, [20]), (9_000, [])])
@pytest.mark.parametrize("name", ["X-RateLimit-Reset", "Retry-After"])
def test_a_refusal_that_only_names_a_time_is_waited_for_once(serve, waits, name, seconds, waited):
    with pytest.raises(StageError, match="give credentials"):
        read_http(serve(lambda request: (403, {name: seconds}, {"message": "bad key"})).url).run()
    assert waits == waited


def test_a_limit_that_is_used_up_is_waited_for_again(serve, waits):
    replies = [(403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 20}, b"")] * 3 + [[1]]
    assert read_http(serve(lambda request: replies.pop(0)).url).run().items == [1]


RATE_LIMITED = {"errors": [{"type": "RATE_LIMITED"}]}
LIMITS_WITHOUT_A_TIME = [
    (429, {}, b""),
    (403, {}, {"message": "You have exceeded a secondary rate limit"}),
    RATE_LIMITED,
    {"data": [0], **RATE_LIMITED},
    {"data": None, "errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]},
    {"ok": False, "error": "ratelimited"},
    {"data": [], "message": "Rate limit exceeded"},
    {"data": [], "status": 429},
]


@pytest.mark.parametrize("limit", LIMITS_WITHOUT_A_TIME)
def test_a_limit_that_names_no_time_is_waited_for_a_minute(serve, waits, limit):
    server = serve(lambda request: limit if sum(waits) < 60 else {"data": [1]})
    assert read_http(server.url, "data", json={"query": "{ a }"}).run().items == [1]
    waits.clear()
    assert fetch(server.url, into="a", root="data").run([{}]).items == [{"a": [1]}]


def test_a_limit_that_never_ends_is_an_outage(serve, waits):
    server = serve(lambda request: RATE_LIMITED)
    with pytest.raises(StageError, match="RATE_LIMITED.*\n.*gave up after 6 attempts"):
        fetch(server.url, into="a").run([{}], rejects="bad.jsonl")


def test_a_limit_with_status_200_lasts_as_long_as_its_headers_say(serve, waits):
    headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 900}
    replies = [(200, headers, RATE_LIMITED), {"data": [1]}]
    assert read_http(serve(lambda request: replies.pop(0)).url, "data").run().items == [1]
    assert waits == [pytest.approx(900, abs=5)]


@pytest.mark.parametrize(
    ("reply", "root"),
    [
        (RATE_LIMITED, "errors"),
        ({"id": 1, **RATE_LIMITED}, None),
        ({"data": [1], "errors": ["you are close to the rate limit"]}, "data"),
    ],
)
def test_records_that_mention_a_limit_are_read_at_once(serve, waits, reply, root):
    assert read_http(serve(lambda request: reply).url, root).run().read == 1
    assert waits == []


def test_another_failure_is_not_waited_for(serve, waits):
    reply = {"errors": [{"type": "NOT_FOUND"}], "extensions": {"rateLimit": {"remaining": 9}}}
    with pytest.raises(StageError, match="NOT_FOUND"):
        read_http(serve(lambda request: reply).url, "data").run()
    assert waits == []
