"""Telling which sinks would keep a record twice if it came again.

A bookmark is looked up before the sinks are opened, so this goes by their traits.
"""

from collections.abc import Sequence

from pipekit.core.stage import Stage
from pipekit.plugin.bookmarks.migration import upserts_by_name
from pipekit.plugin.bookmarks.routes import sinks_in


def appending_sinks(stages: Sequence[Stage]) -> list[Stage]:
    """Return the sinks that neither upsert nor print."""
    return [sink for sink in sinks_in(stages) if not (upserts(sink) or _prints(sink))]


def upserts(sink: Stage) -> bool:
    """Tell whether a sink overwrites the record that has the same key."""
    if sink.traits.upserts is None:
        return upserts_by_name(sink)
    return bool(sink.ask(sink.traits.upserts))


def _prints(sink: Stage) -> bool:
    prints = sink.traits.prints
    if isinstance(prints, bool):
        return prints
    return bool(sink.ask(prints))
