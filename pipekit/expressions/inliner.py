"""Turning calls and expressions into lines of generated code.

The code does the common case itself, behind a test of types, and calls a function of `meaning`
or `comparisons` for all else. For `price * 2` it is, but for the names:

    plain = type(price) in NUMBERS
    value = price * 2 if plain else operations.calculate(node, price, 2)

The first is called the direct form here, and the second the careful one.
"""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from itertools import pairwise
from types import NoneType
from typing import Any, NamedTuple, Protocol

from pipekit.core.copies import snapshot
from pipekit.core.expression import Expression, Node
from pipekit.core.scalars import as_decimal
from pipekit.core.stage import Bound
from pipekit.expressions import comparisons, meaning
from pipekit.expressions.calls import note_arguments
from pipekit.expressions.meaning import NUMBERS
from pipekit.expressions.record_code import RecordCode, dict_literal
from pipekit.values.fields import is_blank
from pipekit.values.times import ATTRIBUTES

_CAREFUL_FUNCTIONS = {
    "aggregate": "function",
    "arithmetic": "calculate",
    "format": "formatted",
    "sign": "signed",
    "time method": "time_method",
}
"""The function in `meaning` for each operation that does not have its own name there."""
_ORDERINGS = ("<", "<=", ">", ">=")


def _is_fixed_text(node: Node) -> bool:
    return node.operation == "constant" and isinstance(node.value, str)


class Writable(Protocol):
    """An operation of a record stage, as far as generated code is concerned."""

    def write(self, code: "Inliner") -> str | None: ...


class _Side(NamedTuple):
    """One side of a comparison, and the variable that holds its value."""

    node: Node
    variable: str


