"""A URL is never taken for a local path."""

import os
from pathlib import Path

import pytest

import pipekit.io
from pipekit import PipekitError, Pipeline, PipelineError, env, jobs, param
from pipekit.io import read_jsonl, write_csv, write_jsonl, write_sql

SINKS = ["csv", "json", "jsonl", "lines", "table", "excel", "parquet"]
URLS = ["ftp://b/o", "GS://b/o", "file:///o", "simplecache::s3://b/o", Path("gs://b/o")]
REFUSAL = ":// is not supported"


@pytest.fixture(autouse=True)
def _nothing_is_made(tmp_path, request):
    yield
    if "folder" not in request.node.name:
        assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize("format", SINKS)
def test_a_sink_refuses_a_scheme_when_it_is_built(format, url):
    with pytest.raises(PipelineError, match=REFUSAL):
        getattr(pipekit.io, f"write_{format}")(url)


@pytest.mark.parametrize("url", ["gs://b/{k}.csv", "https://host.example/{k}.csv"])
def test_a_sink_refuses_a_url_from_the_environment_or_a_parameter(monkeypatch, url):
    monkeypatch.setenv("OUT", url)
    refusal = f"{REFUSAL}|can only be read"
    with pytest.raises(PipelineError, match=refusal):
        write_csv(env("OUT"), by="k").run([{"k": 1}])
    with pytest.raises(PipelineError, match=refusal):
        write_csv(param("out"), by="k").run([{"k": 1}], params={"out": url})


@pytest.mark.parametrize("url", [*URLS, "s3://b/o", "https://host.example/o"])
def test_the_rejects_the_state_and_the_job_file_refuse_a_scheme(url):
    with pytest.raises(PipelineError, match="give a local path"):
        write_jsonl("o.jsonl").run([1], rejects=url)
    with pytest.raises(PipelineError, match="give a local path|a database URL starts with"):
        write_jsonl("o.jsonl").run([1], state=url)
    with pytest.raises(PipelineError, match="give a local path"):
        jobs.run("job", file=url)


def test_a_saved_pipeline_and_an_sqlite_file_refuse_a_scheme():
    with pytest.raises(PipelineError, match="must be a local file"):
        write_jsonl().save("s3://b/o.pipe")
    with pytest.raises(PipelineError, match="must be a local file"):
        Pipeline.load("s3://b/o.pipe")
    with pytest.raises(PipekitError, match="must be a local file"):
        write_sql("sqlite:///s3://b/o.db", "t").run([{"a": 1}])


def test_the_refusal_shows_no_login():
    with pytest.raises(PipelineError) as caught:
        write_csv("sftp://ann:hunter2@host.example/o.csv")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("path", ["./s3://b/o.jsonl", "c:/o.jsonl", "at 12:/o.jsonl", "a:b.jsonl"])
def test_a_local_file_or_folder_may_have_a_colon(path):
    write_jsonl(path).run([1])
    assert read_jsonl(path).run().items == [1]
