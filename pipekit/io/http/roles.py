"""What a name in a reply means for paging, judged by its words and the kind of its value."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Literal

Kind = Literal["flag", "number", "text"]
Words = frozenset[str]


class PagingRole(Enum):
    """What a value in a reply says about the pages. The comments give examples of names."""

    UNKNOWN = auto()
    UNRELATED = auto()  # prev_cursor, nextSyncToken, X-RateLimit-Remaining
    NEXT = auto()  # next, nextPageToken
    CURSOR = auto()  # cursor, bookmark: a last page may have one too
    MORE = auto()  # has_more
    LAST = auto()  # isLast, end_of_stream
    TRUNCATED = auto()  # truncated: true means more, and false says nothing
    DONE = auto()  # done: false means more, and true says nothing
    TOTAL = auto()  # total_results
    COUNT = auto()  # count: of all records, of this page, or the size asked for
    ESTIMATE = auto()  # estimatedTotalHits, or a total of something that may not be the records
    EXACT = auto()  # numFoundExact
    INEXACT = auto()  # total_was_estimated
    OFFSET = auto()  # offset, skip, startAt
    LIMIT = auto()  # limit, per_page
    PAGE = auto()  # page, current_page
    PAGES = auto()  # total_pages, last_page


POSITION_ROLES = (PagingRole.OFFSET, PagingRole.PAGE)
POINTER_ROLES = (PagingRole.NEXT, PagingRole.CURSOR)
"""A pointer is a cursor or a URL that may lead to the next page."""
COUNT_ROLES = (PagingRole.TOTAL, PagingRole.COUNT, PagingRole.ESTIMATE)


def _words(text: str) -> Words:
    return frozenset(text.split())


# Words that add nothing to the meaning of a name.
_FILLER = _words(
    "x ms wp api odata opensearch is has was of in the n num nb number all available paging "
    "pagination meta result results item items record records row rows entry entries element "
    "elements object objects doc docs data list collection stream set search query value"
)
# Words in the names of objects that describe the records beside them.
_WRAPPERS = _words(
    "meta metadata paging pagination pager pageable page pages link links cursor cursors next info "
    "information summary additional context navigation nav total attr attributes response result "
    "results"
)
# Words for the way back, for logins and for quotas.
_UNRELATED = _words(
    "prev previous before backward first self sync delta rate ratelimit quota credit credits "
    "csrf xsrf access auth session security refresh retry cache usage requests calls"
)

# Words for pointers.
TOKENS = _words("cursor token marker bookmark scroll locator iterator")
_ONWARD = _words("next continue continuation resumption resume following")
_LINKS = _words("page url uri link href path")
_POINTING = TOKENS | _LINKS | _words("offset key start since after id batch range")
_MAYBE_POINTING = _ONWARD | _words("paging pagination page token last max offset")

# Words for numbers that count something other than records.
MONEY = _words("price amount cost currency subtotal tax discount discounted shipping balance paid")
_INSTANTS = _words("time date timestamp")
_TIMES = _INSTANTS | _words("at update updated run poll reset due billing payment check")
_MEASURES = MONEY | _TIMES | _words("quantity qty duration bytes seconds weight score sum tokens")
NOT_COUNTS = _MEASURES | _words("id code status version took ms year")

# Words for counts of records.
_TOTALS = _words("total found hits matched matches")
_COUNTING = _TOTALS | _words("count available")
_APPROXIMATE = _words("estimate estimated approx approximate")
_TRUNCATED = _words("truncated exceeded incomplete partial limited capped overflow timed")

_KNOWN = _ONWARD | _FILLER | _POINTING | _TOTALS | _words("count size pages per more limit last")
_KNOWN_WORD = re.compile("|".join(sorted(_KNOWN, key=len, reverse=True)))
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LONGEST_NAME = 100


@lru_cache(maxsize=4096)
def words_of(name: str) -> Words:
    """Split a name into its words, however they are joined.

    >>> sorted(words_of("x-ms-continuationtoken")), sorted(words_of("nextPageURL"))
    (['continuation', 'ms', 'token', 'x'], ['next', 'page', 'url'])
    """
    words: list[str] = []
    for word in map(str.lower, _WORD.findall(name[:_LONGEST_NAME])):
        pieces = _KNOWN_WORD.findall(word)
        if "".join(pieces) == word:
            words.extend(pieces)
        else:
            words.append(word)
    return frozenset(words)


@lru_cache(maxsize=4096)
def role_of(name: str, kind: Kind, list_name: str = "") -> PagingRole:
    """Return the role of a name that stands beside the list of records named `list_name`.

    >>> role_of("total_orders", "number", "orders").name
    'TOTAL'
    """
    words = words_of(name)
    # The key words are those left without filler, and without the noun for the records.
    key_words = words - _FILLER - _nouns_for_records(list_name)
    if _is_unrelated(words, key_words):
        return PagingRole.UNRELATED
    if kind == "flag":
        return _flag_role(key_words)
    if kind == "number":
        if "more" in key_words or words & {"is", "has"}:  # a flag that is written as 0 or 1
            return _flag_role(key_words)
        role = _number_role(name, key_words)
        if role is not PagingRole.UNKNOWN:
            return role
    return _pointer_role(words, key_words)


def _nouns_for_records(list_name: str) -> Words:
    """Return the words of a list's name, also in the singular, unless they bear on paging."""
    nouns = words_of(list_name)
    singulars = {noun.removesuffix("s") for noun in nouns}
    return (nouns | singulars) - _KNOWN


