"""Gathering the output of stages in batches, with other messages in their places between them."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from pipekit.core.copies import IMMUTABLE
from pipekit.runtime.messages import Batch, Counts, Emit, Failure, Message
from pipekit.tables.columns import size_of
from pipekit.tables.table import Table

MOST_ITEMS = 256
is_flat = IMMUTABLE.issuperset
_STRIDE = 64
MOST_BYTES = 4 * 2**20
_MOST_SECONDS = 0.01
_MOST_MESSAGES = 1_000

Account = tuple[list[float], int] | None


class Outbox:
    """Collects output in `items`. `positions` says which item of the batch `source` each came from.

    A batch starts with `limit` items, and grows for as long as it fills quickly and stays small.
    """

    def __init__(
        self, emit: Emit, counts: Callable[[], Counts | None], limit: int, most: int
    ) -> None:
        self.emit, self.counts, self.most = emit, counts, most
        self.source = Batch([])
        self.items: list[Any] = []
        self.names: list[Any] | None = None
        """If they are set, each of the `items` is a row of values of these fields."""
        self.positions: list[int] = []
        self.messages: list[Message] = []
        self.has_output = False
        self.timing: tuple[Account, float] = None, 0.0
        self.limit, self.since = limit, time.monotonic()
        self.next_check = min(limit, _STRIDE)
        """The number of items at which to ask `is_full`."""

    def charge(self, account: Account) -> Account:
        """Start adding the time to an entry of a list, or to none. Return the one before."""
        (before, since), now = self.timing, time.perf_counter()
        if before:
            before[0][before[1]] += now - since
        self.timing = account, now
        return before

    def add_other(self, item: Any, copy: Callable[[Any], Any]) -> None:
        """Add an item that is not one more row. The first of a batch may start a table."""
        if self.names is not None:
            self.items, self.names = list(Table.of_rows(self.names, self.items)), None
        if not self.items and type(item) is dict and item and is_flat(map(type, item.values())):
            self.names, item = [*item], (*item.values(),)
        self.items.append(copy(item))

    def is_full(self) -> bool:
        count = len(self.items)
        self.next_check = min(self.limit, count + _STRIDE)
        return count >= self.limit or size_of(self.items[-1:]) * count > MOST_BYTES

    def cut(self) -> None:
        """End the current batch."""
        if self.items:
            _, indices, origin, layout = self.source
            is_plain = not indices or indices == range(len(indices))
            indices = self.positions if is_plain else [indices[one] for one in self.positions]
            items = self.items if self.names is None else Table.transposed(self.names, self.items)
            self.messages.append(Batch(items, indices, origin, layout).pruned())
            self.items, self.positions, self.names, self.has_output = [], [], None, True
            self.next_check = min(self.limit, _STRIDE)

    def post(self, message: Message) -> None:
        """Add a failure, counts or a note, which goes straight on if it can overtake no item.

        It also goes straight on if too many are waiting, as when a stage yields nothing for long.
        """
        self.cut()
        if type(message) is Failure and (counts := self.counts()):
            self.messages.append(counts)
        self.messages.append(message)
        if not self.has_output or len(self.messages) > _MOST_MESSAGES:
            messages = self.messages
            self.messages = [one for one in messages if type(one) is Batch]
            for one in messages:
                if type(one) is not Batch:
                    self.emit(one)

    def flush(self) -> Iterator[Message]:
        if (count := len(self.items)) >= min(self.limit, _STRIDE) and self.most > 1:
            room = _MOST_SECONDS / (time.monotonic() - self.since + 1e-9)
            room = min(room, MOST_BYTES / size_of(self.items[-1:]) / count)
            self.limit = max(1, min(int(count * room), 2 * self.limit, self.most))
        self.cut()
        messages, self.messages = self.messages, []
        if counts := self.counts():
            yield counts
        yield from messages
        self.since = time.monotonic()
