"""Saying whether a pipeline's stages work on columns or on records, and why not on columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from pipekit.core.binder import Binder
from pipekit.core.labels import label
from pipekit.core.loops import NO_PROBES
from pipekit.core.stage import Stage
from pipekit.runtime.messages import emit_nothing
from pipekit.runtime.plan import Surroundings
from pipekit.runtime.table_stretches import OnFields, Stretch
from pipekit.runtime.tables import stretch_of, why_not_on_tables


class _Path(NamedTuple):
    """A stage with the reason why it gets records, or with None if it gets columns."""

    stage: Stage
    reason: str | None


def _paths(
    stages: Sequence[Stage], after: Sequence[Stage], binder: Binder, reason: str | None
) -> Iterator[_Path]:
    """Yield the path of each stage. `reason` says why the first gets records, if it does."""
    stretch_end = 0
    within: str | None = None  # the reason for the stages up to there
    for place, stage in enumerate(stages):
        rest = [*stages[place + 1 :], *after]
        if stage.chains:
            before = reason
            for chain in stage.chains:
                for path in _paths(chain, rest, binder, before):
                    reason = path.reason
                    yield path
            if stage.traits.gives == "records":
                reason = f"{_names([stage])} looks at each record"
            continue
        is_free = reason is None and place >= stretch_end
        if is_free and (stretch := _stretch_from(stages[place:], rest, binder)):
            stretch_end = place + stretch.end
            within = None if isinstance(stretch, OnFields) else _own_reason(stage, rest, binder)
        if place < stretch_end:
            yield _Path(stage, within)
            continue
        if reason is None or stage.kind == "source":
            reason = _own_reason(stage, rest, binder)
        yield _Path(stage, reason)
        if reason is None and stage.whole and stage.traits.gives != "tables":
            reason = f"{label(stage, 40)} gives records"


def _stretch_from(stages: Sequence[Stage], rest: Sequence[Stage], binder: Binder) -> Stretch | None:
    """Return the loop in which the first of some stages takes a table through the user's code."""
    group = list(takewhile(lambda one: one.is_fused or one.traits.stepwise, stages))
    if not group or not why_not_on_tables(group[0], binder):
        return None
    if Surroundings(emit_nothing).before([stages[0], *rest]).may_stop:
        return None
    return stretch_of(group, 0, binder, NO_PROBES)


def _own_reason(stage: Stage, rest: Sequence[Stage], binder: Binder) -> str | None:
    """Return why a stage has no columns, even if the one before it gives them."""
    name = label(stage, 40)
    if stage.kind == "source":
        return None if stage.traits.gives == "tables" else f"{name} gives no columns"
    if stage.kind == "sink":
        return None if stage.traits.takes_tables else f"{name} takes no columns"
    if Surroundings(emit_nothing).before([stage, *rest]).may_stop:
        return "take, or a stream stage of yours, may stop at any record"
    why = why_not_on_tables(stage, binder)
    if why is None:
        return None
    return f"{name} {why.removeprefix('it ')}"


def _on_views(stages: Sequence[Stage], binder: Binder) -> list[Stage]:
    """Return the first stages, if they take the dicts of the source as a table."""
    if stages and stages[0].kind == "source":
        source, *stages = stages
        if source.chains or source.traits.gives != "records":
            return []
    on_columns = takewhile(lambda path: not path.reason, _paths(stages, (), binder, None))
    first = [path.stage for path in on_columns if path.stage.kind != "sink"]
    if all(stage.traits.operations for stage in first):
        return []
    return first


def _names(stages: Iterable[Stage]) -> str:
    return ", ".join(label(stage).partition("(")[0] for stage in stages)


def paths_of(stages: Sequence[Stage], binder: Binder, *, traces: bool = False) -> Iterator[str]:
    """Yield a line for each run of stages that take the same path."""
    paths = list(_paths(stages, (), binder, "the items are not read from a file or a database"))
    if traces:
        paths = [_Path(path.stage, "a trace shows each") for path in paths]
    for reason, group in groupby(paths, lambda path: path.reason):
        names = _names(path.stage for path in group)
        if reason:
            yield f"on records: {names} ({reason})"
        else:
            yield f"on columns: {names}"
    if traces:
        return
    first = _on_views(stages, binder)
    if first:
        yield f"on columns after all, where many dicts have the same fields: {_names(first)}"
