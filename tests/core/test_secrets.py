"""A secret is in no message and no file, wherever it was given and however the run fails."""

import json
import traceback
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pipekit import Pipeline, PipelineError, Sink, StageError, env, jobs, stage
from pipekit.io import incremental, read_http, read_sql, write_sql
from pipekit.stages import convert, derive, pluck, retry
from pipekit.testing import check
from tests.servers import free_port

MARK = "Zq7Xv9"
KEYS = st.builds(
    "{0}{1}Kw4{0}{2}".format,
    st.just(MARK),
    st.text("ab1-_+=%@/:?#é\\\"' ", max_size=3),
    st.sampled_from(["", "\n", "p" * 300]),
)


def in_url(form, encode=lambda key: quote(key, safe="")):
    def place(url, key):
        scheme, host = url.split("://")
        return f"{scheme}://{form.format(host=host, key=encode(key))}", {"url": env("SECRET")}

    return place


PLACES = {
    "path": in_url("{host}/v6/{key}/latest?base=USD"),
    "query": in_url("{host}/rates?c={key}"),
    "user": in_url("{key}@{host}/rates"),
    "user before a colon": in_url("{key}:x@{host}/rates"),
    "password": in_url("api:{key}@{host}/rates"),
    "raw password": in_url("api:{key}@{host}/rates", str),
    "token": lambda url, key: (key, {"url": url, "token": env("SECRET")}),
    "header": lambda url, key: (key, {"url": url, "headers": {"X-Who": env("SECRET")}}),
    "parameter": lambda url, key: (key, {"url": url, "params": {"c": env("SECRET")}}),
    "literal parameter": lambda url, key: ("", {"url": url, "params": {"key": key}}),
    "literal query": lambda url, key: ("", {"url": f"{url}?auth={quote(key, safe='')}"}),
    "literal user": lambda url, key: ("", {"url": url.replace("//", f"//{quote(key, safe='')}@")}),
}

REPLIES = {
    "echo": lambda echo, key: (401, {}, echo),
    "encoded echo": lambda echo, key: (400, {}, quote(f"{echo} {key}").encode()),
    "echo at the cut": lambda echo, key: (400, {}, f"{'.' * 190} {key}".encode()),
    "cut echo": lambda echo, key: (403, {}, {"error": f"the key {key[:12]}... is unknown"}),
    "error in a 200": lambda echo, key: {"ok": False, "error": f"{'.' * 30} {key}"},
    "broken JSON": lambda echo, key: f'{{"request": "{key}" oops'.encode(),
    "no root": lambda echo, key: {echo: 1},
    "outage": lambda echo, key: (503, {}, echo),
    "hang-up": lambda echo, key: ...,
    "bad redirect": lambda echo, key: (302, {"Location": f"http://[{quote(key)}"}, b""),
    "more pages": lambda echo, key: {"data": [{"n": 1}], "has_more": True, "self": echo},
    "bad record": lambda echo, key: {"data": [{"n": "1"}, {"n": "2"}, {"n": "x"}]},
}


def all_output(attempt, capsys):
    """All that a run shows or writes: its report or traceback, stderr, and its files."""
    for path in Path().iterdir():
        path.unlink()
    try:
        shown = attempt()
    except Exception as error:
        shown = "".join(traceback.format_exception(error)) + repr(vars(error))
    files = [path.read_text(errors="replace") for path in Path().iterdir()]
    return "\n".join([shown, *capsys.readouterr(), *files])


