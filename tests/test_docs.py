"""The examples in the README and the docs run, in order, in a folder that has `examples/`."""

import doctest
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.processes import ENVIRONMENT, ROOT

FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
BLOCK = re.compile(r"^```(\w+)(?: title=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)


def statuses_for(output):
    """Return the exit statuses that go with an output. `check` shows the input that it found."""
    if re.search("^error: |^  input: ", output, re.MULTILINE):
        return 1, 2
    return (3,) if "the rejects are in" in output else (0,)


def run_commands(block):
    for command, expected in re.findall(
        r"^\$ ((?:.*\n> )*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE
    ):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-ec", command.replace("\n> ", "\n")],
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            text=True, env=ENVIRONMENT, timeout=120,
        )  # fmt: skip
        assert doctest.OutputChecker().check_output(expected, done.stdout, FLAGS), (
            f"{command}\n{done.stdout}"
        )
        assert done.returncode in statuses_for(expected), command


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_examples_run_and_links_lead_somewhere(page, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.syspath_prepend(Path.cwd())  # a page imports the files that it shows
    text, names = page.read_text(), {"__name__": "docs"}
    for target in re.findall(r"\]\(([^)#:]+)[)#]", BLOCK.sub("", text)):
        assert (page.parent / target).exists(), target
    for language, title, block in BLOCK.findall(text):
        if title:
            with open(title, "w") as file:
                file.write(block)
        elif language == "console":
            run_commands(block)
        elif language == "python":
            exec(block, names)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            assert doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed == 0
            names = test.globs


@pytest.mark.parametrize(
    ("script", "maker", "page"),
    [
        ("reference", "reference", "stages.md"),
        ("reference", "kit", "plugin.md"),
        ("chart", "chart", "speed.svg"),
    ],
)
def test_what_is_generated_is_current(script, maker, page):
    make = runpy.run_path(str(ROOT / f"docs/{script}.py"))[maker]
    assert (ROOT / "docs" / page).read_text() == make(), "run `make docs`"


def test_every_name_of_the_kit_is_described():
    page = runpy.run_path(str(ROOT / "docs/reference.py"))["kit"]()
    assert re.findall(r"(?m)^- `(\w+).*`:$", page) == []


def test_every_built_in_has_a_benchmark():
    from benchmarks import every
    from pipekit.core.catalogue import BUILT_IN_NAMES

    assert {*every.STAGES, *every.SOURCES, *every.SINKS, *every.UNTIMED} == {*BUILT_IN_NAMES}