class Inliner(RecordCode):
    """Writes expressions. Most methods return the variable, or the code, that gives a value."""

    def __init__(self) -> None:
        super().__init__()
        self.types: dict[str, frozenset[type]] = {}
        """The types that a variable may hold, where they are known before the code runs."""
        self._number_tests: dict[str, str] = {}
        """For a variable, another that is true only if it holds a plain number."""
        self.constants["operations"] = meaning
        self.constants["comparisons"] = comparisons
        self.constants["NUMBERS"] = NUMBERS
        self.constants["Decimal"] = Decimal

    def call(self, bound: Bound, argument: str) -> str:
        make_operations = bound.stage.traits.operations
        if not make_operations:
            return super().call(bound, argument)
        # Operations are written for `item`, so on another variable they need their own function.
        function = function_of_record(bound.ask(make_operations))
        return f"{self.constant(function, 'function')}({argument})"

    def apply(self, bound: Bound, copier: str | None = None) -> str | None:
        make_operations = bound.stage.traits.operations
        if not make_operations:
            return super().apply(bound, copier)
        keeps = self.perform(bound.ask(make_operations))
        if copier and bound.stage.kind == "map":
            self.copied("item", copier)
        return keeps

    def test(self, condition: Any) -> str:
        expression = getattr(condition, "expression", None)
        if isinstance(expression, Expression):
            return self.holds(expression.root)
        self.share()
        return super().test(condition)

    def perform(self, operations: Sequence[Writable]) -> str | None:
        """Write the operations of a record stage. For a filter, return whether to keep the item."""
        if len(operations) > 1:
            self.keep_input()
        results = [operation.write(self) for operation in operations]
        return results[-1]

    def copy_of(self, value: Any) -> str:
        """Return a variable with a constant. If that is mutable, each item gets its own copy."""
        if snapshot(value) is value:
            return self.constant(value)
        copy = self.constant(snapshot, "copy")
        return self.assign(f"{copy}({self.constant(value)})")

    def holds(self, node: Node) -> str:
        """Write a condition, and return the code for whether it holds. Text is an error."""
        return self._truth(node, self.value(node))

    def value(self, node: Node) -> str:
        """Write the lines that evaluate a node, and return the variable that has the result."""
        match node.operation:
            case "constant":
                variable = self.copy_of(node.value)
                self.types[variable] = frozenset({type(node.value)})
                return variable
            case "call":
                self.share()
                return self.on_item(node.value)
            case "field":
                return self.get(node.value)
            case "optional field":
                return self.get_or_none(node.value)
            case "code":
                write: Callable[..., str] = node.value
                return write(self, *map(self.value, node.operands))
            case "row":
                return self._row(node)
            case "logic":
                return self._logic(node)
            case "choice":
                return self._choice(node)
            case "compare":
                return self._comparisons(node)
            case "stage":
                return self._stages(node)
            case "own stage":
                return self._own_stages(node)
            case "arithmetic" if node.value != "**":  # a power is always checked for its size
                return self._arithmetic(node)
        values = [self.value(operand) for operand in node.operands]
        return self.assign(self._operation(node, values))

    def _row(self, node: Node) -> str:
        """Write `row`, which is the whole record."""
        self.share()
        may_mean_a_field = bool(node.value)
        if not may_mean_a_field:
            return self.assign("item")
        # A line of text has no fields, so it is spared the call that looks for one named row.
        return self.assign("item if type(item) is str else operations.whole_row(item)")

    def _arithmetic(self, node: Node) -> str:
        """Write an arithmetic operator, in its direct form for plain numbers."""
        left, right = map(self.value, node.operands)
        unguarded = self._unguarded(node.value, left, right)
        if unguarded:
            result = self.assign(unguarded)
            self.types[result] = _types_of_result(self.types[left] | self.types[right])
            return result
        test = self._are_numbers(left, right)
        careful = self._operation(node, [left, right])
        result = self.assign(f"{left} {node.value} {right} if {test} else {careful}")
        # Plain numbers give a plain number, so the next operator can use the same test.
        self._number_tests[result] = test
        return result

    def _unguarded(self, symbol: str, left: str, right: str) -> str | None:
        """Write an operator with no test of types, if the known types show that it needs none."""
        if left not in self.types or right not in self.types:
            return None
        is_comparison = symbol in _ORDERINGS
        left_types = self.types[left] - {NoneType}
        right_types = self.types[right] - {NoneType}
        # The // and % of Decimals round toward zero, which the careful form corrects.
        has_decimal = {Decimal} in (left_types, right_types)
        is_decimal = has_decimal and symbol not in ("//", "%")
        if is_decimal and right_types == {float} and right in self.constants:
            # The 0.1 of `price * 0.1` becomes a Decimal now, and not once for each row.
            right = self.constant(as_decimal(self.constants[right]))
            right_types = left_types
        types = left_types | right_types
        are_exact = is_decimal and types <= {int, Decimal}
        are_days = is_comparison and left_types == right_types == {date}
        if not (types <= NUMBERS or are_exact or are_days):
            return None
        if_missing = "False" if is_comparison else "None"
        return self._unless_none(f"{left} {symbol} {right}", [left, right], if_missing)

    def _unless_none(self, direct: str, operands: list[str], if_missing: str) -> str:
        """Put some code behind a test for None, of those operands that are known to allow it."""
        optional = [operand for operand in operands if NoneType in self.types.get(operand, ())]
        if not optional:
            return direct
        is_missing = " or ".join(f"{operand} is None" for operand in optional)
        return f"{if_missing} if {is_missing} else {direct}"

    def _operation(self, node: Node, values: list[str]) -> str:
        """Return the code for a node whose operands are all in variables already."""
        listed = _with_commas(values)
        match node.operation:
            case "list":
                return f"[{listed}]"
            case "tuple":
                return f"({listed})"
            case "dict":
                return dict_literal(zip(values[::2], values[1::2], strict=True))
            case "join":
                return f"''.join(({listed}))"
            case "attribute":
                return self._attribute(node, values[0])
            case "function" if node.value == "len":
                return self._directly_on_text(f"len({values[0]})", node, values)
            case "function" if node.value == "matches" and _is_fixed_text(node.operands[1]):
                return self._matches(node, values)
            case "concat":
                return self._careful("joined", node, listed)
            case "not":
                return f"not {self._truth(node.operands[0], values[0])}"
            case "slice":
                whole, start, stop, step = values
                return f"None if {whole} is None else {whole}[{start}:{stop}:{step}]"
        function = _CAREFUL_FUNCTIONS.get(node.operation, node.operation)
        arguments = ", ".join([self.constant(node, "node"), *values])
        return f"operations.{function}({arguments})"

    def _careful(self, function: str, node: Node, arguments: str) -> str:
        """Return the call of a function in `meaning`."""
        return f"operations.{function}({self.constant(node, 'node')}, {arguments})"

    def _attribute(self, node: Node, value: str) -> str:
        """Return the code for a part of a time or a span, as in `day.year`."""
        owners = {ATTRIBUTES[node.value]}
        if date in owners:
            owners.add(datetime)
        types = self.constant(owners, "types")
        careful = self._careful("attribute", node, _with_commas([value]))
        return f"{value}.{node.value} if type({value}) in {types} else {careful}"

    def _matches(self, node: Node, values: list[str]) -> str:
        """Return the code for `matches` with a fixed pattern, which is compiled just once."""
        operand = node.operands[1]
        pattern = meaning.pattern_of(operand, operand.value)
        search = self.constant(pattern.search, "search")
        return self._directly_on_text(f"{search}({values[0]}) is not None", node, values)

    def _directly_on_text(self, direct: str, node: Node, values: list[str]) -> str:
        """Return the code for a function that has a direct form if its first operand is text."""
        careful = self._careful("function", node, _with_commas(values))
        return f"{direct} if type({values[0]}) is str else {careful}"

    def _are_numbers(self, *values: str) -> str:
        """Return a variable that is true if all are plain numbers. No value is tested twice."""
        tests: list[str] = []
        for value in values:
            if value in self.types and self.types[value] <= NUMBERS:
                continue
            test = self._is_number(value)
            if test not in tests:
                tests.append(test)
        if not tests:
            return "True"
        if len(tests) == 1:
            return tests[0]
        return self.assign(" and ".join(tests), "plain")

    def _is_number(self, value: str) -> str:
        """Return a variable that is true if a value is a plain number."""
        if value in self._number_tests:
            return self._number_tests[value]
        test = self.assign(f"type({value}) in NUMBERS", "plain")
        if self.is_unconditional:  # within a branch, the variable is not set for every item
            self._number_tests[value] = test
        return test

    def _truth(self, node: Node, value: str) -> str:
        """Return the code that takes a node's value as a condition."""
        if _needs_no_check_as_condition(node):
            return value
        return self._careful("truth", node, value)

    def _logic(self, node: Node) -> str:
        """Write `and` or `or`. An operand's lines run only if those before it left it open."""
        result = self.assign(self.value(node.operands[0]))
        # A flag keeps the blocks side by side. Python allows only 100 levels of nested ones.
        going_on = self.assign("True", "going_on")
        negation = "not " if node.value == "or" else ""
        for before, operand in pairwise(node.operands):
            self.line(f"{going_on} = {going_on} and {negation}{self._truth(before, result)}")
            with self.block(f"if {going_on}:"):
                self.line(f"{result} = {self.value(operand)}")
        return result

    def _choice(self, node: Node) -> str:
        """Write `a if test else b`. Only the lines of the chosen side run."""
        test, if_true, if_false = node.operands
        result = self.variable()
        with self.block(f"if {self.holds(test)}:"):
            self.line(f"{result} = {self.value(if_true)}")
        with self.block("else:"):
            self.line(f"{result} = {self.value(if_false)}")
        return result

    def _comparisons(self, node: Node) -> str:
        """Write a chain such as `a < b < c`, which stops at the first link that is false."""
        result = self.variable()
        first, second, *others = node.operands
        first_symbol, *other_symbols = node.value
        left = _Side(first, self.value(first))
        left = self._link(result, left, first_symbol, second)
        for symbol, other in zip(other_symbols, others, strict=True):
            with self.block(f"if {result}:"):
                left = self._link(result, left, symbol, other)
        return result

    def _link(self, result: str, left: _Side, symbol: str, node: Node) -> _Side:
        """Write one comparison of a chain. Return its right side, which is the next one's left."""
        right = self._right_side(node)
        self.line(f"{result} = {self._comparison(symbol, left, right)}")
        return right

    def _right_side(self, node: Node) -> _Side:
        if node.operation != "constant":
            return _Side(node, self.value(node))
        # A comparison only reads, so the list of `x in [1, 2]` is not copied for each item.
        variable = self.constant(node.value)
        self.types[variable] = frozenset({type(node.value)})
        return _Side(node, variable)

    def _comparison(self, symbol: str, first: _Side, second: _Side) -> str:
        """Return the code for one comparison, with a direct form where it has one."""
        left = first.variable
        right = second.variable
        if symbol in ("is", "is not"):
            # Only text needs care, as a blank one may have been meant to count as None.
            node = self.constant(first.node, "node")
            careful = f"comparisons.is_none('{symbol}', {node}, {left})"
            return f"{careful} if type({left}) is str else {left} {symbol} None"
        if symbol in _ORDERINGS:
            unguarded = self._unguarded(symbol, left, right)
            if unguarded:
                return unguarded
        left_node = self.constant(first.node, "node")
        right_node = self.constant(second.node, "node")
        careful = f"comparisons.compare('{symbol}', {left_node}, {right_node}, {left}, {right})"
        fixed: Any = second.node.value if second.node.operation == "constant" else None
        if symbol in ("in", "not in"):
            types = _types_of_members(fixed)
            if types is None:
                return careful
            right = self.constant(frozenset(fixed))  # one look-up, however long the list is
            test = f"type({left}) in {self.constant(types, 'types')}"
        elif symbol in ("==", "!=") and type(fixed) is str:
            test = f"type({left}) is str"
        else:
            test = self._are_numbers(left, right)
        return f"{left} {symbol} {right} if {test} else {careful}"

    def _stages(self, node: Node) -> str:
        """Apply built-in stages to a value. They are skipped for None."""
        first, *others = map(self.value, node.operands)
        result = self.assign(first)
        for bound in node.value:
            self._call_unless_none(bound, result, others)
        return result

    def _own_stages(self, node: Node) -> str:
        """Apply a user's stages to a value, also to None. An error says what they were given."""
        first, *others = map(self.value, node.operands)
        result = self.assign(first)
        with self.block("try:"):
            for bound in node.value:
                if others:
                    call = self.plain_call(bound, result, *others)
                else:
                    call = self.call(bound, result)
                self.line(f"{result} = {self.checked(bound, call)}")
        with self.block("except Exception as failed:"):
            note = self.constant(partial(note_arguments, node), "note_arguments")
            self.line(f"{note}(failed, {', '.join([first, *others])})")
            self.line("raise")
        return result

    def _call_unless_none(self, bound: Bound, value: str, others: Sequence[str]) -> None:
        """Replace a value by a stage's result, which is None if any operand is."""
        with self.block(f"if {value} is not None:"):
            if others:
                is_missing = " or ".join(f"{other} is None" for other in others)
                call = f"None if {is_missing} else {self.plain_call(bound, value, *others)}"
            else:
                call = self.call(bound, value)
            self.line(f"{value} = {self.checked(bound, call)}")


