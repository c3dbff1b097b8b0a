"""A file that changes all at once or not at all, and the locks that keep runs apart."""

import contextlib
import errno
import os
import re
import stat
import sys
from functools import partial
from typing import BinaryIO

from pipekit.core.errors import DataError

if sys.platform != "win32":
    import fcntl

_OPEN_DESCRIPTOR = r"/dev/(std(out|err)$|fd/)|/proc/self/fd/"
_DRAFT_NAME = r"(?s)(?P<prefix>\..*\.pipekit-)[0-9a-f]{12}"
_COPY_BYTES = 2**20


class AtomicFile:
    """Writes to a hidden draft beside the file, and renames the draft over it on commit.

    To append, the draft starts as a copy: no other way leaves the file whole after `kill -9`.
    With `private`, only its owner may read the file. A device has no draft, and is written at once.
    """

    def __init__(
        self,
        path: str,
        *,
        append: bool = False,
        private: bool = False,
        folders: "Folders | None" = None,
    ) -> None:
        if not path or path.endswith(("/", os.sep)) or os.path.isdir(path):
            raise IsADirectoryError(errno.EISDIR, "this is a folder, so add a file name", path)
        self.path = os.path.realpath(path)
        self.append = append
        self.folders = folders or Folders()
        self.file: BinaryIO
        self.draft: str | None = None
        """The path of the draft, until it is committed."""
        self.new_folders: list[str] = []
        """The folders that were made for the file, innermost first. A rollback removes them."""
        self._old_version = _version_of(self.path)

        if is_device(path):
            self.file = open(path, "ab")  # noqa: SIM115 - closed by `close`
            return
        if self._old_version and not os.access(self.path, os.W_OK):
            raise PermissionError(errno.EACCES, "the file is read-only", path)
        try:
            self._start_draft(private)
        except BaseException as error:
            self.rollback()
            if isinstance(error, OSError) and error.filename:
                error.filename = path  # the user knows nothing of the draft
            raise

    def _start_draft(self, private: bool) -> None:
        folder, name = os.path.split(self.path)
        self._make_folder(folder)
        prefix = f".{name[:50]}.pipekit-"
        self.folders.delete_abandoned_drafts(folder, prefix)
        self.draft = os.path.join(folder, prefix + os.urandom(6).hex())

        # The draft of an existing file is private until it has that file's permissions.
        mode = 0o600 if private or self._old_version else 0o666
        self.file = open(self.draft, "xb+", opener=partial(os.open, mode=mode))  # noqa: SIM115
        _try_to_hold(self.file.fileno())
        if self._old_version and not private:
            _copy_permissions(self.path, self.draft)
        if self._old_version and self.append:
            with open(self.path, "rb") as old_file:
                while block := old_file.read(_COPY_BYTES):
                    self.file.write(block)

    def _make_folder(self, folder: str) -> None:
        missing = folder
        while not os.path.exists(missing):
            self.new_folders.append(missing)
            missing = os.path.dirname(missing)
        os.makedirs(folder, exist_ok=True)

    def prepare(self) -> None:
        """Put the draft on the disk, and check that it can be committed."""
        self.file.flush()
        if self.draft:
            os.fsync(self.file.fileno())
            self._check_unchanged()

    def check(self) -> None:
        """Make sure that a draft which was closed, and so has no lock, can still be committed."""
        if self.draft and not os.path.exists(self.draft):
            raise DataError(f"another run writes {self.path} too\nnothing was written; run again")
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self.append and _version_of(self.path) != self._old_version:
            raise DataError(
                f"{self.path} was changed by another program while this run appended to it\n"
                "nothing was written; run again"
            )

    def commit(self, *, syncs: bool = True) -> None:
        """Put the draft in the file's place. Without `syncs`, the caller syncs the folder."""
        if self.draft is None:
            return
        if sys.platform == "win32":
            self.file.close()
            os.replace(self.draft, self.path)
        else:
            folder = os.open(os.path.dirname(self.path), os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)  # two runs that append must not both pass
                self._check_unchanged()
                os.replace(self.draft, self.path)
                if syncs:
                    os.fsync(folder)
            finally:
                os.close(folder)
        self.draft = None
        self.new_folders = []

    def rollback(self) -> None:
        """Delete the draft, and the folders that were made for it if they are empty."""
        self.close()
        with contextlib.suppress(OSError):
            if self.draft:
                os.unlink(self.draft)
            for folder in self.new_folders:
                os.rmdir(folder)

    def close(self) -> None:
        """Close the file that is written to, if it was ever opened."""
        # On a full disk, closing tries once more to write what is buffered.
        with contextlib.suppress(OSError, AttributeError):
            self.file.close()


class Folders:
    """The folders of some files, each of which is listed once and synced once."""

    def __init__(self) -> None:
        self._drafts: dict[str, dict[str, list[str]]] = {}
        """For each folder, the paths of the drafts that were in it, by their prefix."""

    def delete_abandoned_drafts(self, folder: str, prefix: str) -> None:
        """Delete the drafts that killed runs left of one file. A live run keeps its own locked."""
        if folder not in self._drafts:
            self._drafts[folder] = _drafts_in(folder)
        for path in self._drafts[folder].pop(prefix, ()):
            with contextlib.suppress(OSError):
                with open(path, "rb") as draft:
                    is_abandoned = _try_to_hold(draft.fileno())
                if is_abandoned:
                    os.unlink(path)

    def sync(self) -> None:
        """Put the renames in these folders on the disk. Windows has no call for that."""
        if sys.platform == "win32":
            return
        for folder in self._drafts:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _drafts_in(folder: str) -> dict[str, list[str]]:
    """Return the paths of the drafts in a folder, by their names without the random ending."""
    draft_name = re.compile(_DRAFT_NAME)
    drafts: dict[str, list[str]] = {}
    for name in os.listdir(folder):
        if found := draft_name.fullmatch(name):
            drafts.setdefault(found["prefix"], []).append(os.path.join(folder, name))
    return drafts


def _version_of(path: str) -> tuple[int, ...] | None:
    """Return a value that differs once the file has been changed or replaced."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _copy_permissions(original: str, draft: str) -> None:
    status = os.stat(original)
    with contextlib.suppress(PermissionError, AttributeError):  # Windows has no `chown`
        os.chown(draft, -1, status.st_gid)  # this may be allowed where the next is not
        os.chown(draft, status.st_uid, -1)
    os.chmod(draft, stat.S_IMODE(status.st_mode))


def is_device(path: str) -> bool:
    """Tell whether a path is a pipe, a terminal or the like, which can only be written directly."""
    if re.match(_OPEN_DESCRIPTOR, path):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


def try_lock(descriptor: int) -> bool:
    """Take a lock that ends with this process, however it ends. Return False if it is taken."""
    from filelock import lock_descriptor  # it is slow to import, and few runs need it

    return lock_descriptor(descriptor, blocking=False)


def lock_beside(path: str) -> int | None:
    """Lock a hidden file beside this one. Return a descriptor to close, or None if it is taken."""
    folder, name = os.path.split(os.path.realpath(path))
    os.makedirs(folder, exist_ok=True)
    lock_path = os.path.join(folder, f".{name}.lock")
    descriptor = os.open(lock_path, os.O_CREAT | os.O_RDWR, 0o600)
    if try_lock(descriptor):
        return descriptor
    os.close(descriptor)
    return None


def _try_to_hold(descriptor: int) -> bool:
    """Mark a draft as in use. Windows needs no lock for that, as it deletes no open file."""
    if sys.platform != "win32":
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
