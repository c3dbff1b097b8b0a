from decimal import Decimal

import pytest

from pipekit import StageError
from pipekit.io import write_sql


def test_evolve_adds_the_column_that_the_error_names_it_for(db):
    write_sql(db.url, "t").run([{"n": 1}])
    with pytest.raises(StageError, match="evolve=True"):
        write_sql(db.url, "t").run([{"n": 2, "more": "x"}])
    write_sql(db.url, "t", evolve=True).run([{"n": 2, "more": "x"}])
    assert db("select n, more from t order by n") == [(1, None), (2, "x")]


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("smallint", 1, 2**40),
        ("integer", 1, 2.5),
        ("integer", 1, "2.5"),
        ("integer", 1, "A7"),
        ("real", 0.5, 1.23456789),
        ("numeric(4,1)", Decimal("0.5"), Decimal("1234.25")),
        ("varchar(2)", "ab", "abc"),
    ],
)
def test_evolve_widens_a_type_and_keeps_every_value(db, kind, old, new):
    db(f'create table t (i integer, "v" {kind})')
    write_sql(db.url, "t").run([{"i": 1, "v": old}])
    write_sql(db.url, "t", evolve=True).run([{"i": 2, "v": new}])
    assert list(map(str, db.column("select v from t order by i"))) == [str(old), str(new)]


@pytest.mark.parametrize("text", ["n/a", "1,500", "03/04/2024"])
def test_text_that_may_be_a_number_or_a_blank_never_makes_a_column_text(db, text):
    write_sql(db.url, "t").run([{"n": 1}])
    with pytest.raises(StageError, match="record 2"):
        write_sql(db.url, "t", evolve=True).run([{"n": "2", "more": 1}, {"n": text}])
    write_sql(db.url, "t", evolve=True).run([{"n": "3"}])
    assert db("select * from t order by n") == [(1,), (3,)]


def test_sqlite_goes_on_numbering_its_rows(sqlite):
    sqlite("create table t (id integer primary key autoincrement, v integer)")
    sqlite("insert into t values (100, 1)")
    sqlite("delete from t")
    write_sql(sqlite.url, "t", evolve=True).run([{"v": "word"}])
    with pytest.raises(StageError, match="it is a key"):
        write_sql(sqlite.url, "t", evolve=True).run([{"id": "word"}])
    assert sqlite("select * from t") == [(101, "word")]
