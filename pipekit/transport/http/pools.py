"""Pools of connections, which are direct or go through the proxy that the environment names."""

import urllib.request
from urllib.parse import urlsplit

import urllib3

from pipekit.core.errors import DataError
from pipekit.transport.http.urls import Origin, login_of, origin_of, without_login

MAX_CONNECTIONS = 128
"""How many connections to one host are kept open."""


class Pools:
    """The connections of one client: a pool for direct ones, and a pool for each proxy."""

    def __init__(self) -> None:
        self._direct = urllib3.PoolManager(maxsize=MAX_CONNECTIONS)
        self._by_proxy: dict[str, urllib3.PoolManager] = {}
        self._by_origin: dict[Origin, urllib3.PoolManager] = {}

    def for_url(self, url: str) -> urllib3.PoolManager:
        """Return the pool through which a URL is reached."""
        origin = origin_of(url)
        if origin not in self._by_origin:  # reading the proxy variables is slow
            self._by_origin[origin] = self._choose(url)
        return self._by_origin[origin]

    def close(self) -> None:
        """Close every connection."""
        self._direct.clear()
        for pool in self._by_proxy.values():
            pool.clear()

    def _choose(self, url: str) -> urllib3.PoolManager:
        parts = urlsplit(without_login(url))
        proxies = urllib.request.getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(parts.netloc):
            return self._direct
        if proxy not in self._by_proxy:
            self._by_proxy[proxy] = _pool_through(proxy)
        return self._by_proxy[proxy]


def _pool_through(proxy: str) -> urllib3.ProxyManager:
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    try:
        origin_of(proxy)
    except DataError:
        raise DataError(
            "the proxy variable is not a valid http:// or https:// URL\n"
            "change it, or add this host to NO_PROXY"
        ) from None
    login = urllib3.make_headers(
        proxy_basic_auth=login_of(proxy), proxy_basic_auth_encoding="utf-8"
    )
    return urllib3.ProxyManager(without_login(proxy), proxy_headers=login, maxsize=MAX_CONNECTIONS)
