"""Writing one file for each key. The records wait on disk, so one file is open at a time."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import chain, filterfalse, groupby
from typing import Any

from pipekit.atomic import AtomicFile, Folders
from pipekit.errors import DataError, Refused, listing
from pipekit.protocols import Layout, Sink
from pipekit.records.cells import cell_text
from pipekit.records.fields import is_blank
from pipekit.records.table import Offer, Table
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Needs, Output
from pipekit.runtime.spool import Spool
from pipekit.stages.group_keys import GroupKey
from pipekit.stages.sorted_runs import Block, Order, joined
from pipekit.stages.sorting import MOST_BYTES, blocks_of

MOST_FILES = 100_000
BLANK = "%blank"
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|%\ud800-\udfff]|^[. ]|[. ]\Z')

Make = Callable[[Context, str], Sink]


def _name_of(value: Any, *, is_last: bool) -> str:
    """Spell a value as a part of a file's name, which no other text has."""

    def escaped(found: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogatepass"))

    text = _UNSAFE.sub(escaped, cell_text(value))
    text = (
        re.sub(r"(?i)\.|(?<=g)z\Z", escaped, text) if is_last else text
    )  # an ending would choose the format
    return BLANK if is_blank(value) else unicodedata.normalize("NFC", text)


class ByKey(Sink):
    takes_tables = True
    batch_size = 1_024

    def __init__(self, context: Context, path: str, by: list[str], mode: str, make: Make) -> None:
        self.context, self.template, self.by, self.make = (
            context,
            os.path.expanduser(path),
            by,
            make,
        )
        self.group, self.layout = GroupKey(by), Layout()
        self.spool, self.blocks, self.nbytes = Spool(), list[Block](), 0
        self.places: defaultdict[int, list[slice]] = defaultdict(list)
        """Where the spool has the rows of each key."""
        self.paths: dict[int, str] = {}
        self.files: list[AtomicFile] = []
        self.folders, self.guarded = Folders(), 0
        context.declare(Needs(replaces=mode == "replace"))

    def _apart(self, files: list[AtomicFile]) -> Context:
        """Return a context for one file, which is committed from here and not by the run."""
        context = copy(self.context)
        context.declare = lambda needs: None  # type: ignore[method-assign]
        context.join = lambda file: files.append(file) or file  # type: ignore[assignment,func-returns-value]
        context.folders = self.folders
        return context

    def _try(self, items: Any) -> None:
        """Write items to nowhere, so that any that would be refused later is refused now."""
        files: list[AtomicFile] = []
        context = self._apart(files)
        sink = self.make(context, os.devnull)
        try:
            if items:
                sink.write(list(items))
        finally:
            sink.close()
            for file in files:
                file.close()

    def _path(self, key: Sequence[Any]) -> str:
        values = dict(zip(self.by, key, strict=True))
        places = "|".join(re.escape(f"{{{name}}}") for name in values)

        def name(found: re.Match[str]) -> str:
            return _name_of(values[found[0][1:-1]], is_last=found.end() == len(self.template))

        path = os.path.join(os.curdir, re.sub(places, name, self.template))
        if max(len(os.fsencode(part)) for part in path.split(os.sep)) > 255:
            raise DataError(f"{listing(key)} is too long for a file's name\nderive a shorter key")
        return path

    def begin(self, layout: Layout) -> None:
        self.layout = layout

    def write(self, items: Any) -> None:
        is_text = type(items) is Table and all(
            one.types <= {str, int, type(None)} for one in items.columns.values()
        )
        if not (is_text or (type(items) is Table and not self.context.rejects)):
            self._try(items)
        offer = Offer(items) if type(items) is Table else None
        try:
            blocks = list(blocks_of([self.group], [offer], math.inf)) if offer else []
            blocks = blocks or list(blocks_of([self.group], items, math.inf))
            for group in filterfalse(
                self.paths.__contains__, set().union(*(block.keys[0] for block in blocks))
            ):
                self.paths[group] = self._path(self.group.keys[group])
        except DataError as error:
            raise Refused(str(error)) from None
        if len(self.group.keys) > MOST_FILES:
            raise DataError(
                f"there are more keys than the limit of {MOST_FILES:,} files\ngive a coarser by="
            )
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
        for group, places in self.places.items():
            self.context.check_cancelled()
            path, key = self.paths[group], self.group.keys[group]
            place = os.path.realpath(path)
            twin = folded.get(place.casefold())
            if other := taken.get(place) or (twin and self._ignores_case() and twin):
                raise DataError(
                    f"{listing(key)} would be written to {path}, which {other} has too"
                    "\nchange the path or the key"
                )
            taken[place] = folded[place.casefold()] = f"the key {listing(key)}"
            output = Output(os.path.normpath(path), os.path.exists(path))
            self.context.declare(Needs(output=output))
            self._write_file(path, chain.from_iterable(map(self.spool.read, places)))

    def _ignores_case(self) -> bool:
        """Tell whether the disk takes two names that differ in letter case for one."""
        draft = self.files[-1].draft if self.files else None
        return bool(draft and os.path.exists(draft.replace(".pipekit-", ".PIPEKIT-")))

    def _write_file(self, path: str, batches: Iterator[Any]) -> None:
        sink = self.make(self._apart(self.files), path)
        try:
            sink.begin(self.layout)
            for rows in batches:
                as_it_is = type(rows) is Table and sink.takes_tables
                sink.write(rows if as_it_is else list(rows))
            sink.finish()
            sink.prepare()
        except Refused as error:
            raise DataError(f"{os.path.normpath(path)}: {error}") from None
        finally:
            sink.close()
        self.guarded += getattr(sink, "guarded", 0)
        self.files[-1].prepare()
        self.files[-1].close()

    def prepare(self) -> None:
        for file in self.files:
            file.check()

    def commit(self) -> None:
        for file in self.files:
            file.commit(syncs=False)
        self.folders.sync()

    def rollback(self) -> None:
        for file in reversed(self.files):
            file.rollback()

    def close(self) -> None:
        self.spool.close()
