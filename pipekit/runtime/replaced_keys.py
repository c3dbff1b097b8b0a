"""Watching the keys that reach a sink that `replaces_by` them, for the sources that ask."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from itertools import groupby
from typing import Any

from pipekit.core.expression import loose
from pipekit.runtime.messages import Batch, Step
from pipekit.runtime.needs import KeyCheck, Needs
from pipekit.runtime.run import Run
from pipekit.tables.table import Table
from pipekit.values.fields import key_for


class KeyWatch:
    """Applies the sources' `key_checks` and `renewed_keys` to one sink.

    Make it once all stages have been opened.
    """

    def __init__(self, run: Run, step: Step) -> None:
        self._step = step
        self._checks: dict[str, list[KeyCheck]] = {}
        """The checks of each field of the sink's key that is watched."""
        self._renewing: list[Needs] = []
        """What the sources that renew keys have declared. The sink's key is then one field."""
        self._accepted: Counter[Any] = Counter()
        """The number of records with each value of that field, less those that were refused."""
        self._fields = [field for one in run.needs_of(step.stage) for field in one.replaces_by]
        if self._fields:
            for _, needs in run.needs:
                self._add_source(needs)

    def _add_source(self, needs: Needs) -> None:
        sink = self._step.stage
        if needs.key_checks:
            checks = needs.key_checks(sink)
            for field in self._fields:
                if loose(field) in checks:
                    self._checks.setdefault(field, []).append(checks[loose(field)])
        if needs.renewed_keys and len(self._fields) == 1:
            [field] = self._fields
            if loose(field) in needs.renewed_keys(sink):
                self._renewing.append(needs)
                self._checks.setdefault(field, [])

    @property
    def is_needed(self) -> bool:
        """Whether any source has asked for the keys to be watched."""
        return bool(self._checks)

    def take(self, batch: Batch) -> None:
        """Check and count the keys of a batch, before the sink gets it."""
        # After a stage such as `batch`, an item may have the origin of a later one.
        origin = batch.origin.name if self._step.gets_whole_records else None
        for field, checks in self._checks.items():
            for value, equal_neighbours in groupby(_values_of(field, batch.items)):
                for check in checks:
                    check(value, origin)
                self._count(value, len(list(equal_neighbours)))

    def take_back(self, item: Any) -> None:
        """Learn that the sink has refused an item."""
        for value in _values_of(self._fields[0], [item]):
            self._count(value, -1)

    def _count(self, value: Any, change: int) -> None:
        if self._renewing and isinstance(value, Hashable):
            self._accepted[value] += change

    def emptied(self) -> list[Any]:
        """Return the keys that a source has renewed, and of which the sink has no record.

        It raises if the source's `renewal_check` refuses any renewed key.
        """
        renewed: list[Any] = []
        for needs in self._renewing:
            assert needs.renewed_keys
            values = needs.renewed_keys(self._step.stage)[loose(self._fields[0])]
            if needs.renewal_check:
                for value in values:
                    needs.renewal_check(value, self._accepted[value] > 0)
            renewed += values
        return [value for value in dict.fromkeys(renewed) if not self._accepted[value]]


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