@pytest.mark.parametrize("place", PLACES)
@settings(max_examples=30)
@example(key=f"{MARK}:Kw4{MARK}\n", reply="encoded echo", verbose=False)
@example(key=f"{MARK}é{MARK}", reply="echo", verbose=False)
@given(key=KEYS, reply=st.sampled_from(list(REPLIES)), verbose=st.booleans())
def test_a_key_for_an_api_is_in_no_output(server, monkeypatch, capsys, place, key, reply, verbose):
    def answer(request):
        headers = "\n".join(f"{name}: {text}" for name, text in request.headers.items())
        return REPLIES[reply](f"{request.path} {headers}", key.strip())

    server.answer = answer
    value, given = PLACES[place](server.url, key)
    monkeypatch.setenv("SECRET", value)

    def attempt():
        source = incremental(read_http(root="data", retries=0, **given), by="n")
        p = Pipeline(source | convert(n=int), verbose=verbose)
        return f"{p!r} {p.run(rejects='bad.jsonl', state='state.json')}"

    assert MARK not in all_output(attempt, capsys)


@pytest.fixture
def server(serve):
    return serve(None)


@pytest.mark.parametrize("login", ["ann:{}", "{}", "{}:x"])
@settings(max_examples=25)
@given(key=KEYS, as_state=st.booleans())
def test_a_login_to_a_database_is_in_no_output(
    postgres_server, monkeypatch, capsys, caplog, login, key, as_state
):
    key = key if login == "ann:{}" else quote(key[:30], safe="")
    monkeypatch.setenv("URL", postgres_server.replace("postgres@", f"{login.format(key)}@") + "/db")
    source = read_sql(env("URL"), "select 1 as n")
    shown = all_output(lambda: str(source.run(state=env("URL") if as_state else None)), capsys)
    assert "Traceback" in shown
    assert MARK not in shown + caplog.text


@pytest.mark.parametrize("form", [":{}@", "@?password={}"])
@settings(max_examples=20)
@given(
    start=st.sampled_from(["", "42?", "?", "#", "a'", 'a"']),
    end=st.sampled_from(["", "'se#cret", "?x"]),
    is_literal=st.booleans(),
)
def test_any_password_that_libpq_takes_is_in_no_output(
    postgres_server, monkeypatch, capsys, form, start, end, is_literal
):
    login, query = form.format(start + MARK + end).split("@")
    url = f"{postgres_server.replace('@', f'{login}@')}/postgres{query}"
    monkeypatch.setenv("URL", url)
    p = Pipeline(read_sql(url if is_literal else env("URL"), "select nope"))
    shown = all_output(lambda: str(p.run()), capsys)
    assert "nope" in shown
    assert MARK not in shown + repr(p) + all_output(lambda: str(p.save("a.pipe")), capsys)


def test_a_users_name_garbles_no_label():
    assert "postgresql://***@h/a" in repr(read_sql("postgresql://postgres@h/a", "select 1"))


def test_a_jdbc_urls_password_is_not_shown():
    with pytest.raises(PipelineError) as caught:
        Pipeline.parse('read_sql("jdbc:postgresql://h/x;password=sesame", "q")', trusted=True).run()
    assert "sesame" not in str(caught.value)


def test_of_a_url_from_env_only_the_variable_the_host_and_the_page_are_shown(serve, monkeypatch):
    server = serve(lambda r: [{"n": "x"}] if "rates" in r.path else (404, {}, f"no {r.path}"))
    host = server.url.removeprefix("http://")
    monkeypatch.setenv("U", f"{server.url}/v6/sesame/rates?base=USD")
    with pytest.raises(StageError) as caught:
        (read_http(env("U")) | convert(n=int)).run()
    assert caught.value.position == f'env("U") at {host} page 1 [0]'
    monkeypatch.setenv("U", f"{server.url}/v6/sesame/latest?base=USD")
    Path("pipekit.toml").write_text("[jobs.a]\npipeline = 'read_http(env(\"U\"))'")
    assert "404" in jobs.run("a")[-1].error
    assert not any(word in Path(".pipekit/history.db").read_bytes() for word in (b"sesame", b"USD"))


def test_a_word_of_a_url_from_env_can_stand_in_a_hint(serve, monkeypatch):
    server = serve(lambda request: {"products": [{"id": 1}], "has_more": True})
    monkeypatch.setenv("U", f"{server.url}/products")
    with pytest.raises(StageError, match='root="products"'):
        read_http(env("U")).run()


