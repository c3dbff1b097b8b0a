"""The laws that every source and every sink keeps, as tests that run under any test runner.

Each law is a method, and its name is what a finding shows and what `skip=` takes.
"""

import gc
import gzip
import operator
import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from copy import deepcopy
from dataclasses import dataclass
from io import StringIO
from itertools import cycle
from pathlib import Path
from typing import Any, Literal

from toolz import groupby, partition_all

from pipekit.core.decorator import stage
from pipekit.core.errors import PipekitError, PipelineError, StageError, explain, show, suggestion
from pipekit.core.pipeline import Pipeline
from pipekit.core.stage import walk
from pipekit.runtime.context import Context
from pipekit.runtime.frames import parts_of_frame
from pipekit.runtime.protocols import Layout, Part, Sink
from pipekit.runtime.unrepeatable import refuse_unrepeatable
from pipekit.stages import fold, parallel, take
from pipekit.tables.arrow_types import arrow_table
from pipekit.tables.table import Table
from pipekit.transport.transaction import Transaction

Law = Callable[[], None]
WriteMode = Literal["replace", "append", "upsert"]
AnyPipeline = Pipeline[Any, Any]

TEXT_RECORDS = tuple(
    {"id": f"{number:04}", "group": "abc"[number % 3], 'the "text"': f"text {number}"}
    for number in range(600)
)
"""They fill several batches, and a careless sink fails on the names of their fields."""

HARD_TEXTS = (
    "007", "1.10", "12345678901234567890123", "NA", "null", "2024-01-02", " padded ", "a,b;c|d",
    "tab\there", 'say "so"', "it's'); --", "back\\slash", "two\nlines", "%s {0} $1 :name ?",
    "<b>&amp;</b>", "Ünï 日本 😀",
)  # fmt: skip

_SECONDS_TO_LET_GO = 1.0
_SLIPS = AssertionError, AttributeError, LookupError, NameError, RuntimeError, TypeError
"""Errors that tell of a fault in the code, and not in its input."""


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
        _check("sink", laws.all(), skip)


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
    laws = _SourceLaws(source, _some(records), missing, position)
    _check("source", laws.all(), skip)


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
    records = _some(records)
    if isinstance(content, str):
        content = content.encode()
    with tempfile.TemporaryDirectory() as folder:
        files = _FileLaws(read, content, records, folder, name)
        path = files.create(name, content)
        position = None if first_line is None else f"{path}:{first_line}"
        laws = _SourceLaws(read(path), records, read(files.missing_path), position)
        _check("source", [*laws.all(), *files.all()], skip)


def _some(records: Iterable[Any]) -> list[Any]:
    records = list(records)
    if len(records) < 2:
        raise PipelineError("the laws need at least two records\ngive the source more to read")
    return records


class _Broken(Exception):
    """What a law has found."""


def _check(subject: str, laws: Sequence[Law], skip: Collection[str]) -> None:
    """Try each law, and raise one error that lists all that are broken."""
    names = [law.__name__ for law in laws]
    for name in skip:
        if name not in names:
            raise PipelineError(f"a {subject} has no law {name}{suggestion(name, names)}")
    broken: dict[str, Exception] = {}
    for law in laws:
        if law.__name__ in skip:
            continue
        try:
            law()
        except Exception as error:
            broken[law.__name__] = error
    if broken:
        lines = [f"the {subject} breaks its contract"]
        first_with: dict[str, str] = {}
        for name, cause in broken.items():
            finding = _finding(cause)
            first = first_with.setdefault(finding, name)
            if first != name:
                finding = f"the same as for {first}"
            lines.append(f"  {name}: {finding}")
        raise AssertionError("\n".join(lines)) from next(iter(broken.values()))


def _finding(error: Exception) -> str:
    text = str(error) if isinstance(error, _Broken) else f"it fails with {explain(error)}"
    return text.replace("\n", "\n    ")


def _expect(got: Sequence[Any], expected: Sequence[Any], when: str) -> None:
    """Raise at the first difference between two lists of items."""
    for number, (item, wanted) in enumerate(zip(got, expected, strict=False), 1):
        if not _is_same(item, wanted):
            raise _Broken(
                f"{when}, item {number} is {show(item, 200)}\nit should be {show(wanted, 200)}"
            )
    if len(got) != len(expected):
        raise _Broken(f"{when}, the number of items is {len(got)}, and should be {len(expected)}")


