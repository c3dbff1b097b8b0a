"""Finding the credentials in a request, a URL or a command line."""

import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote

SECRET_NAME = re.compile(
    r"(?i)(?:password|passwd|pwd|secret|token|(?:api|access|private|secret|auth)[-_]?key"
    r"|authorization|cookie|credentials?|\bauth|-key)$"
)
"""The pattern for the name of a setting or a field that holds a secret."""

# In a request or a config, each key is a credential unless its name says that it is not.
_CREDENTIAL = r"(?i)(?:key|auth|(?:\b|_)(?:app_?id|sig|signature|pass|jwt|session_?id))$"
_FIELD_KEY = r"(?i)(?:sort|order|group|primary|foreign|replication|partition|project|issue).?key$"

# These patterns stay strings, so that importing pipekit does not compile them.
_LOGIN = (
    r"\b(\w*+)://"  # the scheme
    r"("  # the login, which is one of three things
    # A password with a / or a ? in it. What precedes that is no valid host, so go to the last @.
    r"(?!\[)[^/?#:\s]*+:(?![^/?#\s]*@|\d*+(?:[/?#,\s]|$)).*\n?"
    # In any scheme but HTTP, all up to the last @ before the query.
    r"|(?<!http://)(?<!https://)[^/?\s][^?\s]*"
    # Otherwise, all up to the last @ before the path.
    r"|[^/?#\s]*"
    r")@"
)
_LIBPQ_LOGIN = r"\b(postgres(?:ql)?)://([^@/]*)@"
_PARAMETER = (
    r"(?:[?&]|--|;(?=\w+=))"  # the start of a query parameter, a flag or a `;name=`
    r"([\w.-]{1,60})"  # its name
    r"(?=[= ]([^&\s]+))"  # its value, in which the next parameter may start
)
_NAMED_STRING = (
    r"([\w-]{1,40})"  # a keyword, or the key of a dict
    r"""(["']?)"""  # the quote that closes a key
    r"""\s*[=:]\s*["']([^"'\n]+)"""  # the string that it is given
)
_HARMLESS_WORD = (
    r"(?:[A-Z]?[a-z]{2,14}+|[A-Z]{2,14}+|At|Id|On|By)++\d{0,4}"  # words, as in createdAt2024
    r"|\d{8,10}"  # a date, or a Unix time
    r"|\d{8}T\d{6}Z?"  # a time, as in 20240131T090000Z
)
_HARMLESS_URL_PART = (
    r"[a-z_]{,11}"  # a short word
    r"|.{,3}"  # too little to be a secret
    r"|\d{,5}"  # a port
)

_MOST_SEARCHED = 10_000
"""Only this many characters at the start of a text are searched."""
_SHORTEST_KEY = 20
"""A word of this length may be a key, however harmless it looks."""
_SHORTEST_WITHIN_WORDS = 8
"""A shorter secret is hidden only where it is a whole word."""


@lru_cache(maxsize=4_096)
def is_secret_name(name: object) -> bool:
    """Tell whether a setting or a field of this name holds a secret."""
    return isinstance(name, str) and bool(SECRET_NAME.search(name))


def is_credential(name: str) -> bool:
    """Tell whether a name in a request or a config is that of a secret. More names count there."""
    if re.search(_CREDENTIAL, name) and not re.search(_FIELD_KEY, name):
        return True
    return bool(SECRET_NAME.search(name))


def suspects_in(text: str, *, is_sent: bool) -> Iterator[str]:
    """Yield the parts of a URL, or of another text that is sent, which may be API keys."""
    if text.startswith(("http://", "https://")):
        yield from filter(_may_be_a_key, url_parts(text))
    elif is_sent and _may_be_a_key(text):
        yield text


def _may_be_a_key(text: str) -> bool:
    """Tell whether a text has a part that looks random, unlike words, numbers and dates."""
    for word in re.findall(r"[A-Za-z0-9]{8,}", text[:_MOST_SEARCHED]):
        if len(word) >= _SHORTEST_KEY or not re.fullmatch(_HARMLESS_WORD, word):
            return True
    return False


