"""Taking HTTP URLs apart: their origin, their login, and the links in headers."""

import string
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

import urllib3

from pipekit.core.errors import DataError

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    """The part of a URL that decides whether it gets the user's credentials."""

    scheme: str
    host: str
    port: int


@lru_cache(maxsize=64)  # one request asks several times
def origin_of(url: str) -> Origin:
    """Return a URL's origin. The error for an invalid URL omits it, as it may hold a secret."""
    with suppress(ValueError):
        parts = urlsplit(url)
        urllib3.util.parse_url(without_login(url))  # it refuses some URLs that urlsplit takes
        if parts.scheme in _DEFAULT_PORTS and parts.hostname:
            host = parts.hostname.encode("idna").decode()
            port = parts.port or _DEFAULT_PORTS[parts.scheme]
            return Origin(parts.scheme, host, port)
    raise DataError(
        "the URL is not an http:// or https:// URL with a valid host and port\n"
        "in a password, write / as %2F, ? as %3F and # as %23"
    )


@lru_cache(maxsize=64)
def without_login(url: str) -> str:
    """Return a URL as it is sent: without its user, its password and its fragment."""
    parts = urlsplit(url)
    _, _, address = parts.netloc.rpartition("@")
    return parts._replace(netloc=address, fragment="").geturl()


def login_of(url: str) -> str | None:
    """Return a URL's user and password, in the form that Basic authentication takes."""
    login, _, _ = urlsplit(url).netloc.rpartition("@")
    user, _, password = login.partition(":")
    if not (user or password):
        return None
    return f"{unquote(user)}:{unquote(password)}"


def resolve_header_link(url: str, link: str) -> str:
    """Return the absolute URL of a link in a header of the reply from `url`."""
    try:
        # http.client has read the header's bytes as Latin-1.
        escaped = quote(link, safe=string.punctuation, encoding="latin-1")
        return urljoin(url, escaped)
    except ValueError:
        raise DataError("the server has sent a link that is not a valid URL") from None
