"""Finding stages in installed packages, by their entry points."""

import importlib
import re
import sys

import pytest

from pipekit import Pipeline, PipelineError, available
from tests.processes import pipekit as command


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Give a function that lays out a package as an installer does, with its code in `steps`."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    packages = []

    def install(package, code, entry=None):
        (site / package).mkdir()
        (site / package / "__init__.py").write_text("from .steps import *\n")
        (site / package / "steps.py").write_text(f"from pipekit import Pipeline, stage\n{code}\n")
        info = site / f"{package}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        entry = entry or f"{package} = {package}"
        (info / "entry_points.txt").write_text(f"[pipekit.stages]\n{entry}\n")
        importlib.invalidate_caches()
        packages.append(package)

    yield install
    for package in packages:
        sys.modules.pop(package, None)
        sys.modules.pop(f"{package}.steps", None)


def tag(mark, name="tag"):
    return f"def {name}(text): return text + '{mark}'"


def choices_for(name):
    with pytest.raises(PipelineError, match=f"{name} is defined twice") as caught:
        Pipeline.parse(name)
    return sorted(re.search("write (.*)", str(caught.value))[1].split(" or "))


@pytest.mark.parametrize(
    ("code", "entry"),
    [
        (tag("s"), None),
        (tag("s", "other"), "tag = south:other"),
        ("tag = Pipeline([lambda text: text + 's'])", "tag = south:tag"),
    ],
    ids=["module", "one stage", "pipeline"],
)
def test_a_name_of_two_plug_ins_is_ambiguous_and_each_choice_loads(install, code, entry):
    install("north", tag("n"))
    install("south", code, entry)
    assert choices_for("tag") == ["north.tag", "south.tag"]
    assert Pipeline.parse("north.tag | south.tag")("") == "ns"


def test_one_function_that_two_plug_ins_offer_is_not_ambiguous(install):
    install("north", tag("n"))
    install("south", "from north import tag", "tag = south:tag")
    assert Pipeline.parse("tag")("") == "n"


def test_use_settles_an_ambiguous_name(install):
    install("north", tag("n"))
    install("south", tag("s"))
    assert Pipeline.parse("tag", use=importlib.import_module("south"))("") == "s"


def test_a_stage_with_a_built_ins_name_loads_by_its_module(install):
    install("north", tag("n", "strip"))
    assert Pipeline.parse("strip | north.strip")(" a ") == "an"
    assert Pipeline.from_names([{"each": "north.strip"}])(["a"]) == ["an"]


def test_namesakes_are_saved_and_come_back(install, tmp_path):
    install("north", tag("n") + "\n" + tag("!", "strip"))
    install("south", tag("s"))
    north, south = map(importlib.import_module, ["north", "south"])
    for p in (
        Pipeline([north.tag, south.tag, north.strip]),
        Pipeline.parse("north.tag | south.tag | north.strip"),
    ):
        p.save("saved.pipe")
        assert Pipeline.load("saved.pipe") == p
    site = str(tmp_path / "site")
    done = command("run", "--value", "a", "-f", "saved.pipe", env={"PYTHONPATH": site})
    assert done.stdout == "ans!\n", done.stderr


def test_an_expression_calls_a_stage_by_its_module(install):
    install("north", tag("n") + "\n" + tag("!", "strip"))
    install("south", tag("s"))
    p = Pipeline.parse("derive(b=south.tag(a), c=north.strip())")
    assert p({"a": "a", "north": " x "}) == {"a": "a", "north": " x ", "b": "as", "c": "x"}
    assert Pipeline.from_names(p.names) == p


def test_each_stage_is_listed_under_a_name_that_loads_it(install):
    install("north", "\n".join([tag("n"), tag("!", "strip"), tag("?", "ask")]))
    install("south", tag("s"))
    names = available()
    assert {"north.tag", "south.tag", "north.strip", "strip", "ask"} <= names.keys()
    assert "tag" not in names


def test_a_source_needs_trust_under_its_longer_name_too(install):
    install("north", "@stage(kind='source')\ndef read_csv(): return [4]")
    assert Pipeline.parse("north.read_csv", trusted=True).run().items == [4]
    with pytest.raises(PipelineError, match="not trusted"):
        Pipeline.parse("north.read_csv")


def test_no_plug_in_is_found_without_the_built_ins(install):
    install("north", tag("n"))
    with pytest.raises(PipelineError, match="nothing named"):
        Pipeline.parse("north.tag", builtins=False)


def test_built_ins_and_methods_load_no_plug_in(install):
    install("north", tag("n"))
    Pipeline.parse("pipekit.strip | str.split | derive(b=a.strip(), c=row.get('c'), d=at.date())")
    assert "north" not in sys.modules


def test_a_broken_plug_in_leaves_the_others_working(install, capsys):
    install("north", tag("n"))
    install("south", "__all__ = ['absent']")
    assert Pipeline.parse("tag")("") == "n"
    assert "plug-in south is broken" in capsys.readouterr().err