def _is_same(first: Any, second: Any) -> bool:
    """Compare two values more closely than `==`, for which `1`, `1.0` and `True` are one."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        has_same_fields = first.keys() == second.keys()
        return has_same_fields and all(_is_same(first[name], second[name]) for name in first)
    if type(first) is not type(second):
        return False
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_is_same, first, second))
    are_both_nan = first != first and second != second
    return bool(first == second or are_both_nan)


def _open_files() -> set[str]:
    """Return the descriptors that this process has open, on systems that list them."""
    with suppress(OSError):
        return {name for name in os.listdir("/dev/fd") if os.path.exists(f"/dev/fd/{name}")}
    return set()


def _expect_no_leak(action: Callable[[], object], when: str, *, fails: bool = False) -> None:
    """Raise if an action leaves a file open or a thread running.

    If it `fails`, what only its error refers to may wait for the garbage collector.
    """
    action()  # a library may open something on its first use, and keep that for good
    gc.collect()  # or a file that closes meanwhile would pass its descriptor on to one that leaks
    files = _open_files()
    threads = set(threading.enumerate())
    action()
    deadline = time.monotonic() + _SECONDS_TO_LET_GO
    while True:
        leaks = [f"the thread {one.name}" for one in set(threading.enumerate()) - threads]
        leaks += [f"the file {os.path.realpath(f'/dev/fd/{one}')}" for one in _open_files() - files]
        if not leaks:
            return
        if time.monotonic() > deadline:
            raise _Broken(f"{when}, it has not let go of {', '.join(sorted(leaks))}")
        if fails:
            gc.collect()
        time.sleep(0.01)


class _Planned(Exception):
    """The failure that a law brings about."""


@contextmanager
def _failing(kind: type[BaseException] = _Planned) -> Iterator[None]:
    """Expect the run within to end with the failure that was planned for it."""
    try:
        yield
    except kind:
        return
    except StageError as error:
        if not isinstance(error.cause, kind):
            raise
    else:
        raise _Broken("a run that should have failed has succeeded")


class _FailsToPrepare(Transaction):
    def prepare(self) -> None:
        raise _Planned


def _source_of(parts: Callable[[Context], Iterable[Part]]) -> AnyPipeline:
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


@dataclass
class _SinkLaws:
    write: Callable[..., AnyPipeline]
    read: Callable[[str], AnyPipeline | Iterable[Any]]
    records: list[Any]
    folder: str
    name: str
    modes: list[WriteMode]
    by: str | None
    refused: Any
    texts: list[str]

    def __post_init__(self) -> None:
        middle = len(self.records) // 2
        self.old = self.records[:middle]
        self.new = self.records[middle:]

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
        _expect(self._stored(path), self.records, "after a run")
        if written != len(self.records):
            raise _Broken(f"the report counts {written} of {len(self.records)} items as written")

    def text_comes_back(self) -> None:
        for texts in partition_all(len(self.records), self.texts):
            items = list(map(_with_text, cycle(self.records), texts))
            path = self._new_path()
            sink = self.write(path)
            report = sink.run(deepcopy(items), rejects=self._new_path("rejects"), max_rejects=1.0)
            stored = self._stored_if_any(path)
            if report.rejected and report.rejected == len(items) - len(stored):
                items = [item for item in items if item in stored]
            _expect(stored, items, "with hard texts")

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
            parts = list(parts_of_frame(arrow_table(self.records)))
        except (ImportError, PipekitError):  # Arrow is missing, or has no type for these values
            return
        if _is_same([record for part in parts for record in part.items], self.records):
            self._expect_all_from(parts, "from a table of Arrow")

    def takes_no_records(self) -> None:
        for mode in self._each_mode():
            path = self._new_path()
            self._sink(path, mode).run([])
            _expect(self._stored_if_any(path), [], "after a run with no records")
            if mode is None:
                continue
            path = self._with_old_output(mode)
            expected = [] if mode == "replace" else self.old
            try:
                self._sink(path, mode).run([])
            except PipekitError:  # it may refuse to empty its output
                expected = self.old
            _expect(self._stored_if_any(path), expected, f"after no records with mode={mode!r}")

    def failure_keeps_old_output(self) -> None:
        for kind in (_Planned, KeyboardInterrupt):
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
            raise _Broken(f"{report.rejected} items are rejected, and just one should be")
        _expect(self._stored(path), self.records, "after a refusal")

    def modes_hold(self) -> None:
        for mode in self.modes:
            path = self._with_old_output(mode)
            given = self.records if mode == "upsert" else self.new
            self._sink(path, mode).run(deepcopy(given))
            expected = self.new if mode == "replace" else self.records
            _expect(self._stored(path), expected, f"after a second run with mode={mode!r}")

    def by_splits_the_records(self) -> None:
        if self.by is None:
            return
        place = f"{{{self.by}}}"
        path = self._new_path(f"{place}-{self.name}")
        self.write(path, by=self.by).run(deepcopy(self.records))
        for key, group in groupby(self.by, self.records).items():
            stored = self._stored_if_any(path.replace(place, str(key)))
            _expect(stored, group, f"in the output for {show(key)}")

    def lets_go(self) -> None:
        fail = self._failure(_Planned)
        _expect_no_leak(lambda: self._with_old_output(None), "after a run")
        _expect_no_leak(lambda: fail(self.write(self._new_path())), "after a failure", fails=True)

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
        """Return what is stored, where there need be no file or table to read."""
        try:
            return self._stored(path)
        except Exception:
            return []

    def _expect_all_from(self, parts: Iterable[Part], when: str) -> None:
        path = self._new_path()
        (_source_of(lambda context: parts) | self.write(path)).run()
        _expect(self._stored(path), self.records, when)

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
                raise _Broken(f"{when}, {', '.join(sorted(left))} is left behind")
            _expect(self._stored(path), self.old, when)
            path = self._new_path()
            run(self._sink(path, mode))
            _expect(self._stored_if_any(path), [], f"{when}, where there was no output")


def _with_text(item: Any, text: str) -> Any:
    """Return an item with another text in place of its last, if it has one."""
    if isinstance(item, str):
        return text
    if isinstance(item, Mapping):
        for name in reversed(list(item)):
            if isinstance(item[name], str):
                return {**item, name: text}
    return item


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
        raise _Broken("workers read other items than one process does")
    _expect(_items_of(parallel(source | deepcopy, workers=2)), records, "on workers")


def _error_of(source: AnyPipeline) -> PipekitError:
    try:
        count = len(_items_of(source))
    except PipekitError as error:
        return error
    raise _Broken(f"a missing input is no error, and gives {count} items")


class _Recorder(Sink):
    takes_tables = True
    many_streams = True

    def __init__(self) -> None:
        self.layout = Layout()
        self.batches: list[tuple[Sequence[Any], Layout]] = []

    def begin(self, layout: Layout) -> None:
        self.layout = layout

    def write(self, items: Sequence[Any]) -> None:
        self.batches.append((items, self.layout))


@dataclass
class _SourceLaws:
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
        _expect(_items_of(self.source), self.records, "in a run")

    def reads_the_same_twice(self) -> None:
        first = deepcopy(_items_of(self.source))
        _expect(_items_of(self.source), first, "the second time")

    def reads_the_same_on_workers(self) -> None:
        _expect_same_on_workers(self.source, self.records)

    def stops_early(self) -> None:
        first = self.source | take(1)
        _expect(first.run().items, self.records[:1], "with take(1)")
        _expect_no_leak(first.run, "after take(1)")

    def lets_go(self) -> None:
        _expect_no_leak(lambda: self._failure_at(1), "after a failure", fails=True)
        _expect_no_leak(lambda: _items_of(self.source), "after a run")

    def errors_have_positions(self) -> None:
        first = self._failure_at(1)
        last = self._failure_at(len(self.records))
        if self.position is not None and not (first.position or "").endswith(self.position):
            raise _Broken(f"the first record is at {first.position}, and not at {self.position}")
        if first.position and not last.position:
            raise _Broken("the first record has a position, and the last has none")

    def missing_input_is_an_error(self) -> None:
        if self.missing is None:
            return
        error = _error_of(self.missing)
        if isinstance(error, StageError) and isinstance(error.cause, _SLIPS):
            raise _Broken(f"{error}\nraise a DataError that says what is missing")

    def gives_is_true(self) -> None:
        gives = self.source.stages[0].traits.gives
        are_tables = [type(items) is Table for items, _ in self._batches()]
        if gives == "tables" and not any(are_tables):
            raise _Broken('it declares gives="tables", but gives no table')
        if gives == "records" and any(are_tables):
            raise _Broken('it declares gives="records", but gives a table')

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
                raise _Broken(
                    f"it declares one_header, but record {number} has the fields {list(record)},"
                    f" and the first has {list(first)}"
                )

    def layout_is_true(self) -> None:
        for items, layout in self._batches():
            for item in items:
                if layout.fields and list(item) != list(layout.fields):
                    raise _Broken(f"{show(item)} has not the fields {list(layout.fields)}")
                for name, kind in layout.types.items():
                    if not isinstance(item.get(name), kind | None):
                        raise _Broken(f"the {name} of {show(item)} is no {kind.__name__}")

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
                raise _Planned
            return item

        try:
            _items_of(self.source | fail)
        except StageError as error:
            if not isinstance(error.cause, _Planned):
                raise
            return error
        raise _Broken(f"it has no record {number}")


@dataclass
class _FileLaws:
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
                raise _Broken(f"the position of a record is {error.position}") from None
        missing = _error_of(self.read(self.missing_path))
        message = str(missing.cause if isinstance(missing, StageError) else missing)
        if self.missing_path not in message:
            raise _Broken(f"the error for a missing file does not name it: {message}")

    def reads_globs(self) -> None:
        for number in (2, 1):
            self.create(f"part {number}-{self.name}", self.content)
        source = self.read(os.path.join(self.folder, f"part *-{self.name}"))
        _expect(source.run().items, self.records * 2, "from a glob of two files")
        _expect_same_on_workers(source, self.records * 2)
        _error_of(self.read(os.path.join(self.folder, f"none *-{self.name}")))

    def reads_gzip(self) -> None:
        path = self.create(f"{self.name}.gz", gzip.compress(self.content))
        _expect(self.read(path).run().items, self.records, "from a .gz file")


def _fail(item: Any) -> Any:
    raise _Planned
