"""The stage that makes a request for each record."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache, partial
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from pipekit import DataError, stage
from pipekit.io.http.paging import Pager, checked_paging, with_params
from pipekit.io.http.reader import Reader
from pipekit.io.http.records import incomplete_by, records_of
from pipekit.io.http.signs import Page
from pipekit.plugin import (
    Binder,
    Field,
    ItemContext,
    Record,
    Role,
    Schema,
    between,
    cell_text,
    encode_json,
    get_field,
    in_url,
    is_blank,
    key_for,
    rebuild,
    show,
    value_at,
)
from pipekit.transport.http.client import (
    Client,
    MovedPost,
    Outage,
    Reply,
    Request,
    RequestError,
    bearer,
    origin_of,
)

_PLACE = re.compile(r"\{([^{}]+)\}")
_IN_BRACES = re.compile(r"(\{+)([^{}]+)(\}+)")
_PLAIN_NAME = re.compile(r"[^\W\d][\w.-]*")
_SCHEME = re.compile(r"\w+://")
_RETRIES = 5
_NOT_THE_RECORDS_FAULT = 401, 403, 405, 407


class _Endpoint(NamedTuple):
    """A URL template that belongs to one run, with that run's secrets and its clients."""

    template: str
    binder: Binder

    def client(self, base: str | None, timeout: float, retries: int) -> Client:
        clients: dict[Any, Client] = self.binder.shared(_Endpoint, dict)
        url = base or self.template
        key = (url, timeout, retries)
        if key not in clients:
            client = Client(url, {}, timeout, retries, ItemContext(self.binder))
            clients.setdefault(key, client)  # another thread may have come first
        return clients[key]


def _check(
    url_template: Any,
    *args: Any,
    base: Any = None,
    json: Any = None,
    paging: Any = None,
    **kwargs: Any,
) -> None:
    if checked_paging(paging) and json is not None:
        raise ValueError("a POST is one request, so it has no pages\nleave out paging=")
    if isinstance(base, str):
        origin_of(base)
    if not isinstance(url_template, str):
        return
    if base is not None:
        if _SCHEME.match(url_template):
            raise ValueError("the URL has a host already\ngive only its path, or leave out base=")
        return
    if url_template.startswith("/"):
        raise ValueError('the URL has no host\nwrite it out, or add base=env("API")')
    if "{" in re.split(r"(?<![:/])[/?#]", url_template)[0]:
        raise ValueError("a field cannot stand in the host\nput it in the path or the query")
    origin_of(url_template)


def _is_post(*args: Any, json: Any = None, **kwargs: Any) -> bool:
    return json is not None


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping | list | tuple) or is_blank(value) or value != value:
        raise ValueError("it must be one value, and not blank")
    return cell_text(value)


def _unfit(name: str, value: Any, place: str, cause: ValueError) -> DataError:
    return DataError(
        f"{name} is {show(value)}, which cannot go in {place}: {cause}\n"
        "put require first, or add rejects="
    )


def _filled_url(template: str, record: Any) -> str:
    def escaped(found: re.Match[str]) -> str:
        value = get_field(record, found[1])
        try:
            return in_url(template[: found.start()], _as_text(value))
        except ValueError as error:
            raise _unfit(found[1], value, "the URL", error) from None

    return _PLACE.sub(escaped, template)


@lru_cache(maxsize=64)
def _after_base(base: str | None, template: str) -> str:
    """Return the whole template. Its path and its query follow those of the base."""
    if base is None:
        return template
    start = urlsplit(base.replace("{", "%7B").replace("}", "%7D"))  # it names no field
    own_path, _, own_query = template.partition("?")
    path = start.path
    if own_path:
        path = f"{path.rstrip('/')}/{own_path.lstrip('/')}"
    query = "&".join(filter(None, [start.query, own_query]))
    return start._replace(path=path, query=query, fragment="").geturl()


def _field_value(record: Any, name: str, place: str) -> Any:
    try:
        return get_field(record, name)
    except DataError as error:
        cause = str(error).partition("\n")[0]
        escaped = "{{" + name + "}}"
        raise DataError(
            f"{cause}\ncheck the name; to send the braces in {place}, write {escaped}"
        ) from None


def _field_text(record: Any, name: str, place: str) -> str:
    value = _field_value(record, name, place)
    try:
        return _as_text(value)
    except ValueError as error:
        raise _unfit(name, value, place, error) from None


def _names_a_field(name: str, record: Any) -> bool:
    return name in record or bool(_PLAIN_NAME.fullmatch(name))


