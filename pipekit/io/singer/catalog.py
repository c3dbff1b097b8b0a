"""What a Singer catalog selects."""

from typing import Any

from pipekit import DataError
from pipekit.plugin import listing, loose

Entry = dict[str, Any]


def _names_of(entry: Entry) -> set[str]:
    return {entry[word] for word in ("tap_stream_id", "stream", "table_name") if entry.get(word)}


def metadata(entry: Entry, *breadcrumb: str) -> dict[str, Any]:
    """Return the metadata of the stream, or of a field, which can be changed in place."""
    entry["metadata"] = entry.get("metadata") or []
    for one in entry["metadata"]:
        if tuple(one.get("breadcrumb", ())) == breadcrumb:
            return one.setdefault("metadata", {})  # type: ignore[no-any-return]
    entry["metadata"].append({"breadcrumb": list(breadcrumb), "metadata": {}})
    return metadata(entry, *breadcrumb)


def is_selected(facts: dict[str, Any], *, otherwise: bool) -> bool:
    if facts.get("inclusion") == "unsupported":
        return False
    choice = facts.get("selected", facts.get("selected-by-default", otherwise))
    return str(choice).lower() == "true"


def select(catalog: dict[str, Any], wanted: list[str], replication_key: str | None) -> set[str]:
    """Select just these streams, and return the names of the others."""
    entries, chosen = catalog["streams"], []
    for name in wanted:
        exact = [entry for entry in entries if entry.get("tap_stream_id") == name]
        found = exact or [entry for entry in entries if loose(name) in map(loose, _names_of(entry))]
        if len(found) != 1:
            known = listing(entry.get("tap_stream_id") for entry in found or entries)
            raise DataError(
                f"the tap has {len(found) or 'no'} streams named {name!r}; choose from {known}"
            )
        chosen += found
    for entry in entries:
        if not entry.get("metadata") and "schema" in entry:
            entry["schema"]["selected"] = entry in chosen  # where old taps look
        metadata(entry)["selected"] = entry in chosen
    for entry in chosen:
        _choose_replication(entry, replication_key)
    others = {name for entry in entries for name in _names_of(entry)}
    return others - {name for entry in chosen for name in _names_of(entry)}


def _choose_replication(entry: Entry, key: str | None) -> None:
    facts = metadata(entry)
    if key:
        entry["replication_key"] = facts["replication-key"] = key
        entry["replication_method"] = facts["replication-method"] = "INCREMENTAL"
    method = facts.get("forced-replication-method") or entry.get("replication_method")
    facts.setdefault("replication-method", method or "FULL_TABLE")
    for field in (one["metadata"] for one in entry["metadata"] if one.get("breadcrumb")):
        field["selected"] = is_selected(field, otherwise=True)
