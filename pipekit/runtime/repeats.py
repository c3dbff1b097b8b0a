"""Telling which sinks would get records twice, if a source's place could not be saved."""

from collections.abc import Sequence

from pipekit.definition import Stage, is_built_in, walk
from pipekit.labels import label
from pipekit.runtime.inspecting import settings_of
from pipekit.runtime.needs import Needs


def upserts(sink: Stage) -> bool:
    settings = settings_of(sink)
    is_singer = sink.definition.func.__name__ in ("write_singer", "singer_target")
    return settings.get("mode") == "upsert" or (is_singer and bool(settings.get("key")))


def _prints(sink: Stage) -> bool:
    settings = settings_of(sink)
    has_a_place = settings.get("path", "-") != "-" or settings.keys() & {"url", "command"}
    return is_built_in(sink.definition.func) and not has_a_place


def appending_sinks(stages: Sequence[Stage]) -> list[Stage]:
    sinks = (one for one in walk(stages) if one.kind == "sink" and not one.chains)
    return [one for one in sinks if not (upserts(one) or _prints(one))]


def needs_for_resuming(stages: Sequence[Stage]) -> Needs:
    """Return what a source that keeps its place in the state needs of these stages."""
    for sink in appending_sinks(stages):
        return Needs(
            must_finish="a stage such as take stopped before the last record, so the bookmark "
            f"cannot move, and the next run would give {label(sink)} the same records again\n"
            'leave that stage out, or write with mode="upsert"; to try a run, use dry_run'
        )
    return Needs()
