"""A file that changes all at once, or not at all."""

import contextlib
import errno
import os
import re
import stat
import sys
from typing import BinaryIO

from pipekit.core.errors import DataError

if sys.platform != "win32":
    import fcntl


def try_lock(descriptor: int) -> bool:
    """Take a lock that ends with this process, however it ends."""
    from filelock import lock_descriptor  # it is slow to import, and few runs need it

    return lock_descriptor(descriptor, blocking=False)


def _try_to_hold(descriptor: int) -> bool:
    """Mark a draft as in use. Windows needs no lock for that, as it deletes no open file."""
    if sys.platform != "win32":
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def lock_beside(path: str) -> int | None:
    """Lock a hidden file beside this one. Return a descriptor to close, or None if it is taken."""
    folder, name = os.path.split(os.path.realpath(path))
    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(os.path.join(folder, f".{name}.lock"), os.O_CREAT | os.O_RDWR, 0o600)
    if try_lock(descriptor):
        return descriptor
    os.close(descriptor)
    return None


def is_device(path: str) -> bool:
    """Check for a pipe, a terminal or the like, which can only be written directly."""
    if re.match(r"/dev/(std(out|err)$|fd/)|/proc/self/fd/", path):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


def _version(path: str) -> tuple[int, int, int] | None:
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


class AtomicFile:
    """Writes to a hidden draft beside the file, and renames the draft over it on commit.

    To append, the draft starts as a copy: no other way leaves the file whole after `kill -9`.
    """

    def __init__(
        self,
        path: str,
        *,
        append: bool = False,
        private: bool = False,
        folders: "Folders | None" = None,
    ) -> None:
        self.folders = folders or Folders()
        if os.path.isdir(path) or path.endswith(("/", os.sep)) or not path:
            raise IsADirectoryError(errno.EISDIR, "this is a folder, so add a file name", path)
        self.path = os.path.realpath(path)
        self.append = append
        self.draft: str | None = None
        self.new_folders: list[str] = []
        self.base = _version(self.path)
        if is_device(path):
            self.file: BinaryIO = open(path, "ab")  # noqa: SIM115 - closed by `close`
            return
        if self.base and not os.access(self.path, os.W_OK):
            raise PermissionError(errno.EACCES, "the file is read-only", path)
        try:
            self._start(private)
        except BaseException as error:
            self.rollback()
            if isinstance(error, OSError) and error.filename:
                error.filename = path
            raise

    def _start(self, private: bool) -> None:
        folder, name = os.path.split(self.path)
        missing = folder
        while not os.path.exists(missing):
            self.new_folders.append(missing)
            missing = os.path.dirname(missing)
        os.makedirs(folder, exist_ok=True)
        prefix = f".{name[:50]}.pipekit-"
        self.folders.clear_leftovers(folder, prefix)
        self.draft = os.path.join(folder, prefix + os.urandom(6).hex())
        mode = 0o600 if private or self.base else 0o666
        self.file = open(self.draft, "xb+", opener=lambda p, flags: os.open(p, flags, mode))  # noqa: SIM115
        _try_to_hold(self.file.fileno())
        if self.base and not private:
            old = os.stat(self.path)
            with contextlib.suppress(PermissionError, AttributeError):
                os.chown(self.draft, -1, old.st_gid)
                os.chown(self.draft, old.st_uid, -1)
            os.chmod(self.draft, stat.S_IMODE(old.st_mode))
        if self.base and self.append:
            with open(self.path, "rb") as old_file:
                while block := old_file.read(1 << 20):
                    self.file.write(block)

    def prepare(self) -> None:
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
        if self.append and _version(self.path) != self.base:
            raise DataError(
                f"{self.path} was changed by another program while this run appended to it\n"
                "nothing was written; run again"
            )

    def commit(self, *, syncs: bool = True) -> None:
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
        self.draft, self.new_folders = None, []

    def rollback(self) -> None:
        self.close()
        with contextlib.suppress(OSError):
            if self.draft:
                os.unlink(self.draft)
            for folder in self.new_folders:
                os.rmdir(folder)

    def close(self) -> None:
        # On a full disk, closing tries once more to write what is buffered.
        with contextlib.suppress(OSError, AttributeError):
            self.file.close()


class Folders:
    """The folders of some files, each of which is listed once and synced once."""

    def __init__(self) -> None:
        self.drafts: dict[str, dict[str, list[str]]] = {}

    def clear_leftovers(self, folder: str, prefix: str) -> None:
        """Delete the drafts of killed runs. A live run keeps its draft locked."""
        if folder not in self.drafts:
            self.drafts[folder] = {}
            for name in filter(
                re.compile(r"(?s)\..*\.pipekit-[0-9a-f]{12}").fullmatch, os.listdir(folder)
            ):
                self.drafts[folder].setdefault(name[:-12], []).append(os.path.join(folder, name))
        for path in self.drafts[folder].pop(prefix, ()):
            with contextlib.suppress(OSError):
                with open(path, "rb") as draft:
                    is_abandoned = _try_to_hold(draft.fileno())
                if is_abandoned:
                    os.unlink(path)

    def sync(self) -> None:
        for folder in self.drafts if sys.platform != "win32" else ():
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
