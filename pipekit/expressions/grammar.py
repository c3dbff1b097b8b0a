"""Reading an expression, which is a safe subset of Python over the fields of a record.

`ExpressionReader` turns Python's syntax tree into a tree of `Node`s, and its `_parts` lists all the
syntax that is allowed. The `_check` functions refuse slips that Python would accept.
"""

import ast
from collections.abc import Iterable
from datetime import date
from itertools import chain, takewhile
from types import NoneType
from typing import Any, NamedTuple

from pipekit.core.errors import DataError, PipelineError, listing, suggestion
from pipekit.core.expression import AGGREGATES, FIELDS, Expression, Node
from pipekit.core.references import Env
from pipekit.core.text.literals import NOT_CONSTANT, constant, dotted_name
from pipekit.core.text.names import METHODS, full_name, saved_name
from pipekit.core.text.reader import Reader
from pipekit.core.text.source import one_line
from pipekit.expressions.arguments import CallReader
from pipekit.expressions.meaning import months_of, pattern_of
from pipekit.expressions.operands import as_code
from pipekit.values import times

_ONE = range(1, 2)
_TWO = range(2, 3)
_ONE_OR_TWO = range(1, 3)
_SEVERAL = range(2, 100)
FUNCTIONS = {
    "abs": _ONE,
    "floor": _ONE,
    "ceil": _ONE,
    "len": _ONE,
    "int": _ONE,
    "float": _ONE,
    "str": _ONE,
    "min": _SEVERAL,
    "max": _SEVERAL,
    "round": _ONE_OR_TWO,
    "round_half_up": _ONE_OR_TWO,
    "is_blank": _ONE,
    "coalesce": _SEVERAL,
    "start_of": _TWO,
    "add_months": _TWO,
    "matches": _TWO,
}
"""How many arguments each function takes."""
_KEYWORDS = {"timedelta": times.SPANS, "today": ("zone",), "now": ("zone",)}
"""The functions that take keywords. Only the first of each may be given without its name."""
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.USub: "-",
    ast.UAdd: "+",
    ast.And: "and",
    ast.Or: "or",
}

_SLIPS = {"or": [("==",), ("!=",)], "and": [("!=",)]}
"""For each connective, the comparisons after which a bare literal is a mistake."""
_MOST_QUOTED = 200
"""How many characters of its source a node keeps, for messages."""


def is_listed(name: str) -> bool:
    """Tell whether a name is that of a function which expressions have of their own."""
    return name in FUNCTIONS or name in AGGREGATES or name in _KEYWORDS


class _Parts(NamedTuple):
    """What a node will be made of, while its operands are still syntax trees."""

    operation: str
    value: Any = None
    operands: Iterable[ast.expr] = ()


class _Renaming(NamedTuple):
    """The bytes of the source that name a stage, and the name under which that is saved."""

    start: int
    end: int
    name: str


def _is_text(node: Node) -> bool:
    """Tell whether a node is sure to give text: it is a literal, an f-string or a joined text."""
    is_literal = node.operation == "constant" and isinstance(node.value, str)
    return is_literal or node.operation in ("join", "concat")


def _as_record(node: Node) -> Node:
    """Return a node for a place where `row` can only mean the record, and no field of that name."""
    if node.operation == "row":
        return Node("row", source="row")
    return node


def _is_fixed(node: Node) -> bool:
    """Tell whether a node's value is known already. A variable of the environment is read later."""
    return node.operation == "constant" and not isinstance(node.value, Env)


def _is_literal(node: Node) -> bool:
    """Tell whether a node is a fixed value that makes no sense as a condition by itself."""
    return _is_fixed(node) and not isinstance(node.value, bool | NoneType)


