"""The messages that flow from a run's source to its loop, in the order in which things happen."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipekit.core.definition import Definition
from pipekit.core.failures import describe_record
from pipekit.core.stage import Stage
from pipekit.core.trace import TraceStep
from pipekit.runtime.protocols import NO_LAYOUT, Layout
from pipekit.tables.samples import Sample
from pipekit.tables.table import Table
from pipekit.transport.transaction import Checkpoint

INPUT = Stage(Definition(iter, "source"), alias="the input")
"""Stands for the items that a caller passes to `run` or `stream`."""


class Step(NamedTuple):
    """A stage in a run. Messages name it by its `id`, and users know it by its `number`.

    A stage that only holds pipelines has no number. `gets_whole_records` says that each item
    that reaches it is all that became of one source record.
    """

    id: int
    stage: Stage
    number: int | None
    gets_whole_records: bool


class Origin(NamedTuple):
    """Some neighbouring records of a source, of which a batch knows each item's index."""

    name: str | None = None
    first: int = 1
    """The number of the first record."""
    lines: Any = ()
    """The line, or the like, of each record by its index."""
    records: Any = ()
    """Each record as it was read, by its index, if the run may need that."""
    maker: str | None = None
    """It is set in place of `name`, where a stage such as `sort` has made the records."""
    traced: dict[int, bool] | None = None
    """The index of each item that is traced, and whether it is a record."""
    sample: Sample | None = None
    """It has the spellings for a replay."""

    def line(self, index: int) -> Any:
        """Give a record's line, or None if that is not known."""
        try:
            return self.lines[index]
        except LookupError:
            return None

    def record(self, index: int) -> Any:
        """Give a record as it was read, or None if it is not kept."""
        if index < 0:
            return None
        try:
            return self.records[index]
        except LookupError:
            return None

    def position(self, index: int) -> str:
        """Give a place such as `coffee.csv:18`, or nothing if the source has no name."""
        if self.name is None:
            return ""
        line = self.line(index)
        if line is None:
            return self.name
        if isinstance(line, int):
            return f"{self.name}:{line}"
        return f"{self.name}{line}"

    def only(self, indices: Sequence[int], *, records: bool) -> "Origin":
        """Return what it knows of some items, so that the others' memory can be freed."""
        lines = self.lines
        if type(lines) is not range and len(lines):
            lines = {index: self.line(index) for index in indices}
        kept = {}
        if records:
            kept = {index: self.records[index] for index in indices if index >= 0}
        return self._replace(lines=lines, records=kept)

    def describe(self, index: int) -> str:
        """Name an item for the user, as in `record 17 (coffee.csv:18)`."""
        record = describe_record(self.first + index, self.maker)
        if self.name and not self.maker:
            return f"{record} ({self.position(index)})"
        return record


@dataclass(frozen=True)
class Rendered:
    """Stands for the items of a batch, which a worker has rendered for the sink that comes next."""

    size: int
    content: Any

    def __len__(self) -> int:
        return self.size


class Batch(NamedTuple):
    """Items of one layout, each with its index in their origin.

    `items` is a list or a `Table`. Only the stages right after a source may get an iterator, so
    that the source is read no further than they ask.
    """

    items: Any
    indices: Sequence[int] = ()
    origin: Origin = Origin()
    layout: Layout = NO_LAYOUT

    def pruned(self) -> "Batch":
        """Return it without the other records of its origin, if those are the most."""
        records = self.origin.records
        # A table is compact, and slow to take rows from.
        most_for_each_item = 64 if type(records) is Table else 2
        if len(records) <= most_for_each_item * len(self.indices):
            return self
        return self._replace(origin=self.origin.only(self.indices, records=True))

    def sliced(self, start: int, stop: int | None = None) -> "Batch":
        """Return some of its items, which must be at hand."""
        return Batch(self.items[start:stop], self.indices[start:stop], self.origin, self.layout)


NO_BATCH = Batch(())


class Failure(NamedTuple):
    """A step could not handle an item. As a message it is a reject: any other failure is raised.

    `partly` says that the step had already handed on some pieces of the item.
    """

    step: int
    error: Exception
    item: Any = None
    origin: Origin | None = None
    index: int = 0  # type: ignore[assignment]
    partly: bool = False
    secrets: Mapping[str, str] | None = None
    """The values of secret fields that its error may show, if those have been looked for."""


class StepCounts(NamedTuple):
    """What the step with the id `step` has done in some time."""

    step: int
    taken: int = 0
    made: int = 0
    dropped: int = 0
    seconds: float = 0.0


class Counts(NamedTuple):
    """What to add to the totals of some steps."""

    changes: list[StepCounts]


class Note(NamedTuple):
    """A line for stderr, or else a step of a trace for the run's listener."""

    text: str
    step: TraceStep | None = None
    origin: Origin | None = None
    index: int = 0  # type: ignore[assignment]
    topic: str | None = None
    """If set, a later note on the same topic is a repeat."""


class Pause:
    """Nothing more may come for a while, so no stage should keep items waiting."""


@dataclass(frozen=True)
class End(Checkpoint):
    """The last checkpoint of the source with the id `step`. A stage that stops early ends it."""

    step: int = 0
    count: int = 0


class Unreached(Checkpoint):
    """A checkpoint that one branch stopped short of. The run commits there, but saves no place."""


def end_of(step: Step, count: int = 0) -> End:
    """Make the last checkpoint of a source that has given `count` records."""
    return End(f"the end of step {step.id}", step=step.id, count=count)


Message = Batch | Failure | Checkpoint | Counts | Note | Pause
"""Anything that passes from one operator to the next."""
Operator = Callable[[Iterator[Message]], Iterator[Message]]
"""Takes a run's messages and yields others. A stage that `takes_run` may return one."""
Emit = Callable[[Message], None]
"""Takes a message straight to the loop. A stage that cannot yield, such as `sort` while it reads,
needs that for the failures, counts and notes that pass it."""


def emit_nothing(message: Message) -> None:
    """Stand in for an `Emit` where stages are only planned, and get another as they run."""
