"""Turning calls and expressions into lines of generated code."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import date, datetime
from decimal import Decimal
from types import NoneType
from typing import Any

from pipekit.core.copies import snapshot
from pipekit.core.expression import Node
from pipekit.core.scalars import as_decimal
from pipekit.core.stage import Bound
from pipekit.expressions import comparisons
from pipekit.expressions import meaning as operations
from pipekit.expressions.meaning import NUMBERS
from pipekit.expressions.record_code import RecordCode
from pipekit.values.fields import is_blank
from pipekit.values.times import ATTRIBUTES


class Inliner(RecordCode):
    """Writes expressions. `types` has the types of the variables for which they are known."""

    def __init__(self) -> None:
        super().__init__()
        self._number_tests: dict[str, str] = {}
        self.types: dict[str, frozenset[type]] = {}
        self.constants |= {"operations": operations, "comparisons": comparisons}
        self.constants |= {"NUMBERS": NUMBERS, "Decimal": Decimal}

    def call(self, bound: Bound, argument: str) -> str:
        if operations := bound.stage.traits.operations:
            function = function_of_record(bound.ask(operations))
            return f"{self.constant(function, 'function')}({argument})"
        return super().call(bound, argument)

    def apply(self, bound: Bound) -> str | None:
        if operations := bound.stage.traits.operations:
            return self.perform(bound.ask(operations))
        return super().apply(bound)

    def perform(self, operations: Sequence[Any]) -> str | None:
        """Write the operations of a record stage. A filter's return whether to keep the record."""
        if len(operations) > 1:
            self.keep_input()
        return [one.write(self) for one in operations][-1]  # type: ignore[no-any-return]

    def copy_of(self, value: Any) -> str:
        """Return a variable with a constant. If that is mutable, each item gets its own copy."""
        if snapshot(value) is value:
            return self.constant(value)
        return self.assign(f"{self.constant(snapshot, 'copy')}({self.constant(value)})")

    def holds(self, node: Node) -> str:
        """Evaluate a condition. An expression that gives text is an error."""
        return self._truth(node, self.value(node))

    def value(self, node: Node) -> str:
        match node.operation:
            case "constant":
                self.types[name := self.copy_of(node.value)] = frozenset({type(node.value)})
                return name
            case "call":
                self.share()
                function = self.constant(node.value, "function")
                return self.not_a_coroutine(self.assign(f"{function}(item)"))
            case "optional field":
                return self.get_or_none(node.value)
            case "code":
                return node.value(self, *map(self.value, node.operands))  # type: ignore[no-any-return]
            case "row":
                self.share()
                return self.assign(
                    "item"
                    if not node.value
                    else "item if type(item) is str else operations.whole_row(item)"
                )
            case "field":
                return self.get(node.value)
            case "logic":
                return self._logic(node)
            case "choice":
                return self._choice(node)
            case "compare":
                return self._comparisons(node)
            case "stage" | "own stage":
                return self._stages(node)
        values = [*map(self.value, node.operands)]
        if node.operation != "arithmetic" or node.value == "**":
            return self.assign(self._operation(node, values))
        if plain := self._plainly(node.value, values, "None"):
            kinds = self.types[values[0]] | self.types[values[1]]
            kinds = kinds - {int, float} if Decimal in kinds else kinds | {float}
            self.types[result := self.assign(plain)] = kinds
            return result
        test = self._are_numbers(values)
        direct = f" {node.value} ".join(values)
        result = self.assign(f"{direct} if {test} else {self._operation(node, values)}")
        self._number_tests[result] = test
        return result

    def _plainly(self, symbol: str, values: list[str], if_none: str) -> str | None:
        """Write an operator with no guard, if the types of both sides show that it needs none."""
        if not all(value in self.types for value in values):
            return None
        left, right = (self.types[value] - {NoneType} for value in values)
        is_exact = symbol not in ("//", "%") and {Decimal} in (left, right)
        if is_exact and right == {float} and values[1] in self.constants:
            right, values = left, [values[0], self.constant(as_decimal(self.constants[values[1]]))]
        are_days = if_none == "False" and left == right == {date}
        if not (
            left | right <= NUMBERS or (is_exact and left | right <= {int, Decimal}) or are_days
        ):
            return None
        blanks = [f"{one} is None" for one in values if NoneType in self.types.get(one, ())]
        direct = f" {symbol} ".join(values)
        return f"{if_none} if {' or '.join(blanks)} else {direct}" if blanks else direct

    def _operation(self, node: Node, values: list[str]) -> str:
        listed = "".join(f"{value}, " for value in values)
        match node.operation:
            case "list":
                return f"[{listed}]"
            case "tuple":
                return f"({listed})"
            case "dict":
                return f"{{{', '.join(map('{}: {}'.format, values[::2], values[1::2]))}}}"
            case "join":
                return f"''.join(({listed}))"
            case "attribute":
                kind = ATTRIBUTES[node.value]
                types = self.constant({kind, datetime} if kind is date else {kind}, "types")
                careful = f"operations.attribute({self.constant(node, 'node')}, {listed})"
                return f"{values[0]}.{node.value} if type({values[0]}) in {types} else {careful}"
            case "concat":
                return f"operations.joined({self.constant(node, 'node')}, {listed})"
            case "not":
                return f"not {self._truth(node.operands[0], values[0])}"
            case "slice":
                return "None if {0} is None else {0}[{1}:{2}:{3}]".format(*values)
        names = {
            "arithmetic": "calculate",
            "sign": "signed",
            "format": "formatted",
            "time method": "time_method",
        }
        helper = "function" if node.operation == "aggregate" else names.get(node.operation)
        arguments = ", ".join([self.constant(node, "node"), *values])
        return f"operations.{helper or node.operation}({arguments})"

    def _are_numbers(self, values: list[str]) -> str:
        """Return a variable that is true if all are plain numbers. No value is tested twice."""
        tests: dict[str, None] = {}
        for value in values:
            if not self.types.get(value, {object}) <= NUMBERS:
                known = self._number_tests.get(value)
                test = known or self.assign(f"type({value}) in NUMBERS", "plain")
                if self.is_unconditional:
                    self._number_tests[value] = test
                tests[test] = None
        if len(tests) > 1:
            return self.assign(" and ".join(tests), "plain")
        return next(iter(tests), "True")

    def _truth(self, node: Node, value: str) -> str:
        def is_boolean(node: Node) -> bool:
            if node.operation == "logic":
                return all(map(is_boolean, node.operands))
            return node.operation in ("compare", "not", "call", "code")

        if is_boolean(node):
            return value
        return f"operations.truth({self.constant(node, 'node')}, {value})"

    def _logic(self, node: Node) -> str:
        before, *rest = node.operands
        result = self.assign(self.value(before))
        going_on = self.assign("True", "going_on")
        negation = "not " if node.value == "or" else ""
        for operand in rest:
            self.line(f"{going_on} = {going_on} and {negation}{self._truth(before, result)}")
            with self.block(f"if {going_on}:"):
                self.line(f"{result} = {self.value(operand)}")
            before = operand
        return result

    def _choice(self, node: Node) -> str:
        test, *options = node.operands
        result = self.variable()
        headers = [f"if {self._truth(test, self.value(test))}:", "else:"]
        for header, option in zip(headers, options, strict=True):
            with self.block(header):
                self.line(f"{result} = {self.value(option)}")
        return result

    def _comparisons(self, node: Node) -> str:
        result, left = self.variable(), self.value(node.operands[0])
        for place, symbol in enumerate(node.value):
            first, second = node.operands[place : place + 2]
            with self.block(f"if {result}:") if place else nullcontext():
                is_fixed = second.operation == "constant"
                right = self.constant(second.value) if is_fixed else self.value(second)
                self.types |= {right: frozenset({type(second.value)})} if is_fixed else {}
                self.line(f"{result} = {self._comparison(symbol, first, second, left, right)}")
            left = right
        return result

    def _comparison(self, symbol: str, first: Node, second: Node, left: str, right: str) -> str:
        if symbol in ("is", "is not"):
            test = f"{left} {symbol} None"
            careful = f"comparisons.is_none('{symbol}', {self.constant(first, 'node')}, {left})"
            return f"{careful} if type({left}) is str else {test}"
        if symbol[0] in "<>" and (plain := self._plainly(symbol, [left, right], "False")):
            return plain
        nodes = f"{self.constant(first, 'node')}, {self.constant(second, 'node')}"
        careful = f"comparisons.compare('{symbol}', {nodes}, {left}, {right})"
        fixed = second.value if second.operation == "constant" else None
        if symbol in ("in", "not in"):
            kinds = _kinds_of_members(fixed)
            if kinds is None:
                return careful
            right = self.constant(frozenset(fixed or ()))
            test = f"type({left}) in {self.constant(kinds, 'types')}"
        elif symbol in ("==", "!=") and type(fixed) is str:
            test = f"type({left}) is str"
        else:
            test = self._are_numbers([left, right])
        return f"{left} {symbol} {right} if {test} else {careful}"

    def _stages(self, node: Node) -> str:
        """Built-in stages are skipped for None. The user's own function may have a use for it."""
        result = self.assign(self.value(node.operands[0]))
        guard = f"if {result} is not None: " if node.operation == "stage" else ""
        for stage in node.value:
            self.line(f"{guard}{result} = {self.call(stage, result)}")
        return result if guard else self.not_a_coroutine(result)


