"""Reading an API page by page, and checking that no page was missed."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from pipekit import DataError, Part
from pipekit.io.http.discovery import discover, paging_text
from pipekit.io.http.names import PagingRole
from pipekit.io.http.paging import FORMS, Pager
from pipekit.io.http.records import errors_in, holds_objects, incomplete_by, list_inside, records_of
from pipekit.io.http.signs import Certainty, Page, fingerprint
from pipekit.plugin import listing, show, value_at
from pipekit.transport.http.client import Client, Reply, Request, RequestError, origin_of

MAX_EMPTY_PAGES = 1_000
_ENDLESS = "so the pages would never end"


class Reader:
    """One pass over an API.

    With `follows` false, the first page is taken as the only one. With `probes` false, a weak
    sign of more pages starts no search for a second one.
    """

    def __init__(
        self, client: Client, pager: Pager, root: str | None, *, follows: bool, probes: bool
    ) -> None:
        self.client, self.pager, self.root, self.follows = client, pager, root, follows
        self.probes = probes
        self.origins = {client.origin}
        """The origins that get the credentials, or have sent records without them."""
        self.place, self.notice = client.shown(pager.first), client.context.notice
        self.keys: set[str] = set()
        self.is_bare_list = self.is_one_value = False
        self.before: list[bytes] = []
        """The fingerprints of the page before."""
        self.shift = 0
        """How many records of the page before may have moved into this one."""

    def parts(self) -> Iterator[Part]:
        pager = self.pager
        page = first = self._read(pager.request())
        first_size, visited = len(first.items), {hash(pager.request())}
        while True:
            origin = f"{self.place} page {pager.pages + 1}"
            items = self._new_items(page) if self.follows else page.items
            # Later stages may change the records, and a cursor may be in one of them.
            request = pager.next_request(page, len(items)) if self.follows else None
            yield Part(items, origin=origin, lines=map(" [{}]".format, count()))
            if not self.follows:
                return
            if hash(request) in visited:
                if page.says_more or (page.items and not pager.has_all):
                    raise self._failure(f"{origin} leads back to an earlier page, {_ENDLESS}")
                break  # some APIs end by giving the last cursor again
            if pager.empty > MAX_EMPTY_PAGES:
                self._check_count()
                raise self._failure(f"{origin} follows {pager.empty} empty pages, {_ENDLESS}")
            if request is None:
                self._check_last(page, origin)
                break
            visited.add(hash(request))
            if (following := self._following(request)) is None:
                break
            page = following
        is_proven = pager.pages > 1 and (pager.has_all or pager.way is None)
        if pager.count == first_size and not is_proven:
            self._check_only_page(first)
        self._check_count()

    def _fetch(self, request: Request, root: str | None = None) -> Page:
        return self.client.get(request, partial(self._page, root=root or self.root))

    def _probe(self, request: Request, root: str | None = None) -> Page:
        """Fetch a page in the search for a way of paging."""
        page = self._fetch(request, root)
        if not page.items and self.client.withholds_credentials(page.reply.url):
            raise DataError("an empty page that got no credentials proves no end")
        return page

    def _page(self, reply: Reply, root: str | None) -> Page:
        if reply.body == [] and self.client.withholds_credentials(reply.url):
            return Page(reply, root, [])  # the credentials are at fault, and not `root`
        try:
            return Page(reply, root, records_of(reply, root, self.keys, self.client))
        except RequestError:
            raise
        except DataError as error:
            raise DataError(f"{self.place}: {error}") from None

    def _read(self, request: Request) -> Page:
        page = self._fetch(request)
        reply = page.reply
        if cause := incomplete_by(page):
            raise DataError(
                f"the reply of {self.place} is incomplete ({cause})\n"
                "ask for less with a narrower query, or run again later"
            )
        self._check_origin(page)
        if self.is_bare_list and isinstance(reply.body, dict) and reply.body:
            raise DataError(
                f"{self.place} answered with no list after page {self.pager.pages}; "
                f"the keys are {listing(reply.body)}\nrun again, or check paging="
            )
        self.is_bare_list |= not self.root and isinstance(reply.body, list)
        self.keys.update(reply.body if isinstance(reply.body, dict) else ())
        if self.root and (errors := errors_in(reply, self.root)):
            errors = self.client.excerpt(errors)
            self.notice(f"{self.place} lists errors beside its records: {errors}")
        if not self.pager.pages:
            self._check_root(page)
            with suppress(DataError):
                self.is_one_value = not isinstance(
                    value_at(reply.body, self.root) if self.root else reply.body, list
                )
        return page

    def _check_origin(self, page: Page) -> None:
        """Refuse a page that may be empty only because the credentials were not sent for it."""
        url = page.reply.url
        if not self.client.withholds_credentials(url):
            return
        if page.items:
            self.origins.add(origin_of(url))
        if origin_of(url) in self.origins or self.pager.has_all:
            return
        parts = urlsplit(url)
        address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        cause = (
            f"{self.place} leads to {address}, which got no credentials, "
            "as it is another origin, and sent no records"
        )
        if parts.scheme in ("https", self.client.origin[0]):  # never advise giving up TLS
            cause += f"\nif it may have the credentials, start your URL with {address}"
        if self.pager.pages:
            # The link works, so another way of paging is worth only a short search.
            raise self._failure(cause, Certainty.POSSIBLE)
        raise DataError(cause)

    def _check_root(self, page: Page) -> None:
        """Refuse to read a page of records as if it were one record."""
        place, inside = f"the reply of {self.place}", list_inside(page.reply, self.root)
        if inside is None:
            if self.follows and not (self.root or self.pager.way or page.link):
                self._check_whole_record(page.reply, place)
            return
        hint = f'for the list in it, {"write" if self.root else "add"} root="{inside.root}"'
        if (
            self.follows
            and not (self.root and page.implies_more())
            and self._is_one_of_many(inside)
        ):
            raise DataError(f"{place} is a page of records\n{hint}, or paging=None for one record")
        if not self.root and holds_objects(inside.items):
            self.notice(f"{place} is read as one record; {hint}")

    def _is_one_of_many(self, page: Page) -> bool:
        # A record may have a total beside a list of tags.
        sign = page.sign(page.exact_total if holds_objects(page.items) else None)
        if sign is None or sign.certainty is not Certainty.POSSIBLE:
            return sign is not None
        if not self.probes:
            return False
        fetch = partial(self._probe, root=page.root)
        return discover(fetch, self.pager, page, sign.certainty).paging is not None

    def _check_whole_record(self, reply: Reply, place: str) -> None:
        """Refuse a page without a list, whose records are keyed by id or absent."""
        if not isinstance(reply.body, dict) or "id" in reply.body:
            return
        page = Page(reply._replace(headers={}), "records", [])
        pointers = [e for e in page.pointers() if e.role is PagingRole.NEXT and len(e.words) > 1]
        if page.link or page.number(PagingRole.MORE) or pointers:
            raise DataError(
                f"{place} is one of several pages ({page.implies_more() or 'it has a cursor'})\n"
                "name its records with root=, or write paging=None for one record"
            )

    def _following(self, request: Request) -> Page | None:
        """Return the next page, or None if the API shows that the pages have ended."""
        pager, self.shift = self.pager, 0
        while True:
            try:
                page = self._read(request)
            except RequestError as error:
                if pager.is_confirming_end and error.status in (400, 404, 416, 422):
                    return None
                if pager.may_end_in_404 and error.status == 404:
                    return None
                raise
            if pager.is_ignored(page):
                if pager.is_confirming_end:
                    return None
                raise self._failure(f"the server ignores {pager.paging['offset']}={pager.position}")
            if page.items and page.fingerprints == self.before:
                if pager.may_repeat_first:
                    request = pager.after_repeat()
                    continue
                if (pager.has_all or pager.is_confirming_end) and not page.says_more:
                    return None
                raise self._failure("the server sent the same page twice, so it ignores our paging")
            deleted = self._deleted(page)
            self.shift += abs(deleted)
            if deleted <= 0:
                return page
            request = pager.step_back(deleted)

    def _deleted(self, page: Page) -> int:
        """Return how far the total fell since the last page, if that moves the later records."""
        pager = self.pager
        total = pager.total_in(page)
        if total is None or pager.total in (None, total) or not pager.is_by_position(page):
            return 0
        deleted = (pager.total or 0) - total
        if deleted > 0 and not page.items and (pager.has_all or total == 0):
            return 0  # past the end, some APIs count nothing
        if deleted > 0 and (pager.way != "offset" or self.shift + deleted >= len(self.before)):
            raise DataError(
                f"the API's total fell from {pager.total:,} to {total:,} while its pages were "
                f"read, so records may have been skipped\nrun again, or {self._without_total()}"
            )
        return deleted

    def _new_items(self, page: Page) -> list[Any]:
        """Leave out the records that the page before had, where offsets are known to slip."""
        items, before = page.items, self.before
        self.before = texts = page.fingerprints
        if self.pager.way != "offset" or (seen := set(before)).isdisjoint(texts):
            return items
        may_slip = self.pager.total is None or len(before) < len(items)
        return [
            item
            for index, (item, text) in enumerate(zip(items, texts, strict=True))
            if text not in seen
            or not (index < self.shift or (may_slip and isinstance(item, dict) and "id" in item))
        ]

    def _check_last(self, page: Page, origin: str) -> None:
        pager = self.pager
        has_ended = pager.has_all or not page.items
        if pager.pages > 1 and (
            implies_more := page.says_more or (not has_ended and page.implies_more())
        ):
            raise self._failure(
                f"{origin} has more pages ({implies_more}), which paging= does not reach"
            )

    def _check_only_page(self, first: Page) -> None:
        """Check that the first page is the only one, as no record came after it."""
        pager, missing = self.pager, self.pager.missing_path
        sign = first.sign(pager.expected)
        if sign and sign.certainty is Certainty.POSSIBLE and not self.probes:
            if not pager.way:
                self.notice(
                    f"one page was read, though there may be more ({sign.text}); "
                    "give paging=, or paging=None if one page is all"
                )
        elif sign:
            finding = discover(self._probe, pager, self._unchanged(first), sign.certainty)
            is_open = pager.pages == 1 and sign.certainty is not Certainty.POSSIBLE
            if finding.paging or (is_open and not finding.is_at_end):
                cause = f"the reply has more pages ({sign.text})"
                if missing:
                    cause += f", and nothing at {show(missing)}, which paging= names"
                elif self.pager.given.keys() - {"total"}:
                    cause += ", which paging= does not reach"
                hint = self._hint(finding.paging)
                if not finding.paging and (pager.expected or 0) > pager.count:
                    hint = f"{hint}\n{self._without_total()}"
                raise DataError(f"{cause}\n{hint}")
            if first.says_more:
                self.notice(
                    f"no record followed the first page of {self.place}, yet {first.says_more}"
                )
        if missing and not (first.is_last or pager.has_all):
            self._check_spelling(first, missing)

    def _unchanged(self, first: Page) -> Page:
        """Return the first page as the API sends it: later stages may have changed its records."""
        is_intact = first.items and list(map(fingerprint, first.items)) == first.fingerprints
        if is_intact and self.pager.pages == 1:
            return first
        return self._fetch(self.pager.request())

    def _check_spelling(self, first: Page, path: str) -> None:
        """Tell a misspelled path from an only page that lacks its cursor."""
        paths = {
            entry.path.rpartition(".")[2]: entry.path
            for entry in first.entries
            if entry.value and entry.role is PagingRole.UNKNOWN
        }
        for name in get_close_matches(path.rpartition(".")[2], paths, 1, 0.75):
            raise DataError(
                f"the reply has nothing at {show(path)}, which paging= names\n"
                f"did you mean {paths[name]}?"
            )
        if first.items:
            self.notice(f"the first reply has nothing at {show(path)}, so it is the only page")

    def _check_count(self) -> None:
        expected, came = self.pager.expected, self.pager.count
        if expected is not None and came < expected:
            raise DataError(
                f"the API counts {expected:,} records, and its pages held {came:,}\n"
                f"if it limits how far you can page, ask for less with params=\n"
                f"{self._without_total()}"
            )

    def _without_total(self) -> str:
        paging = {**self.pager.given, "total": None}
        return f"if the API's total is wrong, write {paging_text(paging)}"

    def _failure(self, cause: str, certainty: Certainty = Certainty.SURE) -> DataError:
        """Return an error about the way of paging, with a better way if one can be found."""
        first = self._fetch(self.pager.request())
        paging = discover(self._probe, self.pager, first, certainty).paging
        if paging and paging.items() <= self.pager.paging.items():
            paging = None
        return DataError(f"{cause}\n{self._hint(paging)}")

    def _hint(self, paging: dict[str, Any] | None) -> str:
        fix = f"see the API's docs for which fits: {FORMS}"
        if paging:
            total = {key: value for key, value in self.pager.given.items() if key == "total"}
            fix = f"write {paging_text(paging | total)}"
        return f"{fix}; paging=None takes the first page only"
