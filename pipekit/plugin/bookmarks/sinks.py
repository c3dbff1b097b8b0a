"""Telling which sinks would keep a record twice if it came again.

A bookmark is looked up before the sinks are opened, so this goes by their traits.
"""

from collections.abc import Sequence

from pipekit.core.stage import Stage, walk
from pipekit.plugin.bookmarks.migration import upserts_by_name


def upserts(sink: Stage) -> bool:
    if sink.traits.upserts is None:
        return upserts_by_name(sink)
    return bool(sink.ask(sink.traits.upserts))


def _prints(sink: Stage) -> bool:
    prints = sink.traits.prints
    if isinstance(prints, bool):
        return prints
    return bool(sink.ask(prints))


def appending_sinks(stages: Sequence[Stage]) -> list[Stage]:
    sinks = (one for one in walk(stages) if one.kind == "sink" and not one.chains)
    return [one for one in sinks if not (upserts(one) or _prints(one))]
