"""The contract of a source, and the further laws of one that reads files."""

import gzip
import operator
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipekit.core.decorator import stage
from pipekit.core.errors import PipekitError, PipelineError, StageError, show
from pipekit.core.pipeline import Pipeline
from pipekit.core.stage import walk
from pipekit.runtime.context import Context
from pipekit.runtime.protocols import Layout, Sink
from pipekit.runtime.unrepeatable import refuse_unrepeatable
from pipekit.stages import fold, parallel, take
from pipekit.tables.table import Table
from pipekit.testing.contracts.checking import (
    AnyPipeline,
    Broken,
    Law,
    Planned,
    check_laws,
    expect_items,
)
from pipekit.testing.contracts.leaks import expect_no_leak

_PROGRAMMING_ERRORS = (
    AssertionError,
    AttributeError,
    LookupError,
    NameError,
    RuntimeError,
    TypeError,
)
"""Errors that tell of a fault in the code, and not in its input."""


def check_source(
    source: AnyPipeline,
    records: Iterable[Any],
    *,
    missing: AnyPipeline | None = None,
    position: str | None = None,
    skip: Collection[str] = (),
) -> None:
    """Check that a source gives `records` however it is run, or raise `AssertionError`.

    - `missing`: the same source, with settings that name an input that is not there.
    - `position`: how the position of the first record ends, such as `"page 1"`.
    - `skip`: the names of the laws that do not apply.

    >>> _ = write_lines("notes.txt").run(["one", "two"])
    >>> check_source(read_lines("notes.txt"), ["one", "two"], missing=read_lines("other.txt"))
    """
    refuse_unrepeatable(Pipeline([source]).stages, "the test kit")
    laws = _SourceLaws(source, _at_least_two(records), missing, position)
    check_laws("source", laws.all(), skip)


def check_file_source(
    read: Callable[[str], AnyPipeline],
    content: str | bytes,
    records: Iterable[Any],
    *,
    name: str = "input",
    first_line: int | None = None,
    skip: Collection[str] = (),
) -> None:
    """Check the laws of `check_source`, and those of globs and gzip, on a file with `content`.

    `read(path)` makes the source, and each path ends in `name`. `first_line` is the number of
    the line or row that holds the first record.

    >>> check_file_source(read_csv, "n\\n1\\n2\\n", [{"n": "1"}, {"n": "2"}], first_line=2)
    """
    records = _at_least_two(records)
    if isinstance(content, str):
        content = content.encode()
    with tempfile.TemporaryDirectory() as folder:
        files = _FileLaws(read, content, records, folder, name)
        path = files.create(name, content)
        position = None if first_line is None else f"{path}:{first_line}"
        laws = _SourceLaws(read(path), records, read(files.missing_path), position)
        check_laws("source", [*laws.all(), *files.all()], skip)


def _at_least_two(records: Iterable[Any]) -> list[Any]:
    records = list(records)
    if len(records) < 2:
        raise PipelineError("the laws need at least two records\ngive the source more to read")
    return records


@dataclass
class _SourceLaws:
    """The laws of any source. Its fields are the arguments of `check_source`."""

    source: AnyPipeline
    records: list[Any]
    missing: AnyPipeline | None
    position: str | None

    def all(self) -> list[Law]:
        return [
            self.gives_the_records,
            self.reads_the_same_twice,
            self.reads_the_same_on_workers,
            self.stops_early,
            self.lets_go,
            self.errors_have_positions,
            self.missing_input_is_an_error,
            self.gives_is_true,
            self.one_header_is_true,
            self.layout_is_true,
        ]

    def gives_the_records(self) -> None:
        expect_items(_items_of(self.source), self.records, "in a run")

    def reads_the_same_twice(self) -> None:
        first = deepcopy(_items_of(self.source))
        expect_items(_items_of(self.source), first, "the second time")

    def reads_the_same_on_workers(self) -> None:
        _expect_same_on_workers(self.source, self.records)

    def stops_early(self) -> None:
        first = self.source | take(1)
        expect_items(first.run().items, self.records[:1], "with take(1)")
        expect_no_leak(first.run, "after take(1)")

    def lets_go(self) -> None:
        expect_no_leak(lambda: self._failure_at(1), "after a failure", fails=True)
        expect_no_leak(lambda: _items_of(self.source), "after a run")

    def errors_have_positions(self) -> None:
        first = self._failure_at(1)
        last = self._failure_at(len(self.records))
        if self.position is not None and not (first.position or "").endswith(self.position):
            raise Broken(f"the first record is at {first.position}, and not at {self.position}")
        if first.position and not last.position:
            raise Broken("the first record has a position, and the last has none")

    def missing_input_is_an_error(self) -> None:
        if self.missing is None:
            return
        error = _error_of(self.missing)
        if isinstance(error, StageError) and isinstance(error.cause, _PROGRAMMING_ERRORS):
            raise Broken(f"{error}\nraise a DataError that says what is missing")

    def gives_is_true(self) -> None:
        gives = self.source.stages[0].traits.gives
        are_tables = [type(items) is Table for items, _ in self._batches()]
        if gives == "tables" and not any(are_tables):
            raise Broken('it declares gives="tables", but gives no table')
        if gives == "records" and any(are_tables):
            raise Broken('it declares gives="records", but gives a table')

    def one_header_is_true(self) -> None:
        source = self.source.stages[0]
        one_header = source.traits.one_header
        if callable(one_header):
            one_header = source.ask(one_header)
        if not one_header:
            return
        first, *others = _items_of(self.source)
        for number, record in enumerate(others, 2):
            if record.keys() != first.keys():
                raise Broken(
                    f"it declares one_header, but record {number} has the fields {list(record)},"
                    f" and the first has {list(first)}"
                )

    def layout_is_true(self) -> None:
        for items, layout in self._batches():
            for item in items:
                if layout.fields and list(item) != list(layout.fields):
                    raise Broken(f"{show(item)} has not the fields {list(layout.fields)}")
                for name, kind in layout.types.items():
                    if not isinstance(item.get(name), kind | None):
                        raise Broken(f"the {name} of {show(item)} is no {kind.__name__}")

    def _batches(self) -> list[tuple[Sequence[Any], Layout]]:
        """Return the items of each batch, as a sink gets them, with their layout."""
        recorder = _Recorder()

        @stage(kind="sink", takes_run=True, takes_tables=True)
        def record(context: Context) -> Sink:
            return recorder

        _items_of(self.source | record())
        return recorder.batches

    def _failure_at(self, number: int) -> StageError:
        """Return the error of a run in which a stage fails on the record with this number."""
        seen = 0

        def fail(item: Any) -> Any:
            nonlocal seen
            seen += 1
            if seen == number:
                raise Planned
            return item

        try:
            _items_of(self.source | fail)
        except StageError as error:
            if not isinstance(error.cause, Planned):
                raise
            return error
        raise Broken(f"it has no record {number}")


