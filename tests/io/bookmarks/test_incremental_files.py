"""With no `by`, `incremental` reads each file once."""

import json
import os
import re
import zipfile
from pathlib import Path

import pytest

from pipekit import Part, PipekitError, Pipeline, PipelineError, Sink, StageError, stage
from pipekit.core.binder import Binder
from pipekit.io import (
    incremental,
    read_csv,
    read_jsonl,
    read_parquet,
    read_sql,
    write_csv,
    write_parquet,
    write_sql,
)
from pipekit.plugin import Needs, SourcePath
from pipekit.runtime.paths import paths_of
from pipekit.stages import batch, merge, sort, take
from tests.processes import ROOT


def arrive(name, *ids):
    Path("inbox").mkdir(exist_ok=True)
    Path("inbox", name).write_text("".join(f"{line}\n" for line in ["id", *ids]))


def inbox(pattern="inbox/*.csv", **settings):
    return incremental(read_csv(pattern, file_field="file"), **settings)


def ids(pipeline):
    return [record["id"] for record in pipeline.run(state="state.json").items]


def stored(db):
    return db.column("select id from t order by id")


def parse(text):
    return Pipeline.parse(text, trusted=True)


BY_FILE = 'write_sql("sqlite:///t.db", "t", mode="replace", by="file")'


def test_each_file_is_read_once_in_whatever_order_they_arrive():
    Path("inbox").mkdir()
    assert ids(inbox()) == []
    arrive("b.csv", 1)
    assert ids(inbox()) == ["1"]
    arrive("a[1].csv", 2)
    arrive("c.csv", 3)
    assert [ids(inbox()), ids(inbox())] == [["2", "3"], []]
    assert ids(inbox(reload=1)) == ["2", "1", "3"]


def test_a_missing_folder_is_an_error():
    with pytest.raises(StageError, match="there is no folder inbox"):
        ids(inbox())


def test_an_old_file_is_opened_only_if_its_size_or_time_has_changed():
    arrive("a.csv", 1)
    ids(inbox())
    os.utime("inbox/a.csv", (5, 5))
    assert ids(inbox()) == []
    arrive("a.csv", 2)
    os.utime("inbox/a.csv", (5, 5))
    assert ids(inbox()) == []


@pytest.mark.parametrize(("changed", "expected"), [("skip", ["1"]), ("read", ["1", "1", "2"])])
def test_a_changed_file_is_an_error_that_names_the_ways_on(sqlite, changed, expected):
    arrive("a.csv", 1)
    (inbox() | write_sql(sqlite.url, "t")).run(state=sqlite.url)
    arrive("a.csv", 1, 2)
    with pytest.raises(StageError, match=f'(?s)a.csv has changed.*changed="{changed}"'):
        (inbox() | write_sql(sqlite.url, "t")).run(state=sqlite.url)
    (inbox(changed=changed) | write_sql(sqlite.url, "t")).run(state=sqlite.url)
    (inbox() | write_sql(sqlite.url, "t")).run(state=sqlite.url)
    assert stored(sqlite) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"mode": "replace", "by": "file"}, ["1", "3", "4", "5"]),
        ({"mode": "upsert", "key": "id"}, ["1", "2", "3", "4", "5"]),
    ],
)
def test_a_changed_file_is_read_again_where_that_does_no_harm(db, settings, expected):
    load = inbox() | (lambda record: record) | write_sql(db.url, "t", **settings)
    arrive("a.csv", 1, 2)
    arrive("b.csv", 3)
    load.run(state=db.url)
    arrive("a.csv", 1, 4, 5)
    assert [load.run(state=db.url).read for _ in range(2)] == [3, 0]
    assert stored(db) == expected


