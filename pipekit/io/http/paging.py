"""Finding the URL of the next page."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote_plus, urlencode, urljoin, urlsplit

from pipekit.io.cells import cell_text
from pipekit.io.http.hints import Hints
from pipekit.io.json_text import value_at
from pipekit.model.errors import DataError

FORMS = (
    'paging={"offset": "skip"}, {"page": "page"}, {"cursor": "meta.next", "param": "cursor"} '
    'or {"next": "links.next"}'
)
_KEYS = {"offset": {"total"}, "page": {"total", "start"}, "cursor": {"param"}, "next": set()}


def checked_paging(paging: Any) -> Any:
    if isinstance(paging, str):
        paging = (
            {paging: paging} if paging in _KEYS else {} if paging in ("auto", "link") else {"": ""}
        )
    ways = [way for way in _KEYS if way in (paging or {})]
    if paging and (len(ways) != 1 or not paging.keys() <= {ways[0], *_KEYS[ways[0]]}):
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

    def __init__(self, url: str, paging: Mapping[str, Any]) -> None:
        self.paging = dict(paging)
        self.first = (
            with_params(url, {paging["page"]: paging["start"]}) if "start" in paging else url
        )
        self.count = self.pages = self.size = 0
        self.place: int | None = None

    def next_url(self, hints: Hints, size: int) -> str | None:
        self.count, self.pages, self.size = self.count + size, self.pages + 1, size or self.size
        offset = hints.number("offset")
        if (
            not self.paging
            and self.pages == 1
            and not hints.link()
            and offset
            and hints.number("total")
        ):
            self.paging["offset"] = (
                offset[0].rpartition(".")[2].removesuffix(" header").rpartition("-")[2].lower()
            )
        if "offset" in self.paging:
            return self._by_offset(hints, size)
        if "page" in self.paging:
            return self._by_page(hints, size)
        url = self._by_pointer(hints)
        if (
            url is None
            and (self.pages == 1 or hints.has_more())
            and (sign := hints.sign_of_more(self.count))
        ):
            raise DataError(
                f"the reply has more pages ({sign}), in a way that cannot be followed\n"
                f"write {FORMS}; paging=None takes this one page"
            )
        return url

    def _by_pointer(self, hints: Hints) -> str | None:
        if not self.paging:
            return hints.link()
        pointer = None
        with suppress(DataError):
            pointer = value_at(hints.reply.body, self.paging.get("cursor") or self.paging["next"])
        if pointer in (None, "", False) or hints.has_more() is False:
            return None
        if "next" in self.paging:
            return urljoin(hints.reply.url, str(pointer))
        return with_params(self.first, {self.paging.get("param", "cursor"): pointer})

    def _total(self, hints: Hints) -> int | None:
        if "total" in self.paging and hints.reply.body:
            return int(value_at(hints.reply.body, self.paging["total"]))
        total = hints.number("total")
        # Some APIs count only the page in `count`.
        is_page_count = total and total[0].rpartition(".")[2] == "count" and total[1] <= self.size
        return None if total is None or is_page_count else total[1]

    def _start(self, name: str, otherwise: int) -> int:
        return int(dict(parse_qsl(urlsplit(self.first).query)).get(name, otherwise))

    def _by_offset(self, hints: Hints, size: int) -> str | None:
        name, total, echo = self.paging["offset"], self._total(hints), hints.value("offset")
        asked = self._start(name, 0) if self.place is None else self.place
        if size and echo is not None and echo < asked:
            raise DataError(f"the server ignores {name}={asked}\nname its parameter: {FORMS}")
        # What came counts, as a server may cap the size of a page. An empty page is stepped over.
        self.place = asked + (size or hints.value("limit") or self.size or 1)
        more = hints.has_more()
        if more is None:
            more = size > 0 if total is None else self.place < total
        return with_params(self.first, {name: self.place}) if more else None

    def _by_page(self, hints: Hints, size: int) -> str | None:
        name, total, echo = self.paging["page"], self._total(hints), hints.value("page")
        if self.place is None:
            self.place = self._start(name, 1 if echo is None else echo)
            self.is_from_zero = self.place == 0
        self.place += 1
        pages, more = hints.value("pages"), hints.has_more()
        if pages is not None:
            more = self.place + self.is_from_zero <= pages
        elif more is None and total is not None:
            more = self.count < total and (size > 0 or self.pages * self.size < total)
        elif more is None:
            more = size > 0 or hints.link() is not None
        return with_params(self.first, {name: self.place}) if more else None
