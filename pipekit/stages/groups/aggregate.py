"""The stages that reduce each group of items to one: `aggregate` and `fold`.

Each works in three steps, `partial`, `combine` and `finish`, so that workers can share the first.
"""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from types import NoneType
from typing import Annotated, Any, NamedTuple

from pipekit.core.copies import IMMUTABLE, snapshot
from pipekit.core.decorator import stage
from pipekit.core.errors import PipelineError
from pipekit.core.expression import FIELDS, Expression, Node, for_one_record
from pipekit.core.references import Env
from pipekit.core.traits import Role
from pipekit.expressions.formula import node_of
from pipekit.expressions.grammar import check_share
from pipekit.expressions.inliner import Inliner
from pipekit.stages.groups.extremes import Extreme, ExtremeBy
from pipekit.stages.groups.needs import field_of, needs_whole_groups
from pipekit.stages.groups.sums import Deviation, Sum
from pipekit.stages.groups.totals import (
    Collect,
    Count,
    Distinct,
    FirstOrLast,
    GroupNumbers,
    Quantile,
    Total,
)
from pipekit.tables.columns import Column, Types
from pipekit.tables.group_keys import By, key_fields, keys_named, tuple_of
from pipekit.tables.kernels import Kernel, why_not_on_columns
from pipekit.tables.keys import KeyChecker, Numbers, key_of
from pipekit.tables.schema import Field, Schema
from pipekit.tables.stream_classes import Gatherer, Reducer
from pipekit.tables.table import Offer, Table
from pipekit.values.fields import Named, Record, together

_TOTALS: dict[str, type[Total]] = {
    "count": Count,
    "count_distinct": Distinct,
    "sum": Sum,
    "mean": Sum,
    "stdev": Deviation,
    "median": Quantile,
    "quantile": Quantile,
    "min": Extreme,
    "max": Extreme,
    "min_by": ExtremeBy,
    "max_by": ExtremeBy,
    "first": FirstOrLast,
    "last": FirstOrLast,
    "collect": Collect,
}
_LOOK_UPS = (*FIELDS, "row", "index", "get")
"""The operations that only fetch a value. `count` takes any other for a condition."""


class Groups(NamedTuple):
    """The partial result of `aggregate`: the groups so far, with their totals."""

    numbers: Numbers
    """The number of each key's group."""
    keys: list[Sequence[Any]]
    """By its number, the values of each group's key, as its first item had them."""
    totals: list[Total]
    types: KeyChecker

    def start(self, *keys: Sequence[Any]) -> None:
        """Start the groups of some keys, which have just been given the next numbers."""
        for key in keys:
            self.types.admit(key)
        self.keys.extend(map(snapshot, keys))
        for total in self.totals:
            total.grow(len(self.keys))


# Taking expressions apart


def _extract_totals(node: Node, totals: list[Node]) -> Node:
    """Move the aggregates of an expression to `totals`, and return what is left of it.

    Each leaves a field behind, which is named by its index in `totals`. So `sum(a) / count()`
    becomes field 0 divided by field 1.
    """
    if node.operation == "aggregate":
        for operand in node.operands:
            for_one_record(Expression(operand, operand.source))
        totals.append(_skipping_false(node) if _counts_a_condition(node) else node)
        return Node("field", len(totals) - 1, (), node.source)
    if node.operation in (*FIELDS, "row"):
        raise ValueError(
            f"{node.source} has many values in a group\n"
            "put it in by=, or in an aggregate such as sum, max or first; "
            "if it names another result, write out its expression"
        )
    operands = [_extract_totals(operand, totals) for operand in node.operands]
    return replace(node, operands=tuple(operands))


def _counts_a_condition(total: Node) -> bool:
    if total.value != "count" or not total.operands:
        return False
    return total.operands[0].operation not in _LOOK_UPS


def _skipping_false(total: Node) -> Node:
    """Return a total that takes False for a blank."""
    return replace(total, operands=(Node("code", _write_false_as_none, total.operands),))


def _write_false_as_none(code: Inliner, value: str) -> str:
    return code.assign(f"None if {value} is False else {value}")


def _inputs_of(total: Node) -> tuple[Node, ...]:
    """Return what a total takes from each record. Where the first is blank, it takes nothing."""
    if _TOTALS[total.value] is ExtremeBy:
        value, key = total.operands
        return key, value
    return total.operands[:1]


def _field_of_lone_maximum(results: list[Node], totals: list[Node]) -> str | None:
    """Return a field's name, if the `max` of that field is all that is computed."""
    if len(results) == 1 and results[0].operation == "field" and totals[0].value == "max":
        return field_of(totals[0].operands[0])
    return None


