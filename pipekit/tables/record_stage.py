"""The decorator that makes a stage of a function from settings to operations."""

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
    """Make a pure stage of records from a function that takes settings and returns operations.

    The stage works on dicts and on columns alike, as each operation does.
    """

    def declare(operations: Operations[Settings]) -> Declared[Any, Any, Settings]:
        def func(_record: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
            return function_of_record(operations(*args, **kwargs))(_record)

        signature = _with_settings(func, operations)
        functools.update_wrapper(func, operations, updated=())
        del func.__wrapped__  # type: ignore[attr-defined]
        func.__signature__ = signature  # type: ignore[attr-defined]
        declared = Traits(pure=True, operations=operations, **traits)
        return Declared(Definition(func, kind, declared))

    return declare


def _with_settings(func: Callable[..., Any], operations: Callable[..., Any]) -> inspect.Signature:
    """Return the stage's signature: the record of `func`, and then the settings of `operations`."""
    record = inspect.signature(func).parameters["_record"]
    settings = inspect.signature(operations).parameters.values()
    if not settings:  # `help` then shows it, and no setting can have its name
        record = record.replace(name="record")
    return inspect.Signature([record, *settings])
