"""`melt` and `pivot`."""

from pathlib import Path

import pytest

from pipekit import Pipeline, StageError
from tests.paths import PATHS, taking
from tests.stages.keyed_rows import run


@pytest.mark.parametrize("path", ["records", *PATHS])
def test_melt_and_pivot_undo_each_other(path):
    Path("a.csv").write_text("id;2023;2024\n" + "".join(f"{n};1.{n:03};{n},5\n" for n in range(99)))
    with taking(path):
        long = run('read_csv("a.csv") | melt("i*") | convert(value=float)')
        assert long[2:4] == [
            {"id": "1", "name": "2023", "value": 1001},
            {"id": "1", "name": "2024", "value": 1.5},
        ]
        assert run('read_csv("a.csv") | melt("id") | pivot("id")') == run('read_csv("a.csv")')
        with pytest.raises(StageError, match=r"record 2 .*\n.*is both"):
            run('read_csv("a.csv") | melt("id") | derive(id=1) | pivot("id")')
    assert run(
        'pivot("k")', [{"k": 1, "name": 1, "value": 2}, {"k": 2, "name": "b", "value": 3}]
    ) == [
        {"k": 1, "1": 2, "b": None},
        {"k": 2, "1": None, "b": 3},
    ]


def test_pivot_takes_a_key_that_is_named_twice_as_one():
    long = [{"k": 1, "name": "a", "value": 5}]
    assert Pipeline.parse('pivot(["k", "k"])').run(long).items == [{"k": 1, "a": 5}]


SECRET = "hunter2hunter2"
LOGINS = [{"user": "ann", "site": "shop", "password": SECRET}]
PIVOTS_OF_A_SECRET = [
    'pivot("user", "site", "password")',
    'rename(password="p") | pivot("user", "site", "p")',
    'derive(p=password + "!") | drop("password") | pivot("user", name="site", value="p")',
    'melt("user", "site") | pivot("user", "site")',
]


@pytest.mark.parametrize("verb", ["run", "stream"])
@pytest.mark.parametrize("then", ["convert(shop=int)", 'rename(shop="s") | convert(s=int)'])
@pytest.mark.parametrize("stages", PIVOTS_OF_A_SECRET)
def test_a_pivoted_secret_is_in_no_error(stages, then, verb):
    pipeline = Pipeline.parse(f"{stages} | {then}")
    with pytest.raises(StageError, match=r"is '\*\*\*'") as raised:
        list(getattr(pipeline, verb)(LOGINS))
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("then", ["dict", 'parallel(nested, 1, "threads")'])
@pytest.mark.parametrize("stages", PIVOTS_OF_A_SECRET)
def test_a_pivoted_secret_is_in_no_trace(stages, then, capsys):
    use = {"nested": lambda record: {"all": {"shop": record["shop"]}}}
    pipeline = Pipeline.parse(f"{stages} | {then}", use=use, trusted=True)
    assert SECRET in str(Pipeline(pipeline, verbose=True).run(LOGINS).items)
    trace = capsys.readouterr().err
    assert "shop: ***" in trace
    assert SECRET not in trace


def test_pivot_hides_nothing_for_a_secret_that_it_drops():
    with pytest.raises(StageError, match="ann is 'shop'"):
        run('derive(id=1) | pivot("id", "user", "site") | convert(ann=int)', LOGINS)
