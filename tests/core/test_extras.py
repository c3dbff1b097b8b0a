"""Optional packages that are too old or broken."""

import re
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

from pipekit import PipekitError, PipelineError
from pipekit.core.extras import OLDEST_VERSIONS, optional
from pipekit.io import read_excel, read_parquet, read_sql, write_excel, write_parquet
from pipekit.io.csv.reader import ARROW_BYTES
from tests.processes import ROOT, pipekit


def test_the_oldest_versions_are_those_that_the_extras_ask_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    bounds = {}
    for extra, requirements in project["optional-dependencies"].items():
        if extra not in ("all", "dev"):
            for requirement in requirements:
                name, version = re.match(r"([\w-]+).*?>=([\d.]+)", requirement).groups()
                bounds[name.lower().replace("-", "_")] = version
    bounds["yaml"] = bounds.pop("pyyaml")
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


def test_a_package_with_no_version_of_its_own_is_judged_by_its_metadata(monkeypatch):
    write_excel("a.xlsx").run([{"a": 1}])
    Path("python_calamine-0.11.0.dist-info").mkdir()
    metadata = "Metadata-Version: 2.1\nName: python-calamine\nVersion: 0.11.0\n"
    Path("python_calamine-0.11.0.dist-info/METADATA").write_text(metadata)
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(PipekitError, match="python-calamine 0.12 or later, and 0.11.0 is"):
        read_excel("a.xlsx").run()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("raise ImportError('libarrow.so is missing')", "libarrow.so is missing"),
        ("raise ValueError('numpy.dtype size changed')", "numpy.dtype size changed"),
        ("__version__ = '18.1.0'", "18.1.0 is installed"),
    ],
)
def test_an_old_or_broken_pyarrow_stops_no_csv_job(source, reason):
    Path("packages/pyarrow").mkdir(parents=True)
    Path("packages/pyarrow/__init__.py").write_text(source)
    Path("packages/pyarrow/csv.py").touch()
    Path("in.csv").write_text("n,text\n" + f"1,{'x' * 1_000}\n" * (ARROW_BYTES // 1_000))
    job = 'read_csv("in.csv") | convert(n=int) | sort("n") | write_csv("out.csv")'
    result = pipekit("run", job, env={"PYTHONPATH": "packages"})
    assert result.returncode == 0
    assert result.stderr.count(reason) == 1
    assert Path("out.csv").read_bytes() == Path("in.csv").read_bytes()
