"""Finding the URL of the next page."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urljoin, urlsplit

from pipekit.io.cells import cell_text
from pipekit.io.http.hints import Hints
from pipekit.io.json_text import value_at
from pipekit.model.errors import DataError, suggestion

FORMS = (
    'paging={"offset": "skip"}, {"page": "page"}, {"cursor": "meta.next", "param": "cursor"} '
    'or {"next": "links.next"}'
)
_KEYS = {"offset": {"total"}, "page": {"total", "start"}, "cursor": {"param"}, "next": set()}


def checked_paging(paging: Any) -> Any:
    if paging in (None, "auto"):
        return {}
    paging = {paging: paging} if isinstance(paging, str) else paging
    ways = [way for way in _KEYS if way in paging]
    if len(ways) != 1 or not paging.keys() <= {ways[0], *_KEYS[ways[0]]}:
        raise ValueError(f"this is no way of paging\nwrite {FORMS}")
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


class Pager:
    """Follows one way of paging: the one given, or the one that the first reply shows."""

    def __init__(self, url: str, paging: Mapping[str, Any], notice: Callable[[str], None]) -> None:
        self.paging, self.notice = dict(paging), notice
        self.first = (
            with_params(url, {paging["page"]: paging["start"]}) if "start" in paging else url
        )
        self.count = self.pages = self.size = self.empty = self.first_page = 0
        self.place: int | None = None
        self.total: int | None = None
        self.last_page: int | None = None
        self.is_probing = False
        """Page 1 is asked for after the page with no number, and may be that page again."""
        self.is_blind = False
        """No reply has said how much there is."""

    def next_url(self, hints: Hints, size: int) -> str | None:
        self.count, self.pages, self.size = self.count + size, self.pages + 1, size or self.size
        self.empty = 0 if size else self.empty + 1
        self._note_total(hints)
        offset = hints.number("offset")
        if not self.paging and self.pages == 1 and not hints.link() and offset and self.total:
            self.paging["offset"] = "skip" if "skip" in offset[0].lower() else "offset"
        if "offset" in self.paging:
            url = self._by_offset(hints, size)
        elif "page" in self.paging:
            url = self._by_page(hints, size)
        else:
            url = self._by_pointer(hints)
        if url is None and self.count < (self.total or 0):
            self.notice(f"the API counts {self.total:,} records, and its pages held {self.count:,}")
        return url

    def _note_total(self, hints: Hints) -> None:
        if "total" in self.paging and hints.reply.body:
            total = value_at(hints.reply.body, self.paging["total"])
            self.total = self.total if total is None else int(total)
        elif found := hints.number("total"):
            # Some APIs count only the page in `count`.
            is_page_count = found[0].rpartition(".")[2] == "count" and found[1] <= self.size
            self.total = self.total if is_page_count else found[1]

    def _by_pointer(self, hints: Hints) -> str | None:
        pointer = self._pointer(hints) if self.paging else hints.link()
        if pointer in (None, "", False) or (self.paging and hints.has_more() is False):
            if (self.pages == 1 or hints.has_more()) and (sign := hints.sign_of_more(self.count)):
                raise DataError(
                    f"the reply has more pages ({sign}), in a way that cannot be followed\n"
                    f"write {FORMS}; paging=None takes this one page"
                )
            return None
        if "cursor" in self.paging:
            return with_params(self.first, {self.paging.get("param", "cursor"): pointer})
        return urljoin(hints.reply.url, str(pointer))

    def _pointer(self, hints: Hints) -> Any:
        """A last page may lack it. On a first page, that may as well be a misspelling."""
        path = self.paging.get("cursor") or self.paging["next"]
        try:
            return value_at(hints.reply.body, path)
        except DataError:
            if self.pages > 1:
                return None
        paths = [p for p, _, value in hints.entries if value and not isinstance(value, dict | list)]
        if near := suggestion(path, paths):
            raise DataError(f"the reply has nothing at {path!r}, which paging= names{near}")
        self.notice(f"the first reply has nothing at {path!r}, so it is taken as the only page")
        return None

    def _start(self, name: str) -> int | None:
        given = dict(parse_qsl(urlsplit(self.first).query)).get(name)
        return None if given is None else int(given)

    def _by_offset(self, hints: Hints, size: int) -> str | None:
        name, echo = self.paging["offset"], hints.value("offset")
        start = self._start(name) or 0
        asked = start if self.place is None else self.place
        if size and echo is not None and echo < asked:
            raise DataError(f"the server ignores {name}={asked}\nname its parameter: {FORMS}")
        # What came counts, as a server may cap the size of a page. An empty page is stepped over.
        self.place = asked + (size or hints.value("limit") or self.size or 1)
        more = hints.has_more()
        if more is None:  # an offset of 1 may be the first record
            more = size > 0 if self.total is None else self.place < self.total + (start == 1)
        return with_params(self.first, {name: self.place}) if more else None

    def _by_page(self, hints: Hints, size: int) -> str | None:
        name = self.paging["page"]
        if self.place is None:
            known = self._start(name)
            known = hints.value("page") if known is None else known
            self.place, self.is_probing = known or 0, known is None
            self.first_page = min(self.place, 1)
        else:
            self.is_probing = False
        self.place += 1
        self.last_page, more = hints.value("pages") or self.last_page, hints.has_more()
        if self.last_page is not None:
            more = self.place - self.first_page < self.last_page
        elif more is None and self.total is not None:
            more = self.count < self.total and (
                self.empty < 3 or self.pages * self.size < self.total
            )
        elif more is None:
            more, self.is_blind = size > 0 or hints.link() is not None, True
        return with_params(self.first, {name: self.place}) if more else None

    def after_repeat(self) -> str | None:
        """Page 1 was the page with no number, so pages count from 1."""
        self.is_probing, self.first_page, self.place = False, 1, 2
        return with_params(self.first, {self.paging["page"]: 2})