def _with_commas(values: Sequence[str]) -> str:
    """List some variables with a comma after each, as a tuple of one needs the last comma."""
    return "".join(f"{value}, " for value in values)


def _needs_no_check_as_condition(node: Node) -> bool:
    """Tell whether a node gives a bool, or is a function whose result counts as in Python."""
    if node.operation == "logic":
        return all(map(_needs_no_check_as_condition, node.operands))
    return node.operation in ("compare", "not", "call", "code")


def _types_of_result(operand_types: frozenset[type]) -> frozenset[type]:
    """Return the types that arithmetic may give. Even two ints give a float, if divided."""
    if Decimal in operand_types:
        return operand_types - {int, float}
    return operand_types | {float}


def _types_of_members(value: Any) -> frozenset[type] | None:
    """Return the types that can be looked up directly, in a list of only texts or only numbers."""
    if not isinstance(value, list | tuple):
        return None
    member_types = set(map(type, value))
    if member_types <= {str}:
        return frozenset({str})
    if member_types <= NUMBERS:
        return NUMBERS
    return None


def compile_expression(root: Node, *, is_condition: bool = False) -> Callable[[Any], Any]:
    """Make the function of a record that a node stands for."""
    code = Inliner()
    with code.block("def evaluate(item):"):
        code.start_stage(0)
        result = code.holds(root) if is_condition else code.value(root)
        code.line(f"return {result}")
    return code.build()


def function_of_record(operations: Sequence[Writable]) -> Callable[[Any], Any]:
    """Make the function that a record stage stands for."""
    code = Inliner()
    with code.block("def apply(item):"):
        code.start_stage(0)
        keeps = code.perform(operations)
        if keeps:
            code.line(f"return bool({keeps})")
        else:
            code.line("return item")
    return code.build()


def is_there(code: Inliner, value: str) -> str:
    """Write the test that a value is not blank."""
    blank = code.constant(is_blank, "is_blank")
    # Most cells are text, for which this saves the call.
    return f"({value}.strip() if type({value}) is str else not {blank}({value}))"


def of_optional(write: Callable[[Inliner, str], str], name: str) -> Node:
    """Make the node for some code on the value of a field, which is None if that is absent."""
    return Node("code", write, (Node("optional field", name),))
