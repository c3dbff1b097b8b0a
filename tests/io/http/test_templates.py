"""Filling in the parameters and headers of `fetch` from a record."""

import pytest

from pipekit import StageError, env
from pipekit.io import fetch
from pipekit.stages import parallel

RECORD = {"id": 7, "name": "a&b={id}", "First Name": "Ann"}


@pytest.fixture
def echo(serve):
    return serve(lambda request: {"param": request.query.get("c"), "header": request.headers["C"]})


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("{id}", "7"),
        ("user:{id} {name}", "user:7 a&b={id}"),
        ("{First Name}", "Ann"),
        ('{"user":{"id":{id}}}', '{"user":{"id":7}}'),
        ('{"a":{"b":{}}}', '{"a":{"b":{}}}'),
        ("a{id,name} b{id name} c{ id } d{2}", "a{id,name} b{id name} c{ id } d{2}"),
        ("author{{id}}", "author{id}"),
        ("posts{author{{id}}}", "posts{author{id}}"),
        ("cs.{{{id}}}", "cs.{7}"),
    ],
)
def test_a_field_is_filled_in_and_other_braces_stay(echo, written, sent):
    stage = fetch(echo.url, into="got", params={"c": written}, headers={"C": written})
    assert stage(RECORD)["got"] == {"param": sent, "header": sent}


def test_each_member_of_a_list_is_filled_in(echo):
    fetch(echo.url, into="got", params={"c": ["{id}", 1, "{First Name}"]})(RECORD)
    assert echo.requests[0].path == "/?c=7&c=1&c=Ann"


@pytest.mark.parametrize("executor", [None, "threads", "processes"])
def test_a_variable_is_sent_as_it_is(echo, monkeypatch, executor):
    monkeypatch.setenv("KEY", "{id}")
    stage = fetch(echo.url, into="got", params={"c": env("KEY")}, headers={"C": "{id}"})
    if executor:
        stage = parallel(stage, 2, executor)
    items = stage.run([{"id": 1}, {"id": 2}]).items
    assert [item["got"] for item in items] == [
        {"param": "{id}", "header": "1"},
        {"param": "{id}", "header": "2"},
    ]


def test_two_stages_with_one_url_keep_their_own_headers(echo):
    both = fetch(echo.url, into="a", headers={"C": "{id}"}) | fetch(echo.url, into="b")
    [item] = both.run([RECORD]).items
    assert (item["a"]["header"], item["b"]["header"]) == ("7", None)


def test_a_missing_field_is_an_error_that_gives_the_escape(echo):
    with pytest.raises(StageError, match=r"braces in params=, write \{\{email\}\}"):
        fetch(echo.url, into="got", params={"c": "author{email}"}).run([RECORD])


@pytest.mark.parametrize("value", [None, " ", [1], "a\r\nX-Other: b", "東京"])
def test_a_value_that_no_header_can_hold_fails_its_record_alone(echo, value):
    stage = fetch(echo.url, into="got", headers={"C": "{id}"})
    report = stage.run([{"id": value}, {"id": 1}], rejects="bad.jsonl")
    assert [item["id"] for item in report.items] == [1]
    assert len(echo.requests) == 1
