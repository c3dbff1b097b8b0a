"""What a run did, in numbers."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pipekit.core.errors import PipelineError
from pipekit.core.extras import optional
from pipekit.core.labels import label
from pipekit.core.tally import Tally
from pipekit.core.traits import Kind
from pipekit.runtime.messages import Step, StepCounts

Item = TypeVar("Item", covariant=True)


@dataclass(frozen=True)
class StageReport:
    """One stage's numbers. `seconds` is measured only with `stats=True`."""

    name: str
    kind: str
    items_in: int
    items_out: int
    dropped: int
    rejected: int
    seconds: float = field(default=0.0, compare=False)


@dataclass(frozen=True)
class Report(Generic[Item]):
    """The outcome of a run. `items` holds the results if there was no sink.

    `guarded` counts the cells that got an apostrophe, so that no spreadsheet runs them. With
    `stats=True`, `paths` says which stages worked on columns, and why the others did not.
    `counters` has what stages have counted by themselves, such as "cache hits".
    """

    read: int
    written: int
    rejected: int
    stages: list[StageReport]
    items: list[Any] = field(default_factory=list, repr=False)
    guarded: int = 0
    seconds: float = field(default=0.0, compare=False)
    paths: list[str] = field(default_factory=list, compare=False)
    counters: dict[str, int] = field(default_factory=dict, compare=False)

    def summary(self) -> str:
        """The totals in one line."""
        counts = f"read {self.read:,}, written {self.written:,}, rejected {self.rejected:,}"
        counts += "".join(f", {name} {count:,}" for name, count in self.counters.items())
        guarded = f", guarded {self.guarded:,} cells" if self.guarded else ""
        return f"{counts}{guarded} in {self.seconds:.2f} s"

    def to_arrow(self) -> Any:
        """The results of a run with no sink, as a table for pandas, polars or DuckDB."""
        if any(stage.kind == "sink" for stage in self.stages):
            raise PipelineError("the run has a sink, so it kept no results\nleave the sink out")
        optional("pyarrow", "arrow")
        from pipekit.tables.arrow_types import arrow_table

        return arrow_table(
            [one if isinstance(one, Mapping) else {"value": one} for one in self.items]
        )

    def rows(self) -> list[list[str]]:
        """A header, and a row for each stage with its share of the time, if that was measured."""
        total = sum(stage.seconds for stage in self.stages)
        time_header = "time" if total else ""
        rows = [["stage", "in", "out", "dropped", "rejected", time_header]]
        for stage in self.stages:
            counts = stage.items_in, stage.items_out, stage.dropped, stage.rejected
            bar = ""
            if total:
                share = stage.seconds / total
                bar = f"{share:4.0%} {'█' * round(share * 20)}"
            rows.append([stage.name, *(f"{count:,}" for count in counts), bar])
        return rows

    def _repr_html_(self) -> str:
        from pipekit.core.html import table

        return table(self.rows(), range(1, 5), self.summary())

    def __str__(self) -> str:
        rows = self.rows()
        for row in rows:
            if len(row[0]) >= 50:
                row[0] = row[0][:48] + "…"
        name_width, *count_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for name, *counts, bar in rows:
            cells = [name.ljust(name_width), *map(str.rjust, counts, count_widths), bar]
            lines.append("  ".join(cells).rstrip())
        return "\n".join([*lines, *self.paths, self.summary()])


class Totals:
    """The counts of a run's steps so far. The loop adds to them, and `report` sums them up."""

    def __init__(self, steps: list[Step], tally: Tally) -> None:
        self._tally = tally
        self.rejected = 0
        self.last_reject: Exception | None = None
        self.committed = 0
        """How many records the sinks had written at the last commit."""
        self._steps = steps
        self._counts: dict[int, StepCounts] = {}
        self._rejects: dict[int, int] = {}
        self._started = time.perf_counter()

    def add(self, changes: list[StepCounts]) -> None:
        """Add to the counts of some steps."""
        for change in changes:
            old = self._counts.get(change.step)
            if old is None:
                self._counts[change.step] = change
                continue
            self._counts[change.step] = StepCounts(
                change.step,
                old.taken + change.taken,
                old.made + change.made,
                old.dropped + change.dropped,
                old.seconds + change.seconds,
            )

    def add_reject(self, step: Step, error: Exception) -> None:
        """Count a reject. What a source rejects counts as read, though it is in no batch."""
        self.rejected += 1
        self.last_reject = error
        self._rejects[step.id] = self._rejects.get(step.id, 0) + 1
        if step.stage.kind == "source":
            self.add([StepCounts(step.id, taken=1)])

    def note_commit(self) -> None:
        """Note that what the sinks have written so far will last."""
        self.committed = sum(counts.made for counts in self._of_kind("sink"))

    def _of(self, step: Step) -> StepCounts:
        return self._counts.get(step.id) or StepCounts(step.id)

    def _of_kind(self, kind: Kind) -> list[StepCounts]:
        return [self._of(step) for step in self._steps if step.stage.kind == kind]

    @property
    def read(self) -> int:
        """The number of records that the sources have read."""
        return sum(counts.taken for counts in self._of_kind("source"))

    @property
    def most_items(self) -> int:
        """The number that rejects are a share of. Where records are split, that of the pieces."""
        pieces = [counts.made for counts in self._of_kind("expand")]
        return max([self.read, *pieces])

    def report(self, items: list[Any], guarded: int = 0) -> Report[Any]:
        """Make the report of the run so far. `items` are its results, if it has no sink."""
        stages = []
        read = 0
        written = len(items)
        for step in self._steps:
            _, taken, made, dropped, seconds = self._of(step)
            kind = step.stage.kind
            if kind == "source":
                read += taken
            elif kind == "sink":
                written += made
            if step.number is not None:
                name = label(step.stage)
                rejected = self._rejects.get(step.id, 0)
                stages.append(StageReport(name, kind, taken, made, dropped, rejected, seconds))
        seconds = time.perf_counter() - self._started
        counters = dict(self._tally.counts)
        return Report(read, written, self.rejected, stages, items, guarded, seconds, [], counters)