def _is_unrelated(words: Words, key_words: Words) -> bool:
    if key_words & _ONWARD:  # next_before leads on, in a feed that starts with its newest record
        deciding = key_words - {"before"}
    elif "more" in key_words:  # more_to_sync
        deciding = key_words - {"sync"}
    elif key_words & _COUNTING:  # beside a list of calls, total_calls may count the records
        deciding = key_words
    else:  # but calls_remaining is a quota even there
        deciding = words
    return bool(deciding & _UNRELATED)


def _flag_role(key_words: Words) -> PagingRole:
    if key_words & {"more", "next"}:
        if key_words <= {"more", "next", "page", "pages", "after"}:
            return PagingRole.MORE
        return PagingRole.TRUNCATED
    if key_words & _TRUNCATED:
        return PagingRole.TRUNCATED
    if key_words - {"page", "reached"} in ({"last"}, {"end"}, {"final"}, {"eof"}):
        return PagingRole.LAST
    if key_words and key_words <= {"done", "complete"}:
        return PagingRole.DONE
    if key_words & {"exact", "exhaustive"} and key_words & (_TOTALS | {"count"}):
        return PagingRole.EXACT
    if key_words & _APPROXIMATE:
        return PagingRole.INEXACT
    return PagingRole.UNKNOWN


def _number_role(name: str, key_words: Words) -> PagingRole:
    """Return the role of a number that is a count or a position."""
    words = words_of(name)
    if key_words & (_ONWARD | TOKENS):
        return PagingRole.UNKNOWN
    if not key_words and words & {"num", "nb", "number"}:
        if name == "number":
            return PagingRole.PAGE
        return PagingRole.COUNT
    if key_words & _MEASURES and key_words & _APPROXIMATE:
        return PagingRole.UNKNOWN
    if key_words & _APPROXIMATE:
        return PagingRole.ESTIMATE
    # A bare `remaining` is more likely a quota than `remaining_results` is.
    if key_words - {"count"} == {"remaining"} and words - {"remaining", "x", "api"}:
        return PagingRole.TRUNCATED
    if key_words - {"current", "index", "no"} == {"page"}:
        return PagingRole.PAGE
    if key_words - {"total", "count"} == {"pages"}:
        return PagingRole.PAGES
    if key_words - {"total", "last", "max", "count"} == {"page"}:
        return PagingRole.PAGES
    if key_words in ({"limit"}, {"per", "page"}, {"page", "size"}, {"page", "limit"}, {"max"}):
        return PagingRole.LIMIT
    if key_words - {"at", "index", "position"} in ({"offset"}, {"skip"}, {"start"}):
        return PagingRole.OFFSET
    if key_words & _TOTALS and key_words <= _TOTALS | {"count", "size"}:
        return PagingRole.TOTAL
    if key_words == {"count"}:
        return PagingRole.COUNT
    if "total" in key_words and not key_words & _MEASURES:
        return PagingRole.ESTIMATE
    return PagingRole.UNKNOWN


