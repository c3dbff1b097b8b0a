"""Sending one HTTP request and getting its reply, through redirects and retries."""

import copy
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, Self, TypeVar
from urllib.parse import urlsplit

import urllib3
from urllib3 import BaseHTTPResponse

from pipekit.core.credentials import secrets_in, url_parts
from pipekit.core.errors import DataError, shorten
from pipekit.core.masking import masked, starred
from pipekit.transport.backoff import backoff
from pipekit.transport.http.pools import Pools
from pipekit.transport.http.rate_limits import is_rate_limit, requested_wait
from pipekit.transport.http.urls import login_of, origin_of, resolve_header_link, without_login
from pipekit.values.json_text import JsonError, decode_json

MAX_REPLY = 256 * 2**20
"""The most bytes that a reply may have after decompression."""
MAX_WAIT = 3_700
"""The most seconds to wait for a server. Many rate limits are counted by the hour."""
MAX_REDIRECTS = 10

_LONGEST_SILENT_WAIT = 10
_TIMEOUTS_FOR_A_BODY = 20
_CHUNK_BYTES = 2**16
_EXAMINED_LENGTH = 20_000
"""How much of the start of a body is looked at for an error message."""

_DEFAULT_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
    "User-Agent": "pipekit",
}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+")
_HEADER_WITHOUT_CREDENTIALS = re.compile(r"(?i)accept(-.+)?|content-type|user-agent")
_SIGNATURE_PARAMETER = re.compile(r"(?i)[?&](?:[\w-]*signature|sig)=")
_VARIABLE = re.compile(r'env\(".*"\)')
_URLLIB3_OBJECT = re.compile(r"\w+\(host=.*?\): |<urllib3.*?>: ")

T = TypeVar("T")


class Header(NamedTuple):
    name: str
    value: str


class Request(NamedTuple):
    """A GET, or a POST if it has a body."""

    url: str
    cursor_header: Header | None = None
    """The header that says where a page starts, for an API that takes its cursor in one."""
    body: str | None = None
    """The JSON text to send."""
    has_effects: bool = False
    """It does more than read, so its reply may be empty."""
    is_repeatable: bool = True
    """It may be sent again even if the server may have acted on it."""


class Reply(NamedTuple):
    """A successful response, with its body decoded from JSON."""

    url: str
    """The URL that answered, after any redirects."""
    headers: Mapping[str, str]
    body: Any
    status: int = 200
    request_body: str | None = None


class RequestError(DataError):
    """One attempt at a request has failed. The attributes decide whether another is made."""

    status: int | None = None
    wait: float | None = None
    """How many seconds the server asks us to stay away."""
    is_transient = True
    is_rate_limit = False
    may_have_acted = True
    """Nothing shows that the server has left the request undone."""


class MovedPost(DataError):
    """A POST was answered with a 301 or a 302."""


class Outage(DataError, ConnectionError):
    """The server cannot be used, whatever is asked of it."""


class Caller(Protocol):
    """What a client needs of the run that uses it. A `Context` has these methods."""

    def hide(self, text: str) -> str: ...
    def notice(self, text: str) -> None: ...
    def sleep(self, seconds: float) -> None: ...


