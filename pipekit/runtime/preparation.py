"""Resolving what stages leave open until a run starts: parameters, the clock, absent fields."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from pipekit.core.definition import Chain, Stage, contents, walk
from pipekit.core.nodes import Node
from pipekit.core.rewriting import rewritten
from pipekit.runtime.inspecting import built_in_name, settings_of
from pipekit.tables.absences import Absences, Watch
from pipekit.values.times import Clock


def _is_open(found: Any) -> bool:
    if isinstance(found, Stage):
        return built_in_name(found) == "drop"
    return type(found) is Clock or getattr(type(found), "is_param", False)


def is_open(stage: Stage) -> bool:
    if not (stage.references or stage.args):
        return False
    if (known := vars(stage).get("is_open")) is None:
        known = vars(stage)["is_open"] = any(map(_is_open, contents(stage)))
    return known


def with_clock(stages: Sequence[Stage], instant: datetime) -> tuple[Stage, ...]:
    def pinned(node: Node) -> Node:
        is_due = node.operation == "clock" and node.value.instant is None
        return replace(node, value=replace(node.value, instant=instant)) if is_due else node

    return rewritten(stages, change_node=pinned)


def _has_one_header(source: Stage) -> bool:
    path = str(settings_of(source).get("path", "-"))
    return built_in_name(source) in ("read_sql", "read_frame") or (
        built_in_name(source) in ("read_csv", "read_excel", "read_parquet")
        and (path == "-" or os.path.exists(path))
    )


def _watched(absences: list[Absences], stage: Stage, *, is_strict: bool) -> Stage:
    operations = stage.definition.operations
    if (
        built_in_name(stage) != "drop"
        or not operations
        or isinstance(stage.definition.fields, partial)
    ):
        return stage
    absences.append(own := Absences(is_strict=is_strict))
    watched = [replace(one, find=own.matching) for one in operations(*stage.args)]
    definition = replace(
        stage.definition, operations=lambda *names: watched, fields=partial(_fields, watched)
    )
    own.stage = stage
    return replace(stage, definition=definition)


def _watched_require(absences: list[Absences], stage: Stage) -> Stage:
    if built_in_name(stage) != "require" or not (operations := stage.definition.operations):
        return stage
    absences.append(own := Absences(is_optional=True))
    watched, own.stage = [Watch(own, stage.args), *operations(*stage.args)], stage
    return replace(stage, definition=replace(stage.definition, operations=lambda *names: watched))


def _fields(operations: Sequence[Any], fields: Any, /, *names: Any) -> Any:
    return operations[0].follow(fields, {})[0]


def _with_watched_drops(stages: Sequence[Stage], absences: list[Absences]) -> Iterator[Stage]:
    """Have each `drop` note which of its names the records have."""
    has_one_header = False
    for stage in stages:
        has_one_header = _has_one_header(stage) if stage.kind == "source" else has_one_header
        is_known = stage.kind in ("source", "filter") or stage.definition.fields
        has_one_header = (
            has_one_header
            and bool(is_known)
            and not any(
                type(one) is Chain
                for one in stage.referenced()
                if built_in_name(stage) != "convert"
            )
        )
        yield from rewritten([stage], partial(_watched, absences, is_strict=has_one_header))


def _may_write_nothing(stages: Sequence[Stage]) -> bool:
    """Tell whether a misspelt `require` would leave a sink empty, as no header refuses it."""
    return (
        bool(stages)
        and stages[-1].kind == "sink"
        and any(built_in_name(one) == "require" for one in walk(stages))
        and not _has_one_header(stages[0])
    )


def settled(
    stages: tuple[Stage, ...], params: Mapping[str, Any] | None, now: datetime | None
) -> tuple[tuple[Stage, ...], list[Absences]]:
    """Return the stages as this run has them, and what its drops and requires find."""
    absences: list[Absences] = []
    watches_require = _may_write_nothing(stages)
    if not (params or watches_require or any(map(is_open, stages))):
        return stages, absences
    found = [one for stage in stages for one in contents(stage)]
    if params or any(hasattr(type(one), "is_param") for one in found):
        from pipekit.core.params import with_params

        stages = with_params(stages, params or {})
    if any(type(one) is Clock for one in found):
        stages = with_clock(stages, now or datetime.now().astimezone())
    if watches_require:
        stages = rewritten(stages, partial(_watched_require, absences))
    return tuple(_with_watched_drops(stages, absences)), absences
