"""Finding the credentials in a request, a URL or a command line."""

import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote

SECRET_NAME = re.compile(
    r"(?i)(?:password|passwd|pwd|secret|token|(?:api|access|private|secret|auth)[-_]?key"
    r"|authorization|cookie|credentials?|\bauth|-key)$"
)
"""The name of a setting or a field that holds a secret."""

# In a request or a config, each key is a credential unless its name says that it is not.
_CREDENTIAL = r"(?i)(?:key|auth|(?:\b|_)(?:app_?id|sig|signature|pass|jwt|session_?id))$"
_FIELD_KEY = r"(?i)(?:sort|order|group|primary|foreign|replication|partition|project|issue).?key$"

# The user information ends at the last @ of the host's part. Where a password holds a / or a ?,
# that part is no valid host, and it ends at the last @ of all.
_LOGIN = (
    r"\b(\w*+)://((?!\[)[^/?#:\s]*+:(?![^/?#\s]*@|\d*+(?:[/?#,\s]|$)).*\n?"
    r"|(?<!http://)(?<!https://)[^/?\s][^?\s]*|[^/?#\s]*)@"
)
_LIBPQ_LOGIN = r"\b(postgres(?:ql)?)://([^@/]*)@"
_PARAMETER = r"(?:[?&]|--|;(?=\w+=))([\w.-]{1,60})(?=[= ]([^&\s]+))"
_NAMED_STRING = r"""([\w-]{1,40})(["']?)\s*[=:]\s*["']([^"'\n]+)"""


@lru_cache(maxsize=4_096)
def is_secret_name(name: object) -> bool:
    """Tell the name of a setting or a field that holds a secret."""
    return isinstance(name, str) and bool(SECRET_NAME.search(name))


def is_credential(name: str) -> bool:
    """Tell the name of a secret in a request or a config, where more names count."""
    is_named_so = re.search(_CREDENTIAL, name) and not re.search(_FIELD_KEY, name)
    return bool(is_named_so or SECRET_NAME.search(name))


def suspects_in(text: str, *, is_sent: bool) -> Iterator[str]:
    """Give the parts of a URL, or of another text that is sent, which may be keys."""
    if text.startswith(("http://", "https://")):
        yield from filter(_may_be_a_key, url_parts(text))
    elif is_sent and _may_be_a_key(text):
        yield text


def _may_be_a_key(text: str) -> bool:
    """Tell a random text from words, numbers and dates."""
    harmless = r"(?:[A-Z]?[a-z]{2,14}+|[A-Z]{2,14}+|At|Id|On|By)++\d{0,4}|\d{8,10}|\d{8}T\d{6}Z?"
    words = re.findall(r"[A-Za-z0-9]{8,}", text[:10_000])
    return not all(re.fullmatch(harmless, word) and len(word) < 20 for word in words)


def secrets_in(text: str) -> Iterator[str]:
    """Give the user information and the tokens of a URL or a command line."""
    text = text[:10_000]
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
        # The user of an API may be its key. That of a database is hidden as a server words it.
        found += [user] if is_http else [f'user "{user}', f'role "{user}']
    return found


def _with_unquoted(texts: list[str]) -> set[str]:
    return {*texts, *map(unquote, texts)} - {""}


def url_parts(url: str) -> Iterator[str]:
    """Give the folders and the values of a URL, without its host."""
    rest = re.sub(r"^\s*\w+://[^/?#]*", "", url[:10_000])
    for part in re.split(r"[?&][^=&#]*=|[/?&#]", rest.strip()):
        yield from _with_unquoted([part])


def secrets_of_variable(value: str) -> Iterator[str]:
    """Give the pieces of an environment variable that must not be shown by themselves.

    A short word of a URL may be shown, as it may be the name of a table or a field too.
    """
    yield from secrets_in(value)
    if re.match(r"\s*\w+://[^/]", value):
        # A login with a / in it looks like a host and a path.
        after_scheme = value.partition("?")[0].partition("://")[2]
        login = after_scheme.rpartition("@")[0]
        pieces = [*url_parts(value), *re.split("[:/@]", login)]
        yield from (one for one in pieces if not re.fullmatch(r"[a-z_]{,11}|.{,3}|\d{,5}", one))


def blanked(text: str) -> str:
    """Put stars in the place of what looks secret, in text that may not parse.

    A short secret counts only as a whole word.
    """
    secrets = set(_named_secrets(text))
    # A quote may be missing, or be of the other kind within a string, so it is cut both ways.
    pieces = re.split("[\"']", text) + re.findall(r"""(?<=")[^"]*|(?<=')[^']*""", text)
    for piece in pieces:
        secrets.update(secrets_in(piece))
    for secret in sorted(secrets, key=len, reverse=True):
        pattern = as_whole_word(secret) if len(secret) < 8 else re.escape(secret)
        text = re.sub(pattern, "*" * len(secret), text)
    return text


def as_whole_word(form: str) -> str:
    """Make the pattern for a text that is no part of a longer word. It may follow a `%20`."""
    start = r"(?:(?<![^\W_])|(?<=%\w\w))" if form[0].isalnum() else ""
    end = r"(?![^\W_])" if form[-1].isalnum() else ""
    return start + re.escape(form) + end


def _named_secrets(text: str) -> Iterator[str]:
    """Give the value of each `token="..."`, and of each `"key": "..."` in a dict."""
    for name, closing_quote, value in re.findall(_NAMED_STRING, text):
        is_secret = is_credential(name) if closing_quote else SECRET_NAME.search(name)
        if is_secret:
            yield value
