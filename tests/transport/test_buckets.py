"""Reading and writing the objects of an S3 bucket."""

import pytest

import pipekit.io
from pipekit import StageError
from pipekit.io import read_csv, read_lines
from pipekit.plugin import list_files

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
