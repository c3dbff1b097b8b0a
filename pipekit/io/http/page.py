"""One page of an API's records, and the signs in it that further pages exist."""

import math
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urljoin, urlsplit

import msgspec

from pipekit import DataError
from pipekit.io.http import entries, roles
from pipekit.io.http.entries import DATE, Entry
from pipekit.io.http.roles import (
    COUNT_ROLES,
    MONEY,
    POINTER_ROLES,
    POSITION_ROLES,
    PagingRole,
    words_of,
)
from pipekit.plugin import leaves, value_at
from pipekit.transport.http.client import Reply
from pipekit.transport.http.urls import resolve_header_link

NO_CURSOR = (None, "", 0, "0", -1, "null")
"""The values by which APIs say that there is no next page."""

_NAMES_OF_SEARCH_RESULTS = ("entry", "entries", "results", "records", "rows", "hits")
_LEAST_TIMESTAMP = 10**9  # in seconds since 1970, this is in 2001

fingerprint = msgspec.json.Encoder(enc_hook=repr).encode
"""Return a record as JSON, by which it is recognised on another page."""


class Certainty(Enum):
    """How firmly a sign says that there are more pages."""

    SURE = auto()
    LIKELY = auto()  # there are more, unless the next page proves to be empty
    POSSIBLE = auto()  # there are no more, unless a next page is found


class Sign(NamedTuple):
    """A reason to think that there are more pages. `text` words it for a message."""

    text: str
    certainty: Certainty