def test_a_changed_file_replaces_its_own_output_file():
    load = inbox() | parse('write_csv("out/{file}.csv", by="file")')
    arrive("a.csv", 1)
    arrive("b.csv", 2)
    load.run(state="state.json")
    arrive("a.csv", 3, 4)
    load.run(state="state.json")
    assert sorted(record["id"] for record in read_csv("out/*").stream()) == ["2", "3", "4"]


def test_the_key_must_still_be_the_name_of_the_file():
    arrive("a.csv", 1)
    source = 'incremental(read_csv("inbox/*.csv", file_field="f"))'
    assert parse(f'{source} | rename(f="file") | {BY_FILE}').run(state="state.json").written == 1
    source = source.replace('"f"', '"file"')
    with pytest.raises(PipelineError, match="would replace what it holds for each file"):
        parse(f'{source} | derive(file="all") | {BY_FILE}').run(state="state.json")


def test_a_late_record_of_a_file_does_not_wipe_its_rows():
    arrive("2024-01-01.csv", 1)
    (inbox(by="file") | parse(BY_FILE)).run(state="state.json")
    arrive("2024-01-01.csv", 1, 2)
    with pytest.raises(StageError, match="would delete"):
        (inbox(by="file") | parse(BY_FILE)).run(state="state.json")
    with pytest.raises(PipelineError, match="only the new records"):
        (inbox(by="id") | parse(BY_FILE)).run(state="other.json")


def test_totals_are_upserted_only_for_each_file():
    arrive("a.csv", 1, 2)
    text = 'incremental(read_csv("inbox/*.csv", file_field="file") | aggregate(by="K", n=count()))'
    text += '| write_sql("sqlite:///t.db", "t", mode="upsert", key="K")'
    with pytest.raises(PipelineError, match="gets only the new records"):
        parse(text.replace("K", "id")).run(state="state.json")
    assert parse(text.replace("K", "file")).run(state="state.json").written == 1


@pytest.mark.parametrize(("commit_every", "kept"), [(None, []), (1e-9, ["1", "2"])])
def test_the_state_commits_with_the_data_and_between_files(sqlite, commit_every, kept):
    sqlite("create table t (id text check (id != 'x'), file text)")
    load = inbox() | batch(9) | parse("unbatch") | write_sql(sqlite.url, "t")
    arrive("a.csv", 1, 2)
    arrive("b.csv", 3, "x")
    with pytest.raises(StageError):
        load.run(state=sqlite.url, commit_every=commit_every)
    assert stored(sqlite) == kept
    arrive("b.csv", 3, 4)
    load.run(state=sqlite.url, commit_every=commit_every)
    assert stored(sqlite) == ["1", "2", "3", "4"]


def test_a_run_that_stops_early_or_is_dry_leaves_the_files_new():
    arrive("a.csv", 1, 2)
    inbox().run(state="state.json", dry_run=True)
    assert ids(inbox() | take(1)) == ["1"]
    assert ids(inbox()) == ["1", "2"]


@stage(kind="source")
def read_words(folder: SourcePath, grows=False):
    yield {"id": Path(folder).read_text().split()[-1]}
    if grows:
        arrive("a.csv", 1, 2)


def test_a_source_of_the_users_needs_only_a_glob():
    arrive("a.csv", 1)
    assert ids(incremental(read_words("inbox/*"))) == ["1"]
    arrive("b.csv", 2)
    assert ids(incremental(read_words("inbox/*"))) == ["2"]


def test_a_file_that_changes_while_it_is_read_fails_the_run():
    arrive("a.csv", 1)
    with pytest.raises(StageError, match="changed while it was read"):
        ids(incremental(read_words("inbox/*", grows=True)))


def test_a_reader_chooses_its_own_files():
    pytest.importorskip("pyarrow")
    write_parquet("lake/day=1/a.parquet").run([{"id": 1}])
    write_parquet("lake/_temporary/b.parquet").run([{"id": 2}])
    new = incremental(read_parquet("lake"))
    runs = [new.run(state="state.json").items for _ in range(2)]
    assert runs == [list(read_parquet("lake").stream()), []]
    assert len(runs[0]) == 1


