"""The protocols of sources and sinks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

Fields = dict[str, str | None]
"""The fields of the records, in order. Each names the source's field that it is, if any."""


@dataclass(frozen=True)
class Layout:
    """What a source knows of the items of a part, before any is read.

    `fields` follows the stages, and is None once a stage may have changed them in unknown ways.
    `is_split` says that a stage may have made several items of one. The rest is as the source
    gave it. `replaces_older` says that the stream's rows from before `version` are gone.
    `announced` is a version that will replace them, but is not known to be complete. `types` has
    the type of each field that a conversion has fixed. `evidence` tells conversions how the
    columns of a file are spelled.
    """

    fields: Fields | None = None
    stream: str | None = None
    schema: Mapping[str, Any] | None = None
    key: tuple[str, ...] = ()
    version: int | None = None
    replaces_older: bool = False
    extras: Mapping[str, Any] | None = None
    is_split: bool = False
    announced: int | None = None
    types: Mapping[str, type] | None = None
    evidence: Any = field(default=None, compare=False, repr=False)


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


class Part(NamedTuple):
    """Some items of a source. Where a source cuts its parts never changes a result.

    An item's position is `origin` followed by its entry in `lines`. With `error`, the items
    are what could not be read, and are failures or rejects. `pause` says that the next part
    may be long in coming, so that nothing should wait for it in a half-filled batch.
    """

    items: Iterable[Any]
    layout: Layout = Layout()
    origin: str | None = None
    lines: Iterable[int | str] | None = None
    checkpoint: Checkpoint | None = None
    error: Exception | None = None
    pause: bool = False

    def placed(self) -> Iterator[tuple[Any, int | str | None]]:
        """Each item with its entry in `lines`."""
        lines: Iterable[int | str | None] = self.lines or repeat(None)
        return zip(self.items, lines, strict=False)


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
        """Let go of files and connections, after the last commit or the rollback."""


class Sink(Transaction):
    """Where items end. Only `write` is required."""

    batch_size = 256
    batch_bytes = 0
    """If set, a batch also ends at about this size, as estimated from a sample of items."""
    confirms_every = 0
    """So many items may be written before `confirm` says if they are accepted."""
    commits_often = False
    """It can commit more than once in a run, so the run's checkpoints take effect."""
    is_live = False
    """Someone may be watching, so it gets items as they come, and not only in full batches."""
    many_streams = False
    """It keeps the streams of a source apart."""
    takes_tables = False
    """`write` may be given a `Table` in place of a list."""

    def begin(self, layout: Layout) -> None:
        """Learn the layout of the items that follow."""

    def write(self, items: list[Any]) -> None:
        """Take a batch whole, or raise `Refused` and keep none of it."""
        raise NotImplementedError

    def confirm(self) -> None:
        """Accept all since the last call. A `Refused`, here or in `write`, undoes all of that."""

    def find_refused(self, items: list[Any]) -> Mapping[int, Exception]:
        """After a refusal, tell the items at fault by their index, if that beats bisecting.

        It keeps none of the items.
        """
        return {}

    def finish(self) -> None:
        """Learn that no more items follow, before the last `prepare`."""


def call_if_defined(transaction: Any, method: str, *arguments: Any) -> None:
    """Call one of the optional methods. A user's sink need not inherit from `Sink`."""
    if hasattr(transaction, method):
        getattr(transaction, method)(*arguments)
