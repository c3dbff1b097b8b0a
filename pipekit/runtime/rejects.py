"""The file in which a run sets failing records aside."""

import os
import re
from collections.abc import Iterator
from typing import Any

from pipekit.core.errors import PipelineError, StageError
from pipekit.runtime.messages import Failure, Step
from pipekit.runtime.stored import json_line, pack
from pipekit.transport.atomic import AtomicFile, is_device
from pipekit.transport.file_types import check_text_name
from pipekit.transport.transaction import Transaction

FORMAT = 1

_ONLY_COPY = re.compile(rb'"only_copy"\s*:\s*true')


class RejectsFile(Transaction):
    """One JSON line for each reject. It changes when the run commits, like any other output.

    A run replaces the old rejects, except those that are the only copy of their record.
    """

    def __init__(self, path: str, *, append: bool) -> None:
        check_text_name(path, "rejects=")
        self.path = path
        self.append = append
        holds_old = not is_device(path) and os.path.isfile(path) and os.path.getsize(path) > 0
        if holds_old:
            _check_is_ours(path)
        self.replaces_old = holds_old and not append
        self.is_only_copy = append  # a bookmark moves past the rejected records
        """The source cannot give the rejected records again, so no old reject is dropped."""
        self.kept = 0
        self.dropped = 0
        self.is_replayed = False
        """The run reads its records from this very file."""
        self.stays_unchanged = False
        self.draft: AtomicFile | None = AtomicFile(path, append=append, private=True)

    def outlast_source(self) -> None:
        """Learn that the source cannot be read again, as it is a pipe or is overwritten."""
        self.is_only_copy = True

    def replay(self) -> None:
        """Learn that the run reads this file, so that it keeps only what is rejected again."""
        self.is_replayed = True
        self.replaces_old = False

    def leave_unchanged(self) -> None:
        """Write nothing, as the run stores the replayed records nowhere else."""
        self.rollback()
        self.draft = None
        self.stays_unchanged = True

    def add(
        self, step: Step, failure: Failure, error: StageError, reason: str, *, assumes_point: bool
    ) -> None:
        """Write the entry for a reject."""
        holds, item = _what_to_keep(step, failure)
        plain, types = pack(item)
        entry = {
            "format": FORMAT,
            "stage": error.stage,
            "stage_number": step.number,
            "record": error.record,
            "position": error.position,
            "error": reason,
            "holds": holds,
            "item": plain,
        }
        if types:
            entry["types"] = types
        spellings: dict[str, Any] = {}
        if failure.origin and failure.origin.sample:
            spellings.update(failure.origin.sample.stored(with_aliases=holds == "stage input"))
        if not assumes_point:
            spellings["doubts_the_point"] = True
        if spellings:
            entry["spellings"] = spellings
        if self.is_only_copy:
            entry["only_copy"] = True
        self.write(json_line(entry))

    def _carry_over(self) -> None:
        """Copy to the draft, once, those of the old rejects that must stay."""
        if not (self.replaces_old and self.draft):
            return
        self.replaces_old = False
        with open(self.path, "rb") as old:
            for line in filter(bytes.strip, old):
                if self.is_only_copy or _ONLY_COPY.search(line):
                    self.draft.file.write(line.rstrip() + b"\n")
                    self.kept += 1
                else:
                    self.dropped += 1
        self.draft.append = bool(self.kept)  # so that it notices another run's changes

    def write(self, line: bytes) -> None:
        if self.stays_unchanged:
            return
        self._carry_over()
        if self.draft is None:
            self.draft = AtomicFile(self.path, append=True, private=True)
        self.draft.file.write(line)

    def prepare(self) -> None:
        self._carry_over()
        if self.draft:
            self.draft.prepare()

    def commit(self) -> None:
        if self.draft:
            self.draft.commit()
            self.draft.close()
        self.draft = None

    def rollback(self) -> None:
        if self.draft:
            self.draft.rollback()

    def notices(self) -> Iterator[str]:
        """Say what became of an earlier run's rejects."""
        if self.stays_unchanged:
            yield f"{self.path} stays as it is, as no sink of this run stores its records"
        if self.dropped:
            yield f"{self.path} held the rejects of an earlier run, which are replaced"
        if self.kept:
            yield (
                f"{self.path} keeps {self.kept:,} of an earlier run's rejects, "
                "as their source may not give them again; replay them, or delete the file"
            )


def _what_to_keep(step: Step, failure: Failure) -> tuple[str, Any]:
    """Return what a reject holds, and that item: the source's record, if a replay can use it."""
    if step.stage.kind == "source":
        return "unread text", failure.item
    if failure.partly:
        return "partly used", failure.item
    if step.gets_whole_records and failure.origin and failure.index >= 0:
        return "record", failure.origin.records[failure.index]
    return "stage input", failure.item


def _check_is_ours(path: str) -> None:
    with open(path, "rb") as file:
        start = file.read(2**16)
    if start.strip() and not re.search(rb'"holds"\s*:\s*"(record|unread|stage|partly)', start):
        raise PipelineError(f"{path} is not a rejects file\ngive rejects= another name")
