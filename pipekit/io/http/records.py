"""Taking the records out of a reply, unless it reports an error."""

import re
from collections.abc import Iterator
from typing import Any

from pipekit import DataError
from pipekit.io.http.entries import MAX_TABLE, relation_of
from pipekit.io.http.names import words_of
from pipekit.io.http.signs import COUNTS, Page
from pipekit.plugin import encode_json, items_at, value_at
from pipekit.transport.http.client import Client, Reply, RequestError
from pipekit.transport.http.rate_limits import SAYS_LIMIT, has_limit_code, requested_wait

_ERROR = {"error", "errors"}
_ABOUT_AN_ERROR = _ERROR | words_of("message messages msg code no description detail reason")
_ENVELOPE = _ABOUT_AN_ERROR | {"ok", "success", "status", "request", "id", "type", "extensions"}


def records_of(reply: Reply, root: str | None, earlier_keys: set[str], client: Client) -> list[Any]:
    """Return the records under `root`. `earlier_keys` are the earlier pages' top-level keys."""
    try:
        items = [] if reply.body in (None, {}) else items_at(reply.body, root)
    except DataError as error:
        _refuse_failure(reply, root, client, has_records=False)
        if _leaves_out_its_list(reply, root, earlier_keys):
            return []
        raise DataError(f"{error}\nchange root=, or leave it out") from None
    has_records = bool(items) and (bool(root) or _is_a_record(reply.body))
    _refuse_failure(reply, root, client, has_records=has_records)
    return items


def errors_in(reply: Reply, root: str | None) -> str | None:
    """Return the errors that a reply lists beside its records, as JSON."""
    pairs = reply.body.items() if isinstance(reply.body, dict) else ()
    errors = {
        key: value
        for key, value in pairs
        if _words(key) & _ERROR and _words(key) <= _ABOUT_AN_ERROR
        if _says_something(value) and key != (root or "").partition(".")[0]
    }
    return encode_json(errors) if errors else None


def _words(key: str) -> frozenset[str]:
    return words_of(re.sub("(?i)^err(?!or)", "error_", key))


def _says_something(error: Any) -> bool:
    if isinstance(error, dict):
        return any(map(_says_something, error.values()))
    return bool(error) and str(error).lower() not in ("0", "ok", "none", "success")


def _says_no(key: str, value: Any) -> bool:
    if key in ("ok", "success"):
        return value is False
    if words_of(key) in ({"status"}, {"code"}, {"status", "code"}):
        return bool(re.fullmatch(r"(?i)error|fail(ed)?|[45]\d\d", str(value)))
    return key in ("message", "msg") and bool(SAYS_LIMIT.search(str(value)))


def _is_a_record(body: Any) -> bool:
    """Return whether a reply that is read whole holds more than the report of an error."""
    if not isinstance(body, dict) or "id" in body:
        return True
    return any(value and not _words(key) <= _ENVELOPE for key, value in body.items())


def _refuse_failure(reply: Reply, root: str | None, client: Client, *, has_records: bool) -> None:
    body = reply.body
    if reply.status == 202 and not has_records:
        raise DataError("it answered 202, so its records are not ready\nrun again later")
    if not isinstance(body, dict) or (root is None and "id" in body):
        return
    errors, says_no = errors_in(reply, root), any(map(_says_no, body, body.values()))
    has_failed = (errors and says_no) or ((errors or says_no) and not has_records)
    # GraphQL may send the part of the data that it had when it met the limit.
    is_limited = errors and has_limit_code(body.get("errors"))
    if not (has_failed or is_limited):
        return
    report = errors or encode_json(body)
    cause = f"answered {reply.status} with an error: {client.excerpt(report)}"
    if is_limited or _reports_limit(body, errors):
        limit = RequestError(f"{client.shown(reply.url)} {cause}")
        limit.is_rate_limit = True
        limit.wait = requested_wait(reply.headers)
        raise limit
    raise DataError(f"it {cause}\ncheck the URL, params= and the credentials")


def _reports_limit(body: dict[str, Any], errors: str | None) -> bool:
    """Return whether the failure that a reply reports is a rate limit."""
    reasons = [str(value) for key, value in body.items() if _says_no(key, value)]
    if errors:
        reasons.append(errors)
    return any(reason == "429" or SAYS_LIMIT.search(reason) for reason in reasons)


def incomplete_by(page: Page) -> str | None:
    """Return how a reply says that it lacks records which no further page will bring."""
    entries = page.entries
    body = page.reply.body
    if not page.root and isinstance(body, dict) and "id" not in body:
        entries = Page(page.reply, "records", []).entries
    records = {entry.parent for entry in entries if entry.name == "id"}
    # A lone object may tell of a job that timed out. With shards, it is the reply to a search.
    is_search = bool(page.root) or any(entry.parent == "_shards" for entry in entries)
    for entry in entries:
        match entry.path.split(".")[-2:], entry.value:
            case ["request_status", "type"], "incomplete":
                return f"{entry.path} is incomplete"
            case ["_shards", "failed"], int(failed) if failed > 0:
                return f"{entry.path} is {failed}"
            case _, True if entry.words == {"timed", "out"}:
                if is_search and entry.is_near and entry.parent not in records:
                    return f"{entry.path} is true"
    return None


def _leaves_out_its_list(reply: Reply, root: str | None, earlier_keys: set[str]) -> bool:
    """Return whether the list is empty, for which Google's APIs and FHIR write no key."""
    if not isinstance(reply.body, dict):
        return False
    new = {key: value for key, value in reply.body.items() if key not in earlier_keys}
    lists = [items for _, items in _lists(new, "")]
    if any(lists):
        return False
    page = Page(reply, root, [])
    counts = [e.value for e in page.entries if e.role in COUNTS]
    if page.implies_more() or (0 in counts and not lists):
        return True
    return bool(earlier_keys) and all("sync" in words_of(key) for key in new)


def _lists(value: Any, prefix: str) -> Iterator[tuple[str, list[Any]]]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        if isinstance(inner, list) and not (inner and relation_of(inner[0])):
            yield prefix + key, inner
        elif isinstance(inner, dict) and len(value) <= 5 * MAX_TABLE:
            yield from _lists(inner, f"{prefix}{key}.")


def list_inside(reply: Reply, root: str | None) -> Page | None:
    """If one object is read as a record, return the page that its longest list would make."""
    try:
        record = value_at(reply.body, root) if root else reply.body
    except DataError:
        return None
    if root is None and isinstance(record, list) and list(map(type, record[:3])) == [dict, list]:
        return Page(reply, "1", record[1])
    lists = [
        (path, items)
        for path, items in _lists(record, f"{root}." if root else "")
        if "id" not in record or holds_objects(items)
    ]
    if not lists:
        return None
    path, items = max(lists, key=lambda found: (holds_objects(found[1]), len(found[1])))
    return Page(reply, path, items)


def holds_objects(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], dict)
