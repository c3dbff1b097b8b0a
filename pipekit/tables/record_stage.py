"""Declaring a record stage by its operations."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

from pipekit.core.definition import Definition
from pipekit.core.pipeline import Declared
from pipekit.expressions.inliner import function_of_record
from pipekit.runtime.protocols import Fields
from pipekit.tables.operations import Operation

Settings = ParamSpec("Settings")
Operations = Callable[Settings, Sequence[Operation]]


def record_stage(**options: Any) -> Callable[[Operations[Settings]], Declared[Any, Any, Settings]]:
    """Declare a function from settings to operations as a stage of one record."""

    def declare(operations: Operations[Settings]) -> Declared[Any, Any, Settings]:
        def func(record: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> Any:
            return function_of_record(operations(*args, **kwargs))(record)

        def fields(names: Fields | None, /, *args: Any, **kwargs: Any) -> Fields | None:
            for operation in operations(*args, **kwargs):
                names, _ = operation.follow(names, {})
            return names

        record = next(iter(inspect.signature(func).parameters.values())).replace(name="_record")
        signature = inspect.Signature([record, *inspect.signature(operations).parameters.values()])
        functools.update_wrapper(func, operations)
        vars(func).clear()
        vars(func)["__signature__"] = signature
        return Declared(Definition(func, operations=operations, **{"fields": fields, **options}))

    return declare
