"""What a reply says about further pages."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

from pipekit.io.http.client import Reply, linked

_LINK = re.compile(r'<([^<>]*+)>((?:[^<,"]++|"[^"]*+")*+)')
_PARAMETER = re.compile(r';\s*+([\w*-]++)\s*+=\s*+(?:"([^"]*+)"|([^;\s]*+))')
_WRAPPERS = r"meta|pagi(ng|nation)|page|links?|cursors?|next|(page|result)?info|\w*metadata"
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_NAMES = {
    "next": r"(odata)?next(page)?(url|uri|link|href)?|nextrecordsurl",
    "cursor": r"(next|end|continuation)(page)?(cursor|token|offset|key)|cursor|after|offset|"
    r"(page)?token|scrollid",
    "more": r"(has|is)?more(results|pages|items)?|hasnext(page)?|(is)?truncated",
    "last": r"(is)?last(page)?",
    "total": r"total(count|rows|results|items|records|entries|elements|size)?|count|numfound",
    "offset": r"skip|offset",
    "limit": r"limit|perpage|pagesize",
    "page": r"(current)?page(number)?|number",
    "pages": r"(total|last|num|nb)pages?|pages|pagecount",
}


def link_header_next(header: str) -> str | None:
    for url, parameters in _LINK.findall(header):
        for name, quoted, bare in _PARAMETER.findall(parameters):
            if name.lower() == "rel" and "next" in (quoted or bare).lower().split():
                return str(url).strip()
    return None


def _plain(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def _entries(body: Any, holders: list[str], prefix: str = "") -> Iterator[tuple[str, str, Any]]:
    """The path, plain name and value of all that stands beside the records."""
    pairs = list(body.items()) if isinstance(body, dict) else []
    if prefix and isinstance(body, list):  # links as [{"rel": "next", "href": ...}]
        pairs = [(str(link.get("rel")), link) for link in body if isinstance(link, dict)]
    for key, value in pairs:
        value = value.get("href", value.get("url", value)) if isinstance(value, dict) else value
        yield prefix + key, _plain(key), value
    for key, value in pairs:
        if re.fullmatch(_WRAPPERS, _plain(key)) or key in holders:
            yield from _entries(value, holders, f"{prefix}{key}.")


class Hints:
    """Looks things up under the names that APIs commonly give them."""

    def __init__(self, reply: Reply, root: str | None) -> None:
        self.reply = reply
        self.entries = list(_entries(reply.body, (root or "").split(".")[:-1]))
        for header, value in reply.headers.items():
            if header.lower().startswith("x-"):
                name = _plain(header[2:]).removeprefix("pagination").removeprefix("wp")
                self.entries.append((f"the {header} header", name, value))

    def find(self, what: str) -> Iterator[tuple[str, Any]]:
        return (
            (path, value) for path, name, value in self.entries if re.fullmatch(_NAMES[what], name)
        )

    def number(self, what: str) -> tuple[str, int] | None:
        found = [
            (path, int(value))
            for path, value in self.find(what)
            if re.fullmatch("[0-9]{1,18}", str(value))
        ]
        return max(found, key=lambda entry: entry[1] if what == "total" else 0, default=None)

    def value(self, what: str) -> int | None:
        found = self.number(what)
        return found[1] if found else None

    def link(self) -> str | None:
        """The next page's URL, from the Link header or the body."""
        urls = (
            v
            for _, v in self.find("next")
            if isinstance(v, str) and re.match(r"https?://|[/?]|\S*\?\w+=", v)
        )
        if in_header := link_header_next(self.reply.headers.get("Link", "")):
            return linked(self.reply.url, in_header)
        url = next(urls, None)
        return urljoin(self.reply.url, url) if url else None

    def has_more(self) -> bool | None:
        """What the reply says in so many words, if anything."""
        flags = [_FLAGS[text] for _, v in self.find("more") if (text := str(v).lower()) in _FLAGS]
        flags += [not value for _, value in self.find("last") if isinstance(value, bool)]
        if flags:
            return flags[0]
        page, pages = self.value("page"), self.value("pages")
        return None if page is None or pages is None else page < pages

    def sign_of_more(self, count: int) -> str | None:
        """Why one should think that `count` records are not all."""
        if self.has_more() is False:
            return None
        for path, value in [*self.find("next"), *self.find("cursor")]:
            is_a_count = path.endswith("offset") and str(value).isdigit()
            if value and isinstance(value, str | int | dict) and not is_a_count:
                return f"{path} is set"
        if (total := self.number("total")) and total[1] > count:
            return f"{total[0]} is {total[1]}, and {count} have come"
        is_placed = self.number("offset") or self.number("page")
        if is_placed and not (total or self.number("pages")) and self.value("limit") == count > 0:
            return "this page is full"
        pages_left = (self.value("pages") or 0) - (self.value("page") or 0)
        return "it says so" if self.has_more() or pages_left > 1 else None
