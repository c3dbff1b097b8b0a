"""Following the field that names each record's file, from a reader to the sinks."""

from collections.abc import Container
from functools import cached_property, partial
from typing import Any

from pipekit.core.errors import DataError, show
from pipekit.core.expression import loose
from pipekit.core.stage import Stage, walk
from pipekit.plugin.bookmarks.identity import resolved
from pipekit.plugin.bookmarks.routes import Route, copies_of, place_on, routes, sinks_in
from pipekit.runtime.context import Context
from pipekit.runtime.needs import KeyCheck, Needs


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


def replaces_by_file(context: Context, field: str | None, sink: Stage) -> bool:
    """Tell whether a sink replaces all that it holds of a file, when that comes again."""
    names = names_at_sink(context, field, sink)
    keys = [needs.replaces_by for needs in context.plan.needs_of(sink)]
    return any(len(key) == 1 and loose(key[0]) in names for key in keys)


class FileNames:
    """The files that a source reads, which alone may stand in its `file_field` at a sink.

    Functions do not declare what they change. So the names are checked as they reach a sink that
    replaces by them. `earlier` has the files that earlier runs have read, if those are known.
    """

    def __init__(self, context: Context, field: str | None, earlier: Container[str] = ()) -> None:
        self._context = context
        self._field = field
        self._earlier = earlier
        self.current: set[str] = set()
        """The files of this run. The source adds each before it hands on any of its records."""
        self._of_all_sources: list[FileNames] = context.shared(FileNames, list)
        self._of_all_sources.append(self)
        context.declare(Needs(key_checks=self._key_checks))

    @cached_property
    def are_keys(self) -> bool:
        """Whether some sink may replace by the names. Ask once all stages have been opened."""
        if self._field is None:
            return False
        sinks = sinks_in(self._context.stages)
        return any(one.replaces_by for sink in sinks for one in self._context.plan.needs_of(sink))

    def _names_at(self, sink: Stage) -> set[str]:
        return names_at_sink(self._context, self._field, sink)

    def _key_checks(self, sink: Stage) -> dict[str, KeyCheck]:
        checks: dict[str, KeyCheck] = {}
        for field in self._names_at(sink):
            sources = [source for source in self._of_all_sources if field in source._names_at(sink)]
            stages = [source._context.stage for source in sources]
            has_other_source = not _all_routes_pass(self._context, sink, stages)
            checks[field] = partial(self._check, sources, has_other_source)
        return checks

    def _check(
        self, sources: list["FileNames"], has_other_source: bool, name: Any, origin: str | None
    ) -> None:
        """Refuse a name under which a record would replace the rows of another file.

        `sources` are all that fill this field with their files' names. `has_other_source` says that
        the sink also gets records from elsewhere, whose names may be anything.
        """
        own_file = file_of(origin, self.current)
        if own_file is not None:
            if file_of(name, self.current) != own_file:
                raise _changed(name)
            return
        if any(file_of(name, source.current) for source in sources):
            return
        if not has_other_source:
            raise _changed(name)
        if name != origin and file_of(name, self._earlier):
            raise DataError(
                f"a record that is not from {name} has that as its file_field, "
                "so it would replace the rows that an earlier run read there\n"
                "leave that field as the reader gives it, or load such records in another run"
            )


def file_of(name: Any, files: Container[str]) -> str | None:
    """Return the one of some files that has a name, or that is an archive with such a member."""
    if not isinstance(name, str):
        return None
    while name and name not in files:
        name, _, _ = name.rpartition("/")
    return name or None


def _changed(name: Any) -> DataError:
    return DataError(
        f"a stage has changed the file_field to {show(name)}, "
        "so one file's rows could replace another's\n"
        "leave that field as it is, and put the new value in another"
    )


def _all_routes_pass(context: Context, sink: Stage, stages: list[Stage]) -> bool:
    """Tell whether each of a sink's records comes through one of some stages."""
    for route in _routes_to(context, sink):
        if all(place_on(route, stage) is None for stage in stages):
            return False
    return True


def _routes_to(context: Context, sink: Stage) -> list[Route]:
    return [route for route in routes(context.stages) if route[-1] is sink]


def _names_after(context: Context, field: str, stages: Route) -> set[str]:
    """Follow a field through stages. One that says nothing of fields is taken to leave it alone."""
    declaring = tuple(stage for stage in stages if all(map(_declares_fields, walk([stage]))))
    return copies_of(context, field, declaring)


def _declares_fields(stage: Stage) -> bool:
    traits = stage.traits
    return bool(traits.schema or traits.fields or traits.operations or stage.kind == "filter")
