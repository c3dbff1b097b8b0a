"""Telling the path of a local file from a URL."""

import os
import re

from pipekit.core.errors import PipelineError

# One slash is enough, as `pathlib` turns `s3://b` into `s3:/b`. One letter is a Windows drive.
_SCHEME = re.compile(r"((?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+):/")


def check_local(path: str | os.PathLike[str]) -> None:
    """Refuse a URL in place of a local path. Only its scheme is shown, as it may hold a login."""
    found = _SCHEME.match(os.fspath(path))
    if found is None:
        return
    scheme = found[1]
    if scheme.lower() in ("http", "https"):
        cause = f"this must be a local file, not an {scheme}:// URL"
    else:
        cause = f"the scheme {scheme}:// is not supported"
    raise PipelineError(f'{cause}\ngive a local path; if "{scheme}:" is a folder, put ./ before it')
