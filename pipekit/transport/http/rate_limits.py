"""Telling a rate limit from a refusal, and how long the server wants us to wait."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

SAYS_LIMIT = re.compile(r"(?i)rate.?limit|too many requests")
_LIMIT_CODE = re.compile(r"(?i)rate_?limit(ed|_exceeded)?|throttled")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600}
_NUMBER = r"\d{1,15}(?:\.\d+)?"


def _instant(text: str) -> float | None:
    for read in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError):
            moment = read(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def _seconds(text: str, now: float) -> float | None:
    """Read a wait that is given in seconds, as "1m30s", as a date, or as Unix time in s or ms."""
    if re.fullmatch(rf"(?:{_NUMBER}(?:ms|s|m|h))+", text):
        return sum(float(n) * _UNITS[unit] for n, unit in re.findall(r"([\d.]+)([a-z]+)", text))
    if re.fullmatch(_NUMBER, text):
        number = float(text)
        return number if number < 1e9 else (number if number < 1e12 else number / 1_000) - now
    return None if (instant := _instant(text)) is None else instant - now


def _limit_headers(headers: Mapping[str, str], word: str) -> list[str]:
    pairs = ((name.lower().replace("-", ""), value.strip()) for name, value in headers.items())
    return [value for name, value in pairs if re.search(f"(ratelimit|quota).*{word}", name)]


def _used_up(headers: Mapping[str, str]) -> list[bool]:
    """Return whether each limit that states its remainder is used up."""
    remaining = _limit_headers(headers, "remaining")
    remaining += re.findall(r"\br(?:emaining)?=(\d+)", headers.get("RateLimit", ""))
    return [bool(re.fullmatch(r"0+(\.0*)?", text)) for text in remaining]


def requested_wait(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that `Retry-After` asks for, or until a used-up limit ends."""
    now = _instant(headers.get("Date", "")) or time.time()  # the server's clock may differ
    combined, used_up = headers.get("RateLimit", ""), _used_up(headers)
    texts = [headers.get("Retry-After", "").strip()]
    if not used_up or any(used_up):
        texts += _limit_headers(headers, "reset") + re.findall(r"\b(?:t|reset)=(\d+)", combined)
    waits = (_seconds(text, now) for text in texts)
    return next((max(wait, 0) for wait in waits if wait is not None), None)


def is_rate_limit(status: int, headers: Mapping[str, str], body: str) -> bool:
    """Return whether a refusal is temporary. GitHub and Google send 403 for their limits."""
    if status != 403:
        return status in (420, 429)
    return bool(SAYS_LIMIT.search(body)) or any(_used_up(headers))


def has_limit_code(errors: Any) -> bool:
    """Return whether one of GraphQL's `errors` has the code of a rate limit."""
    if not isinstance(errors, list):
        return False
    return any(_LIMIT_CODE.fullmatch(_code_of(error)) for error in errors)


def _code_of(error: Any) -> str:
    match error:
        case {"extensions": {"code": str(code)}} | {"type": str(code)}:
            return code
    return ""
