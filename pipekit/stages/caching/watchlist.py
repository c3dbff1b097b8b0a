"""Noticing that a value behind a fingerprint has changed, without taking the fingerprint again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Reader = Callable[[], Any]
"""A function that returns what a variable or an attribute holds now."""
MembersReader = Callable[[], list[Any]]
"""A function that returns what a container or an object holds now."""


class Watchlist:
    """Pairs of a function that reads something, and what it gave when the fingerprint was taken."""

    def __init__(self) -> None:
        self._variables: list[tuple[Reader, Any]] = []
        self._contents: list[tuple[MembersReader, list[Any]]] = []

    def add_variable(self, read: Reader, value: Any) -> None:
        """Watch a variable, which may be assigned anew, as happens in a notebook."""
        self._variables.append((read, value))

    def add_members(self, read: MembersReader) -> list[Any]:
        """Watch the members of something that may be changed in place, and return them."""
        members = read()
        self._contents.append((read, members))
        return members

    def extend(self, other: "Watchlist") -> None:
        """Also watch all that another list does."""
        self._variables += other._variables
        self._contents += other._contents

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Forget all that is added within a block."""
        variable_count = len(self._variables)
        content_count = len(self._contents)
        yield
        del self._variables[variable_count:]
        del self._contents[content_count:]

    def has_changed(self, in_place_too: bool) -> bool:
        """Tell whether a variable holds another object.

        Looking for changes in place takes as long as the watched containers are big.
        """
        for read, value in self._variables:
            if read() is not value:
                return True
        if in_place_too:
            for read, members in self._contents:
                now = read()
                if len(now) != len(members) or not all(map(_is_same, now, members)):
                    return True
        return False


def _is_same(now: Any, before: Any) -> bool:
    """Compare by identity. The hash of an array is made anew each time, so bytes go by value."""
    return now is before or (type(now) is type(before) is bytes and now == before)
