"""Replacing the rows of a table whose column is text."""

import re
from decimal import Decimal

import pytest

from pipekit import Pipeline, StageError
from pipekit.io import write_sql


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