@pytest.mark.parametrize(
    "p",
    [
        read_http("http://sesame:@example.com"),
        read_http("http://sesame@example.com"),
        read_http("http://example.com?auth=sesame"),
        read_http("http://example.com?consumer_key=sesame"),
        read_http("http://example.com", params={"key": "sesame"}),
        read_http("http://ann:x@sesame@example.com"),
        write_sql("postgresql://sesame@example.com/shop", "t"),
    ],
)
def test_a_literal_secret_is_neither_shown_nor_saved(p):
    assert "sesame" not in repr(p) and "example.com" in repr(p)
    with pytest.raises(PipelineError, match='env\\("NAME"\\)'):
        p.save("a.pipe")


@pytest.mark.parametrize(
    "p",
    [
        read_http("http://example.com:8080/?user=a@example.com&since=2024-01-31T10:00:00Z"),
        read_http("http://example.com/@ann/organizations", params={"sort_key": "updatedAt"}),
        read_sql("sqlite:///a@b.db", "select :key", {"key": "color"}),
        write_sql("postgresql://example.com/shop", "t", key="id"),
    ],
)
def test_what_is_no_secret_is_shown_and_saved(p):
    p.save("a.pipe")
    assert repr(p) == f"Pipeline({p})"


def test_a_random_part_of_a_literal_url_is_not_shown():
    p = read_http("https://example.com/v6/3f9a1c77be02d415/latest", params={"c": "Zq7Xv9Kw4"})
    assert (
        repr(p) == 'Pipeline(read_http("https://example.com/v6/***/latest", params={"c": "***"}))'
    )


def test_a_proxys_password_is_not_shown(serve, monkeypatch):
    url = serve(lambda request: []).url
    monkeypatch.setenv("HTTP_PROXY", f"http://ann:{MARK}/x@127.0.0.1:{free_port()}")
    with pytest.raises(StageError, match="proxy variable") as caught:
        read_http(url).run()
    assert MARK not in "".join(traceback.format_exception(caught.value))


def test_text_that_does_not_parse_shows_no_secret():
    settings = json.dumps({"key": MARK})
    for text in (f'read_http("http://h", params={settings}', f'read_sql("postgres://a:{MARK}/x@h"'):
        with pytest.raises(PipelineError) as caught:
            Pipeline.parse(text, trusted=True)
        assert MARK not in str(caught.value)


@pytest.mark.parametrize("verb", [Pipeline.run, Pipeline.stream, lambda p, items: p(*items)])
@pytest.mark.parametrize("inner", [retry, lambda p: derive(a=p | pluck("a"))])
def test_a_variable_within_a_setting_is_read_and_hidden_each_time(monkeypatch, verb, inner):
    p, seen = inner(derive(a=env("SECRET"))), []
    p |= stage(lambda record: seen.append(record["a"]) or int(record["a"]))
    for value in (f"{MARK}-1", f"{MARK}-2"):
        monkeypatch.setenv("SECRET", value)
        with pytest.raises((StageError, ValueError)) as caught:
            list(verb(p, [{}]))
        assert (seen.pop(), MARK in str(caught.value)) == (value, False)


def test_an_error_as_a_sink_closes_shows_no_secret(monkeypatch):
    @stage(kind="sink")
    class leaky(Sink):
        def __init__(self, key):
            self.key = key

        def close(self):
            raise ValueError(f"{self.key} is closed")

    monkeypatch.setenv("SECRET", MARK)
    with pytest.raises(ValueError, match=r'env\("SECRET"\) is closed'):
        leaky(env("SECRET")).run([])


def test_a_trace_hides_the_fields_with_secret_names(capsys):
    record = {"user": "ann", "password": "hunter2", "more": {"token": "t0ps3cret"}}
    pipeline = Pipeline([dict], verbose=True)
    pipeline(record), pipeline.run([record]), Pipeline([list], verbose=True)([record])
    trace = pipeline.trace(record)
    shown = capsys.readouterr().err + repr(trace) + repr(trace[0]) + trace._repr_html_()
    assert "ann" in shown
    assert "hunter2" not in shown
    assert "t0ps3cret" not in shown
    assert trace[0].output == record


