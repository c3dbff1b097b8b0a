"""Where runs keep their bookmarks."""

import json
import os
from importlib import import_module
from typing import Any

from pipekit.engine.atomic import AtomicFile, lock_beside
from pipekit.engine.stored import json_line, pack, unpack
from pipekit.model.errors import DataError, PipekitError
from pipekit.model.parts import Transaction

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
            raise DataError(f"{place} is in format {entry['format']}\nit needs a newer pipekit")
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


class FileState(State):
    """A JSON file, held by one run at a time through a lock file beside it."""

    def __init__(self, path: str, *, only_reads: bool) -> None:
        self.path, self.place = path, f"the state {path}"
        self.draft: AtomicFile | None = None
        self.changed = False
        self.lock: int | None = None
        if only_reads:
            self.entries = self._read()
            return
        self.lock = lock_beside(path)
        if self.lock is None:
            raise in_use(self.place)
        try:
            self.entries = self._read()
        except BaseException:
            self.close()
            raise

    def _read(self) -> dict[str, Any]:
        try:
            with open(self.path, encoding="utf-8-sig") as file:
                entries: dict[str, Any] = json.load(file)["bookmarks"]
            for entry in entries.values():
                from_entry(entry, self.place)
        except FileNotFoundError:
            return {}
        except DataError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            raise damaged(self.place) from None
        return entries

    def get(self, key: str) -> Any:
        return from_entry(self.entries[key], self.place) if key in self.entries else None

    def put(self, key: str, value: Any) -> None:
        self.entries[key], self.changed = to_entry(value), True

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


def open_state(place: str, run: Any) -> State:
    """A path is a file. A URL is a database, whose connector is found by its module's name."""
    if "://" not in place:
        return FileState(place, only_reads=run.options.dry_run)
    return import_module("pipekit.io.sql.state").DatabaseState(run, place)  # type: ignore[no-any-return]
