"""Names that some records may lack, but not all: a misspelt `drop` must not let a field through."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import Any

from pipekit.errors import listing, show, suggestion
from pipekit.records.fields import FieldError, keyword, matching


class Absences:
    """What one `drop` has found in one run. `lacked` has the fields of a record without a name."""

    def __init__(self, *, is_strict: bool) -> None:
        self.is_strict = is_strict
        """All records have the fields of one header, so the first that lacks a name fails."""
        self.found: set[Any] = set()
        self.lacked: dict[Any, list[Any]] = {}
        self.stage: Any = None

    def matching(self, fields: Collection[Any], name: Any) -> list[Any]:
        if keys := matching(fields, name, needs_one=False):
            self.found.add(name)
        else:
            self.lacked.setdefault(name, list(fields))
        return matching(fields, name) if self.is_strict else keys

    def merge(self, found: set[Any], lacked: dict[Any, list[Any]]) -> None:
        self.found |= found
        self.lacked = lacked | self.lacked

    @property
    def error(self) -> FieldError | None:
        for name in list(self.lacked):
            if name not in self.found:
                fields = self.lacked[name]
                hint = suggestion(str(name), map(str, fields)) or "\ncorrect the name"
                return FieldError(
                    f"there is no field {show(name)} in any record read; one has "
                    f"{listing(fields)}{hint}"
                    f"\nif all may lack it, put fill({keyword(name, 'None')}) first"
                )
        return None


def held_back(
    items: Iterable[Any], is_unsure: Callable[[], object], check: Callable[[], None], spool: Any
) -> Iterator[Any]:
    """Keep items in a spool until nothing about them `is_unsure`, or else `check` raises."""
    rest = iter(items)

    def first() -> Iterator[Any]:
        held: list[Any] = []
        try:
            for item in rest:
                held.append(item)
                if not is_unsure():
                    break
                if len(held) >= 1_000:
                    spool.extend(held)
                    held = []
            check()
            yield from chain(spool.read(), held)
        finally:
            spool.close()

    return chain(first(), rest)
