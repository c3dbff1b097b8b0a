"""Noticing a misspelt field name in a stage such as `drop` or `require`.

Some records may lack a field that such a stage names. If no record of the run has it, the name is
probably wrong, and the run fails.
"""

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
from pipekit.tables.spool import Spool
from pipekit.tables.table import Table
from pipekit.values.fields import FieldError, hint_for_absent, keyword, matching

_MOST_IN_MEMORY = 1_000
_SEPARATOR_OR_DOUBLE = re.compile(
    r"""
    (?<=.) [\W_]        # a separator, unless it starts the name
    | ([^\W\d]) (?=\1)  # the first of two equal letters
    """,
    re.VERBOSE,
)


class MissingFields:
    """Which of a stage's names the records of one run have had, and which they have lacked."""

    def __init__(self, stage: Stage, *, is_strict: bool = False, is_optional: bool = False) -> None:
        self.is_optional = is_optional
        """All records may lack a name, unless it looks like a typo for one that they have."""
        self.is_strict = is_strict
        """All records have the fields of one header, so the first that lacks a name fails."""
        self.found: set[Any] = set()
        self.lacked: dict[Any, list[Any]] = {}
        """For each name, the fields of the first record that lacked it."""
        self.stage = stage

    def matching(self, fields: Collection[Any], name: Any) -> list[Any]:
        """Return the fields that a name stands for, and note whether there are any."""
        keys = matching(fields, name, needs_one=False)
        if keys:
            self.found.add(name)
        elif not self.is_optional or self._may_be_a_typo(name, fields):
            self.lacked.setdefault(name, list(fields))
        if self.is_strict:
            return matching(fields, name)  # this time it raises if there is none
        return keys

    def _may_be_a_typo(self, name: Any, fields: Collection[Any]) -> bool:
        return name not in self.found and any(_is_a_typo(name, field) for field in fields)

    def merge(self, found: set[Any], lacked: dict[Any, list[Any]]) -> None:
        """Add what a worker has seen."""
        self.found |= found
        self.lacked = lacked | self.lacked

    @property
    def error(self) -> FieldError | None:
        """The error for the first name that no record has had so far, if there is one."""
        for name in list(self.lacked):  # another thread may add to it
            if name not in self.found:
                return _in_no_record_error(name, self.lacked[name])
        return None


def _in_no_record_error(name: Any, fields: list[Any]) -> FieldError:
    cause = f"there is no field {show(name)} in any record read; one has {listing(fields)}"
    hint = hint_for_absent(fields, name)
    if hint:
        return FieldError(f"{cause}\n{hint}")
    near = suggestion(str(name), map(str, fields))
    if not near:
        near = "\ncorrect the name"
    return FieldError(f"{cause}{near}\nif all may lack it, put fill({keyword(name, 'None')}) first")


def _is_a_typo(name: Any, field: Any) -> bool:
    """Tell whether two names differ only in separators, in doubled letters, or in two swapped."""
    ours = _SEPARATOR_OR_DOUBLE.sub("", loose(str(name)))
    theirs = _SEPARATOR_OR_DOUBLE.sub("", loose(str(field)))
    if ours == theirs:
        return True
    return len(ours) == len(theirs) and len(ours) > 3 and theirs in _swaps(ours)


def _swaps(name: str) -> Iterator[str]:
    """Yield a name with each pair of neighbouring letters swapped."""
    for place in range(len(name) - 1):
        pair = name[place : place + 2]
        if pair.isalpha():
            yield name[:place] + pair[::-1] + name[place + 2 :]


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
    items: Iterable[Any], is_unsure: Callable[[], object], check: Callable[[], None], spool: Spool
) -> Iterator[Any]:
    """Yield items, but hold the first ones back for as long as `is_unsure()` is true.

    `check` is called before any item is let go, and may raise. Many items wait in the spool.
    """
    rest = iter(items)

    def first_items() -> Iterator[Any]:
        held: list[Any] = []
        try:
            for item in rest:
                held.append(item)
                if not is_unsure():
                    break
                if len(held) >= _MOST_IN_MEMORY:
                    spool.extend(held)
                    held = []
            check()
            yield from chain(spool.read(), held)
        finally:
            spool.close()

    return chain(first_items(), rest)