# The loop over records


def _compile_loop(keys: list[Node], totals: list[Node]) -> Callable[..., Any]:
    """Generate the loop that adds each item to the totals of its group.

    After `start`, its arguments are the fields of a `Groups`.
    """
    code = Inliner()
    with code.block("def add_items(items, add_table, start, numbers, keys, totals, types):"):
        adders = []
        for place, total in enumerate(totals):
            method = "add_with" if _TOTALS[total.value] is ExtremeBy else "add"
            adders.append(code.assign(f"totals[{place}].{method}", "add"))
        with code.block("for item in items:"):
            with code.block(f"if type(item) is {code.constant(Offer, 'Offer')}:"):
                code.line("item.is_taken = add_table(item.table)")
                code.line("continue")
            code.start_stage(0)
            _write_finding_the_group(code, keys)
            for adder, total in zip(adders, totals, strict=True):
                _write_adding(code, adder, total)
    return code.build()


def _write_finding_the_group(code: Inliner, keys: list[Node]) -> None:
    """Write the lines that set `group` to the number of the item's group."""
    values = [code.value(key) for key in keys]
    key = "(" + "".join(f"{value}, " for value in values) + ")"
    # Most texts are their own keys, so looking them up as they are saves a call of `key_of`.
    is_text = " and ".join(f"type({value}) is str" for value in values) or "True"
    as_it_is = values[0] if len(keys) == 1 else key
    with code.block(f"if not ({is_text}) or (group := numbers.get({as_it_is})) is None:"):
        code.line(f"group = numbers[{code.constant(key_of, 'key_of')}({key})]")
        code.line(f"if group == len(keys): start({key})")


def _write_adding(code: Inliner, adder: str, total: Node) -> None:
    """Write the lines that add the item to one total of its group, unless its value is blank."""
    if not total.operands:
        code.line(f"{adder}(group, None)")
        return
    inputs = [code.value(node) for node in _inputs_of(total)]
    value = inputs[0]
    is_filled = f"{value}.strip() if type({value}) is str else {value} is not None"
    code.line(f"if {is_filled}: {adder}(group, {', '.join(inputs)})")


# Tables


class _Cells(NamedTuple):
    """What one total takes from a table: the cells that are not blank."""

    values: Sequence[Any]
    types: Types
    is_filled: Sequence[Any] | None = None
    """A flag for each row of the table, unless no cell can be blank."""
    carried: Column | None = None
    """For `min_by` and `max_by`, the whole column from which their result comes."""

    def add_to(self, total: Total, groups: GroupNumbers) -> None:
        """Add the cells to a total. `groups` has a number for each row of the table."""
        if self.is_filled is not None:
            groups = list(compress(groups, self.is_filled))
        if self.carried is None:
            total.add_all(groups, self.values, self.types)
            return
        carried: Iterable[Any] = self.carried.values
        if self.is_filled is not None:
            carried = compress(carried, self.is_filled)
        assert isinstance(total, ExtremeBy)
        total.add_all_with(groups, self.values, self.types, carried)


def _cells_of(inputs: list[Column], size: int) -> _Cells:
    """Return what a total takes from the columns of its inputs, which have `size` rows."""
    if not inputs:  # it is `count()`, which takes every row
        return _Cells(range(size), frozenset())
    values = inputs[0].values
    types = inputs[0].types
    carried = inputs[1] if len(inputs) > 1 else None
    is_filled = None
    if NoneType in types or any(issubclass(kind, str) for kind in types):
        is_filled = [cell.strip() if isinstance(cell, str) else cell is not None for cell in values]
        values = list(compress(values, is_filled))
    return _Cells(values, types - {NoneType}, is_filled, carried)


def _are_all_text(items: list[Any]) -> bool:
    return set(map(type, items)) <= {str}


def _count_texts(groups: Groups, texts: list[str]) -> None:
    """Add texts that are their own keys to totals that are all `count()`."""
    counts = Counter(texts)
    numbers: list[Any] = list(map(groups.numbers.get, counts))
    if None in numbers:
        for place, text in enumerate(counts):
            if numbers[place] is None:
                numbers[place] = groups.numbers[key_of([text])]
                if len(groups.numbers) > len(groups.keys):
                    groups.start((text,))
    for total in groups.totals:
        assert isinstance(total, Count)
        total.add_counts(numbers, counts.values())


# The stages


