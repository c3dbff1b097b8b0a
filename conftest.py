import sys

import pytest
from hypothesis import HealthCheck, settings

import pipekit
import pipekit.io
import pipekit.stages

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--without-arrow", action="store_true", help="hide pyarrow from the tests")


def pytest_configure(config):
    if config.getoption("--without-arrow"):
        sys.modules["pyarrow"] = None


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test and doctest runs in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _public_names(doctest_namespace):
    for module in (pipekit, pipekit.stages, pipekit.io):
        doctest_namespace.update({name: getattr(module, name) for name in module.__all__})
