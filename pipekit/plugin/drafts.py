"""Files that a run writes as drafts, and commits with everything else."""

from contextlib import ExitStack

from pipekit.core.locations import in_bucket
from pipekit.runtime.context import Context
from pipekit.transport.atomic import AtomicFile, Folders
from pipekit.transport.listing import size_of
from pipekit.transport.uploads import AtomicObject, Uploads


def folders_of(context: Context) -> Folders:
    """Return the folders of the run's drafts. Each is listed once, however many files it gets."""
    return context.shared(Folders, Folders)


def uploads_of(context: Context) -> Uploads:
    """Return the run's drafts of objects, whose folder lasts as long as the run."""

    def start() -> Uploads:
        from pipekit.transport.scratch import scratch_folder

        exits = ExitStack()
        context.on_exit(exits.close)
        return Uploads(exits.enter_context(scratch_folder()))

    return context.shared(Uploads, start)


def holds_data(context: Context, path: str) -> bool:
    """Tell whether a file or an object that the run will write has any bytes now."""
    if in_bucket(path):
        return uploads_of(context).old_size(path) > 0
    return size_of(path) > 0


def start_draft(context: Context, path: str, *, append: bool = False) -> AtomicFile:
    """Open a hidden draft that replaces a file when the run commits, and vanishes if it fails.

    Write bytes to its `file`. With `append`, it starts as a copy of the old file.
    The draft of an s3:// object is local, and is uploaded at the commit.
    """
    if in_bucket(path):
        return context.join(AtomicObject(path, uploads_of(context), append=append))
    return context.join(AtomicFile(path, append=append, folders=folders_of(context)))