def _filled_setting(
    setting: Any, place: str, record: Any, variables: Collection[str], *, keeps_types: bool = False
) -> Any:
    """Fill in each `{name}` in the values of a setting, except in those of `env` variables.

    With `keeps_types`, a text that is just `{name}` becomes the field's value as it is.
    """

    def replacement(found: re.Match[str]) -> str:
        opening, name, closing = found.groups()
        if not _names_a_field(name, record):
            return found[0]
        # As in str.format, two pairs of braces stand for one, and a pair left over for the field.
        pairs = min(len(opening), len(closing))
        text = name
        if pairs % 2:
            text = _field_text(record, name, place)
        dropped = pairs - pairs // 2
        return opening[dropped:] + text + closing[dropped:]

    def filled(value: Any) -> Any:
        if not isinstance(value, str) or any(value is variable for variable in variables):
            return value
        whole = _PLACE.fullmatch(value) if keeps_types else None
        if whole and _names_a_field(whole[1], record):
            return _field_value(record, whole[1], place)
        return _IN_BRACES.sub(replacement, value)

    return rebuild(dict(setting) if isinstance(setting, Mapping) else setting, filled)


def _got(client: Client, url: str, root: str | None, paging: Any) -> Any:
    """Return the one object at a URL, or the records of all its pages."""
    pager = Pager(url, checked_paging(paging))
    reader = Reader(client, pager, root, follows=paging is not None, probes=False)
    items = [item for part in reader.parts() for item in part.items]
    return items[0] if reader.is_one_value and len(items) == 1 else items


def _answer_to_post(client: Client, root: str | None, paging: Any, reply: Reply) -> Any:
    """Return what a reply has at `root`, unless it reports an error."""
    if reply.body is None:
        return None
    if reply.status == 202:  # for a POST it says "accepted", and not "come back later"
        reply = reply._replace(status=200)
    try:
        items = records_of(reply, root, set(), client)
        answer = value_at(reply.body, root) if root else reply.body
    except RequestError:
        raise
    except DataError as error:
        raise DataError(f"{client.shown(reply.url)}: {error}") from None
    if isinstance(answer, list):
        _check_is_whole(client, Page(reply, root, items), notes_pages=paging is not None)
    return answer


def _check_is_whole(client: Client, page: Page, *, notes_pages: bool) -> None:
    if cause := incomplete_by(page):
        raise DataError(
            f"the reply of {client.shown(page.reply.url)} is incomplete ({cause})\n"
            "ask for less with a narrower query, or run again later"
        )
    if notes_pages and (sign := page.sign(page.exact_total)):
        client.context.notice(
            f"a POST reads one page, though there may be more ({sign.text}); "
            "paging=None drops this note"
        )


def _in_pipeline(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Put an endpoint in the place of the template."""
    binder.shared(_Endpoint, dict)  # before any thread asks for it
    if args:
        return (_Endpoint(args[0], binder), *args[1:]), kwargs
    return args, kwargs | {"url_template": _Endpoint(kwargs["url_template"], binder)}


def _endpoint_of(setting: str | _Endpoint) -> _Endpoint:
    """Return the setting as an endpoint, even if no pipeline has bound it."""
    if isinstance(setting, _Endpoint):
        return setting
    return _Endpoint(setting, Binder())


def _schema(schema: Schema, url_template: str, into: str, *settings: Any, **named: Any) -> Schema:
    return schema.with_fields({key_for(schema.fields, into): Field()})


@stage(
    effects=True,
    unrepeatable=_is_post,
    mutates=False,
    check=_check,
    bind=_in_pipeline,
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

    That is one object, or a list of the records of all pages. A 404 is the record's failure, and
    an outage stops the run. A `{name}` is filled in within `params` and `headers` too, where
    `{{name}}` sends the braces. `base` is the start of the URL. The other settings are those of
    `read_http`.

    With `json`, it sends one POST of that body, where a text that is just `{name}` becomes the
    value with its type. Unless `retries` is given, that is sent again only where the server cannot
    have acted on it.

    >>> fetch("https://example.com/users/{id}/orders", into="orders", root="data").names
    ['fetch("https://example.com/users/{id}/orders", into="orders", root="data")']
    """
    endpoint = _endpoint_of(url_template)
    variables = list(endpoint.binder.variables.values())
    url = _filled_url(_after_base(base, endpoint.template), record)
    if params:
        url = with_params(url, _filled_setting(params, "params=", record, variables))
    headers = _filled_setting(headers, "headers=", record, variables) if headers else {}
    client = endpoint.client(base, float(timeout), _RETRIES if retries is None else retries)
    client = client.with_headers(bearer(token) | headers)
    try:
        if json is None:
            answer = _got(client, url, root, paging)
        else:
            body = encode_json(_filled_setting(json, "json=", record, variables, keeps_types=True))
            post = Request(url, body=body, has_effects=True, is_repeatable=retries is not None)
            answer = client.get(post, partial(_answer_to_post, client, root, paging))
    except MovedPost as error:
        raise Outage(str(error)) from None
    except RequestError as error:
        if error.status in _NOT_THE_RECORDS_FAULT:
            raise Outage(str(error)) from None
        raise
    return {**record, key_for(record, into): answer}
