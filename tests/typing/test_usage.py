from mypy import api

from tests.processes import ROOT


def test_the_type_checker_follows_a_pipeline(monkeypatch):
    monkeypatch.chdir(ROOT)
    report, errors, status = api.run(["--strict", "tests/typing/usage.py"])
    assert status == 0, report + errors
