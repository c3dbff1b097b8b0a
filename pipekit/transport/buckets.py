"""Listing, reading and uploading the objects of an S3 bucket, through s3fs."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from pipekit.core.errors import DataError
from pipekit.core.extras import optional
from pipekit.core.locations import S3, bucket_and_key

SMALL_OBJECT = 2**20
"""An object of up to this size is fetched in one request, however it is read."""
_PART_BYTES = 16 * 2**20
_PARTS_AT_ONCE = 4
_MOST_PARTS = 10_000

_LOGIN = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_ENDPOINT = "check the network, and AWS_ENDPOINT_URL if the store is not Amazon's"
_DENIED = "access is denied", "check the credentials, and what they may do in this bucket"
_CHANGED = "it has changed or is gone since the run found it", "run again"
_FAILURES = {
    "NoSuchBucket": ("there is no such bucket", "check its name, and AWS_ENDPOINT_URL"),
    "NoCredentialsError": ("no credentials were found", _LOGIN),
    "PartialCredentialsError": ("the credentials are incomplete", _LOGIN),
    "ProfileNotFound": ("there is no such AWS profile", _LOGIN),
    "InvalidAccessKeyId": ("the store does not know the access key", _LOGIN),
    "SignatureDoesNotMatch": ("the secret key is wrong", _LOGIN),
    "ExpiredToken": ("the credentials have expired", "log in again"),
    "AccessDenied": _DENIED,
    "403": _DENIED,
    "EndpointConnectionError": ("the store cannot be reached", _ENDPOINT),
    "ConnectTimeoutError": ("the store cannot be reached", _ENDPOINT),
    "FileExpired": _CHANGED,
    "FileNotFoundError": _CHANGED,
    "NoSuchKey": _CHANGED,
    "PreconditionFailed": _CHANGED,
}
"""The cause and the fix, by the store's code for an error or the name of the client's."""


class FileInfo(NamedTuple):
    """What a listing tells of a file or an object. `modified` is in nanoseconds since 1970."""

    path: str
    size: int
    modified: int
    etag: str | None = None
    """It changes with an object's content. A local file has none."""


def _code_of(error: BaseException) -> str:
    response = getattr(error.__cause__ or error, "response", None)
    if isinstance(response, dict):
        return str(response.get("Error", {}).get("Code"))
    return type(error).__name__


def _error(path: str, code: str) -> DataError:
    cause, fix = _FAILURES.get(code, (f"the request failed with {code}", _ENDPOINT))
    return DataError(f"{path}: {cause}\n{fix}")


@contextmanager
def _explained(path: str) -> Iterator[None]:
    """Word the client's errors anew, as its own words may quote a key or a signed header."""
    try:
        yield
    except Exception as error:
        raise _error(path, _code_of(error)) from None


def _store(path: str) -> Any:
    """Return the client. fsspec keeps one for each thread, and it keeps no listing."""
    s3fs = optional("s3fs", "s3")
    with _explained(path):
        return s3fs.S3FileSystem(use_listings_cache=False)


def _info(path: str, size: int, reply: dict[str, Any]) -> FileInfo:
    seconds = int(reply["LastModified"].timestamp())  # only a listing may give a fraction
    return FileInfo(path, size, seconds * 10**9, reply["ETag"].strip('"'))


def object_info(path: str) -> FileInfo | None:
    """Describe an object, or return None if there is none."""
    bucket, key = bucket_and_key(path)
    if not key or key.endswith("/"):
        return None
    store = _store(path)
    with _explained(path):
        try:
            reply = store.call_s3("head_object", Bucket=bucket, Key=key)
        except FileNotFoundError:
            return None
    return _info(path, reply["ContentLength"], reply)


def _pages(start: str, **options: Any) -> Iterator[dict[str, Any]]:
    """Ask for a listing page by page. fsspec's `glob` takes a refusal for an empty folder."""
    bucket, prefix = bucket_and_key(start)
    store = _store(start)
    while True:
        with _explained(start):
            page = store.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **options)
        yield page
        if not page.get("IsTruncated"):
            return
        options["ContinuationToken"] = page["NextContinuationToken"]


def list_objects(start: str, *, recursive: bool) -> Iterator[FileInfo]:
    """Yield the objects whose paths begin with `start`. A missing bucket is an error."""
    bucket, _ = bucket_and_key(start)
    options = {} if recursive else {"Delimiter": "/"}
    for page in _pages(start, **options):
        for entry in page.get("Contents", ()):
            if not entry["Key"].endswith("/"):  # a console makes those, to show a folder
                yield _info(f"{S3}{bucket}/{entry['Key']}", entry["Size"], entry)


def has_objects(start: str) -> bool:
    """Tell whether any object's path begins with `start`. A missing bucket is an error."""
    return bool(next(_pages(start, MaxKeys=1)).get("Contents"))


def _content(info: FileInfo) -> bytes | None:
    """Fetch an object in one request, where `open` takes two. Return None if it breaks off."""
    bucket, key = bucket_and_key(info.path)
    store = _store(info.path)
    from_loop = optional("fsspec.asyn", "s3").sync
    with _explained(info.path):
        reply = store.call_s3("get_object", Bucket=bucket, Key=key)
    try:
        _check_version(info, reply)
        with suppress(Exception):  # `open` tries again, and explains a failure
            return bytes(from_loop(store.loop, reply["Body"].read))
        return None
    finally:
        store.loop.call_soon_threadsafe(reply["Body"].close)


def _opened(info: FileInfo) -> Any:
    store = _store(info.path)
    with _explained(info.path):
        file = store.open(info.path, "rb", cache_type="none")
    _check_version(info, file.details)
    return file


def _check_version(info: FileInfo, reply: dict[str, Any]) -> None:
    if reply.get("ETag", "").strip('"') != info.etag:
        raise _error(info.path, "FileExpired")


class ObjectReader(io.RawIOBase):
    """One version of an object. Each read of a large one is a request, which checks that."""

    def __init__(self, info: FileInfo) -> None:
        self.path = info.path
        data = _content(info) if info.size <= SMALL_OBJECT else None
        self.file = _opened(info) if data is None else io.BytesIO(data)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return int(self.file.seek(offset, whence))
        except ValueError as error:  # zipfile expects what a local file raises
            raise OSError(str(error)) from None

    def tell(self) -> int:
        return int(self.file.tell())

    def read(self, size: int = -1) -> bytes:
        with _explained(self.path):
            return bytes(self.file.read(size))

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def upload(file: str, path: str) -> None:
    """Copy a local file to an object, which changes all at once or not at all."""
    store = _store(path)
    part_bytes = max(_PART_BYTES, os.path.getsize(file) // _MOST_PARTS + 1)
    with _explained(path):
        store.put_file(file, path, chunksize=part_bytes, max_concurrency=_PARTS_AT_ONCE)
