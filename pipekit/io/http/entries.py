"""Listing the values that stand beside a reply's records, in its body and its headers."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from pipekit.io.http import names
from pipekit.io.http.names import TOKENS, Kind, PagingRole, words_of
from pipekit.plugin import key_for

MAX_TABLE = 20
"""More objects than this under one name are data, such as side-loaded records."""

_FLAGS = {"true": True, "false": False, "yes": True, "no": False}
_LINK = re.compile(r'<([^<>]*+)>((?:[^<,"]++|"(?:[^"\\]++|\\.)*+")*+)')
_PARAMETER = re.compile(r';\s*+([\w*-]++)\s*+=\s*+(?:"((?:[^"\\]++|\\.)*+)"|([^;\s]*+))')
_URL = re.compile(r"https?://|[/?]|\S*\?[\w$%\[\].-]+=")
_RANGE = re.compile(r"(?!bytes)(?:\w+[ =])?(?:(\d{1,18})-\d+|\*)/(?:(\d{1,18})|\*)")
_PROSE = re.compile(r"[^\W\d] [^\W\d]")
_ABOUT_A_LINK = {"title", "method", "type", "rel", "relation", "label", "count", "limit"}


class Entry(NamedTuple):
    path: str
    """Its dotted path in the body, or the name of its header."""
    name: str
    value: Any
    role: PagingRole
    is_near: bool = True
    """Only names such as `meta` lie between it and the records, so it speaks of them."""
    is_header: bool = False

    @property
    def label(self) -> str:
        return f"the {self.path} header" if self.is_header else self.path

    @property
    def words(self) -> frozenset[str]:
        return words_of(self.name)

    @property
    def parent(self) -> str | None:
        return None if self.is_header else self.path.rpartition(".")[0]

    @property
    def is_url(self) -> bool:
        if not isinstance(self.value, str) or not _URL.match(self.value):
            return False
        return self.value.startswith("http") or not self.words & TOKENS


def next_in_link_header(header: str) -> tuple[str, bool] | None:
    """Return the URL with rel="next", and whether it has results, which Sentry states."""
    for url, text in _LINK.findall(header):
        found = _PARAMETER.findall(text)
        given = {name.lower(): (quoted or bare).lower() for name, quoted, bare in reversed(found)}
        if "next" in given.get("rel", "").split():
            return url.strip(), given.get("results") != "false"
    return None


def relation_of(member: Any) -> str | None:
    """Return the relation of a link in a list, as in [{"rel": "next", "href": ...}]."""
    relation = member.get("rel", member.get("relation")) if isinstance(member, dict) else None
    return relation if isinstance(relation, str) else None


def _typed(value: Any) -> tuple[Kind, Any]:
    if isinstance(value, str) and len(value) < 19:
        value = int(value) if value.isdecimal() else _FLAGS.get(value.lower(), value)
    if isinstance(value, bool):
        return "flag", value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "number" if isinstance(value, int) else "text", value


def in_headers(headers: Mapping[str, str], records: str = "") -> Iterator[Entry]:
    """Yield the headers, or the parameters of a query, that bear on paging."""
    for name, text in headers.items():
        kind, value = _typed(text)
        if (role := names.header_role(name, kind, records)) not in (
            PagingRole.UNKNOWN,
            PagingRole.UNRELATED,
        ):
            yield Entry(name, name, value, role, is_header=True)


def in_content_range(headers: Mapping[str, str]) -> Iterator[Entry]:
    if found := _RANGE.fullmatch(headers.get("Content-Range", "").strip()):
        for role, text in zip((PagingRole.OFFSET, PagingRole.TOTAL), found.groups(), strict=True):
            if text:
                yield Entry("Content-Range", role.name.lower(), int(text), role, is_header=True)


def in_body(parent: Any, root: list[str], prefix: str = "") -> Iterator[Entry]:
    """Walk down the path to the records, and list all that branches off it."""
    if not root or not isinstance(parent, dict | list):
        return
    pairs = parent.items() if isinstance(parent, dict) else enumerate(parent[:MAX_TABLE])
    members = {str(key): member for key, member in pairs}
    onward = key_for(members, root[0])
    for key, value in members.items():
        if key != onward:
            name = key if isinstance(parent, dict) else "meta"
            yield from _branch(prefix + key, name, value, root[-1], is_near=True)
    yield from in_body(members.get(onward), root[1:], f"{prefix}{onward}.")


def _branch(path: str, name: str, value: Any, records: str, is_near: bool) -> Iterator[Entry]:
    kind, value = _typed(value)
    role = names.role_of(name, kind, records)
    if role is PagingRole.NEXT and names.is_vague(name) and not isinstance(value, dict):
        role = PagingRole.UNKNOWN if _PROSE.search(str(value)) else role  # "next_steps": "call us"
    if not isinstance(value, dict | list):
        yield Entry(path, name, value, role, is_near)
        return
    wraps = names.is_wrapper(name)
    if role is PagingRole.UNRELATED:
        return
    if isinstance(value, list) and value and not isinstance(value[0], dict):
        if role in (PagingRole.NEXT, PagingRole.CURSOR):
            yield Entry(path, name, value, role, is_near)
    elif isinstance(value, list):
        for index, member in enumerate(value[:MAX_TABLE]):
            relation = relation_of(member)
            if relation or (wraps and len(value) == 1):
                yield from _branch(f"{path}.{index}", relation or name, member, records, is_near)
    elif wraps or not _is_other_data(value, records):
        for key, inner in value.items():
            if "id" in value and not wraps and not _pages_in_any_record(key):
                continue
            inner_name = _inherited(name, role, key)
            yield from _branch(f"{path}.{key}", inner_name, inner, records, is_near and wraps)


def _inherited(outer: str, role: PagingRole, key: str) -> str:
    """Name a nested value. `href` in `next`, and `value` in `total`, take the outer meaning."""
    is_pointer = role is PagingRole.NEXT or "evaluated" in words_of(outer)
    if (is_pointer and key not in _ABOUT_A_LINK) or key in ("value", "href", "url"):
        return f"{outer}.{key}"
    return "page.size" if (outer, key) == ("page", "size") else key


def _pages_in_any_record(key: str) -> bool:
    """Return whether a key means paging even in another record, which may have its own `next`."""
    own = words_of(key)
    return own == {"has", "more"} or ("next" in own and bool(own & (TOKENS | {"page"})))


def _is_other_data(value: dict[str, Any], records: str) -> bool:
    """Return whether an object is a table of other records, or a list with paging of its own."""
    if isinstance(value.get(records), list):
        return True
    return len(value) > MAX_TABLE and all(
        isinstance(inner, dict | list) for inner in islice(value.values(), MAX_TABLE)
    )
