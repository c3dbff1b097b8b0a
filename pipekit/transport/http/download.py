"""Reading a file from a URL as a stream of bytes, which never ends before the file does."""

import hashlib
import io
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import urllib3
from urllib3 import BaseHTTPResponse

from pipekit.core.errors import DataError
from pipekit.transport.http.client import Attempts, Caller, Client, RequestError, is_html

TIMEOUT = 30
RETRIES = 5

_CHUNK_BYTES = 2**18


class Download(io.RawIOBase):
    """The bytes at a URL, as the server sends them.

    A reply that breaks off is asked for again, and must start with the bytes that have come.
    A reply that marks neither its length nor its end is read twice, as nothing else shows that it
    was whole.
    """

    def __init__(self, context: Caller, url: str, *, takes_html: bool) -> None:
        self.response: Any = None  # first, as `close` is called even if the URL is refused
        self.client = Client(url, {"Accept": "*/*"}, TIMEOUT, RETRIES, context, has_settings=False)
        self.url = url
        self.path = urlsplit(url).path
        self.name = self.client.safe_name(url)
        self.takes_html = takes_html
        self.size = 0
        """The length that the server states, or 0."""
        self._received = 0
        self._digest = hashlib.sha256()
        """The hash of the bytes that were received."""
        self._unread = memoryview(b"")
        self._chunks = self._chunks_with_retries()

    def is_gzip_encoded(self) -> bool:
        """Tell whether the server declares gzip data. The first call sends the request."""
        if self.response is None:
            self._unread = memoryview(next(self._chunks, b""))
        return self.response.headers.get("Content-Encoding") in ("gzip", "x-gzip")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size

    def tell(self) -> int:
        return self._received

    def close(self) -> None:
        if self.response is not None:
            self.response.close()
            self.client.close()
        super().close()

    def _chunks_with_retries(self) -> Iterator[bytes]:
        attempts = Attempts(self.client)
        unconfirmed_length: int | None = None  # where an earlier reply with no marked end stopped
        while True:
            try:
                with self.client.open(self.url) as self.response:
                    yield from self._new_chunks(self.response)
                if _marks_its_end(self.response) or unconfirmed_length == self._received:
                    return
                if unconfirmed_length is not None:
                    raise self._unknown_length_error()
                unconfirmed_length = self._received
            except urllib3.exceptions.HTTPError as error:
                attempts.wait_or_raise(self.client.connection_error(self.url, error))
            except RequestError as error:
                if unconfirmed_length:
                    unconfirmed_length = self._received
                attempts.wait_or_raise(error)

    def _new_chunks(self, response: BaseHTTPResponse) -> Iterator[bytes]:
        """Yield the bytes of a response that no earlier response has brought."""
        if response.status not in (200, 203):
            raise DataError(
                f"{self.name} answered {response.status}, and sent no whole file\nrun again later"
            )
        self.size = response.length_remaining or 0
        self._skip_received(response)
        while chunk := response.read1(_CHUNK_BYTES, decode_content=False):
            if self._received == 0 and not self.takes_html and _is_markup(response, chunk):
                raise DataError(
                    f"{self.name} answered with an HTML page, or with XML\n"
                    "check the URL, and that it needs no login"
                )
            self._digest.update(chunk)
            self._received += len(chunk)
            yield chunk
        if response.length_remaining:
            raise RequestError(f"{self.name} broke off after {self._received:,} bytes")

    def _skip_received(self, response: BaseHTTPResponse) -> None:
        """Read past the bytes that have come already, and check that they are the same."""
        digest = hashlib.sha256()
        left = self._received
        while left:
            chunk = response.read(min(left, _CHUNK_BYTES), decode_content=False)
            if not chunk:
                break
            digest.update(chunk)
            left -= len(chunk)
        if left and not self.size:
            raise self._unknown_length_error()
        if digest.digest() != self._digest.digest():
            raise DataError(
                f"{self.name} was asked for again, and has changed meanwhile\n"
                "run again, or download it first"
            )

    def _unknown_length_error(self) -> RequestError:
        return RequestError(f"{self.name} breaks off, and states no length")


def _marks_its_end(response: BaseHTTPResponse) -> bool:
    return response.chunked or "Content-Length" in response.headers


def _is_markup(response: BaseHTTPResponse, data: bytes) -> bool:
    start = data[:1_000].decode("utf-8-sig", "replace").lstrip()
    return start.startswith("<?xml") or is_html(response, start)
