"""Evaluating an expression on whole columns.

The expression becomes the same Python code as for a dict, within a loop over the cells of the
fields that it names. So both paths give the same results.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from types import NoneType
from typing import Any, NamedTuple

from pipekit.core.copies import IMMUTABLE
from pipekit.core.expression import FIELDS, Node
from pipekit.expressions.conversions import FieldConversion
from pipekit.expressions.inliner import Inliner
from pipekit.tables import arrow
from pipekit.tables.columns import TEXT, Column, Gather, Types
from pipekit.tables.table import RowsFailed, Table
from pipekit.values.fields import key_for

MOST_FAILURES = 1 / 16
"""If a greater share of a table's rows fails, all of them go on as records."""
_MOST_DISTINCT_FAILURES = 1 / 4
"""The same limit for a column's distinct values, among which the bad ones weigh more."""
MOST_REMEMBERED = 10_000
"""A kernel remembers the results for so many distinct values. With more, it remembers none."""
_LONGEST_REMEMBERED = 200
"""The same holds once it meets a text of more than so many characters."""
_DAYS = frozenset({date, NoneType})
_FAILED = object()

Loop = Callable[[Iterator[Any], list[Any]], None]
"""Takes rows, and appends the result for each to a list."""


class _Evaluated(NamedTuple):
    """A result for each row, and the places of those that failed."""

    results: list[Any]
    failed: list[int]


class _KernelCode(Inliner):
    """Code in which each field is a variable of the loop."""

    inputs: dict[Any, str]
    """The variable of each field."""

    def get(self, name: Any) -> str:
        return self.inputs[name]

    def get_or_none(self, name: Any) -> str:
        return self.inputs[name]


def why_not_on_columns(nodes: Iterable[Node]) -> str | None:
    """Return the reason why some expressions need each record as a dict, if they do."""
    for node in nodes:
        if any(inner.operation == "row" for inner in node.walk()):
            return "it uses the whole row"
    return None


def _with_empty_texts(column: Column) -> Column:
    """Return a column of texts with "" in the place of None."""
    if column.is_arrow:
        return Column(arrow.compute().coalesce(column.data, arrow.scalar("")), TEXT)
    return Column([cell or "" for cell in column], TEXT)


def _can_be_remembered(types: Types) -> bool:
    """Tell whether equal cells always give the same result. 1, 1.0 and True would be one key."""
    return types == TEXT or (bool(types) and types <= _DAYS)


class Kernel:
    """An expression with no function of the user's, as a function from a table to a column.

    `is_condition` makes it give True or False.
    """

    def __init__(self, node: Node, *, is_condition: bool = False) -> None:
        self.node = node
        self.is_condition = is_condition
        fields = [inner for inner in node.walk() if inner.operation in FIELDS]
        self.names = list(dict.fromkeys(field.value for field in fields))
        self.required = {field.value for field in fields if field.operation == "field"}
        self.loops: dict[tuple[Types, ...], Loop] = {}
        """A loop for each combination of types, as known types spare the code its tests."""
        self.known: dict[Any, Any] | None = {}
        """The result for each value seen so far, for as long as values repeat."""

    def __call__(self, table: Table) -> Column:
        if not self.names:  # the loop still needs something to count the rows by
            return self.of_columns([Column(range(len(table)), frozenset({int}))])
        return self.of_columns([self._input(table, name) for name in self.names])

    def _input(self, table: Table, name: Any) -> Column:
        """Return the column of a field. One that records may lack, and the table does, is blank."""
        if name in self.required or key_for(table.columns, name) in table.columns:
            return table.column(name)
        return Column([None] * len(table))

    def of_columns(self, columns: list[Column]) -> Column:
        """Evaluate it on a column for each of its `names`, in the quickest way that fits."""
        if self.node.operation == "field" and not self.is_condition:
            return columns[0]
        if len(columns) == 1:
            return self._of_one_column(columns[0])
        return self._by_row(columns)

    def _of_one_column(self, column: Column) -> Column:
        conversion = self.node.value
        if isinstance(conversion, FieldConversion):
            # A conversion of texts may have a shortcut for whole columns.
            if conversion.reads_empty_as_none and column.types == {str, NoneType}:
                column = _with_empty_texts(column)
            if column.types == TEXT:
                converted: Column | None = conversion.in_bulk(column)
                if converted:
                    return converted
        if _can_be_remembered(column.types):
            results = self._by_value(column)
            if results:
                return results
        return self._by_row([column])

    def _by_row(self, columns: list[Column]) -> Column:
        results, failed = self._evaluate(columns, MOST_FAILURES)
        if failed:
            raise RowsFailed(failed)
        return Column(results)

    def _evaluate(self, columns: list[Column], most_failures: float) -> _Evaluated:
        """Run the loop over all rows. If more than a share of them fail, raise the last error."""
        types = tuple(column.types for column in columns)
        if types not in self.loops:
            self.loops[types] = self._compile(types)
        values = [column.values for column in columns]
        rows = zip(*values, strict=True) if len(values) > 1 else iter(values[0])
        results: list[Any] = []
        failed: list[int] = []
        # `rows` is an iterator, so after a failure the loop goes on with the next row.
        while True:
            try:
                self.loops[types](rows, results)
                return _Evaluated(results, failed)
            except Exception:
                failed.append(len(results))
                results.append(_FAILED)
                if len(failed) > 1 + most_failures * len(columns[0]):
                    raise

    def _compile(self, types: Sequence[Types]) -> Loop:
        """Generate the loop for columns of these types."""
        code = _KernelCode()
        variables = [code.variable("cell") for _ in types]
        code.inputs = dict(zip(self.names, variables, strict=False))
        code.types.update(zip(variables, types, strict=True))
        with (
            code.block("def evaluate(rows, results):"),
            code.block(f"for {', '.join(variables)} in rows:"),
        ):
            code.start_stage(0)
            if self.is_condition:
                result = f"True if {code.holds(self.node)} else False"  # saves a call of bool
            else:
                result = code.value(self.node)
            code.line(f"results.append({result})")
        return code.build()

    def _by_value(self, column: Column) -> Column | None:
        """Evaluate each distinct text or date once, or return None if that does not pay."""
        known = self.known
        if known is None:
            return None
        encoded = None
        if column.is_arrow and column.types == TEXT:
            # With dictionary encoding, only the distinct texts become Python objects.
            encoded = column.data.dictionary_encode()
            values = encoded.dictionary.to_pylist()
        else:
            values = column.values
        try:
            results = list(map(known.__getitem__, values))
        except KeyError:
            new = list(set(values).difference(known))
            if not self._remember(known, new, column):
                self.known = None
                return None
            results = list(map(known.__getitem__, values))
        if encoded is None:
            return Column(results)
        indices = Column(encoded.indices)
        return Column.shared(results).take(Gather(indices))

    def _remember(self, known: dict[Any, Any], new: list[Any], column: Column) -> bool:
        """Add the results for a column's new values, and tell whether they are fit to be kept."""
        if len(known) + len(new) > MOST_REMEMBERED:
            return False
        if column.types == TEXT and max(map(len, new)) > _LONGEST_REMEMBERED:
            return False
        results, failed = self._evaluate([Column(new, column.types)], _MOST_DISTINCT_FAILURES)
        result_types = {type(result) for result in results if result is not _FAILED}
        if not result_types <= IMMUTABLE:
            return False  # rows must not share a list that a later stage could change
        known.update(zip(new, results, strict=True))
        if failed:
            bad = {new[place] for place in failed}
            for value in bad:
                del known[value]
            raise RowsFailed([row for row, cell in enumerate(column) if cell in bad]) from None
        return True
