"""Running an incremental source, and collecting the ids that come."""

from pipekit import Pipeline
from pipekit.io import incremental, read_jsonl, read_sql, write_jsonl

STATE = {"state": "state.json"}


def source(*records):
    write_jsonl("in.jsonl").run(records)
    return read_jsonl("in.jsonl")


def ids(p):
    return [row["id"] for row in p.run(**STATE).items]


def synced(db, column, values, query="select * from t where at > :since", stages=(), **settings):
    """Insert the values one by one, with a run after each, and give the ids that came."""
    db(f"create table t (id integer, at {column})")
    p = incremental(Pipeline([read_sql(db.url, query), stages]), "at", "id", "since", **settings)
    found = []
    for id, value in enumerate(values, 1):
        db(f"insert into t values ({id}, '{value}')")
        found += ids(p)
    return found + ids(p)
