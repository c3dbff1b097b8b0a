"""Stages that reduce groups of items to one each.

Each works in three steps, `partial`, `combine` and `finish`, so that workers can share the first.
"""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress, islice
from types import SimpleNamespace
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
from pipekit.stages.groups.needs import field_of, needs_whole_groups
from pipekit.stages.groups.statistics import TOTALS, ExtremeBy
from pipekit.stages.groups.totals import Total, without_blanks
from pipekit.tables.group_keys import By, key_fields, keys_named, tuple_of
from pipekit.tables.kernels import Kernel, why_not_on_columns
from pipekit.tables.keys import KeyTypes, Numbers, key_of
from pipekit.tables.schema import Field, Schema
from pipekit.tables.stream_classes import Gatherer, Reducer
from pipekit.tables.table import Offer
from pipekit.values.fields import Named, Record, together

Folds = dict[Hashable, list[Any]]
"""For each group: the values of its keys, and its result so far."""
_LOOK_UPS = (*FIELDS, "row", "index", "get")


class Groups(NamedTuple):
    """The groups so far: their numbers, the values of their keys, and their totals."""

    numbers: Numbers
    keys: list[Sequence[Any]]
    totals: list[Total]
    types: KeyTypes

    def start(self, *keys: Sequence[Any]) -> None:
        for key in keys:
            self.types.admit(key)
        self.keys.extend(map(snapshot, keys))
        for total in self.totals:
            total.grow(len(self.keys))


def _inputs_of(total: Node) -> tuple[Node, ...]:
    """Return what a total takes from each record. Where the first is blank, it takes nothing."""
    if TOTALS[total.value] is ExtremeBy:
        value, key = total.operands
        return key, value
    return total.operands[:1]


def _adder_of(total: Node) -> str:
    return "add_with" if TOTALS[total.value] is ExtremeBy else "add"


def _loop(keys: list[Node], totals: list[Node]) -> Callable[..., Any]:
    """Generate the loop that adds each item to the totals of its group."""
    code = Inliner()
    with code.block("def add_items(items, add_table, start, numbers, keys, totals, types):"):
        adders = [
            code.assign(f"totals[{place}].{_adder_of(total)}", "add")
            for place, total in enumerate(totals)
        ]
        with code.block("for item in items:"):
            with code.block(f"if type(item) is {code.constant(Offer, 'Offer')}:"):
                code.line("item.is_taken = add_table(item.table)")
                code.line("continue")
            code.start_stage(0)
            values = [code.value(key) for key in keys]
            key = f"({''.join(f'{value}, ' for value in values)})"
            is_text = " and ".join(f"type({value}) is str" for value in values) or "True"
            known = f"numbers.get({values[0] if len(keys) == 1 else key})"
            with code.block(f"if not ({is_text}) or (group := {known}) is None:"):
                code.line(f"group = numbers[{code.constant(key_of, 'key_of')}({key})]")
                code.line(f"if group == len(keys): start({key})")
            for add, total in zip(adders, totals, strict=True):
                if total.operands:
                    inputs = [code.value(one) for one in _inputs_of(total)]
                    value = inputs[0]
                    is_there = f"{value}.strip() if type({value}) is str else {value} is not None"
                    code.line(f"if {is_there}: {add}(group, {', '.join(inputs)})")
                else:
                    code.line(f"{add}(group, None)")
    return code.build()


def _unless_false(code: Inliner, value: str) -> str:
    return code.assign(f"None if {value} is False else {value}")


def _split(node: Node, found: list[Node]) -> Node:
    """Take the aggregates out of an expression, and leave fields 0, 1, 2... in their places."""
    if node.operation == "aggregate":
        for inner in node.operands:
            for_one_record(Expression(inner, inner.source))
        is_test = (
            node.value == "count" and node.operands and node.operands[0].operation not in _LOOK_UPS
        )
        found.append(
            replace(node, operands=(Node("code", _unless_false, node.operands),))
            if is_test
            else node
        )
        return Node("field", len(found) - 1, (), node.source)
    if node.operation in (*FIELDS, "row"):
        raise ValueError(
            f"{node.source} has many values in a group\n"
            "put it in by=, or in an aggregate such as sum, max or first; "
            "if it names another result, write out its expression"
        )
    return replace(node, operands=tuple(_split(inner, found) for inner in node.operands))


