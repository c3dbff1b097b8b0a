"""What a name in a reply means for paging, judged by its words and the kind of its value."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Literal

Kind = Literal["flag", "number", "text"]


class PagingRole(Enum):
    UNKNOWN = auto()
    UNRELATED = auto()  # prev_cursor, nextSyncToken, X-RateLimit-Remaining
    NEXT = auto()  # next, nextPageToken
    CURSOR = auto()  # cursor, bookmark: a last page may have one too
    MORE = auto()  # has_more
    LAST = auto()  # isLast, end_of_stream
    CUT = auto()  # truncated: true means more, and false says nothing
    DONE = auto()  # done: false means more, and true says nothing
    TOTAL = auto()  # total_results
    COUNT = auto()  # count: of all records, of this page, or the size asked for
    ESTIMATE = auto()  # estimatedTotalHits, or a total of something that may not be the records
    EXACT = auto()  # numFoundExact
    INEXACT = auto()  # total_was_estimated
    OFFSET = auto()
    LIMIT = auto()
    PAGE = auto()
    PAGES = auto()


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


MONEY = _set("price amount cost currency subtotal tax discount discounted shipping balance paid")
TOKENS = _set("cursor token marker bookmark scroll locator iterator")
_WRAPPERS = _set(
    "meta metadata paging pagination pager pageable page pages link links cursor cursors next info "
    "information summary additional context navigation nav total attr attributes response result "
    "results"
)
_ONWARD = _set("next continue continuation resumption resume following")
_FILLER = _set(
    "x ms wp api odata opensearch is has was of in the n num nb number all available paging "
    "pagination meta result results item items record records row rows entry entries element "
    "elements object objects doc docs data list collection stream set search query value"
)
_LINKS = _set("page url uri link href path")
_POINTING = TOKENS | _LINKS | _set("offset key start since after id batch range")
_UNRELATED = _set(
    "prev previous before backward first self sync delta rate ratelimit quota credit credits "
    "csrf xsrf access auth session security refresh retry cache usage requests calls"
)
_INSTANTS = _set("time date timestamp")
_TIMES = _INSTANTS | _set("at update updated run poll reset due billing payment check")
_MEASURES = MONEY | _TIMES | _set("quantity qty duration bytes seconds weight score sum tokens")
_TOTALS = _set("total found hits matched matches")
_COUNTING = _TOTALS | _set("count available")
NOT_COUNTS = _MEASURES | _set("id code status version took ms year")
_ROUGH = _set("estimate estimated approx approximate")
_CUT = _set("truncated exceeded incomplete partial limited capped overflow timed")
_KNOWN = _ONWARD | _FILLER | _POINTING | _TOTALS | _set("count size pages per more limit last")
_PIECE = re.compile("|".join(sorted(_KNOWN, key=len, reverse=True)))


@lru_cache(maxsize=4096)
def words_of(name: str) -> frozenset[str]:
    """Split a name into its words, however they are joined.

    >>> sorted(words_of("x-ms-continuationtoken")), sorted(words_of("nextPageURL"))
    (['continuation', 'ms', 'token', 'x'], ['next', 'page', 'url'])
    """
    found: list[str] = []
    for word in map(str.lower, re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name[:100])):
        pieces = _PIECE.findall(word)
        found += pieces if "".join(pieces) == word else [word]
    return frozenset(found)


@lru_cache(maxsize=4096)
def role_of(name: str, kind: Kind, records: str = "") -> PagingRole:
    """Return the role of a name that stands beside the list named `records`."""
    nouns = {form for noun in words_of(records) for form in (noun, noun.removesuffix("s"))}
    every = words_of(name)
    own = every - _FILLER - (nouns - _KNOWN)
    # total_calls may count the records, but calls_remaining is a quota even beside a list of calls.
    decisive = own if own & (_COUNTING | _ONWARD | {"more"}) else every
    decisive -= {"before"} if own & _ONWARD else {"sync"} if "more" in own else set()
    if decisive & _UNRELATED:
        return PagingRole.UNRELATED
    if kind == "flag" or (kind == "number" and ("more" in own or every & {"is", "has"})):
        return _flag_role(own)
    if kind == "number" and not own & (_ONWARD | TOKENS):
        if not own and every & {"num", "nb", "number"}:
            return PagingRole.PAGE if name == "number" else PagingRole.COUNT
        if (role := _number_role(own, every)) is not PagingRole.UNKNOWN:
            return role
    return _pointer_role(own, every)


def _flag_role(own: frozenset[str]) -> PagingRole:
    if own & {"more", "next"}:
        return (
            PagingRole.MORE if own <= {"more", "next", "page", "pages", "after"} else PagingRole.CUT
        )
    if own & _CUT:
        return PagingRole.CUT
    if own & {"last", "end", "final", "eof"} and len(own - {"page", "reached"}) == 1:
        return PagingRole.LAST
    if own and own <= {"done", "complete"}:
        return PagingRole.DONE
    if own & {"exact", "exhaustive"} and own & (_TOTALS | {"count"}):
        return PagingRole.EXACT
    return PagingRole.INEXACT if own & _ROUGH else PagingRole.UNKNOWN


def _number_role(own: frozenset[str], every: frozenset[str]) -> PagingRole:
    if own & _ROUGH:
        return PagingRole.UNKNOWN if own & _MEASURES else PagingRole.ESTIMATE
    if own - {"count"} == {"remaining"} and every - {"remaining", "x", "api"}:
        return PagingRole.CUT
    if own - {"total", "count"} == {"pages"} or own - {"total", "last", "max", "count"} == {"page"}:
        return PagingRole.PAGE if own == {"page"} else PagingRole.PAGES
    if own - {"current", "index", "no"} == {"page"}:
        return PagingRole.PAGE
    if own in ({"limit"}, {"per", "page"}, {"page", "size"}, {"page", "limit"}, {"max"}):
        return PagingRole.LIMIT
    if own - {"at", "index", "position"} in ({"offset"}, {"skip"}, {"start"}):
        return PagingRole.OFFSET
    if own & _TOTALS and own <= _TOTALS | {"count", "size"}:
        return PagingRole.TOTAL
    if own == {"count"}:
        return PagingRole.COUNT
    return PagingRole.ESTIMATE if "total" in own and not own & _MEASURES else PagingRole.UNKNOWN


def _pointer_role(own: frozenset[str], every: frozenset[str]) -> PagingRole:
    if own & _ONWARD:
        is_an_event = own & _TIMES and own - _ONWARD - _INSTANTS and not own & _POINTING
        return PagingRole.UNRELATED if is_an_event else PagingRole.NEXT
    if "more" in own and own <= _POINTING | {"more"}:
        return PagingRole.NEXT
    if own & {"start", "current"} and "after" not in own:
        return PagingRole.UNRELATED
    is_token = own & (TOKENS - {"token"}) or own - {"page", "skip"} in ({"token"}, {"offset"})
    is_after = own & {"after", "older"} and own <= _POINTING | {"starting", "older"}
    is_key = own >= {"last", "evaluated"} or own == {"last", "key"}
    is_state = every & {"page", "paging", "pagination"} and own - {"page"} in ({"key"}, {"state"})
    return PagingRole.CURSOR if is_token or is_after or is_key or is_state else PagingRole.UNKNOWN


def says_count(name: str) -> bool:
    """Return whether a name says that it is an exact count, and of what."""
    every = words_of(name)
    return len(every) > 1 and bool(every & _COUNTING) and not every & (_ROUGH | _UNRELATED)


def may_point(path: str) -> bool:
    """Return whether a value with no known role may be a cursor all the same."""
    return bool(words_of(path) & (_ONWARD | _set("paging pagination page token last max offset")))


def may_page_by_date(name: str) -> bool:
    """Return whether a date under this name may be where the next page starts."""
    bounds = TOKENS | _INSTANTS | {"start", "since", "before", "page"}
    return bool(words_of(name) & bounds) or is_plain_link(name, "")


def is_vague(name: str) -> bool:
    """Return whether a name says that something comes next, but not that it is a page."""
    return not (words_of(name) & _POINTING or is_plain_link(name, ""))


@lru_cache(maxsize=4096)
def is_wrapper(name: str) -> bool:
    """Return whether an object of this name describes the records beside it, as `meta` does."""
    own = words_of(name)
    if own & {"paging", "pagination"} or role_of(name, "text") in (
        PagingRole.NEXT,
        PagingRole.CURSOR,
    ):
        return True
    return bool(own & _WRAPPERS) and own <= _WRAPPERS | _FILLER


@lru_cache(maxsize=4096)
def header_role(name: str, kind: Kind, records: str) -> PagingRole:
    """Return a header's role. Its name must say more, as proxies add ones such as X-Hits."""
    role, own = role_of(name, kind, records), words_of(name)
    says_too_little = {
        PagingRole.TOTAL: "total" not in own,
        PagingRole.NEXT: not (own & _POINTING or is_plain_link(name, records)),
        PagingRole.CURSOR: own - _FILLER == {"token"},
    }
    return PagingRole.UNKNOWN if says_too_little.get(role) else role


def is_plain_link(name: str, records: str) -> bool:
    """Return whether a URL under this name can only be the next page."""
    own = words_of(name) - _FILLER - words_of(records) - _LINKS
    return bool(own) and own <= _ONWARD | {"after"}
