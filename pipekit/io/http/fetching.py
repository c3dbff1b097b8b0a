"""The stage that makes a request for each record."""

import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Annotated, Any

from pipekit.annotations import between
from pipekit.compose import Binder
from pipekit.decorator import stage
from pipekit.errors import DataError, shorten, show, to_stderr
from pipekit.io.http.client import Client, Outage, RequestError, bearer, origin_of
from pipekit.io.http.paging import Pager, checked_paging, with_params
from pipekit.io.http.reading import Reader
from pipekit.quoting import in_url
from pipekit.records.cells import cell_text
from pipekit.records.fields import get_field, is_blank, key_for
from pipekit.stages.settings import Record
from pipekit.waiting import WAITER

_PLACE = re.compile(r"\{([^{}]+)\}")


class _Template(str):
    """A URL template that belongs to one run, with that run's secrets and its one client."""

    binder: Binder
    clients: dict[Any, Client]


def _check(url_template: Any, *args: Any, paging: Any = None, **kwargs: Any) -> None:
    checked_paging(paging)
    if isinstance(url_template, str):
        if "{" in re.split(r"(?<![:/])[/?#]", url_template)[0]:
            raise ValueError("a field cannot stand in the host\nput it in the path or the query")
        origin_of(url_template)


def _filled(template: str, record: Any) -> str:
    def escaped(found: re.Match[str]) -> str:
        value, before = get_field(record, found[1]), template[: found.start()]
        try:
            if isinstance(value, Mapping | list | tuple) or is_blank(value) or value != value:
                raise ValueError("it must be one value, and not blank")
            return in_url(before, cell_text(value))
        except ValueError as error:
            raise DataError(
                f"{found[1]} is {show(value)}, which cannot go in the URL: {error}\n"
                "put require first, or add rejects="
            ) from None

    return _PLACE.sub(escaped, template)


def _client(template: Any, headers: Mapping[str, str], timeout: float, retries: int) -> Client:
    clients, key = (
        getattr(template, "clients", {}),
        (str(template), *headers.items(), timeout, retries),
    )
    if key not in clients:
        hide, said = getattr(template, "binder", Binder()).hide, list[str]()

        def notice(text: str) -> None:
            if len(said) < 3:  # each record could bring the same
                said.append(text)
                to_stderr(f"note: {shorten(hide(text), 500)}")

        context: Any = SimpleNamespace(
            hide=hide, notice=notice, sleep=lambda seconds: WAITER.get().sleep(seconds)
        )
        clients.setdefault(key, Client(template, headers, timeout, retries, context))
    return clients[key]  # type: ignore[no-any-return]


@stage(effects=True, check=_check)
def fetch(
    record: Mapping[str, Any],
    url_template: str,
    into: str,
    root: str | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    paging: str | Mapping[str, Any] | None = "auto",
    token: str | None = None,
    timeout: Annotated[float, between(0.001, 86_400)] = 30,
    retries: Annotated[int, between(0, 100)] = 5,
) -> Record:
    """Fill in a URL from the record's fields, and put the reply in the field `into`.

    That is one object, or a list of the records of all pages. A 404 is the record's failure, and
    an outage stops the run. The other settings are those of `read_http`.

    >>> fetch("https://example.com/users/{id}/orders", into="orders", root="data").names
    ['fetch("https://example.com/users/{id}/orders", into="orders", root="data")']
    """
    url = with_params(_filled(url_template, record), params or {})
    client = _client(url_template, {**bearer(token), **(headers or {})}, float(timeout), retries)
    reader = Reader(client, Pager(url, checked_paging(paging)), root, follows=paging is not None)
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


def _in_pipeline(binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = args[0] if args else kwargs["url_template"]
    if not isinstance(given, str):
        return args, kwargs
    template = _Template(given)
    template.binder, template.clients = binder, vars(binder).setdefault("clients", {})
    return ((template, *args[1:]), kwargs) if args else (args, kwargs | {"url_template": template})


vars(fetch.definition.func)["in_pipeline"] = _in_pipeline
