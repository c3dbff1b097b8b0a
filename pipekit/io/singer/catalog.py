"""Reading and changing what a Singer catalog selects."""

from collections.abc import Iterable
from typing import Any

from pipekit import DataError
from pipekit.plugin import listing, loose

Entry = dict[str, Any]
"""One of the "streams" of a catalog."""


def metadata(entry: Entry, *breadcrumb: str) -> dict[str, Any]:
    """Return the metadata of the stream, or of a field, to be changed in place.

    If the entry has none for this breadcrumb, it gets an empty one.
    """
    if not entry.get("metadata"):
        entry["metadata"] = []
    for item in entry["metadata"]:
        if tuple(item.get("breadcrumb", ())) == breadcrumb:
            break
    else:
        item = {"breadcrumb": list(breadcrumb)}
        entry["metadata"].append(item)
    facts: dict[str, Any] = item.setdefault("metadata", {})
    return facts


def is_selected(facts: dict[str, Any], *, otherwise: bool) -> bool:
    """Tell whether the metadata of a stream or a field selects it. If it is silent, `otherwise`."""
    if facts.get("inclusion") == "unsupported":
        return False
    by_default = facts.get("selected-by-default", otherwise)
    choice = facts.get("selected", by_default)
    return str(choice).lower() == "true"


def select(catalog: dict[str, Any], wanted: list[str], replication_key: str | None) -> set[str]:
    """Select just these streams in a catalog, and return the names of the others."""
    entries = catalog["streams"]
    chosen = [_entry_named(name, entries) for name in wanted]
    for entry in entries:
        is_chosen = entry in chosen
        if not entry.get("metadata") and "schema" in entry:
            entry["schema"]["selected"] = is_chosen  # where old taps look
        metadata(entry)["selected"] = is_chosen
    for entry in chosen:
        _choose_replication(entry, replication_key)
        _select_fields(entry)
    return _names_of(entries) - _names_of(chosen)


def _entry_named(name: str, entries: list[Entry]) -> Entry:
    """Return the one entry that has this id, or else this name in any spelling."""
    found = [entry for entry in entries if entry.get("tap_stream_id") == name]
    if not found:
        found = [entry for entry in entries if loose(name) in map(loose, _names_of([entry]))]
    if len(found) != 1:
        candidates = found or entries
        ids = listing(entry.get("tap_stream_id") for entry in candidates)
        raise DataError(
            f"the tap has {len(found) or 'no'} streams named {name!r}; choose from {ids}"
        )
    return found[0]


def _names_of(entries: Iterable[Entry]) -> set[str]:
    """Return every name that these entries go by."""
    names = set()
    for entry in entries:
        for member in ("tap_stream_id", "stream", "table_name"):
            if entry.get(member):
                names.add(entry[member])
    return names


def _choose_replication(entry: Entry, key: str | None) -> None:
    """Set the replication method. Some taps read it from the entry, and some from its metadata."""
    facts = metadata(entry)
    if key:
        entry["replication_key"] = key
        entry["replication_method"] = "INCREMENTAL"
        facts["replication-key"] = key
        facts["replication-method"] = "INCREMENTAL"
    method = facts.get("forced-replication-method") or entry.get("replication_method")
    facts.setdefault("replication-method", method or "FULL_TABLE")


def _select_fields(entry: Entry) -> None:
    """Mark as selected each field that the catalog does not turn off."""
    for item in entry["metadata"]:
        if item.get("breadcrumb"):
            facts = item["metadata"]
            facts["selected"] = is_selected(facts, otherwise=True)
