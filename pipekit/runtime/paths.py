"""Saying whether a pipeline's stages work on columns or on records, and why not on columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile

from pipekit.core.binder import Binder
from pipekit.core.labels import label
from pipekit.core.stage import Stage
from pipekit.runtime.plan import Place
from pipekit.runtime.tables import why_not_on_tables


def _reasons(
    stages: Sequence[Stage], after: Sequence[Stage], binder: Binder, reason: str | None
) -> Iterator[tuple[Stage, str | None]]:
    """Yield each stage with the reason why it gets records, or None if it gets columns."""
    for place, stage in enumerate(stages):
        rest = [*stages[place + 1 :], *after]
        if stage.chains:
            before = reason
            for chain in stage.chains:
                for inner, reason in _reasons(chain, rest, binder, before):
                    yield inner, reason
            if stage.traits.gives == "records":
                reason = f"{_names([stage])} looks at each record"
            continue
        if reason is None or stage.kind == "source":
            reason = _own_reason(stage, rest, binder)
        yield stage, reason
        if reason is None and stage.whole and stage.traits.gives != "tables":
            reason = f"{label(stage, 40)} gives records"


def _own_reason(stage: Stage, rest: Sequence[Stage], binder: Binder) -> str | None:
    """Return why a stage has no columns, even if the one before it gives them."""
    name = label(stage, 40)
    if stage.kind == "source":
        return None if stage.traits.gives == "tables" else f"{name} gives no columns"
    if stage.kind == "sink":
        return None if stage.traits.takes_tables else f"{name} takes no columns"
    if Place(print).before([stage, *rest]).may_stop:
        return "take, or a stream stage of yours, may stop at any record"
    why = why_not_on_tables(stage, binder)
    return why and f"{name} {why.removeprefix('it ')}"


def _on_views(stages: Sequence[Stage], binder: Binder) -> list[Stage]:
    """Return the first stages, if they take the dicts of the source as a table."""
    has_source = bool(stages) and stages[0].kind == "source"
    if has_source and (stages[0].chains or stages[0].traits.gives != "records"):
        return []
    reasons = _reasons(stages[has_source:], (), binder, None)
    first = [one for one, _ in takewhile(lambda pair: not pair[1], reasons) if one.kind != "sink"]
    return [] if all(one.traits.operations for one in first) else first


def _names(stages: Iterable[Stage]) -> str:
    return ", ".join(label(stage).partition("(")[0] for stage in stages)


def paths_of(stages: Sequence[Stage], binder: Binder, *, traces: bool = False) -> Iterator[str]:
    """Yield a line for each run of stages that take the same path."""
    reasons = _reasons(stages, (), binder, "the items are not read from a file or a database")
    pairs = ((stage, "a trace shows each" if traces else why) for stage, why in reasons)
    for reason, group in groupby(pairs, lambda pair: pair[1]):
        names = _names(stage for stage, _ in group)
        yield f"on records: {names} ({reason})" if reason else f"on columns: {names}"
    if not traces and (first := _on_views(stages, binder)):
        yield f"on columns after all, where many dicts have the same fields: {_names(first)}"
