"""Reading and writing the objects of an S3 bucket."""

import io
import os
import random
import subprocess
import zipfile
from pathlib import Path

import pytest

import pipekit.io
from pipekit import PipekitError, Pipeline, PipelineError, StageError, env, param
from pipekit.io import (
    read_csv,
    read_jsonl,
    read_lines,
    read_parquet,
    write_csv,
    write_jsonl,
    write_parquet,
)
from pipekit.plugin import Output, list_files
from pipekit.stages import branch, convert, parallel, select
from pipekit.testing import check_sink, check_source
from pipekit.transport import buckets, uploads
from tests.processes import ENVIRONMENT, PIPEKIT, wait_until

RECORDS = [{"k": "a", "n": "1"}, {"k": "b c", "n": "2"}]
FORMATS = {"csv": "csv.gz", "json": "json", "jsonl": "jsonl.zst", "excel": "xlsx", "parquet": "pq"}


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_is_written_to_a_bucket_and_read_back(bucket, format):
    if format == "parquet":
        pytest.importorskip("pyarrow")
    read, write = (getattr(pipekit.io, f"{verb}_{format}") for verb in ("read", "write"))
    ending = FORMATS[format]
    write(f"{bucket.url}/all.{ending}").run(RECORDS)
    write(f"{bucket.url}/by/{{k}}.{ending}", by="k").run(RECORDS)
    assert bucket.keys() == [f"all.{ending}", f"by/a.{ending}", f"by/b c.{ending}"]
    assert read(f"{bucket.url}/all.{ending}").run().items == RECORDS
    assert read(f"{bucket.url}/by/*").run().items == RECORDS


@pytest.fixture
def large_draft(monkeypatch):
    """A file that goes up in three parts, of the least size that S3 allows."""
    monkeypatch.setattr(buckets, "_PART_BYTES", 5 * 2**20)
    Path("draft").write_bytes(random.Random(1).randbytes(11 * 2**20))
    return "draft"


def test_an_upload_in_parts_arrives_whole(bucket, large_draft):
    buckets.upload(large_draft, f"{bucket.url}/large")
    [info] = list_files(f"{bucket.url}/large")
    assert info.etag.endswith("-3")
    assert buckets.ObjectReader(info).read() == Path(large_draft).read_bytes()


def test_a_part_that_fails_leaves_the_old_object_and_no_parts(bucket, large_draft, monkeypatch):
    path = bucket.put("large", "old\n")
    store = buckets._client(path)
    call = store._call_s3

    async def refusing_the_last_part(method, *arguments, **settings):
        if settings.get("PartNumber") == 3:
            raise PermissionError
        return await call(method, *arguments, **settings)

    monkeypatch.setattr(store, "_call_s3", refusing_the_last_part)
    with pytest.raises(PipekitError, match="the request failed"):
        buckets.upload(large_draft, path)
    assert read_lines(path).run().items == ["old"]
    pending = store.call_s3("list_multipart_uploads", Bucket=bucket.url.removeprefix("s3://"))
    assert not pending.get("Uploads")


def test_a_listing_is_never_stale(bucket):
    assert list_files(f"{bucket.url}/in/*.csv") == []
    path = bucket.put("in/a.csv", "n\n1\n")
    [before] = list_files(f"{bucket.url}/in/*.csv")
    assert (before.path, before.size) == (path, 4)
    bucket.put("in/a.csv", "n\n2\n")
    bucket.put("in/b.csv", "n\n3\n")
    assert list_files(path)[0].etag != before.etag
    assert read_csv(f"{bucket.url}/in/*.csv").run().items == [{"n": "2"}, {"n": "3"}]


@pytest.mark.parametrize("name", ["a.txt", "*.txt"])
def test_a_missing_bucket_is_an_error(bucket, name):
    with pytest.raises(StageError, match="there is no such bucket"):
        read_lines(f"s3://absent/{name}").run()


def test_a_sink_keeps_its_contract_in_a_bucket(bucket):
    check_sink(
        lambda path, **settings: write_jsonl(bucket.url + path, **settings),
        lambda path: read_jsonl(bucket.url + path),
        RECORDS * 2,
        modes="replace",
        by="k",
        texts=["a"],
    )


def test_a_source_keeps_its_contract_in_a_bucket(bucket):
    first = bucket.put("1.csv", "k,n\na,1\n")
    bucket.put("2.csv", "k,n\nb c,2\n")
    missing = read_csv(f"{bucket.url}/3.csv")
    check_source(read_csv(f"{bucket.url}/*.csv"), RECORDS, missing=missing, position=f"{first}:2")


