"""Keeping many items on disk, so that memory use stays constant."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

import toolz


class Spool:
    """Items in a private temporary file, which vanishes however the process ends.

    What is read back is a copy. Items that cannot be pickled stay in memory instead.
    """

    def __init__(self) -> None:
        self.file: IO[bytes] | None = None
        self.blocks: list[int | tuple[Any, ...]] = []
        """For each block, its offset in the file, or else its items."""

    def extend(self, items: Iterable[Any], at_a_time: int = 256) -> slice:
        """Add items, and return what `read` takes to get just those."""
        start = len(self.blocks)
        for block in toolz.partition_all(at_a_time, items):
            try:
                data = pickle.dumps(block, pickle.HIGHEST_PROTOCOL)
            except (pickle.PicklingError, TypeError, AttributeError):
                self.blocks.append(block)
                continue
            if self.file is None:
                self.file = tempfile.TemporaryFile(prefix="pipekit-")  # noqa: SIM115
            self.blocks.append(self.file.seek(0, os.SEEK_END))
            self.file.write(data)
        return slice(start, len(self.blocks))

    def read(self, which: slice = slice(None)) -> Iterator[Any]:
        """Yield all items, or those that one call of `extend` added."""
        for block in self.blocks[which]:
            if isinstance(block, int):
                assert self.file is not None, "the spool is closed"
                self.file.seek(block)
                yield from pickle.load(self.file)
            else:
                yield from block

    def close(self) -> None:
        """Delete the file, and forget all items."""
        with suppress(OSError):  # a full disk has been reported already
            if self.file:
                self.file.close()
        self.file = None
        self.blocks = []
