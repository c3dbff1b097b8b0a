"""Reading an API page by page, and checking that no page was missed."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from pipekit import DataError, Part
from pipekit.io.http.discovery import discover
from pipekit.io.http.page import Certainty, Page, Sign, fingerprint
from pipekit.io.http.pager import PAGING_EXAMPLES, Pager, Paging, paging_text
from pipekit.io.http.records import (
    check_complete,
    errors_in,
    holds_objects,
    longest_list_inside,
    records_of,
    value_at_root,
)
from pipekit.io.http.roles import PagingRole
from pipekit.plugin import listing, show
from pipekit.transport.http.client import Client, Reply, Request, RequestError
from pipekit.transport.http.urls import origin_of, without_login

MAX_EMPTY_PAGES = 1_000

_ENDLESS = "so the pages would never end"
_STATUSES_PAST_THE_END = (400, 404, 416, 422)


class Reader:
    """One pass over an API.

    Without `follows_pages`, the first page is taken as the only one. Without `probes`, a weak
    sign of more pages starts no search for a second one.
    """

    def __init__(
        self, client: Client, pager: Pager, root: str | None, *, follows_pages: bool, probes: bool
    ) -> None:
        self.client = client
        self.pager = pager
        self.root = root
        self.follows_pages = follows_pages
        self.probes = probes
        self.name = client.safe_name(pager.first_url)
        self.notice = client.context.notice

        self.is_one_value = False
        """The first reply has no list at `root`, so what it has there is one record."""
        self._is_bare_list = False
        """The body of a reply was the list of records itself."""
        self._keys_seen: set[str] = set()
        """The top-level keys of the replies so far."""
        self._working_origins = {client.origin}
        """The origins that get the credentials, or have sent records without them."""
        self._previous_records: list[bytes] = []
        """The fingerprints of the records of the page before."""
        self._shift = 0
        """How many records of the page before may have moved into this one."""

    def parts(self) -> Iterator[Part]:
        """Yield the records of each page. A page is asked for when the one before is used up."""
        first = self._read(self.pager.first_request())
        if not self.follows_pages:
            yield _part(first.items, f"{self.name} page 1")
            return
        first_size = len(first.items)
        yield from self._parts_from(first)
        if self.pager.records_read == first_size and not self._has_proved_end():
            self._check_only_page(first)
        self._check_count()

    def _parts_from(self, first: Page) -> Iterator[Part]:
        pager = self.pager
        visited = {hash(pager.first_request())}
        page: Page | None = first
        while page is not None:
            page_name = f"{self.name} page {pager.pages_read + 1}"
            items = self._new_items(page)
            # This comes first, as later stages may change the records, and one may hold the cursor.
            request = pager.next_request(page, len(items))
            yield _part(items, page_name)

            if hash(request) in visited:
                self._check_return_is_end(page, page_name)
                return
            self._check_empty_pages(page_name)
            if request is None:
                self._check_last_page(page, page_name)
                return
            visited.add(hash(request))
            page = self._read_next(request)

    # Getting a page

    def _fetch(self, request: Request, root: str | None = None) -> Page:
        """Return a page, without checking it or noting anything about it."""
        return self.client.send(request, partial(self._page_of, root=root or self.root))

    def _page_of(self, reply: Reply, root: str | None) -> Page:
        if reply.body == [] and self.client.withholds_credentials(reply.url):
            return Page(reply, root, [])  # the credentials are at fault, and not `root`
        try:
            items = records_of(reply, root, self._keys_seen, self.client)
            return Page(reply, root, items)
        except RequestError:
            raise
        except DataError as error:
            raise DataError(f"{self.name}: {error}") from None

    def _probe(self, request: Request, root: str | None = None) -> Page:
        """Fetch a page in the search for a way of paging."""
        page = self._fetch(request, root)
        if not page.items and self.client.withholds_credentials(page.reply.url):
            raise DataError("an empty page that got no credentials proves no end")
        return page

    def _read(self, request: Request) -> Page:
        """Fetch a page whose records are to be used, and check it."""
        page = self._fetch(request)
        reply = page.reply
        check_complete(page, self.name)
        self._check_origin(page)
        self._track_shape(reply.body)
        if self.root:
            self._note_errors(reply)
        if self.pager.pages_read == 0:
            self._check_root(page)
            with suppress(DataError):
                self.is_one_value = not isinstance(value_at_root(reply, self.root), list)
        return page

    def _read_next(self, request: Request) -> Page | None:
        """Return the next page, or None if the API shows that the pages have ended."""
        pager = self.pager
        self._shift = 0
        while True:
            try:
                page = self._read(request)
            except RequestError as error:
                if self._means_end(error):
                    return None
                raise

            if pager.is_offset_ignored(page):
                if pager.is_confirming_end:
                    return None
                parameter = f"{pager.paging['offset']}={pager.position}"
                raise self._paging_error(f"the server ignores {parameter}")

            if page.items and page.fingerprints == self._previous_records:
                if pager.may_repeat_first:
                    request = pager.request_after_repeat()
                    continue
                if (pager.has_all or pager.is_confirming_end) and not page.says_more:
                    return None
                raise self._paging_error(
                    "the server sent the same page twice, so it ignores our paging"
                )

            deleted = self._records_deleted(page)
            self._shift += abs(deleted)
            if deleted <= 0:
                return page
            request = pager.step_back(deleted)

    def _means_end(self, error: RequestError) -> bool:
        """Tell whether an error status only says that there is no such page."""
        if self.pager.is_confirming_end and error.status in _STATUSES_PAST_THE_END:
            return True
        return self.pager.may_end_in_404 and error.status == 404

    # Records that change while the pages are read

    def _records_deleted(self, page: Page) -> int:
        """Return how far the total fell since the last page, if that moves the later records.

        The number is negative if the total rose.
        """
        pager = self.pager
        total = pager.total_in(page)
        if total is None or pager.total is None or total == pager.total:
            return 0
        if not pager.is_by_position(page):
            return 0
        deleted = pager.total - total
        if deleted < 0:
            return deleted
        if not page.items and (pager.has_all or total == 0):
            return 0  # past the end, some APIs count nothing
        is_within_previous_page = self._shift + deleted < len(self._previous_records)
        if pager.way == "offset" and is_within_previous_page:
            return deleted
        raise DataError(
            f"the API's total fell from {pager.total:,} to {total:,} while its pages were "
            f"read, so records may have been skipped\nrun again, or {self._hint_to_ignore_total()}"
        )

    def _new_items(self, page: Page) -> list[Any]:
        """Leave out the records that the page before had, where offsets are known to slip."""
        previous = self._previous_records
        self._previous_records = page.fingerprints
        if self.pager.way != "offset":
            return page.items
        seen = set(previous)
        if seen.isdisjoint(page.fingerprints):
            return page.items

        may_have_slipped = self.pager.total is None or len(previous) < len(page.items)
        new_items = []
        for index, item in enumerate(page.items):
            if page.fingerprints[index] in seen:
                # Without an id, two equal records may be two real ones.
                has_id = isinstance(item, dict) and "id" in item
                if index < self._shift or (may_have_slipped and has_id):
                    continue
            new_items.append(item)
        return new_items

    # Checks of each page

    def _check_origin(self, page: Page) -> None:
        """Refuse a page that may be empty only because the credentials were not sent for it."""
        url = page.reply.url
        if not self.client.withholds_credentials(url):
            return
        if page.items:
            self._working_origins.add(origin_of(url))
        if origin_of(url) in self._working_origins or self.pager.has_all:
            return
        parts = urlsplit(without_login(url))
        address = f"{parts.scheme}://{parts.netloc}"
        cause = (
            f"{self.name} leads to {address}, which got no credentials, "
            "as it is another origin, and sent no records"
        )
        if parts.scheme in ("https", self.client.origin.scheme):  # never advise giving up TLS
            cause += f"\nif it may have the credentials, start your URL with {address}"
        if self.pager.pages_read:
            # The link works, so another way of paging is worth only a short search.
            raise self._paging_error(cause, Certainty.POSSIBLE)
        raise DataError(cause)

    def _track_shape(self, body: Any) -> None:
        """Note a body's shape, and refuse an object where the earlier pages were lists."""
        if isinstance(body, list) and not self.root:
            self._is_bare_list = True
        if not isinstance(body, dict):
            return
        if body and self._is_bare_list:
            raise DataError(
                f"{self.name} answered with no list after page {self.pager.pages_read}; "
                f"the keys are {listing(body)}\nrun again, or check paging="
            )
        self._keys_seen.update(body)

    def _note_errors(self, reply: Reply) -> None:
        if errors := errors_in(reply, self.root):
            excerpt = self.client.excerpt(errors)
            self.notice(f"{self.name} lists errors beside its records: {excerpt}")

    def _check_empty_pages(self, page_name: str) -> None:
        empty_pages = self.pager.empty_pages
        if empty_pages > MAX_EMPTY_PAGES:
            self._check_count()
            raise self._paging_error(f"{page_name} follows {empty_pages} empty pages, {_ENDLESS}")

    # Checks of `root`

    def _check_root(self, first: Page) -> None:
        """Refuse to read a page of records as if it were one record."""
        inner = longest_list_inside(first.reply, self.root)
        if inner is None:
            if self.follows_pages and not (self.root or self.pager.way or first.link):
                self._check_page_without_list(first.reply)
            return
        verb = "write" if self.root else "add"
        hint = f'for the list in it, {verb} root="{inner.root}"'
        # If the pages go on beside `root`, the object there is one record of many.
        is_paged_record = bool(self.root and first.implies_more())
        if self.follows_pages and not is_paged_record and self._has_further_pages(inner):
            raise DataError(
                f"the reply of {self.name} is a page of records\n"
                f"{hint}, or paging=None for one record"
            )
        if not self.root and holds_objects(inner.items):
            self.notice(f"the reply of {self.name} is read as one record; {hint}")

    def _has_further_pages(self, page: Page) -> bool:
        # A record may have a total beside a list of tags.
        expected = page.exact_total if holds_objects(page.items) else None
        sign = page.sign_of_more(expected)
        if sign is None:
            return False
        if sign.certainty is not Certainty.POSSIBLE:
            return True
        if not self.probes:
            return False
        probe = partial(self._probe, root=page.root)
        return discover(probe, self.pager, page, sign.certainty).paging is not None

    def _check_page_without_list(self, reply: Reply) -> None:
        """Refuse one of several pages whose records are keyed by id, or absent."""
        if not isinstance(reply.body, dict) or "id" in reply.body:
            return
        page = Page.without_records(reply._replace(headers={}))
        has_cursor = any(
            entry.role is PagingRole.NEXT and len(entry.words) > 1 for entry in page.pointers()
        )
        if page.link or page.number(PagingRole.MORE) or has_cursor:
            reason = page.implies_more() or "it has a cursor"
            raise DataError(
                f"the reply of {self.name} is one of several pages ({reason})\n"
                "name its records with root=, or write paging=None for one record"
            )

    # Checks at the end

    def _check_return_is_end(self, page: Page, page_name: str) -> None:
        """Check a page that leads to an earlier one. Some APIs end by repeating the last cursor."""
        if page.says_more or (page.items and not self.pager.has_all):
            raise self._paging_error(f"{page_name} leads back to an earlier page, {_ENDLESS}")

    def _check_last_page(self, page: Page, page_name: str) -> None:
        """Refuse a later page that signals more, where `paging=` gives no next request."""
        if self.pager.pages_read == 1:
            return
        reason = page.says_more
        if page.items and not self.pager.has_all:
            reason = page.implies_more()
        if reason:
            raise self._paging_error(
                f"{page_name} has more pages ({reason}), which paging= does not reach"
            )

    def _has_proved_end(self) -> bool:
        """Tell whether a second request, by the API's own link or count, has shown the end."""
        pager = self.pager
        return pager.pages_read > 1 and (pager.has_all or pager.way is None)

    def _check_only_page(self, first: Page) -> None:
        """Check that the first page is the only one, as no record came after it."""
        pager = self.pager
        sign = first.sign_of_more(pager.expected)
        if sign is not None:
            if self.probes or sign.certainty is not Certainty.POSSIBLE:
                self._search_for_second_page(first, sign)
            elif not pager.way:
                self.notice(
                    f"one page was read, though there may be more ({sign.text}); "
                    "give paging=, or paging=None if one page is all"
                )
        if pager.missing_path and not (first.is_last or pager.has_all):
            self._check_spelling(first, pager.missing_path)

    def _search_for_second_page(self, first: Page, sign: Sign) -> None:
        """Raise if a second page is found, or if a firm sign of one is not disproved."""
        finding = discover(self._probe, self.pager, self._as_sent(first), sign.certainty)
        is_firm = sign.certainty is not Certainty.POSSIBLE
        is_disproved = finding.is_at_end or self.pager.pages_read > 1
        if finding.paging or (is_firm and not is_disproved):
            raise self._unread_pages_error(sign, finding.paging)
        if first.says_more:
            self.notice(f"no record followed the first page of {self.name}, yet {first.says_more}")

    def _as_sent(self, first: Page) -> Page:
        """Return the first page as the API sends it: later stages may have changed its records."""
        is_intact = list(map(fingerprint, first.items)) == first.fingerprints
        if first.items and is_intact and self.pager.pages_read == 1:
            return first
        return self._fetch(self.pager.first_request())

    def _check_spelling(self, first: Page, path: str) -> None:
        """Tell a misspelled path from an only page that lacks its cursor."""
        paths_by_key = {
            entry.key: entry.path
            for entry in first.entries
            if entry.value and entry.role is PagingRole.UNKNOWN
        }
        _, _, key = path.rpartition(".")
        if close_keys := get_close_matches(key, paths_by_key, n=1, cutoff=0.75):
            raise DataError(
                f"the reply has nothing at {show(path)}, which paging= names\n"
                f"did you mean {paths_by_key[close_keys[0]]}?"
            )
        if first.items:
            self.notice(f"the first reply has nothing at {show(path)}, so it is the only page")

    def _check_count(self) -> None:
        """Refuse fewer records than the API has counted."""
        expected = self.pager.expected
        read = self.pager.records_read
        if expected is not None and read < expected:
            raise DataError(
                f"the API counts {expected:,} records, and its pages held {read:,}\n"
                f"if it limits how far you can page, ask for less with params=\n"
                f"{self._hint_to_ignore_total()}"
            )

    # Wording errors

    def _unread_pages_error(self, sign: Sign, found: Paging | None) -> DataError:
        pager = self.pager
        cause = f"the reply has more pages ({sign.text})"
        if pager.missing_path:
            cause += f", and nothing at {show(pager.missing_path)}, which paging= names"
        elif pager.way in pager.given:
            cause += ", which paging= does not reach"
        lines = [cause, self._hint_for_paging(found)]
        if not found and (pager.expected or 0) > pager.records_read:
            lines.append(self._hint_to_ignore_total())
        return DataError("\n".join(lines))

    def _paging_error(self, cause: str, certainty: Certainty = Certainty.SURE) -> DataError:
        """Return an error about the way of paging, with a better way if one can be found."""
        first = self._fetch(self.pager.first_request())
        found = discover(self._probe, self.pager, first, certainty).paging
        if found and found.items() <= self.pager.paging.items():  # it is the way that has failed
            found = None
        return DataError(f"{cause}\n{self._hint_for_paging(found)}")

    def _hint_for_paging(self, found: Paging | None) -> str:
        fix = f"see the API's docs for which fits: {PAGING_EXAMPLES}"
        if found:
            if "total" in self.pager.given:
                found = found | {"total": self.pager.given["total"]}
            fix = f"write {paging_text(found)}"
        return f"{fix}; paging=None takes the first page only"

    def _hint_to_ignore_total(self) -> str:
        paging = {**self.pager.given, "total": None}
        return f"if the API's total is wrong, write {paging_text(paging)}"


def _part(items: list[Any], page_name: str) -> Part:
    """Return a page's records as a part, in which an error names a record by its index."""
    return Part(items, origin=page_name, lines=map(" [{}]".format, count()))
