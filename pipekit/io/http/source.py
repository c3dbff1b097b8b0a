"""The source that pages through a JSON API."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pipekit import Part, stage
from pipekit.io.http.pager import Pager, checked_paging, with_params
from pipekit.io.http.reader import Reader
from pipekit.plugin import Context, Role, between
from pipekit.transport.http.client import Client, bearer
from pipekit.transport.http.urls import origin_of


def _check(
    url: Any,
    root: Any = None,
    params: Any = None,
    headers: Any = None,
    paging: Any = None,
    **other_settings: Any,
) -> None:
    """Refuse a wrong URL or `paging=` when the stage is built."""
    checked_paging(paging)
    if isinstance(url, str):
        origin_of(url)


@stage(kind="source", takes_run=True, mutates=False, check=_check, resumes=False, gives="records")
def read_http(
    context: Context,
    url: Annotated[str, Role.URL],
    root: Annotated[str | None, Role.ROOT] = None,
    params: Annotated[Mapping[str, Any] | None, Role.URL_PARAMS] = None,
    headers: Annotated[Mapping[str, str] | None, Role.SENT] = None,
    paging: Annotated[str | Mapping[str, Any] | None, Role.PAGING] = "auto",
    *,
    json: Annotated[Mapping[str, Any] | list[Any] | None, Role.BODY] = None,
    token: str | None = None,
    timeout: Annotated[float, between(0.001, 86_400), Role.METHOD] = 30,
    retries: Annotated[int, between(0, 100), Role.METHOD] = 5,
) -> Iterator[Part]:
    """Read the records of a JSON API, page by page, from the list under `root`.

    It follows a `Link` header, a `next` URL, or a total with an offset. If a reply shows in any
    other way that there are more pages, the run stops, and the error gives the `paging` to write.

    `token` is sent as a bearer token. With `json`, each request is a POST of that body, and a
    paging parameter is a path within it.

    >>> read_http("https://example.com/products", root="products", token=env("TOKEN")).names
    ['read_http("https://example.com/products", root="products", token=env("TOKEN"))']
    """
    all_headers = {**bearer(token), **(headers or {})}
    client = Client(url, all_headers, float(timeout), retries, context)
    context.on_exit(client.close)
    pager = Pager(with_params(url, params or {}), checked_paging(paging), json)
    reader = Reader(client, pager, root, follows_pages=paging is not None, probes=json is None)
    return reader.parts()
