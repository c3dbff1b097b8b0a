"""Optional packages that are too old or broken."""

import re
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

from pipekit import PipekitError, PipelineError
from pipekit.extras import OLDEST_VERSIONS, optional
from pipekit.io import read_parquet, read_sql, write_excel, write_parquet
from tests.processes import ROOT


def test_the_oldest_versions_are_those_that_the_extras_ask_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = {}
    for extra, requirements in project["optional-dependencies"].items():
        if extra not in ("all", "dev"):
            for requirement in requirements:
                name, version = re.match(r"([\w-]+).*?>=([\d.]+)", requirement).groups()
                bounds[name.lower().replace("-", "_")] = version
    assert bounds == OLDEST_VERSIONS


@pytest.mark.parametrize(
    ("package", "version", "use"),
    [
        ("pyarrow", "18.1.0", lambda: read_parquet("a.parquet").run()),
        ("pyarrow", "9.0.0", lambda: write_parquet("a.parquet").run([])),
        ("xlsxwriter", "3.2.9", lambda: write_excel("a.xlsx").run([])),
        ("psycopg", "3.1.20", lambda: read_sql("postgresql:///none", "select 1").run()),
    ],
)
def test_a_package_that_is_too_old_is_named_with_its_version(monkeypatch, package, version, use):
    monkeypatch.setattr(pytest.importorskip(package), "__version__", version, raising=False)
    wanted = f"{package} {OLDEST_VERSIONS[package]} or later, and {version} is installed: pip"
    with pytest.raises(PipekitError, match=wanted):
        use()


@pytest.mark.parametrize("version", ["3.3.7", "3.10.0", "3.4.0.dev1", "4.0"])
def test_a_version_from_the_oldest_on_is_taken(monkeypatch, version):
    monkeypatch.setattr(import_module("xlsxwriter"), "__version__", version)
    assert optional("xlsxwriter", "excel")


def test_a_package_that_fails_to_import_says_why(monkeypatch):
    Path("broken_package.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(".")
    with pytest.raises(PipelineError, match=r"arrow extra \(numpy.dtype size changed\)\npip"):
        optional("broken_package", "arrow")