@pytest.mark.parametrize("source", [read_csv(), read_sql("sqlite:///t.db", "select 1")])
def test_a_source_with_no_files_needs_by(source):
    with pytest.raises(PipelineError, match="incremental needs by="):
        ids(incremental(source))


def test_a_named_bookmark_does_not_change_its_kind():
    arrive("a.csv", 1)
    ids(inbox(name="files"))
    ids(inbox(name="records", by="id"))
    with pytest.raises(PipelineError, match="follows files"):
        ids(inbox(name="files", by="id"))
    with pytest.raises(PipelineError, match="follows id"):
        ids(inbox(name="records"))


def test_the_nightly_load_of_the_cookbook_runs_from_a_bucket(bucket, postgres, monkeypatch):
    cookbook = (ROOT / "docs/cookbook.md").read_text()
    load = parse(re.search(r"(?s)title=nightly.pipe\n(.*?)```", cookbook)[1])
    monkeypatch.setenv("INBOX", f"{bucket.url}/inbox/*.csv")
    monkeypatch.setenv("DATABASE_URL", postgres.url)

    def night(**files):
        for name, numbers in files.items():
            rows = "".join(f"{number},2024-01-02,{number},4.50\n" for number in numbers)
            bucket.put(f"inbox/{name}.csv", "id,day,qty,price\n" + rows)
        load.run(state=postgres.url, rejects="bad.jsonl", max_rejects=1, report="report.json")
        return json.loads(Path("report.json").read_text())["written"]

    assert [night(), night(b=[0, 1, 2]), night(a=[3]), night(b=[1, 4]), night()] == [0, 2, 1, 2, 0]
    assert postgres.column("select id from sales order by id") == [1, 3, 4]
    monkeypatch.setenv("INBOX", f"{bucket.url}-missing/*.csv")
    with pytest.raises(StageError, match="no such bucket"):
        night()


def test_a_file_is_the_same_however_the_glob_spells_its_folder(sqlite):
    def load(folder):
        sink = write_sql(sqlite.url, "t", mode="replace", by="file")
        (inbox(f"{folder}/*.csv", name="sales") | sink).run(state="state.json")
        return stored(sqlite)

    arrive("a.csv", 1)
    assert load("./inbox") == ["1"]
    arrive("a.csv", 22)
    assert load("inbox") == load(os.path.abspath("inbox")) == ["22"]


def test_a_file_with_no_bytes_is_named_with_the_way_out():
    arrive("a.csv", 1)
    Path("inbox/b.csv").touch()
    with pytest.raises(StageError, match=r"b.csv has no bytes.*\n.*take it out of the inbox"):
        ids(inbox())
    arrive("b.csv", 2)
    assert ids(inbox()) == ["1", "2"]


def test_a_function_that_changes_the_file_field_replaces_no_rows(sqlite):
    @stage
    def folder_only(record):
        return {**record, "file": "inbox"}

    sqlite("create table t (id text, file text)")
    sqlite("insert into t values ('1', 'inbox')")
    arrive("a.csv", 2)
    with pytest.raises(StageError, match="changed the file_field to 'inbox'"):
        ids(inbox() | folder_only | write_sql(sqlite.url, "t", mode="replace", by="file"))
    assert stored(sqlite) == ["1"]


def calling_the_file(name):
    return lambda record: {**record, "file": name}


def test_a_function_that_changes_the_file_field_replaces_no_output_file():
    Path("out").mkdir()
    Path("out/all.csv").write_text("id\n1\n")
    arrive("a.csv", 2)
    with pytest.raises(StageError, match="changed the file_field to 'all'"):
        ids(inbox() | calling_the_file("all") | write_csv("out/{file}.csv", by="file"))
    assert Path("out/all.csv").read_text() == "id\n1\n"


