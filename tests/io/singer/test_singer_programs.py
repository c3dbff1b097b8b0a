"""Running taps and targets."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pipekit import PipelineError, StageError
from pipekit.io import (
    singer_tap,
    singer_target,
    write_sql,
)
from pipekit.stages import take
from tests.io.singer.messages import record, schema, state, text_of
from tests.processes import ENVIRONMENT, wait_until

TAP = """
import argparse, json, os, subprocess, sys, time
parser = argparse.ArgumentParser()
for name in ("config", "state", "catalog"):
    parser.add_argument(f"--{name}", type=lambda path: json.load(open(path)), default={})
parser.add_argument("--discover", action="store_true")
given = parser.parse_args()
if given.discover:
    sys.exit(print(json.dumps({"streams": [{"tap_stream_id": s, "metadata": []} for s in "ab"]})))
path = sys.argv[sys.argv.index("--config") + 1]
child = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
facts = {"child": child.pid, "config": path, "mode": os.stat(path).st_mode & 0o777}
json.dump(facts, open("facts", "w"))
print("log\\n" * 30_000, given.config["password"], file=sys.stderr)
for entry in given.catalog["streams"]:
    if entry["metadata"][0]["metadata"]["selected"]:
        name = entry["tap_stream_id"]
        print(json.dumps({"type": "SCHEMA", "stream": name, "schema": {"properties": {}}}))
        for n in range(given.state.get("n", 0), given.config["rows"]):
            print(json.dumps({"type": "RECORD", "stream": name, "record": {"n": n}}))
        print(json.dumps({"type": "STATE", "value": {"n": given.config["rows"]}}))
sys.exit(int(os.path.exists("crash")))
"""
TARGET = """
import json, os, sys
if os.path.exists("quit"):
    sys.exit(0)
for message in map(json.loads, sys.stdin):
    print("noise " * 10)
    if message["type"] == "RECORD":
        print(message["record"]["n"], file=open("loaded", "a"))
    if message["type"] == "STATE" and not os.path.exists("silent"):
        print(json.dumps(message["value"]))