def test_a_glob_matches_what_it_would_on_disk(bucket):
    for key in ["a.csv", "a[1].csv", "a1.csv", ".h.csv", "d/b.csv", "d/e/c.csv", "d/.x/c.csv"]:
        bucket.put(key, "x")
        Path(key).parent.mkdir(parents=True, exist_ok=True)
        Path(key).write_text("x")
    bucket.put("d/", "")
    for pattern in ["*", "a?.csv", "a[1].csv", "a[0-9].csv", "*/*", "**/*.csv", "d/**", ".*", "x*"]:
        found = [one.path for one in list_files(f"{bucket.url}/{pattern}")]
        assert found == [f"{bucket.url}/{one.path}" for one in list_files(pattern)], pattern


def test_a_listing_goes_past_its_first_page(bucket):
    for number in range(3):
        bucket.put(f"{number}.txt", "x")
    pages = buckets._listing_pages(f"{bucket.url}/", MaxKeys=2)
    assert [len(page["Contents"]) for page in pages] == [2, 1]


def test_a_missing_folder_is_an_error_and_an_empty_one_is_not():
    with pytest.raises(PipekitError, match="there is no folder in"):
        list_files("in/*.csv")
    os.mkdir("in")
    assert list_files("in/*.csv") == []


def test_an_object_that_changes_while_it_is_read_fails_the_run(bucket, monkeypatch):
    monkeypatch.setattr(buckets, "SMALL_OBJECT", 0)
    monkeypatch.setitem(pipekit.plugin.open_file.__kwdefaults__, "read_ahead", 2**14)
    lines = read_lines(bucket.put("a.txt", "old\n" * 100_000)).stream()
    assert next(lines) == "old"
    bucket.put("a.txt", "new\n" * 100_000)
    with pytest.raises(StageError, match="a.txt: it has changed"):
        list(lines)


def test_an_object_that_changes_after_the_listing_fails_the_run(bucket):
    bucket.put("a.txt", "a")
    bucket.put("b.txt", "b")
    with pytest.raises(StageError, match="b.txt: it has changed"):
        for _ in read_lines(f"{bucket.url}/*.txt").stream():
            bucket.put("b.txt", "c")


def test_an_object_is_read_again_for_its_spelling(bucket):
    path = bucket.put("a.csv", "a;n\n" + "x;1,500\n" * 5_000 + "x;4,70\n")
    assert (read_csv(path) | convert(n=float)).run().items[0]["n"] == 1.5


def test_a_large_csv_object_is_parsed_by_arrow(bucket, monkeypatch):
    pytest.importorskip("pyarrow")
    from pipekit.io.csv import arrow_parser

    monkeypatch.setattr("pipekit.io.csv.reader.ARROW_BYTES", 1)
    calls, parse = [], arrow_parser.arrow_parts
    monkeypatch.setattr(
        arrow_parser, "arrow_parts", lambda *a, **k: calls.append(a) or parse(*a, **k)
    )
    path = bucket.put("a.csv", "k,n\n" + f"{'a' * 99},1\n" * 5_000)
    assert read_csv(path).run().items == [{"k": "a" * 99, "n": "1"}] * 5_000
    assert calls


def test_only_the_used_columns_of_a_parquet_object_are_fetched(bucket, monkeypatch):
    pytest.importorskip("pyarrow")
    noise = random.Random(0).random
    path = f"{bucket.url}/a.parquet"
    write_parquet(path).run(
        [{"n": n, "noise": [noise() for _ in range(2_000)]} for n in range(100)]
    )
    fetched, read = [], buckets.ObjectReader.read
    monkeypatch.setattr(
        buckets.ObjectReader, "read", lambda self, size: fetched.append(size) or read(self, size)
    )
    assert (read_parquet(path) | select("n")).run().items == [{"n": n} for n in range(100)]
    assert 0 < sum(fetched) < 200_000


@pytest.mark.parametrize("ending", ["", "/"])
@pytest.mark.parametrize("is_local", [True, False])
def test_read_parquet_takes_a_folder(bucket, is_local, ending):
    pytest.importorskip("pyarrow")
    folder = "sales[1]" if is_local else f"{bucket.url}/sales"
    write_parquet(folder + "/k={k}/part.parquet", by="k").run(RECORDS)
    write_jsonl(f"{folder}/_SUCCESS").run([])
    assert read_parquet(folder + ending).run().items == RECORDS
    write_jsonl(f"{folder}/_delta_log/0.json").run([])
    with pytest.raises(StageError, match="Delta Lake"):
        read_parquet(folder + ending).run()


def test_members_are_read_from_an_archive_in_a_bucket(bucket):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("1.csv", "k,n\na,1\n")
        archive.writestr("2.csv", "k,n\nb c,2\n")
    assert read_csv(bucket.put("a.zip", data.getvalue()), member="*.csv").run().items == RECORDS


def test_a_killed_run_leaves_the_old_object_whole(bucket, tmp_path):
    path = bucket.put("a.txt", "old\n")
    command = [*PIPEKIT, "run", f'read_lines | write_lines("{path}")']
    environment = ENVIRONMENT | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as run:
        try:
            run.stdin.write(b"new\n" * 50_000)
            run.stdin.flush()
            wait_until(lambda: any(one.stat().st_size for one in tmp_path.glob("*/files/*")))
        finally:
            run.kill()
    assert (bucket.keys(), bucket.get("a.txt")) == (["a.txt"], b"old\n")


