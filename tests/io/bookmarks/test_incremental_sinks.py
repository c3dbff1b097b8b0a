"""What a source that resumes asks of the stages and sinks after it."""

import sys
from datetime import date
from pathlib import Path

import pytest

from pipekit import Checkpoint, Part, PipekitError, Pipeline, PipelineError, StageError, expr, stage
from pipekit.io import incremental, read_jsonl, singer_tap, write_jsonl, write_sql, write_table
from pipekit.runtime.needs import Grouping, Needs
from pipekit.stages import aggregate, branch, convert, fold, merge, number_rows, take
from tests.io.bookmarks.runs import STATE

TAP = """
import argparse, json
parser = argparse.ArgumentParser()
for name in ("--config", "--state"):
    parser.add_argument(name, type=lambda path: json.load(open(path)), default={})
done = parser.parse_args().state.get("at", 0)
schema = {"properties": {"at": {"type": "integer"}, "k": {"type": "string"}}}
print(json.dumps({"type": "SCHEMA", "stream": "t", "schema": schema, "key_properties": ["at"]}))
for record in map(json.loads, open("in.jsonl")):
    if record["at"] > done:
        print(json.dumps({"type": "RECORD", "stream": "t", "record": record}))
print(json.dumps({"type": "STATE", "value": {"at": record["at"]}}))
"""
COUNT = aggregate(by="k", n=expr("count()"))
URL = "sqlite:///test.db"
UPSERT = write_sql(URL, "t", "upsert", "k")


@pytest.fixture(autouse=True)
def _no_records_yet():
    Path("in.jsonl").touch()


def arrive(*times, k="a"):
    write_jsonl("in.jsonl", mode="append").run([{"at": at, "k": k} for at in times])


def by_time(**settings):
    return incremental(read_jsonl("in.jsonl"), "at", **settings)


def by_tap(**settings):
    Path("tap.py").write_text(TAP)
    return singer_tap([sys.executable, "tap.py"], **settings)


@pytest.fixture(params=[by_time, by_tap])
def new(request):
    """Make a source that resumes, of the records that have arrived."""
    return request.param


def parse(text):
    return Pipeline.parse(text, trusted=True)


def written(pipeline):
    return pipeline.run(**STATE).written


@stage(kind="stream")
class tally:
    needs = Needs(grouping=Grouping({}))

    def __call__(self, records):
        yield {"k": "all", "n": len(list(records))}


@pytest.mark.parametrize(
    "totals",
    [
        COUNT,
        fold(max, 0, by="k"),
        tally,
        *map(
            parse,
            [
                "aggregate(n=count())",
                "aggregate(by=k, first=min(at))",
                "aggregate(by=k, last=max(at), n=count())",
                'pivot("k", name="k2", value="at")',
                "describe",
                'per_group("k", number_rows("n"))',
                'per_group("k", aggregate(by=k, n=count()))',
                'per_group("k", sort("at") | take(1))',
                'parallel(aggregate(by=k, n=count()), executor="threads")',
                "derive(at=at // 10) | aggregate(by=[at, k], n=count())",
                "aggregate(by={'at': at // 10}, n=count())",
                "aggregate(by=[at, k], n=count()) | aggregate(by=k, n=sum(n))",
            ],
        ),
    ],
    ids=str,
)
def test_totals_of_only_the_new_records_are_not_upserted(new, totals):
    with pytest.raises(PipelineError, match="gets only the new records"):
        written(new() | totals | UPSERT)


@pytest.mark.parametrize(
    "rest",
    [
        branch(write_sql(URL, "raw"), COUNT | UPSERT),
        COUNT | branch(write_sql(URL, "log"), UPSERT),
        COUNT | write_sql(URL, key="k"),
        COUNT | parse('singer_target("target", stream="t", key="k")'),
        COUNT | parse('write_singer("t", key="k")'),
    ],
    ids=str,
)
def test_totals_are_followed_to_any_sink_that_upserts(new, rest):
    with pytest.raises(PipelineError, match="gets only the new records"):
        written(merge(new()) | rest)


def test_partial_totals_can_be_allowed_and_the_bookmark_stays(new, sqlite):
    arrive(1, 2, 3)
    written(new() | parse("derive(n=0)") | UPSERT)
    arrive(4)
    with pytest.raises(PipelineError, match="allow_partial_totals=True"):
        written(new() | COUNT | UPSERT)
    written(new(allow_partial_totals=True) | COUNT | UPSERT)
    assert sqlite.column("select n from t") == [1]


