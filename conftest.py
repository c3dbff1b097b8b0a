import compileall
import gc
import os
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
# `--hypothesis-profile=thorough` takes four times the usual number of examples.
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=400)
settings.load_profile("seeded")

# With Python's own threshold of 700, the collector runs thousands of times before the first test.
gc.set_threshold(20_000)


def pytest_addoption(parser):
    parser.addoption("--without-arrow", action="store_true", help="hide pyarrow from the tests")


def pytest_configure(config):
    if config.getoption("--without-arrow"):
        sys.modules["pyarrow"] = None
    # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile pipekit anew.
    compileall.compile_dir(os.path.dirname(pipekit.__file__), quiet=2)


def pytest_collection_finish():
    """Keep all that was imported out of later collections, which each check for leaks asks for."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Give `-n auto` one more worker than there are cores, as some tests mostly wait."""
    workers = yield
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return workers
    return workers + 1


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test and doctest runs in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _public_names(doctest_namespace):
    for module in (pipekit, pipekit.stages, pipekit.io):
        doctest_namespace.update({name: getattr(module, name) for name in module.__all__})
