"""The stage that gives a first look at the fields of some records: `describe`."""

from collections.abc import Iterator, Mapping
from inspect import Signature
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.decorator import stage
from pipekit.core.errors import show
from pipekit.stages.groups.convert_line import convert_line
from pipekit.stages.groups.field_profile import FieldProfile, Summary
from pipekit.stages.groups.needs import needs_whole_groups
from pipekit.tables.columns import Column, size_of
from pipekit.tables.stream_classes import Gatherer
from pipekit.tables.table import Offer
from pipekit.values.fields import Record
from pipekit.values.spellings import PLAIN

MOST_COUNTED = 200_000
"""So many distinct values are counted exactly, in all fields together."""
_LEAST_COUNTED_IN_A_FIELD = 64

_FIRST_BATCH_SIZE = 256
_BATCH_BYTES = 4 * 2**20
_SMALLEST_BATCH = 16
_LARGEST_BATCH = 4_096

_OUTPUT_FIELDS = "field", *Summary._fields


def _next_batch_size(records: list[Any]) -> int:
    """Return how many records like these to gather, before they are turned into columns."""
    fitting = _BATCH_BYTES * len(records) // (size_of(records) + 1)
    return max(_SMALLEST_BATCH, min(fitting, _LARGEST_BATCH))


@stage(
    kind="stream",
    pure=True,
    gathers=True,
    gives="records",
    reads_numerals=True,
    fields=lambda fields, *binder: _OUTPUT_FIELDS,
    bind=lambda binder, args, kwargs: ((binder,), {}),
)
class describe(Gatherer):
    """Give a record for each field: the type that it would convert to, its blanks and its values.

    `values` is a histogram of a sample, or the commonest values. Where a field has too many
    distinct values to hold, their number is an estimate, which prints as ~12000. The values of a
    secret field are hidden. A run ends by printing the `convert(...)` that would type the fields.

    >>> [one] = describe().stream([{"n": "2"}, {"n": "10"}, {"n": ""}])
    >>> one["type"], one["blanks"], one["distinct"], one["min"], one["max"], one["values"]
    ('int', 1, 2, 2, 10, '2 (1), 10 (1)')
    """

    __signature__ = Signature()  # the binder is no setting

    def __init__(self, binder: Binder | None = None) -> None:
        self.binder = binder or Binder()
        self.needs = needs_whole_groups(by=None)._replace(closing_lines=self._advice)
        self.profiles: dict[Any, FieldProfile] = {}
        self.item_count = 0
        self.has_bare_items = False
        """Some items are no records, and count as a field `row`."""

    def __call__(self, items: Iterator[Any]) -> Iterator[Record]:
        batch: list[Any] = []
        batch_size = _FIRST_BATCH_SIZE
        for item in items:
            is_offer = type(item) is Offer
            if not is_offer:
                batch.append(item)
            if is_offer or len(batch) >= batch_size:
                batch_size = _next_batch_size(batch)
                self._add_items(batch)
                batch.clear()
            if is_offer:
                item.is_taken = True
                self._add_columns(item.table.columns, len(item.table))
        self._add_items(batch)
        return map(self._record_for, self.profiles)

    def _add_items(self, items: list[Any]) -> None:
        cells: dict[Any, list[Any]] = {}
        for item in items:
            if type(item) is dict or isinstance(item, Mapping):  # the first test is the faster
                for name, value in item.items():
                    cells.setdefault(name, []).append(value)
            else:
                self.has_bare_items = True
                cells.setdefault("row", []).append(item)
        columns = {name: Column(values) for name, values in cells.items()}
        self._add_columns(columns, len(items))

    def _add_columns(self, columns: Mapping[Any, Column], size: int) -> None:
        self.item_count += size
        for name in columns:
            if name not in self.profiles:
                self.profiles[name] = FieldProfile()
        for name, column in columns.items():
            most_counted = max(MOST_COUNTED // len(self.profiles), _LEAST_COUNTED_IN_A_FIELD)
            self.profiles[name].add(column, most_counted)

    def _record_for(self, name: Any) -> Record:
        profile = self.profiles[name]
        summary = profile.summary(self.item_count)
        if profile.filled and self._is_secret(name):
            summary = summary._replace(min="***", max="***", values="***")
        return {"field": name, **summary._asdict()}

    def _is_secret(self, name: Any) -> bool:
        is_whole_item = self.has_bare_items and name == "row"
        if is_whole_item and None in self.binder.secret_fields:
            return True
        return self.binder.is_secret_field(name)

    def _advice(self) -> Iterator[str]:
        """Yield a note for each field that cannot be typed safely, and then the `convert`."""
        if self.has_bare_items:
            return
        spelling = self.binder.unknown_spelling or PLAIN
        conversions = {}
        for name, profile in self.profiles.items():
            if not isinstance(name, str) or str not in profile.types or self._is_secret(name):
                continue
            conversion = profile.conversion(assumes_point=spelling.assumes_point)
            if conversion and profile.present == self.item_count:
                conversions[name] = conversion
            elif conversion:
                yield f"note: some records lack {show(name)}, so fill it before you convert it"
            elif profile.is_ambiguous:
                yield f"note: {show(name)} has two readings, so convert it with decimal= or format="
        if conversions:
            yield convert_line(conversions)
