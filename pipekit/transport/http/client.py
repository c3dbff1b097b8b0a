"""Getting one JSON reply: retries, redirects, proxies, limits, and whom credentials go to."""

import copy
import re
import ssl
import string
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, Self, TypeVar
from urllib.parse import quote, unquote, urljoin, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse

from pipekit.core.credentials import secrets_in, url_parts
from pipekit.core.errors import DataError, shorten
from pipekit.core.masking import masked, starred
from pipekit.transport.backoff import backoff
from pipekit.transport.http.rate_limits import is_rate_limit, requested_wait
from pipekit.values.json_text import JsonError, decode

MAX_REPLY = 256 * 2**20
MAX_WAIT = 3_700  # many limits are counted by the hour
MAX_REDIRECTS = 10
MOST_CONNECTIONS = 128
_COMMON = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "pipekit"}
_NO_CREDENTIAL = re.compile(r"(?i)accept(-.+)?|content-type|user-agent")
_SIGNED = re.compile(r"(?i)[?&](?:[\w-]*signature|sig)=")
_NOT_A_URL = (
    "the URL is not an http:// or https:// URL with a valid host and port\n"
    "in a password, write / as %2F, ? as %3F and # as %23"
)

T = TypeVar("T")


class Request(NamedTuple):
    url: str
    cursor_header: tuple[str, str] | None = None
    body: str | None = None
    """JSON, which makes it a POST."""
    has_effects: bool = False
    """It does more than read. So its reply may be empty."""
    is_repeatable: bool = True
    """It may be sent again even if the server may have acted on it."""


class Reply(NamedTuple):
    url: str
    headers: Mapping[str, str]
    body: Any
    status: int = 200
    sent: str | None = None


class RequestError(DataError):
    """A request failed. `wait` is how many seconds the server asks us to stay away."""

    status: int | None = None
    wait: float | None = None
    is_transient = True
    is_rate_limit = False
    may_have_acted = True
    """Nothing shows that the server has left the request undone."""


class MovedPost(DataError):
    """A POST was answered with a 301 or a 302."""


class Outage(DataError, ConnectionError):
    """The server cannot be used, whatever is asked of it."""


def bearer(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token.strip()}"} if token else {}


@lru_cache(maxsize=64)  # one request asks several times
def origin_of(url: str) -> tuple[str, str, int]:
    """Return a URL's scheme, host and port. No error quotes a URL that is not valid."""
    with suppress(ValueError):
        parts = urlsplit(url)
        urllib3.util.parse_url(_without_user(url))
        if parts.scheme in ("http", "https") and parts.hostname:
            port = parts.port or (443 if parts.scheme == "https" else 80)
            return parts.scheme, parts.hostname.encode("idna").decode(), port
    raise DataError(_NOT_A_URL)


