"""Telling which sinks would keep a record twice if it came again.

A bookmark is looked up before the sinks are opened, so this goes by their settings.
"""

from collections.abc import Sequence

from pipekit.core.catalogue import is_built_in
from pipekit.core.stage import Stage, walk


def upserts(sink: Stage) -> bool:
    settings = sink.named_settings()
    is_singer = sink.definition.func.__name__ in ("write_singer", "singer_target")
    return settings.get("mode") == "upsert" or (is_singer and bool(settings.get("key")))


def _prints(sink: Stage) -> bool:
    settings = sink.named_settings()
    has_a_place = settings.get("path", "-") != "-" or settings.keys() & {"url", "command"}
    return is_built_in(sink.definition.func) and not has_a_place


def appending_sinks(stages: Sequence[Stage]) -> list[Stage]:
    sinks = (one for one in walk(stages) if one.kind == "sink" and not one.chains)
    return [one for one in sinks if not (upserts(one) or _prints(one))]
