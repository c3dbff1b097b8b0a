"""The lock that keeps a state to one run."""

import sys

import pytest
from filelock import FileLock, Timeout

from pipekit import PipekitError
from pipekit.runtime.state import FileState


def test_the_state_is_held_by_the_same_lock_as_filelock_takes():
    state = FileState("state.json", only_reads=False)
    with pytest.raises(Timeout):
        FileLock(".state.json.lock").acquire(blocking=False)
    state.close()
    FileState("state.json", only_reads=False).close()


def test_the_state_is_locked_whatever_the_platform_is_called(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    state = FileState("state.json", only_reads=False)
    with pytest.raises(PipekitError, match="another run is using"):
        FileState("state.json", only_reads=False)
    state.close()
