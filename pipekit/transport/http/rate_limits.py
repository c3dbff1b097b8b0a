"""Telling a rate limit from a refusal, and how long the server wants us to wait."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

_LIMIT_PHRASE = re.compile(r"(?i)rate.?limit|too many requests")
_LIMIT_CODE = re.compile(r"(?i)rate_?limit(ed|_exceeded)?|throttled")

# The RateLimit header has several values, as in "r=0;t=30" or "remaining=0, reset=30".
_REMAINING_IN_RATELIMIT = re.compile(r"\br(?:emaining)?=(\d+)")
_RESET_IN_RATELIMIT = re.compile(r"\b(?:t|reset)=(\d+)")

_ZERO = re.compile(r"0+(\.0*)?")
_NUMBER = r"\d{1,15}(?:\.\d+)?"
_DURATION = rf"(?:{_NUMBER}(?:ms|s|m|h))+"
_SECONDS_IN_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600}

# As Unix times, both of these are in 2001.
_LEAST_TIME_IN_SECONDS = 1e9
_LEAST_TIME_IN_MILLISECONDS = 1e12


def is_rate_limit(status: int, headers: Mapping[str, str], body: str) -> bool:
    """Tell whether an error reply is a rate limit."""
    if status == 403:  # GitHub and Google send it for their limits
        return mentions_limit(body) or any(_are_used_up(headers))
    return status in (420, 429)


def mentions_limit(text: str) -> bool:
    """Tell whether a server's message speaks of a rate limit."""
    return _LIMIT_PHRASE.search(text) is not None


def has_limit_code(errors: Any) -> bool:
    """Tell whether one of GraphQL's `errors` has the code of a rate limit."""
    if not isinstance(errors, list):
        return False
    return any(_LIMIT_CODE.fullmatch(_code_of(error)) for error in errors)


def _code_of(error: Any) -> str:
    match error:
        case {"extensions": {"code": str(code)}} | {"type": str(code)}:
            return code
    return ""


def requested_wait(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that `Retry-After` asks for, or else those until a used-up limit ends."""
    texts = [headers.get("Retry-After", "").strip()]
    used_up = _are_used_up(headers)
    if not used_up or any(used_up):
        texts += _limit_headers(headers, "reset")
        texts += _RESET_IN_RATELIMIT.findall(headers.get("RateLimit", ""))

    now = _unix_time(headers.get("Date", "")) or time.time()  # the server's clock may differ
    for text in texts:
        wait = _seconds_to_wait(text, now)
        if wait is not None:
            return max(wait, 0)
    return None


def _are_used_up(headers: Mapping[str, str]) -> list[bool]:
    """Tell, for each limit that states how many requests remain, whether none do."""
    remaining = _limit_headers(headers, "remaining")
    remaining += _REMAINING_IN_RATELIMIT.findall(headers.get("RateLimit", ""))
    return [_ZERO.fullmatch(text) is not None for text in remaining]


def _limit_headers(headers: Mapping[str, str], word: str) -> list[str]:
    """Return the values of the headers about a limit that have this word in their names."""
    values = []
    for name, value in headers.items():
        plain_name = name.lower().replace("-", "")
        if re.search(f"(ratelimit|quota).*{word}", plain_name):
            values.append(value.strip())
    return values


def _seconds_to_wait(text: str, now: float) -> float | None:
    """Read a wait that is given in seconds, as "1m30s", as a Unix time or as a date."""
    if re.fullmatch(_DURATION, text):
        terms = re.findall(r"([\d.]+)([a-z]+)", text)
        return sum(float(amount) * _SECONDS_IN_UNIT[unit] for amount, unit in terms)
    if re.fullmatch(_NUMBER, text):
        number = float(text)
        if number >= _LEAST_TIME_IN_MILLISECONDS:
            return number / 1_000 - now
        if number >= _LEAST_TIME_IN_SECONDS:
            return number - now
        return number
    end = _unix_time(text)
    if end is None:
        return None
    return end - now


def _unix_time(date: str) -> float | None:
    """Read a date in the ISO or the HTTP format. Without a zone, it is in UTC."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError):
            moment = parse(date)
            if moment.tzinfo is None:
                moment = moment.replace(tzinfo=UTC)
            return moment.timestamp()
    return None