class Page:
    """A reply whose records are `items`, at the path `root`, with what it says about paging."""

    def __init__(self, reply: Reply, root: str | None, items: list[Any]) -> None:
        self.reply = reply
        self.root = root
        self.items = items
        path = _keys_of(root, reply.body)
        self.list_name = path[-1] if path else ""
        self.entries = [
            *entries.in_body(reply.body, path),
            *entries.in_headers(reply.headers, self.list_name),
            *entries.in_content_range(reply.headers),
        ]
        self._paging_entries = self.entries
        """The entries that `find` searches. They are narrowed below, once the link is known."""

        header_link = entries.next_in_link_header(reply.headers.get("Link", ""))
        self.link: str | None
        """The absolute URL of the next page."""
        if header_link:
            self.link = resolve_header_link(reply.url, header_link.url)
        else:
            self.link = self._link_in_entries()
        self._paging_entries = self._without_fields_of_records()

        self.total = self._find_total()
        """The entry that counts the records of all pages, exactly or not."""
        self.exact_total: int | None = None
        if self.total and not self._is_estimate(self.total):
            self.exact_total = self.total.value

        self.says_more = self._statement_of_more()
        """The words in which the reply states outright that it is not the last."""
        has_flag = bool(self.near(PagingRole.MORE, PagingRole.LAST))
        links_to_nothing = header_link is not None and not header_link.has_results
        self.is_last = (has_flag or links_to_nothing) and not self.says_more
        """The reply states outright that it is the last."""

    @classmethod
    def without_records(cls, reply: Reply) -> "Page":
        """Return a page whose entries are all that is in a reply's body."""
        return cls(reply, "records", [])

    @cached_property
    def fingerprints(self) -> list[bytes]:
        """The records as JSON, for comparing pages."""
        return list(map(fingerprint, self.items))

    # Looking up entries

    def find(self, *wanted: PagingRole) -> list[Entry]:
        """Return the entries with these roles, in the order of the roles."""
        found: list[Entry] = []
        for role in wanted:
            found += [entry for entry in self._paging_entries if entry.role is role]
        return found

    def near(self, *wanted: PagingRole) -> list[Entry]:
        """Return the entries with these roles that speak of the records."""
        return [entry for entry in self.find(*wanted) if entry.is_near]

    def first(self, role: PagingRole) -> Entry | None:
        """Return the first entry with this role that speaks of the records."""
        found = self.near(role)
        return found[0] if found else None

    def number(self, role: PagingRole) -> int | None:
        """Return the value of the `first` entry with this role, as a number."""
        entry = self.first(role)
        return int(entry.value) if entry else None

    def paths_of_other_records(self) -> set[str | None]:
        """Return the paths of the objects that have an id, such as the order around its lines."""
        return {entry.parent for entry in self.entries if entry.name == "id"}

    def names_last_page(self) -> bool:
        """Tell whether it numbers the last page. From 0, that is less than the count of pages."""
        pages = self.first(PagingRole.PAGES)
        return pages is not None and bool(pages.words & {"last", "max"})

    def _siblings(self, entry: Entry) -> list[Entry]:
        return [other for other in self.entries if other.parent == entry.parent]

    def _without_fields_of_records(self) -> list[Entry]:
        """Leave out an order's `total` or a task's `done`, which are not about the list in it."""
        if self.link or self.list_name in _NAMES_OF_SEARCH_RESULTS:
            return self.entries
        if self.near(*POSITION_ROLES, PagingRole.LIMIT, PagingRole.PAGES, PagingRole.MORE):
            return self.entries
        records = self.paths_of_other_records()
        ambiguous = self.find(
            PagingRole.TOTAL, PagingRole.COUNT, PagingRole.DONE, PagingRole.TRUNCATED
        )
        fields = [entry for entry in ambiguous if entry.parent in records and len(entry.words) == 1]
        return [entry for entry in self.entries if entry not in fields]

    # The total

    def _find_total(self) -> Entry | None:
        """Return the count of all the records, from the name that says it most plainly."""
        totals = [entry for entry in self.find(PagingRole.TOTAL) if self._counts_records(entry)]
        if totals:
            return max(totals, key=self._rank_of_total)
        count = self.first(PagingRole.COUNT)
        may_be_page_size = self.near(*POSITION_ROLES) and not self.near(PagingRole.LIMIT)
        if count and count.value > len(self.items) and not may_be_page_size:
            return count
        return None

    def _counts_records(self, total: Entry) -> bool:
        if self._is_money(total):
            return False
        return total.is_near or len(total.words) > 1

    def _rank_of_total(self, total: Entry) -> tuple[bool, bool, int]:
        names_the_list = bool(total.words & words_of(self.list_name))
        return total.is_near, names_the_list, total.value

    def _is_money(self, total: Entry) -> bool:
        """Tell whether a bare `total` is a price, as that of a cart is."""
        if total.words != {"total"} or total.is_header:
            return False
        if self.link or self.near(*POSITION_ROLES, PagingRole.LIMIT):
            return False
        amounts = MONEY - {"currency"}
        if any(entry.words & amounts for entry in self._siblings(total)):
            return True
        return total.value > len(self.items) and _is_sum_of_prices(total.value, self.items)

    def _is_estimate(self, total: Entry) -> bool:
        if self.number(PagingRole.EXACT) == 0 or self.number(PagingRole.INEXACT) == 1:
            return True
        return self._is_lower_bound(total)

    def _is_lower_bound(self, total: Entry) -> bool:
        """Tell whether a total has Elasticsearch's `"relation": "gte"` beside it."""
        return any(entry.value == "gte" for entry in self._siblings(total))

    # Links and cursors

    def _link_in_entries(self) -> str | None:
        links = [
            entry
            for entry in self.near(*POINTER_ROLES)
            if entry.is_url and roles.is_next_link(entry.name, self.list_name)
        ]
        if not links:
            return None
        absolute_links = [entry for entry in links if entry.value.startswith("http")]
        link = absolute_links[0] if absolute_links else links[0]
        return resolve_body_link(self.reply, link.path, link.value)

    def pointers(self) -> list[Entry]:
        """Return the cursors and URLs that may lead on, likeliest first, except those we sent."""
        sent = self._values_sent()
        pointers = [entry for entry in self.find(*POINTER_ROLES) if _may_lead_on(entry, sent)]
        pointers.sort(key=lambda entry: (entry.is_near, entry.is_url), reverse=True)
        pointers += [entry for entry in self._links_to_later_pages() if "last" not in entry.words]
        return pointers

    def _values_sent(self) -> set[str]:
        """Return the values in the request, which a reply may merely echo."""
        url = self.reply.url
        sent = {value for _, value in parse_qsl(urlsplit(url).query)}
        if self.reply.request_body:
            body = msgspec.json.decode(self.reply.request_body)
            sent.update(map(str, leaves(body)))
        size = len(self.items)
        if all(entry.value != size for entry in entries.in_url(url)):
            sent.discard(str(size))  # after limit=10, a cursor of 10 is no echo
        return sent

    def _links_to_later_pages(self) -> list[Entry]:
        """Return the URLs that lead to a later position, though their names do not say so."""
        urls = [entry for entry in self.find(PagingRole.UNKNOWN) if entry.is_url]
        return [entry for entry in urls if _is_later_page(entry.value, self.reply.url)]

    def possible_cursors(self) -> list[Entry]:
        """Return the entries that may be cursors, though they have no role as one."""
        # A feed that starts with its newest record goes on with those before it.
        older = [entry for entry in self.near(PagingRole.UNRELATED) if entry.name == "before"]
        return [
            entry
            for entry in self.near(PagingRole.UNKNOWN) + older
            if entry.value and entry.value is not True and roles.may_be_cursor(entry.path)
        ]

    # Signs on any page

    def _statement_of_more(self) -> str | None:
        for entry in self.find(PagingRole.MORE, PagingRole.TRUNCATED):
            if entry.value:
                return f"{entry.label} is {str(entry.value).lower()}"
        for entry in self.near(PagingRole.LAST, PagingRole.DONE):
            if not entry.value:
                return f"{entry.label} is false"
        page = self.number(PagingRole.PAGE)
        pages = self.number(PagingRole.PAGES)
        if page is not None and pages is not None and page + 1 < pages:  # they may count from 0
            return f"it is page {page} of {pages}"
        return None

    def implies_more(self) -> str | None:
        """Return why this cannot be the last page, wherever it stands among the pages."""
        if self.says_more:
            return self.says_more
        if self.is_last:
            return None
        if self.link:
            return "it has a next link"
        for entry in self.pointers():
            if entry.role is PagingRole.NEXT and entry.is_near:
                return f"{entry.label} is set"
        return None

    # Signs on a first page

    def sign_of_more(self, expected: int | None) -> Sign | None:
        """Return why a first page may not be the only one, when `expected` records are due."""
        if self.says_more:
            return Sign(self.says_more, Certainty.SURE)
        has_all = expected == len(self.items)
        sign = self._sign_in_total(expected)
        if sign is None and not has_all:
            sign = self._sign_of_earlier_records()
        if sign or self.is_last:
            return sign

        sign = self._sign_in_pointers(has_all) or self._sign_in_count_of_pages()
        if sign or has_all or not self.items:
            return sign

        has_blank_next = any(not entry.value for entry in self.near(PagingRole.NEXT))
        if has_blank_next or self.first(PagingRole.PAGES):
            return None
        return self._sign_in_size() or self._weak_sign()

    def _sign_in_total(self, expected: int | None) -> Sign | None:
        size = len(self.items)
        if expected is not None and expected > size:
            return Sign(f"it counts {expected:,} records, and holds {size:,}", Certainty.SURE)
        if self.total and self.total.value > size and self._is_lower_bound(self.total):
            return Sign(f"it counts at least {self.total.value:,} records", Certainty.SURE)
        return None

    def _sign_of_earlier_records(self) -> Sign | None:
        # On a later page, hasMoreBefore speaks of what was read. On the first, it cannot.
        for entry in self.near(PagingRole.UNRELATED):
            if entry.value is True and "more" in entry.words:
                return Sign(f"{entry.label} is true", Certainty.LIKELY)
        return None

    def _sign_in_pointers(self, has_all: bool) -> Sign | None:
        if self.link and not has_all:
            return Sign("it has a next link", Certainty.SURE)
        if pointers := self.pointers():
            text = f"{pointers[0].label} is set"
            if has_all and self._trusts_total_over(pointers[0]):
                return Sign(text, Certainty.POSSIBLE)
            if all(map(self._may_be_on_last_page, pointers)):
                return Sign(text, Certainty.POSSIBLE)
            return Sign(text, Certainty.LIKELY)
        if has_all:
            return None
        if links := self._links_to_later_pages():
            return Sign(f"{links[0].label} links to a later page", Certainty.LIKELY)
        return None

    def _trusts_total_over(self, pointer: Entry) -> bool:
        """Tell whether a total that this page has reached outweighs a pointer beside it."""
        if pointer.role is PagingRole.CURSOR or roles.is_vague(pointer.name):
            return True
        # Without an offset beside it, the total of a full page may count that page alone.
        if self.near(PagingRole.OFFSET):
            return True
        page_size = self.number(PagingRole.LIMIT) or 1
        return len(self.items) < page_size

    def _may_be_on_last_page(self, pointer: Entry) -> bool:
        """Tell whether it is a bare token, such as a login, or marks one of a page's two ends."""
        if pointer.path == "token":
            return True
        if pointer.role is not PagingRole.CURSOR:
            return False
        return any(
            entry.role is PagingRole.UNRELATED and entry.value and entry.words & {"before", "start"}
            for entry in self._siblings(pointer)
        )

    def _sign_in_count_of_pages(self) -> Sign | None:
        page = self.number(PagingRole.PAGE)
        pages = self.number(PagingRole.PAGES)
        if pages is not None and pages > max(page or 0, 1):
            return Sign(f"it counts {pages} pages", Certainty.SURE)
        if page == 0 and pages == 1 and self.names_last_page():
            return Sign("it is page 0, and the last is page 1", Certainty.POSSIBLE)
        return None

    def _sign_in_size(self) -> Sign | None:
        """Return why the list looks as if the server had cut it at the size of a page."""
        if self.reply.status == 206:
            return Sign("its status is 206, Partial Content", Certainty.LIKELY)
        size = len(self.items)
        is_usual_page_size = size >= 10 and size % 5 == 0
        if is_usual_page_size and not self.paths_of_other_records():
            for entry in self._larger_counts():
                if entry.is_near and roles.names_exact_count(entry.name) and entry != self.total:
                    return Sign(f"{entry.label} is {entry.value:,}", Certainty.LIKELY)
        has_position = bool(self.near(*POSITION_ROLES))
        limit = self.number(PagingRole.LIMIT)
        if limit == size:
            certainty = Certainty.LIKELY if has_position else Certainty.POSSIBLE
            return Sign("this page is full", certainty)
        if has_position and limit is None:
            return Sign("it gives its position, and no total", Certainty.POSSIBLE)
        return None

    def _weak_sign(self) -> Sign | None:
        if counts := self._larger_counts():
            return Sign(f"{counts[0].label} is {counts[0].value:,}", Certainty.POSSIBLE)
        for entry in self.entries:
            if entry.name in ("completed", "finished") and entry.value is False:
                return Sign(f"{entry.label} is false", Certainty.POSSIBLE)
        if cursors := self.possible_cursors():
            return Sign(f"{cursors[0].label} is set", Certainty.POSSIBLE)
        return None

    def _larger_counts(self) -> list[Entry]:
        """Return the numbers that may count the records, and exceed those on this page."""
        size = len(self.items)
        return [entry for entry in self.entries if _may_count_records(entry) and entry.value > size]


