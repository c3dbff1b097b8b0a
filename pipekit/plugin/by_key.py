"""Writing one file for each key. The records wait on disk, so one file is open at a time."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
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


class ByKey(Sink):
    takes_tables = True
    batch_size = 1_024

    def __init__(self, context: Context, path: str, by: list[str], mode: str, make: Make) -> None:
        self.context = context
        self.template = os.path.expanduser(path)
        self.by = by
        self.format = make if isinstance(make, KeyFiles) else KeyFiles(make)
        self.group = GroupKey(self.format.grouping(by))
        self.layout = Layout()
        self.spool, self.blocks, self.nbytes = Spool(), list[Block](), 0
        self.places: defaultdict[int, list[slice]] = defaultdict(list)
        """Where the spool has the rows of each key."""
        self.paths: dict[int, str] = {}
        self.files: list[AtomicFile] = []
        self.uploads = self.may_fail_to_commit = in_bucket(path)
        if self.uploads:
            uploads_of(context).check_bucket(path)
        if mode == "replace":
            context.declare(Needs(replaces=True, replaces_by=by))

    def _key(self, group: int) -> Sequence[Any]:
        return self.group.keys[group][: len(self.by)]

    def _path(self, key: Sequence[Any]) -> str:
        values = dict(zip(self.by, key, strict=True))
        places = "|".join(re.escape(f"{{{name}}}") for name in values)

        def name(found: re.Match[str]) -> str:
            return self.format.name_of(values[found[0][1:-1]], found)

        path = re.sub(places, name, self.template)
        if not self.uploads:
            path = os.path.join(os.curdir, path)
        if max(len(os.fsencode(part)) for part in path.split(os.sep)) > 255:
            raise DataError(f"{listing(key)} is too long for a file's name\nderive a shorter key")
        return path

    def begin(self, layout: Layout) -> None:
        self.layout = layout

    def write(self, items: Any) -> None:
        self.format.check(self.context, items)
        offer = Offer(items) if type(items) is Table else None
        try:
            blocks = list(blocks_of([self.group], [offer], math.inf)) if offer else []
            blocks = blocks or list(blocks_of([self.group], items, math.inf))
            for group in filterfalse(
                self.paths.__contains__, set().union(*(block.keys[0] for block in blocks))
            ):
                self.paths[group] = self._path(self._key(group))
        except DataError as error:
            raise Refused(str(error)) from None
        if len(self.group.keys) > MOST_FILES:
            raise DataError(
                f"there are more keys than the limit of {MOST_FILES:,} files\ngive a coarser by="
            )
        self.format.add(items, self.layout)
        for block in blocks:
            self.blocks.append(joined([block]) if type(block.rows) is Table else block)
            self.nbytes += self.blocks[-1].nbytes
        if self.nbytes > MOST_BYTES:
            self._spill()

    def _spill(self) -> None:
        blocks, self.blocks, self.nbytes = self.blocks, [], 0
        for block in Order([False]).sorted(blocks, 16_384):
            start = 0
            for group, rows in groupby(block.keys[0]):
                part = block.part(start, start := start + len(list(rows)))
                self.places[group].append(self.spool.extend([part.rows]))

    def finish(self) -> None:
        taken, folded = self.context.files_in_use(), dict[str, str]()
        self._spill()
        paths = [self.paths[group] for group in self.places]
        if self.uploads:
            uploads_of(self.context).look_up(paths)
        self.format.plan(paths, self._batches(chain.from_iterable(self.places.values())))
        for group, places in self.places.items():
            self.context.check_cancelled()
            path = self.paths[group]
            key = self._key(group)
            place = os.path.realpath(path)
            twin = folded.get(place.casefold())
            if other := taken.get(place) or (twin and self._ignores_case() and twin):
                raise DataError(
                    f"{listing(key)} would be written to {path}, which {other} has too"
                    "\nchange the path or the key"
                )
            taken[place] = folded[place.casefold()] = f"the key {listing(key)}"
            self.context.declare(Needs(output=self._output(path)))
            self._write_file(path, key, self._batches(places))

    def _output(self, path: str) -> Output:
        if not self.uploads:
            return Output.of_file(path)
        exists = holds_data(self.context, path)
        return Output(path, exists, held_records=exists)

    def _batches(self, places: Iterable[slice]) -> Iterator[Any]:
        return chain.from_iterable(map(self.spool.read, places))

    def _ignores_case(self) -> bool:
        """Tell whether the disk takes two names that differ in letter case for one."""
        draft = self.files[-1].draft if self.files else None
        return bool(draft and os.path.exists(draft.replace(".pipekit-", ".PIPEKIT-")))

    def _write_file(self, path: str, key: Sequence[Any], batches: Iterator[Any]) -> None:
        context = context_for_file(self.context, self.files)
        sink = self.format.open(context, path, dict(zip(self.by, key, strict=True)))
        try:
            sink.begin(self.layout)
            for rows in batches:
                as_it_is = type(rows) is Table and sink.takes_tables
                sink.write(rows if as_it_is else list(rows))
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

    def rollback(self) -> None:
        for file in reversed(self.files):
            file.rollback()

    def close(self) -> None:
        self.spool.close()
