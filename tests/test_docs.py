"""The examples in the README and the docs run, in order, in a folder that has `examples/`."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from tests.pages import BLOCK, run_examples
from tests.processes import ENVIRONMENT, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.syspath_prepend(Path.cwd())  # a page imports the files that it shows
    run_examples(page, ENVIRONMENT)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in anchors_of(target), f"{path}#{anchor}"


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
