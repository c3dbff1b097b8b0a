"""Watching the keys that reach a sink that `replaces_by` them, for the sources that ask."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from pipekit.core.expression import loose
from pipekit.runtime.messages import Batch, Step
from pipekit.runtime.needs import KeyCheck
from pipekit.runtime.run import Run
from pipekit.tables.table import Table
from pipekit.values.fields import key_for


class KeyWatch:
    """Applies the sources' `key_checks` to one sink. Make it once all stages have been opened."""

    def __init__(self, run: Run, step: Step) -> None:
        self._step = step
        self._checks: dict[str, list[KeyCheck]] = {}
        """The checks of each field of the sink's key, if it has any."""
        fields = [field for needs in run.needs_of(step.stage) for field in needs.replaces_by]
        for _, needs in run.needs:
            if fields and needs.key_checks:
                self._add_checks(fields, needs.key_checks(step.stage))

    def _add_checks(self, fields: list[str], checks: Mapping[str, KeyCheck]) -> None:
        for field in fields:
            if loose(field) in checks:
                self._checks.setdefault(field, []).append(checks[loose(field)])

    @property
    def is_needed(self) -> bool:
        """Whether any source has asked for the keys to be watched."""
        return bool(self._checks)

    def take(self, batch: Batch) -> None:
        """Check the keys of a batch, before the sink gets it."""
        # After a stage such as `batch`, an item may have the origin of a later one.
        origin = batch.origin.name if self._step.gets_whole_records else None
        for field, checks in self._checks.items():
            for value, _ in groupby(_values_of(field, batch.items)):  # once for equal neighbours
                for check in checks:
                    check(value, origin)


def _values_of(field: str, items: Any) -> Iterable[Any]:
    """Return a field's values. An item that lacks the field is left for the sink to refuse."""
    if type(items) is Table:
        column = items.columns.get(key_for(items.columns, field))
        return () if column is None else column.values
    values = []
    for item in items:
        if isinstance(item, Mapping):
            name = key_for(item, field)
            if name in item:
                values.append(item[name])
    return values
