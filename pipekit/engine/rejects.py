"""The file of records that a run set aside."""

import os
import re
from typing import Any

from pipekit.engine.atomic import AtomicFile, is_device
from pipekit.engine.stored import json_line, pack
from pipekit.model.errors import PipelineError
from pipekit.model.parts import Transaction

FORMAT = 1


class RejectsFile(Transaction):
    """One JSON line for each reject. It changes when the run commits, like any other output."""

    def __init__(self, path: str, *, append: bool) -> None:
        self.path, self.append = path, append
        self.holds_old = not is_device(path) and os.path.isfile(path) and os.path.getsize(path) > 0
        if self.holds_old:
            with open(path, "rb") as file:
                start = file.read(2**16)
            if start.strip() and not re.search(
                rb'"holds"\s*:\s*"(record|unread|stage|partly)', start
            ):
                raise PipelineError(f"{path} is not a rejects file\ngive rejects= another name")
        self.draft: AtomicFile | None = AtomicFile(path, append=append, private=True)

    def add(self, item: Any, **facts: Any) -> None:
        plain, types = pack(item)
        entry = {"format": FORMAT, **facts, "item": plain} | ({"types": types} if types else {})
        self.write(json_line(entry))

    def write(self, line: bytes) -> None:
        if self.draft is None:
            self.draft = AtomicFile(self.path, append=True, private=True)
        self.draft.file.write(line)

    def prepare(self) -> None:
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