def _check_total(setting: Any) -> Any:
    totals: list[Node] = []
    if isinstance(setting, Expression):
        _extract_totals(setting.root, totals)
    if not totals:
        raise ValueError(
            "it needs an aggregate, such as count or sum\n"
            'write count() with no quotes; in Python, write expr("count()")'
        )
    return setting


_TotalSetting = Annotated[Any, _check_total, Role.FIELD]


def _check_aggregate(fields: Named = None, /, *, by: Any = None, **named: Any) -> None:
    totals = together(fields, named)
    if not totals and by is None:
        raise ValueError("give by=, or a total such as n=count()")
    for name in totals.keys() & keys_named(by).keys():
        raise ValueError(f"{name} is both a key and a total\ngive the total another name")


def _aggregated_schema(
    schema: Schema, fields: Named = None, /, *, by: Any = None, **named: Any
) -> Schema:
    totals = {}
    for name, total in together(fields, named).items():
        totals[name] = Field().marked_like(schema.computed_by(node_of(total)))
    return schema.with_only(key_fields(schema, by) | totals)


@stage(
    kind="stream",
    pure=True,
    gathers=True,
    gives="records",
    expressions=("fields", "by", "named"),
    schema=_aggregated_schema,
    check=_check_aggregate,
)
class aggregate(Reducer, Gatherer):
    """Give a record for each group, with its keys and its totals.

    `by` is a field, a list of fields or an expression. The groups come in the order first seen.

    `count`, `sum`, `mean`, `min`, `max`, `stdev`, `first` and `last` hold one entry for each group.
    So do `max_by(value, key)` and `min_by`, which give the value of the first record with the best
    key. `count_distinct`, `median`, `quantile(x, 0.95)` and `collect` hold all their values.
    Every total skips blanks. `count` of a condition counts the records for which it holds.

    >>> totals = aggregate(by="origin", n=expr("count()"), top=expr("max(rating)"))
    >>> list(totals.stream([{"origin": "Peru", "rating": 91}, {"origin": "Peru", "rating": 94}]))
    [{'origin': 'Peru', 'n': 2, 'top': 94}]
    """

    def __init__(
        self, fields: _TotalSetting = None, /, *, by: By = None, **named: _TotalSetting
    ) -> None:
        settings = together(fields, named)
        keys = keys_named(by)
        self.output_names = [*keys, *settings]
        self.keys = list(keys.values())
        self.totals: list[Node] = []
        """Each aggregate within the settings, such as the two of `sum(a) / count()`."""
        results = [
            _extract_totals(setting.expression.root, self.totals) for setting in settings.values()
        ]
        self.results = tuple_of(results)
        """It computes the value of each setting from a group's totals."""
        self.inputs = list(self.keys)
        """All that is computed for each record."""
        for total in self.totals:
            self.inputs += _inputs_of(total)
            if total.value == "quantile" and not isinstance(total.operands[1].value, Env):
                check_share(total.operands[1].value)
        self.loop = _compile_loop(self.keys, self.totals)

        if settings:
            latest_by = _field_of_lone_maximum(results, self.totals)
            self.needs = needs_whole_groups(by, keeps_latest_by=latest_by)
        has_only_one_key = len(self.inputs) == len(self.keys) == 1
        if has_only_one_key and self.keys[0].operation == "row":
            # It only counts whole items, such as words, which `Counter` does fastest.
            self.takes_list = _are_all_text

    @cached_property
    def key_kernels(self) -> list[Kernel]:
        return list(map(Kernel, self.keys))

    @cached_property
    def input_kernels(self) -> list[list[Kernel]]:
        """For each total, the kernels that compute its inputs from a table."""
        return [list(map(Kernel, _inputs_of(total))) for total in self.totals]

    @property
    def why_not_on_tables(self) -> str | None:
        return why_not_on_columns(self.inputs)

    def partial(self, items: Iterable[Any]) -> Groups:
        numbers = Numbers()
        totals = [_TOTALS[total.value](total) for total in self.totals]
        groups = Groups(numbers, [], totals, KeyChecker(self.keys, numbers))
        self.loop(items, functools.partial(self._take_offer, groups), groups.start, *groups)
        return groups

    def _take_offer(self, groups: Groups, offered: Table | list[str]) -> bool:
        if isinstance(offered, list):
            _count_texts(groups, offered)
            return True
        return self._add_table(groups, offered)

    def _add_table(self, groups: Groups, table: Table) -> bool:
        """Add all of a table's rows, or none if one might fail. Tell whether they were added."""
        try:
            keys = [kernel(table) for kernel in self.key_kernels]
            inputs = []
            for kernels in self.input_kernels:
                inputs.append([kernel(table) for kernel in kernels])
        except Exception:
            return False
        are_immutable = all(key.types <= IMMUTABLE for key in keys)
        if not (are_immutable and groups.types.admits(keys)):
            return False
        all_cells = [_cells_of(columns, len(table)) for columns in inputs]
        for total, cells in zip(groups.totals, all_cells, strict=True):
            if not total.can_add_all(cells.values, cells.types):
                return False

        numbers = groups.numbers.of_columns(keys, len(table))
        new_keys = groups.numbers.first_rows(keys, numbers, len(groups.keys))
        groups.start(*new_keys)
        for total, cells in zip(groups.totals, all_cells, strict=True):
            cells.add_to(total, numbers)
        return True

    def combine(self, groups: Groups, later: Groups) -> Groups:
        known = len(groups.keys)
        numbers = [groups.numbers[key_of(key)] for key in later.keys]
        new_keys = [key for key, number in zip(later.keys, numbers, strict=True) if number >= known]
        groups.start(*new_keys)
        for ours, theirs in zip(groups.totals, later.totals, strict=True):
            ours.merge(theirs, numbers)
        return groups

    def finish(self, groups: Groups) -> Iterator[Record]:
        if not self.keys and not groups.keys:  # with no `by`, even no items make one group
            groups.start(())
        for number, key in enumerate(groups.keys):
            totals = {place: total.result(number) for place, total in enumerate(groups.totals)}
            values = [*key, *self.results(totals)]
            yield dict(zip(self.output_names, values, strict=True))


