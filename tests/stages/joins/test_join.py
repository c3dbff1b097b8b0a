"""The kinds of `join`, and the names of the fields that it adds."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipekit import PipelineError, StageError, env, param, testing
from pipekit.io import read_csv, write_csv
from pipekit.stages import join, parallel
from tests.paths import PATHS, taking
from tests.stages.keyed_rows import ROWS, run, save


@settings(max_examples=150)
@given(ROWS, ROWS, st.sampled_from(["inner", "left", "anti"]), st.sampled_from(["records", *PATHS]))
def test_join_is_two_nested_loops(rows, others, how, path):
    records, other = run(source := save(rows)), [{"k": k, "n": n} for k, n in [*others, ("z", 1)]]
    expected = []
    for record in records:
        found = [one["n"] for one in other if one["k"] == record["k"] != ""]
        if how == "anti":
            expected += [] if found else [record]
        else:
            expected += [{**record, "o_n": n} for n in found or [None] * (how == "left")]
    with taking(path, 100):
        assert run(f'{source} | join(other, "k", "{how}", prefix="o_")', other=other) == expected


def test_a_join_never_puts_two_fields_under_one_name():
    other = [{"k": 1, "n": 2}, {"k": 1, "n": 3}]
    with pytest.raises(StageError, match="prefix="):
        run('join(other, "k")', [{"k": 1, "n": 1}], other=other)
    with pytest.raises(StageError, match="both the record and the source"):
        run('join(other, "k", prefix="o_")', [{"k": 1}, {"k": 1, "n": 1}], other=other)
    with pytest.raises(StageError, match="use join"):
        run('lookup(other, "k")', [{"k": 1}], other=other)


@pytest.fixture(autouse=True)
def _files():
    Path("ours.csv").write_text("id,name\n1,Ann\n2,Bo\n,Cy\n")
    Path("theirs.csv").write_text("key,name\n1,a\n3,c\n1,b\n,d\n")


def joined(how):
    return join(read_csv("theirs.csv"), on={"id": "key"}, how=how, prefix="their_")


@pytest.mark.parametrize("how", ["full", env("HOW"), param("how", "full")])
def test_a_full_join_ends_with_the_unmatched_records_of_the_source(how, monkeypatch):
    monkeypatch.setenv("HOW", "full")
    (read_csv("ours.csv") | joined(how) | write_csv("out.csv")).run()
    lines = ["id,name,their_name", "1,Ann,a", "1,Ann,b", "2,Bo,", ",Cy,", "3,,c", ",,d"]
    assert Path("out.csv").read_text().split() == lines


def test_the_unmatched_records_come_once_however_many_batches_there_are():
    records = [{"id": "1", "name": "x"}] * 5_000 + [{"id": "3", "name": "y"}]
    for results in (joined("full").run(records).items, list(joined("full").stream(records))):
        assert [one["their_name"] for one in results if one["name"] is None] == ["d"]


def test_a_full_join_with_an_empty_side_gives_the_other():
    assert len(joined("full").run([]).items) == 4
    Path("theirs.csv").write_text("key,name\n")
    assert len((read_csv("ours.csv") | joined("full")).run().items) == 3


def test_workers_cannot_share_a_full_join():
    with pytest.raises(PipelineError):
        parallel(joined("full"))


def test_a_semi_join_keeps_each_matched_record_once_and_as_it_is():
    Path("ours.csv").write_text("id,name\n" + "1,Ann\n2,Bo\n,Cy\n" * 500)
    expected = [{"id": "1", "name": "Ann"}] * 500
    assert (read_csv("ours.csv") | joined("semi")).run().items == expected
    assert list(joined("semi").stream(read_csv("ours.csv").stream())) == expected


def test_a_full_join_of_tables_is_that_of_their_records():
    Path("ours.csv").write_text("id,name\n" + "1,Ann\n2,Bo\n,Cy\n" * 2_000)
    expected = list(joined("full").stream(read_csv("ours.csv").stream()))
    assert len(expected) == 8_002
    assert (read_csv("ours.csv") | joined("full")).run().items == expected


@pytest.mark.parametrize("how", ["inner", "semi", "full"])
def test_each_kind_keeps_to_what_it_declares(how):
    testing.check(joined(how), [{"id": "1", "name": "a"}, {"id": "2", "name": "b"}], examples=0)
