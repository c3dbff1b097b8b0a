"""The stage that makes a request for each record."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, NamedTuple

from pipekit import DataError, stage
from pipekit.io.http.page import Page
from pipekit.io.http.pager import Pager, checked_paging, with_params
from pipekit.io.http.reader import Reader
from pipekit.io.http.records import check_complete, records_of, value_at_root
from pipekit.io.http.templates import after_base, filled_setting, filled_url
from pipekit.plugin import (
    Binder,
    Field,
    ItemContext,
    Record,
    Role,
    Schema,
    between,
    encode_json,
    key_for,
)
from pipekit.transport.http.client import (
    Client,
    MovedPost,
    Outage,
    Reply,
    Request,
    RequestError,
    bearer,
)
from pipekit.transport.http.urls import origin_of

_SCHEME = re.compile(r"\w+://")
_END_OF_HOST = re.compile(r"(?<![:/])[/?#]")
_DEFAULT_RETRIES = 5
_STATUSES_THAT_STOP_THE_RUN = (401, 403, 405, 407)
"""They are no fault of the record, so every other record would fail too."""


class _Endpoint(NamedTuple):
    """A URL template that belongs to one run, with that run's secrets and its clients."""

    template: str
    binder: Binder

    def client(self, base: str | None, timeout: float, retries: int) -> Client:
        """Return the run's one client for these settings, so that connections are reused."""
        clients: dict[Any, Client] = self.binder.shared(_Endpoint, dict)
        url = base or self.template
        key = (url, timeout, retries)
        if key not in clients:
            client = Client(url, {}, timeout, retries, ItemContext(self.binder))
            clients.setdefault(key, client)  # another thread may have come first
        return clients[key]


