"""The signs in one reply that further pages exist."""

import math
import re
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urljoin, urlsplit

import msgspec

from pipekit import DataError
from pipekit.io.http import entries, names
from pipekit.io.http.entries import Entry
from pipekit.io.http.names import MONEY, PagingRole, words_of
from pipekit.plugin import leaves, value_at
from pipekit.transport.http.client import Reply, header_url

NO_CURSOR = (None, "", 0, "0", -1, "null")
POSITIONS = (PagingRole.OFFSET, PagingRole.PAGE)
POINTERS = (PagingRole.NEXT, PagingRole.CURSOR)
COUNTS = (PagingRole.TOTAL, PagingRole.COUNT, PagingRole.ESTIMATE)
_SEARCH_RESULTS = ("entry", "entries", "results", "records", "rows", "hits")
_FINISHED = ("completed", "finished")
_LEAST_TIMESTAMP = 10**9  # in seconds since 1970, this is in 2001
_DATE = re.compile(r"\d{4}-\d\d-\d\d")

fingerprint = msgspec.json.Encoder(enc_hook=repr).encode


class Certainty(Enum):
    SURE = auto()
    LIKELY = auto()  # more, unless the next page proves to be empty
    POSSIBLE = auto()  # no more, unless a next page is found


class Sign(NamedTuple):
    text: str
    certainty: Certainty


def body_url(reply: Reply, path: str, link: str) -> str:
    """Resolve the link at a path of a reply's body."""
    try:
        return urljoin(reply.url, _missing_prefix(reply, path, link) + link)
    except ValueError:
        raise DataError("the reply's next link is not a valid URL\ncheck paging=") from None


def _missing_prefix(reply: Reply, path: str, link: str) -> str:
    """Return the path of the `base` beside a link, if the reply's URL has it and the link not.

    The host of `base` is left aside, as it may not be the one by which the user reaches the API.
    """
    if not link.startswith("/") or link.startswith("//"):
        return ""
    try:
        base = value_at(reply.body, ".".join([*path.split(".")[:-1], "base"]))
    except DataError:
        return ""
    prefix = urlsplit(str(base)).path.rstrip("/")
    if _is_under(reply.url, prefix) and not _is_under(link, prefix):
        return prefix
    return ""


def _is_under(url: str, prefix: str) -> bool:
    return f"{urlsplit(url).path}/".startswith(f"{prefix}/")


def paging_parameters(url: str) -> list[Entry]:
    """Return the parameters of a URL that say where its page starts."""
    query = {name: text for name, text in parse_qsl(urlsplit(url).query) if not _DATE.match(text)}
    return [entry for entry in entries.in_headers(query) if entry.role in POSITIONS + POINTERS]


