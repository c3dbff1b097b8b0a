"""What a run did, in numbers."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pipekit.engine.pictures import table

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

    `guarded` counts the cells that got an apostrophe, so that no spreadsheet runs them.
    """

    read: int
    written: int
    rejected: int
    stages: list[StageReport]
    items: list[Any] = field(default_factory=list, repr=False)
    guarded: int = 0
    seconds: float = field(default=0.0, compare=False)

    def summary(self) -> str:
        counts = f"read {self.read:,}, written {self.written:,}, rejected {self.rejected:,}"
        guarded = f", guarded {self.guarded:,} cells" if self.guarded else ""
        return f"{counts}{guarded} in {self.seconds:.2f} s"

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
        return table(self.rows(), range(1, 5), self.summary())

    def __str__(self) -> str:
        rows = [[name if len(name) < 50 else name[:48] + "…", *rest] for name, *rest in self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, counts, widths[1:]), bar]).rstrip()
            for name, *counts, bar in rows
        ]
        return "\n".join([*lines, self.summary()])
