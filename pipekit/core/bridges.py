"""The few calls from the core into the rest of pipekit. Each imports what it needs on first use.

A pipeline of plain functions calls none of them, unless it is run or given run options.
"""

import ast
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipekit.core.binder import Binder
    from pipekit.core.code import Code
    from pipekit.core.expression import Expression
    from pipekit.core.stage import Stage


def read_expression(reader: Any, tree: ast.expr, *, bare: bool) -> "Expression":
    """Check the syntax tree of an expression, and turn it into nodes."""
    from pipekit.expressions.grammar import ExpressionReader

    return ExpressionReader(reader).read(tree, bare=bare)


def compile_formula(
    expression: "Expression", binder: "Binder", *, is_condition: bool
) -> Callable[[Any], Any]:
    """Make the function of a record that an expression stands for."""
    from pipekit.expressions.formula import Formula

    return Formula(expression, binder, is_condition=is_condition)


def record_code() -> "Code":
    """Start the code of a function that works on the fields of records."""
    from pipekit.expressions.inliner import Inliner

    return Inliner()


def text_readers() -> dict[type, Callable[[str], Any]]:
    """Return the function that reads text as each type, for the value of a parameter."""
    from pipekit.values import dates, numbers
    from pipekit.values.json_text import decode_json

    return {
        int: numbers.to_int,
        float: numbers.to_float,
        Decimal: numbers.to_decimal,
        bool: numbers.to_bool,
        date: dates.to_date,
        datetime: dates.to_datetime,
        list: decode_json,
        dict: decode_json,
    }


def run(pipeline: Any, items: Any, options: Mapping[str, Any]) -> Any:
    """Run a pipeline to its end, and return the report."""
    from pipekit.runtime.execute import run_pipeline

    return run_pipeline(pipeline, items, options)


async def run_async(pipeline: Any, items: Any, options: Mapping[str, Any]) -> Any:
    """Run a pipeline without blocking the event loop."""
    from pipekit.runtime.event_loop import run_pipeline_async

    return await run_pipeline_async(pipeline, items, options)


def stream_in_run(pipeline: Any, items: Any, options: Mapping[str, Any]) -> Iterator[Any]:
    """Stream through stages that need a run, such as connectors."""
    from pipekit.runtime.execute import stream_pipeline

    return stream_pipeline(pipeline, items, options)


def stream_async(
    pipeline: Any, items: Any, options: Mapping[str, Any]
) -> AsyncGenerator[Any, None]:
    """Stream without blocking the event loop."""
    from pipekit.runtime.event_loop import stream_pipeline_async

    return stream_pipeline_async(pipeline, items, options)


def through_own_run(stage: "Stage", binder: "Binder", items: Iterable[Any]) -> Iterator[Any]:
    """Pass the members of a list through a stage that needs a run, such as `parallel`."""
    from pipekit.runtime import inner_run

    return inner_run.through_own_run(stage, binder, items)