@pytest.mark.parametrize(
    "pipeline",
    [
        by_time() | COUNT | write_sql(URL, "log"),
        by_time() | branch(UPSERT, COUNT | write_table),
        by_time() | parse("aggregate(by=k)") | UPSERT,
        by_time() | parse("aggregate(by=k, last=max(at))") | UPSERT,
        by_time() | parse('per_group("k", sort("at"))') | UPSERT,
        by_time() | parse('per_group("k", sort("at", descending=True) | take(1))') | UPSERT,
        merge(by_time(), read_jsonl("in.jsonl") | COUNT) | UPSERT,
        incremental(parse('read_jsonl("in.jsonl") | aggregate(by=k, n=count())'), "n") | UPSERT,
    ],
    ids=str,
)
@pytest.mark.parametrize("verbose", [False, True])
def test_totals_that_overwrite_nothing_wrongly_are_allowed(pipeline, verbose):
    arrive(1, 2)
    assert written(Pipeline([pipeline], verbose=verbose))


def test_a_tap_with_no_state_may_be_totalled():
    arrive(1, 2)
    assert (by_tap() | COUNT | UPSERT).run().written == 1


def test_totals_within_a_source_that_is_given_the_bookmark_must_group_by_it(sqlite):
    @stage(kind="source")
    def since(start=0):
        return [record for record in read_jsonl("in.jsonl").stream() if record["at"] >= start]

    by_key = since | parse("aggregate(by=k, at=max(at), n=count())")
    with pytest.raises(PipelineError, match="leave out param=, or group by at too"):
        written(incremental(by_key, "at", param="start") | UPSERT)
    by_both = since | parse("aggregate(by=[k, at], n=count())")
    for _ in range(2):
        arrive(1)
        written(incremental(by_both, "at", param="start") | UPSERT)
    assert sqlite.column("select n from t") == [2]


@pytest.mark.parametrize(
    "totals",
    [
        "aggregate(by=at, n=count())",
        'where(at > 0) | convert(k=str) | select("k", "at") | aggregate(by=[k, at], n=count())',
        'rename(at="day") | aggregate(by={"at": day}, n=count())',
        "aggregate(by=[at, k], n=count()) | aggregate(by=at, n=sum(n))",
    ],
)
def test_groups_of_the_cursor_are_totalled_until_one_spans_runs(sqlite, totals):
    rest = parse(totals) | write_sql(URL, "t", "upsert", "at")
    for times in [(1, 1), (2, 2, 2), ()]:
        arrive(*times)
        written(by_time() | rest)
    arrive(2, 3)
    with pytest.raises(StageError, match="whose at is 2(.|\n)*reload=1"):
        (by_time() | rest).run(**STATE, rejects="bad.jsonl")
    assert sqlite.column("select n from t order by at") == [2, 3]
    written(by_time(reload=1) | rest)
    assert sqlite.column("select n from t order by at") == [2, 4, 1]


def test_a_time_that_is_cut_to_its_day_is_no_longer_the_cursor():
    by_day = convert(at=date) | aggregate(by="at", n=expr("count()"))
    with pytest.raises(PipelineError, match="just as the source gives it"):
        written(by_time() | by_day | UPSERT)


@stage(kind="source", takes_run=True)
def own_source(context):
    yield Part(read_jsonl("in.jsonl").run().items, checkpoint=Checkpoint("own", 1))


@pytest.mark.parametrize("source", [by_time, by_tap, own_source])
def test_a_run_that_stops_early_stores_nothing_but_may_print(source, sqlite):
    arrive(1, 2, 3)
    with pytest.raises(StageError, match="the same records again"):
        written(source() | take(2) | UPSERT)
    assert sqlite("select name from sqlite_master") == []
    (source() | take(2) | UPSERT).run(**STATE, dry_run=True)
    for printer in (write_table(), write_jsonl(), parse('write_singer("t")')):
        assert written(source() | take(2) | printer) == 2
    assert written(source() | UPSERT) == 3


@pytest.mark.parametrize("name", [None, "mine"])
def test_a_dropped_table_is_an_error_and_can_be_loaded_again(new, db, name):
    def load(**settings):
        return (new(name=name, **settings) | write_sql(db.url, "t")).run(state=db.url).written

    arrive(1, 2)
    load()
    db("drop table t")
    arrive(3)
    with pytest.raises(PipelineError, match='the table "t" is gone(.|\n)*reload=1'):
        load()
    assert [load(reload=1), load(reload=1), load(), load(reload=1)] == [3, 0, 0, 0]
    db("drop table t")
    with pytest.raises(PipelineError, match="reload=2"):
        load()


def test_a_dropped_table_of_a_stream_is_an_error(db):
    arrive(1, 2)
    written(by_tap() | write_sql(db.url))
    db("drop table t")
    arrive(3)
    with pytest.raises(StageError, match='the table "t" is gone'):
        written(by_tap() | write_sql(db.url))
    assert written(by_tap(reload=1) | write_sql(db.url)) == 3


