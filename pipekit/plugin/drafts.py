"""Files that a run writes as drafts, and commits with everything else."""

from pipekit.runtime.context import Context
from pipekit.transport.atomic import AtomicFile, Folders


def folders_of(context: Context) -> Folders:
    """Return the folders of the run's drafts. Each is listed once, however many files it gets."""
    return context.shared(Folders, Folders)


def start_draft(context: Context, path: str, *, append: bool = False) -> AtomicFile:
    """Open a hidden draft that replaces a file when the run commits, and vanishes if it fails.

    Write bytes to its `file`. With `append`, it starts as a copy of the old file.
    """
    return context.join(AtomicFile(path, append=append, folders=folders_of(context)))