"""


def real_tap(rows, **settings):
    Path("tap.py").write_text(TAP)
    config = {"rows": rows, "password": "hunter2!"}
    return singer_tap(
        [sys.executable, "tap.py"], config, **{"stream": "b", "name": "tap"} | settings
    )


def is_gone(pid):
    return (
        subprocess.run(
            ["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True
        ).stdout[:1]
        in "Z"
    )


@pytest.mark.parametrize("rows", [3, 10**9])
def test_a_tap_gets_a_private_config_and_leaves_nothing_behind(capsys, rows):
    assert (real_tap(rows) | take(2)).run().items == [{"n": 0}, {"n": 1}]
    facts = json.loads(Path("facts").read_text())
    assert (facts["mode"], os.path.exists(facts["config"])) == (0o600, False)
    wait_until(lambda: is_gone(facts["child"]))
    log = capsys.readouterr().err
    assert (log.count("log"), "hunter2" in log) == (30_000, False)


def test_a_tap_resumes_and_one_that_dies_replaces_nothing(db):
    for rows in (2, 5):
        (real_tap(rows) | write_sql(db.url)).run(state=db.url)
    Path("crash").touch()
    with pytest.raises(StageError, match="exited with status 1"):
        (real_tap(1) | write_sql(db.url, mode="replace")).run()
    assert db.column("select n from b") == [0, 1, 2, 3, 4]
    with pytest.raises(PipelineError, match="only new records"):
        (real_tap(1) | write_sql(db.url, mode="replace")).run(state=db.url)
    with pytest.raises(StageError, match="choose from 'a', 'b'"):
        real_tap(1, stream="c").run()


def test_state_is_saved_only_when_the_target_confirms_it():
    Path("target.py").write_text(TARGET)

    def run(rows):
        return (real_tap(rows) | singer_target([sys.executable, "target.py"])).run(
            state="state.json"
        )

    run(5_000)
    Path("silent").touch()
    assert (run(5_002).read, run(5_002).read) == (2, 2)
    Path("quit").touch()
    with pytest.raises(StageError, match="ended before it had read"):
        run(20_000)
    assert len(Path("loaded").read_text().split()) == 5_004


def test_the_plug_in_commands_discover_select_resume_and_load(postgres):
    def shell(line):
        return subprocess.check_output(
            ["bash", "-o", "pipefail", "-c", line], text=True, env=ENVIRONMENT
        )

    pipeline = 'incremental(read_csv("users.csv") | convert(id=int), by="id")'
    Path("tap.json").write_text(
        json.dumps({"streams": {"users": {"pipeline": pipeline, "key": "id"}}})
    )
    port, _, name = postgres.url.rpartition(":")[2].partition("/")
    keys = {
        "host": "127.0.0.1",
        "port": int(port),
        "database": name,
        "username": "postgres",
        "schema": "raw",
    }
    Path("target.json").write_text(
        json.dumps({f"postgres_{key}": value for key, value in keys.items()})
    )
    Path("users.csv").write_text("id,name,email\n1,Ann,a\n")
    catalog = json.loads(shell("tap-pipekit --config tap.json --discover"))
    catalog["streams"][0]["metadata"][-1]["metadata"]["selected"] = False
    Path("catalog.json").write_text(json.dumps(catalog))
    sync = "tap-pipekit -c tap.json --catalog catalog.json {} | target-pipekit -c target.json"
    Path("state.json").write_text(shell(sync.format("")))
    Path("users.csv").write_text("id,name,email\n0,Old,o\n2,Bo,b\n")
    shell(sync.format("--state state.json"))
    assert postgres("select * from raw.users") == [(1, "Ann"), (2, "Bo")]


def test_a_tap_that_gives_neither_catalog_nor_stream_has_failed():
    with pytest.raises(StageError, match="no catalog"):
        singer_tap([sys.executable, "-c", "pass"], stream="a").run()


def test_a_tap_whose_config_file_names_another_account_stops_and_asks():
    messages = text_of(schema("users"), record("users", id=1), state(1))
    source = singer_tap([sys.executable, "-c", f"print({messages!r})"], config="tap.json")
    for password in ("old", "new"):
        Path("tap.json").write_text(json.dumps({"account": 1, "password": password}))
        assert source.run(state="state.json").read == 1
    Path("tap.json").write_text(json.dumps({"account": 2, "password": "new"}))
    with pytest.raises(PipelineError, match="another config"):
        source.run(state="state.json")


def test_a_tap_may_write_a_new_token_to_its_config():
    messages = text_of(schema("users"), record("users", id=1), state(1))
    rotate = "import json, os; open('tap.json', 'w').write(json.dumps({'token': os.getpid()}))"
    source = singer_tap([sys.executable, "-c", f"{rotate}; print({messages!r})"], config="tap.json")
    Path("tap.json").write_text("{}")
    assert [source.run(state="state.json").read for _ in range(3)] == [1, 1, 1]


def test_a_token_that_a_tap_writes_to_a_temporary_config_is_not_lost(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    rotate = "import json, sys; json.dump({'user': 'a', 'token': 'new'}, open(sys.argv[2], 'w'))"
    command = [sys.executable, "-c", rotate]
    with pytest.raises(StageError, match="changed 'token' in its config") as caught:
        singer_tap(command, {"user": "a", "token": "expired"}).run()
    saved = Path(re.search(r"values from (\S+),", str(caught.value))[1])
    assert (json.loads(saved.read_text()), saved.stat().st_mode & 0o77) == ({"token": "new"}, 0)
    Path("tap.json").write_text(json.dumps({"user": "a", "token": "new"}))
    assert singer_tap(command, "tap.json").run().read == 0


@pytest.mark.parametrize("is_in_command", [False, True])
def test_the_secrets_of_a_config_file_are_hidden_in_the_log_and_errors(capsys, is_in_command):
    config = {"user": "ann", "password": "hunter2x", "oauth": {"refresh_token": "r3fr35h"}}
    Path("tap.json").write_text(json.dumps(config))
    for out in ("stderr", "stdout"):
        echo = f"import sys; print('got', open(sys.argv[2]).read(), file=sys.{out}); exit(1)"
        command = [sys.executable, "-c", echo, *["--config", "tap.json"] * is_in_command]
        with pytest.raises(StageError) as caught:
            singer_tap(command, None if is_in_command else Path("tap.json")).run()
        shown = str(caught.value) + capsys.readouterr().err
        assert "ann" in shown and "hunter2x" not in shown and "r3fr35h" not in shown
