"""Declaring a record stage by its operations."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

from pipekit.core.definition import Definition
from pipekit.core.pipeline import Declared
from pipekit.core.traits import Kind, Traits
from pipekit.expressions.inliner import function_of_record
from pipekit.tables.operations import Operation

Settings = ParamSpec("Settings")
Operations = Callable[Settings, Sequence[Operation]]


def record_stage(
    *, kind: Kind = "map", **traits: Any
) -> Callable[[Operations[Settings]], Declared[Any, Any, Settings]]:
    """Declare a function from settings to operations as a pure stage of one record."""

    def declare(operations: Operations[Settings]) -> Declared[Any, Any, Settings]:
        def func(_record: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
            return function_of_record(operations(*args, **kwargs))(_record)

        record = inspect.signature(func).parameters["_record"]
        settings = inspect.signature(operations).parameters.values()
        if not settings:  # `help` then shows it, and no setting can have its name
            record = record.replace(name="record")
        functools.update_wrapper(func, operations, updated=())
        del func.__wrapped__  # type: ignore[attr-defined]
        func.__signature__ = inspect.Signature([record, *settings])  # type: ignore[attr-defined]
        return Declared(Definition(func, kind, Traits(pure=True, operations=operations, **traits)))

    return declare
