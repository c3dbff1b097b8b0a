"""Reading a file from a URL as a stream of bytes, which never ends before the file does."""

import hashlib
import io
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import urllib3

from pipekit.core.errors import DataError
from pipekit.transport.http.client import Caller, Client, RequestError, is_html

TIMEOUT, RETRIES = 30, 5


def _is_markup(response: Any, data: bytes) -> bool:
    start = data[:1_000].decode("utf-8-sig", "replace").lstrip()
    return start.startswith("<?xml") or is_html(response, start)


class Download(io.RawIOBase):
    """A reply that breaks off is asked for again, and must start with the bytes that have come.

    One that states no length and no end is read twice, as nothing else shows that it was whole.
    """

    def __init__(self, context: Caller, url: str, *, takes_html: bool) -> None:
        self.client = Client(url, {"Accept": "*/*"}, TIMEOUT, RETRIES, context)
        self.client.has_settings = False
        self.url, self.takes_html, self.name = url, takes_html, self.client.shown(url)
        self.digest, self.count, self.size = hashlib.sha256(), 0, 0
        self.unsure_end: int | None = None
        self.path = urlsplit(url).path
        self.response: Any = None
        self.rest = memoryview(b"")
        self.chunks = self._chunks()

    def is_gzip_encoded(self) -> bool:
        """Tell whether the server declares gzip data. The first call starts the reply."""
        if self.response is None:
            self.rest = memoryview(next(self.chunks, b""))
        return self.response.headers.get("Content-Encoding") in ("gzip", "x-gzip")

    def _chunks(self) -> Iterator[bytes]:
        attempts = self.client.attempts()
        while True:
            try:
                with self.client.opened(self.url) as self.response:
                    yield from self._new_chunks(self.response)
                is_framed = self.response.chunked or "Content-Length" in self.response.headers
                if is_framed or self.unsure_end == self.count:
                    return
                if self.unsure_end is not None:
                    raise RequestError(f"{self.name} breaks off, and states no length")
                self.unsure_end = self.count
            except urllib3.exceptions.HTTPError as error:
                attempts(self.client.unreachable(self.url, error))
            except RequestError as error:
                self.unsure_end = self.unsure_end and self.count
                attempts(error)

    def _new_chunks(self, response: Any) -> Iterator[bytes]:
        if response.status not in (200, 203):
            raise DataError(
                f"{self.name} answered {response.status}, and sent no whole file\nrun again later"
            )
        self.size, digest, left = response.length_remaining or 0, hashlib.sha256(), self.count
        while left and (chunk := response.read(min(left, 2**16), decode_content=False)):
            digest.update(chunk)
            left -= len(chunk)
        if left and not self.size:
            raise RequestError(f"{self.name} breaks off, and states no length")
        if digest.digest() != self.digest.digest():
            raise DataError(
                f"{self.name} was asked for again, and has changed meanwhile\n"
                "run again, or download it first"
            )
        while chunk := response.read1(2**18, decode_content=False):
            if not (self.count or self.takes_html) and _is_markup(response, chunk):
                raise DataError(
                    f"{self.name} answered with an HTML page, or with XML\n"
                    "check the URL, and that it needs no login"
                )
            self.digest.update(chunk)
            self.count += len(chunk)
            yield chunk
        if response.length_remaining:
            raise RequestError(f"{self.name} broke off after {self.count:,} bytes")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self.rest or memoryview(next(self.chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self.rest = rest[:size], rest[size:]
        return size

    def tell(self) -> int:
        return self.count

    def close(self) -> None:
        if response := getattr(self, "response", None):
            response.close()
            self.client.close()
        super().close()
