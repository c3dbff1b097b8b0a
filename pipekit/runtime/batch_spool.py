"""Keeping batches on disk, so that memory use stays constant."""

from collections.abc import Iterator
from typing import NamedTuple

from pipekit.runtime.messages import Batch
from pipekit.runtime.protocols import Layout
from pipekit.tables.spool import Spool
from pipekit.tables.table import Table


class _Spooled(NamedTuple):
    """A batch's layout, and where in the spool the rest of it is."""

    layout: Layout
    items: slice
    indices_and_origin: slice


class BatchSpool:
    """Batches on disk, which can be read again and again. They lose their source's records."""

    def __init__(self) -> None:
        self.spool = Spool()
        self.batches: list[_Spooled] = []

    def add(self, batch: Batch) -> None:
        """Write a batch after the others. A table is kept as one value."""
        origin = batch.origin.only(batch.indices, records=False)
        indices_and_origin = self.spool.extend([batch.indices, origin])
        values = [batch.items] if type(batch.items) is Table else batch.items
        self.batches.append(_Spooled(batch.layout, self.spool.extend(values), indices_and_origin))

    def read(self) -> Iterator[Batch]:
        """Yield all batches, from the first."""
        for spooled in self.batches:
            indices, origin = self.spool.read(spooled.indices_and_origin)
            values = list(self.spool.read(spooled.items))
            if values and type(values[0]) is Table:
                yield Batch(values[0], indices, origin, spooled.layout)
            else:
                yield Batch(values, indices, origin, spooled.layout)

    def close(self) -> None:
        self.spool.close()