def compile_expression(root: Node, *, is_condition: bool = False) -> Callable[[Any], Any]:
    """Make the function of a record that a node stands for."""
    code = Inliner()
    with code.block("def evaluate(item):"):
        code.start_stage(0)
        result = code.holds(root) if is_condition else code.value(root)
        code.line(f"return {result}")
    return code.build()


def function_of_record(operations: Sequence[Any]) -> Callable[[Any], Any]:
    """Make the function that a record stage stands for."""
    code = Inliner()
    with code.block("def apply(item):"):
        code.start_stage(0)
        keeps = code.perform(operations)
        code.line(f"return bool({keeps})" if keeps else "return item")
    return code.build()


def _kinds_of_members(value: Any) -> frozenset[type] | None:
    """Return the types that can be looked up directly, in a list of only texts or only numbers."""
    if isinstance(value, list | tuple):
        for kinds in (frozenset({str}), NUMBERS):
            if set(map(type, value)) <= kinds:
                return kinds
    return None


def is_there(code: Inliner, value: str) -> str:
    """Write the test that a value is not blank."""
    blank = code.constant(is_blank, "is_blank")
    return f"({value}.strip() if type({value}) is str else not {blank}({value}))"


def of_optional(write: Any, name: str) -> Node:
    """Make the node for some code on the value of a field, which is None if that is absent."""
    return Node("code", write, (Node("optional field", name),))
