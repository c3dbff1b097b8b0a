"""The file of records that a run set aside."""

from typing import Any

from pipekit.engine.atomic import AtomicFile
from pipekit.engine.stored import json_line, pack
from pipekit.model.parts import Transaction

FORMAT = 1


class RejectsFile(Transaction):
    """One JSON line for each reject. It changes when the run commits, like any other output."""

    def __init__(self, path: str, *, append: bool) -> None:
        self.path, self.append = path, append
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