class Page:
    """A reply whose records are `items`, under `root`, and its links, cursors, flags and counts."""

    def __init__(self, reply: Reply, root: str | None, items: list[Any]) -> None:
        self.reply, self.root, self.items = reply, root, items
        is_one_key = isinstance(reply.body, dict) and root in reply.body
        path = [] if not root else [root] if is_one_key else root.split(".")
        self.list_name = path[-1] if path else ""
        self.entries = self._relevant = [
            *entries.in_body(reply.body, path),
            *entries.in_headers(reply.headers, self.list_name),
            *entries.in_content_range(reply.headers),
        ]
        in_header = entries.next_in_link_header(reply.headers.get("Link", ""))
        self.link = header_url(reply.url, in_header[0]) if in_header else self._link_in_entries()
        self._ignore_fields_of_records()
        self.total = self._total()
        self.exact_total = self.total.value if self.total and not self._is_estimate() else None
        self.says_more = self._says_more()
        says_last = self.near(PagingRole.MORE, PagingRole.LAST) or (in_header and not in_header[1])
        self.is_last = bool(says_last) and not self.says_more

    @cached_property
    def fingerprints(self) -> list[bytes]:
        """The records as JSON, for comparing pages."""
        return list(map(fingerprint, self.items))

    def find(self, *roles: PagingRole) -> list[Entry]:
        """Return the entries with these roles, in the order of the roles."""
        return [entry for role in roles for entry in self._relevant if entry.role is role]

    def near(self, *roles: PagingRole) -> list[Entry]:
        return [entry for entry in self.find(*roles) if entry.is_near]

    def first(self, role: PagingRole) -> Entry | None:
        return next(iter(self.near(role)), None)

    def number(self, role: PagingRole) -> int | None:
        return next((int(entry.value) for entry in self.near(role)), None)

    def _siblings(self, entry: Entry) -> list[Entry]:
        return [other for other in self.entries if other.parent == entry.parent]

    def names_last_page(self) -> bool:
        """Return whether it numbers the last page. From 0, that is less than the count of pages."""
        return any(entry.words & {"last", "max"} for entry in self.near(PagingRole.PAGES)[:1])

    def _link_in_entries(self) -> str | None:
        links = (e for e in self.near(*POINTERS) if names.is_plain_link(e.name, self.list_name))
        urls = [entry for entry in links if entry.is_url]
        if not urls:
            return None
        link = min(urls, key=lambda entry: not entry.value.startswith("http"))
        return body_url(self.reply, link.path, link.value)

    def _ignore_fields_of_records(self) -> None:
        """Ignore an order's `total` or a task's `done`, which are not about the list inside it."""
        is_paged = self.link or self.near(
            *POSITIONS, PagingRole.LIMIT, PagingRole.PAGES, PagingRole.MORE
        )
        if is_paged or self.list_name in _SEARCH_RESULTS:
            return
        records = {entry.parent for entry in self.entries if entry.name == "id"}
        fields = self.find(PagingRole.TOTAL, PagingRole.COUNT, PagingRole.DONE, PagingRole.CUT)
        ignored = [entry for entry in fields if entry.parent in records and len(entry.words) == 1]
        self._relevant = [entry for entry in self.entries if entry not in ignored]

    def _total(self) -> Entry | None:
        """Return the count of all the records, from the name that says it most plainly."""
        totals = [entry for entry in self.find(PagingRole.TOTAL) if not self._is_money(entry)]
        totals = [entry for entry in totals if entry.is_near or len(entry.words) > 1]
        count = self.first(PagingRole.COUNT)
        may_be_a_limit = self.near(*POSITIONS) and not self.near(PagingRole.LIMIT)
        if not totals and count and count.value > len(self.items) and not may_be_a_limit:
            return count
        return max(totals, key=self._plainness, default=None)

    def _plainness(self, entry: Entry) -> tuple[bool, bool, int]:
        return entry.is_near, bool(entry.words & words_of(self.list_name)), entry.value

    def _is_money(self, total: Entry) -> bool:
        is_paged = self.link or self.near(*POSITIONS, PagingRole.LIMIT)
        if is_paged or total.words != {"total"} or total.is_header:
            return False
        if any(entry.words & (MONEY - {"currency"}) for entry in self._siblings(total)):
            return True
        return total.value > len(self.items) and _is_sum_of_lines(total.value, self.items)

    def _is_estimate(self) -> bool:
        is_flagged = self.number(PagingRole.EXACT) == 0 or self.number(PagingRole.INEXACT) == 1
        return is_flagged or bool(self.total and self._is_lower_bound(self.total))

    def _is_lower_bound(self, total: Entry) -> bool:
        return any(entry.value == "gte" for entry in self._siblings(total))

    def _says_more(self) -> str | None:
        """Return where the reply states outright that it is not the last."""
        for entry in self.find(PagingRole.MORE, PagingRole.CUT):
            if entry.value:
                return f"{entry.label} is {str(entry.value).lower()}"
        for entry in self.near(PagingRole.LAST, PagingRole.DONE):
            if not entry.value:
                return f"{entry.label} is false"
        page, pages = self.number(PagingRole.PAGE), self.number(PagingRole.PAGES)
        if page is not None and pages is not None and page + 1 < pages:  # they may count from 0
            return f"it is page {page} of {pages}"
        return None

    def pointers(self) -> list[Entry]:
        """Return the cursors and URLs that may lead on, likeliest first, except those we sent."""
        sent = {value for _, value in parse_qsl(urlsplit(self.reply.url).query)}
        if self.reply.sent:
            sent.update(map(str, leaves(msgspec.json.decode(self.reply.sent))))
        if all(entry.value != len(self.items) for entry in paging_parameters(self.reply.url)):
            sent.discard(str(len(self.items)))  # after limit=10, a cursor of 10 is no echo
        named = [
            entry
            for entry in self.find(*POINTERS)
            if entry.value not in NO_CURSOR and str(entry.value) not in sent
            if not _DATE.match(str(entry.value)) or names.may_page_by_date(entry.name)
        ]
        named.sort(key=lambda entry: (not entry.is_near, not entry.is_url))
        return named + [entry for entry in self._later_urls() if "last" not in entry.words]

    def _later_urls(self) -> list[Entry]:
        urls = (
            entry for entry in self.find(PagingRole.UNKNOWN) if entry.is_url and "?" in entry.value
        )
        return [entry for entry in urls if _is_later(entry.value, self.reply.url)]

    def implies_more(self) -> str | None:
        """Return why this cannot be the last page, wherever it stands among the pages."""
        if self.says_more or self.is_last:
            return self.says_more
        if self.link:
            return "it has a next link"
        named = (
            entry for entry in self.pointers() if entry.role is PagingRole.NEXT and entry.is_near
        )
        return next((f"{entry.label} is set" for entry in named), None)

    def sign(self, expected: int | None) -> Sign | None:
        """Return why a first page may not be the only one, when `expected` records are due."""
        size = len(self.items)
        if self.says_more:
            return Sign(self.says_more, Certainty.SURE)
        if expected is not None and expected > size:
            return Sign(f"it counts {expected:,} records, and holds {size:,}", Certainty.SURE)
        if self.total and self.total.value > size and self._is_lower_bound(self.total):
            return Sign(f"it counts at least {self.total.value:,} records", Certainty.SURE)
        is_all = expected == size
        # On a later page, hasMoreBefore speaks of what was read. On the first, it cannot.
        for entry in self.near(PagingRole.UNRELATED):
            if entry.value is True and "more" in entry.words and not is_all:
                return Sign(f"{entry.label} is true", Certainty.LIKELY)
        if self.is_last:
            return None
        if self.link and not is_all:
            return Sign("it has a next link", Certainty.SURE)
        if pointers := self.pointers():
            # Without an offset beside it, a total may be that of this page alone.
            is_counted = is_all and (
                pointers[0].role is PagingRole.CURSOR
                or names.is_vague(pointers[0].name)
                or self.near(PagingRole.OFFSET)
                or size < (self.number(PagingRole.LIMIT) or 1)
            )
            is_weak = is_counted or all(map(self._may_be_on_last_page, pointers))
            certainty = Certainty.POSSIBLE if is_weak else Certainty.LIKELY
            return Sign(f"{pointers[0].label} is set", certainty)
        if not is_all and (later := self._later_urls()):
            return Sign(f"{later[0].label} links to a later page", Certainty.LIKELY)
        pages, page = self.number(PagingRole.PAGES), self.number(PagingRole.PAGE)
        if pages is not None and pages > max(page or 0, 1):
            return Sign(f"it counts {pages} pages", Certainty.SURE)
        if (page, pages) == (0, 1) and self.names_last_page():
            return Sign("it is page 0, and the last is page 1", Certainty.POSSIBLE)
        has_blank_next = any(not entry.value for entry in self.near(PagingRole.NEXT))
        if is_all or has_blank_next or pages is not None or not size:
            return None
        return self._sign_by_size(size)

    def _may_be_on_last_page(self, pointer: Entry) -> bool:
        """Return whether it is a bare token, such as a login, or marks one of a page's two ends."""
        others = (e for e in self._siblings(pointer) if e.role is PagingRole.UNRELATED and e.value)
        is_paired = any(entry.words & {"before", "start"} for entry in others)
        return pointer.path == "token" or (pointer.role is PagingRole.CURSOR and is_paired)

    def _sign_by_size(self, size: int) -> Sign | None:
        position, limit = self.near(*POSITIONS), self.number(PagingRole.LIMIT)
        if self.reply.status == 206:
            return Sign("its status is 206, Partial Content", Certainty.LIKELY)
        larger = [entry for entry in self.entries if _may_count(entry) and entry.value > size]
        is_cut = size >= 10 and size % 5 == 0 and not any(e.name == "id" for e in self.entries)
        for entry in larger:
            if is_cut and entry.is_near and names.says_count(entry.name) and entry != self.total:
                return Sign(f"{entry.label} is {entry.value:,}", Certainty.LIKELY)
        if limit == size:
            return Sign("this page is full", Certainty.LIKELY if position else Certainty.POSSIBLE)
        if position and limit is None:
            return Sign("it gives its position, and no total", Certainty.POSSIBLE)
        unfinished = [e for e in self.entries if e.name in _FINISHED and e.value is False]
        for entry in larger + unfinished + self.possible_cursors():
            shown = f"{entry.value:,}" if entry in larger else "set" if entry.value else "false"
            return Sign(f"{entry.label} is {shown}", Certainty.POSSIBLE)
        return None

    def possible_cursors(self) -> list[Entry]:
        # A feed that starts with its newest record goes on with those before it.
        older = [entry for entry in self.near(PagingRole.UNRELATED) if entry.name == "before"]
        values = (
            e for e in self.near(PagingRole.UNKNOWN) + older if e.value and e.value is not True
        )
        return [entry for entry in values if names.may_point(entry.path)]


