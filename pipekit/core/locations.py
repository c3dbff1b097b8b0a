"""Telling local paths, URLs and the paths of S3 objects apart."""

import os
import re

from pipekit.core.errors import PipelineError

S3 = "s3://"
# One slash is enough, as `pathlib` turns `s3://b` into `s3:/b`. One letter is a Windows drive.
_SCHEME = re.compile(r"((?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+):/")


def is_url(path: str) -> bool:
    """Tell whether a path is an http:// or https:// URL."""
    return path[:8].lower().startswith(("http://", "https://"))


def in_bucket(path: str) -> bool:
    """Tell whether a path or a glob starts with s3://."""
    return path.startswith(S3)


def check_local(path: str | os.PathLike[str]) -> None:
    """Refuse a URL in place of a local path. Only its scheme is shown, as it may hold a login."""
    found = _SCHEME.match(os.fspath(path))
    if found is None:
        return
    scheme = found[1]
    if scheme.lower() in ("http", "https", "s3"):
        cause = f"this must be a local file, not an {scheme}:// URL"
    else:
        cause = f"the scheme {scheme}:// is not supported"
    raise PipelineError(f'{cause}\ngive a local path; if "{scheme}:" is a folder, put ./ before it')


def check_location(path: str) -> None:
    """Refuse a path that is neither local nor in a bucket."""
    if in_bucket(path):
        bucket_and_key(path)
    elif path[:4].lower() == "s3:/":
        raise PipelineError(
            "the path of an object starts with s3://\n"
            "write it in lower case, and as text: a Path drops one of the slashes"
        )
    else:
        check_local(path)


def bucket_and_key(path: str) -> tuple[str, str]:
    """Split the path of an S3 object into its bucket and its key.

    >>> bucket_and_key("s3://shop/inbox/a.csv")
    ('shop', 'inbox/a.csv')
    """
    bucket, _, key = path.removeprefix(S3).partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
        raise PipelineError(
            "s3:// must be followed by the plain name of a bucket\n"
            "write s3://bucket/key, and give any login in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY"
        )
    return bucket, key