def _check_alternatives(node: Node, *, is_choice: bool = False) -> None:
    """Refuse `x == 1 or 2`, which Python reads as `(x == 1) or 2`.

    `is_choice` marks the first part of `x != 1 and 2 or 3`, which means what it says.
    """
    may_slip = node.operation == "logic" and not is_choice
    for place, operand in enumerate(node.operands):
        literals_after = []
        if may_slip:
            literals_after = list(takewhile(_is_literal, node.operands[place + 1 :]))
        if not literals_after:
            _check_alternatives(operand)
            continue
        starts_choice = node.value == "or" and operand.value != "or"
        _check_alternatives(operand, is_choice=starts_choice)
        _check_before_literals(node.value, operand, literals_after)


def _check_before_literals(connective: str, test: Node, literals: list[Node]) -> None:
    """Refuse a test that ends in a comparison which the literals after it were meant to join."""
    while test.operation == "logic":
        test = test.operands[-1]
    if test.operation != "compare" or test.value not in _SLIPS[connective]:
        return
    field, compared = test.operands
    word = "in" if test.value == ("==",) else "not in"
    members = ", ".join(member.source for member in [compared, *literals])
    raise DataError(
        f"{literals[0].source} is compared with nothing\nwrite {as_code(field)} {word} [{members}]"
    )


def _check_constants(node: Node) -> None:
    """Refuse a fixed unit, zone, format, pattern or share that would fail for every record.

    Most cases try the constant in the function that would be given it, which raises a DataError.
    """
    if not node.operands:
        return
    last = node.operands[-1]
    match node.operation, node.value:
        case "aggregate", "quantile" if last.operation != "constant":
            check_share(None)
        case "aggregate", "quantile" if _is_fixed(last):
            check_share(last.value)
        case "format", _ if len(node.operands) > 1:
            parts_of_format = last.operands or [last]
            for part in parts_of_format:
                if part.operation == "constant":
                    times.check_directives(part.value)
        case "clock", _ if _is_fixed(last):
            times.zone_named(last.value)
        case "function", "start_of" if _is_fixed(last):
            times.start_of(date.max, last.value)
        case "function", "matches" if _is_fixed(last):
            pattern_of(last, last.value)
        case "function", "add_months" if _is_fixed(last):
            months_of(last, last.value)
        case "time method", "strftime" if _is_fixed(last):
            times.check_directives(last.value, needs_one=True)


def _check_not_a_quoted_field(node: Node) -> None:
    """Refuse `"price" > 3` and `sum("price")`, in which the quotes make a text of the field."""
    is_matches = node.operation == "function" and node.value == "matches"
    needs_a_field = is_matches or node.operation in ("compare", "aggregate")
    if not needs_a_field or not node.operands:
        return
    first = node.operands[0]
    are_constants = all(operand.operation == "constant" for operand in node.operands)
    if are_constants and isinstance(first.value, str):
        raise DataError(
            f"{first.source} is text, and no field\nfor the field, write row[{first.source}]"
        )


def _check_key_is_a_field(node: Node) -> None:
    """Refuse `max_by(name, "price")`, in which each record would have the same key."""
    if node.operation == "aggregate" and node.value in ("max_by", "min_by"):
        key = node.operands[1]
        if key.operation == "constant":
            raise DataError(f"{key.source} never varies\nname a field, with no quotes")


def _refined(node: Node) -> Node:
    """Return a node as what it turns out to be, now that its operands are known."""
    operands = node.operands
    match node.operation:
        case "list" | "tuple" if all(map(_is_fixed, operands)):
            members = [member.value for member in operands]
            value = members if node.operation == "list" else tuple(members)
            return Node("constant", value, (), node.source)
        case "arithmetic" if node.value == "+" and any(map(_is_text, operands)):
            return Node("concat", node.value, operands, node.source)
        case "own stage":
            operands = tuple(map(_as_record, operands))
        case "index" | "get":
            operands = (_as_record(operands[0]), *operands[1:])
        case "compare" if node.value[-1] in ("in", "not in"):
            operands = (*operands[:-1], _as_record(operands[-1]))
        case _:
            return node
    return Node(node.operation, node.value, operands, node.source)