def _bind_endpoint(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return the settings of `fetch`, with an endpoint in the place of the template."""
    binder.shared(_Endpoint, dict)  # the clients' dict is made before any thread asks for it
    if args:
        endpoint = _Endpoint(args[0], binder)
        return (endpoint, *args[1:]), kwargs
    endpoint = _Endpoint(kwargs["url_template"], binder)
    return args, kwargs | {"url_template": endpoint}


def _endpoint_of(setting: str | _Endpoint) -> _Endpoint:
    """Return the setting as an endpoint, even if no pipeline has bound it."""
    if isinstance(setting, _Endpoint):
        return setting
    return _Endpoint(setting, Binder())


def _check(
    url_template: Any,
    *args: Any,
    base: Any = None,
    json: Any = None,
    paging: Any = None,
    **kwargs: Any,
) -> None:
    """Refuse a wrong URL or `paging=` when the stage is built."""
    if checked_paging(paging) and json is not None:
        raise ValueError("a POST is one request, so it has no pages\nleave out paging=")
    if isinstance(base, str):
        origin_of(base)
    if not isinstance(url_template, str):
        return
    if base is None:
        _check_host(url_template)
    elif _SCHEME.match(url_template):
        raise ValueError("the URL has a host already\ngive only its path, or leave out base=")


def _check_host(url_template: str) -> None:
    if url_template.startswith("/"):
        raise ValueError('the URL has no host\nwrite it out, or add base=env("API")')
    scheme_and_host = _END_OF_HOST.split(url_template)[0]
    if "{" in scheme_and_host:
        raise ValueError("a field cannot stand in the host\nput it in the path or the query")
    origin_of(url_template)


def _is_post(*args: Any, json: Any = None, **kwargs: Any) -> bool:
    return json is not None


def _schema(schema: Schema, url_template: str, into: str, *args: Any, **kwargs: Any) -> Schema:
    return schema.with_fields({key_for(schema.fields, into): Field()})


@stage(
    effects=True,
    unrepeatable=_is_post,
    mutates=False,
    check=_check,
    bind=_bind_endpoint,
    schema=_schema,
)
def fetch(
    record: Mapping[str, Any],
    url_template: Annotated[str, Role.URL_PATH],
    into: str,
    root: str | None = None,
    *,
    base: Annotated[str | None, Role.URL] = None,
    json: Annotated[Mapping[str, Any] | list[Any] | None, Role.BODY, Role.TEMPLATE] = None,
    params: Annotated[Mapping[str, Any] | None, Role.URL_PARAMS, Role.TEMPLATE] = None,
    headers: Annotated[Mapping[str, str] | None, Role.SENT, Role.TEMPLATE] = None,
    paging: str | Mapping[str, Any] | None = "auto",
    token: str | None = None,
    timeout: Annotated[float, between(0.001, 86_400)] = 30,
    retries: Annotated[int | None, between(0, 100)] = None,
) -> Record:
    """Fill in a URL from the record's fields, and put the reply in the field `into`.

    The field gets one object, or a list of the records of all pages. A 404 fails the record, and
    an outage stops the run.

    `base` is the start of the URL. A `{name}` is filled in within `params` and `headers` too. To
    send the braces there, write `{{name}}`. The other settings are those of `read_http`.

    With `json`, it sends one POST of that body. There, a text that is just `{name}` becomes the
    field's value with its type. Unless you give `retries`, a POST is sent again only if the server
    cannot have acted on it.

    >>> fetch("https://example.com/users/{id}/orders", into="orders", root="data").names
    ['fetch("https://example.com/users/{id}/orders", into="orders", root="data")']
    """
    endpoint = _endpoint_of(url_template)
    variables = list(endpoint.binder.variables.values())
    url = filled_url(after_base(base, endpoint.template), record)
    if params:
        url = with_params(url, filled_setting(params, "params=", record, variables))
    all_headers = bearer(token)
    if headers:
        all_headers |= filled_setting(headers, "headers=", record, variables)
    most_retries = _DEFAULT_RETRIES if retries is None else retries
    client = endpoint.client(base, float(timeout), most_retries).with_headers(all_headers)
    try:
        if json is None:
            answer = _get_all_pages(client, url, root, paging)
        else:
            body = encode_json(filled_setting(json, "json=", record, variables, keeps_types=True))
            post = Request(url, body=body, has_effects=True, is_repeatable=retries is not None)
            answer = client.send(post, partial(_answer_to_post, client, root, paging))
    except MovedPost as error:
        raise Outage(str(error)) from None
    except RequestError as error:
        if error.status in _STATUSES_THAT_STOP_THE_RUN:
            raise Outage(str(error)) from None
        raise
    return {**record, key_for(record, into): answer}


def _get_all_pages(client: Client, url: str, root: str | None, paging: Any) -> Any:
    """Return the one object at a URL, or the records of all its pages."""
    pager = Pager(url, checked_paging(paging))
    reader = Reader(client, pager, root, follows_pages=paging is not None, probes=False)
    items: list[Any] = []
    for part in reader.parts():
        items.extend(part.items)
    if reader.is_one_value and len(items) == 1:
        return items[0]
    return items


def _answer_to_post(client: Client, root: str | None, paging: Any, reply: Reply) -> Any:
    """Return what a reply has at `root`, unless it reports an error."""
    if reply.body is None:
        return None
    if reply.status == 202:  # for a POST it says "accepted", and not "come back later"
        reply = reply._replace(status=200)
    try:
        items = records_of(reply, root, set(), client)
        answer = value_at_root(reply, root)
    except RequestError:
        raise
    except DataError as error:
        raise DataError(f"{client.safe_name(reply.url)}: {error}") from None
    if isinstance(answer, list):
        page = Page(reply, root, items)
        check_complete(page, client.safe_name(reply.url))
        if paging is not None:
            _note_further_pages(client, page)
    return answer


def _note_further_pages(client: Client, page: Page) -> None:
    if sign := page.sign_of_more(page.exact_total):
        client.context.notice(
            f"a POST reads one page, though there may be more ({sign.text}); "
            "paging=None drops this note"
        )
