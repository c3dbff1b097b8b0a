"""Transactions, which a run commits or rolls back, and the checkpoints that a commit saves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Checkpoint:
    """A place to resume from, once all before it is committed.

    `value` is kept in the run's state under `key`. `committed` is called after that.
    `state` is the same place as the value of a Singer STATE, if it is one.
    """

    key: str | None = None
    value: Any = None
    committed: Callable[[], None] | None = None
    state: Any = None


class Transaction:
    """Something that a run commits. All of them prepare before any commits."""

    may_fail_to_commit = False
    """It commits before the others, so that its failure leaves them all as they were."""
    holds_state = False
    """It commits after the others, so that state never runs ahead of data."""

    def confirm_checkpoints(self, reached: dict[str | None, Checkpoint]) -> None:
        """Remove the checkpoints that this commit must not save. It comes before `prepare`."""

    def prepare(self) -> None:
        """Do all that can fail, so that `commit` has as little left to do as can be."""

    def commit(self) -> None:
        """Make what was written since the last commit visible and lasting."""

    def rollback(self) -> None:
        """Undo what was written since the last commit."""

    def close(self) -> None:
        """Release files and connections, after the last commit or the rollback."""


def call_if_defined(transaction: Any, method: str, *arguments: Any) -> None:
    """Call one of the optional methods. A user's sink need not inherit from `Sink`."""
    if hasattr(transaction, method):
        getattr(transaction, method)(*arguments)