FILES = {
    'write_csv("a.csv", mode="append")': "a.csv",
    'write_jsonl("a.jsonl.gz", mode="append")': "a.jsonl.gz",
    'write_lines("a.txt", mode="append")': "a.txt",
    'write_parquet("a.parquet", mode="append")': "a.parquet",
    'write_csv("out/{k}.csv", mode="append", by="k")': "out/a.csv",
}


@pytest.mark.parametrize(("sink", "path"), FILES.items())
def test_a_deleted_file_is_an_error_and_both_hints_work(sink, path):
    arrive(1, 2)
    written(by_time() | parse(sink))
    Path(path).unlink()
    arrive(3)
    with pytest.raises(PipekitError, match=f"{path} is gone(.|\n)*allow_missing_output=True"):
        written(by_time() | parse(sink))
    assert not Path(path).exists()
    assert written(by_time(allow_missing_output=True) | parse(sink)) == 1
    Path(path).unlink()
    assert written(by_time(reload=1) | parse(sink)) == 3


@pytest.mark.parametrize("sink", [*FILES, f'write_sql("{URL}", "t")'])
def test_an_output_that_got_no_record_is_not_missed(sink):
    pipeline = by_time() | parse(f"where(at > 1) | {sink}")
    for at, count in [(1, 0), (2, 1)]:
        arrive(at)
        assert written(pipeline) == count


def test_a_table_that_is_emptied_or_that_the_run_itself_drops_is_not_missed(sqlite):
    sinks = branch(write_sql(URL, "t"), write_sql(URL, "staging", after="drop table staging"))
    for at in (1, 2):
        arrive(at)
        written(by_time() | sinks)
        assert sqlite.column("select at from t") == [at]
        sqlite("delete from t")


def test_a_named_bookmark_may_go_on_to_another_output():
    for at in (1, 2):
        arrive(at)
        assert written(by_time(name="mine") | write_jsonl(f"{at}.jsonl", mode="append")) == 1
    assert "jsonl" not in Path("state.json").read_text()


def test_a_bookmark_that_is_given_a_name_still_knows_its_outputs():
    arrive(1)
    sink = write_jsonl("out.jsonl", mode="append")
    written(by_time() | sink)
    Path("out.jsonl").unlink()
    with pytest.raises(PipelineError, match="out.jsonl is gone"):
        written(by_time(name="mine") | sink)


def test_a_reload_waits_until_the_files_of_the_other_keys_are_deleted():
    sink = parse('write_csv("out/{k}.csv", mode="append", by="k")')
    arrive(1)
    arrive(2, k="b")
    written(by_time() | sink)
    Path("out/a.csv").unlink()
    with pytest.raises(PipekitError, match="still in out/b.csv\n *first delete"):
        written(by_time(reload=1) | sink)
    assert not Path("out/a.csv").exists()
    Path("out/b.csv").unlink()
    assert [written(by_time(reload=1) | sink) for _ in range(2)] == [2, 0]
    assert Path("out/b.csv").read_text().split() == ["at,k", "2,b"]


@pytest.mark.parametrize(("sink", "path"), FILES.items())
def test_a_reload_adds_to_a_file_with_records_only_if_allowed(sink, path):
    arrive(1, 2)
    written(by_time() | parse(sink))
    old = Path(path).read_bytes()
    with pytest.raises(PipekitError, match=f"still in {path}(.|\n)*allow_duplicates=True"):
        written(by_time(reload=1) | parse(sink))
    assert Path(path).read_bytes() == old
    assert written(by_time(reload=1, allow_duplicates=True) | parse(sink)) == 2


def test_a_reload_needs_a_table_that_is_appended_to_empty(new, db):
    arrive(1, 2)
    written(new() | write_sql(db.url, "t"))
    with pytest.raises(PipekitError, match='still in the table "t"'):
        written(new(reload=1) | write_sql(db.url, "t"))
    assert db.column("select at from t") == [1, 2]
    db("delete from t")
    written(new(reload=1) | write_sql(db.url, "t"))
    written(new(reload=2) | write_sql(db.url, "t", before="delete from t"))
    assert db.column("select at from t") == [1, 2]


def test_a_reload_adds_no_rows_to_the_table_of_a_stream_with_no_key(sqlite):
    arrive(1, 2)
    written(by_tap() | write_sql(URL, key=[]))
    with pytest.raises(PipekitError, match='still in the table "t"'):
        written(by_tap(reload=1) | write_sql(URL, key=[]))
    assert sqlite.column("select at from t") == [1, 2]


def test_a_reload_upserts_the_table_of_a_stream_with_a_key(sqlite):
    arrive(1, 2)
    for reload in (0, 1):
        assert written(by_tap(reload=reload) | write_sql(URL)) == 2
    assert sqlite.column("select at from t") == [1, 2]


