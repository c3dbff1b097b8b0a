"""The stage that makes a request for each record."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, NamedTuple

from pipekit import DataError, stage
from pipekit.io.http.paging import Pager, checked_paging, with_params
from pipekit.io.http.reader import Reader
from pipekit.plugin import (
    Binder,
    Field,
    ItemContext,
    Record,
    Role,
    Schema,
    between,
    cell_text,
    get_field,
    in_url,
    is_blank,
    key_for,
    rebuild,
    show,
)
from pipekit.transport.http.client import Client, Outage, RequestError, bearer, origin_of

_PLACE = re.compile(r"\{([^{}]+)\}")
_IN_BRACES = re.compile(r"(\{+)([^{}]+)(\}+)")
_PLAIN_NAME = re.compile(r"[^\W\d][\w.-]*")


class _Endpoint(NamedTuple):
    """A URL template that belongs to one run, with that run's secrets and its clients."""

    template: str
    binder: Binder

    def client(self, timeout: float, retries: int) -> Client:
        clients: dict[Any, Client] = self.binder.shared(_Endpoint, dict)
        key = (self.template, timeout, retries)
        if key not in clients:
            client = Client(self.template, {}, timeout, retries, ItemContext(self.binder))
            clients.setdefault(key, client)  # another thread may have come first
        return clients[key]


def _check(url_template: Any, *args: Any, paging: Any = None, **kwargs: Any) -> None:
    checked_paging(paging)
    if isinstance(url_template, str):
        if "{" in re.split(r"(?<![:/])[/?#]", url_template)[0]:
            raise ValueError("a field cannot stand in the host\nput it in the path or the query")
        origin_of(url_template)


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


def _field_text(record: Any, name: str, place: str) -> str:
    try:
        value = get_field(record, name)
    except DataError as error:
        cause = str(error).partition("\n")[0]
        escaped = "{{" + name + "}}"
        raise DataError(
            f"{cause}\ncheck the name; to send the braces in {place}, write {escaped}"
        ) from None
    try:
        return _as_text(value)
    except ValueError as error:
        raise _unfit(name, value, place, error) from None


def _filled_setting(
    setting: Mapping[str, Any], place: str, record: Any, variables: Collection[str]
) -> dict[str, Any]:
    """Fill in each `{name}` in the values of a setting, except in those of `env` variables."""

    def replacement(found: re.Match[str]) -> str:
        opening, name, closing = found.groups()
        if not (_PLAIN_NAME.fullmatch(name) or name in record):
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
        return _IN_BRACES.sub(replacement, value)

    return {name: rebuild(value, filled) for name, value in setting.items()}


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


@stage(effects=True, mutates=False, check=_check, bind=_in_pipeline, schema=_schema)
def fetch(
    record: Mapping[str, Any],
    url_template: str,
    into: str,
    root: str | None = None,
    *,
    params: Annotated[Mapping[str, Any] | None, Role.URL_PARAMS, Role.TEMPLATE] = None,
    headers: Annotated[Mapping[str, str] | None, Role.SENT, Role.TEMPLATE] = None,
    paging: str | Mapping[str, Any] | None = "auto",
    token: str | None = None,
    timeout: Annotated[float, between(0.001, 86_400)] = 30,
    retries: Annotated[int, between(0, 100)] = 5,
) -> Record:
    """Fill in a URL from the record's fields, and put the reply in the field `into`.

    That is one object, or a list of the records of all pages. A 404 is the record's failure, and
    an outage stops the run. A `{name}` is filled in within `params` and `headers` too, where
    `{{name}}` sends the braces. The other settings are those of `read_http`.

    >>> fetch("https://example.com/users/{id}/orders", into="orders", root="data").names
    ['fetch("https://example.com/users/{id}/orders", into="orders", root="data")']
    """
    endpoint = _endpoint_of(url_template)
    variables = list(endpoint.binder.variables.values())
    params = _filled_setting(params or {}, "params=", record, variables)
    headers = _filled_setting(headers or {}, "headers=", record, variables)
    url = with_params(_filled_url(endpoint.template, record), params)
    client = endpoint.client(float(timeout), retries)
    client = client.with_headers(bearer(token) | headers)
    pager = Pager(url, checked_paging(paging))
    reader = Reader(client, pager, root, follows=paging is not None, probes=False)
    try:
        items = [item for part in reader.parts() for item in part.items]
    except RequestError as error:
        if error.status in (401, 403, 405, 407):  # no record is at fault
            raise Outage(str(error)) from None
        raise
    return {
        **record,
        key_for(record, into): items[0] if reader.is_one_value and len(items) == 1 else items,
    }