Folds = dict[Hashable, list[Any]]
"""The partial result of `fold`. For each group, it has `[values of the key, result so far]`.

A list is quicker than an object to make for each group, and to send back from a worker.
"""


def _folded_schema(
    schema: Schema, function: Any, start: Any, by: Any = None, **named: Any
) -> Schema:
    return schema.with_only(key_fields(schema, by), is_complete=False)


@stage(kind="stream", pure=True, gathers=True, expressions=("by",), schema=_folded_schema)
class fold(Reducer):
    """Reduce the items to one value with `function(so_far, item)`, beginning with `start`.

    With `by`, it gives a record for each group, with its keys and the result as `value`.
    `combine(a, b)` joins two results, which lets `parallel` fold in its workers.

    >>> import operator
    >>> list(fold(operator.add, 0).stream([1, 2, 3]))
    [6]
    """

    def __init__(
        self,
        function: Annotated[Callable[[Any, Any], Any], Role.FUNCTION],
        start: Any,
        by: By = None,
        *,
        combine: Annotated[Callable[[Any, Any], Any] | None, Role.FUNCTION] = None,
    ) -> None:
        self.function = function
        self.start = start
        self.combine_values = combine
        self.keys = keys_named(by)
        self.needs = needs_whole_groups(by)
        self.key_values = tuple_of(self.keys.values())
        if "value" in self.keys:
            raise PipelineError(
                'fold names its result "value", so no key can have that name'
                '\nname the key, as in by={"key": value}'
            )

    def partial(self, items: Iterable[Any]) -> Folds:
        if not self.keys:
            value = functools.reduce(self.function, items, snapshot(self.start))
            return {(): [(), value]}
        groups: Folds = {}
        types = KeyChecker(list(self.keys.values()), groups)
        for item in items:
            values = self.key_values(item)
            key = key_of(values)
            group = groups.get(key)
            if group is None:
                types.admit(values)
                group = [snapshot(values), snapshot(self.start)]
                groups[key] = group
            group[1] = self.function(group[1], item)
        return groups

    def combine(self, groups: Folds, later: Folds) -> Folds:
        assert self.combine_values
        for key, theirs in later.items():
            ours = groups.get(key)
            if ours is None:
                groups[key] = theirs
            else:
                ours[1] = self.combine_values(ours[1], theirs[1])
        return groups

    @staticmethod
    def why_not_in_parts(
        function: Any, start: Any, by: Any = None, *, combine: Any = None
    ) -> str | None:
        if combine is None:
            return "give it combine=, a function that joins two partial results"
        if combine(snapshot(start), snapshot(start)) != start:
            return "each worker begins from `start`, so it must be neutral, as 0 is for a sum"
        return None

    def finish(self, groups: Folds) -> Iterator[Any]:
        if not self.keys:
            _, result = groups[()]
            yield result
            return
        types = KeyChecker(list(self.keys.values()), groups)
        for key, _ in groups.values():  # the keys of several workers have not met before
            types.admit(key)
        names = [*self.keys, "value"]
        for key, result in groups.values():
            yield dict(zip(names, [*key, result], strict=True))
