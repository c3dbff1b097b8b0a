"""Finding a `paging=` that works, by asking the API for its second page in a few likely ways."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from toolz import unique

from pipekit import DataError
from pipekit.io.http.entries import Entry
from pipekit.io.http.names import PagingRole, words_of
from pipekit.io.http.paging import Pager
from pipekit.io.http.signs import Certainty, Page
from pipekit.transport.http.client import Request

MAX_TRIALS = 16
MAX_TRIALS_IN_DOUBT = 4

Paging = dict[str, Any]
Fetch = Callable[[Request], Page]

_CURSOR_NAMES = ("cursor", "after", "page_token", "pagination_token", "start_cursor", "page")
_OFFSET_NAMES = ("skip", "start", "from", "$skip", "resultOffset", "startIndex", "$offset")
_ID_NAMES = ("starting_after", "after", "after_id", "since_id")


class Finding(NamedTuple):
    paging: Paging | None = None
    """A way of paging that gave further records."""
    is_at_end: bool = False
    """The likeliest way gave an empty page, so there are no further records."""


def paging_text(paging: Mapping[str, Any]) -> str:
    """Return a `paging=` as text that can be pasted."""
    pairs = (
        f'"{key}": {json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value}'
        for key, value in paging.items()
    )
    return f"paging={{{', '.join(pairs)}}}"


def discover(fetch: Fetch, pager: Pager, first: Page, certainty: Certainty) -> Finding:
    """Try the ways of paging that the first page suggests. `first` must hold its records."""
    is_in_doubt = certainty is Certainty.POSSIBLE and not _names_last_id(first)
    most = MAX_TRIALS_IN_DOUBT if is_in_doubt else MAX_TRIALS
    is_likeliest_empty = False
    for index, paging in enumerate(
        islice(unique(_for_body(_candidates(first), pager.body), key=paging_text), most)
    ):
        second = _second_page(fetch, Pager(pager.first, paging, pager.body), first)
        if second and second.items:
            return Finding(paging)
        if index == 0:
            is_likeliest_empty = second is not None
        elif is_likeliest_empty and second is None and certainty is not Certainty.SURE:
            # The second trial shows that not just any parameter empties the page.
            return Finding(is_at_end=True)
    return Finding()


def _for_body(candidates: Iterator[Paging], body: Any) -> Iterator[Paging]:
    """Put a parameter where a POST may take it: GraphQL's variables, the body or the URL."""
    query = body.get("query") if isinstance(body, Mapping) else None
    variables = dict.fromkeys(re.findall(r"\$(\w+)\s*:", query)) if isinstance(query, str) else {}
    likely = sorted(variables, key=lambda name: not re.search("(?i)after|cursor", name))
    for paging in candidates:
        key = next((key for key in ("param", "offset", "page") if key in paging), None)
        if not (key and isinstance(body, Mapping)):
            yield paging
        elif variables:
            names = (
                likely[:2]
                if key == "param"
                else [name for name in variables if name == paging[key]]
            )
            yield from (paging | {key: f"variables.{name}"} for name in names)
        else:
            yield from (paging, paging | {key: f"?{paging[key]}"})


def _names_last_id(page: Page) -> bool:
    """Return whether a possible cursor is the id of the page's last record."""
    last = page.items[-1] if page.items else None
    values = [str(entry.value) for entry in page.possible_cursors()]
    return isinstance(last, dict) and "id" in last and str(last["id"]) in values


def _second_page(fetch: Fetch, pager: Pager, page: Page) -> Page | None:
    """Return the next page with records, an empty last one, or None if this paging fails."""
    known = set(page.fingerprints)
    with suppress(DataError):
        request = pager.next_request(page, len(page.items))
        for _ in range(4):
            if request is None:
                return None if page.items or pager.pages == 1 else page
            page = fetch(request)
            repeated = sum(text in known for text in page.fingerprints)
            if page.items and repeated == len(page.items) and pager.may_repeat_first:
                request = pager.after_repeat()
            elif page.items:
                return page if repeated < min(2, len(page.items)) else None
            elif not page.implies_more():
                return page
            else:
                request = pager.next_request(page, 0)
    return None


def _candidates(first: Page) -> Iterator[Paging]:
    pointers = first.pointers()[:3]
    offset, page = first.first(PagingRole.OFFSET), first.first(PagingRole.PAGE)
    if offset and offset.value > 1 and offset.value != len(first.items):
        pointers.append(offset)  # it is where the next page starts, not this one
    yield from ({"next": entry.path} for entry in pointers if entry.is_url and not entry.is_header)
    cursors = [entry for entry in pointers if not entry.is_url]
    for entry in cursors:
        yield from (_cursor(entry, "param", name) for name in _parameter_names(entry))
        if entry.is_header:
            yield _cursor(entry, "header", re.sub("(?i)next-", "", entry.name))
    nested = []
    for way, echo in (("page", page), ("offset", offset)):
        if echo and not echo.is_header:
            yield {way: echo.name}
            if holder := echo.path.split(".")[-2:-1]:
                nested.append({way: f"{holder[0]}[{echo.name}]"})
    if page and not cursors:
        yield {"page": "page"}
    for entry in cursors[:1]:
        yield from (_cursor(entry, "param", name) for name in _CURSOR_NAMES)
    for entry in first.possible_cursors()[:1]:
        camel = re.sub(r"-(\w)", lambda found: found[1].upper(), entry.name)
        yield from (_cursor(entry, "param", name) for name in (entry.name, camel))
    by_position = [{"offset": "offset"}, {"page": "page"}, *nested]
    by_position += [{"offset": name} for name in _OFFSET_NAMES]
    by_position += [{"page": name} for name in ("page[number]", "pageNumber", "p")]
    by_id = []
    if first.items and isinstance(first.items[-1], dict) and "id" in first.items[-1]:
        path = f"{first.root}.-1.id" if first.root else "-1.id"
        by_id = [{"cursor": path, "param": name} for name in _ID_NAMES]
    is_counted = (
        first.total or first.near(PagingRole.CUT) or not (first.says_more or _names_last_id(first))
    )
    yield from by_position + by_id if is_counted else by_id + by_position


def _cursor(entry: Entry, place: str, name: str) -> Paging:
    return {"cursor_header" if entry.is_header else "cursor": entry.path, place: name}


def _parameter_names(entry: Entry) -> list[str]:
    """Guess a cursor's parameter: for `nextPageToken`, `pageToken` and then its own name."""
    key = entry.path.rpartition(".")[2]
    if entry.is_header:
        key = re.sub("^(x-)?(ms-)?", "", key.lower()).replace("-", "_")
        camel = re.sub("_?(token|cursor)$", lambda found: found[1].title(), key)
        names = [camel, key] if len(words_of(key) - {"next"}) > 1 else [key]
        return [name.removeprefix("next_") for name in names] + [key.rpartition("_")[2]]
    bare = re.sub(r"(?i)^_|^(next|end)[_-]?", "", key)
    if not words_of(bare):
        return ["cursor", key, "start", "offset"]
    return [bare[0].lower() + bare[1:] if key[0].islower() else bare, key]
