"""Keeping batches on disk, so that memory use stays constant."""

from collections.abc import Iterator

from pipekit.runtime.messages import Batch
from pipekit.runtime.protocols import Layout
from pipekit.tables.spool import Spool
from pipekit.tables.table import Table


class BatchSpool:
    """Batches on disk, which can be read again and again. They lose their source's records."""

    def __init__(self) -> None:
        self.spool = Spool()
        self.batches: list[tuple[Layout, slice, slice]] = []

    def add(self, batch: Batch) -> None:
        items, indices, origin, layout = batch
        places = self.spool.extend([indices, origin.only(indices, records=False)])
        is_table = type(items) is Table
        self.batches.append((layout, self.spool.extend([items] if is_table else items), places))

    def read(self) -> Iterator[Batch]:
        for layout, items, places in self.batches:
            indices, origin = self.spool.read(places)
            found = list(self.spool.read(items))
            is_table = found and type(found[0]) is Table
            yield Batch(found[0] if is_table else found, indices, origin, layout)

    def close(self) -> None:
        self.spool.close()
