"""What stages count and note by themselves, for the report and for stderr."""

import threading
from typing import NamedTuple

from pipekit.core.errors import to_stderr

_LOCK = threading.Lock()


class Tallied(NamedTuple):
    """What a worker sends back of its tally."""

    counts: dict[str, int]
    notes: list[str]


class Tally:
    """The counters and the notes of one run. Threads may share it."""

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.prints_notes = True
        """It is False in a worker, whose notes the run's own tally prints."""
        self._notes: list[str] = []

    def count(self, name: str, amount: int = 1) -> None:
        """Add to a counter of the report."""
        with _LOCK:
            self.counts[name] = self.counts.get(name, 0) + amount

    def note(self, text: str) -> None:
        """Print a note, unless it has been printed before."""
        with _LOCK:
            if text in self._notes:
                return
            self._notes.append(text)
        if self.prints_notes:
            to_stderr(f"note: {text}")

    def take(self) -> Tallied:
        """Return the counts since the last call, and all notes."""
        with _LOCK:
            taken = Tallied(self.counts, list(self._notes))
            self.counts = {}
        return taken

    def merge(self, tallied: Tallied) -> None:
        """Add what a worker has counted and noted."""
        for name, amount in tallied.counts.items():
            self.count(name, amount)
        for text in tallied.notes:
            self.note(text)
