"""What a run did, in numbers."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pipekit.core.errors import PipelineError
from pipekit.core.extras import optional
from pipekit.core.labels import label
from pipekit.runtime.messages import Step, StepCounts

Item = TypeVar("Item", covariant=True)
_NONE = 0, 0, 0, 0.0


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
    """

    read: int
    written: int
    rejected: int
    stages: list[StageReport]
    items: list[Any] = field(default_factory=list, repr=False)
    guarded: int = 0
    seconds: float = field(default=0.0, compare=False)
    paths: list[str] = field(default_factory=list, compare=False)

    def summary(self) -> str:
        counts = f"read {self.read:,}, written {self.written:,}, rejected {self.rejected:,}"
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
        rows = [["stage", "in", "out", "dropped", "rejected", "time" if total else ""]]
        for stage in self.stages:
            counts = stage.items_in, stage.items_out, stage.dropped, stage.rejected
            share = stage.seconds / total if total else 0
            bar = f"{share:4.0%} {'█' * round(share * 20)}" if total else ""
            rows.append([stage.name, *(f"{count:,}" for count in counts), bar])
        return rows

    def _repr_html_(self) -> str:
        from pipekit.core.html import table

        return table(self.rows(), range(1, 5), self.summary())

    def __str__(self) -> str:
        rows = [[name if len(name) < 50 else name[:48] + "…", *rest] for name, *rest in self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, counts, widths[1:]), bar]).rstrip()
            for name, *counts, bar in rows
        ]
        return "\n".join([*lines, *self.paths, self.summary()])


class Totals:
    """The counts of a run's steps so far."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.counts: dict[int, tuple[int, int, int, float]] = {}
        self.rejects: dict[int, int] = {}
        self.last_reject: Exception | None = None
        self.started = time.perf_counter()

    def add(self, changes: list[StepCounts]) -> None:
        counts = self.counts
        for id, taken, made, dropped, seconds in changes:
            old = counts.get(id, _NONE)
            counts[id] = old[0] + taken, old[1] + made, old[2] + dropped, old[3] + seconds

    def add_reject(self, step: Step, error: Exception) -> None:
        self.rejects[step.id], self.last_reject = self.rejects.get(step.id, 0) + 1, error
        self.add([StepCounts(step.id, step.stage.kind == "source")])

    def _of_kind(self, kind: str) -> list[tuple[int, int, int, float]]:
        return [self.counts.get(step.id, _NONE) for step in self.steps if step.stage.kind == kind]

    @property
    def read(self) -> int:
        return sum(counts[0] for counts in self._of_kind("source"))

    @property
    def rejected(self) -> int:
        return sum(self.rejects.values())

    @property
    def most_items(self) -> int:
        """Where records are split, it is their pieces that are rejected."""
        return max([self.read, *(counts[1] for counts in self._of_kind("expand"))])

    def report(self, items: list[Any], guarded: int = 0) -> Report[Any]:
        stages, read, written = [], 0, len(items)
        for id, stage, number, _ in self.steps:
            (taken, made, dropped, seconds), kind = self.counts.get(id, _NONE), stage.kind
            read += taken if kind == "source" else 0
            written += made if kind == "sink" else 0
            if number is not None:
                rejected = self.rejects.get(id, 0)
                stages.append(
                    StageReport(label(stage), kind, taken, made, dropped, rejected, seconds)
                )
        seconds = time.perf_counter() - self.started
        return Report(read, written, self.rejected, stages, items, guarded, seconds)