def _may_count(entry: Entry) -> bool:
    """Return whether it may count the records, unless its name or its size says otherwise."""
    if type(entry.value) is not int:
        return False
    if entry.role in COUNTS:
        return True
    if not entry.is_near or entry.value >= _LEAST_TIMESTAMP:
        return False
    if entry.role is PagingRole.UNKNOWN:
        return not entry.words & names.NOT_COUNTS
    return entry.role is PagingRole.UNRELATED and "total" in entry.words


def _is_later(link: str, url: str) -> bool:
    """Return whether a link leads to the same URL, at a later position."""
    try:
        link = urljoin(url, link)
    except ValueError:
        return False
    if urlsplit(link).path.rstrip("/") != urlsplit(url).path.rstrip("/"):
        return False
    here = paging_parameters(url)
    return any(p not in here and p.value not in (0, 1) for p in paging_parameters(link))


def _is_sum_of_lines(total: int, items: list[Any]) -> bool:
    """Return whether a total is the sum of the records' prices, with or without quantities."""
    if not items or not all(isinstance(item, dict) for item in items):
        return False
    prices = [[key] for key in items[0] if words_of(key) & (MONEY | {"total"})]
    quantities = [key for key in items[0] if words_of(key) & {"quantity", "qty"}]
    for keys in prices + [[*price, quantity] for price in prices for quantity in quantities]:
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            amount = sum(math.prod(float(item[key]) for key in keys) for item in items)
            if abs(amount - total) < 0.01:
                return True
    return False