@lru_cache(maxsize=64)
def _without_user(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()


def _login(url: str) -> str | None:
    """Return a URL's user and password, as Basic authentication wants them."""
    user, _, password = urlsplit(url).netloc.rpartition("@")[0].partition(":")
    return f"{unquote(user)}:{unquote(password)}" if user or password else None


def header_url(url: str, header_value: str) -> str:
    """Resolve a URL in a header. http.client has read the header's bytes as Latin-1."""
    with suppress(ValueError):
        return urljoin(url, quote(header_value, safe=string.punctuation, encoding="latin-1"))
    raise DataError("the server has sent a link that is not a valid URL")


def is_html(response: BaseHTTPResponse, start: str) -> bool:
    return (
        start.startswith("<")
        and "html" in f"{response.headers.get('Content-Type')}{start[:200]}".lower()
    )


def _has_not_connected(error: Exception) -> bool:
    """Tell a failure that came before any byte of the request was sent."""
    if isinstance(error, urllib3.exceptions.ProxyError):
        error = error.original_error
    return isinstance(error, urllib3.exceptions.ConnectTimeoutError)  # a refusal is one too


def _not_sent_again(failure: RequestError) -> RequestError:
    """Return the error of a POST that the server may have acted on."""
    if not failure.is_transient:
        return failure
    error = RequestError(
        f"{failure}\nthe server may have acted on the POST, so it was not sent again; "
        "if sending it twice does no harm, give retries="
    )
    error.status = None if failure.is_rate_limit else failure.status
    return error


class Caller(Protocol):
    """What a client needs of the run that uses it. A `Context` has it."""

    def hide(self, text: str) -> str: ...
    def notice(self, text: str) -> None: ...
    def sleep(self, seconds: float) -> None: ...


class Client:
    """The user's headers go only to the origin of the URL that the user gave."""

    has_settings = True
    """The stage takes `retries=`, `token=` and `headers=`, so an error may name them."""

    def __init__(
        self, url: str, headers: Mapping[str, str], timeout: float, retries: int, context: Caller
    ) -> None:
        self.context, self.origin = context, origin_of(url)
        self.timeout, self.retries = timeout, retries
        hidden = context.hide(url)
        self.variable = hidden if re.fullmatch(r'env\(".*"\)', hidden) else None
        self.parts = starred(part for part in url_parts(url) if self.variable and len(part) > 2)
        self.headers = urllib3.HTTPHeaderDict(_COMMON)
        self.headers.update(
            urllib3.make_headers(basic_auth=_login(url), basic_auth_encoding="utf-8")
        )
        self._set_headers(headers)
        self.pools: dict[str | None, urllib3.PoolManager] = {
            None: urllib3.PoolManager(maxsize=MOST_CONNECTIONS)
        }
        self.pool_by_origin: dict[tuple[str, str, int], urllib3.PoolManager] = {}

    def _set_headers(self, headers: Mapping[str, str]) -> None:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name) or not str(value).isprintable():
                raise DataError(
                    f"the header {name!r} has a line break or another control character"
                    "\nstrip it from the value"
                )
            if any(ord(character) > 255 for character in str(value)):
                raise DataError(
                    f"the header {name!r} has a character outside Latin-1\n"
                    "encode the value as the API asks, or send it in params="
                )
            self.headers[name] = str(value)

    def with_headers(self, headers: Mapping[str, str]) -> Self:
        """Return a client that sends these headers too, over the same connections."""
        if not headers:
            return self
        client = copy.copy(self)
        client.headers = self.headers.copy()
        client._set_headers(headers)
        return client

    def withholds_credentials(self, url: str) -> bool:
        """Return whether a URL gets none of the user's credentials, and is not signed itself."""
        if origin_of(url) == self.origin or _SIGNED.search(url):
            return False
        return not all(_NO_CREDENTIAL.fullmatch(name) for name in self.headers)

    def close(self) -> None:
        for pool in self.pools.values():
            pool.clear()

    def shown(self, url: str) -> str:
        """Name a URL without the parts that may hold a secret. From `env`, that is any part."""
        bare = _without_user(url)
        if self.variable:
            return f"{self.variable} at {urlsplit(bare).netloc}"
        return shorten(self.context.hide(bare.partition("?")[0]), 200)

    def excerpt(self, text: str) -> str:
        """Return the start of what a server said, masked first, as a cut could halve a key."""
        return shorten(masked(self.context.hide(text[:20_000]), self.parts), 220)

    def get(self, request: Request, read: Callable[[Reply], T]) -> T:
        """Get a reply and `read` it, with retries. `read` may raise a `RequestError` too."""
        headers = self.headers
        if request.cursor_header:
            headers = headers.copy()
            name, cursor = request.cursor_header
            if not (cursor.isascii() and cursor.isprintable()):
                raise DataError(
                    f'the cursor cannot be sent in the header {name}\nsend it as a "param"'
                )
            headers[name] = cursor
        wait_after = self.attempts()
        while True:
            try:
                with self.opened(request.url, headers, request.body) as response:
                    data = self._read(response)
                    if request.has_effects and not data.strip():
                        data = bytearray(b"null")
                    reply = self._reply(response.url or "", response, data)
                return read(reply._replace(sent=request.body))
            except urllib3.exceptions.HTTPError as error:
                failure = self.unreachable(request.url, error)
            except RequestError as error:
                failure = error
            if failure.may_have_acted and not request.is_repeatable:
                raise _not_sent_again(failure)
            wait_after(failure)

    def attempts(self) -> Callable[[RequestError], None]:
        """Make the function that waits after each failed attempt, or else raises.

        A 403 that only names a time to return is retried once.
        """
        attempts, has_waited = 0, False

        def wait_after(failure: RequestError) -> None:
            nonlocal attempts, has_waited
            attempts, asked = attempts + 1, failure.wait or 0
            if not failure.is_transient:
                is_final = has_waited or attempts > self.retries
                if is_final or failure.wait is None or asked > MAX_WAIT:
                    raise failure from None
                has_waited = True
            if asked > MAX_WAIT:
                raise Outage(
                    f"{failure}\nit asks for a wait of {asked:.0f} s; run again later"
                ) from None
            if attempts > self.retries:
                hint = "; retries= sets how many" * self.has_settings
                raise Outage(f"{failure}\ngave up after {attempts} attempts{hint}") from None
            if failure.is_rate_limit and failure.wait is None:
                wait = backoff(attempts, 2, 32)  # five of these outlast a limit by the minute
            else:
                wait = max(backoff(attempts, 0.25, 30), asked)
            if wait > 10:
                self.context.notice(f"waiting {wait:.0f} s, as {str(failure).splitlines()[0]}")
            self.context.sleep(wait)

        return wait_after

    @contextmanager
    def opened(
        self, url: str, headers: Mapping[str, str] | None = None, body: str | None = None
    ) -> Iterator[BaseHTTPResponse]:
        """Give the response at the end of any redirects, unless it is a refusal."""
        has_acted = False
        for _ in range(MAX_REDIRECTS + 1):
            try:
                response = self._request(url, headers or self.headers, body)
            except urllib3.exceptions.HTTPError as error:
                failure = self.unreachable(url, error)
                failure.may_have_acted = has_acted or not _has_not_connected(error)
                raise failure from None
            with response:  # once it is read to its end, its connection is back in the pool
                response.url = url
                if response.status < 300:
                    yield response
                    return
                data = self._read(response)
            if not (location := response.get_redirect_location()):
                start = data[:20_000].decode(errors="replace").strip()
                said = "an HTML page" if is_html(response, start) else start or "no more"
                failure = self._refusal(url, response, said)
                failure.may_have_acted = has_acted or response.status not in (429, 503)
                raise failure
            target = header_url(url, location)
            if body is not None and response.status in (301, 302):
                raise self._moved_post(url, response.status, target)
            if response.status == 303:
                has_acted = True
                body = None
            url = target
        raise DataError(
            f"{self.shown(url)} redirects more than {MAX_REDIRECTS} times\ncheck the URL"
        )

    def _moved_post(self, url: str, status: int, target: str) -> MovedPost:
        """Return the error for a redirect that does not say whether the POST is still to be sent.

        Another POST could do its work twice, and a GET would lose the query in the body.
        """
        target = masked(_without_user(target), starred(secrets_in(target)))
        return MovedPost(
            f"{self.shown(url)} answered the POST with {status}, "
            f"and points to {self.excerpt(target)}\n"
            "if the API has moved, write that URL; if the results are there, leave out json= too"
        )

    def _pool(self, url: str) -> urllib3.PoolManager:
        """Return the pool for a URL. Reading the proxy variables is slow, so it is done once."""
        origin = origin_of(url)
        if origin not in self.pool_by_origin:
            self.pool_by_origin[origin] = self._pool_by_proxy(url)
        return self.pool_by_origin[origin]

    def _pool_by_proxy(self, url: str) -> urllib3.PoolManager:
        parts, proxies = urlsplit(_without_user(url)), urllib.request.getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(parts.netloc):
            return self.pools[None]
        if proxy not in self.pools:
            address = proxy if "://" in proxy else f"http://{proxy}"
            try:
                origin_of(address)
            except DataError:
                raise DataError(
                    "the proxy variable is not a valid http:// or https:// URL\n"
                    "change it, or add this host to NO_PROXY"
                ) from None
            login = urllib3.make_headers(
                proxy_basic_auth=_login(address), proxy_basic_auth_encoding="utf-8"
            )
            self.pools[proxy] = urllib3.ProxyManager(
                _without_user(address), proxy_headers=login, maxsize=MOST_CONNECTIONS
            )
        return self.pools[proxy]

    def _request(self, url: str, headers: Mapping[str, str], body: str | None) -> BaseHTTPResponse:
        if origin_of(url) != self.origin:
            if body is not None:
                raise DataError(
                    f"the POST leads on to {self.shown(url)}, which may not be meant to "
                    "get its body\ncheck the URL"
                )
            headers = {**_COMMON, "Accept": headers["Accept"]}
        if body is not None and "Content-Type" not in headers:
            headers = dict([*headers.items(), ("Content-Type", "application/json")])
        method = "GET" if body is None else "POST"
        return self._pool(url).urlopen(
            method, _without_user(url), headers=headers, body=body and body.encode(),
            timeout=self.timeout, retries=False, redirect=False, preload_content=False,
        )  # fmt: skip

    def _read(self, response: BaseHTTPResponse) -> bytearray:
        data, deadline = bytearray(), time.monotonic() + 20 * self.timeout
        while chunk := response.read1(2**16, decode_content=True):
            data += chunk
            if len(data) > MAX_REPLY:
                raise DataError(
                    f"{self.shown(response.url or '')} sends more than the limit of "
                    f"{MAX_REPLY >> 20} MiB\n"
                    "ask for smaller pages, with params="
                )
            if response.length_remaining == 0 and "Content-Encoding" not in response.headers:
                break  # it saves one more read, which would only find the end
            if time.monotonic() > deadline:
                raise RequestError(
                    f"{self.shown(response.url or '')} took more than 20 times timeout= to reply"
                )
        return data

    def unreachable(self, url: str, error: urllib3.exceptions.HTTPError) -> RequestError:
        """Return the error for a failed connection. An untrusted certificate is raised."""
        cause = self.excerpt(re.sub(r"\w+\(host=.*?\): |<urllib3.*?>: ", "", str(error)))
        if any(isinstance(inner, ssl.SSLCertVerificationError) for inner in error.args):
            hint = "SSL_CERT_FILE names the certificates to trust"
            raise Outage(f"{self.shown(url)}: {cause}\n{hint}") from None
        return RequestError(f"{self.shown(url)} could not be read: {cause}")

    def _reply(self, url: str, response: BaseHTTPResponse, data: bytearray) -> Reply:
        start = data[:20_000].decode(errors="replace").strip()
        if is_html(response, start):
            raise DataError(
                f"{self.shown(url)} answered with an HTML page, not JSON\n"
                "check the URL, and that it needs no login"
            )
        try:
            body = None if response.status == 204 else decode(data.decode("utf-8-sig"))
            return Reply(url, response.headers, body, response.status)
        except UnicodeDecodeError:
            cause = "the reply is not UTF-8 text"
        except JsonError as error:  # it quotes a fragment, which may hold part of a secret
            cause = f"{str(error).partition(', at ')[0]}, in {self.excerpt(start)}"
        raise DataError(f"{self.shown(url)}: {cause}")

    def _refusal(self, url: str, response: BaseHTTPResponse, body: str) -> RequestError:
        status, headers = response.status, response.headers
        answer = f"{self.shown(url)} answered {status} {self.excerpt(f'{response.reason}: {body}')}"
        is_limited = is_rate_limit(status, headers, body)
        is_transient = is_limited or status == 408 or status >= 500
        if status in (401, 403) and not is_transient:
            answer += f"\n{self._credentials_hint(url)}"
        error = RequestError(answer)
        error.status, error.is_transient = status, is_transient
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