def _keys_of(root: str | None, body: Any) -> list[str]:
    """Split the path of the records at its dots, unless it is one key that has dots."""
    if not root:
        return []
    if isinstance(body, dict) and root in body:
        return [root]
    return root.split(".")


def resolve_body_link(reply: Reply, path: str, link: str) -> str:
    """Return the absolute URL of the link that is at a path of a reply's body."""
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
    parent, dot, _ = path.rpartition(".")
    try:
        base = value_at(reply.body, f"{parent}{dot}base")
    except DataError:
        return ""
    prefix = urlsplit(str(base)).path.rstrip("/")
    if _is_under(reply.url, prefix) and not _is_under(link, prefix):
        return prefix
    return ""


def _is_under(url: str, prefix: str) -> bool:
    return f"{urlsplit(url).path}/".startswith(f"{prefix}/")


def _may_lead_on(pointer: Entry, sent: set[str]) -> bool:
    """Tell whether a pointer is set, and is neither an echo nor the date of something else."""
    text = str(pointer.value)
    if pointer.value in NO_CURSOR or text in sent:
        return False
    return not DATE.match(text) or roles.may_page_by_date(pointer.name)


def _is_later_page(link: str, url: str) -> bool:
    """Tell whether a link leads to the same URL, at a later position."""
    if "?" not in link:
        return False
    try:
        link = urljoin(url, link)
    except ValueError:
        return False
    if urlsplit(link).path.rstrip("/") != urlsplit(url).path.rstrip("/"):
        return False
    here = entries.in_url(url)
    changed = [parameter for parameter in entries.in_url(link) if parameter not in here]
    return any(parameter.value not in (0, 1) for parameter in changed)  # those are first pages