def secrets_in(text: str) -> Iterator[str]:
    """Yield the logins and the tokens in a URL or a command line."""
    text = text[:_MOST_SEARCHED]
    if "://" in text:
        for scheme, login in re.findall(_LOGIN, text) + re.findall(_LIBPQ_LOGIN, text):
            yield from _with_unquoted(_secrets_of_login(scheme, login))
    if "=" in text or "--" in text:
        for name, value in re.findall(_PARAMETER, text):
            if is_credential(name):
                bare = re.split("[#;]", value)[0].strip("\"'")
                yield from _with_unquoted([value, bare])


def _secrets_of_login(scheme: str, login: str) -> list[str]:
    """List the ways in which a message may show the user information of a URL."""
    user, _, password = login.partition(":")
    is_http = scheme.startswith("http")
    found = [f"//{login}@", password]
    if password or is_http:
        found.append(login)
    if len(user) > 3:
        if is_http:  # the user name of an API may be its key
            found.append(user)
        else:  # this is how a database server's errors name the user
            found += [f'user "{user}', f'role "{user}']
    return found


def _with_unquoted(texts: list[str]) -> set[str]:
    return {*texts, *map(unquote, texts)} - {""}


def url_parts(url: str) -> Iterator[str]:
    """Yield the path segments and the query values of a URL."""
    rest = re.sub(r"^\s*\w+://[^/?#]*", "", url[:_MOST_SEARCHED])
    for part in re.split(r"[?&][^=&#]*=|[/?&#]", rest.strip()):
        yield from _with_unquoted([part])


def secrets_of_variable(value: str) -> Iterator[str]:
    """Yield the parts of an environment variable's value that must be hidden even alone.

    A short word of a URL may be shown, as it may be the name of a table or a field too.
    """
    yield from secrets_in(value)
    if re.match(r"\s*\w+://[^/]", value):
        # A login with a / in it looks like a host and a path.
        after_scheme = value.partition("?")[0].partition("://")[2]
        login = after_scheme.rpartition("@")[0]
        pieces = [*url_parts(value), *re.split("[:/@]", login)]
        for piece in pieces:
            if not re.fullmatch(_HARMLESS_URL_PART, piece):
                yield piece


def blanked(text: str) -> str:
    """Replace what looks secret with stars of the same length, in text that may not parse.

    A short secret counts only as a whole word.
    """
    secrets = set(_named_secrets(text))
    # A quote may be missing, and a string may hold the other kind of quote, so try both readings.
    between_any_quotes = re.split("[\"']", text)
    between_like_quotes = re.findall(r"""(?<=")[^"]*|(?<=')[^']*""", text)
    for piece in between_any_quotes + between_like_quotes:
        secrets.update(secrets_in(piece))
    for secret in sorted(secrets, key=len, reverse=True):
        is_short = len(secret) < _SHORTEST_WITHIN_WORDS
        pattern = as_whole_word(secret) if is_short else re.escape(secret)
        text = re.sub(pattern, "*" * len(secret), text)
    return text


def as_whole_word(form: str) -> str:
    """Return a pattern that matches a text unless it is part of a longer word.

    An escape before it, such as `%20`, does not count as a word.
    """
    start = r"(?:(?<![^\W_])|(?<=%\w\w))" if form[0].isalnum() else ""
    end = r"(?![^\W_])" if form[-1].isalnum() else ""
    return start + re.escape(form) + end


def _named_secrets(text: str) -> Iterator[str]:
    """Yield the value of each `token="..."`, and of each `"key": "..."` in a dict."""
    for name, closing_quote, value in re.findall(_NAMED_STRING, text):
        is_secret = is_credential(name) if closing_quote else SECRET_NAME.search(name)
        if is_secret:
            yield value