class Client:
    """Sends requests for one stage, and keeps secrets out of their errors.

    The user's headers go only to the origin of `url`. With `has_settings`, the stage takes
    `retries=`, `token=` and `headers=`, so an error may advise them.
    """

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        timeout: float,
        retries: int,
        context: Caller,
        *,
        has_settings: bool = True,
    ) -> None:
        self.context = context
        self.origin = origin_of(url)
        self.timeout = timeout
        self.retries = retries
        self.has_settings = has_settings
        self._pools = Pools()

        self._variable: str | None = None
        """The `env("NAME")` that gave the whole URL. Any part of such a URL may be a secret."""
        secret_parts = []
        hidden_url = context.hide(url)
        if _VARIABLE.fullmatch(hidden_url):
            self._variable = hidden_url
            secret_parts = [part for part in url_parts(url) if len(part) > 2]
        self._url_masks = starred(secret_parts)

        self._headers = urllib3.HTTPHeaderDict(_DEFAULT_HEADERS)
        login = urllib3.make_headers(basic_auth=login_of(url), basic_auth_encoding="utf-8")
        self._headers.update(login)
        self._set_headers(headers)

    def with_headers(self, headers: Mapping[str, str]) -> Self:
        """Return a client that sends these headers too, over the same connections."""
        if not headers:
            return self
        client = copy.copy(self)
        client._headers = self._headers.copy()
        client._set_headers(headers)
        return client

    def _set_headers(self, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            text = str(value)
            _check_header(name, text)
            self._headers[name] = text

    def withholds_credentials(self, url: str) -> bool:
        """Tell whether the user gave credentials that an unsigned URL does not get."""
        if origin_of(url) == self.origin or _SIGNATURE_PARAMETER.search(url):
            return False
        return not all(_HEADER_WITHOUT_CREDENTIALS.fullmatch(name) for name in self._headers)

    def close(self) -> None:
        """Close the connections."""
        self._pools.close()

    # Sending

    def send(self, request: Request, read: Callable[[Reply], T]) -> T:
        """Send a GET or a POST, with retries, and return what `read` makes of the reply.

        `read` can ask for a retry too, by raising a `RequestError`.
        """
        headers = self._headers_for(request)
        attempts = Attempts(self)
        while True:
            try:
                return read(self._send_once(request, headers))
            except urllib3.exceptions.HTTPError as error:
                failure = self.connection_error(request.url, error)
            except RequestError as error:
                failure = error
            if failure.may_have_acted and not request.is_repeatable:
                raise _not_sent_again(failure)
            attempts.wait_or_raise(failure)

    def _headers_for(self, request: Request) -> Mapping[str, str]:
        if request.cursor_header is None:
            return self._headers
        name, cursor = request.cursor_header
        if not (cursor.isascii() and cursor.isprintable()):
            raise DataError(f'the cursor cannot be sent in the header {name}\nsend it as a "param"')
        headers = self._headers.copy()
        headers[name] = cursor
        return headers

    def _send_once(self, request: Request, headers: Mapping[str, str]) -> Reply:
        with self.open(request.url, headers, request.body) as response:
            data = self._read_body(response)
            if request.has_effects and not data.strip():
                data = bytearray(b"null")
            body = self._decode_body(response, data)
        return Reply(response.url or "", response.headers, body, response.status, request.body)

    @contextmanager
    def open(
        self, url: str, headers: Mapping[str, str] | None = None, body: str | None = None
    ) -> Iterator[BaseHTTPResponse]:
        """Make one attempt, and give the unread response at the end of any redirects.

        An error status raises a `RequestError`.
        """
        has_acted = False
        for _ in range(MAX_REDIRECTS + 1):
            try:
                response = self._start_request(url, headers or self._headers, body)
            except urllib3.exceptions.HTTPError as error:
                failure = self.connection_error(url, error)
                failure.may_have_acted = has_acted or not _failed_to_connect(error)
                raise failure from None
            with response:  # once it is read to its end, its connection is back in the pool
                response.url = url
                if response.status < 300:
                    yield response
                    return
                data = self._read_body(response)
            location = response.get_redirect_location()
            if not location:
                failure = self._status_error(url, response, data)
                failure.may_have_acted = has_acted or response.status not in (429, 503)
                raise failure
            target = resolve_header_link(url, location)
            if body is not None and response.status in (301, 302):
                raise self._moved_post_error(url, response.status, target)
            if response.status == 303:  # the work is done, and a GET fetches its result
                has_acted = True
                body = None
            url = target
        raise DataError(
            f"{self.safe_name(url)} redirects more than {MAX_REDIRECTS} times\ncheck the URL"
        )

    def _start_request(
        self, url: str, headers: Mapping[str, str], body: str | None
    ) -> BaseHTTPResponse:
        if origin_of(url) != self.origin:
            if body is not None:
                raise DataError(
                    f"the POST leads on to {self.safe_name(url)}, which may not be meant to "
                    "get its body\ncheck the URL"
                )
            headers = {**_DEFAULT_HEADERS, "Accept": headers["Accept"]}
        method = "GET"
        data = None
        if body is not None:
            method = "POST"
            data = body.encode()
            if "Content-Type" not in headers:
                headers = dict(headers.items())
                headers["Content-Type"] = "application/json"
        return self._pools.for_url(url).urlopen(
            method,
            without_login(url),
            headers=headers,
            body=data,
            timeout=self.timeout,
            retries=False,
            redirect=False,
            preload_content=False,
        )

    def _read_body(self, response: BaseHTTPResponse) -> bytearray:
        url = response.url or ""
        data = bytearray()
        deadline = time.monotonic() + _TIMEOUTS_FOR_A_BODY * self.timeout
        while chunk := response.read1(_CHUNK_BYTES, decode_content=True):
            data += chunk
            if len(data) > MAX_REPLY:
                raise DataError(
                    f"{self.safe_name(url)} sends more than the limit of {MAX_REPLY >> 20} MiB\n"
                    "ask for smaller pages, with params="
                )
            if response.length_remaining == 0 and "Content-Encoding" not in response.headers:
                break  # this saves one more read, which would only find the end
            if time.monotonic() > deadline:
                raise RequestError(
                    f"{self.safe_name(url)} took more than {_TIMEOUTS_FOR_A_BODY} times timeout= "
                    "to reply"
                )
        return data

    def _decode_body(self, response: BaseHTTPResponse, data: bytearray) -> Any:
        url = response.url or ""
        start = _start_of(data)
        if is_html(response, start):
            raise DataError(
                f"{self.safe_name(url)} answered with an HTML page, not JSON\n"
                "check the URL, and that it needs no login"
            )
        if response.status == 204:
            return None
        try:
            return decode_json(data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            cause = "the reply is not UTF-8 text"
        except JsonError as error:
            # The error goes on to quote a fragment, which may hold part of a secret.
            problem, _, _ = str(error).partition(", at ")
            cause = f"{problem}, in {self.excerpt(start)}"
        raise DataError(f"{self.safe_name(url)}: {cause}")

    # Wording errors

    def safe_name(self, url: str) -> str:
        """Return what a message calls a URL, without the parts that may hold a secret."""
        bare_url = without_login(url)
        if self._variable:
            return f"{self._variable} at {urlsplit(bare_url).netloc}"
        without_query, _, _ = bare_url.partition("?")
        return shorten(self.context.hide(without_query), 200)

    def excerpt(self, text: str) -> str:
        """Return the start of what a server said, with its secrets hidden."""
        hidden = self.context.hide(text[:_EXAMINED_LENGTH])
        hidden = masked(hidden, self._url_masks)
        return shorten(hidden, 220)  # last, as half of a secret would not be recognised

    def connection_error(self, url: str, error: urllib3.exceptions.HTTPError) -> RequestError:
        """Return the error for a failed connection.

        For an untrusted certificate, raise an `Outage` instead, as no retry would help.
        """
        name = self.safe_name(url)
        cause = self.excerpt(_URLLIB3_OBJECT.sub("", str(error)))
        if any(isinstance(inner, ssl.SSLCertVerificationError) for inner in error.args):
            hint = "SSL_CERT_FILE names the certificates to trust"
            raise Outage(f"{name}: {cause}\n{hint}") from None
        return RequestError(f"{name} could not be read: {cause}")

    def _status_error(self, url: str, response: BaseHTTPResponse, data: bytearray) -> RequestError:
        status = response.status
        headers = response.headers
        body = _start_of(data) or "no more"
        if is_html(response, body):
            body = "an HTML page"
        is_limited = is_rate_limit(status, headers, body)
        is_transient = is_limited or status == 408 or status >= 500

        answer = self.excerpt(f"{response.reason}: {body}")
        message = f"{self.safe_name(url)} answered {status} {answer}"
        if status in (401, 403) and not is_transient:
            message += f"\n{self._credentials_hint(url)}"

        error = RequestError(message)
        error.status = status
        error.is_transient = is_transient
        error.is_rate_limit = is_limited
        if is_limited or status == 403 or (is_transient and "Retry-After" in headers):
            error.wait = requested_wait(headers)
        return error

    def _credentials_hint(self, url: str) -> str:
        if self.withholds_credentials(url):
            return "credentials go only to the origin of your URL, and this is another"
        if self.has_settings:
            return "give credentials with token= or headers="
        return "give credentials in the URL"

    def _moved_post_error(self, url: str, status: int, target: str) -> MovedPost:
        """Return the error for a redirect that does not say whether the POST is still to be sent.

        Another POST could do its work twice, and a GET would lose the query in the body.
        """
        safe_target = masked(without_login(target), starred(secrets_in(target)))
        return MovedPost(
            f"{self.safe_name(url)} answered the POST with {status}, "
            f"and points to {self.excerpt(safe_target)}\n"
            "if the API has moved, write that URL; if the results are there, leave out json= too"
        )


class Attempts:
    """Counts the failed attempts at one request, and decides whether to make another."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.failures = 0
        self.has_retried_refusal = False

    def wait_or_raise(self, failure: RequestError) -> None:
        """Wait until the next attempt is due, or raise if there is to be none."""
        self.failures += 1
        if not failure.is_transient:
            if not self._may_retry_refusal(failure):
                raise failure from None
            self.has_retried_refusal = True
        if failure.wait is not None and failure.wait > MAX_WAIT:
            raise Outage(
                f"{failure}\nit asks for a wait of {failure.wait:.0f} s; run again later"
            ) from None
        if self.failures > self.client.retries:
            message = f"{failure}\ngave up after {self.failures} attempts"
            if self.client.has_settings:
                message += "; retries= sets how many"
            raise Outage(message) from None

        seconds = self._seconds_to_wait(failure)
        if seconds > _LONGEST_SILENT_WAIT:
            cause = str(failure).splitlines()[0]
            self.client.context.notice(f"waiting {seconds:.0f} s, as {cause}")
        self.client.context.sleep(seconds)

    def _may_retry_refusal(self, failure: RequestError) -> bool:
        """Tell whether to retry a 403 that names a time. It may be a bad key, so once is enough."""
        if self.has_retried_refusal or self.failures > self.client.retries:
            return False
        return failure.wait is not None and failure.wait <= MAX_WAIT

    def _seconds_to_wait(self, failure: RequestError) -> float:
        if failure.is_rate_limit and failure.wait is None:
            return backoff(self.failures, 2, 32)  # five of these outlast a limit by the minute
        return max(backoff(self.failures, 0.25, 30), failure.wait or 0)


def bearer(token: str | None) -> dict[str, str]:
    """Return the header that sends a bearer token, if there is one."""
    if not token:
        return {}
    return {"Authorization": f"Bearer {token.strip()}"}


def is_html(response: BaseHTTPResponse, start: str) -> bool:
    """Tell whether a response whose text begins with `start` is a web page."""
    if not start.startswith("<"):
        return False
    content_type = response.headers.get("Content-Type", "")
    return "html" in content_type.lower() or "html" in start[:200].lower()


def _start_of(data: bytearray) -> str:
    return data[:_EXAMINED_LENGTH].decode(errors="replace").strip()


def _check_header(name: str, value: str) -> None:
    if not _HEADER_NAME.fullmatch(name) or not value.isprintable():
        raise DataError(
            f"the header {name!r} has a line break or another control character\n"
            "strip it from the value"
        )
    if any(ord(character) > 255 for character in value):
        raise DataError(
            f"the header {name!r} has a character outside Latin-1\n"
            "encode the value as the API asks, or send it in params="
        )


def _failed_to_connect(error: Exception) -> bool:
    """Tell whether a failure came before any byte of the request was sent."""
    if isinstance(error, urllib3.exceptions.ProxyError):
        error = error.original_error
    # A refused connection raises a subclass of this.
    return isinstance(error, urllib3.exceptions.ConnectTimeoutError)


def _not_sent_again(failure: RequestError) -> RequestError:
    """Return the error of a POST that the server may have acted on."""
    if not failure.is_transient:
        return failure
    error = RequestError(
        f"{failure}\nthe server may have acted on the POST, so it was not sent again; "
        "if sending it twice does no harm, give retries="
    )
    if not failure.is_rate_limit:  # its status may be 403, which would pass for a bad key
        error.status = failure.status
    return error
