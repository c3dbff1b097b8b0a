"""Names that some records may lack, but not all: a misspelt `drop` or `require` must not pass."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pipekit.core.errors import listing, show, suggestion
from pipekit.core.expression import loose
from pipekit.core.stage import Stage
from pipekit.expressions.inliner import Inliner
from pipekit.tables.operations import Applied, Find, Operation
from pipekit.tables.table import Table
from pipekit.values.fields import FieldError, hint_for_absent, keyword, matching


class Absences:
    """What one stage has found in one run. `lacked` has the fields of a record without a name."""

    def __init__(self, stage: Stage, *, is_strict: bool = False, is_optional: bool = False) -> None:
        self.is_optional = is_optional
        """All records may lack a name, unless it looks like a slip for one that they have."""
        self.is_strict = is_strict
        """All records have the fields of one header, so the first that lacks a name fails."""
        self.found: set[Any] = set()
        self.lacked: dict[Any, list[Any]] = {}
        self.stage = stage

    def matching(self, fields: Collection[Any], name: Any) -> list[Any]:
        if keys := matching(fields, name, needs_one=False):
            self.found.add(name)
        elif not self.is_optional or self._may_be_a_slip(name, fields):
            self.lacked.setdefault(name, list(fields))
        return matching(fields, name) if self.is_strict else keys

    def _may_be_a_slip(self, name: Any, fields: Collection[Any]) -> bool:
        return name not in self.found and any(_is_a_slip(name, field) for field in fields)

    def merge(self, found: set[Any], lacked: dict[Any, list[Any]]) -> None:
        self.found |= found
        self.lacked = lacked | self.lacked

    @property
    def error(self) -> FieldError | None:
        for name in list(self.lacked):
            fields = self.lacked[name]
            if name not in self.found:
                hint = suggestion(str(name), map(str, fields)) or "\ncorrect the name"
                hint += f"\nif all may lack it, put fill({keyword(name, 'None')}) first"
                hint = f"\n{other}" if (other := hint_for_absent(fields, name)) else hint
                return FieldError(
                    f"there is no field {show(name)} in any record read; one has "
                    f"{listing(fields)}{hint}"
                )
        return None


def _is_a_slip(name: Any, field: Any) -> bool:
    """Tell whether two names differ only in separators, in doubled letters, or in two swapped."""
    ours, theirs = (
        re.sub(r"(?<=.)[\W_]|([^\W\d])(?=\1)", "", loose(str(one))) for one in (name, field)
    )
    swaps = (
        ours[:n] + ours[n + 1] + ours[n] + ours[n + 2 :]
        for n in range(len(ours) - 1)
        if len(ours) > 3 and ours[n : n + 2].isalpha()
    )
    return theirs == ours or (len(theirs) == len(ours) and theirs in swaps)


@dataclass
class Watch(Operation):
    """Looks for some names among the fields of the records, and changes nothing."""

    names: Sequence[Any]
    find: Find

    def _note(self, fields: Collection[Any]) -> None:
        for name in self.names:
            self.find(fields, name)

    def write(self, code: Inliner) -> None:
        code.replace(fresh=code.is_private)  # it must not hear of records that a stage has dropped
        code.for_shape(self._note, "noted", "None, once the record's fields are noted")

    def apply(self, table: Table) -> Applied:
        self._note(table.columns)
        return table, None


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
