"""Finding the request for the next page."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urlsplit

from pipekit import DataError
from pipekit.io.http.names import PagingRole
from pipekit.io.http.signs import NO_CURSOR, POSITIONS, Page, body_url, paging_parameters
from pipekit.plugin import cell_text, encode_json, show, value_at
from pipekit.transport.http.client import Request

FORMS = (
    'paging={"offset": "skip"}, {"page": "page"}, {"cursor": "meta.next", "param": "cursor"}, '
    '{"cursor_header": "X-Next", "param": "cursor"} or {"next": "links.next"}'
)
_KEYS = {
    "offset": set(),
    "page": {"start"},
    "cursor": {"param", "header"},
    "cursor_header": {"param", "header"},
    "next": set(),
}


def checked_paging(paging: Any) -> Any:
    if paging in (None, "auto"):
        return {}
    paging = {paging: paging} if isinstance(paging, str) else paging
    ways = [way for way in _KEYS if way in paging]
    allowed = {"total", *ways, *(key for way in ways for key in _KEYS[way])}
    if len(ways) > 1 or not paging or not paging.keys() <= allowed:
        raise ValueError(f"this is no way of paging\nwrite {FORMS}")
    if re.fullmatch(r"(?i)page([_-]?(no|nr|num|number|index))?", str(paging.get("offset"))):
        name = encode_json(paging["offset"])
        raise ValueError(
            f'{name} counts pages, and an offset counts records\nwrite {{"page": {name}}}'
        )
    return paging


def with_params(url: str, params: Mapping[str, Any]) -> str:
    """Set parameters in a URL's query, and leave the rest of it as it is."""
    parts = urlsplit(url)
    kept = [
        p for p in parts.query.split("&") if p and unquote_plus(p.partition("=")[0]) not in params
    ]
    added = [
        urlencode({name: cell_text(one)})
        for name, value in params.items()
        for one in (value if isinstance(value, list | tuple) else [value])
        if one is not None
    ]
    return parts._replace(query="&".join(kept + added)).geturl()


def _with_path(body: Any, path: str, value: Any) -> Any:
    """Return a copy of a body, with a value at a dotted path."""
    name, _, rest = (
        (path, "", "") if isinstance(body, Mapping) and path in body else path.partition(".")
    )
    if body is not None and not isinstance(body, Mapping):
        raise DataError(f"json= has no object in which to set {show(path)}\ncheck paging=")
    return {
        **(body or {}),
        name: _with_path((body or {}).get(name), rest, value) if rest else value,
    }


