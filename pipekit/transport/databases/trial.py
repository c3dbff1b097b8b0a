"""Finding all the records of a batch that would be refused, in time that is linear in the batch."""

from collections.abc import Callable
from typing import Any

from pipekit.core.errors import Refused
from pipekit.transport.databases.database import Database, Load

Plan = Callable[[list[Any]], list[Load]]


def find_refusals(
    database: Database,
    records: list[Any],
    plan: Plan,
    make_room: Callable[[list[Load]], None],
    found: dict[int, Refused],
) -> None:
    """Add each refusal to `found`, by its record's index. The caller undoes what this loads.

    `make_room` deletes the rows that the loads replace, which must not count as duplicates.
    """

    def find_unencodable(start: int, batch: list[Any]) -> None:
        """Narrow down with no rows sent. Eighths waste less than halves when many rows are bad."""
        try:
            plan(batch)
            return
        except Refused as refusal:
            if len(batch) == 1:
                found[start] = refusal
                return
        size = max(1, len(batch) // 8)
        for offset in range(0, len(batch), size):
            find_unencodable(start + offset, batch[offset : offset + size])

    find_unencodable(0, records)
    left = [index for index in range(len(records)) if index not in found]
    if not left:
        return
    loads = plan([records[index] for index in left])
    make_room(loads)
    start = 0
    for load in loads:
        for place, refusal in database.try_rows(load):
            found[left[start + place]] = refusal
        start += len(load.values[0]) if load.values else 1