def test_a_failed_upload_leaves_local_files_alone_and_a_second_run_completes_the_set(bucket):
    def only_a(file, path):
        if not path.endswith("a.csv"):
            raise ConnectionError
        buckets.upload(file, path)

    job = branch(write_csv("copy.csv"), write_csv(bucket.url + "/{k}.csv", by="k"))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(PipekitError):
        patch.setattr(uploads, "upload", only_a)
        job.run(RECORDS)
    assert (bucket.keys(), os.listdir()) == (["a.csv"], [])
    job.run(RECORDS)
    assert bucket.keys() == ["a.csv", "b c.csv"]


def test_appending_is_refused(bucket, monkeypatch):
    with pytest.raises(PipelineError, match="cannot be appended to"):
        write_csv(f"{bucket.url}/a.csv", mode="append")
    monkeypatch.setenv("OUT", bucket.url + "/{k}.csv")
    with pytest.raises(PipekitError, match="cannot be appended to"):
        write_csv(env("OUT"), mode="append", by="k").run(RECORDS)
    assert bucket.keys() == []


@pytest.mark.parametrize("settings", [{}, {"by": "k"}])
def test_a_sink_finds_its_bucket_missing_before_any_record_is_read(bucket, settings):
    records = iter(RECORDS)
    path = "s3://absent/{k}.csv" if settings else "s3://absent/a.csv"
    with pytest.raises(PipekitError, match="there is no such bucket"):
        write_csv(path, **settings).run(records)
    assert list(records) == RECORDS


def test_a_run_does_not_read_its_own_output_by_a_glob(bucket):
    path = bucket.put("a.csv", "n\n1\n")
    with pytest.raises(PipelineError, match="write elsewhere"):
        (read_csv(f"{bucket.url}/*.csv") | write_csv(path)).run()


def test_a_parameter_is_a_plain_name_within_a_key(bucket):
    bucket.put("a b*.txt", "x")
    bucket.put("a bc.txt", "y")
    source = read_lines(f"{bucket.url}/{param('name')}.txt")
    assert source.run(params={"name": "a b*"}).items == ["x"]
    with pytest.raises(PipelineError, match="plain name"):
        source.run(params={"name": "other/a"})


@pytest.mark.parametrize("stage", ["read_csv", "read_parquet", "write_csv"])
def test_untrusted_text_reaches_no_bucket(stage):
    with pytest.raises(PipelineError, match="not trusted"):
        Pipeline.parse(f'{stage}("s3://shop/a")')


@pytest.mark.parametrize("make", [read_csv, write_csv])
def test_a_login_within_the_path_is_refused_and_not_shown(bucket, make):
    with pytest.raises(PipekitError, match="plain name of a bucket") as caught:
        make("s3://dummy-key:hunter2@shop/a.csv").run()
    assert "hunter2" not in str(caught.value)


def test_a_path_object_is_refused_as_it_loses_a_slash():
    with pytest.raises(PipelineError, match="as text"):
        write_csv(Path("s3://shop/a.csv"))


def test_a_refusal_is_no_empty_listing_and_quotes_nothing_of_the_reply(bucket, serve, monkeypatch):
    import s3fs

    reply = b"<Error><Code>AccessDenied</Code><Message>not for dummy-key</Message></Error>"
    monkeypatch.setenv("AWS_ENDPOINT_URL", serve(lambda request: (403, {}, reply)).url)
    monkeypatch.setattr(s3fs.S3FileSystem, "cachable", False)
    with pytest.raises(PipekitError, match="access is denied") as caught:
        list_files("s3://shop/*.csv")
    assert "dummy-key" not in str(caught.value)
    assert caught.value.__cause__ is None


def test_an_object_counts_as_an_output_that_exists(bucket):
    assert not Output.of_file(f"{bucket.url}/a.csv").existed
    assert Output.of_file(bucket.put("a.csv", "n\n1\n")).existed


def test_an_object_may_be_both_input_and_output(bucket):
    path = bucket.put("a.csv", "k,n\na,1\n")
    (read_csv(path) | select("n") | write_csv(path)).run()
    assert bucket.get("a.csv").split() == [b"n", b"1"]


def test_a_large_object_is_cut_into_pieces_for_workers(bucket, monkeypatch):
    monkeypatch.setattr("pipekit.io.csv.pieces.LEAST_BYTES", 1)
    path = bucket.put("a.csv", "n\n" + "1\n" * 5_000)
    job = read_csv(path, file_field="file") | convert(n=int)
    items = parallel(job, workers=2, executor="threads").run().items
    assert items == [{"n": 1, "file": path}] * 5_000
