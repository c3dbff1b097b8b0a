"""Finding files by a path or a glob, on disk or in a bucket."""

import glob
import os
import re
import stat
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Self

from pipekit.core.errors import DataError
from pipekit.core.locations import check_location, in_bucket
from pipekit.transport.buckets import FileInfo, has_objects, list_objects, object_info

_WILDCARD = re.compile(r"[*?\[]")


class Located(str):
    """The full path of one file, which is no glob, and holds for a worker in another folder.

    `name` is what messages call it. With `info`, only that version of an object is read.
    """

    name: str
    info: FileInfo | None

    def __new__(cls, name: str, info: FileInfo | None = None) -> Self:
        if isinstance(name, cls) and info is None:
            return name
        self = super().__new__(cls, name if in_bucket(name) else os.path.abspath(name))
        self.name = str(name)
        self.info = info
        return self


def file_info(path: str) -> FileInfo | None:
    """Describe a file or an object. Return None for a folder, a pipe or nothing."""
    if in_bucket(path):
        listed = path.info if isinstance(path, Located) else None
        return listed or object_info(str(path))
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return FileInfo(path, status.st_size, status.st_mtime_ns)


def size_of(path: str) -> int:
    """Return the size of a file or an object, and 0 for anything else."""
    info = file_info(path)
    return info.size if info else 0


def is_folder(path: str) -> bool:
    """Tell whether a path is a folder. In a bucket, that is one with objects below it."""
    if in_bucket(path):
        return has_objects(path.rstrip("/") + "/")
    return os.path.isdir(path)


def list_files(pattern: str) -> list[FileInfo]:
    """Describe the file of that name, or else those that match it as a glob, in name order.

    There may be none. It is an error if the bucket, or the folder before any wildcard, is missing.
    """
    check_location(pattern)
    if in_bucket(pattern):
        return _matching_objects(pattern)
    path = os.path.expanduser(pattern)
    names = [path] if os.path.isfile(path) else matching_files(path)
    folder = os.path.dirname(_before_wildcard(path.replace("[[]", "\0")).replace("\0", "["))
    if not (names or os.path.isdir(folder or os.curdir) or os.path.isdir(os.path.dirname(path))):
        raise DataError(f"there is no folder {folder}\ncheck the path, or create the folder")
    return [info for info in map(file_info, names) if info]


def _before_wildcard(pattern: str) -> str:
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def _readings(pattern: str) -> list[str]:
    """Return a glob, and then the same with each `[` as a plain letter."""
    return list(dict.fromkeys([pattern, pattern.replace("[", "[[]")]))


def _matching_objects(pattern: str) -> list[FileInfo]:
    start = _before_wildcard(pattern)
    if start == pattern:
        if info := object_info(pattern):
            return [info]
        has_objects(pattern)  # only a listing tells that the bucket is missing
        return []
    rest = pattern.removeprefix(start)
    objects = sorted(list_objects(start, recursive="/" in rest or "**" in rest))
    if named := [one for one in objects if one.path == pattern]:
        return named
    for reading in _readings(pattern):
        parts = reading.split("/")
        if found := [one for one in objects if _fits(one.path.split("/"), parts)]:
            return found
    return []


def _fits(names: Sequence[str], parts: Sequence[str]) -> bool:
    """Match the parts of a path as `glob` does, where no wildcard takes a leading dot."""
    if not (names and parts):
        return not (names or parts)
    is_hidden = names[0].startswith(".") and not parts[0].startswith(".")
    if parts[0] != "**":
        return not is_hidden and fnmatchcase(names[0], parts[0]) and _fits(names[1:], parts[1:])
    if _fits(names, parts[1:] or ["*"]):
        return True
    return not is_hidden and _fits(names[1:], parts)


def matching_files(pattern: str) -> list[str]:
    """Return the local files that match a glob, in name order."""
    for reading in _readings(pattern):
        if found := sorted(filter(os.path.isfile, _expanded(reading))):
            return found
    return []


def _expanded(pattern: str) -> list[str]:
    """Expand a glob. `glob` alone skips what it cannot open, so each level is checked."""
    from pathlib import PurePath  # it is slow to import, and only a glob needs it

    parts = PurePath(pattern).parts
    try:
        for depth, part in enumerate(parts):
            start = os.path.join(os.curdir, *parts[:depth])
            for folder in filter(_leads_to_folder, glob.glob(start, recursive=True)):
                os.stat(os.path.join(folder, os.curdir))
                if glob.escape(part) != part:
                    os.scandir(folder).close()
        return [path for path in glob.glob(pattern, recursive=True) if not _leads_to_folder(path)]
    except OSError as error:
        raise DataError(
            f"{os.path.normpath(error.filename)} cannot be read: {error.strerror}\n"
            "repair its permissions or its link, or write a path that leaves it out"
        ) from None


def _leads_to_folder(path: str) -> bool:
    """Check for a folder. Unlike `os.path.isdir`, raise for a broken link."""
    return os.path.lexists(path) and stat.S_ISDIR(os.stat(path).st_mode)
