"""Finding a `paging=` that works, by asking the API for its second page in a few likely ways."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from toolz import unique

from pipekit import DataError
from pipekit.io.http.entries import Entry
from pipekit.io.http.page import Certainty, Page
from pipekit.io.http.pager import Pager, Paging, paging_text
from pipekit.io.http.roles import PagingRole, words_of
from pipekit.transport.http.client import Request

MAX_TRIALS = 16
MAX_TRIALS_FOR_WEAK_SIGN = 4

_REQUESTS_IN_A_TRIAL = 4
_POINTERS_TO_TRY = 3
_VARIABLES_TO_TRY = 2

# The names that APIs often give to their parameters, likeliest first.
_CURSOR_NAMES = ("cursor", "after", "page_token", "pagination_token", "start_cursor", "page")
_OFFSET_NAMES = ("skip", "start", "from", "$skip", "resultOffset", "startIndex", "$offset")
_PAGE_NAMES = ("page[number]", "pageNumber", "p")
_LAST_ID_NAMES = ("starting_after", "after", "after_id", "since_id")

_GRAPHQL_VARIABLE = re.compile(r"\$(\w+)\s*:")

Fetch = Callable[[Request], Page]


class Finding(NamedTuple):
    """The outcome of a search for the second page."""

    paging: Paging | None = None
    """A way of paging that gave further records."""
    is_at_end: bool = False
    """The likeliest way gave an empty page, so there are no further records."""


def discover(fetch: Fetch, pager: Pager, first: Page, certainty: Certainty) -> Finding:
    """Try the ways of paging that the first page suggests. `first` must hold its records."""
    most_trials = MAX_TRIALS
    if certainty is Certainty.POSSIBLE and not _has_last_id_as_cursor(first):
        most_trials = MAX_TRIALS_FOR_WEAK_SIGN
    candidates = _candidates(first)
    if isinstance(pager.first_body, Mapping):
        candidates = _for_post(candidates, pager.first_body)
    trials = islice(unique(candidates, key=paging_text), most_trials)

    is_likeliest_empty = False
    for index, paging in enumerate(trials):
        try:
            second = _second_page(fetch, Pager(pager.first_url, paging, pager.first_body), first)
        except DataError:
            second = None
        if second and second.items:
            return Finding(paging)
        if index == 0:
            is_likeliest_empty = second is not None
        elif is_likeliest_empty and second is None and certainty is not Certainty.SURE:
            # This trial shows that not just any parameter empties the page.
            return Finding(is_at_end=True)
    return Finding()


def _second_page(fetch: Fetch, pager: Pager, first: Page) -> Page | None:
    """Return the next page with records, an empty last one, or None if this paging fails."""
    known = set(first.fingerprints)
    page = first
    request = pager.next_request(first, len(first.items))
    for _ in range(_REQUESTS_IN_A_TRIAL):
        if request is None:
            has_reached_empty_end = pager.pages_read > 1 and not page.items
            return page if has_reached_empty_end else None
        page = fetch(request)
        if not page.items:
            if not page.implies_more():
                return page
            request = pager.next_request(page, 0)
            continue
        repeated = sum(record in known for record in page.fingerprints)
        is_first_again = repeated == len(page.items)
        if is_first_again and pager.may_repeat_first:
            request = pager.request_after_repeat()
        elif is_first_again or repeated > 1:  # pages may overlap by one record
            return None
        else:
            return page
    return None


def _candidates(first: Page) -> Iterator[Paging]:
    """Yield the ways of paging to try, likeliest first."""
    pointers = first.pointers()[:_POINTERS_TO_TRY]
    offset = first.first(PagingRole.OFFSET)
    if offset and offset.value > 1 and offset.value != len(first.items):
        pointers.append(offset)  # it is where the next page starts, not this one
    cursors = [entry for entry in pointers if not entry.is_url]

    # Ways whose parameter has a name from the reply.
    for entry in pointers:
        if entry.is_url and not entry.is_header:
            yield {"next": entry.path}
    for entry in cursors:
        for name in _parameter_names(entry):
            yield _by_cursor(entry, param=name)
        if entry.is_header:
            yield _by_cursor(entry, header=re.sub("(?i)next-", "", entry.name))
    for way, entry in _positions_in_body(first).items():
        yield {way: entry.name}

    # Ways that send a value from the reply under a guessed name.
    if cursors:
        for name in _CURSOR_NAMES:
            yield _by_cursor(cursors[0], param=name)
    elif first.first(PagingRole.PAGE):
        yield {"page": "page"}
    if possible_cursors := first.possible_cursors():
        entry = possible_cursors[0]
        yield _by_cursor(entry, param=entry.name)
        yield _by_cursor(entry, param=_camel_case(entry.name))

    # Ways that are common, though nothing in the reply names them.
    if _seems_paged_by_id(first):
        yield from _by_last_id(first)
        yield from _by_position(first)
    else:
        yield from _by_position(first)
        yield from _by_last_id(first)


def _by_cursor(cursor: Entry, **sent_as: str) -> Paging:
    way = "cursor_header" if cursor.is_header else "cursor"
    return {way: cursor.path, **sent_as}


def _by_position(first: Page) -> Iterator[Paging]:
    yield {"offset": "offset"}
    yield {"page": "page"}
    for way, entry in _positions_in_body(first).items():
        keys = entry.path.split(".")
        if len(keys) > 1:  # page.offset in the reply may be page[offset] in the query
            yield {way: f"{keys[-2]}[{entry.name}]"}
    for name in _OFFSET_NAMES:
        yield {"offset": name}
    for name in _PAGE_NAMES:
        yield {"page": name}


def _positions_in_body(page: Page) -> dict[str, Entry]:
    """Return the page number and the offset that a body states, each under its way of paging."""
    positions = {}
    for way, role in [("page", PagingRole.PAGE), ("offset", PagingRole.OFFSET)]:
        entry = page.first(role)
        if entry and not entry.is_header:
            positions[way] = entry
    return positions


def _by_last_id(first: Page) -> Iterator[Paging]:
    if not _ends_with_id(first):
        return
    path = f"{first.root}.-1.id" if first.root else "-1.id"
    for name in _LAST_ID_NAMES:
        yield {"cursor": path, "param": name}


def _seems_paged_by_id(first: Page) -> bool:
    if first.total or first.near(PagingRole.TRUNCATED):
        return False
    return bool(first.says_more) or _has_last_id_as_cursor(first)


def _has_last_id_as_cursor(page: Page) -> bool:
    """Tell whether a possible cursor is the id of the page's last record."""
    if not _ends_with_id(page):
        return False
    last_id = str(page.items[-1]["id"])
    return any(str(entry.value) == last_id for entry in page.possible_cursors())


