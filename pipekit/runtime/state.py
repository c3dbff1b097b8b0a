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
    """Return a bookmark as the JSON that is stored."""
    plain, types = pack(value)
    return {"format": FORMAT, "value": plain, "types": types}


def from_entry(entry: Any, place: str) -> Any:
    """Undo `to_entry`. `place` says where the entry is stored, for an error."""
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
        self.entries = entries
        self.place = place
        self.changed = False
        for key in entries:
            self.get(key)

    def get(self, key: str) -> Any:
        if key not in self.entries:
            return None
        return from_entry(self.entries[key], self.place)

    def put(self, key: str, value: Any) -> None:
        self.entries[key] = to_entry(value)
        self.changed = True


def _entries_in(path: str) -> Any:
    """Return the entries of a state file, or None if it is damaged."""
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
        place = f"the state {path}"
        self.path = path
        self.draft: AtomicFile | None = None
        self.lock: int | None = None
        if not only_reads:
            self.lock = lock_beside(path)
            if self.lock is None:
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
        self.draft = None
        self.changed = False

    def rollback(self) -> None:
        if self.draft:
            self.draft.rollback()

    def close(self) -> None:
        if self.lock is not None:
            os.close(self.lock)