def second_sources():
    Path("more").mkdir()
    Path("more/x.csv").write_text("id\n9\n")
    return {
        "inbox": inbox("more/*.csv"),
        "reader": read_csv("more/x.csv", file_field="file"),
        "own names": read_csv("more/x.csv") | calling_the_file("by hand"),
    }


@pytest.mark.parametrize("second", ["inbox", "reader", "own names"])
@pytest.mark.parametrize("name", ["inbox", "inbox/a.csv"])
def test_the_file_field_is_checked_beside_a_second_source(sqlite, second, name):
    both = merge(inbox(), second_sources()[second])
    sink = write_sql(sqlite.url, "t", mode="replace", by="file")
    arrive("a.csv", 1)
    ids(both | sink)
    arrive("b.csv", 2)
    with pytest.raises(StageError, match="file_field"):
        ids(both | calling_the_file(name) | sink)
    with pytest.raises(StageError, match="file_field"):
        ids(both | calling_the_file("inbox/a.csv") | sort("id") | sink)
    assert stored(sqlite) == ["1", "9"]
    ids(both | batch(9) | parse("unbatch") | sink)
    assert stored(sqlite) == ["1", "2", "9"]


def test_a_record_cannot_take_the_name_of_another_file_of_its_run():
    arrive("a.csv", 1)
    arrive("b.csv", 2)
    with pytest.raises(StageError, match="changed the file_field to 'inbox/a.csv'"):
        ids(inbox() | calling_the_file("inbox/a.csv") | parse(BY_FILE))


def test_the_file_field_is_checked_where_files_are_named_by_date():
    arrive("2024-01-01.csv", 1)
    with pytest.raises(StageError, match="changed the file_field to 'all'"):
        ids(inbox(by="file") | calling_the_file("all") | parse(BY_FILE))


def archive(path, **members):
    with zipfile.ZipFile(path, "w") as file:
        for name, id in members.items():
            file.writestr(f"may/{name}.csv", f"id\n{id}\n")


def archives(**settings):
    return incremental(read_csv("*.zip", member="*.csv", file_field="file"), **settings)


def test_the_members_of_an_archive_are_replaced_by_their_names(sqlite):
    for id in 1, 22:
        archive("a.zip", a=id)
        ids(archives() | write_sql(sqlite.url, "t", mode="replace", by="file"))
    assert stored(sqlite) == ["22"]


@pytest.mark.parametrize("reload", [0, 1])
def test_the_rows_of_a_member_that_a_corrected_archive_lacks_go(db, reload):
    sink = write_sql(db.url, "t", mode="replace", by="file")
    archive("a.zip", x=1, y=2)
    archive("b.zip", y=3)
    (archives() | sink).run(state=db.url)
    archive("a.zip", x=4)
    (archives(reload=reload) | sink).run(state=db.url)
    assert stored(db) == ["3", "4"]


@pytest.mark.parametrize("corrected", [[], ["drop"]], ids=["header", "filtered"])
def test_the_rows_of_a_file_that_is_corrected_to_none_go(db, corrected):
    sink = write_sql(db.url, "t", mode="replace", by="name")
    load = inbox() | parse('where(id != "drop") | rename(file="name")') | sink
    arrive("a.csv", 1, 2)
    arrive("b.csv", 3)
    load.run(state=db.url)
    arrive("a.csv", *corrected)
    load.run(state=db.url)
    assert stored(db) == ["3"]


