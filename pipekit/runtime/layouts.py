"""Following a layout through stages: the names of the fields, and their known types."""

from collections.abc import Sequence
from dataclasses import replace

from pipekit.core.binder import Binder
from pipekit.core.definition import Stage, is_built_in
from pipekit.core.errors import DataError
from pipekit.runtime.protocols import Layout
from pipekit.runtime.spellings import evidence_after
from pipekit.tables.operations import Header


def _header_after(stage: Stage, binder: Binder, header: Header) -> Header:
    definition, (fields, types) = stage.definition, header
    if not definition.fields:
        return header if stage.kind == "filter" else (None, {})
    _, _, args, kwargs = binder.bind(stage)
    after = definition.fields(fields, *args, **kwargs)
    if definition.operations:
        for operation in definition.operations(*args, **kwargs):
            header = operation.follow(*header)
        return after, header[1]
    keeps_values = stage.kind == "filter" or (is_built_in(definition.func) and after is fields)
    return after, types if keeps_values else {}


def layout_after(stages: Sequence[Stage], binder: Binder, layout: Layout) -> Layout:
    header: Header = layout.fields, layout.types or {}
    evidence = layout.evidence
    for stage in stages:
        try:
            evidence = evidence_after(stage, binder, evidence)
            header = _header_after(stage, binder, header)
        except DataError:
            header = None, {}  # the first record, if there is one, will fail and say why
    fields, types = header[0], header[1] or None
    is_split = layout.is_split or any(
        stage.kind == "expand" or getattr(stage.definition.func, "splits", False) is True
        for stage in stages
    )
    if (
        fields is layout.fields
        and evidence is layout.evidence
        and (types, is_split) == (layout.types, layout.is_split)
    ):
        return layout
    return replace(layout, fields=fields, types=types, is_split=is_split, evidence=evidence)
