"""Where runs keep their bookmarks."""

import json
import os
from typing import Any

from pipekit.core.errors import DataError, PipekitError, too_new
from pipekit.core.locations import check_local
from pipekit.runtime.stored import json_line, pack, unpack
from pipekit.transport.atomic import AtomicFile, lock_beside
from pipekit.transport.transaction import Transaction

FORMAT = 1


class State(Transaction):
    """Bookmarks by key. A key names a source and where its records go."""

    holds_state = True

    def get(self, key: str) -> Any:
        """The bookmark, or None. From here on, no other run can use it."""
        raise NotImplementedError

    def put(self, key: str, value: Any) -> None:
        """Set a bookmark, as of the next commit."""
        raise NotImplementedError


def to_entry(value: Any) -> dict[str, Any]:
    plain, types = pack(value)
    return {"format": FORMAT, "value": plain, "types": types}


def from_entry(entry: Any, place: str) -> Any:
    try:
        if entry["format"] != FORMAT:
            raise DataError(too_new(place, entry["format"]))
        return unpack(entry["value"], entry["types"])
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, ArithmeticError):
        raise damaged(place) from None


def damaged(place: str) -> DataError:
    return DataError(
        f"{place} is damaged, or is not a pipekit state\n"
        "restore it from a backup, or delete it to read everything again"
    )


def in_use(place: str) -> PipekitError:
    return PipekitError(f"another run is using {place}\nwait until it has ended")


class MemoryState(State):
    """Bookmarks as JSON values, which are all checked at the start."""

    def __init__(self, entries: Any, place: str) -> None:
        if not isinstance(entries, dict):
            raise damaged(place)
        self.entries, self.place, self.changed = entries, place, False
        for key in entries:
            self.get(key)

    def get(self, key: str) -> Any:
        return from_entry(self.entries[key], self.place) if key in self.entries else None

    def put(self, key: str, value: Any) -> None:
        self.entries[key], self.changed = to_entry(value), True


def _entries_in(path: str) -> Any:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return json.load(file)["bookmarks"]
    except FileNotFoundError:
        return {}
    except (LookupError, TypeError, ValueError, RecursionError):
        return None


class FileState(MemoryState):
    """A JSON file, held by one run at a time through a lock file beside it."""

    def __init__(self, path: str, *, only_reads: bool) -> None:
        check_local(path)
        self.path, place = path, f"the state {path}"
        self.draft: AtomicFile | None = None
        self.lock = None if only_reads else lock_beside(path)
        if self.lock is None and not only_reads:
            raise in_use(place)
        try:
            super().__init__(_entries_in(path), place)
        except BaseException:
            self.close()
            raise

    def prepare(self) -> None:
        if self.changed:
            self.draft = AtomicFile(self.path, private=True)
            self.draft.file.write(json_line({"bookmarks": self.entries}, indent=1))
            self.draft.prepare()

    def commit(self) -> None:
        if self.draft:
            self.draft.commit()
            self.draft.close()
        self.draft, self.changed = None, False

    def rollback(self) -> None:
        if self.draft:
            self.draft.rollback()

    def close(self) -> None:
        if self.lock is not None:
            os.close(self.lock)
