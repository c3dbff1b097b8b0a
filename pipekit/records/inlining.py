"""Turning calls and expressions into lines of generated code."""

from contextlib import nullcontext
from types import CoroutineType
from typing import Any

from pipekit.codegen import call_text
from pipekit.definition import Bound
from pipekit.nodes import Node
from pipekit.records import operations
from pipekit.records.code import Code
from pipekit.records.copier import has_users_code
from pipekit.records.copies import snapshot
from pipekit.records.operations import NUMBERS
from pipekit.waiting import refuse_coroutine


class Inliner(Code):
    """What a stage's `inline` function writes to."""

    def __init__(self) -> None:
        super().__init__()
        self._number_tests: dict[str, str] = {}
        self.constants |= {"NUMBERS": NUMBERS, "operations": operations}
        self.constants |= {"CoroutineType": CoroutineType, "refuse_coroutine": refuse_coroutine}

    def call(self, bound: Bound, argument: str) -> str:
        """Write the call of a stage's function."""
        return call_text(bound, argument, self.constant)

    def result(self, bound: Bound, argument: str) -> str:
        """Return a variable with the result of a stage's function, which is no coroutine."""
        result = self.assign(self.call(bound, argument))
        return self._not_a_coroutine(result) if has_users_code(bound.stage) else result

    def _not_a_coroutine(self, value: str) -> str:
        self.line(f"if type({value}) is CoroutineType: refuse_coroutine({value})")
        return value

    def evaluate(self, setting: Any) -> str:
        """Return a variable with this item's value of an expression, function or constant."""
        if expression := getattr(setting, "expression", None):
            return self.value(expression.root)
        if callable(setting):
            self.share()
            return self._not_a_coroutine(self.assign(f"{self.constant(setting, 'function')}(item)"))
        return self.copy_of(setting)

    def copy_of(self, value: Any) -> str:
        """Return a variable with a constant. If that is mutable, each item gets its own copy."""
        if snapshot(value) is value:
            return self.constant(value)
        return self.assign(f"{self.constant(snapshot, 'copy')}({self.constant(value)})")

    def holds(self, setting: Any) -> str:
        """Evaluate a condition. An expression that gives text is an error."""
        value, expression = self.evaluate(setting), getattr(setting, "expression", None)
        return self._truth(expression.root, value) if expression else value

    def value(self, node: Node) -> str:
        match node.operation:
            case "constant":
                return self.copy_of(node.value)
            case "row":
                self.share()
                return self.assign("item")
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
        test = self._are_numbers(node.operands, values)
        direct = f" {node.value} ".join(values)
        result = self.assign(f"{direct} if {test} else {self._operation(node, values)}")
        self._number_tests[result] = test
        return result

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
            case "not":
                return f"not {self._truth(node.operands[0], values[0])}"
            case "index":
                return f"operations.index({listed})"
            case "slice":
                return "None if {0} is None else {0}[{1}:{2}:{3}]".format(*values)
        names = {"arithmetic": "calculate", "sign": "signed", "format": "formatted"}
        helper = "function" if node.operation == "aggregate" else names.get(node.operation)
        arguments = ", ".join([self.constant(node, "node"), *values])
        return f"operations.{helper or node.operation}({arguments})"

    def _are_numbers(self, nodes: tuple[Node, ...], values: list[str]) -> str:
        """Return a variable that is true if all are plain numbers. No value is tested twice."""
        tests: dict[str, None] = {}
        for node, value in zip(nodes, values, strict=True):
            if node.operation != "constant" or type(node.value) not in NUMBERS:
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
            return node.operation in ("compare", "not")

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
                self.line(f"{result} = {self._comparison(symbol, first, second, left, right)}")
            left = right
        return result

    def _comparison(self, symbol: str, first: Node, second: Node, left: str, right: str) -> str:
        if symbol in ("is", "is not"):
            return f"{left} {symbol} None"
        nodes = f"{self.constant(first, 'node')}, {self.constant(second, 'node')}"
        careful = f"operations.compare('{symbol}', {nodes}, {left}, {right})"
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
            test = self._are_numbers((first, second), [left, right])
        return f"{left} {symbol} {right} if {test} else {careful}"

    def _stages(self, node: Node) -> str:
        """Built-in stages are skipped for None. The user's own function may have a use for it."""
        result = self.assign(self.value(node.operands[0]))
        guard = f"if {result} is not None: " if node.operation == "stage" else ""
        for stage in node.value:
            self.line(f"{guard}{result} = {self.call(stage, result)}")
        return result if guard else self._not_a_coroutine(result)


def _kinds_of_members(value: Any) -> frozenset[type] | None:
    """Return the types that can be looked up directly, in a list of only texts or only numbers."""
    if isinstance(value, list | tuple):
        for kinds in (frozenset({str}), NUMBERS):
            if set(map(type, value)) <= kinds:
                return kinds
    return None
