"""The contract of a sink."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from dataclasses import dataclass
from io import StringIO
from itertools import cycle
from pathlib import Path
from typing import Any, Literal

from toolz import groupby, partition_all

from pipekit.core.decorator import stage
from pipekit.core.errors import PipekitError, PipelineError, StageError, show
from pipekit.core.pipeline import Pipeline
from pipekit.runtime.context import Context
from pipekit.runtime.frames import parts_from_arrow
from pipekit.runtime.protocols import Layout, Part
from pipekit.tables.arrow_types import arrow_table
from pipekit.tables.table import Table
from pipekit.testing.contracts.checking import (
    AnyPipeline,
    Broken,
    Law,
    Planned,
    check_laws,
    expect_items,
    is_identical,
)
from pipekit.testing.contracts.leaks import expect_no_leak
from pipekit.transport.transaction import Transaction

WriteMode = Literal["replace", "append", "upsert"]

TEXT_RECORDS = tuple(
    {"id": f"{number:04}", "group": "abc"[number % 3], 'the "text"': f"text {number}"}
    for number in range(600)
)
"""The default records. They fill several batches, and one field has a name that needs quoting."""

HARD_TEXTS = (
    "007", "1.10", "12345678901234567890123", "NA", "null", "2024-01-02", " padded ", "a,b;c|d",
    "tab\there", 'say "so"', "it's'); --", "back\\slash", "two\nlines", "%s {0} $1 :name ?",
    "<b>&amp;</b>", "Ünï 日本 😀",
)  # fmt: skip
"""Texts that a careless sink would convert, trim, split or fail to escape."""


def check_sink(
    write: Callable[..., AnyPipeline],
    read: Callable[[str], AnyPipeline | Iterable[Any]],
    records: Iterable[Any] = TEXT_RECORDS,
    *,
    name: str = "output",
    modes: WriteMode | Collection[WriteMode] = (),
    by: str | None = None,
    refused: Any = None,
    texts: Iterable[str] = HARD_TEXTS,
    skip: Collection[str] = (),
) -> None:
    """Check that a sink keeps the guarantees of a run, or raise `AssertionError`.

    `write(path)` makes the sink, and `read(path)` gives what it has stored, as a source or as
    items. Each path is in a new folder, and ends in `name`.

    - `records`: four or more items that the sink can hold.
    - `modes`: the values that `write` takes as `mode=`.
    - `by`: a field of the records, if `write` takes `by=`.
    - `refused`: an item that the sink must refuse.
    - `texts`: each must come back as it is, or be refused.
    - `skip`: the names of the laws that do not apply.

    >>> check_sink(write_jsonl, read_jsonl, modes=["replace", "append"], by="group")
    """
    if isinstance(write, Pipeline) and write.stages and write.stages[-1].kind == "sink":
        raise PipelineError(
            "check_sink needs a function that makes the sink from a path, and not a sink\n"
            "leave out the settings, or write lambda path: my_sink(path, ...)"
        )
    if isinstance(modes, str):
        modes = [modes]
    records = list(records)
    if len(records) < 4:
        raise PipelineError("the laws need at least four records\ngive more, or leave them out")
    with tempfile.TemporaryDirectory() as folder:
        laws = _SinkLaws(write, read, records, folder, name, list(modes), by, refused, list(texts))
        check_laws("sink", laws.all(), skip)


@dataclass
class _SinkLaws:
    """The laws of a sink. Its fields are the arguments of `check_sink`, and a scratch folder."""

    write: Callable[..., AnyPipeline]
    read: Callable[[str], AnyPipeline | Iterable[Any]]
    records: list[Any]
    folder: str
    name: str
    modes: list[WriteMode]
    by: str | None
    refused: Any
    texts: list[str]

    @property
    def old(self) -> list[Any]:
        """The first half of the records, which an earlier run has written."""
        return self.records[: len(self.records) // 2]

    @property
    def new(self) -> list[Any]:
        """The second half of the records, which the run under test writes."""
        return self.records[len(self.records) // 2 :]

    def all(self) -> list[Law]:
        return [
            self.values_come_back,
            self.text_comes_back,
            self.batches_do_not_matter,
            self.tables_equal_dicts,
            self.takes_no_records,
            self.failure_keeps_old_output,
            self.commits_with_the_run,
            self.dry_run_writes_nothing,
            self.refused_item_is_a_reject,
            self.modes_hold,
            self.by_splits_the_records,
            self.lets_go,
        ]

    def values_come_back(self) -> None:
        path = self._new_path()
        written = self.write(path).run(deepcopy(self.records)).written
        expect_items(self._stored(path), self.records, "after a run")
        if written != len(self.records):
            raise Broken(f"the report counts {written} of {len(self.records)} items as written")

    def text_comes_back(self) -> None:
        for texts in partition_all(len(self.records), self.texts):
            items = list(map(_with_text, cycle(self.records), texts))
            path = self._new_path()
            sink = self.write(path)
            report = sink.run(deepcopy(items), rejects=self._new_path("rejects"), max_rejects=1.0)
            stored = self._stored_if_any(path)
            missing = len(items) - len(stored)
            if report.rejected and report.rejected == missing:  # the sink may refuse a text
                items = [item for item in items if item in stored]
            expect_items(stored, items, "with hard texts")

    def batches_do_not_matter(self) -> None:
        for size in (1, 3, 257):
            self._expect_all_from(_in_parts(self.records, size), f"in batches of {size}")

    def tables_equal_dicts(self) -> None:
        if Table.view_of(self.records) is None:
            return
        names = list(self.records[0])
        layout = Layout(names)
        rows = [tuple(record.values()) for record in deepcopy(self.new)]
        table = Table.transposed(names, rows)
        self._expect_all_from(
            [Part(deepcopy(self.old), layout), Part(table, layout)], "from dicts and then a table"
        )
        try:
            parts = list(parts_from_arrow(arrow_table(self.records)))
        except (ImportError, PipekitError):  # Arrow is missing, or has no type for these values
            return
        through_arrow = [record for part in parts for record in part.items]
        if is_identical(through_arrow, self.records):
            self._expect_all_from(parts, "from a table of Arrow")

    def takes_no_records(self) -> None:
        for mode in self._each_mode():
            path = self._new_path()
            self._sink(path, mode).run([])
            expect_items(self._stored_if_any(path), [], "after a run with no records")
            if mode is None:
                continue
            path = self._with_old_output(mode)
            expected = [] if mode == "replace" else self.old
            try:
                self._sink(path, mode).run([])
            except PipekitError:  # it may refuse to empty its output
                expected = self.old
            expect_items(
                self._stored_if_any(path), expected, f"after no records with mode={mode!r}"
            )

    def failure_keeps_old_output(self) -> None:
        for kind in (Planned, KeyboardInterrupt):
            self._expect_no_change(self._failure(kind), "after a run that failed")

    def commits_with_the_run(self) -> None:
        def parts(context: Context) -> Iterator[Part]:
            yield from _in_parts(self.new, len(self.new))
            context.join(_FailsToPrepare())  # it joins last, so the sink has prepared by then

        def run(sink: AnyPipeline) -> None:
            with _failing():
                (_source_of(parts) | sink).run()

        self._expect_no_change(run, "after another output of the run failed")

    def dry_run_writes_nothing(self) -> None:
        def run(sink: AnyPipeline) -> None:
            with redirect_stderr(StringIO()):  # its trace
                sink.run(deepcopy(self.new), dry_run=True)

        self._expect_no_change(run, "after a dry run")

    def refused_item_is_a_reject(self) -> None:
        if self.refused is None:
            return
        path = self._new_path()
        items = [*deepcopy(self.old), self.refused, *deepcopy(self.new)]
        report = self.write(path).run(items, rejects=self._new_path("rejects"))
        if report.rejected != 1:
            raise Broken(f"{report.rejected} items are rejected, and just one should be")
        expect_items(self._stored(path), self.records, "after a refusal")

    def modes_hold(self) -> None:
        for mode in self.modes:
            path = self._with_old_output(mode)
            given = self.records if mode == "upsert" else self.new
            self._sink(path, mode).run(deepcopy(given))
            expected = self.new if mode == "replace" else self.records
            expect_items(self._stored(path), expected, f"after a second run with mode={mode!r}")

    def by_splits_the_records(self) -> None:
        if self.by is None:
            return
        place = f"{{{self.by}}}"
        path = self._new_path(f"{place}-{self.name}")
        self.write(path, by=self.by).run(deepcopy(self.records))
        for key, group in groupby(self.by, self.records).items():
            stored = self._stored_if_any(path.replace(place, str(key)))
            expect_items(stored, group, f"in the output for {show(key)}")

    def lets_go(self) -> None:
        fail = self._failure(Planned)
        expect_no_leak(lambda: self._with_old_output(None), "after a run")
        expect_no_leak(lambda: fail(self.write(self._new_path())), "after a failure", fails=True)

    def _new_path(self, name: str | None = None) -> str:
        return os.path.join(tempfile.mkdtemp(dir=self.folder), name or self.name)

    def _each_mode(self) -> Sequence[WriteMode | None]:
        return self.modes or [None]

    def _sink(self, path: str, mode: WriteMode | None) -> AnyPipeline:
        if mode is None:
            return self.write(path)
        return self.write(path, mode=mode)

    def _with_old_output(self, mode: WriteMode | None) -> str:
        path = self._new_path()
        self._sink(path, mode).run(deepcopy(self.old))
        return path

    def _stored(self, path: str) -> list[Any]:
        stored = self.read(path)
        if isinstance(stored, Pipeline):
            return list(stored.stream())
        return list(stored)

    def _stored_if_any(self, path: str) -> list[Any]:
        """Return what is stored, or nothing if there is no file or table to read."""
        try:
            return self._stored(path)
        except Exception:
            return []

    def _expect_all_from(self, parts: Iterable[Part], when: str) -> None:
        path = self._new_path()
        (_source_of(lambda context: parts) | self.write(path)).run()
        expect_items(self._stored(path), self.records, when)

    def _failure(self, kind: type[BaseException]) -> Callable[[AnyPipeline], None]:
        """Make a run that gives a sink the new records, and then raises."""

        def parts(context: Context) -> Iterator[Part]:
            yield from _in_parts(self.new, len(self.new))
            raise kind

        def run(sink: AnyPipeline) -> None:
            with _failing(kind):
                (_source_of(parts) | sink).run()

        return run

    def _expect_no_change(self, run: Callable[[AnyPipeline], None], when: str) -> None:
        """Raise if a run changes an old output, leaves a file beside it, or makes a new one."""
        for mode in self._each_mode():
            path = self._with_old_output(mode)
            folder = Path(path).parent
            files = _files_in(folder)
            run(self._sink(path, mode))
            if left := _files_in(folder) - files:
                raise Broken(f"{when}, {', '.join(sorted(left))} is left behind")
            expect_items(self._stored(path), self.old, when)
            path = self._new_path()
            run(self._sink(path, mode))
            expect_items(self._stored_if_any(path), [], f"{when}, where there was no output")


def _with_text(item: Any, text: str) -> Any:
    """Return an item whose last text is replaced, or the item itself if it has no text."""
    if isinstance(item, str):
        return text
    if isinstance(item, Mapping):
        for name in reversed(list(item)):
            if isinstance(item[name], str):
                return {**item, name: text}
    return item


@contextmanager
def _failing(kind: type[BaseException] = Planned) -> Iterator[None]:
    """Expect the run within to end with the failure that was planned for it."""
    try:
        yield
    except kind:
        return
    except StageError as error:
        if not isinstance(error.cause, kind):
            raise
    else:
        raise Broken("a run that should have failed has succeeded")


class _FailsToPrepare(Transaction):
    """Another output of the run, which fails at the last moment."""

    def prepare(self) -> None:
        raise Planned


def _source_of(parts: Callable[[Context], Iterable[Part]]) -> AnyPipeline:
    """Return a source that gives the parts of a function."""

    @stage(kind="source", takes_run=True)
    def records(context: Context) -> Iterable[Part]:
        return parts(context)

    return records()


def _in_parts(records: Sequence[Any], size: int) -> Iterator[Part]:
    """Yield records in parts, each of which reaches the sink before the next is read."""
    for some in partition_all(size, deepcopy(records)):
        yield Part(list(some), pause=True)


def _files_in(folder: Path) -> set[str]:
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}
