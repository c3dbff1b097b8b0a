"""Writing one file for each key. The records wait on disk, so one file is open at a time."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, filterfalse, groupby
from typing import Any

from pipekit.core.errors import DataError, Refused, listing
from pipekit.core.locations import in_bucket
from pipekit.plugin.drafts import folders_of, holds_data, uploads_of
from pipekit.plugin.key_files import KeyFiles, Make, context_for_file
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Needs, Output
from pipekit.runtime.protocols import Layout, Sink
from pipekit.tables.group_keys import GroupKey
from pipekit.tables.sorted_runs import Block, Order, joined
from pipekit.tables.sorter import MOST_BYTES, blocks_of
from pipekit.tables.spool import Spool
from pipekit.tables.table import Offer, Table
from pipekit.transport.atomic import AtomicFile

MOST_FILES = 100_000
MOST_NAME_BYTES = 255
"""The longest name of a file or a folder that common file systems allow."""
SORTED_BLOCK_ROWS = 16_384


class ByKey(Sink):
    """The sink of `by=`. It groups the records by key, and writes the files when they end."""

    takes_tables = True
    batch_size = 1_024

    def __init__(self, context: Context, path: str, by: list[str], mode: str, make: Make) -> None:
        self.context = context
        self.template = os.path.expanduser(path)
        self.by = by
        self.format = make if isinstance(make, KeyFiles) else KeyFiles(make)
        self.group_key = GroupKey(self.format.grouping(by))
        """It gives each distinct key a number, which is called its group."""
        self.layout = Layout()
        self.blocks: list[Block] = []
        """The rows that are still in memory."""
        self.bytes_in_memory = 0
        self.spool = Spool()
        self.spooled: defaultdict[int, list[slice]] = defaultdict(list)
        """Where the spool has the rows of each group."""
        self.paths: dict[int, str] = {}
        """The file of each group."""
        self.to_delete: dict[str, Sequence[Any]] = {}
        """The old files whose keys have no records now, each with its key."""
        self.files: list[AtomicFile] = []
        self.uploads = in_bucket(path)
        self.may_fail_to_commit = self.uploads
        if self.uploads:
            uploads_of(context).check_bucket(path)
        if mode == "replace":
            context.declare(Needs(replaces=True, replaces_by=by))

    def begin(self, layout: Layout) -> None:
        self.layout = layout

    def write(self, items: Any) -> None:
        self.format.check(self.context, items)
        try:
            blocks = self._keyed_blocks(items)
            self._name_new_files(blocks)
        except DataError as error:
            raise Refused(str(error)) from None
        if len(self.group_key.keys) > MOST_FILES:
            raise DataError(
                f"there are more keys than the limit of {MOST_FILES:,} files\ngive a coarser by="
            )
        self.format.add(items, self.layout)
        for block in blocks:
            kept = joined([block]) if type(block.rows) is Table else block
            self.blocks.append(kept)
            self.bytes_in_memory += kept.nbytes
        if self.bytes_in_memory > MOST_BYTES:
            self._spill()

    def _keyed_blocks(self, items: Any) -> list[Block]:
        """Return the items with the group of each. A table stays whole if its keys allow."""
        if type(items) is Table:
            blocks = list(blocks_of([self.group_key], [Offer(items)], math.inf))
            if blocks:
                return blocks
        return list(blocks_of([self.group_key], items, math.inf))

    def _name_new_files(self, blocks: list[Block]) -> None:
        groups: set[int] = set()
        for block in blocks:
            groups.update(block.keys[0])
        for group in filterfalse(self.paths.__contains__, groups):
            self.paths[group] = self._path_for(self._key_of(group))

    def _key_of(self, group: int) -> Sequence[Any]:
        """Return the values that a group has in the fields of `by`."""
        return self.group_key.keys[group][: len(self.by)]

    def _path_for(self, key: Sequence[Any]) -> str:
        """Fill in the `{placeholders}` of the path with a key's values."""
        values = dict(zip(self.by, key, strict=True))
        placeholders = "|".join(re.escape(f"{{{name}}}") for name in values)

        def filled(placeholder: re.Match[str]) -> str:
            field = placeholder[0][1:-1]
            return self.format.name_of(values[field], placeholder)

        path = re.sub(placeholders, filled, self.template)
        if not self.uploads:
            path = os.path.join(os.curdir, path)  # a key such as "-" or "~" is just a name
        if any(len(os.fsencode(name)) > MOST_NAME_BYTES for name in path.split(os.sep)):
            raise DataError(f"{listing(key)} is too long for a file's name\nderive a shorter key")
        return path

    def _spill(self) -> None:
        """Move the rows in memory to the spool, with those of each group together."""
        blocks = self.blocks
        self.blocks = []
        self.bytes_in_memory = 0
        for block in Order([False]).sorted(blocks, SORTED_BLOCK_ROWS):
            start = 0
            for group, rows in groupby(block.keys[0]):
                stop = start + len(list(rows))
                place = self.spool.extend([block.part(start, stop).rows])
                self.spooled[group].append(place)
                start = stop

    def remove_keys(self, values: list[Any]) -> None:
        """Have some keys' files deleted. Files with no records would trip up other readers."""
        for value in values:
            path = self._path_for([value])
            if self.uploads and holds_data(self.context, path):
                raise DataError(
                    f"{listing([value])} has no records now, but {path} holds its old ones\n"
                    "delete that object, and run again"
                )
            name = self._output(path).name
            self.context.declare(Needs(output=Output(name, existed=True, is_removed=True)))
            if not self.uploads and os.path.isfile(path):
                self.to_delete[path] = [value]

    def finish(self) -> None:
        owners = _Owners(self.context.files_in_use(), self._ignores_case)
        self._spill()
        paths = [self.paths[group] for group in self.spooled]
        if self.uploads:
            uploads_of(self.context).look_up(paths)
        all_places = chain.from_iterable(self.spooled.values())
        self.format.plan(paths, self._batches(all_places))
        for group, places in self.spooled.items():
            self.context.check_cancelled()
            path = self.paths[group]
            key = self._key_of(group)
            owners.claim(path, key)
            self.context.declare(Needs(output=self._output(path)))
            self._write_file(path, key, self._batches(places))
        for path, key in self.to_delete.items():
            owners.claim(path, key)

    def _output(self, path: str) -> Output:
        if not self.uploads:
            return Output.of_file(path)
        exists = holds_data(self.context, path)
        return Output(path, exists, held_records=exists)

    def _batches(self, places: Iterable[slice]) -> Iterator[Any]:
        return chain.from_iterable(map(self.spool.read, places))

    def _ignores_case(self) -> bool:
        """Tell whether the disk takes two names that differ in letter case for one."""
        if not self.files:
            return False
        draft = self.files[-1].draft
        if not draft:
            return False
        return os.path.exists(draft.replace(".pipekit-", ".PIPEKIT-"))

    def _write_file(self, path: str, key: Sequence[Any], batches: Iterator[Any]) -> None:
        """Write the draft of one key's file, and close it."""
        context = context_for_file(self.context, self.files)
        sink = self.format.open(context, path, dict(zip(self.by, key, strict=True)))
        try:
            sink.begin(self.layout)
            for rows in batches:
                if type(rows) is Table and sink.takes_tables:
                    sink.write(rows)  # type: ignore[arg-type]
                else:
                    sink.write(list(rows))
            sink.finish()
            sink.prepare()
        except Refused as error:
            name = path if self.uploads else os.path.normpath(path)
            raise DataError(f"{name}: {error}") from None
        finally:
            sink.close()
        self.guarded += sink.guarded
        self.files[-1].prepare()
        self.files[-1].close()

    def prepare(self) -> None:
        for file in self.files:
            file.check()

    def commit(self) -> None:
        for file in self.files:
            file.commit(syncs=False)
        folders_of(self.context).sync()
        for path in self.to_delete:
            _delete(path)

    def rollback(self) -> None:
        for file in reversed(self.files):
            file.rollback()

    def close(self) -> None:
        self.spool.close()


def _delete(path: str) -> None:
    """Delete a file, and put that on the disk before the state says that it has gone."""
    with suppress(FileNotFoundError):
        os.unlink(path)
    if os.name == "posix":
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class _Owners:
    """Who uses each file, so that no key is written over another key or a file of the run."""

    def __init__(self, in_use: dict[str, str], ignores_case: Callable[[], bool]) -> None:
        self.by_path = in_use
        self.by_folded_path: dict[str, str] = {}
        self.ignores_case = ignores_case

    def claim(self, path: str, key: Sequence[Any]) -> None:
        """Give a file to a key, or fail if it has an owner."""
        real_path = os.path.realpath(path)
        folded_path = real_path.casefold()
        owner = self.by_path.get(real_path)
        if not owner and folded_path in self.by_folded_path and self.ignores_case():
            owner = self.by_folded_path[folded_path]
        if owner:
            raise DataError(
                f"{listing(key)} would be written to {path}, which {owner} has too"
                "\nchange the path or the key"
            )
        owner = f"the key {listing(key)}"
        self.by_path[real_path] = owner
        self.by_folded_path[folded_path] = owner
