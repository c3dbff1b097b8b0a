"""What a stage that is called on items, and does not take the run, can still ask of it."""

from pipekit.core.binder import Binder
from pipekit.core.errors import shorten, to_stderr
from pipekit.core.waiting import WAITER

MOST_NOTES = 3
"""Each item could bring the same note."""


class ItemContext:
    """The part of a `Context` that works in a call and in a worker too.

    A stage makes one in its `bind=`, from the binder that it is given there.
    """

    def __init__(self, binder: Binder) -> None:
        self._binder = binder
        self._notes = 0

    def hide(self, text: str) -> str:
        """Return a text with the pipeline's secrets hidden."""
        return self._binder.hide(text)

    def notice(self, text: str) -> None:
        """Print a note to stderr, unless three have been printed."""
        if self._notes < MOST_NOTES:
            self._notes += 1
            to_stderr(f"note: {shorten(self.hide(text), 500)}")

    def sleep(self, seconds: float) -> None:
        """Wait, in a way that an async caller can cancel."""
        WAITER.get().sleep(seconds)
