"""Telling the new files of a glob from those that an earlier run has read."""

import glob
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any, Literal, NamedTuple

from pipekit.core.errors import DataError, PipelineError, show
from pipekit.core.labels import label
from pipekit.core.locations import in_bucket, is_url
from pipekit.core.stage import Stage, walk
from pipekit.core.streaming import close_now
from pipekit.core.traits import Role
from pipekit.core.waiting import iterate
from pipekit.plugin.bookmarks.bookmark import Bookmark
from pipekit.plugin.bookmarks.file_field import (
    file_field_of,
    is_only_source_of,
    names_at_sink,
    replaces_by_file,
)
from pipekit.plugin.bookmarks.identity import resolved
from pipekit.plugin.file_sources import Find, find_files
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Needs
from pipekit.runtime.protocols import Part
from pipekit.runtime.state import damaged
from pipekit.transport.atomic import is_device
from pipekit.transport.buckets import FileInfo
from pipekit.transport.listing import Located, file_info, is_folder, list_files
from pipekit.transport.transaction import Checkpoint

Changed = Annotated[Literal["skip", "read"] | None, Role.METHOD]
"""What becomes of a file whose content has changed. With None, the sinks decide."""


class Fingerprint(NamedTuple):
    """What the state holds of a file. `content` is its SHA-256, or an object's ETag."""

    size: int
    modified: int
    content: str


