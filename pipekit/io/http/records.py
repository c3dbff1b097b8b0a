"""Taking the records out of a reply, unless it reports an error or says that it is incomplete."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pipekit import DataError
from pipekit.io.http.entries import MAX_METADATA_OBJECTS, relation_of
from pipekit.io.http.page import Page
from pipekit.io.http.roles import COUNT_ROLES, Words, words_of
from pipekit.plugin import encode_json, items_at, value_at
from pipekit.transport.http.client import Client, Reply, RequestError
from pipekit.transport.http.rate_limits import has_limit_code, mentions_limit, requested_wait

_ERROR = {"error", "errors"}
_ABOUT_AN_ERROR = _ERROR | words_of("message messages msg code no description detail reason")
_ENVELOPE = _ABOUT_AN_ERROR | {"ok", "success", "status", "request", "id", "type", "extensions"}
_FAILED_STATUS = re.compile(r"(?i)error|fail(ed)?|[45]\d\d")

_MOST_KEYS_TO_SEARCH = 5 * MAX_METADATA_OBJECTS
"""An object with more keys is a table of records, so lists are not looked for within them."""


class _FoundList(NamedTuple):
    path: str
    items: list[Any]


def records_of(reply: Reply, root: str | None, earlier_keys: set[str], client: Client) -> list[Any]:
    """Return the records under `root`. `earlier_keys` are the earlier pages' top-level keys."""
    items = []
    if reply.body not in (None, {}):
        try:
            items = items_at(reply.body, root)
        except DataError as error:
            _raise_reported_failure(reply, root, client, has_records=False)
            if _omits_empty_list(reply, root, earlier_keys):
                return []
            raise DataError(f"{error}\nchange root=, or leave it out") from None
    has_records = bool(items)
    if not root and _is_only_an_envelope(reply.body):
        has_records = False
    _raise_reported_failure(reply, root, client, has_records=has_records)
    return items


def value_at_root(reply: Reply, root: str | None) -> Any:
    """Return what a reply has at `root`, which is the whole body if there is no root."""
    return value_at(reply.body, root) if root else reply.body


def holds_objects(items: list[Any]) -> bool:
    """Tell whether a list starts with a JSON object."""
    return bool(items) and isinstance(items[0], dict)


# Errors in a reply whose status says that all is well


def errors_in(reply: Reply, root: str | None) -> str | None:
    """Return the errors that a reply lists beside its records, as JSON."""
    if not isinstance(reply.body, dict):
        return None
    key_of_records, _, _ = (root or "").partition(".")
    errors = {}
    for key, value in reply.body.items():
        if key != key_of_records and _names_an_error(key) and _is_set(value):
            errors[key] = value
    return encode_json(errors) if errors else None


def _words_of_key(key: str) -> Words:
    """Return the words of a key, where `errcode` stands for `error_code`."""
    return words_of(re.sub("(?i)^err(?!or)", "error_", key))


def _names_an_error(key: str) -> bool:
    words = _words_of_key(key)
    return bool(words & _ERROR) and words <= _ABOUT_AN_ERROR


def _is_set(error: Any) -> bool:
    """Tell whether the value of an error's key is more than a way to say that there is none."""
    if isinstance(error, dict):
        return any(map(_is_set, error.values()))
    return bool(error) and str(error).lower() not in ("0", "ok", "none", "success")


def _states_failure(key: str, value: Any) -> bool:
    """Tell whether a key and its value say that the request failed, as `"ok": false` does."""
    if key in ("ok", "success"):
        return value is False
    if words_of(key) in ({"status"}, {"code"}, {"status", "code"}):
        return _FAILED_STATUS.fullmatch(str(value)) is not None
    return key in ("message", "msg") and mentions_limit(str(value))


def _is_only_an_envelope(body: Any) -> bool:
    """Tell whether a reply holds no more than the report of an error would."""
    if not isinstance(body, dict) or "id" in body:
        return False
    return all(_words_of_key(key) <= _ENVELOPE for key, value in body.items() if value)


