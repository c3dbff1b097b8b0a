"""Temporary folders, which a later run removes if the run that made them was killed."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pipekit.transport.atomic import try_lock

_PREFIX = "pipekit-scratch-"


@contextmanager
def scratch_folder() -> Iterator[str]:
    """Give an empty, private folder that lasts as long as the block.

    It is made only once the lock beside it is held. So a folder with a free lock is abandoned.
    """
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as home,
        open(os.path.join(home, "lock"), "xb") as lock,
    ):
        try_lock(lock.fileno())
        _remove_abandoned(os.path.dirname(home), owner=os.stat(home).st_uid)
        folder = os.path.join(home, "files")
        os.mkdir(folder)
        yield folder


def _remove_abandoned(parent: str, owner: int) -> None:
    """Remove this user's scratch folders whose locks no process holds."""
    pattern = os.path.join(glob.escape(parent), f"{_PREFIX}*", "files")
    for folder in glob.glob(pattern):
        home = os.path.dirname(folder)
        with suppress(OSError):  # its run may end at any moment
            if os.lstat(home).st_uid == owner and _is_unlocked(os.path.join(home, "lock")):
                shutil.rmtree(home)


def _is_unlocked(path: str) -> bool:
    with open(path, "rb+") as lock:
        return try_lock(lock.fileno())
