"""Listing the values that stand beside a reply's records, in its body and its headers."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from pipekit.io.http import roles
from pipekit.io.http.roles import (
    POINTER_ROLES,
    POSITION_ROLES,
    TOKENS,
    Kind,
    PagingRole,
    Words,
    words_of,
)
from pipekit.plugin import key_for

MAX_METADATA_OBJECTS = 20
"""More objects than this under one name are data, such as side-loaded records."""

DATE = re.compile(r"\d{4}-\d\d-\d\d")

_FLAGS = {"true": True, "false": False, "yes": True, "no": False}
_MOST_DIGITS = 18
_PROSE = re.compile(r"[^\W\d] [^\W\d]")
_KEYS_ABOUT_A_LINK = {"title", "method", "type", "rel", "relation", "label", "count", "limit"}

_URL = re.compile(
    r"""
    https?://               # an absolute URL
    | [/?]                  # a path, or a query
    | \S*\?[\w$%\[\].-]+=   # a relative path with a query
    """,
    re.VERBOSE,
)
_CONTENT_RANGE = re.compile(
    r"""
    (?!bytes) (?:\w+[ =])?                # a unit, as in "items 0-9/120"
    (?: (?P<offset>\d{1,18})-\d+ | \* )
    /
    (?: (?P<total>\d{1,18}) | \* )
    """,
    re.VERBOSE,
)
# These two never backtrack, so a long header cannot make them slow.
_LINK = re.compile(
    r"""
    < ([^<>]*+) >                                   # the URL
    ( (?: [^<,"]++ | "(?:[^"\\]++|\\.)*+" )*+ )     # its parameters, up to an unquoted comma
    """,
    re.VERBOSE,
)
_LINK_PARAMETER = re.compile(
    r"""
    ; \s*+ ([\w*-]++) \s*+ = \s*+     # the name
    (?: "((?:[^"\\]++|\\.)*+)"        # a quoted value
      | ([^;\s]*+) )                  # or a bare one
    """,
    re.VERBOSE,
)


class Entry(NamedTuple):
    """One value of a reply that is no part of its records, such as a count or a cursor."""

    path: str
    """Its dotted path in the body, or the name of its header."""
    name: str
    """The name by which its role was judged."""
    value: Any
    role: PagingRole
    is_near: bool = True
    """Only names such as `meta` lie between it and the records, so it speaks of them."""
    is_header: bool = False

    @property
    def label(self) -> str:
        """What a message calls it."""
        if self.is_header:
            return f"the {self.path} header"
        return self.path

    @property
    def words(self) -> Words:
        """The words of its name."""
        return words_of(self.name)

    @property
    def key(self) -> str:
        """The last part of its path."""
        return self.path.rpartition(".")[2]

    @property
    def parent(self) -> str | None:
        """The path of the object that holds it. A header has none."""
        if self.is_header:
            return None
        return self.path.rpartition(".")[0]

    @property
    def is_url(self) -> bool:
        """Whether its value is a URL. A token that merely starts with a slash is none."""
        if not isinstance(self.value, str) or not _URL.match(self.value):
            return False
        return self.value.startswith("http") or not self.words & TOKENS


class NextLink(NamedTuple):
    """The link with rel="next" in a `Link` header."""

    url: str
    has_results: bool
    """Sentry links to a next page even from the last one, and adds results="false"."""


def next_in_link_header(header: str) -> NextLink | None:
    """Return the link to the next page, if a `Link` header has one."""
    for url, text in _LINK.findall(header):
        parameters: dict[str, str] = {}
        for name, quoted, bare in _LINK_PARAMETER.findall(text):
            value = quoted or bare
            parameters.setdefault(name.lower(), value.lower())
        if "next" in parameters.get("rel", "").split():
            return NextLink(url.strip(), has_results=parameters.get("results") != "false")
    return None


def relation_of(member: Any) -> str | None:
    """Return the relation of a link in a list, as in [{"rel": "next", "href": ...}]."""
    if not isinstance(member, dict):
        return None
    relation = member.get("rel", member.get("relation"))
    return relation if isinstance(relation, str) else None


def in_headers(headers: Mapping[str, str], list_name: str = "") -> Iterator[Entry]:
    """Yield the headers that bear on paging."""
    for name, text in headers.items():
        value = _parsed(text)
        role = roles.header_role(name, _kind_of(value), list_name)
        if role not in (PagingRole.UNKNOWN, PagingRole.UNRELATED):
            yield Entry(name, name, value, role, is_header=True)


def in_content_range(headers: Mapping[str, str]) -> Iterator[Entry]:
    """Yield the offset and the total that a `Content-Range` header gives for records."""
    found = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", "").strip())
    if not found:
        return
    for name, role in [("offset", PagingRole.OFFSET), ("total", PagingRole.TOTAL)]:
        if found[name]:
            yield Entry("Content-Range", name, int(found[name]), role, is_header=True)


def in_url(url: str) -> list[Entry]:
    """Return the parameters of a URL that say where its page starts."""
    pairs = parse_qsl(urlsplit(url).query)
    query = {name: text for name, text in pairs if not DATE.match(text)}
    # Like a header, a parameter is text that is judged by its name alone.
    return [entry for entry in in_headers(query) if entry.role in POSITION_ROLES + POINTER_ROLES]


def in_body(parent: Any, root: list[str], prefix: str = "") -> Iterator[Entry]:
    """Walk down the path to the records, and yield all that branches off it."""
    if not root:
        return
    if isinstance(parent, dict):
        members = {str(key): member for key, member in parent.items()}
    elif isinstance(parent, list):
        members = {str(index): member for index, member in enumerate(parent[:MAX_METADATA_OBJECTS])}
    else:
        return
    towards_records = key_for(members, root[0])
    for key, value in members.items():
        if key != towards_records:
            name = key if isinstance(parent, dict) else "meta"
            yield from _in_value(prefix + key, name, value, root[-1], is_near=True)
    yield from in_body(members.get(towards_records), root[1:], f"{prefix}{towards_records}.")


def _in_value(path: str, name: str, value: Any, list_name: str, is_near: bool) -> Iterator[Entry]:
    """Yield the entry for a single value, or the entries within a list or an object."""
    value = _parsed(value)
    role = roles.role_of(name, _kind_of(value), list_name)
    if role is PagingRole.NEXT and _is_prose(name, value):
        role = PagingRole.UNKNOWN
    entry = Entry(path, name, value, role, is_near)
    if not isinstance(value, dict | list):
        yield entry
    elif role is PagingRole.UNRELATED:
        return
    elif isinstance(value, list):
        yield from _in_list(entry, list_name)
    else:
        yield from _in_object(entry, list_name)


def _in_list(outer: Entry, list_name: str) -> Iterator[Entry]:
    members = outer.value
    if members and not isinstance(members[0], dict):
        if outer.role in POINTER_ROLES:  # a cursor may be a list of sort keys
            yield outer
        return
    is_lone_wrapper = len(members) == 1 and roles.is_wrapper(outer.name)
    for index, member in enumerate(members[:MAX_METADATA_OBJECTS]):
        relation = relation_of(member)
        if relation or is_lone_wrapper:
            name = relation or outer.name
            yield from _in_value(f"{outer.path}.{index}", name, member, list_name, outer.is_near)


def _in_object(outer: Entry, list_name: str) -> Iterator[Entry]:
    is_wrapper = roles.is_wrapper(outer.name)
    if not is_wrapper and _is_other_data(outer.value, list_name):
        return
    is_record = "id" in outer.value and not is_wrapper
    is_near = outer.is_near and is_wrapper
    for key, value in outer.value.items():
        if is_record and not _always_means_paging(key):
            continue
        name = _name_within(outer, key)
        yield from _in_value(f"{outer.path}.{key}", name, value, list_name, is_near)


def _parsed(value: Any) -> Any:
    """Return a flag as a bool and a whole number as an int, however the API writes them."""
    if isinstance(value, str) and len(value) <= _MOST_DIGITS:
        if value.isdecimal():
            return int(value)
        return _FLAGS.get(value.lower(), value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _kind_of(value: Any) -> Kind:
    if isinstance(value, bool):
        return "flag"
    if isinstance(value, int):
        return "number"
    return "text"


def _is_prose(name: str, value: Any) -> bool:
    """Tell whether a value only looks like a pointer by its name, as in "next_steps": "call us"."""
    if isinstance(value, dict) or not roles.is_vague(name):
        return False
    return _PROSE.search(str(value)) is not None


def _name_within(outer: Entry, key: str) -> str:
    """Name a nested value. `href` in `next`, and `value` in `total`, take the outer meaning."""
    is_pointer = outer.role is PagingRole.NEXT or "evaluated" in outer.words
    if key in ("value", "href", "url") or (is_pointer and key not in _KEYS_ABOUT_A_LINK):
        return f"{outer.name}.{key}"
    if outer.name == "page" and key == "size":
        return "page.size"
    return key


def _always_means_paging(key: str) -> bool:
    """Tell whether a key means paging even in another record, which may have its own `next`."""
    words = words_of(key)
    if "next" in words:
        return "page" in words or bool(words & TOKENS)
    return words == {"has", "more"}


def _is_other_data(value: dict[str, Any], list_name: str) -> bool:
    """Tell whether an object is a table of other records, or a list with paging of its own."""
    if isinstance(value.get(list_name), list):
        return True
    if len(value) <= MAX_METADATA_OBJECTS:
        return False
    first_members = islice(value.values(), MAX_METADATA_OBJECTS)
    return all(isinstance(member, dict | list) for member in first_members)