def _total(setting: Any) -> Any:
    found: list[Node] = []
    if isinstance(setting, Expression):
        _split(setting.root, found)
    if not found:
        raise ValueError(
            "it needs an aggregate, such as count or sum\n"
            'write count() with no quotes; in Python, write expr("count()")'
        )
    return setting


def _check(fields: Named = None, /, *, by: Any = None, **named: Any) -> None:
    totals = together(fields, named)
    if not totals and by is None:
        raise ValueError("give by=, or a total such as n=count()")
    for name in totals.keys() & keys_named(by).keys():
        raise ValueError(f"{name} is both a key and a total\ngive the total another name")


def _only_maximum(results: list[Node], totals: list[Node]) -> str | None:
    """Return the field, if its `max` is all that is computed."""
    if len(results) == 1 and results[0].operation == "field" and totals[0].value == "max":
        return field_of(totals[0].operands[0])
    return None


def _schema(schema: Schema, fields: Named = None, /, *, by: Any = None, **named: Any) -> Schema:
    totals = {
        name: Field().marked_like(schema.computed_by(node_of(total)))
        for name, total in together(fields, named).items()
    }
    return schema.with_only(key_fields(schema, by) | totals)


_Total = Annotated[Any, _total, Role.FIELD]


@stage(
    kind="stream",
    pure=True,
    gathers=True,
    gives="records",
    expressions=("fields", "by", "named"),
    schema=_schema,
    check=_check,
)
class aggregate(Reducer, Gatherer):
    """Give a record for each group, with totals. They skip blanks.

    count, sum, mean, min, max, stdev, first and last hold one entry for each group. So do
    max_by(value, key) and min_by, which give the value of the first record with the best key.
    count_distinct, median, quantile(x, 0.95) and collect hold their values. `count` of a condition
    counts where it holds. `by` is a field, a list of fields or an expression. Groups come in the
    order first seen.

    >>> totals = aggregate(by="origin", n=expr("count()"), top=expr("max(rating)"))
    >>> list(totals.stream([{"origin": "Peru", "rating": 91}, {"origin": "Peru", "rating": 94}]))
    [{'origin': 'Peru', 'n': 2, 'top': 94}]
    """

    def __init__(
        self,
        fields: _Total = None,
        /,
        *,
        by: By = None,
        **named: _Total,
    ) -> None:
        totals, keys = together(fields, named), keys_named(by)
        self.keys, self.total_names = list(keys), list(totals)
        self.totals: list[Node] = []
        outer = [_split(total.expression.root, self.totals) for total in totals.values()]
        self.results = tuple_of(outer)
        if totals:
            self.needs = needs_whole_groups(by, keeps_latest_by=_only_maximum(outer, self.totals))
        for total in self.totals:
            if total.value == "quantile" and not isinstance(total.operands[1].value, Env):
                check_share(total.operands[1].value)
        self.loop = _loop(list(keys.values()), self.totals)
        self.inputs = [
            *keys.values(),
            *(node for total in self.totals for node in _inputs_of(total)),
        ]

        if (
            [node.operation for node in self.inputs]
            == ["row"]
            == [one.operation for one in keys.values()]
        ):
            self.takes_list = lambda items: set(map(type, items)) <= {str}
            """It only counts whole items, such as words, which `Counter` does fastest."""

    @cached_property
    def kernels(self) -> list[Kernel]:
        return list(map(Kernel, self.inputs))

    @property
    def why_not_on_tables(self) -> str | None:
        return why_not_on_columns(self.inputs)

    def partial(self, items: Iterable[Any]) -> Groups:
        numbers, totals = Numbers(), [TOTALS[node.value](node) for node in self.totals]
        groups = Groups(numbers, [], totals, KeyTypes(self.inputs[: len(self.keys)], numbers))
        self.loop(items, functools.partial(self._add_table, groups), groups.start, *groups)
        return groups

    def _add_table(self, groups: Groups, table: Any) -> bool:
        """Add all of a table's rows, or none if one might fail."""
        if type(table) is list:
            self._count(groups, Counter(table))
            return True
        rows = range(len(table))
        try:
            columns = iter([kernel(table) for kernel in self.kernels])
            keys = list(islice(columns, len(self.keys)))
            given = [list(islice(columns, len(_inputs_of(total)))) for total in self.totals]
        except Exception:
            return False
        if not (all(key.types <= IMMUTABLE for key in keys) and groups.types.admits(keys)):
            return False
        inputs = [without_blanks(own[0]) if own else (None, rows, frozenset()) for own in given]
        pairs = list(zip(groups.totals, inputs, strict=True))
        if not all(total.takes_all(values, types) for total, (_, values, types) in pairs):
            return False
        numbers = groups.numbers.of_columns(keys, len(table))
        groups.start(*groups.numbers.first_rows(keys, numbers, len(groups.keys)))
        for (total, (flags, values, types)), own in zip(pairs, given, strict=True):
            present = numbers if flags is None else list(compress(numbers, flags))
            if isinstance(total, ExtremeBy):
                carried = own[1].values if flags is None else compress(own[1].values, flags)
                total.add_all_with(present, values, types, carried)
            else:
                total.add_all(present, values, types)
        return True

    def _count(self, groups: Groups, texts: Counter[str]) -> None:
        numbers = list(map(groups.numbers.get, texts))
        for place, text in enumerate(texts) if None in numbers else ():
            if numbers[place] is None:
                numbers[place] = groups.numbers[key_of([text])]
                groups.start(*[(text,)] * (len(groups.numbers) - len(groups.keys)))
        for total in groups.totals:
            total.merge(SimpleNamespace(counts=texts.values()), numbers)  # type: ignore[arg-type]

    def combine(self, groups: Groups, later: Groups) -> Groups:
        numbers = [groups.numbers[key_of(key)] for key in later.keys]
        count = len(groups.keys)
        groups.start(*(key for key, n in zip(later.keys, numbers, strict=True) if n >= count))
        for ours, theirs in zip(groups.totals, later.totals, strict=True):
            ours.merge(theirs, numbers)
        return groups

    def finish(self, groups: Groups) -> Iterator[Record]:
        names = [*self.keys, *self.total_names]
        if not (groups.keys or self.keys):
            groups.start(())
        for number, key in enumerate(groups.keys):
            results = self.results(dict(enumerate(one.result(number) for one in groups.totals)))
            yield dict(zip(names, [*key, *results], strict=True))