def _pointer_role(words: Words, key_words: Words) -> PagingRole:
    if key_words & _ONWARD:
        if _names_an_event(key_words):
            return PagingRole.UNRELATED
        return PagingRole.NEXT
    if "more" in key_words and key_words <= _POINTING | {"more"}:
        return PagingRole.NEXT
    if key_words & {"start", "current"} and "after" not in key_words:
        return PagingRole.UNRELATED
    if _names_a_cursor(words, key_words):
        return PagingRole.CURSOR
    return PagingRole.UNKNOWN


def _names_an_event(key_words: Words) -> bool:
    """Tell whether what comes next is an event, as in `next_billing_date`, and not a page."""
    if key_words & _POINTING or not key_words & _TIMES:
        return False
    return bool(key_words - _ONWARD - _INSTANTS)


def _names_a_cursor(words: Words, key_words: Words) -> bool:
    if key_words & (TOKENS - {"token"}):
        return True
    if key_words - {"page", "skip"} in ({"token"}, {"offset"}):
        return True
    if key_words & {"after", "older"} and key_words <= _POINTING | {"starting", "older"}:
        return True
    if key_words >= {"last", "evaluated"} or key_words == {"last", "key"}:
        return True
    is_about_pages = bool(words & {"page", "paging", "pagination"})
    return is_about_pages and key_words - {"page"} in ({"key"}, {"state"})


@lru_cache(maxsize=4096)
def header_role(name: str, kind: Kind, list_name: str) -> PagingRole:
    """Return a header's role. Its name must say more, as proxies add headers such as X-Hits."""
    role = role_of(name, kind, list_name)
    words = words_of(name)
    if role is PagingRole.TOTAL and "total" not in words:
        return PagingRole.UNKNOWN
    if role is PagingRole.NEXT and is_vague(name, list_name):
        return PagingRole.UNKNOWN
    if role is PagingRole.CURSOR and words - _FILLER == {"token"}:
        return PagingRole.UNKNOWN
    return role


def is_next_link(name: str, list_name: str = "") -> bool:
    """Tell whether a URL under this name can only be the next page."""
    key_words = words_of(name) - _FILLER - words_of(list_name) - _LINKS
    return bool(key_words) and key_words <= _ONWARD | {"after"}


def is_vague(name: str, list_name: str = "") -> bool:
    """Tell whether a name says that something comes next, but not that it is a page."""
    return not (words_of(name) & _POINTING or is_next_link(name, list_name))


@lru_cache(maxsize=4096)
def is_wrapper(name: str) -> bool:
    """Tell whether an object of this name describes the records beside it, as `meta` does."""
    words = words_of(name)
    if words & {"paging", "pagination"} or role_of(name, "text") in POINTER_ROLES:
        return True
    return bool(words & _WRAPPERS) and words <= _WRAPPERS | _FILLER


def names_exact_count(name: str) -> bool:
    """Tell whether a name says that it is an exact count, and of what."""
    words = words_of(name)
    if len(words) < 2 or words & (_APPROXIMATE | _UNRELATED):
        return False
    return bool(words & _COUNTING)


def may_be_cursor(path: str) -> bool:
    """Tell whether a value with no known role may be a cursor all the same."""
    return bool(words_of(path) & _MAYBE_POINTING)


def may_page_by_date(name: str) -> bool:
    """Tell whether a date under this name may be where the next page starts."""
    bounds = TOKENS | _INSTANTS | {"start", "since", "before", "page"}
    return bool(words_of(name) & bounds) or is_next_link(name)
