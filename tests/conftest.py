import os
import sqlite3
import uuid
from contextlib import ExitStack, closing

import psycopg
import pytest

from tests import servers
from tests.processes import ENVIRONMENT

# A test that names s3:// and has no `bucket` finds no login, and so sends nothing.
for _environment in (os.environ, ENVIRONMENT):
    for _name in list(filter(servers.is_aws_setting, _environment)):
        del _environment[_name]
    _environment.update(servers.NO_AWS_LOGIN)


def started(server):
    """Without the server's program a test is skipped, except in CI."""
    with ExitStack() as exits:
        try:
            url = exits.enter_context(server)
        except servers.MissingServerError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
        yield url


@pytest.fixture(scope="session")
def postgres_server():
    yield from started(servers.postgres("-c fsync=off"))


class Database:
    """Looks at a database through its own driver."""

    def __init__(self, url):
        self.url, self.is_postgres = url, url.startswith("postgres")

    def __call__(self, statement):
        if self.is_postgres:
            link = psycopg.connect(self.url, autocommit=True)
        else:
            link = sqlite3.connect(
                self.url.removeprefix("sqlite:///"), timeout=30, isolation_level=None
            )
        with closing(link):
            cursor = link.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def column(self, statement):
        return [value for (value,) in self(statement)]


@pytest.fixture
def postgres(postgres_server):
    name = f"test_{uuid.uuid4().hex}"
    Database(f"{postgres_server}/postgres")(f"CREATE DATABASE {name}")
    yield Database(f"{postgres_server}/{name}")
    Database(f"{postgres_server}/postgres")(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def pooled(postgres, postgres_server):
    """The database of `postgres`, through PgBouncer in transaction mode."""
    for url in started(servers.pgbouncer(postgres_server)):
        yield Database(postgres.url.replace(postgres_server, url))


@pytest.fixture
def sqlite(tmp_path):
    return Database(f"sqlite:///{tmp_path}/test.db")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def serve(monkeypatch):
    """Start an HTTP server for a function from request to reply."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ExitStack() as exits:
        yield lambda answer: exits.enter_context(servers.http(answer))


@pytest.fixture
def queue(monkeypatch):
    for url in started(servers.redis()):
        monkeypatch.setitem(ENVIRONMENT, "PIPEKIT_QUEUE", url)
        monkeypatch.setenv("PIPEKIT_QUEUE", url)
        yield url


@pytest.fixture(scope="session")
def s3_client():
    """A client of the S3 server for tests, to which all clients of this session turn."""
    with servers.s3() as variables, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
            patch.delitem(ENVIRONMENT, name, raising=False)
        for name, value in variables.items():
            patch.setenv(name, value)
            patch.setitem(ENVIRONMENT, name, value)
        import boto3

        with closing(boto3.client("s3")) as client:
            yield client


class Bucket:
    """Looks at a bucket through boto3. `url` is s3://name."""

    def __init__(self, client):
        self.client, self.name = client, f"test-{uuid.uuid4().hex}"
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, key, content):
        """Store text or bytes, and return the object's path."""
        self.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def keys(self):
        listed = self.client.list_objects_v2(Bucket=self.name)
        return [one["Key"] for one in listed.get("Contents", [])]


@pytest.fixture
def bucket(s3_client):
    """A new, empty bucket."""
    return Bucket(s3_client)