def _may_count_records(entry: Entry) -> bool:
    """Tell whether an entry is a number whose name and size allow it to count the records."""
    if type(entry.value) is not int:
        return False
    if entry.role in COUNT_ROLES:
        return True
    if not entry.is_near or entry.value >= _LEAST_TIMESTAMP:
        return False
    if entry.role is PagingRole.UNKNOWN:
        return not entry.words & roles.NOT_COUNTS
    return entry.role is PagingRole.UNRELATED and "total" in entry.words


def _is_sum_of_prices(total: int, items: list[Any]) -> bool:
    """Tell whether a total is the sum of the records' prices, with or without quantities."""
    if not items or not all(isinstance(item, dict) for item in items):
        return False
    prices = [key for key in items[0] if words_of(key) & (MONEY | {"total"})]
    quantities = [key for key in items[0] if words_of(key) & {"quantity", "qty"}]
    for price in prices:
        if _adds_up_to(total, items, [price]):
            return True
        if any(_adds_up_to(total, items, [price, quantity]) for quantity in quantities):
            return True
    return False


def _adds_up_to(total: int, items: list[Any], factors: list[str]) -> bool:
    """Tell whether the product of these fields, summed over the records, is the total."""
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        amount = 0.0
        for item in items:
            amount += math.prod(float(item[key]) for key in factors)
        return abs(amount - total) < 0.01
    return False
