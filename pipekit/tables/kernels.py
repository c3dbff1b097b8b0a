"""Evaluating an expression on whole columns, by the same code as for a dict."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from types import NoneType
from typing import Any

from pipekit.core.copies import IMMUTABLE
from pipekit.core.expression import Node
from pipekit.expressions.conversions import FieldConversion
from pipekit.expressions.inliner import Inliner
from pipekit.tables import arrow
from pipekit.tables.columns import TEXT, Column, Gather, Types
from pipekit.tables.table import RowsFailed, Table
from pipekit.values.fields import key_for

MOST_FAILURES = 1 / 16
"""If a greater share of a table's rows fails, all of them go on as records."""
MOST_REMEMBERED = 10_000

_DAYS = frozenset({date, NoneType})
_FAILED = object()
Loop = Callable[[Iterator[Any], list[Any]], None]


class _KernelCode(Inliner):
    """Code in which each field is a variable of the loop."""

    inputs: dict[Any, str]

    def get(self, name: Any) -> str:
        return self.inputs[name]

    get_or_none = get


def why_not_on_columns(nodes: Iterable[Node]) -> str | None:
    is_whole = any(inner.operation == "row" for node in nodes for inner in node.walk())
    return "it uses the whole row" if is_whole else None


def _with_empty_texts(column: Column) -> Column:
    if column.is_arrow:
        return Column(arrow.compute().coalesce(column.data, arrow.scalar("")), TEXT)
    return Column([cell or "" for cell in column], TEXT)


class Kernel:
    """An expression with no function of the user's, as a function from a table to a column.

    `is_condition` makes it give True or False.
    """

    def __init__(self, node: Node, *, is_condition: bool = False) -> None:
        self.node, self.is_condition = node, is_condition
        fields = [one for one in node.walk() if one.operation in ("field", "optional field")]
        self.names = list(dict.fromkeys(one.value for one in fields))
        self.required = {one.value for one in fields if one.operation == "field"}
        self.loops: dict[tuple[Types, ...], Loop] = {}
        self.known: dict[Any, Any] | None = {}
        """The result for each value seen so far, for as long as values repeat."""

    def __call__(self, table: Table) -> Column:
        columns = [
            table.column(name)
            if name in self.required or key_for(table.columns, name) in table.columns
            else Column([None] * len(table))
            for name in self.names
        ]
        return self.of_columns(columns or [Column(range(len(table)), frozenset({int}))])

    def of_columns(self, columns: list[Column]) -> Column:
        if self.node.operation == "field" and not self.is_condition:
            return columns[0]
        in_bulk = isinstance(self.node.value, FieldConversion) and self.node.value.in_bulk
        if in_bulk and self.node.value.reads_empty_as_none and columns[0].types == {str, NoneType}:
            columns = [_with_empty_texts(columns[0])]
        types = columns[0].types if len(columns) == 1 else None
        if result := types == TEXT and in_bulk and in_bulk(columns[0]):
            return result  # type: ignore[no-any-return]
        if result := (types == TEXT or (types and types <= _DAYS)) and self._by_value(columns[0]):
            return result
        results, failed = self._evaluate(columns, MOST_FAILURES)
        if failed:
            raise RowsFailed(failed)
        return Column(results)

    def _evaluate(self, columns: list[Column], most: float) -> tuple[list[Any], list[int]]:
        """Return the results, and the places that failed."""
        types = tuple(column.types for column in columns)
        if types not in self.loops:
            self.loops[types] = self._compile(types)
        values = [column.values for column in columns]
        rows = zip(*values, strict=True) if len(values) > 1 else iter(values[0])
        results: list[Any] = []
        failed: list[int] = []
        while True:
            try:
                self.loops[types](rows, results)
                return results, failed
            except Exception:
                failed.append(len(results))
                results.append(_FAILED)
                if len(failed) > 1 + most * len(columns[0]):
                    raise

    def _compile(self, types: Sequence[Types]) -> Loop:
        code = _KernelCode()
        variables = [code.variable("cell") for _ in types]
        code.inputs = dict(zip(self.names, variables, strict=False))
        code.types |= zip(variables, types, strict=True)
        with (
            code.block("def evaluate(rows, results):"),
            code.block(f"for {', '.join(variables)} in rows:"),
        ):
            code.start_stage(0)
            result = (
                f"True if {code.holds(self.node)} else False"
                if self.is_condition
                else code.value(self.node)
            )
            code.line(f"results.append({result})")
        return code.build()

    def _by_value(self, column: Column) -> Column | None:
        """Evaluate each distinct text or date once. 1, 1.0 and True would be one key."""
        if (known := self.known) is None:
            return None
        coded = (
            column.data.dictionary_encode() if column.is_arrow and column.types == TEXT else None
        )
        texts = column.values if coded is None else coded.dictionary.to_pylist()
        try:
            results = list(map(known.__getitem__, texts))
        except KeyError:
            new = list(set(texts).difference(known))
            if len(known) + len(new) > MOST_REMEMBERED or (
                column.types == TEXT and max(map(len, new)) > 200
            ):
                self.known = None
                return None
            found, failed = self._evaluate([Column(new, column.types)], 1 / 4)
            if not IMMUTABLE.issuperset(type(one) for one in found if one is not _FAILED):
                self.known = None
                return None
            known.update(zip(new, found, strict=True))
            if bad := {new[place] for place in failed}:
                for text in bad:
                    del known[text]
                raise RowsFailed([n for n, text in enumerate(column) if text in bad]) from None
            results = list(map(known.__getitem__, texts))
        return (
            Column(results)
            if coded is None
            else Column.shared(results).take(Gather(Column(coded.indices)))
        )
