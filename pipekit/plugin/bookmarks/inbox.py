"""Telling the new files of a glob from those that an earlier run has read."""

import glob
import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from pipekit.core.errors import DataError, PipekitError, PipelineError
from pipekit.core.labels import label
from pipekit.core.locations import in_bucket, is_url
from pipekit.core.stage import Stage, walk
from pipekit.core.streaming import close_now
from pipekit.core.traits import Role
from pipekit.core.waiting import iterate
from pipekit.plugin.bookmarks.bookmark import Bookmark
from pipekit.plugin.bookmarks.file_field import (
    FileNames,
    file_field_of,
    file_of,
    names_at_sink,
    replaces_by_file,
)
from pipekit.plugin.bookmarks.file_headers import Contents, Corrections, Fields, Renewal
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
OpenFile = Callable[[FileInfo], Iterator[Any]]
"""Gives the parts or the items of one file."""


class Fingerprint(NamedTuple):
    """What the state holds of a file. `content` is its SHA-256, or an object's ETag."""

    size: int
    modified: int
    content: str


class _Glob(NamedTuple):
    """The setting that names a reader's files, and its value."""

    setting: str
    pattern: str


class Inbox:
    """The files of a reader's glob, each of which is read once.

    `reader` is any source with a setting of `Role.GLOB`, and `place` is what the bookmark has
    loaded. The attribute `stage` is a source that calls the reader once for each new file.
    """

    def __init__(self, bookmark: Bookmark, place: Any, reader: Stage, changed: Changed) -> None:
        context = bookmark.context
        self._bookmark = bookmark
        self._context = context
        self._reader = reader
        self._changed = changed
        self._known = _fingerprints_in(place)
        """The files that have been read to their end, by their paths."""
        self._other_names = _lists_in(place, "names")
        """The values of `file_field` for each file, other than its path: an archive's members."""
        self._earlier_names = _names_read_by(bookmark)
        self._renewed: list[str] = []
        """The names that earlier runs gave to the records of files that this run has read."""
        self._fields = _lists_in(place, "fields")
        """The fields under each name that has records."""
        self._earlier_fields = _fields_read_by(bookmark)
        self._corrections = Corrections(self._earlier_fields)
        self._renewals: dict[str, Renewal] = {}
        """Those of the renewed names that had records."""
        self._is_unsaved = bookmark.is_reload
        self._glob = _glob_of(reader, context)
        listed = _files_of(self._glob.pattern, reader.traits.find)
        self._files = _under_known_paths(listed, self._known)
        self._field = file_field_of(reader, context)
        self._names = FileNames(context, self._field, earlier=self._known)
        self.stage = self._reader_of_new_files()
        context.declare(Needs(reads=[file.path for file in self._files], is_glob=True))
        context.declare(Needs(one_commit=self._why_one_commit()))
        context.declare(Needs(renewed_keys=self._renewed_keys, renewal_check=self._check_renewal))

    def reached(self) -> list[Checkpoint]:
        """Return the checkpoint of the files that have been read to their end, if any is new."""
        if not self._is_unsaved:
            return []
        self._is_unsaved = False
        files = {path: fingerprint._asdict() for path, fingerprint in self._known.items()}
        place: dict[str, Any] = {"files": files}
        if self._other_names:
            place["names"] = dict(self._other_names)
        if self._fields:
            place["fields"] = dict(self._fields)
        return [self._bookmark.at(place)]

    def _renewed_keys(self, sink: Stage) -> dict[str, list[str]]:
        """Return the keys whose old rows a sink must drop, even if no new row has them."""
        return dict.fromkeys(names_at_sink(self._context, self._field, sink), self._renewed)

    def _check_renewal(self, name: str, has_records: bool) -> None:
        """Fail the run if what would take the place of a file's old rows is not the same table."""
        renewal = self._renewals.get(name)
        if renewal is None:
            return
        try:
            if not has_records:
                self._corrections.check_has_old_fields(renewal)
            elif not self._bookmark.is_reload:
                self._corrections.check_has_known_field(renewal, self._bookmark.reload + 1)
        except DataError as error:
            raise self._context.error(error)

    def _why_one_commit(self) -> str | None:
        """Return why the run can commit only at its end. No commit may fall within a file."""
        stages = walk(self._context.stages, of_the_run=True)
        sources = [one for one in stages if one.kind == "source" and not one.chains]
        if len(sources) > 1:
            return "another source could commit in the middle of a file"
        if not self._reader.traits.takes_run:
            return f"{label(self._reader)} cannot say where a file ends"
        if not self._context.options.commit_every:
            return "the bookmark is known only at the end"
        return None

    # Which files to read.

    def _files_to_read(self) -> list[FileInfo]:
        """Return the new files, and those that have changed and are to be read again."""
        to_read = []
        for file in self._files:
            old = self._known.get(file.path)
            if old is None:
                to_read.append(file)
                continue
            current = _current_fingerprint(file, old)
            if current.content != old.content and self._reads_again(file):
                to_read.append(file)
            elif current != old:
                # It was only touched, or is skipped. The next run need not look at it again.
                self._remember(file, current)
        return to_read

    def _reads_again(self, file: FileInfo) -> bool:
        """Tell whether to read or to skip a file whose content has changed, or fail the run."""
        if self._changed == "skip":
            self._context.notice(f"{file.path} has changed since it was read, and is skipped")
            return False
        if self._changed == "read" or self._is_harmless_to_repeat():
            return True
        raise DataError(
            f"{file.path} has changed since it was read, so its records could come twice\n"
            'give incremental changed="skip" to pass over it, or changed="read" to read it again'
        )

    def _is_harmless_to_repeat(self) -> bool:
        """Tell whether no sink would keep a file's old records beside its new ones."""
        if self._context.options.dry_run:  # its sinks are not opened, and store nothing
            return True
        if not self._bookmark.sinks:
            return False
        appending = self._bookmark.appending
        return all(replaces_by_file(self._context, self._field, sink) for sink in appending)

    def _remember(self, file: FileInfo, fingerprint: Fingerprint) -> None:
        self._known[str(file.path)] = fingerprint
        self._is_unsaved = True

    # Reading them.

    def _reader_of_new_files(self) -> Stage:
        """Return a stage that has the reader's name and settings, but reads only new files."""
        definition = self._reader.definition
        read = self._read_parts if definition.traits.takes_run else self._read_items

        @wraps(definition.func, updated=())
        def read_new_files(*args: Any, **kwargs: Any) -> Iterator[Any]:
            return read(*args, **kwargs)

        traits = replace(definition.traits, split=None, one_header=False)
        definition = replace(definition, func=read_new_files, traits=traits)
        return replace(self._reader, definition=definition)

    def _read_parts(self, context: Context, /, *args: Any, **kwargs: Any) -> Iterator[Part]:
        """Stand in for a reader that `takes_run`."""
        context.declare(Needs(own_checkpoints=True))
        return self._parts(partial(self._open, args, kwargs, context=context))

    def _parts(self, open_file: OpenFile) -> Iterator[Part]:
        """Yield the parts of all files. With `commit_every`, a checkpoint may follow a file."""
        seconds = self._context.options.commit_every
        last_checkpoint = time.monotonic()
        for file in self._files_to_read():
            yield from self._read_file(file, open_file)
            if seconds and time.monotonic() - last_checkpoint >= seconds:
                for checkpoint in self.reached():
                    yield Part([], checkpoint=checkpoint)
                last_checkpoint = time.monotonic()

    def _read_items(self, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        """Stand in for a reader that yields plain items."""
        for file in self._files_to_read():
            yield from self._read_file(file, partial(self._open, args, kwargs))

    def _open(
        self, args: Any, kwargs: Any, file: FileInfo, context: Context | None = None
    ) -> Iterator[Any]:
        """Call the reader with one file in place of its glob."""
        definition = self._reader.definition
        bound = definition.settings.bind(*args, **kwargs)
        bound.arguments[self._glob.setting] = Located(file.path, file)
        read = partial(definition.func, context) if context else definition.func
        return iter(iterate(read(*bound.args, **bound.kwargs)))

    def _spellings_of(self, file: FileInfo) -> list[str]:
        """Return what the reader may call a file. A plain function is given its absolute path."""
        if self._reader.traits.takes_run:
            return [file.path]
        return [file.path, _absolute(file.path)]

    def _read_file(self, file: FileInfo, open_file: OpenFile) -> Iterator[Any]:
        """Yield all that the reader gives for a file, and then remember the file."""
        fingerprint = _fingerprint_of(file)
        self._names.current.update(self._spellings_of(file))
        has_header = not self._reader.named_settings().get("columns")
        contents = Contents(file.path, self._field, has_header=has_header)
        with _explaining_empty(file):
            opened = open_file(file)
            try:
                yield from self._noting(opened, contents)
            finally:
                close_now(opened)
        _check_unchanged(file)
        self._remember(file, fingerprint)
        self._remember_other_names(file, contents.names)
        self._renew(file, contents)

    def _noting(self, opened: Iterator[Any], contents: Contents) -> Iterator[Any]:
        """Return what a file gives, so that its names and fields are noted on the way."""
        if self._field and self._reader.traits.takes_run:
            return contents.noting_parts(opened)
        if self._field and self._names.are_keys:  # only then is a step for each item worth it
            return contents.noting_items(opened)
        return opened

    def _renew(self, file: FileInfo, contents: Contents) -> None:
        """Let what a file holds now supersede what earlier runs read in it."""
        for name in self._earlier_names.get(file.path, ()):
            self._renewed.append(name)
            self._fields.pop(name, None)
            if self._earlier_fields.get(name):
                self._renewals[name] = Renewal(name, file.path, contents)
        for name, fields in contents.of_records.items():
            if file_of(name, self._spellings_of(file)):
                self._fields[str(name)] = fields

    def _remember_other_names(self, file: FileInfo, names: set[Any]) -> None:
        """Keep those of some names that stand for a file or a member of it, apart from its path."""
        spellings = self._spellings_of(file)
        others = [name for name in names if name != file.path and file_of(name, spellings)]
        if others:
            self._other_names[str(file.path)] = sorted(map(str, others))
        else:
            self._other_names.pop(file.path, None)


def _check_unchanged(file: FileInfo) -> None:
    if in_bucket(file.path):  # reading an object fails by itself if that changes
        return
    if file_info(file.path) != file:
        raise DataError(
            f"{file.path} changed while it was read\n"
            "run again; write such a file under another name, and rename it when it is whole"
        )


@contextmanager
def _explaining_empty(file: FileInfo) -> Iterator[None]:
    """Reword a reader's error about a file with no bytes, as none of its settings would help."""
    try:
        yield
    except DataError:
        if file.size:
            raise
        raise DataError(
            f"{file.path} has no bytes, and each run will fail on it\n"
            "take it out of the inbox, or run again once it has been written"
        ) from None


def _glob_of(reader: Stage, context: Context) -> _Glob:
    """Find the setting that names a reader's files, or refuse a reader that has none."""
    names = reader.definition.names_with(Role.GLOB)
    if len(names) == 1:
        [name] = names
        pattern = reader.named_settings().get(name)
        if pattern is None:
            pattern = reader.definition.settings.parameters[name].default
        pattern = resolved(pattern, context.environment)
        if isinstance(pattern, str) and _names_files(pattern):
            return _Glob(name, pattern)
    raise PipelineError(
        f"{label(reader)} reads no files of a folder or a bucket, so incremental needs by=\n"
        'name a field that grows, such as by="updated_at"'
    )


def _names_files(pattern: str) -> bool:
    is_pipe = pattern == "-" or (is_device(pattern) and not os.path.isdir(pattern))
    return not (is_pipe or is_url(pattern))


def _files_of(pattern: str, find: Find | None) -> list[FileInfo]:
    """List a reader's files. That there are none is no error here, as it is for the reader."""
    files = list_files(pattern)
    if files and find is None:
        return files
    if not (files or _is_folder_with_files(pattern)):
        return []
    if find is None:
        find = find_files  # it explains that the pattern names a folder
    paths = find(pattern)
    return [file for file in map(file_info, paths) if file]


def _is_folder_with_files(pattern: str) -> bool:
    path = os.path.expanduser(pattern)
    return is_folder(path) and bool(list_files(glob.escape(path.rstrip("/")) + "/**/*"))


def _under_known_paths(files: list[FileInfo], known: Iterable[str]) -> list[FileInfo]:
    """Give each file the path that it was first read by, however the glob now spells its folder.

    That path is in the state, and in the `file_field` of the rows that a correction replaces.
    """
    known_paths = {_absolute(path): path for path in known}
    return [file._replace(path=known_paths.get(_absolute(file.path), file.path)) for file in files]


def _absolute(path: str) -> str:
    return path if in_bucket(path) else os.path.abspath(path)


def _current_fingerprint(file: FileInfo, old: Fingerprint) -> Fingerprint:
    """Return a file's fingerprint. A local file is hashed only if its size or time has changed."""
    if file.etag is None and file.size == old.size and file.modified == old.modified:
        return old
    return _fingerprint_of(file)


def _fingerprint_of(file: FileInfo) -> Fingerprint:
    content = file.etag
    if content is None:
        with open(file.path, "rb") as stream:
            content = hashlib.file_digest(stream, "sha256").hexdigest()
    return Fingerprint(file.size, file.modified, content)


def _fingerprints_in(place: Any) -> dict[str, Fingerprint]:
    """Return the files that a bookmark has stored."""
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


def _lists_in(place: Any, entry: str) -> dict[str, list[str]]:
    """Return the "names" or the "fields" that a bookmark has stored for its files."""
    if place is None:
        return {}
    try:
        return msgspec.convert(place.get(entry, {}), dict[str, list[str]])
    except msgspec.ValidationError:
        raise damaged("the bookmark") from None


def _names_read_by(bookmark: Bookmark) -> dict[str, list[str]]:
    """Return each name that the records of a file may have had in earlier runs, by its path."""
    if bookmark.stored is None:
        return {}
    place = bookmark.stored["place"]  # a reload has loaded no place, but supersedes the old rows
    try:
        paths = _fingerprints_in(place)
        other_names = _lists_in(place, "names")
    except PipekitError:  # only a reload gets here, and may start over from any place
        return {}
    return {path: [path, *other_names.get(path, ())] for path in paths}


def _fields_read_by(bookmark: Bookmark) -> Fields:
    """Return the fields that the records of earlier runs had, also in a reload."""
    if not _names_read_by(bookmark):
        return {}
    try:
        return _lists_in(bookmark.stored["place"], "fields")
    except PipekitError:  # only a reload gets here
        return {}