class Inbox:
    """The files of a reader's glob, each of which is read once. `stage` reads the new ones.

    The reader is any source with a setting of `Role.GLOB`. It is called once for each file.
    `place` is what the bookmark has loaded.
    """

    def __init__(self, bookmark: Bookmark, place: Any, reader: Stage, changed: Changed) -> None:
        self.bookmark = bookmark
        self.context = bookmark.context
        self.reader = reader
        self.changed = changed
        self.known = _fingerprints_in(place)
        self.has_moved = bookmark.is_reload
        self.setting, pattern = _glob_of(reader, self.context)
        self.files = _under_known_paths(_files_of(pattern, reader.traits.find), self.known)
        self.context.declare(Needs(reads=[one.path for one in self.files], is_glob=True))
        self.context.declare(Needs(one_commit=self._why_one_commit()))
        self.opened: set[str] = set()
        self.context.declare(Needs(key_checks=self._key_checks))
        self.stage = self._stage()

    def reached(self) -> list[Checkpoint]:
        """Return the checkpoint of the files that have been read to their end, if any is new."""
        if not self.has_moved:
            return []
        self.has_moved = False
        files = {path: one._asdict() for path, one in self.known.items()}
        return [self.bookmark.at({"files": files})]

    def _why_one_commit(self) -> str | None:
        """Allow commits only where none can fall within a file."""
        stages = walk(self.context.stages, of_the_run=True)
        sources = [one for one in stages if one.kind == "source" and not one.chains]
        if len(sources) > 1:
            return "another source could commit in the middle of a file"
        if not self.reader.traits.takes_run:
            return f"{label(self.reader)} cannot say where a file ends"
        if not self.context.options.commit_every:
            return "the bookmark is known only at the end"
        return None

    def _key_checks(self, sink: Stage) -> dict[str, Callable[[Any], None]]:
        """Guard the `file_field` against functions, which do not declare what they change."""
        if not is_only_source_of(self.context, sink):
            return {}
        field = file_field_of(self.reader, self.context)
        return dict.fromkeys(names_at_sink(self.context, field, sink), self._check_is_opened)

    def _check_is_opened(self, name: Any) -> None:
        """Refuse a name that is neither that of a file of this run, nor of a member of one."""
        if isinstance(name, str):
            archives = (name[:end] for end, letter in enumerate(name) if letter == "/")
            if name in self.opened or not self.opened.isdisjoint(archives):
                return
        raise DataError(
            f"a stage has changed the file_field to {show(name)}, "
            "so one file's rows could replace another's\n"
            "leave that field as it is, and put the new value in another"
        )

    # Which files to read.

    def _to_read(self) -> list[FileInfo]:
        """Return the new files, and those that must be read again."""
        return [file for file in self.files if self._is_wanted(file)]

    def _is_wanted(self, file: FileInfo) -> bool:
        old = self.known.get(file.path)
        if old is None:
            return True
        if file.etag is None and (file.size, file.modified) == (old.size, old.modified):
            return False
        new = _fingerprint_of(file)
        if new.content != old.content and self._reads_again(file):
            return True
        if new != old:
            self._remember(file, new)
        return False

    def _reads_again(self, file: FileInfo) -> bool:
        """Decide on a file whose content has changed."""
        if self.changed == "skip":
            self.context.notice(f"{file.path} has changed since it was read, and is skipped")
            return False
        if self.changed == "read" or self._is_harmless_to_repeat():
            return True
        raise DataError(
            f"{file.path} has changed since it was read, so its records could come twice\n"
            'give incremental changed="skip" to pass over it, or changed="read" to read it again'
        )

    def _is_harmless_to_repeat(self) -> bool:
        if self.context.options.dry_run:  # its sinks are not opened, and store nothing
            return True
        field = file_field_of(self.reader, self.context)
        keep_both = [
            sink
            for sink in self.bookmark.appending
            if not replaces_by_file(self.context, field, sink)
        ]
        return bool(self.bookmark.sinks) and not keep_both

    def _remember(self, file: FileInfo, fingerprint: Fingerprint) -> None:
        self.known[str(file.path)] = fingerprint
        self.has_moved = True

    # Reading them.

    def _stage(self) -> Stage:
        definition = self.reader.definition
        read = self._read_parts if definition.traits.takes_run else self._read_items
        func = wraps(definition.func, updated=())(lambda *args, **kwargs: read(*args, **kwargs))
        traits = replace(definition.traits, split=None, one_header=False)
        return replace(self.reader, definition=replace(definition, func=func, traits=traits))

    def _read_parts(self, context: Context, /, *args: Any, **kwargs: Any) -> Iterator[Part]:
        context.declare(Needs(own_checkpoints=True))
        return self._parts(lambda file: self._open(file, args, kwargs, context))

    def _parts(self, parts_of: Callable[[FileInfo], Any]) -> Iterator[Part]:
        """Yield the parts of all files. With `commit_every`, a checkpoint may follow a file."""
        seconds = self.context.options.commit_every
        since = time.monotonic()
        for file in self._to_read():
            yield from self._through(file, parts_of)
            if seconds and time.monotonic() - since >= seconds:
                for checkpoint in self.reached():
                    yield Part([], checkpoint=checkpoint)
                since = time.monotonic()

    def _read_items(self, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        for file in self._to_read():
            yield from self._through(file, lambda one: self._open(one, args, kwargs))

    def _open(self, file: FileInfo, args: Any, kwargs: Any, *first: Any) -> Iterator[Any]:
        """Call the reader with one file in place of its glob."""
        definition = self.reader.definition
        bound = definition.settings.bind(*args, **kwargs)
        bound.arguments[self.setting] = Located(file.path, file)
        return iter(iterate(definition.func(*first, *bound.args, **bound.kwargs)))

    def _through(self, file: FileInfo, open_file: Callable[[FileInfo], Any]) -> Iterator[Any]:
        """Yield all that the reader gives for a file, and then remember the file."""
        fingerprint = _fingerprint_of(file)
        self.opened.add(file.path)
        with _explaining_empty(file):
            given = open_file(file)
            try:
                yield from given
            finally:
                close_now(given)
        if not in_bucket(file.path) and file_info(file.path) != file:  # a bucket tells by itself
            raise DataError(
                f"{file.path} changed while it was read\n"
                "run again; write such a file under another name, and rename it when it is whole"
            )
        self._remember(file, fingerprint)


@contextmanager
def _explaining_empty(file: FileInfo) -> Iterator[None]:
    """Word a reader's refusal of a file with no bytes, which none of its settings would mend."""
    try:
        yield
    except DataError:
        if file.size:
            raise
        raise DataError(
            f"{file.path} has no bytes, and each run will fail on it\n"
            "take it out of the inbox, or run again once it has been written"
        ) from None


def _glob_of(reader: Stage, context: Context) -> tuple[str, str]:
    """Return the name and the value of the setting that names a reader's files."""
    names = reader.definition.names_with(Role.GLOB)
    if len(names) == 1:
        [name] = names
        pattern = reader.named_settings().get(name)
        if pattern is None:
            pattern = reader.definition.settings.parameters[name].default
        pattern = resolved(pattern, context.environment)
        if isinstance(pattern, str) and _names_files(pattern):
            return name, pattern
    raise PipelineError(
        f"{label(reader)} reads no files of a folder or a bucket, so incremental needs by=\n"
        'name a field that grows, such as by="updated_at"'
    )


def _names_files(pattern: str) -> bool:
    is_pipe = pattern == "-" or (is_device(pattern) and not os.path.isdir(pattern))
    return not (is_pipe or is_url(pattern))


def _files_of(pattern: str, find: Find | None) -> list[FileInfo]:
    """List a reader's files. Unlike the reader, it takes none for an answer."""
    files = list_files(pattern)
    if files and find is None:
        return files
    if not (files or _is_folder_with_files(pattern)):
        return []
    paths = (find or find_files)(pattern)
    return [file for file in map(file_info, paths) if file]


def _is_folder_with_files(pattern: str) -> bool:
    path = os.path.expanduser(pattern)
    return is_folder(path) and bool(list_files(glob.escape(path.rstrip("/")) + "/**/*"))


def _under_known_paths(files: list[FileInfo], known: Iterable[str]) -> list[FileInfo]:
    """Give each file the path that it was first read by, however the glob now spells its folder.

    That path is in the state, and in the `file_field` of the rows that a correction replaces.
    """
    first = {_absolute(path): path for path in known}
    return [file._replace(path=first.get(_absolute(file.path), file.path)) for file in files]


def _absolute(path: str) -> str:
    return path if in_bucket(path) else os.path.abspath(path)


def _fingerprint_of(file: FileInfo) -> Fingerprint:
    content = file.etag
    if content is None:
        with open(file.path, "rb") as stream:
            content = hashlib.file_digest(stream, "sha256").hexdigest()
    return Fingerprint(file.size, file.modified, content)


def _fingerprints_in(place: Any) -> dict[str, Fingerprint]:
    if place is None:
        return {}
    try:
        if "by" in place:
            raise PipelineError(
                f"the bookmark follows {place['by']}, and not files\n"
                "put by= back, or give this one another name="
            )
        return {path: Fingerprint(**facts) for path, facts in place["files"].items()}
    except PipelineError:
        raise
    except (LookupError, TypeError, AttributeError):
        raise damaged("the bookmark") from None
