"""Local drafts that become objects in a bucket, each all at once or not at all."""

import os
from collections.abc import Sequence
from contextlib import suppress

from pipekit.core.errors import PipelineError
from pipekit.core.locations import S3, bucket_and_key
from pipekit.transport.atomic import AtomicFile
from pipekit.transport.buckets import has_objects, list_objects, upload
from pipekit.transport.listing import size_of


def check_target(path: str, *, append: bool) -> None:
    """Refuse to append to an object, and a path that names none."""
    if append:
        raise PipelineError(
            'an object in a bucket cannot be appended to\nleave out mode="append", and write '
            "a new object each time, as with by= or a date in the path"
        )
    _, key = bucket_and_key(path)
    if not key or key.endswith("/"):
        raise PipelineError(f"{path} is a folder\nadd a file name")
    if "?versionId=" in key:  # s3fs would cut the key there
        raise PipelineError("a version of an object cannot be written\nleave out ?versionId=")


class Uploads:
    """The folder of a run's drafts, and what the run knows of the objects that they replace."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._checked_buckets: set[str] = set()
        self._old_sizes: dict[str, int] = {}

    def check_bucket(self, path: str) -> None:
        """Fail now, and not at the commit, if the bucket is missing or refuses the login."""
        bucket, _ = bucket_and_key(path)
        if bucket not in self._checked_buckets:
            has_objects(path)  # only its errors matter
            self._checked_buckets.add(bucket)

    def look_up(self, paths: Sequence[str]) -> None:
        """Learn the sizes of many objects in one bucket from one listing."""
        start = os.path.commonprefix(list(paths))  # noqa: RUF071 - a listing takes any start
        if not start.startswith(S3):
            return
        recursive = any("/" in path.removeprefix(start) for path in paths)
        found = {info.path: info.size for info in list_objects(start, recursive=recursive)}
        self._old_sizes |= {path: found.get(path, 0) for path in paths}

    def old_size(self, path: str) -> int:
        """Return the size that an object had before the run, or 0 if there was none."""
        if path not in self._old_sizes:
            self._old_sizes[path] = size_of(path)
        return self._old_sizes[path]


class AtomicObject(AtomicFile):
    """Writes to a local draft, and uploads the whole of it on commit."""

    may_fail_to_commit = True

    def __init__(self, path: str, uploads: Uploads, *, append: bool = False) -> None:
        check_target(path, append=append)
        uploads.check_bucket(path)
        # `AtomicFile.__init__` is not called, as it would start a draft beside a local file.
        self.path = path
        self.append = False
        self.new_folders = []
        self.draft = os.path.join(uploads.folder, os.urandom(8).hex())
        self.file = open(self.draft, "xb+")  # noqa: SIM115 - closed by `close`

    def prepare(self) -> None:
        """Finish the draft. It needs no sync, as only the upload makes it last."""
        self.file.flush()

    def commit(self, *, syncs: bool = True) -> None:
        """Upload the draft, and delete it."""
        if self.draft is None:
            return
        self.file.close()
        upload(self.draft, self.path)
        with suppress(OSError):
            os.unlink(self.draft)
        self.draft = None