def _aggregate_takes(name: str, count: int) -> bool:
    """Tell whether an aggregate takes so many arguments."""
    if name in ("quantile", "max_by", "min_by"):
        return count == 2
    if name == "count":
        return count <= 1
    return count == 1


def _why_not_allowed(tree: ast.expr) -> str:
    """Return the message for syntax that an expression cannot have."""
    match tree:
        case ast.Attribute(attr=name):
            methods = [f"{method}()" for method in times.METHODS]
            near = suggestion(name, [*times.ATTRIBUTES, *methods])
            hint = 'write row["a"]["b"] for a nested field, or row["a.b"] for that name'
            return f"an expression cannot read the attribute {name}{near}\n{hint}"
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
            return "an expression has no & or |\nwrite `and` or `or`"
    hint = "for more than expressions can do, pass a Python function of the record"
    return f"this is not allowed in an expression\n{hint}"


class ExpressionReader:
    """Turns a syntax tree into nodes, and refuses all that an expression may not have."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.source = reader.source
        self.names = reader.names
        self.renamings: list[_Renaming] = []
        self.depth = 0

    def read(self, tree: ast.expr, *, bare: bool) -> Expression:
        """Read a whole expression. `bare` says that it needs no `expr("...")` around it."""
        root = self.node(tree)
        try:
            _check_alternatives(root)
        except DataError as error:
            raise self.source.error(tree, str(error)) from None
        varies = any(node.operation in (*FIELDS, "row", "aggregate") for node in root.walk())
        # What reads the record cannot be taken for a plain setting, unless it is a name or a tuple.
        if varies and not isinstance(tree, ast.Name | ast.Tuple):
            bare = True
        return Expression(root, self._saved_text(tree), bare)

    def _saved_text(self, tree: ast.expr) -> str:
        """Return the source of an expression, with each stage under the name that is saved."""
        start, end = self.source.span(tree)
        text = bytearray(self.source.bytes[start:end])
        # The last goes first, so that the places of the others stay true.
        for renaming in sorted(self.renamings, reverse=True):
            place = slice(renaming.start - start, renaming.end - start)
            text[place] = renaming.name.encode()
        return one_line(text.decode())

    def node(self, tree: ast.expr) -> Node:
        """Read and check one part of an expression, with all that it holds."""
        self.depth += 1
        self.source.check_depth(tree, self.depth)
        parts = self._parts(tree)
        operands = tuple(map(self.node, parts.operands))
        self.depth -= 1
        if parts.operation == "field":
            text = parts.value
        else:
            text = one_line(self.source.segment(tree)[:_MOST_QUOTED])
        node = Node(parts.operation, parts.value, operands, text)
        try:
            _check_constants(node)
            _check_not_a_quoted_field(node)
            _check_key_is_a_field(node)
        except DataError as error:
            raise self.source.error(tree, str(error)) from None
        return _refined(node)

    def _parts(self, tree: ast.expr) -> _Parts:
        """Return what a piece of syntax means. Its cases are all that an expression may have."""
        value = constant(tree, self.source, self.names)
        if value is not NOT_CONSTANT:
            return _Parts("constant", value)
        match tree:
            case ast.Name(id="row"):
                return _Parts("row", "or a field of that name")
            case ast.Name():
                return _Parts("field", self.source.spelling(tree))
            case ast.Subscript(value=ast.Name(id="row"), slice=ast.Constant(value=str(name))):
                return _Parts("field", name)
            case ast.Subscript(value=whole, slice=ast.Slice(lower=lower, upper=upper, step=step)):
                nothing = ast.copy_location(ast.Constant(None), tree)
                bounds = [bound or nothing for bound in (lower, upper, step)]
                return _Parts("slice", operands=[whole, *bounds])
            case ast.Subscript(value=whole, slice=index):
                return _Parts("index", operands=[whole, index])
            case ast.List(elts=items):
                return _Parts("list", operands=items)
            case ast.Tuple(elts=items) | ast.Set(elts=items):
                return _Parts("tuple", operands=items)
            case ast.Dict(keys=keys, values=values) if all(keys):  # `**more` has no key
                in_turn = chain.from_iterable(zip(keys, values, strict=True))
                return _Parts("dict", operands=filter(None, in_turn))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _Parts("not", operands=[operand])
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return _Parts("sign", _OPERATORS[type(sign)], [operand])
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return _Parts("arithmetic", _OPERATORS[type(operator)], [left, right])
            case ast.BoolOp(op=connective, values=values):
                return _Parts("logic", _OPERATORS[type(connective)], values)
            case ast.Compare(left=left, ops=operators, comparators=others):
                self._check_identity(tree)
                self._check_members(tree)
                symbols = tuple(_OPERATORS[type(operator)] for operator in operators)
                return _Parts("compare", symbols, [left, *others])
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return _Parts("choice", operands=[test, body, otherwise])
            case ast.JoinedStr(values=values):
                return _Parts("join", operands=values)
            case ast.FormattedValue(value=inner, conversion=conversion, format_spec=spec):
                letter = " " if conversion < 0 else chr(conversion)  # the r of f"{x!r}"
                operands = [inner, spec] if spec else [inner]
                return _Parts("format", letter, operands)
            case ast.Call():
                return self._call(tree)
            case ast.Attribute(value=whole, attr=name) if name in times.ATTRIBUTES:
                return _Parts("attribute", name, [whole])
        raise self.source.error(tree, _why_not_allowed(tree))

    def _check_identity(self, tree: ast.Compare) -> None:
        """Refuse `x is 1`, whose answer would depend on how Python stores the value."""
        for operator, other in zip(tree.ops, tree.comparators, strict=True):
            is_none = isinstance(other, ast.Constant) and other.value is None
            if isinstance(operator, ast.Is | ast.IsNot) and not is_none:
                raise self.source.error(other, "`is` compares only with None\nwrite == or !=")

    def _check_members(self, tree: ast.Compare) -> None:
        """Refuse `x in ("a")`, which Python reads as a search within that text."""
        match tree.ops, tree.comparators:
            case [ast.In() | ast.NotIn()], [ast.Constant(value=str()) as text]:
                _, end_of_text = self.source.span(text)
                _, end_of_test = self.source.span(tree)
                if end_of_text < end_of_test:  # only a bracket can come between them
                    hint = f"write [{self.source.segment(text)}]"
                    raise self.source.error(text, f"brackets around one text make no list\n{hint}")

    def _call(self, tree: ast.Call) -> _Parts:
        """Read the call of a method, of a listed function or of a stage."""
        name = dotted_name(tree.func) or ""
        if self.names.is_own(name) or name.startswith("pipekit."):
            return self._stage_call(tree, name)
        if isinstance(tree.func, ast.Attribute) and not self._is_plugin(name):
            return self._method_call(tree, tree.func)
        if name in _KEYWORDS:
            return self._keyword_call(tree, name)
        if name in FUNCTIONS or name in AGGREGATES:
            return self._function_call(tree, name)
        if name in ("date", "datetime") and len(tree.args) > 1:
            raise self.source.error(tree, f'{name} takes one text\nwrite {name}("2024-03-01")')
        if name:
            self._check_is_known(tree, name)
        return self._stage_call(tree, name)

    def _is_plugin(self, name: str) -> bool:
        """Tell whether a name is a plug-in's `module.name`. A method of a field comes first."""
        method = name.rpartition(".")[2]
        if method == "get" or method in METHODS or method in times.METHODS:
            return False
        return name in self.names.plugins

    def _method_call(self, tree: ast.Call, method: ast.Attribute) -> _Parts:
        """Read `get`, or a method of text or of a time. None of those takes keywords."""
        name = method.attr
        operands = [method.value, *tree.args]
        if not tree.keywords:
            match name, operands:
                case "get", [ast.Name(id="row"), ast.Constant(value=str(field))]:
                    return _Parts("optional field", field)
                case "get", _ if len(tree.args) in (1, 2):
                    return _Parts("get", operands=operands)
            if name in times.METHODS and times.METHODS[name].arguments == len(tree.args):
                return _Parts("time method", name, operands)
            if name in METHODS:
                return _Parts("method", name, operands)
        near = suggestion(name, [*METHODS, *times.METHODS, *times.ATTRIBUTES, "get"])
        cause = f"{name} is not a listed method with the right arguments"
        raise self.source.error(tree, cause + near)

    def _keyword_call(self, tree: ast.Call, name: str) -> _Parts:
        """Read a call of `timedelta`, `today` or `now`."""
        known = _KEYWORDS[name]
        given: dict[str | None, ast.expr] = {}
        if tree.args:
            given[known[0]] = tree.args[0]
        for keyword in tree.keywords:
            given[keyword.arg] = keyword.value
        has_extra = len(given) < len(tree.args) + len(tree.keywords)
        has_unknown = any(key not in known for key in given)
        if has_extra or has_unknown:
            message = f"{name} takes {listing(known)}, by name"
            if name == "timedelta":
                message += '\nfor a month or a year, use add_months or start_of(day, "month")'
            raise self.source.error(tree, message)
        if name == "timedelta":
            return _Parts("span", tuple(given), given.values())
        return _Parts("clock", times.Clock(name), given.values())

    def _function_call(self, tree: ast.Call, name: str) -> _Parts:
        """Read a listed function or aggregate. `min` and `max` are both, by their arguments."""
        if not tree.keywords:
            if name in AGGREGATES and _aggregate_takes(name, len(tree.args)):
                return _Parts("aggregate", name, tree.args)
            if len(tree.args) in FUNCTIONS.get(name, ()):
                return _Parts("function", name, tree.args)
        raise self._wrong_arguments(tree, name)

    def _stage_call(self, tree: ast.Call, name: str) -> _Parts:
        """Read `truncate(name, 3)` as the stage `truncate(3)`, which is applied to `name`."""
        if not name:
            raise self._wrong_arguments(tree, name)
        call = CallReader(self.reader, tree, name)
        stages, operands = call.read()
        if any(stage.kind != "map" for stage in stages):
            raise self.source.error(tree, f"{name} is not a map stage, so it has no value")
        if self.source.segment(tree.func) == name:
            self._rename(tree.func, saved_name(self.names.find(name), name))
        for setting in call.bare_functions:
            self._rename(setting, full_name(self.names.find(setting.id), setting.id))
        operation = "own stage" if self.names.is_users(name) else "stage"
        return _Parts(operation, stages, operands)

    def _rename(self, tree: ast.expr, saved: str) -> None:
        """Have the saved text use another name for a function."""
        start, end = self.source.span(tree)
        self.renamings.append(_Renaming(start, end, saved))

    def _wrong_arguments(self, tree: ast.Call, name: str) -> PipelineError:
        return self.source.error(tree, f"{name or 'this'} cannot be called with these arguments")

    def _check_is_known(self, tree: ast.Call, name: str) -> None:
        """Refuse a name that is no stage. A function that it resembles is the likelier fix."""
        try:
            self.names.find(name)
        except PipelineError as error:
            message = str(error)
            near = suggestion(name, [*FUNCTIONS, *AGGREGATES, *_KEYWORDS])
            if near and "nothing named" in message:
                message = message.partition("\n")[0] + near
            raise self.source.error(tree, message) from None


def check_share(share: Any) -> None:
    """Refuse a quantile that is no number from 0 to 1."""
    if type(share) not in (int, float) or not 0 <= share <= 1:
        raise DataError("a quantile is a number from 0 to 1\nwrite one such as quantile(x, 0.95)")
