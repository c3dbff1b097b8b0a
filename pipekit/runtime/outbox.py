"""Gathering the output of stages in batches, with other messages in their places between them."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pipekit.core.copies import IMMUTABLE
from pipekit.runtime.messages import NO_BATCH, Batch, Counts, Emit, Failure, Message
from pipekit.tables.columns import size_of
from pipekit.tables.table import Table

MOST_ITEMS = 256
MOST_BYTES = 4 * 2**20
MOST_SECONDS = 0.01
"""A batch should fill within this time, so that a slow stage's output goes on soon."""
_MOST_MESSAGES = 1_000
_CHECK_EVERY = 64
"""The size of a batch in bytes is estimated once in so many items."""

is_flat = IMMUTABLE.issuperset
"""Tells from the types of a record's values that a tuple of them is a full copy."""


class Outbox:
    """Collects the output of a segment, and gives it out as messages in their order.

    The segment appends to `items` and `positions` itself, which saves a call for each item, and
    calls `flush` when `is_full` says so. A batch starts with `limit` items, and grows up to `most`
    for as long as it fills quickly and stays small.
    """

    def __init__(
        self, emit: Emit, take_counts: Callable[[], Counts | None], *, limit: int, most: int
    ) -> None:
        self.limit = limit
        self.most = most
        self.source = NO_BATCH
        """The batch that the current items came from."""
        self.items: list[Any] = []
        self.positions: list[int] = []
        """For each of the `items`, the position in `source` of the one that it came from."""
        self.names: list[Any] | None = None
        """If they are set, each of the `items` is a row of values of these fields."""
        self.messages: list[Message] = []
        """What is ready to go on. It comes before the `items`."""
        self.next_check = min(limit, _CHECK_EVERY)
        """The number of items at which to ask `is_full`."""
        self._emit = emit
        self._take_counts = take_counts
        self._has_output = False
        self._filling_since = time.monotonic()

    def limit_to(self, most: int) -> None:
        """Set the size of the largest batch, from the current one on."""
        self.most = most
        self.limit = min(self.limit, most)
        self.next_check = self.limit

    def add_other(self, item: Any, copy: Callable[[Any], Any]) -> None:
        """Add a copy of an item that is not one more row. The first item may start a table."""
        if self.names is not None:
            self.items = list(Table.of_rows(self.names, self.items))
            self.names = None
        if not self.items and type(item) is dict and item and is_flat(map(type, item.values())):
            self.names = list(item)
            item = tuple(item.values())
        self.items.append(copy(item))

    def add_message(self, message: Message) -> None:
        """Add a message that nothing may overtake, such as a whole batch or a checkpoint."""
        self.messages.append(message)
        self._has_output = True

    def is_full(self) -> bool:
        """Tell whether the current batch should end, and set when to ask again."""
        count = len(self.items)
        self.next_check = min(self.limit, count + _CHECK_EVERY)
        return count >= self.limit or self._estimated_bytes() > MOST_BYTES

    def _estimated_bytes(self) -> int:
        return size_of(self.items[-1:]) * len(self.items)

    def cut(self) -> None:
        """End the current batch."""
        if not self.items:
            return
        items: list[Any] | Table = self.items
        if self.names is not None:
            items = Table.transposed(self.names, self.items)
        batch = Batch(items, self._indices(), self.source.origin, self.source.layout)
        self.add_message(batch.pruned())
        self.items = []
        self.positions = []
        self.names = None
        self.next_check = min(self.limit, _CHECK_EVERY)

    def _indices(self) -> Sequence[int]:
        """Return the index of each item in its origin."""
        indices = self.source.indices
        if not indices or indices == range(len(indices)):
            return self.positions
        return [indices[position] for position in self.positions]

    def post(self, message: Message) -> None:
        """Add a failure, counts or a note, which goes straight on if it can overtake no item.

        It also goes straight on if too many are waiting, as when a stage yields nothing for long.
        """
        self.cut()
        if type(message) is Failure:
            counts = self._take_counts()
            if counts:
                self.messages.append(counts)
        self.messages.append(message)
        if not self._has_output or len(self.messages) > _MOST_MESSAGES:
            self._emit_all_but_batches()

    def post_counts(self) -> None:
        """Post what the steps have done since they were last counted, if anything."""
        counts = self._take_counts()
        if counts:
            self.post(counts)

    def _emit_all_but_batches(self) -> None:
        messages = self.messages
        self.messages = [message for message in messages if type(message) is Batch]
        for message in messages:
            if type(message) is not Batch:
                self._emit(message)

    def flush(self) -> Iterator[Message]:
        """Yield the latest counts, and then all that has been collected."""
        if self.most > 1 and len(self.items) >= min(self.limit, _CHECK_EVERY):
            self._adapt_limit()
        self.cut()
        messages = self.messages
        self.messages = []
        counts = self._take_counts()
        if counts:
            yield counts
        yield from messages
        self._filling_since = time.monotonic()

    def _adapt_limit(self) -> None:
        """Size the next batch by the time and the memory that this one took. It at most doubles."""
        seconds = time.monotonic() - self._filling_since + 1e-9
        growth = min(MOST_SECONDS / seconds, MOST_BYTES / self._estimated_bytes())
        fitting = int(len(self.items) * growth)
        self.limit = max(1, min(fitting, 2 * self.limit, self.most))