@pytest.mark.parametrize("by_sink", [False, True])
def test_a_correction_that_is_all_rejected_takes_the_old_rows_and_is_kept(db, by_sink):
    db("create table t (id integer check (id > 0), file text)")
    checks = "convert(id=int)" if by_sink else "convert(id=int) | expect(id > 0)"
    load = inbox() | parse(checks) | write_sql(db.url, "t", mode="replace", by="file")
    arrive("a.csv", 1, 2)
    arrive("b.csv", 3)
    load.run(state=db.url)
    arrive("a.csv", -1, -2)
    with pytest.raises(PipekitError, match="too many"):
        load.run(state=db.url, rejects="bad.jsonl")
    assert stored(db) == [1, 2, 3]
    for _ in range(2):
        load.run(state=db.url, rejects="bad.jsonl", max_rejects=2)
    assert stored(db) == [3]
    assert [one["item"]["id"] for one in read_jsonl("bad.jsonl").stream()] == ["-1", "-2"]


def test_the_old_rows_of_an_emptied_file_stay_if_the_run_fails(db):
    def load(**settings):
        (inbox() | write_sql(db.url, "t", mode="replace", by="file", **settings)).run(state=db.url)

    arrive("a.csv", 1)
    load()
    arrive("a.csv")
    with pytest.raises(StageError):
        load(after="select * from nowhere")
    assert stored(db) == ["1"]
    load()
    assert stored(db) == []


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("beside", [[], [4]], ids=["alone", "beside a new file"])
def test_the_output_file_of_a_file_that_is_corrected_to_none_goes(format, beside):
    load = inbox() | parse(f'convert(id=int) | write_{format}("out/{{file}}.{format}", by="file")')

    def written():
        ids(load)
        return [int(one["id"]) for one in parse(f'read_{format}("out/*")').stream()]

    arrive("a.csv", 1)
    arrive("b.csv", 2)
    assert written() == [1, 2]
    arrive("a.csv")
    arrive("c.csv", *beside)
    assert written() == [2, *beside]
    assert len(os.listdir("out")) == 1 + len(beside)
    arrive("a.csv", 3)
    assert written() == [3, 2, *beside]


def test_an_object_whose_file_is_corrected_to_none_must_be_deleted_first(bucket):
    load = inbox() | write_csv(f"{bucket.url}/{{file}}.csv", by="file")
    arrive("a.csv", 1)
    ids(load)
    arrive("a.csv")
    with pytest.raises(StageError, match=r"a.csv.csv holds its old ones\n.*delete that object"):
        ids(load)
    bucket.delete("inbox%2Fa.csv.csv")
    ids(load)
    arrive("a.csv", 22)
    ids(load)
    assert [record["id"] for record in read_csv(f"{bucket.url}/*.csv").stream()] == ["22"]


@stage(kind="source")
def read_pages(path: SourcePath, file_field="file"):
    for page in Path(path).read_text().split()[1:]:
        yield {"id": page, file_field: f"{path}/{page}"}


def test_a_source_of_the_users_may_name_the_members_of_a_file(sqlite):
    for pages in [1, 2], [2]:
        arrive("a.csv", *pages)
        sink = write_sql(sqlite.url, "t", mode="replace", by="file")
        ids(incremental(read_pages("inbox/*")) | sink)
    assert stored(sqlite) == ["2"]


class DaySink(Sink):
    def write(self, items):
        pass


@stage(kind="source", takes_run=True)
def read_days(context):
    context.declare(Needs(renewed_keys=lambda sink: {"day": [1, 2]}))
    return [Part([{"day": 1}])]


@stage(kind="sink", takes_run=True)
def write_days(context, make):
    context.declare(Needs(replaces=True, replaces_by=["day"]))
    return make()


def test_any_source_can_tell_any_sink_of_a_key_that_has_no_records_now():
    removed = []

    class Removing(DaySink):
        def remove_keys(self, values):
            removed.extend(values)

    (read_days | write_days(Removing)).run()
    assert removed == [2]
    with pytest.raises(StageError, match="2 has no records now, and this sink cannot remove"):
        (read_days | write_days(DaySink)).run()


def test_an_inbox_is_explained_as_staying_on_columns():
    load = inbox() | write_sql("sqlite:///t.db", "t")
    assert list(paths_of(load.stages, Binder())) == ["on columns: read_csv, write_sql"]
