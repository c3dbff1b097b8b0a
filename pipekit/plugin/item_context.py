"""The context of a stage that is called on items, and so has no `Context` of a run."""

from pipekit.core.binder import Binder
from pipekit.core.errors import shorten, to_stderr
from pipekit.core.waiting import WAITER

MOST_NOTES = 3
"""The notes of a stage are limited, because each item could bring the same one."""
MOST_NOTE_LENGTH = 500


class ItemContext:
    """The methods of a `Context` that also work outside a run, and in a worker.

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
            to_stderr(f"note: {shorten(self.hide(text), MOST_NOTE_LENGTH)}")

    def sleep(self, seconds: float) -> None:
        """Wait, in a way that an async caller can cancel."""
        WAITER.get().sleep(seconds)