@dataclass
class _FileLaws:
    """The laws of a source of files, which are tried on files in a scratch folder."""

    read: Callable[[str], AnyPipeline]
    content: bytes
    records: list[Any]
    folder: str
    name: str

    @property
    def missing_path(self) -> str:
        return os.path.join(self.folder, f"missing-{self.name}")

    def create(self, name: str, content: bytes) -> str:
        path = Path(self.folder, name)
        path.write_bytes(content)
        return str(path)

    def all(self) -> list[Law]:
        return [self.errors_name_the_file, self.reads_globs, self.reads_gzip]

    def errors_name_the_file(self) -> None:
        path = self.create(f"named-{self.name}", self.content)
        try:
            (self.read(path) | _fail).run()
        except StageError as error:
            if path not in (error.position or ""):
                raise Broken(f"the position of a record is {error.position}") from None
        missing = _error_of(self.read(self.missing_path))
        message = str(missing.cause if isinstance(missing, StageError) else missing)
        if self.missing_path not in message:
            raise Broken(f"the error for a missing file does not name it: {message}")

    def reads_globs(self) -> None:
        for number in (2, 1):
            self.create(f"part {number}-{self.name}", self.content)
        source = self.read(os.path.join(self.folder, f"part *-{self.name}"))
        expect_items(source.run().items, self.records * 2, "from a glob of two files")
        _expect_same_on_workers(source, self.records * 2)
        _error_of(self.read(os.path.join(self.folder, f"none *-{self.name}")))

    def reads_gzip(self) -> None:
        path = self.create(f"{self.name}.gz", gzip.compress(self.content))
        expect_items(self.read(path).run().items, self.records, "from a .gz file")


def _items_of(pipeline: AnyPipeline) -> list[Any]:
    """Run a pipeline. A source that keeps its place gets a new state, and so starts afresh."""
    if not any(one.traits.resumes for one in walk(pipeline.stages)):
        return pipeline.run().items
    with tempfile.TemporaryDirectory() as folder:
        return pipeline.run(state=os.path.join(folder, "state.json")).items


def _expect_same_on_workers(source: AnyPipeline, records: Sequence[Any]) -> None:
    # Workers read the pieces of a source only if what they send back is a total.
    all_text = source | repr | fold(operator.add, "", combine=operator.add)
    if _items_of(parallel(all_text, workers=2)) != _items_of(all_text):
        raise Broken("workers read other items than one process does")
    expect_items(_items_of(parallel(source | deepcopy, workers=2)), records, "on workers")


def _error_of(source: AnyPipeline) -> PipekitError:
    """Return the error of a source whose input is missing."""
    try:
        count = len(_items_of(source))
    except PipekitError as error:
        return error
    raise Broken(f"a missing input is no error, and gives {count} items")


def _fail(item: Any) -> Any:
    raise Planned


class _Recorder(Sink):
    """A sink that keeps each batch as it came, with its layout."""

    takes_tables = True
    many_streams = True

    def __init__(self) -> None:
        self.layout = Layout()
        self.batches: list[tuple[Sequence[Any], Layout]] = []

    def begin(self, layout: Layout) -> None:
        self.layout = layout

    def write(self, items: Sequence[Any]) -> None:
        self.batches.append((items, self.layout))
