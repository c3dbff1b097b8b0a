"""Following the field that names each record's file, from a reader to the sinks."""

from pipekit.core.expression import loose
from pipekit.core.stage import Stage, walk
from pipekit.plugin.bookmarks.identity import resolved
from pipekit.plugin.bookmarks.routes import Route, copies_of, place_on, routes
from pipekit.runtime.context import Context


def file_field_of(reader: Stage, context: Context) -> str | None:
    """Return the value of a reader's setting `file_field`, or None if it has none."""
    field = reader.named_settings().get("file_field")
    parameter = reader.definition.settings.parameters.get("file_field")
    if field is None and parameter:
        field = parameter.default
    field = resolved(field, context.environment)
    return field if isinstance(field, str) else None


def names_at_sink(context: Context, field: str | None, sink: Stage) -> set[str]:
    """Return the loose names that a field of the reader within this stage has at a sink."""
    if field is None:
        return set()
    names_on_each_route = [
        _names_after(context, field, route[1:-1])
        for route in _routes_to(context, sink)
        if place_on(route, context.stage) is not None
    ]
    if not names_on_each_route:
        return set()
    return set.intersection(*names_on_each_route)


def is_only_source_of(context: Context, sink: Stage) -> bool:
    """Tell whether all of a sink's records come through this stage."""
    return all(place_on(route, context.stage) is not None for route in _routes_to(context, sink))


def replaces_by_file(context: Context, field: str | None, sink: Stage) -> bool:
    """Tell whether a sink replaces all that it holds of a file, when that comes again."""
    names = names_at_sink(context, field, sink)
    keys = [needs.replaces_by for needs in context.plan.needs_of(sink) if needs.replaces_by]
    return any(names.issuperset(map(loose, key)) for key in keys)


def _routes_to(context: Context, sink: Stage) -> list[Route]:
    return [route for route in routes(context.stages) if route[-1] is sink]


def _names_after(context: Context, field: str, stages: Route) -> set[str]:
    """Follow a field through stages. One that says nothing of fields is taken to leave it alone."""
    declaring = tuple(stage for stage in stages if all(map(_declares_fields, walk([stage]))))
    return copies_of(context, field, declaring)


def _declares_fields(stage: Stage) -> bool:
    traits = stage.traits
    return bool(traits.schema or traits.fields or traits.operations or stage.kind == "filter")
