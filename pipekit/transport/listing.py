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
_ESCAPED_BRACKET = "[[]"


class Located(str):
    """The absolute path of one file. It is never taken as a glob, and is valid in any folder.

    `name` is what messages call it. With `info`, only that version of an object is read.
    """

    name: str
    info: FileInfo | None

    def __new__(cls, name: str, info: FileInfo | None = None) -> Self:
        if isinstance(name, cls) and info is None:
            return name
        path = name if in_bucket(name) else os.path.abspath(name)
        self = super().__new__(cls, path)
        self.name = str(name)
        self.info = info
        return self


def file_info(path: str) -> FileInfo | None:
    """Describe a file or an object. Return None for a folder, a pipe or nothing."""
    if in_bucket(path):
        if isinstance(path, Located) and path.info:
            return path.info
        return object_info(str(path))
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
    if not names:
        _check_folder_exists(path)
    return [info for info in map(file_info, names) if info]


def _check_folder_exists(pattern: str) -> None:
    # An escaped bracket is no wildcard, so it is set aside as a letter that no path has.
    start = _before_wildcard(pattern.replace(_ESCAPED_BRACKET, "\0"))
    folder = os.path.dirname(start.replace("\0", "["))
    if os.path.isdir(folder or os.curdir) or os.path.isdir(os.path.dirname(pattern)):
        return
    raise DataError(f"there is no folder {folder}\ncheck the path, or create the folder")


def _before_wildcard(pattern: str) -> str:
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def _globs_to_try(pattern: str) -> list[str]:
    """Return a glob, and then the same with each `[` as a plain letter."""
    if "[" not in pattern:
        return [pattern]
    return [pattern, pattern.replace("[", _ESCAPED_BRACKET)]


def _matching_objects(pattern: str) -> list[FileInfo]:
    start = _before_wildcard(pattern)
    if start == pattern:
        if info := object_info(pattern):
            return [info]
        has_objects(pattern)  # this raises if the bucket is missing, which only a listing tells
        return []
    rest = pattern.removeprefix(start)
    objects = sorted(list_objects(start, recursive="/" in rest or "**" in rest))
    exact_matches = [info for info in objects if info.path == pattern]
    if exact_matches:
        return exact_matches
    for attempt in _globs_to_try(pattern):
        patterns = attempt.split("/")
        matches = [info for info in objects if _matches(info.path.split("/"), patterns)]
        if matches:
            return matches
    return []


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """Match the parts of a path as `glob` does, where no wildcard takes a leading dot."""
    if not names or not patterns:
        return not names and not patterns
    name = names[0]
    pattern = patterns[0]
    is_hidden = name.startswith(".") and not pattern.startswith(".")
    if pattern != "**":
        return not is_hidden and fnmatchcase(name, pattern) and _matches(names[1:], patterns[1:])
    # `**` stands for no folder, or for this one and perhaps more. At the end, it takes any file.
    after_stars = patterns[1:] or ["*"]
    if _matches(names, after_stars):
        return True
    return not is_hidden and _matches(names[1:], patterns)


def matching_files(pattern: str) -> list[str]:
    """Return the local files that match a glob, in name order."""
    for attempt in _globs_to_try(pattern):
        files = sorted(filter(os.path.isfile, _expanded(attempt)))
        if files:
            return files
    return []


def _expanded(pattern: str) -> list[str]:
    """Return the paths that match a glob and are no folders."""
    try:
        _check_access(pattern)
        return [path for path in glob.glob(pattern, recursive=True) if not _leads_to_folder(path)]
    except OSError as error:
        raise DataError(
            f"{os.path.normpath(error.filename)} cannot be read: {error.strerror}\n"
            "repair its permissions or its link, or write a path that leaves it out"
        ) from None


def _check_access(pattern: str) -> None:
    """Raise for a folder on the way that cannot be opened, which `glob` would silently skip."""
    from pathlib import PurePath  # it is slow to import, and only a glob needs it

    parts = PurePath(pattern).parts
    for depth, part in enumerate(parts):
        parents = os.path.join(os.curdir, *parts[:depth])
        has_wildcard = glob.escape(part) != part
        for folder in filter(_leads_to_folder, glob.glob(parents, recursive=True)):
            os.stat(os.path.join(folder, os.curdir))  # it can be entered
            if has_wildcard:
                os.scandir(folder).close()  # it can be listed


def _leads_to_folder(path: str) -> bool:
    """Tell whether a path is a folder. Unlike `os.path.isdir`, raise for a broken link."""
    return os.path.lexists(path) and stat.S_ISDIR(os.stat(path).st_mode)
