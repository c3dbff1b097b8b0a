from pipekit import Pipeline, expr
from pipekit.stages import (
    convert,
    derive,
    drop,
    lowercase,
    remove_spaces,
    sort,
    truncate,
    unique,
    where,
)


def lines(capsys):
    return capsys.readouterr().err.splitlines()


def test_a_value_gets_one_line_a_stage(capsys):
    assert Pipeline([remove_spaces, truncate(4), lowercase], verbose=True)("A B\x1bCD") == "ab\x1bc"
    assert lines(capsys) == [
        "remove_spaces() ==> AB\\x1bCD",
        "truncate(4) ==> AB\\x1bC",
        "lowercase() ==> ab\\x1bc",
    ]


def test_records_show_what_changed_and_who_dropped_them(capsys):
    p = convert(n=int) | where("n > 0") | unique("n") | derive(m=expr("n * 2")) | drop("text")
    Pipeline(p, verbose=True).run([{"n": n, "text": "x" * 99} for n in "011"])
    assert lines(capsys)[1:] == [
        "  input ==> {n: '0', text: '" + "x" * 38 + "…}",
        "  convert(n=int) ==> n: 0",
        "  where(n > 0) ==> dropped",
        "record 2",
        "  input ==> {n: '1', text: '" + "x" * 38 + "…}",
        "  convert(n=int) ==> n: 1",
        "  where(n > 0) ==> kept",
        '  unique("n") ==> kept',
        "  derive(m=n * 2) ==> m: 2",
        '  drop("text") ==> removed text',
        "record 3",
        "  input ==> {n: '1', text: '" + "x" * 38 + "…}",
        "  convert(n=int) ==> n: 1",
        "  where(n > 0) ==> kept",
        '  unique("n") ==> dropped',
    ]


def test_five_records_are_traced_or_the_one_followed(capsys):
    items = [{"n": n} for n in range(9)]
    Pipeline(where("n > 0"), verbose=True).run(items)
    assert [line for line in lines(capsys) if line[0] != " "] == [
        f"record {n}" for n in range(1, 6)
    ]
    (where("n > 0") | sort("n")).run(items, follow=8)
    assert lines(capsys) == [
        "record 8",
        "  input ==> {n: 7}",
        "  where(n > 0) ==> kept",
        '  sort("n") ==> taken in',
    ]


def test_tracing_consumes_no_iterator(capsys):
    p = Pipeline([iter, lambda it: {"it": it}, lambda box: list(box["it"])], verbose=True)
    assert p("ab") == p.trace("ab")[-1].output == ["a", "b"]


def test_a_trace_shows_each_value_as_it_was_then(capsys):
    def change(record):
        record["tags"].append(1)
        return record

    p = Pipeline([lambda _: {"tags": []}, change, change], verbose=True)
    assert [step.output["tags"] for step in p.trace(0)] == [[], [1], [1, 1]]
    p[1:2].run([{"tags": []}])
    assert lines(capsys)[1:] == ["  input ==> {tags: []}", "  change() ==> tags: [1]"]