def _raise_reported_failure(
    reply: Reply, root: str | None, client: Client, *, has_records: bool
) -> None:
    """Raise if the reply reports a failure. For a rate limit, the error asks for a retry."""
    body = reply.body
    if reply.status == 202 and not has_records:
        raise DataError("it answered 202, so its records are not ready\nrun again later")
    if not isinstance(body, dict):
        return
    if root is None and "id" in body:  # it is a record, which may have a status of its own
        return

    errors = errors_in(reply, root)
    statements = [str(value) for key, value in body.items() if _states_failure(key, value)]
    has_failed = bool(errors or statements)
    if has_records:
        has_failed = bool(errors and statements)
    # GraphQL may send the part of the data that it had when it met the limit.
    has_graphql_limit = bool(errors) and has_limit_code(body.get("errors"))
    if not (has_failed or has_graphql_limit):
        return

    report = errors or encode_json(body)
    cause = f"answered {reply.status} with an error: {client.excerpt(report)}"
    if has_graphql_limit or _reports_limit(statements, errors):
        limit = RequestError(f"{client.safe_name(reply.url)} {cause}")
        limit.is_rate_limit = True
        limit.wait = requested_wait(reply.headers)
        raise limit
    raise DataError(f"it {cause}\ncheck the URL, params= and the credentials")


def _reports_limit(statements: list[str], errors: str | None) -> bool:
    """Tell whether the failure that a reply reports is a rate limit."""
    if errors and mentions_limit(errors):
        return True
    return "429" in statements or any(map(mentions_limit, statements))


# Replies that lack records


def check_complete(page: Page, name: str) -> None:
    """Refuse a reply which says that it lacks records that no further page will bring."""
    if cause := _why_incomplete(page):
        raise DataError(
            f"the reply of {name} is incomplete ({cause})\n"
            "ask for less with a narrower query, or run again later"
        )


def _why_incomplete(page: Page) -> str | None:
    has_root = bool(page.root)
    body = page.reply.body
    if not has_root and isinstance(body, dict) and "id" not in body:
        page = Page.without_records(page.reply)
    other_records = page.paths_of_other_records()
    # A lone object may tell of a job that timed out. With shards, it is the reply to a search.
    is_search = has_root or any(entry.parent == "_shards" for entry in page.entries)
    for entry in page.entries:
        last_keys = entry.path.split(".")[-2:]
        if last_keys == ["request_status", "type"] and entry.value == "incomplete":
            return f"{entry.path} is incomplete"
        if last_keys == ["_shards", "failed"] and isinstance(entry.value, int) and entry.value > 0:
            return f"{entry.path} is {entry.value}"
        has_timed_out = entry.value is True and entry.words == {"timed", "out"}
        if has_timed_out and is_search and entry.is_near and entry.parent not in other_records:
            return f"{entry.path} is true"
    return None


def _omits_empty_list(reply: Reply, root: str | None, earlier_keys: set[str]) -> bool:
    """Tell whether the list is missing because it is empty, as in Google's APIs and FHIR."""
    if not isinstance(reply.body, dict):
        return False
    new_members = {key: value for key, value in reply.body.items() if key not in earlier_keys}
    lists = list(_lists_in(new_members, ""))
    if any(found.items for found in lists):
        return False
    page = Page(reply, root, [])
    if page.implies_more():
        return True
    counts = [entry.value for entry in page.entries if entry.role in COUNT_ROLES]
    if 0 in counts and not lists:
        return True
    # A last page may add a token for the next sync, and nothing else.
    return bool(earlier_keys) and all("sync" in words_of(key) for key in new_members)


# Lists that `root` does not name


def longest_list_inside(reply: Reply, root: str | None) -> Page | None:
    """If one object is read as a record, return the page that its longest list would make."""
    try:
        record = value_at_root(reply, root)
    except DataError:
        return None
    if root is None and _is_metadata_and_records(record):
        return Page(reply, "1", record[1])
    prefix = f"{root}." if root else ""
    lists = [
        found
        for found in _lists_in(record, prefix)
        if "id" not in record or holds_objects(found.items)
    ]
    if not lists:
        return None
    longest = max(lists, key=lambda found: (holds_objects(found.items), len(found.items)))
    return Page(reply, longest.path, longest.items)


def _is_metadata_and_records(body: Any) -> bool:
    """Tell whether a body is a pair, as in [{"page": 1}, [...]]."""
    match body:
        case [dict(), list()]:
            return True
    return False


def _lists_in(value: Any, prefix: str) -> Iterator[_FoundList]:
    """Yield the lists in an object, at any depth, except for lists of links."""
    if not isinstance(value, dict):
        return
    for key, member in value.items():
        if isinstance(member, list):
            holds_links = bool(member and relation_of(member[0]))
            if not holds_links:
                yield _FoundList(prefix + key, member)
        elif len(value) <= _MOST_KEYS_TO_SEARCH:
            yield from _lists_in(member, f"{prefix}{key}.")
