"""Saying whether a pipeline's stages work on columns or on records, and why not on columns."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from pipekit.compose import Binder
from pipekit.definition import Stage
from pipekit.labels import label
from pipekit.runtime.plan import Place
from pipekit.runtime.tables import why_not_on_tables

_WITH_TABLES = {
    "read_csv", "read_excel", "read_frame", "read_parquet", "read_sql",
    "write_csv", "write_jsonl", "write_parquet", "write_sql",
}  # fmt: skip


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


def paths_of(stages: Sequence[Stage], binder: Binder, *, traces: bool = False) -> Iterator[str]:
    """Yield a line for each run of stages that take the same path."""
    reasons = _reasons(stages, (), binder, "the items are not read from a file or a database")
    pairs = ((stage, "a trace shows each" if traces else why) for stage, why in reasons)
    for reason, group in groupby(pairs, lambda pair: pair[1]):
        names = ", ".join(label(stage).partition("(")[0] for stage, _ in group)
        yield f"on records: {names} ({reason})" if reason else f"on columns: {names}"