class Pager:
    """Follows one way of paging: the one given, or the one that the first reply shows."""

    def __init__(self, url: str, paging: Mapping[str, Any], body: Any = None) -> None:
        self.given, self.paging = paging, dict(paging)
        self.way = next((way for way in _KEYS if way in paging), None)
        self.first, self.body = url, body
        if "start" in paging:
            self.first, self.body = self._with(paging["page"], paging["start"])
        self.count = self.pages = self.size = self.empty = self.first_page = 0
        self.position = 0
        """The offset or the page number to ask for."""
        self.total: int | None = None
        """The latest exact count of the records."""
        self.lowest_total: int | None = None
        self.skipped: int | None = 0
        """How many records lie before the first page, if that is known."""
        self.last_page: int | None = None
        self.may_repeat_first = False
        """Page 1 is asked for after the page with no number, and may be that page again."""
        self.may_end_in_404 = False
        """No reply has said how much there is."""
        self.is_confirming_end = False
        """The replies may mean that the pages have ended, and one more request is to tell."""
        self.names_last_page = False
        self.missing_path: str | None = None
        """The path of the cursor or URL, if the first page lacks it and no page has followed."""

    def _is_in_body(self, name: str) -> bool:
        in_url = dict(parse_qsl(urlsplit(self.first).query, keep_blank_values=True))
        return isinstance(self.body, Mapping) and not name.startswith("?") and name not in in_url

    def _with(self, name: str, value: Any) -> tuple[str, Any]:
        """Return the first URL and body, with a parameter set in one of them."""
        if self._is_in_body(name):
            return self.first, _with_path(self.body, name, value)
        return with_params(self.first, {name.removeprefix("?"): value}), self.body

    def request(self, name: str | None = None, value: Any = None) -> Request:
        url, body = self._with(name, value) if name else (self.first, self.body)
        return Request(url, None, None if body is None else encode_json(body))

    @property
    def expected(self) -> int | None:
        """How many records must come, by the replies' own count."""
        if self.lowest_total is None or self.skipped is None:
            return None
        return self.lowest_total - self.skipped

    @property
    def has_all(self) -> bool:
        return self.total is not None and self.count == self.total - (self.skipped or 0)

    def total_in(self, page: Page) -> int | None:
        if "total" not in self.paging:
            is_of_this_page = self.count and page.items and page.exact_total == len(page.items)
            return None if is_of_this_page else page.exact_total
        if (path := self.paging["total"]) is None or not page.reply.body:
            return None
        try:
            total = value_at(page.reply.body, path)
            return None if total is None else int(total)
        except DataError as error:
            if self.pages:
                return None
            raise DataError(f'{error}\nchange "total" in paging=') from None
        except (TypeError, ValueError):
            raise DataError(f'{show(path)} holds no number\nchange "total" in paging=') from None

    def next_request(self, page: Page, kept: int) -> Request | None:
        """Count a page that had `kept` new records, and return the request for the next."""
        size = len(page.items)
        if (total := self.total_in(page)) is not None:
            self.total = total
            self.lowest_total = min(total, self.lowest_total or total)
        is_short = size < (page.number(PagingRole.LIMIT) or self.size)
        self.count, self.pages, self.size = self.count + kept, self.pages + 1, size or self.size
        self.empty = 0 if size else self.empty + 1
        if self.pages == 1:
            self._begin(page)
        has_all = self.has_all and not page.says_more
        # A total that equals the first page may count that page alone.
        may_count_one_page = has_all and self.pages == 1 and self.total == size > 0
        self.is_confirming_end = may_count_one_page and (self.way in self.given or bool(page.link))
        pointer = self._pointer_in(page)
        # A full page that reaches the total is not trusted to be the last: totals can be capped.
        if page.is_last or (has_all and is_short and not self.is_confirming_end):
            return None
        if self.way not in ("offset", "page"):
            return self._by_pointer(page, pointer)
        step = self._step_offset if self.way == "offset" else self._step_page
        has_more = step(page, size) or page.says_more or (size and page.implies_more())
        return self._at(self.position) if has_more or self.is_confirming_end else None

    def _begin(self, page: Page) -> None:
        offset = page.first(PagingRole.OFFSET)
        # A bare `start` is often no parameter at all.
        is_named = offset and not offset.is_header and offset.name.lower() != "start"
        if not self.way and not page.link and page.total and offset and is_named:
            name = next(iter(offset.words & {"skip", "offset"}), offset.name)
            self.way, self.paging["offset"] = "offset", name
        asked = {entry.role: entry.value for entry in paging_parameters(self.first)}
        number = self._given("page") or asked.get(PagingRole.PAGE, 0)
        has_cursor = self._given("param") or asked.keys() & {PagingRole.CURSOR, PagingRole.NEXT}
        offset_asked = self._given("offset") or asked.get(PagingRole.OFFSET, 0)
        if offset_asked > (self.total or 0) and page.items:
            offset_asked = 0  # it is a filter, such as a `start` time
        has_previous = any(e.value and e.words & {"prev", "previous"} for e in page.entries)
        is_midway = number > 1 or (number == 1 and has_previous)  # pages may count from 0
        self.skipped = None if is_midway or has_cursor else offset_asked

    def _given(self, key: str) -> int | None:
        """Return the value that the first URL gives to the parameter named in `paging[key]`."""
        has_cursor = key == "param" and self.way in ("cursor", "cursor_header")
        name = self.paging.get(key, "cursor" if has_cursor else "")
        text = dict(parse_qsl(urlsplit(self.first).query)).get(name.removeprefix("?"))
        if name and self._is_in_body(name):
            with suppress(DataError):
                text = cell_text(value_at(self.body, name)) or None
        if text is None or text.isdecimal():
            return None if text is None else int(text)
        return int(key == "param" and text != "*")

    def _pointer_in(self, page: Page) -> Any:
        """Return the cursor or URL of the next page, if there is one."""
        self.missing_path = None
        if self.way not in ("cursor", "cursor_header", "next"):
            return page.link
        path, reply = self.paging[self.way], page.reply
        try:
            is_header = self.way == "cursor_header"
            pointer = reply.headers[path] if is_header else value_at(reply.body, path)
        except (KeyError, DataError):  # a last page may lack it
            self.missing_path = path if self.pages == 1 else None
            return None
        is_an_id = "-1" in path.split(".")
        return None if pointer in NO_CURSOR and not is_an_id else pointer

    def _by_pointer(self, page: Page, pointer: Any) -> Request | None:
        is_unsendable = isinstance(pointer, dict) and (
            self.body is None or self.way != "cursor" or not pointer
        )
        if pointer is None or is_unsendable or self._has_run_out(page):
            return None
        if self.way is None:
            return self.request()._replace(url=pointer)
        if self.way == "next":
            url = body_url(page.reply, self.paging["next"], str(pointer))
            return self.request()._replace(url=url)
        if "header" in self.paging:
            return self.request()._replace(cursor_header=(self.paging["header"], str(pointer)))
        return self.request(self.paging.get("param", "cursor"), pointer)

    def _has_run_out(self, page: Page) -> bool:
        """Return whether the records have ended, as CKAN links to a next offset for ever."""
        if page.says_more or not self.empty:
            return False
        if self.expected is not None:
            return self.count >= self.expected
        roles = [entry.role for entry in paging_parameters(page.reply.url)]
        return self.empty >= 3 and PagingRole.OFFSET in roles

    def is_by_position(self, page: Page) -> bool:
        """Return whether a deleted record moves the later ones to other pages."""
        asked = paging_parameters(page.reply.url) if self.way in (None, "next") else []
        return self.way in ("offset", "page") or any(entry.role in POSITIONS for entry in asked)

    def is_ignored(self, page: Page) -> bool:
        """Return whether the reply is from an earlier offset than the one asked for."""
        echo = page.number(PagingRole.OFFSET) if self.way == "offset" and page.items else None
        return echo is not None and echo < self.position

    def _step_offset(self, page: Page, size: int) -> bool:
        """Move to the next offset, and return whether the counts leave records there."""
        if self.pages == 1:
            counts_from_one = page.number(PagingRole.OFFSET) == 1 and size > 1
            self.position = self._given("offset") or int(counts_from_one)
            self.first_page = int(self.position == 1)  # an offset of 1 may be the first record
        # What came counts, as a server may cap the size of a page. An empty page is stepped over.
        self.position += size or page.number(PagingRole.LIMIT) or self.size or 1
        if self.total is None or self.count > self.total:
            return size > 0
        return self.position < self.total + self.first_page

    def _step_page(self, page: Page, size: int) -> bool:
        """Move to the next page number, and return whether the counts leave records there."""
        if self.pages == 1:
            known = self._given("page")
            known = page.number(PagingRole.PAGE) if known is None else known
            self.position, self.may_repeat_first = known or 0, known is None
            self.first_page = min(self.position, 1)
        else:
            self.may_repeat_first = False
        self.position += 1
        self.last_page = page.number(PagingRole.PAGES) or self.last_page
        self.names_last_page |= page.names_last_page()
        if self.last_page is not None:
            is_due = self.position - self.first_page < self.last_page
            may_be_last = self.names_last_page and self.position == self.last_page
            self.is_confirming_end = may_be_last and not (is_due or (size and page.implies_more()))
            return is_due
        if self.total is not None and self.count <= self.total:
            has_room = self.empty < 3 or self.pages * self.size < self.total
            return self.count < self.total and has_room
        self.may_end_in_404 = not page.implies_more()
        return size > 0 or page.link is not None

    def _at(self, position: int) -> Request:
        self.position = position
        return self.request(self.paging[self.way or ""], position)

    def after_repeat(self) -> Request:
        """Ask for page 2, as page 1 proved to be the page with no number."""
        self.may_repeat_first, self.first_page = False, 1
        return self._at(2)

    def step_back(self, deleted: int) -> Request:
        """Ask again from an earlier offset, as records were deleted since the last page."""
        assert self.total is not None
        self.total -= deleted
        return self._at(max(self.position - deleted, 0))
