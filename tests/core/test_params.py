import os
from datetime import date
from pathlib import Path

import pytest

from pipekit import Pipeline, PipelineError, param
from pipekit.io import fetch, write_lines
from pipekit.stages import take, truncate
from tests.processes import pipekit


def parse(text):
    return Pipeline.parse(text, trusted=True)


def test_a_value_gets_the_type_of_its_setting_or_its_default():
    assert take(param("n")).run("a b c".split(), params={"n": "2"}).items == ["a", "b"]
    p = Pipeline.parse(
        'derive(a=param("a"), b=param("b", 1) + 1, c=param("c", date("2024-01-01")))'
    )
    given = {"a": "007", "b": "5", "c": "2024-03-01"}
    assert list(p.stream([{}], params=given)) == [{"a": "007", "b": 6, "c": date(2024, 3, 1)}]
    assert p.run([{}], params={"a": 1}).items == [{"a": 1, "b": 2, "c": date(2024, 1, 1)}]


def test_a_call_takes_the_defaults():
    assert truncate(param("n", 2))("abc") == "ab"
    with pytest.raises(PipelineError, match="needs the parameter n"):
        truncate(param("n"))("abc")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "--set month=VALUE"),
        ({"month": "x", "mnth": "x"}, "no parameter 'mnth'"),
        ({"month": "x", "n": "many"}, "the parameter n"),
        ({"month": "x", "n": "-1"}, "at least 0"),
    ],
)
def test_a_wrong_one_fails_before_anything_is_read(params, message):
    p = parse('read_csv("none.csv") | where(m == param("month")) | take(param("n", 1))')
    with pytest.raises(PipelineError, match=message):
        p.run(params=params)


@pytest.mark.parametrize(
    "text",
    [
        'take(param("n", 3))',
        'where(x in (param("a"), "b"))',
        """write_csv(f"out/{param('m')}-{param('n', 1):02d}-{{x}}.csv")""",
        """derive(t=f"{x}{param('m')}")""",
    ],
)
def test_a_saved_pipeline_keeps_the_reference(text):
    parse(text).save("a.pipe")
    assert Pipeline.load("a.pipe", trusted=True) == parse(text)
    assert str(parse(text)) == text


def test_pythons_own_f_string_keeps_it_too():
    p = write_lines(f"out/{param('month')}.txt")
    assert str(p) == """write_lines(f"out/{param('month')}.txt")"""
    p.run(["a"], params={"month": "2024-03"})
    assert os.listdir("out") == ["2024-03.txt"]


def test_it_shows_in_messages_and_reaches_nested_stages_and_workers():
    p = parse('parallel(when(x > 0, expect(x > param("least", 0))), 2)')
    with pytest.raises(Exception, match=r"expect\(x > 5\)"):
        p.run([{"x": 1}], params={"least": "5"})


@pytest.mark.parametrize("value", ["../x", "..", "a/b", "a\\b", "", "~root", "/etc", "{k}"])
def test_it_cannot_leave_the_folder(value):
    with pytest.raises(PipelineError, match="cannot leave the folder"):
        parse("""write_lines(f"{param('p')}/a.txt")""").run(["a"], params={"p": value})


def test_it_is_no_glob_no_pattern_no_condition_and_no_sql():
    Path("a.txt").write_text("a\n")
    with pytest.raises(Exception, match="no file"):
        parse("""read_lines(f"{param('p')}.txt")""").run(params={"p": "*"})
    assert parse("""sub(f"{param('p')}", "")""").run(["a.b"], params={"p": "."}).items == ["ab"]
    with pytest.raises(PipelineError, match="no condition"):
        parse('where(param("p"))').run([{}], params={"p": "x > 1"})
    with pytest.raises(PipelineError, match="within SQL"):
        parse("""read_sql("sqlite:///a.db", f"select {param('p')}")""").run(params={"p": "1"})
    parse('write_sql("sqlite:///a.db", "t")').run([{"n": 1}])
    bound = parse('read_sql("sqlite:///a.db", "select :p as p", {"p": param("p")})')
    assert bound.run(params={"p": "'; --"}).items == [{"p": "'; --"}]


def test_it_is_escaped_within_a_url():
    def url(template, value):
        use = {"show": lambda item, url: url}
        return (
            Pipeline.parse(f'show(f"{template}")', use=use).run([1], params={"p": value}).items[0]
        )

    assert (
        url("http://h/a/{param('p')}?q={param('p')}", "x/y&z") == "http://h/a/x%2Fy%26z?q=x%2Fy%26z"
    )
    for template, value in [
        ("http://h/{param('p')}/x", ".."),
        ("http://h{param('p')}/", ".example"),
    ]:
        with pytest.raises(PipelineError, match="within"):
            url(template, value)


def test_for_a_bookmark_it_is_its_value_written_out():
    Path("a.jsonl").write_text('{"at": 1, "k": "x"}\n')
    text = 'incremental(read_jsonl({}), by="at") | where(k == {})'
    assert parse(text.format('"a.jsonl"', '"x"')).run(state="s.json").read == 1
    p = parse(text.format('param("file")', 'param("k")'))
    assert p.run(state="s.json", params={"file": "a.jsonl", "k": "x"}).items == []


def test_a_job_and_the_command_line_give_values():
    Path("a.txt").write_text("abc\n")
    Path("cut.pipe").write_text('truncate(param("n"))')
    done = pipekit(
        "run", 'read_lines("a.txt")', "uppercase", "-f", "cut.pipe", "len", "--set", "n=2"
    )
    assert done.stdout == "2\n"
    assert "needs the parameters n" in pipekit("explain", "-f", "cut.pipe").stdout
    text = 'read_lines("a.txt") | truncate(param("n")) | write_lines("b.txt")'
    Path("pipekit.toml").write_text(f"[jobs.cut]\npipeline = '{text}'\nparams = {{ n = 1 }}\n")
    assert pipekit("job", "run", "cut").returncode == 0
    assert Path("b.txt").read_text() == "a\n"


def test_after_in_it_is_a_list_and_a_fields_name_says_nothing_of_its_place():
    p = parse("""where(id in param("ids")) | fill(pattern=f"{param('p')}")""")
    found = p.run([{"id": "1"}, {"id": "12"}], params={"ids": '["12"]', "p": "a.b/c"}).items
    assert found == [{"id": "12", "pattern": "a.b/c"}]


def test_a_parameter_in_a_request_is_sent_as_it_is(serve):
    seen = []
    url = serve(lambda request: seen.append(request.query) or {}).url
    settings = {"q": param("q"), "r": f"<{param('q')}>{{id}}"}
    fetch(url, into="x", params=settings).run([{"id": 1, "pin": 7}], params={"q": "{pin}"})
    assert seen == [{"q": "{pin}", "r": "<{pin}>1"}]


def test_parameters_are_listed_and_can_be_filled_in_one_at_a_time():
    pipeline = Pipeline.parse(
        """where(row in param("known")) | truncate(param("n", 5))"""
        """ | replace("a", f"{param('left')}{param('right')}")"""
    )
    assert pipeline.params == {"known": ..., "n": 5, "left": ..., "right": ...}
    partly = pipeline.with_params(n="2", left="<")
    assert partly.params == {"known": ..., "left": "<", "right": ...}
    whole = partly.with_params(known=["abc"], right=">")
    assert whole.run(["abc", "ab"]).items == ["<>b"]
    with pytest.raises(PipelineError, match="no parameter 'm'"):
        pipeline.with_params(m=1)
