"""Saying whether a pipeline's stages work on columns or on records, and why not on columns."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile

from pipekit.core.binder import Binder
from pipekit.core.definition import Stage
from pipekit.core.labels import label
from pipekit.runtime.inspecting import built_in_name
from pipekit.runtime.plan import Place
from pipekit.runtime.tables import why_not_on_tables

_WITH_TABLES = {
    "read_csv", "read_excel", "read_frame", "read_parquet", "read_sql",
    "write_csv", "write_jsonl", "write_parquet", "write_sql",
}  # fmt: skip
_WITH_DICTS = {"read_http", "read_json", "read_jsonl", "read_singer", "singer_tap"}


def _reasons(
    stages: Sequence[Stage], after: Sequence[Stage], binder: Binder, reason: str | None
) -> Iterator[tuple[Stage, str | None]]:
    """Yield each stage with the reason why it gets records, or None if it gets columns."""
    for place, stage in enumerate(stages):
        rest, name = [*stages[place + 1 :], *after], getattr(stage.definition.func, "__name__", "")
        if stage.chains:
            before = reason
            for chain in stage.chains:
                for inner, reason in _reasons(chain, rest, binder, before):
                    yield inner, reason
            if name == "incremental":
                reason = "incremental looks at each record"
            continue
        own = f"{label(stage, 40)} "
        if stage.kind == "source":
            reason = None if name in _WITH_TABLES else own + "gives no columns"
        elif reason is None and stage.kind == "sink":
            reason = None if name in _WITH_TABLES else own + "takes no columns"
        elif reason is None and Place(print).before([stage, *rest]).may_stop:
            reason = "take, or a stream stage of yours, may stop at any record"
        elif reason is None and (why := why_not_on_tables(stage, binder)):
            reason = own + why.removeprefix("it ")
        yield stage, reason
        if reason is None and stage.whole and name not in ("sort", "per_group", "pivot"):
            reason = own + "gives records"


def _on_views(stages: Sequence[Stage], binder: Binder) -> list[Stage]:
    """Return the first stages, if they take the dicts of the source as a table."""
    has_source = bool(stages) and stages[0].kind == "source"
    if has_source and built_in_name(stages[0]) not in _WITH_DICTS:
        return []
    reasons = _reasons(stages[has_source:], (), binder, None)
    first = [one for one, _ in takewhile(lambda pair: not pair[1], reasons) if one.kind != "sink"]
    return [] if all(one.definition.operations for one in first) else first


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