def test_a_reload_into_a_sink_that_tells_of_no_output_is_noted(capsys):
    @stage(kind="sink")
    def send(records):
        list(records)

    arrive(1)
    for reload in (0, 1, 1):
        written(by_time(reload=reload) | branch(send, UPSERT, write_table))
    assert capsys.readouterr().err.count("may now hold some twice") == 1


def test_a_table_that_before_drops_is_an_error_and_both_hints_work(new, db):
    anew = write_sql(db.url, "t", before="drop table if exists t")
    arrive(1, 2)
    written(new() | anew)
    arrive(3)
    with pytest.raises(PipekitError, match='before= drops the table "t"'):
        written(new() | anew)
    written(new() | write_sql(db.url, "t"))
    assert db.column("select at from t") == [1, 2, 3]
    arrive(4)
    written(new(allow_missing_output=True) | anew)
    assert db.column("select at from t") == [4]


def test_the_before_of_another_sink_may_not_drop_a_table_even_with_no_new_record(sqlite):
    arrive(1)
    written(by_time() | branch(write_sql(URL, "t"), write_sql(URL, "u")))
    sinks = branch(write_sql(URL, "t"), write_sql(URL, "u", before="drop table t"))
    with pytest.raises(PipekitError, match='before= drops the table "t"'):
        written(by_time() | sinks)
    assert sqlite.column("select at from t") == [1]


@pytest.mark.parametrize("mode", ["append", "upsert", "replace"])
def test_numbers_for_a_text_column_bring_no_advice_to_drop_the_table(sqlite, mode):
    sqlite("create table t (at text, k text primary key)")
    arrive(1)
    try:
        written(by_time() | write_sql(URL, "t", mode, "k"))
    except PipekitError as error:
        assert mode == "replace"
        assert "drop" not in str(error)


@pytest.mark.parametrize(
    "latest",
    ["aggregate(by=k, at=max(at))", 'per_group("k", sort("at", descending=True) | take(1))'],
)
def test_with_a_lookback_the_latest_of_each_key_is_found_within_the_source(sqlite, latest):
    with pytest.raises(PipelineError, match="move that stage within the source"):
        written(by_time(lookback=5) | parse(latest) | UPSERT)
    for at in (10, 8):
        arrive(at)
        written(incremental(read_jsonl("in.jsonl") | parse(latest), "at", lookback=5) | UPSERT)
    assert sqlite.column("select at from t") == [10]


def test_the_window_of_the_last_run_counts_as_a_lookback():
    arrive(10)
    written(by_time(lookback=5) | UPSERT)
    arrive(8)
    with pytest.raises(PipelineError, match="those may be older"):
        written(by_time() | parse("aggregate(by=k, at=max(at))") | UPSERT)


@pytest.mark.parametrize("by", [None, "k"])
def test_a_run_that_stops_early_adds_no_table_to_a_file(by):
    arrive(1, 2, 3)
    path = "{k}.txt" if by else "a.txt"
    with pytest.raises(StageError, match="the same records again"):
        written(by_time() | take(2) | write_table(path, mode="append", by=by))
    assert not Path("a.txt").exists()


@stage(kind="stream")
class serials:
    needs = Needs(numbers="r")

    def __call__(self, records):
        return ({**record, "r": n} for n, record in enumerate(records))


@pytest.mark.parametrize(
    "rest",
    [
        number_rows("r") | write_sql(URL, "t", "upsert", "r"),
        number_rows("r") | parse("convert(r=str)") | write_sql(URL, "t", "upsert", ["k", "R"]),
        number_rows("n") | parse('rename(n="r")') | write_sql(URL, key={"t": "r"}),
        number_rows("r") | parse('singer_target("target", stream="t", key="r")'),
        number_rows("r") | parse('write_singer("t", key="r")'),
        serials | write_sql(URL, "t", "upsert", "r"),
    ],
    ids=str,
)
def test_numbers_that_start_again_are_no_key_for_an_upsert(new, rest):
    with pytest.raises(PipelineError, match="starts again in each run"):
        written(new() | rest)


def test_rows_may_be_numbered_within_the_source_or_beside_the_key(sqlite):
    within = incremental(read_jsonl("in.jsonl") | number_rows("r"), "at")
    for at in (1, 2):
        arrive(at)
        written(within | write_sql(URL, "t", "upsert", "r"))
        written(by_time() | number_rows("r") | write_sql(URL, "u", "upsert", "at"))
    assert sqlite("select r, at from t") == [(1, 1), (2, 2)]
    assert sqlite("select r, at from u") == [(1, 1), (1, 2)]
