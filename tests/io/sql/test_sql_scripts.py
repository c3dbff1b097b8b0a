"""The SQL of `before=` and `after=`, and its parameters."""

from datetime import date

import pytest

from pipekit import Pipeline, PipelineError, StageError, param
from pipekit.io import incremental, read_jsonl, write_jsonl, write_sql


def test_the_hint_for_a_parameter_within_sql_works(db):
    write_sql(db.url, "t").run([{"id": 1}, {"id": 2}])
    spliced = write_sql(db.url, "t", before=f"delete from t where id = {param('n')}")
    with pytest.raises(PipelineError, match='write :n there, and give params={"n": param'):
        spliced.run([{"id": 3}], params={"n": "1"})

    settings = 'before="delete from t where id = :n", params={"n": param("n", 0)}'
    bound = Pipeline.parse(f'write_sql("{db.url}", "t", {settings})', trusted=True)
    bound.run([{"id": 3}], params={"n": "1"})
    assert db.column("select id from t order by id") == [2, 3]


def test_each_statement_takes_the_values_that_it_names(db):
    text = "it's; \\ :n $1 %s"
    before = """create table t (n integer, v text); -- no :value; here
        insert into t values (:n, :text); insert into t values (0, ':n;%');
        insert into t values (:n + 1, :nothing); -- the end"""
    after = ["update t set n = n * :n where v = :text"]
    params = {"n": 5, "text": text, "nothing": None}
    write_sql(db.url, "t", before=before, after=after, params=params).run([])
    assert db("select * from t order by n") == [(0, ":n;%"), (6, None), (25, text)]


def test_a_date_is_compared_as_in_a_query(db):
    db(f"create table t (at {'timestamp' if db.is_postgres else 'text'})")
    db("insert into t values ('2024-03-03 23:00'), ('2024-03-04T00:00:00')")
    before = "delete from t where at = :day"
    write_sql(db.url, "t", before=before, params={"day": date(2024, 3, 4)}).run([])
    assert db.column("select count(*) from t") == [1]


def test_a_script_with_parameters_still_cannot_commit(db):
    write_sql(db.url, "t").run([{"id": 1}])
    sink = write_sql(db.url, "t", before="delete from t where id = :n; commit", params={"n": 1})
    with pytest.raises(StageError, match="leave out BEGIN"):
        sink.run([{"id": 2}])
    assert db.column("select id from t") == [1]


def test_sqlite_asks_for_the_type_of_a_numeral(sqlite):
    sink = write_sql(sqlite.url, "t", before="select :n", params={"n": param("n")})
    with pytest.raises(StageError, match=r'param\("n", 0\)'):
        sink.run([{"id": 1}], params={"n": "5"})


def test_parameters_with_no_script_are_refused():
    with pytest.raises(PipelineError, match="before= and after="):
        write_sql("sqlite:///a.db", "t", params={"n": 1})


def test_parameters_are_no_part_of_a_bookmarks_identity(db):
    write_jsonl("in.jsonl").run([{"id": 1}])
    source = incremental(read_jsonl("in.jsonl"), by="id")
    (source | write_sql(db.url, "t", after="select 0")).run(state="state.json")
    for n in (1, 2):
        sink = write_sql(db.url, "t", after="select :n + 0", params={"n": n})
        (source | sink).run(state="state.json")
    assert db.column("select id from t") == [1]


def test_before_and_after_run_within_the_transaction(db):
    before = "create table t (n integer, s text); insert into t values (0, 'a;$$%s');"
    for after, message in [("select * from missing", "missing"), ("commit", "(?i)transaction")]:
        with pytest.raises(StageError, match=message):
            write_sql(db.url, "t", before=before, after=after).run([{"n": 1}])
    write_sql(db.url, "t", before=before, after=["update t set n = n + 1"]).run([{"n": 1}])
    assert db("select * from t order by n") == [(1, "a;$$%s"), (2, None)]