def test_a_trace_hides_a_secret_field_of_any_type_and_nothing_else():
    @dataclass
    class Login:
        password: str

    items = [{"id": 1, "token": 1}, {"a": {"b": {"c": {"password": b"abc"}}}}, Login("hunter2")]
    assert str(Pipeline([list]).trace(items)).startswith(
        "list() ==> [{'id': 1, 'token': ***}, {'a': {'b': {'c': {'password': ***}}}}, "
    )
    assert "hunter2" not in str(Pipeline([list]).trace(items))


def test_env_within_a_text_is_refused():
    with pytest.raises(PipelineError, match="all of the text in the variable"):
        f"Token {env('TOKEN')}"
    for setting in ("f'Token {env(\"T\")}'", '"Token " + env("T")'):
        with pytest.raises(PipelineError, match="all of the text in the variable"):
            Pipeline.parse(f"replace('a', {setting})", trusted=True)


def test_a_finding_hides_the_secret_fields_of_its_input():
    with pytest.raises(AssertionError) as caught:
        check(Pipeline.parse("derive(x=1 / id)"), [{"id": 1, "password": "hunter2"}])
    assert "'password': ***" in str(caught.value)
    assert "hunter2" not in str(caught.value)


MOVES = ['pluck("password") | strip', 'rename(password="p")', 'derive(u=f"ann:{password}@host")']


@pytest.mark.parametrize("stages", MOVES)
def test_a_trace_hides_a_secret_field_that_a_stage_has_moved(stages, capsys):
    record, pipeline = {"user": "ann", "password": "hunter2"}, Pipeline.parse(stages, verbose=True)
    Path("logins.csv").write_text("user,password\nann,hunter2\n")
    assert "hunter2" in str(pipeline(record))
    for items in ([record], iter([record])):
        pipeline.run(items)
    Pipeline.parse(f'read_csv("logins.csv") | {stages}', trusted=True, verbose=True).run()
    trace = pipeline.trace(record)
    for shown in (capsys.readouterr().err, repr(trace), trace._repr_html_()):
        assert "***" in shown
        assert "hunter2" not in shown


def test_the_error_for_a_ragged_row_shows_no_secret_cell():
    Path("logins.csv").write_text("user,password,role\nann,x,admin\nbo,hunter2\n")
    with pytest.raises(StageError, match="the row has 2 cells") as caught:
        Pipeline.parse('read_csv("logins.csv")', trusted=True).run()
    assert "hunter2" not in str(caught.value)


@stage
def tokenize(text, pad_token="", token="", api_token="", hub_token=""):
    return text


@pytest.mark.parametrize("marker", ["[PAD]", "</s>", "<|endoftext|>", "pad", "##"])
def test_a_tokenizers_marker_is_no_secret(marker):
    p = tokenize(pad_token=marker)
    assert marker in repr(p)
    p.save("p.pipe")
    assert Pipeline.load("p.pipe", use={"tokenize": tokenize}) == p


@pytest.mark.parametrize(
    "setting", [{"token": "[PAD]"}, {"api_token": "short"}, {"hub_token": f"hf_{MARK}"}]
)
def test_a_token_that_may_log_in_is_a_secret(setting):
    p = tokenize(**setting)
    assert '="***"' in repr(p)
    with pytest.raises(PipelineError, match="holds a login or a token"):
        p.save("p.pipe")


@pytest.mark.parametrize("name", ["lookup", "join"])
def test_the_name_of_a_field_is_no_secret(name):
    text = f'{name}(read_csv("users.csv"), on={{"password": "user"}})'
    p = Pipeline.parse(text, trusted=True)
    assert repr(p) == f"Pipeline({text})"
    p.save("p.pipe")
