"""A GET for each record."""

import json
from pathlib import Path

import pytest

from pipekit import Pipeline, PipelineError, StageError
from pipekit.io import fetch
from pipekit.stages import parallel, throttle


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr("pipekit.transport.http.client.backoff", lambda *arguments: 0)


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


@pytest.mark.parametrize("value", [None, "", float("nan")])
def test_a_blank_filter_is_not_sent(serve, value):
    with pytest.raises(StageError, match="not blank"):
        fetch(serve(users).url + "/users?id={id}", into="user").run([{"id": value}])
