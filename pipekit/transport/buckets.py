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
_DENIED = "access is denied\ncheck the credentials, and what they may do in this bucket"
_CHANGED = "it has changed or is gone since the run found it\nrun again"
_UNREACHABLE = f"the store cannot be reached\n{_ENDPOINT}"
_MESSAGES = {
    "NoSuchBucket": "there is no such bucket\ncheck its name, and AWS_ENDPOINT_URL",
    "NoCredentialsError": f"no credentials were found\n{_LOGIN}",
    "PartialCredentialsError": f"the credentials are incomplete\n{_LOGIN}",
    "ProfileNotFound": f"there is no such AWS profile\n{_LOGIN}",
    "InvalidAccessKeyId": f"the store does not know the access key\n{_LOGIN}",
    "SignatureDoesNotMatch": f"the secret key is wrong\n{_LOGIN}",
    "ExpiredToken": "the credentials have expired\nlog in again",
    "AccessDenied": _DENIED,
    "403": _DENIED,
    "EndpointConnectionError": _UNREACHABLE,
    "ConnectTimeoutError": _UNREACHABLE,
    "FileExpired": _CHANGED,
    "FileNotFoundError": _CHANGED,
    "NoSuchKey": _CHANGED,
    "PreconditionFailed": _CHANGED,
}
"""The cause and the fix for each error, by the store's code or the name of the client's class."""


class FileInfo(NamedTuple):
    """What a listing tells of a file or an object. `modified` is in nanoseconds since 1970."""

    path: str
    size: int
    modified: int
    etag: str | None = None
    """It changes with an object's content. A local file has none."""


def _code_of(error: BaseException) -> str:
    """Return the store's code for an error, or else the name of the error's class."""
    response = getattr(error.__cause__ or error, "response", None)
    if isinstance(response, dict):
        return str(response.get("Error", {}).get("Code"))
    return type(error).__name__


def _error(path: str, code: str) -> DataError:
    message = _MESSAGES.get(code, f"the request failed with {code}\n{_ENDPOINT}")
    return DataError(f"{path}: {message}")


@contextmanager
def _explained(path: str) -> Iterator[None]:
    """Replace the client's errors with ours, as its own may quote a key or a signed header."""
    try:
        yield
    except Exception as error:
        raise _error(path, _code_of(error)) from None


def _client(path: str) -> Any:
    """Return the client, of which fsspec keeps one for each thread. It caches no listing."""
    s3fs = optional("s3fs", "s3")
    with _explained(path):
        return s3fs.S3FileSystem(use_listings_cache=False)


def _file_info(path: str, size: int, reply: dict[str, Any]) -> FileInfo:
    seconds = int(reply["LastModified"].timestamp())  # only a listing may give a fraction
    return FileInfo(path, size, seconds * 10**9, reply["ETag"].strip('"'))


def object_info(path: str) -> FileInfo | None:
    """Describe an object, or return None if there is none."""
    bucket, key = bucket_and_key(path)
    if not key or key.endswith("/"):
        return None
    client = _client(path)
    with _explained(path):
        try:
            reply = client.call_s3("head_object", Bucket=bucket, Key=key)
        except FileNotFoundError:
            return None
    return _file_info(path, reply["ContentLength"], reply)


def _listing_pages(start: str, **options: Any) -> Iterator[dict[str, Any]]:
    """Yield the pages of a listing. fsspec's `glob` would take a refusal for an empty folder."""
    bucket, prefix = bucket_and_key(start)
    client = _client(start)
    while True:
        with _explained(start):
            page = client.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **options)
        yield page
        if not page.get("IsTruncated"):
            return
        options["ContinuationToken"] = page["NextContinuationToken"]


def list_objects(start: str, *, recursive: bool) -> Iterator[FileInfo]:
    """Yield the objects whose paths begin with `start`. A missing bucket is an error."""
    bucket, _ = bucket_and_key(start)
    options = {} if recursive else {"Delimiter": "/"}
    for page in _listing_pages(start, **options):
        for entry in page.get("Contents", ()):
            if not entry["Key"].endswith("/"):  # a console makes those, to show a folder
                yield _file_info(f"{S3}{bucket}/{entry['Key']}", entry["Size"], entry)


def has_objects(start: str) -> bool:
    """Tell whether any object's path begins with `start`. A missing bucket is an error."""
    return bool(next(_listing_pages(start, MaxKeys=1)).get("Contents"))


def _open_object(info: FileInfo) -> Any:
    if info.size <= SMALL_OBJECT:
        data = _fetch_whole(info)
        if data is not None:
            return io.BytesIO(data)
    return _open_in_ranges(info)


def _fetch_whole(info: FileInfo) -> bytes | None:
    """Fetch an object in one request, where `open` takes two. Return None if it breaks off."""
    bucket, key = bucket_and_key(info.path)
    client = _client(info.path)
    run_on_loop = optional("fsspec.asyn", "s3").sync
    with _explained(info.path):
        reply = client.call_s3("get_object", Bucket=bucket, Key=key)
    try:
        _check_version(info, reply)
        with suppress(Exception):  # `open` tries again, and explains a failure
            return bytes(run_on_loop(client.loop, reply["Body"].read))
        return None
    finally:
        client.loop.call_soon_threadsafe(reply["Body"].close)


def _open_in_ranges(info: FileInfo) -> Any:
    """Open an object as a file, of which each read is a request."""
    client = _client(info.path)
    with _explained(info.path):
        file = client.open(info.path, "rb", cache_type="none")
    _check_version(info, file.details)
    return file


def _check_version(info: FileInfo, reply: dict[str, Any]) -> None:
    """Refuse an object that is no longer the one that was listed."""
    if reply.get("ETag", "").strip('"') != info.etag:
        raise _error(info.path, "FileExpired")


class ObjectReader(io.RawIOBase):
    """Reads one version of an object. Each read of a large one checks that it has not changed."""

    def __init__(self, info: FileInfo) -> None:
        self.path = info.path
        self.file = _open_object(info)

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
    client = _client(path)
    part_bytes = max(_PART_BYTES, os.path.getsize(file) // _MOST_PARTS + 1)
    with _explained(path):
        client.put_file(file, path, chunksize=part_bytes, max_concurrency=_PARTS_AT_ONCE)
