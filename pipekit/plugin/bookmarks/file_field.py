"""Following the field that names each record's file, from a reader to the sinks."""

from collections.abc import Sequence

from pipekit.core.expression import loose
from pipekit.core.stage import Stage, walk
from pipekit.plugin.bookmarks.identity import resolved
from pipekit.plugin.bookmarks.partial_totals import copies_of, routes
from pipekit.runtime.context import Context


def file_field_of(reader: Stage, context: Context) -> str | None:
    """Return a reader's `file_field`. As with a secret, the name of the setting tells."""
    field = reader.named_settings().get("file_field")
    if field is None and (parameter := reader.definition.settings.parameters.get("file_field")):
        field = parameter.default
    field = resolved(field, context.environment)
    return field if isinstance(field, str) else None


def names_at_sink(context: Context, field: str | None, sink: Stage) -> set[str]:
    """Return the loose names that a field of the reader within this stage has at a sink."""
    if field is None:
        return set()
    found = [
        _names_after(context, field, route[1:-1])
        for route in routes(context.stages)
        if route[-1] is sink and any(stage is context.stage for stage in route)
    ]
    return set.intersection(*found) if found else set()


def is_only_source_of(context: Context, sink: Stage) -> bool:
    """Tell whether all of a sink's records come through this stage."""
    to_sink = [route for route in routes(context.stages) if route[-1] is sink]
    return all(any(stage is context.stage for stage in route) for route in to_sink)


def _names_after(context: Context, field: str, stages: Sequence[Stage]) -> set[str]:
    """Follow a field through stages. One that says nothing of fields is taken to leave it alone."""
    declared = tuple(stage for stage in stages if all(map(_tells_fields, walk([stage]))))
    return copies_of(context, field, declared)


def _tells_fields(stage: Stage) -> bool:
    traits = stage.traits
    return bool(traits.schema or traits.fields or traits.operations or stage.kind == "filter")


def replaces_by_file(context: Context, field: str | None, sink: Stage) -> bool:
    """Tell whether a sink replaces all that it holds of a file, when that comes again."""
    names = names_at_sink(context, field, sink)
    keys = [needs.replaces_by for needs in context.plan.needs_of(sink) if needs.replaces_by]
    return any(names.issuperset(map(loose, key)) for key in keys)
