"""Generated loops that take many rows through the user's code, and call it just once for each.

A stretch is some neighbouring map and filter stages. Its loop collects its own results, so that a
row costs no message and no bookkeeping. It ends at a failure, which is reported as it stands.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from pipekit.core.loops import Failed, LoopWriter, Probes
from pipekit.core.stage import Bound, Stage
from pipekit.runtime.outbox import MOST_BYTES, MOST_ITEMS, MOST_SECONDS
from pipekit.tables.columns import Mask, Selection, size_of

_SECONDS_A_STEP = MOST_SECONDS / 8


def can_be_a_stretch(stages: Sequence[Stage]) -> bool:
    return all(stage.is_fused and stage.kind != "expand" for stage in stages)


class Odd(NamedTuple):
    """A result that a loop cannot collect with the others."""

    item: Any


Stop = Failed | Odd
"""Why a loop has ended at a row."""


class Passed(NamedTuple):
    """What a loop has made of the rows from `start` up to `end`. A `stop` is for the next row."""

    start: int
    end: int
    outputs: list[list[Any]]
    """Each list has a member for each row that was kept."""
    kept: Selection | None
    """Those rows, unless they are all."""
    stop: Stop | None

    @property
    def next_row(self) -> int:
        return self.end if self.stop is None else self.end + 1


class Loop(NamedTuple):
    """A generated function, and the number of lists that it adds its results to."""

    function: Callable[..., Stop | None]
    width: int


def write_loop(
    writer: LoopWriter,
    target: Callable[[], str],
    start: Callable[[], None],
    finish: Callable[[], list[str]],
) -> Loop:
    """Write a stretch's loop.

    `target` gives the variables to which each row is unpacked. It is called last, when they are
    known. `start` writes what comes before the stages. `finish` writes what follows them, and
    returns the variables whose values are collected.
    """
    code = writer.code
    code.constants["Odd"] = Odd
    outputs: list[str] = []

    def collect() -> None:
        for value in finish():
            outputs.append(code.variable("output"))
            code.line(f"{outputs[-1]}.append({value})")
        if not outputs:
            code.line("pass")

    writer.on_failure = "return {}"
    # The loop counts no rows. Those that are left tell, from the end, which one it has dropped.
    writer.on_drop = "flags[-1 - rows_left()] = 0"
    with code.block("def loop(rows, rows_left, flags, outputs, observer):"):
        code.late_line(lambda: f"[{', '.join(outputs)}] = outputs")
        code.line("dropped, item, copier = observer.dropped, None, None")
        code.late_line(lambda: f"for {target()} in rows:")
        with code:
            start()
            writer.write_all(collect)
    return Loop(code.build(), len(outputs))


class Rows:
    """The rows that some columns make, and how far a loop has come in them."""

    def __init__(self, columns: Sequence[Sequence[Any]]) -> None:
        first, *others = map(iter, columns)
        self.size = len(columns[0])
        self.iterator: Iterator[Any] = zip(first, *others, strict=False) if others else first
        self.left: Callable[[], int] = first.__length_hint__  # type: ignore[attr-defined]
        self.flags = bytearray([True]) * self.size
        """A loop clears that of each row that it drops."""

    @property
    def taken(self) -> int:
        return self.size - self.left()


class Pace:
    """Runs loops for a short while at a time, so that a slow function never runs far ahead.

    It looks at the clock after each `step` of rows, which grows while they are quick.
    """

    def __init__(self) -> None:
        self.step = 1

    def advance(self, loop: Loop, rows: Rows, observer: Any) -> Passed:
        """Pass rows through a loop until they end, one stops it, or a batch is due."""
        start = rows.taken
        outputs: list[list[Any]] = [[] for _ in range(loop.width)]
        now = time.monotonic()
        due = now + MOST_SECONDS
        stop = None
        while stop is None and rows.left() and now < due and not _is_large(outputs):
            step = islice(rows.iterator, self.step)
            stop = loop.function(step, rows.left, rows.flags, outputs, observer)
            before = now
            now = time.monotonic()
            self._adapt(now - before)
        end = rows.taken if stop is None else rows.taken - 1
        kept = Mask(rows.flags[start:end])  # type: ignore[arg-type]
        return Passed(start, end, outputs, kept if kept.size < end - start else None, stop)

    def _adapt(self, seconds: float) -> None:
        if seconds < _SECONDS_A_STEP / 2:
            self.step = min(2 * self.step, MOST_ITEMS)
        elif seconds > _SECONDS_A_STEP:
            self.step = max(1, int(self.step * _SECONDS_A_STEP / seconds))


def _is_large(outputs: list[list[Any]]) -> bool:
    """Tell from the latest results whether all of them fill a batch."""
    if not outputs or not outputs[0]:
        return False
    latest = sum(size_of(output[-1:]) for output in outputs)
    return latest * len(outputs[0]) > MOST_BYTES


def list_loop(stages: Sequence[Bound], probes: Probes, *, copies: bool) -> Loop:
    """Write the loop from a list of items to a list of results."""
    writer = LoopWriter(stages, probes)
    writer.copier = "copier" if copies else None
    return write_loop(writer, lambda: "item", start=lambda: None, finish=lambda: ["item"])