def _folded_schema(
    schema: Schema, function: Any, start: Any, by: Any = None, **named: Any
) -> Schema:
    return schema.with_only(key_fields(schema, by), is_complete=False)


@stage(kind="stream", pure=True, gathers=True, expressions=("by",), schema=_folded_schema)
class fold(Reducer):
    """Reduce the items with `function(so_far, item)`, from `start`, to one value.

    With `by`, give a record for each group, with its keys and the result as `value`.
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
        self.function, self.start, self.join = function, start, combine
        self.keys = keys_named(by)
        self.needs = needs_whole_groups(by)
        self.key = tuple_of(self.keys.values())
        if "value" in self.keys:
            raise PipelineError(
                'fold names its result "value", so no key can have that name'
                '\nname the key, as in by={"key": value}'
            )

    def partial(self, items: Iterable[Any]) -> Folds:
        if not self.keys:
            return {(): [(), functools.reduce(self.function, items, snapshot(self.start))]}
        groups: Folds = {}
        types = KeyTypes(list(self.keys.values()), groups)
        for item in items:
            name = key_of(key := self.key(item))
            group = groups.get(name)
            if group is None:
                types.admit(key)
                group = groups[name] = [snapshot(key), snapshot(self.start)]
            group[1] = self.function(group[1], item)
        return groups

    def combine(self, groups: Folds, later: Folds) -> Folds:
        assert self.join
        for name, theirs in later.items():
            if (ours := groups.setdefault(name, theirs)) is not theirs:
                ours[1] = self.join(ours[1], theirs[1])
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
            yield groups[()][1]
            return
        types = KeyTypes(list(self.keys.values()), groups)
        for key, _ in groups.values():  # the keys of several workers have not met before
            types.admit(key)
        for key, value in groups.values():
            yield dict(zip([*self.keys, "value"], [*key, value], strict=True))
