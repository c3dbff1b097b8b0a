"""A POST for each record, and a URL that follows a base."""

from datetime import date
from decimal import Decimal

import pytest

from pipekit import Pipeline, PipelineError, StageError, env, param, stage, testing
from pipekit.io import fetch
from pipekit.stages import lookup, parallel, retry, where
from pipekit.transport.http import client
from tests.servers import free_port


@pytest.fixture(autouse=True)
def _no_waits(monkeypatch):
    monkeypatch.setattr(client, "backoff", lambda *arguments: 0)


def in_turn(*replies):
    left = list(replies)
    return lambda request: left.pop(0)


def post(server, **settings):
    return fetch(server.url, into="got", json={"n": "{n}"}, **settings)


def test_a_whole_place_keeps_its_type_and_one_within_text_stays_text(serve):
    server = serve(lambda request: {"ok": 1})
    record = {"a": 'x"}\n{n}', "n": 2, "z": None, "l": ["{n}"], "p": Decimal("4.7"), "d": date.min}
    body = {"t": "Say: {a}", "in": [{"n": "{n}"}, "{z}", "{l}", "{p}", "{d}"], "b": "{{n}}"}
    assert fetch(server.url, into="got", json=body)(record)["got"] == {"ok": 1}
    assert server.requests[0].body == {
        "t": 'Say: x"}\n{n}',
        "in": [{"n": 2}, None, ["{n}"], 4.7, "0001-01-01"],
        "b": "{n}",
    }


@pytest.mark.parametrize("record", [{"a": "", "n": 1}, {"a": "x"}, {"a": "x", "n": float("nan")}])
def test_nothing_is_sent_for_a_record_that_does_not_fit(serve, record):
    server = serve(lambda request: {})
    with pytest.raises(StageError):
        fetch(server.url, into="got", json={"t": "Say {a}", "n": "{n}"}).run([record])
    assert not server.requests


@pytest.mark.parametrize(
    ("reply", "got"),
    [
        ((201, {}, b""), None),
        ((202, {}, {}), {}),
        ((202, {}, {"status": "new"}), {"status": "new"}),
    ],
)
def test_a_reply_that_only_accepts_is_no_failure(serve, reply, got):
    assert post(serve(in_turn(reply)))({"n": 1})["got"] == got


def test_a_post_never_pages(serve, capsys):
    server = serve(lambda request: {"data": [{"id": 1}], "next": "/more"})
    assert post(server, root="data")({"n": 1})["got"] == [{"id": 1}]
    assert len(server.requests) == 1
    assert "may be more" in capsys.readouterr().err
    with pytest.raises(PipelineError, match="one request"):
        post(server, paging="page")


@pytest.mark.parametrize("status", [429, 503])
def test_it_is_sent_again_where_the_server_has_not_acted(serve, status):
    server = serve(in_turn((status, {}, {}), {"id": 1}))
    assert post(server)({"n": 1})["got"] == {"id": 1}


def test_it_is_sent_again_without_a_connection(serve):
    with pytest.raises(StageError, match="6 attempts"):
        fetch(f"http://127.0.0.1:{free_port()}", into="got", json={}).run([{}])


@pytest.mark.parametrize("failure", [(500, {}, {}), (504, {}, {}), (408, {}, {}), ...])
def test_only_retries_sends_it_again_where_the_server_may_have_acted(serve, failure):
    server = serve(in_turn(failure, failure, {"id": 1}))
    with pytest.raises(StageError, match="not sent again"):
        post(server).run([{"n": 1}])
    assert len(server.requests) == 1
    assert post(server, retries=1)({"n": 1})["got"] == {"id": 1}


def test_a_failure_to_get_the_result_of_a_post_does_not_repeat_it(serve):
    server = serve(in_turn((303, {"Location": "/result"}, {}), (503, {}, {})))
    with pytest.raises(StageError, match="not sent again"):
        post(server).run([{"n": 1}])


@pytest.mark.parametrize("status", [301, 302])
def test_a_moved_post_stops_the_run(serve, status):
    server = serve(lambda request: (status, {"Location": "/new"}, {}))
    with pytest.raises(StageError, match="/new"):
        post(server, retries=3).run([{"n": 1}, {"n": 2}], rejects="bad.jsonl")
    assert len(server.requests) == 1


@stage(unrepeatable=lambda live=False: live)
def charge(item, live=False):
    return item


@pytest.mark.parametrize(
    "law", [testing.check, testing.idempotent, testing.parallel_safe, testing.round_trips]
)
def test_the_test_kit_refuses_what_is_unrepeatable_at_any_depth(serve, law):
    server = serve(lambda request: {})
    called = Pipeline.parse("derive(a=charge(n, live=True))", use={"charge": charge})
    for pipeline in (post(server), retry(post(server)), parallel(post(server)), called):
        with pytest.raises(PipelineError, match="may cost money"):
            law(pipeline, [{"n": 1}])
    assert not server.requests


def test_the_test_kit_takes_a_stage_whose_settings_make_it_repeatable():
    testing.check(charge(live=False), [1], examples=0)


def test_a_dry_run_says_how_many_it_will_send(serve, capsys):
    server = serve(lambda request: {})
    records = [{"n": n} for n in range(5)]
    post(server).run(records, dry_run=True, sample=3)
    assert "will send 3 requests" in capsys.readouterr().err.splitlines()[0]
    assert len(server.requests) == 3
    (where("n > 1") | post(server)).run(records, dry_run=True)
    assert "will send up to 5 requests" in capsys.readouterr().err
    source = stage(lambda: records, kind="source") | post(server)
    lookup(source, on="n").run(records, dry_run=True, sample=1)
    assert "read whole" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("base", "template", "path"),
    [
        ("", "/users/{id}", "/users/a%2Fb"),
        ("/v2/", "/users/{id}", "/v2/users/a%2Fb"),
        ("/v2", "{id}", "/v2/a%2Fb"),
        ("/v2?key=1", "//users?id={id}", "/v2/users?key=1&id=a%2Fb"),
        ("/v2", "?id={id}", "/v2?id=a%2Fb"),
    ],
)
def test_the_url_follows_its_base(serve, monkeypatch, base, template, path):
    server = serve(lambda request: {"id": 1})
    monkeypatch.setenv("API", server.url + base)
    saved = str(fetch(template, into="got", base=env("API")))
    Pipeline.parse(saved, trusted=True)({"id": "a/b"})
    assert server.requests[0].path == path


def test_a_parameter_in_a_path_is_escaped(serve):
    server = serve(lambda request: {"id": 1})
    fetch(f"/a/{param('p')}", into="got", base=server.url).run([{}], params={"p": "../b?c"})
    assert server.requests[0].path == "/a/..%2Fb%3Fc"


@pytest.mark.parametrize(
    ("url", "base"), [("/users", None), ("http://a.invalid", "http://b.invalid")]
)
def test_a_url_has_one_host(url, base):
    with pytest.raises(PipelineError, match="base="):
        fetch(url, into="got", base=base)