def _ends_with_id(page: Page) -> bool:
    if not page.items:
        return False
    last_record = page.items[-1]
    return isinstance(last_record, dict) and "id" in last_record


def _parameter_names(cursor: Entry) -> list[str]:
    """Guess a cursor's parameter: for `nextPageToken`, `pageToken` and then its own name."""
    key = cursor.key
    if cursor.is_header:
        return _parameter_names_for_header(key)
    short_name = re.sub(r"(?i)^_|^(next|end)[_-]?", "", key)
    if not words_of(short_name):
        return ["cursor", key, "start", "offset"]
    if key[0].islower():
        short_name = short_name[0].lower() + short_name[1:]
    return [short_name, key]


def _parameter_names_for_header(header: str) -> list[str]:
    """Guess the parameter for the cursor in a header.

    >>> _parameter_names_for_header("X-Next-Page-Token")
    ['pageToken', 'page_token', 'token']
    """
    snake_case = re.sub("^(x-)?(ms-)?", "", header.lower()).replace("-", "_")
    names = []
    if len(words_of(snake_case) - {"next"}) > 1:
        camel_case = re.sub("_?(token|cursor)$", lambda found: found[1].title(), snake_case)
        names.append(camel_case.removeprefix("next_"))
    names.append(snake_case.removeprefix("next_"))
    _, _, last_word = snake_case.rpartition("_")
    names.append(last_word)
    return names


def _camel_case(name: str) -> str:
    return re.sub(r"-(\w)", lambda found: found[1].upper(), name)


def _for_post(candidates: Iterator[Paging], body: Mapping[str, Any]) -> Iterator[Paging]:
    """Put each parameter where a POST may take it: GraphQL's variables, the body or the URL."""
    variables = _graphql_variables(body)
    for paging in candidates:
        key = _key_of_parameter(paging)
        if key is None:
            yield paging
        elif not variables:
            yield paging
            yield paging | {key: f"?{paging[key]}"}
        elif key == "param":
            for name in variables[:_VARIABLES_TO_TRY]:
                yield paging | {key: f"variables.{name}"}
        elif paging[key] in variables:
            yield paging | {key: f"variables.{paging[key]}"}


def _key_of_parameter(paging: Paging) -> str | None:
    """Return the key under which a `paging=` names the parameter to send, if it sends one."""
    for key in ("param", "offset", "page"):
        if key in paging:
            return key
    return None


def _graphql_variables(body: Mapping[str, Any]) -> list[str]:
    """Return the variables that a GraphQL query declares. Those named like a cursor come first."""
    query = body.get("query")
    if not isinstance(query, str):
        return []
    names = unique(_GRAPHQL_VARIABLE.findall(query))
    return sorted(names, key=lambda name: not re.search("(?i)after|cursor", name))
