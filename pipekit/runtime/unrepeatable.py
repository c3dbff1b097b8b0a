"""Stages whose calls must not be tried out or repeated: refusing them, and announcing them."""

from collections.abc import Iterator, Sequence, Sized
from itertools import takewhile

from pipekit.core.errors import PipelineError, to_stderr
from pipekit.core.labels import label
from pipekit.core.stage import Stage, contents, walk
from pipekit.runtime.protocols import Part


def unrepeatable_in(stages: Sequence[Stage]) -> list[Stage]:
    """Return the stages that declare `unrepeatable`, however deep. No trial opens a sink."""
    within = (one for stage in stages for one in contents(stage) if isinstance(one, Stage))
    return [stage for stage in within if stage.kind != "sink" and _is_unrepeatable(stage)]


def _is_unrepeatable(stage: Stage) -> bool:
    declared = stage.traits.unrepeatable
    return bool(stage.ask(declared) if callable(declared) else declared)


def refuse_unrepeatable(stages: Sequence[Stage], trial: str) -> None:
    """Refuse stages that a trial, such as "the test kit", would call for no real record's sake."""
    for stage in unrepeatable_in(stages):
        raise PipelineError(
            f"{label(stage)} sends a request that may cost money or have effects, "
            f"and {trial} would send it again and again\n"
            "leave that stage out, or put a function that gives a sample reply in its place"
        )


def announced(sample: Iterator[Part], stages: Sequence[Stage]) -> Iterator[Part]:
    """Yield the sample of a dry run, after saying how many requests it will lead to."""
    senders = [stage for stage in unrepeatable_in(stages) if stage.kind != "source"]
    if not senders:
        yield from sample
        return
    parts = list(sample)
    size = sum(len(one.items) for one in parts if isinstance(one.items, Sized) and not one.error)
    for sender in senders:
        requests = _requests_of(sender, stages, size)
        to_stderr(f"note: in this dry run, {label(sender)} will send {requests}")
    yield from parts


def _requests_of(sender: Stage, stages: Sequence[Stage], size: int) -> str:
    """Say how many requests a stage sends for a sample, as far as the stages before it tell."""
    route = list(walk(stages, of_the_run=True))
    before = list(takewhile(lambda stage: stage is not sender, route))
    if len(before) == len(route) and _has_own_source(sender, stages):
        return "a request for each record of its own source, which is read whole"
    if len(before) == len(route) or any(map(_may_split, before)):
        return f"a request for each item that reaches it, from a sample of {size:,}"
    requests = "1 request" if size == 1 else f"{size:,} requests"
    if all(stage.kind in ("source", "map") and not stage.chains for stage in before):
        return requests
    return f"up to {requests}"


def _may_split(stage: Stage) -> bool:
    if stage.kind == "stream" and not stage.traits.container:
        return stage.traits.splits is not False and stage.traits.keeps is None
    return stage.kind == "expand"


def _has_own_source(sender: Stage, stages: Sequence[Stage]) -> bool:
    """Tell whether a stage is within a setting that has a source, as that of a `lookup` has."""
    for holder in walk(stages, of_the_run=True):
        within = [] if holder.chains else list(walk([holder]))[1:]
        if any(one is sender for one in within):
            return any(one.kind == "source" for one in within)
    return False
