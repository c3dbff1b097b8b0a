"""`mode="replace"`, and when it leaves a table as it was."""

import re
from decimal import Decimal

import pytest

from pipekit import Pipeline, StageError
from pipekit.io import write_sql
from pipekit.stages import require


@pytest.mark.parametrize("number", ["int(n) * 2", "int(n) / 2", "len(n)"])
def test_derived_numbers_are_refused_and_both_hints_work(db, number):
    def run(middle="", settings=""):
        load = f'write_sql("{db.url}", "t", mode="replace"{settings})'
        Pipeline.parse(f"derive(n={number}) | {middle}{load}", trusted=True).run([{"n": "10"}])

    write_sql(db.url, "t").run([{"n": "9"}])
    with pytest.raises(StageError, match="compares as text") as caught:
        run()
    assert db.column("select n from t") == ["9"]

    before, conversion = re.search("(before=.*); to .* put (.*) last", str(caught.value)).groups()
    run(middle=f"{conversion} | ")
    assert isinstance(db.column("select n from t")[0], str)
    run(settings=f", {before}")
    assert not isinstance(db.column("select n from t")[0], str)


@pytest.mark.parametrize("number", [1, 1.5, Decimal("1.50")])
def test_numbers_from_the_source_are_refused(db, number):
    db("create table t (n text)")
    with pytest.raises(StageError, match="compares as text"):
        write_sql(db.url, "t", mode="replace").run([{"n": None}, {"n": number}])


def test_a_field_of_numbers_and_a_late_word_loads_again(db):
    records = [{"n": 1}] * 2_000 + [{"n": "word"}]
    for _ in range(2):
        write_sql(db.url, "t", mode="replace").run(records)
    assert db.column("select distinct n from t order by n") == ["1", "word"]


def test_replace_keeps_the_table_and_is_not_fooled_by_an_empty_source(db):
    db("create table t (n integer unique)")
    load = write_sql(db.url, "t", mode="replace")
    load.run([{"n": 1}])
    load.run([{"n": 2}])
    for items, message in [([{"n": 3}] * 2, "(?i)unique"), ([], "allow_empty=True")]:
        with pytest.raises(StageError, match=message):
            load.run(items)
        assert db("select * from t") == [(2,)]
    write_sql(db.url, "t", mode="replace", allow_empty=True).run([])
    assert db("select * from t") == []


def test_a_misspelt_require_on_records_with_no_header_empties_no_table(db):
    db("create table t as select 'a' as address")
    with pytest.raises(StageError, match='no record passed require\\("email"\\)'):
        (require("email") | write_sql(db.url, "t", "replace")).run([{"address": "b"}])
    assert db("select * from t") == [("a",)]


def test_replace_does_not_turn_converted_numbers_back_into_text(db):
    records, load = [{"n": "9"}, {"n": "10"}], f'write_sql("{db.url}", "t", mode="replace"'

    def run(text):
        Pipeline.parse(text, trusted=True).run(records)

    run(f"{load})")
    with pytest.raises(StageError, match="compares as text") as caught:
        run(f"convert(n=int) | {load})")
    hint = re.search("before=.*(?=; to store)", str(caught.value))[0]
    run(f"convert(n=int) | {load}, {hint})")
    assert db("select max(n) from t") == [(10,)]
