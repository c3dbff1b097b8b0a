"""The `paging=` setting, and the request for the next page that follows from it.

A way of paging goes either by position (an offset or a page number, which we count up) or by
pointer (a cursor or a URL, which each reply gives).
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from pipekit import DataError
from pipekit.io.http import entries
from pipekit.io.http.page import NO_CURSOR, Page, resolve_body_link
from pipekit.io.http.roles import POINTER_ROLES, POSITION_ROLES, PagingRole
from pipekit.plugin import cell_text, encode_json, show, value_at
from pipekit.transport.http.client import Header, Request

Paging = dict[str, Any]
"""A `paging=` in its full form, such as {"cursor": "meta.next", "param": "after"}."""

PAGING_EXAMPLES = (
    'paging={"offset": "skip"}, {"page": "page"}, {"cursor": "meta.next", "param": "cursor"}, '
    '{"cursor_header": "X-Next", "param": "cursor"} or {"next": "links.next"}'
)

_WAYS = {
    "offset": set(),
    "page": {"start"},
    "cursor": {"param", "header"},
    "cursor_header": {"param", "header"},
    "next": set(),
}
"""The key that names each way of paging, with the other keys that may go with it."""
_BY_POSITION = ("offset", "page")
_BY_CURSOR = ("cursor", "cursor_header")

_PAGE_PARAMETER = re.compile(r"(?i)page([_-]?(no|nr|num|number|index))?")
_EMPTY_PAGES_AT_END = 3
"""So many empty pages in a row end an API whose counts or links would lead on for ever."""


def checked_paging(setting: Any) -> Paging:
    """Return a `paging=` in its full form, which is empty if it names no way."""
    if setting in (None, "auto"):
        return {}
    paging: Paging = setting
    if isinstance(setting, str):
        paging = {setting: setting}

    allowed_keys = {"total"}
    if way := _way_of(paging):
        allowed_keys |= {way, *_WAYS[way]}
    if not paging or not paging.keys() <= allowed_keys:
        raise ValueError(f"this is no way of paging\nwrite {PAGING_EXAMPLES}")

    if _PAGE_PARAMETER.fullmatch(str(paging.get("offset"))):
        name = encode_json(paging["offset"])
        raise ValueError(
            f'{name} counts pages, and an offset counts records\nwrite {{"page": {name}}}'
        )
    return paging


def _way_of(paging: Paging) -> str | None:
    for way in _WAYS:
        if way in paging:
            return way
    return None


def paging_text(paging: Paging) -> str:
    """Return a `paging=` as text that can be pasted.

    >>> paging_text({"offset": "skip", "total": None})
    'paging={"offset": "skip", "total": None}'
    """
    pairs = []
    for key, value in paging.items():
        if isinstance(value, str):
            value = json.dumps(value, ensure_ascii=False)
        pairs.append(f'"{key}": {value}')
    return "paging={" + ", ".join(pairs) + "}"


def with_params(url: str, params: Mapping[str, Any]) -> str:
    """Set parameters in a URL's query, and leave the rest of it as it is.

    >>> with_params("/items?a=1&b=2&c=3", {"a": [4, 5], "c": None})
    '/items?b=2&a=4&a=5'
    """
    parts = urlsplit(url)
    pairs = []
    for pair in parts.query.split("&"):
        name, _, _ = pair.partition("=")
        if pair and unquote_plus(name) not in params:
            pairs.append(pair)
    for name, setting in params.items():
        values = setting if isinstance(setting, list | tuple) else [setting]
        for value in values:
            if value is not None:
                pairs.append(urlencode({name: cell_text(value)}))
    return parts._replace(query="&".join(pairs)).geturl()


def _with_value_at(body: Any, path: str, value: Any) -> dict[str, Any]:
    """Return a copy of a JSON object, with a value at a dotted path."""
    if body is None:
        body = {}
    if not isinstance(body, Mapping):
        raise DataError(f"json= has no object in which to set {show(path)}\ncheck paging=")
    if path in body:
        return {**body, path: value}
    key, _, rest = path.partition(".")
    if rest:
        value = _with_value_at(body.get(key), rest, value)
    return {**body, key: value}


class Pager:
    """Follows one way of paging: the one given, or the one that the first reply shows.

    `body` is the user's `json=`.
    """

    def __init__(self, url: str, paging: Paging, body: Any = None) -> None:
        self.given = paging
        """What the user wrote."""
        self.paging = dict(paging)
        """The same, with the offset parameter that the first reply may add."""
        self.way = _way_of(paging)
        """A key of `_WAYS`, or None to follow the links that the replies have."""
        self.first_url = url
        self.first_body = body
        if "start" in paging:
            self.first_url, self.first_body = self._with_parameter(paging["page"], paging["start"])

        # What has come so far.
        self.records_read = 0
        self.pages_read = 0
        self.page_size = 0
        """The size of the latest page that had records."""
        self.empty_pages = 0
        """How many of the latest pages in a row had no records."""
        self.missing_path: str | None = None
        """The path of the cursor or URL, if the first page lacks it and no page has followed."""

        # What the replies say about the whole.
        self.total: int | None = None
        """The latest exact count of the records."""
        self.lowest_total: int | None = None
        self.skipped: int | None = 0
        """How many records lie before the first page, if that is known."""
        self.page_count: int | None = None
        self.names_last_page = False
        """`page_count` is the number of the last page, which is one less if pages count from 0."""

        # The next request.
        self.position = 0
        """The offset or the page number to ask for."""
        self.counts_from = 0
        """The position of the API's very first record or page, which is 0 or 1."""
        self.may_repeat_first = False
        """Page 1 is asked for after the page with no number, and may be that page again."""
        self.may_end_in_404 = False
        """No reply has said how much there is."""
        self.is_confirming_end = False
        """The replies may mean that the pages have ended, and one more request is to tell."""

    # Counts

    @property
    def expected(self) -> int | None:
        """How many records must come, by the replies' own count."""
        if self.lowest_total is None or self.skipped is None:
            return None
        return self.lowest_total - self.skipped

    @property
    def has_all(self) -> bool:
        """Whether just as many records have come as the latest total says."""
        if self.total is None:
            return False
        return self.records_read == self.total - (self.skipped or 0)

    def total_in(self, page: Page) -> int | None:
        """Return the exact count of all records that a page gives, if it gives one."""
        if "total" in self.paging:
            return self._total_at(self.paging["total"], page)
        if self.records_read and page.items and page.exact_total == len(page.items):
            return None  # it counts this page alone
        return page.exact_total

    def _total_at(self, path: str | None, page: Page) -> int | None:
        if path is None or not page.reply.body:
            return None
        try:
            total = value_at(page.reply.body, path)
            return None if total is None else int(total)
        except DataError as error:
            if self.pages_read:  # only the first page need have it
                return None
            raise DataError(f'{error}\nchange "total" in paging=') from None
        except (TypeError, ValueError):
            raise DataError(f'{show(path)} holds no number\nchange "total" in paging=') from None

    # Requests

    def first_request(self) -> Request:
        """Return the request for the first page."""
        return _request(self.first_url, self.first_body)

    def next_request(self, page: Page, new_records: int) -> Request | None:
        """Count a page that has come, and return the request for the next, if there is one."""
        size = len(page.items)
        full_size = page.number(PagingRole.LIMIT) or self.page_size
        self._count(page, new_records)
        if self.pages_read == 1:
            self._adopt_offset(page)
            self.skipped = self._records_skipped(page)

        has_all = self.has_all and not page.says_more
        # A total that equals the first page may count that page alone.
        may_count_one_page = has_all and self.pages_read == 1 and self.total == size > 0
        has_way_on = self.way in self.given or bool(page.link)
        self.is_confirming_end = may_count_one_page and has_way_on

        pointer = self._read_pointer(page)
        if page.is_last:
            return None
        # A full page that reaches the total is not trusted to be the last: totals can be capped.
        if has_all and size < full_size and not self.is_confirming_end:
            return None
        if self.way in _BY_POSITION:
            return self._request_by_position(page)
        return self._request_by_pointer(page, pointer)

    def _count(self, page: Page, new_records: int) -> None:
        total = self.total_in(page)
        if total is not None:
            self.total = total
            self.lowest_total = min(total, self.lowest_total or total)
        self.records_read += new_records
        self.pages_read += 1
        if page.items:
            self.page_size = len(page.items)
            self.empty_pages = 0
        else:
            self.empty_pages += 1

    def _request_with(self, name: str, value: Any) -> Request:
        if not name:
            return self.first_request()
        return _request(*self._with_parameter(name, value))

    def _with_parameter(self, name: str, value: Any) -> tuple[str, Any]:
        """Return the first URL and the first body, with a parameter set in one of them."""
        if self._belongs_in_body(name):
            return self.first_url, _with_value_at(self.first_body, name, value)
        return with_params(self.first_url, {name.removeprefix("?"): value}), self.first_body

    def _belongs_in_body(self, name: str) -> bool:
        if not isinstance(self.first_body, Mapping) or name.startswith("?"):
            return False
        query = dict(parse_qsl(urlsplit(self.first_url).query, keep_blank_values=True))
        return name not in query

    # The first page

    def _adopt_offset(self, first: Page) -> None:
        """Page by offset if nothing else leads on, and the reply has a total and an offset."""
        if self.way or first.link or not first.total:
            return
        offset = first.first(PagingRole.OFFSET)
        if offset is None or offset.is_header:
            return
        if offset.name.lower() == "start":  # a bare `start` is often no parameter at all
            return
        self.way = "offset"
        self.paging["offset"] = min(offset.words & {"offset", "skip"}, default=offset.name)

    def _records_skipped(self, first: Page) -> int | None:
        """Return how many records lie before the first page, or None if that cannot be told."""
        in_url = {entry.role: entry.value for entry in entries.in_url(self.first_url)}
        if self._starts_at_cursor() or any(role in in_url for role in POINTER_ROLES):
            return None

        page_number = self._first_position("page") or in_url.get(PagingRole.PAGE, 0)
        has_previous = any(
            entry.value and entry.words & {"prev", "previous"} for entry in first.entries
        )
        if page_number > 1 or (page_number == 1 and has_previous):  # pages may count from 0
            return None

        offset: int = self._first_position("offset") or in_url.get(PagingRole.OFFSET, 0)
        if offset > (self.total or 0) and first.items:
            return 0  # it is a filter, such as a `start` time
        return offset

    def _starts_at_cursor(self) -> bool:
        """Tell whether the first request has a cursor, other than one for the very start."""
        default_name = "cursor" if self.way in _BY_CURSOR else ""
        cursor = self._first_value(self.paging.get("param", default_name))
        if cursor is None or cursor == "*":
            return False
        return not cursor.isdecimal() or int(cursor) != 0

    def _first_position(self, way: str) -> int | None:
        """Return the offset or the page number that the first request has, if it has one."""
        text = self._first_value(self.paging.get(way, ""))
        if text is None:
            return None
        return int(text) if text.isdecimal() else 0

    def _first_value(self, name: str) -> str | None:
        """Return the value of a parameter of the first request, as text."""
        if name and self._belongs_in_body(name):
            with suppress(DataError):
                return cell_text(value_at(self.first_body, name)) or None
        query = dict(parse_qsl(urlsplit(self.first_url).query))
        return query.get(name.removeprefix("?"))

    # Paging by pointer

    def _read_pointer(self, page: Page) -> Any:
        """Return the cursor or the URL of the next page, if there is one."""
        self.missing_path = None
        if self.way is None or self.way in _BY_POSITION:
            return page.link
        path = self.paging[self.way]
        try:
            if self.way == "cursor_header":
                pointer = page.reply.headers[path]
            else:
                pointer = value_at(page.reply.body, path)
        except (KeyError, DataError):  # a last page may lack it
            if self.pages_read == 1:
                self.missing_path = path
            return None
        is_from_last_record = "-1" in path.split(".")  # then it may be an id, and 0 is a real one
        if pointer in NO_CURSOR and not is_from_last_record:
            return None
        return pointer

    def _request_by_pointer(self, page: Page, pointer: Any) -> Request | None:
        if not self._can_send(pointer) or self._has_run_out(page):
            return None
        if self.way is None:
            return _request(pointer, self.first_body)
        if self.way == "next":
            url = resolve_body_link(page.reply, self.paging["next"], str(pointer))
            return _request(url, self.first_body)
        if "header" in self.paging:
            header = Header(self.paging["header"], str(pointer))
            return self.first_request()._replace(cursor_header=header)
        return self._request_with(self.paging.get("param", "cursor"), pointer)

    def _can_send(self, pointer: Any) -> bool:
        if isinstance(pointer, dict):  # only the body of a POST can hold an object
            return bool(pointer) and self.way == "cursor" and self.first_body is not None
        return pointer is not None

    def _has_run_out(self, page: Page) -> bool:
        """Tell whether the records have ended, as CKAN links to a next offset for ever."""
        if page.says_more or not self.empty_pages:
            return False
        if self.expected is not None:
            return self.records_read >= self.expected
        roles = [entry.role for entry in entries.in_url(page.reply.url)]
        return self.empty_pages >= _EMPTY_PAGES_AT_END and PagingRole.OFFSET in roles

    # Paging by position

    def _request_by_position(self, page: Page) -> Request | None:
        if self.way == "offset":
            self._advance_offset(page)
            is_due = self._counts_leave_records(page)
        else:
            self._advance_page_number(page)
            is_due = self._counts_leave_pages(page)
        if is_due or page.says_more or self.is_confirming_end:
            return self._request_at(self.position)
        if page.items and page.implies_more():
            return self._request_at(self.position)
        return None

    def _advance_offset(self, page: Page) -> None:
        size = len(page.items)
        if self.pages_read == 1:
            self.position = self._first_position("offset") or 0
            if self.position == 0 and page.number(PagingRole.OFFSET) == 1 and size > 1:
                self.position = 1
            if self.position == 1:  # an offset of 1 may be the first record
                self.counts_from = 1
        # What came counts, as a server may cap the size of a page. An empty page is stepped over.
        self.position += size or page.number(PagingRole.LIMIT) or self.page_size or 1

    def _counts_leave_records(self, page: Page) -> bool:
        """Tell whether there may be records at the next offset."""
        if self.total is None or self.records_read > self.total:
            return bool(page.items)
        return self.position < self.total + self.counts_from

    def _advance_page_number(self, page: Page) -> None:
        self.may_repeat_first = False
        if self.pages_read == 1:
            number = self._first_position("page")
            if number is None:
                number = page.number(PagingRole.PAGE)
            if number is None:
                number = 0
                self.may_repeat_first = True
            self.position = number
            self.counts_from = min(number, 1)
        self.position += 1
        if page_count := page.number(PagingRole.PAGES):
            self.page_count = page_count
        if page.names_last_page():
            self.names_last_page = True

    def _counts_leave_pages(self, page: Page) -> bool:
        """Tell whether the next page may exist, and note how its absence would show."""
        if self.page_count is not None:
            is_due = self.position - self.counts_from < self.page_count
            may_be_last = self.names_last_page and self.position == self.page_count
            is_announced = bool(page.items and page.implies_more())
            self.is_confirming_end = may_be_last and not is_due and not is_announced
            return is_due
        if self.total is not None and self.records_read <= self.total:
            is_past_total = self.pages_read * self.page_size >= self.total
            if is_past_total and self.empty_pages >= _EMPTY_PAGES_AT_END:
                return False
            return self.records_read < self.total
        self.may_end_in_404 = not page.implies_more()
        return bool(page.items) or page.link is not None

    def _request_at(self, position: int) -> Request:
        assert self.way is not None
        self.position = position
        return self._request_with(self.paging[self.way], position)

    def request_after_repeat(self) -> Request:
        """Ask for page 2, as page 1 proved to be the page with no number."""
        self.may_repeat_first = False
        self.counts_from = 1
        return self._request_at(2)

    def step_back(self, deleted: int) -> Request:
        """Ask again from an earlier offset, as records were deleted since the last page."""
        assert self.total is not None
        self.total -= deleted
        return self._request_at(max(self.position - deleted, 0))

    def is_by_position(self, page: Page) -> bool:
        """Tell whether a deleted record moves the later ones to other pages."""
        if self.way in _BY_POSITION:
            return True
        if self.way in _BY_CURSOR:
            return False
        return any(entry.role in POSITION_ROLES for entry in entries.in_url(page.reply.url))

    def is_offset_ignored(self, page: Page) -> bool:
        """Tell whether a page is from an earlier offset than the one asked for."""
        if self.way != "offset" or not page.items:
            return False
        offset = page.number(PagingRole.OFFSET)
        return offset is not None and offset < self.position


def _request(url: str, body: Any) -> Request:
    if body is None:
        return Request(url)
    return Request(url, body=encode_json(body))
