"""Each connector stands on the kit, and on no other connector."""

import ast
import json
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from pipekit import io
from tests.processes import ENVIRONMENT, ROOT

FOLDERS = sorted(path.parent.name for path in (ROOT / "pipekit/io").glob("*/__init__.py"))
PUBLIC = "pipekit", "pipekit.stages", "pipekit.plugin"
USE_TRANSPORT = "bookmarks", "http", "singer", "sql"


def imported_by(path):
    """Yield each module that a file imports, with the name that it takes from there."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((one.name, None) for one in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from ((node.module, one.name) for one in node.names)


def is_allowed(folder, module, name):
    if module.partition(".")[0] != "pipekit":
        return True
    if module in PUBLIC:
        return name is None or name in import_module(module).__all__
    if folder in USE_TRANSPORT and module.startswith("pipekit.transport."):
        return True
    return f"{module}.".startswith(f"pipekit.io.{folder}.")


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_connector_imports_only_public_names_and_its_own_folder(folder):
    forbidden = [
        (path.name, module, name)
        for path in (ROOT / "pipekit/io" / folder).rglob("*.py")
        for module, name in imported_by(path)
        if not is_allowed(folder, module, name)
    ]
    assert forbidden == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Return a folder with a copy of the package."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "pipekit", folder / "pipekit")
    return folder


@pytest.fixture
def environment(site, folder, tmp_path):
    """Take a connector's folder out of the copy, and return the environment that imports that."""
    place = site / "pipekit/io" / folder
    away = shutil.move(place, tmp_path / "away")
    yield ENVIRONMENT | {"PYTHONPATH": str(site)}
    shutil.move(away, place)


def names_in(folder):
    homes = {name: getattr(io, name).__module__ for name in io.__all__}
    return [name for name, home in homes.items() if home.startswith(f"pipekit.io.{folder}.")]


def test_each_folder_has_a_job_that_tries_it():
    from tests.io.without_a_folder import JOBS

    assert sorted(JOBS) == FOLDERS


@pytest.mark.parametrize("folder", FOLDERS)
def test_without_one_folder_the_others_work_and_its_names_say_what_is_missing(
    folder, environment, serve
):
    pytest.importorskip("pyarrow")
    server = serve(lambda request: [{"id": "1"}])
    missing = names_in(folder)
    script = Path(__file__).with_name("without_a_folder.py")
    command = [sys.executable, "-P", script, folder, server.url, *missing]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    seen = json.loads(Path("seen.json").read_text())

    assert seen["worked"] == [one for one in FOLDERS if one != folder]
    assert seen["exported"] == seen["available"] == seen["listed"]
    assert seen["exported"] == [name for name in io.__all__ if name not in missing]
    needs = f"needs the folder pipekit/io/{folder}, which is missing"
    assert len(seen["errors"]) == 3 * len(missing) > 0
    assert all(needs in error for error in seen["errors"])


TAP = "from pipekit.cli.tap import main; raise SystemExit(main())"
TARGET = "from pipekit.cli.target import main; raise SystemExit(main())"


@pytest.mark.parametrize(
    ("folder", "words"),
    [
        ("lines", ["-m", "pipekit", "run", "strip"]),
        ("table", ["-m", "pipekit", "job", "list"]),
        ("singer", ["-c", TAP, "--config", "config.json"]),
        ("singer", ["-c", TARGET, "--config", "config.json"]),
        ("sql", ["-c", TARGET, "--config", "config.json"]),
    ],
)
def test_a_command_that_needs_a_missing_folder_says_so(folder, words, environment):
    Path("pipekit.toml").write_text("[jobs.one]\npipeline = 'read_csv(\"in.csv\")'\n")
    Path("config.json").write_text('{"url": "sqlite:///shop.db"}')
    command = [sys.executable, *words]
    done = subprocess.run(command, env=environment, input="", capture_output=True, text=True)
    assert done.returncode == 2
    assert f"needs the folder pipekit/io/{folder}, which is missing" in done.stderr
    assert "Traceback" not in done.stderr
