"""The engine knows a stage by what it declares, so a copy in another package works the same."""

import re
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

from pipekit import PipekitError, Pipeline, PipelineError, Sink, stage
from pipekit.cli import main
from pipekit.core.catalogue import built_in
from pipekit.io import read_csv, write_csv
from pipekit.stages import sort
from tests.processes import ROOT

COPIED = "take", "unique", "drop", "where", "sort", "read_csv"
ROWS = "".join(f"{n};{n % 7};{n},50;secret-{n};a{n}@x.org\n" for n in range(1, 400))
SHOP = f"id;shop;price;password;email\n{ROWS}400;1;x;hunter2;b@x.org\n"

JOBS = [
    'read_csv("shop.csv") | take(3)',
    'read_csv("shop.csv") | convert(id=int) | where(id > 5) | drop("email") | write_csv("out.csv")',
    'read_csv("shop.csv") | unique("shop") | convert(price=float) | write_jsonl("out.csv")',
    'read_csv("shop.csv") | convert(id=int) | sort("id", descending=True) | take(2)',
    'read_csv("shop.csv") | sort("email") | convert(price=float)',
    'read_csv("shop.csv") | drop("id") | convert(price=float) | write_csv("out.csv")',
    'read_csv("shop.csv") | sort("id")',
    'read_csv("shop.csv") | drop("emial") | write_csv("out.csv")',
    'read_csv("sho*.csv") | drop("emial") | write_csv("out.csv")',
    'read_csv("shop.csv") | where(shop > 3)',
    'read_csv("shop.csv") | unique("nothing")',
    'read_csv("shop.csv") | where(False or id == "0") | drop("id") | write_csv("out.csv")',
    'read_csv("shop.csv") | per_group("shop", sort("email") | take(1))',
    'parallel(read_csv("sho*.csv") | where(shop == "1") | aggregate(n=count()), 2, "threads")',
    "read_csv(f\"{param('name', 'sho[p]')}.csv\") | take(1)",
    'read_csv("shop.csv") | where(param("all", True))',
    'read_csv("absent.csv") | take(1)',
]


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """Return a module with the six stages, from copies of their files in another package."""
    folder = tmp_path_factory.mktemp("site")
    package = folder / "elsewhere"
    package.mkdir()
    imports = []
    for name in COPIED:
        module = built_in(name).__module__
        shutil.copy(ROOT / f"{module.replace('.', '/')}.py", package / f"{name}_copy.py")
        imports.append(f"from elsewhere.{name}_copy import {name} as their_{name}\n")
    names = [f"their_{name}" for name in COPIED]
    (package / "__init__.py").write_text(f"{''.join(imports)}__all__ = {names}\n")
    sys.path.append(str(folder))
    yield import_module("elsewhere")
    sys.path.remove(str(folder))


def with_copies(text):
    return re.sub(rf"\b({'|'.join(COPIED)})\(", r"their_\1(", text)


def outcome(text, use, capsys, **options):
    """Return all that a user can see of a run, with the copies under the originals' names."""
    Path("shop.csv").write_text(SHOP)
    for name in ("out.csv", "bad.jsonl"):
        Path(name).unlink(missing_ok=True)
    try:
        report = Pipeline.parse(text, use=use, trusted=True).run(**options)
        result = report.items, report, report.paths
    except PipekitError as error:
        result = type(error), str(error)
    files = [Path(name).read_text() for name in ("out.csv", "bad.jsonl") if Path(name).exists()]
    seen = repr([result, files, capsys.readouterr()])
    return re.sub(r"seconds=[\d.e-]+|their_", "", seen)


@pytest.mark.parametrize("options", [{}, {"rejects": "bad.jsonl"}, {"stats": True}, {"follow": 2}])
@pytest.mark.parametrize("job", JOBS)
def test_a_copy_gives_the_same_results_errors_and_counts(job, options, copies, capsys):
    assert not copies.their_take.__module__.startswith("pipekit")
    theirs = outcome(with_copies(job), copies, capsys, **options)
    ours = outcome(job, None, capsys, **options)
    assert re.sub("[^ (]*….*? ", "", theirs) == re.sub("[^ (]*….*? ", "", ours)


@pytest.mark.parametrize("job", JOBS)
def test_a_copy_takes_the_same_path(job, copies, capsys):
    Path("shop.csv").write_text(SHOP)
    main(["explain", job])
    ours = capsys.readouterr()
    main(["explain", "--use", "elsewhere", with_copies(job)])
    theirs = capsys.readouterr()
    assert theirs.out.replace("their_", "") == ours.out
    assert theirs.err.replace("their_", "") == ours.err


def test_a_copy_of_sort_keeps_only_what_a_copy_of_take_wants(copies, monkeypatch):
    monkeypatch.setattr("pipekit.tables.sorter.Sorter._spill", None)
    monkeypatch.setattr("pipekit.tables.sorter.MOST_BYTES", 2**20)
    top = copies.their_sort(descending=True) | copies.their_take(2)
    assert top.run(range(100_000)).items == [99_999, 99_998]


@pytest.mark.parametrize("folder", ["runtime", "tables", "expressions", "transport"])
def test_the_engine_never_asks_whether_a_stage_is_built_in(folder):
    asks = re.compile(r"catalogue|__module__|func\.__name__")
    files = (ROOT / "pipekit" / folder).rglob("*.py")
    assert [path.name for path in files if asks.search(path.read_text())] == []


def test_a_stage_that_declares_nothing_is_taken_for_the_worst():
    seen = []

    @stage(kind="stream", stepwise=True)
    def first_two(items):
        yield next(items)
        yield next(items)

    (Pipeline([lambda n: seen.append(n) or n]) | first_two).run(list(range(1_000)))
    assert seen == [0, 1]


def test_a_pure_stage_with_a_form_for_tables_gets_no_record():
    def on_table(table):
        return table, None

    @stage(pure=True, on_table=on_table)
    def never_called(record):
        raise AssertionError

    Path("shop.csv").write_text(SHOP)
    assert (read_csv("shop.csv") | never_called | write_csv("out.csv")).run().written == 400


def test_a_sink_that_reads_numerals_gets_the_sample():
    samples = []

    @stage(kind="sink", reads_numerals=True)
    class numeric(Sink):
        def begin(self, layout):
            samples.append(layout.schema.sample)

        def write(self, items):
            pass

    Path("shop.csv").write_text(SHOP)
    (read_csv("shop.csv") | sort("email") | numeric()).run()
    assert samples[0].name == "shop.csv"


def test_a_misspelt_option_is_named():
    with pytest.raises(PipelineError, match="no option gather\ndid you mean gathers"):
        stage(kind="stream", gather=True)
