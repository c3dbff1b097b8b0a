"""Reading an expression: a safe subset of Python over the fields of a record."""

import ast
from collections.abc import Callable, Iterable
from datetime import date
from itertools import takewhile
from types import NoneType
from typing import Any

from pipekit.core.errors import DataError, PipelineError, listing, suggestion
from pipekit.core.expression import AGGREGATES, FIELDS, Expression, Node
from pipekit.core.references import Env
from pipekit.core.stage import Stage
from pipekit.core.text.literals import NOT_CONSTANT, constant, dotted_name
from pipekit.core.text.names import METHODS, Names, saved_name
from pipekit.core.text.source import Source, one_line
from pipekit.expressions.operands import as_code
from pipekit.values import times

FUNCTIONS = {
    **dict.fromkeys(["abs", "floor", "ceil", "len", "int", "float", "str"], range(1, 2)),
    **dict.fromkeys(["min", "max"], range(2, 100)),
    **dict.fromkeys(["round", "round_half_up"], range(1, 3)),
    "is_blank": range(1, 2),
    "coalesce": range(2, 100),
    "start_of": range(2, 3),
}
_KEYWORDS = {"timedelta": times.SPANS, "today": ("zone",), "now": ("zone",)}
_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">",
    ast.GtE: ">=", ast.In: "in", ast.NotIn: "not in", ast.Is: "is", ast.IsNot: "is not",
    ast.USub: "-", ast.UAdd: "+", ast.And: "and", ast.Or: "or",
}  # fmt: skip

_SLIPS = {"or": [("==",), ("!=",)], "and": [("!=",)]}

ReadStages = Callable[[ast.Call], tuple[Stage, ...]]


def _is_text(node: Node) -> bool:
    is_literal = node.operation == "constant" and isinstance(node.value, str)
    return is_literal or node.operation in ("join", "concat")


def _as_record(node: Node) -> Node:
    """Note that `row` can only mean the record here, and no field."""
    return Node("row", source="row") if node.operation == "row" else node


def _is_literal(node: Node) -> bool:
    return node.operation == "constant" and not isinstance(node.value, bool | NoneType | Env)


def _check_alternatives(node: Node, *, is_choice: bool = False) -> None:
    """Refuse `x == 1 or 2`, which Python reads as `(x == 1) or 2`.

    `is_choice` marks the first part of `x != 1 and 2 or 3`, which means what it says.
    """
    slips = _SLIPS[node.value] if node.operation == "logic" and not is_choice else []
    for place, test in enumerate(node.operands, 1):
        others = list(takewhile(_is_literal, node.operands[place:])) if slips else []
        _check_alternatives(test, is_choice=bool(others) and node.value == "or" != test.value)
        while test.operation == "logic":
            test = test.operands[-1]
        if others and test.operation == "compare" and test.value in slips:
            field, *values = *test.operands, *others
            word = "in" if test.value == ("==",) else "not in"
            raise DataError(
                f"{others[0].source} is compared with nothing\n"
                f"write {as_code(field)} {word} [{', '.join(one.source for one in values)}]"
            )


class ExpressionReader:
    """Turns a syntax tree into nodes, and refuses all that is not listed."""

    def __init__(self, source: Source, names: Names, read_stages: ReadStages) -> None:
        self.source, self.names, self.read_stages = source, names, read_stages
        self.renamed: list[tuple[tuple[int, int], str]] = []
        self.depth = 0

    def read(self, tree: ast.expr, *, bare: bool) -> Expression:
        root = self.node(tree)
        try:
            _check_alternatives(root)
        except DataError as error:
            raise self.source.error(tree, str(error)) from None
        start, end = self.source.span(tree)
        text = bytearray(self.source.bytes[start:end])
        for (first, last), name in sorted(self.renamed, reverse=True):
            text[first - start : last - start] = name.encode()
        varies = any(node.operation in (*FIELDS, "row", "aggregate") for node in root.walk())
        bare = bare or (varies and not isinstance(tree, ast.Name | ast.Tuple))
        return Expression(root, one_line(text.decode()), bare)

    def node(self, tree: ast.expr) -> Node:
        self.depth += 1
        self.source.check_depth(tree, self.depth)
        operation, value, operands = self._parts(tree)
        nodes = tuple(map(self.node, operands))
        self.depth -= 1
        is_fixed_text = (
            nodes
            and all(node.operation == "constant" for node in nodes)
            and isinstance(nodes[0].value, str)
        )
        self._check_constants(tree, operation, value, nodes)
        if operation in ("aggregate", "compare") and is_fixed_text:
            cause = f"{nodes[0].source} is text, and no field"
            raise self.source.error(tree, f"{cause}\nfor the field, write row[{nodes[0].source}]")
        fixed = all(n.operation == "constant" and not isinstance(n.value, Env) for n in nodes)
        if operation in ("list", "tuple") and fixed:
            kind = list if operation == "list" else tuple
            operation, value, nodes = "constant", kind(node.value for node in nodes), ()
        if (operation, value) == ("arithmetic", "+") and any(map(_is_text, nodes)):
            operation = "concat"
        if operation in ("index", "get", "own stage"):
            nodes = _as_record(nodes[0]), *nodes[1:]
        elif operation == "compare" and value[-1].endswith("in"):
            nodes = *nodes[:-1], _as_record(nodes[-1])
        text = value if operation == "field" else one_line(self.source.segment(tree)[:200])
        return Node(operation, value, nodes, text)

    def _check_constants(
        self, tree: ast.expr, operation: str, value: Any, nodes: tuple[Node, ...]
    ) -> None:
        """Refuse now a unit, a zone, a format or a share that would be wrong for each record."""
        last = nodes[-1].value if nodes and nodes[-1].operation == "constant" else ...
        try:
            if (operation, value) == ("aggregate", "quantile") and not isinstance(last, Env):
                check_share(last)
            elif operation == "format" and len(nodes) > 1:
                for part in nodes[1].operands or nodes[1:]:
                    times.check_directives(part.value if part.operation == "constant" else "")
            elif last is not ... and not isinstance(last, Env):
                if operation == "clock":
                    times.zone_named(last)
                elif (operation, value) == ("function", "start_of"):
                    times.start_of(date.max, last)
                elif (operation, value) == ("time method", "strftime"):
                    times.check_directives(last, needs_one=True)
        except DataError as error:
            raise self.source.error(tree, str(error)) from None

    def _parts(self, tree: ast.expr) -> tuple[str, Any, Iterable[ast.expr]]:
        if (value := constant(tree, self.source, self.names)) is not NOT_CONSTANT:
            return "constant", value, ()
        match tree:
            case ast.Name(id="row"):
                return "row", "or a field of that name", ()
            case ast.Name():
                return "field", self.source.spelling(tree), ()
            case ast.Subscript(value=ast.Name(id="row"), slice=ast.Constant(value=str(name))):
                return "field", name, ()
            case ast.Subscript(value=whole, slice=ast.Slice(lower=lower, upper=upper, step=step)):
                nothing = ast.copy_location(ast.Constant(None), tree)
                return "slice", None, [whole, lower or nothing, upper or nothing, step or nothing]
            case ast.Subscript(value=whole, slice=index):
                return "index", None, [whole, index]
            case ast.List(elts=items):
                return "list", None, items
            case ast.Tuple(elts=items) | ast.Set(elts=items):
                return "tuple", None, items
            case ast.Dict(keys=keys, values=values) if all(keys):
                pairs = zip(keys, values, strict=True)
                return "dict", None, [part for pair in pairs for part in pair if part]
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return "not", None, [operand]
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return "sign", _OPERATORS[type(sign)], [operand]
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return "arithmetic", _OPERATORS[type(operator)], [left, right]
            case ast.BoolOp(op=connective, values=values):
                return "logic", _OPERATORS[type(connective)], values
            case ast.Compare(left=left, ops=operators, comparators=others):
                self._check_identity(tree)
                self._check_members(tree)
                return "compare", tuple(_OPERATORS[type(op)] for op in operators), [left, *others]
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return "choice", None, [test, body, otherwise]
            case ast.JoinedStr(values=values):
                return "join", None, values
            case ast.FormattedValue(value=inner, conversion=conversion, format_spec=spec):
                return "format", chr(max(conversion, 32)), [inner, spec] if spec else [inner]
            case ast.Call():
                return self._call(tree)
            case ast.Attribute(value=whole, attr=name) if name in times.ATTRIBUTES:
                return "attribute", name, [whole]
            case ast.Attribute(attr=name):
                near = suggestion(name, [*times.ATTRIBUTES, *(f"{one}()" for one in times.METHODS)])
                hint = 'write row["a"]["b"] for a nested field, or row["a.b"] for that name'
                raise self.source.error(
                    tree, f"an expression cannot read the attribute {name}{near}\n{hint}"
                )
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                raise self.source.error(tree, "an expression has no & or |\nwrite `and` or `or`")
        hint = "for more than expressions can do, pass a Python function of the record"
        raise self.source.error(tree, f"this is not allowed in an expression\n{hint}")

    def _check_identity(self, tree: ast.Compare) -> None:
        for operator, other in zip(tree.ops, tree.comparators, strict=True):
            if isinstance(operator, ast.Is | ast.IsNot) and getattr(other, "value", 0) is not None:
                raise self.source.error(other, "`is` compares only with None\nwrite == or !=")

    def _check_members(self, tree: ast.Compare) -> None:
        """Refuse `x in ("a")`, which Python reads as a search within that text."""
        match tree.ops, tree.comparators:
            case [ast.In() | ast.NotIn()], [ast.Constant(value=str()) as text]:
                if self.source.span(text)[1] < self.source.span(tree)[1]:
                    hint = f"write [{self.source.segment(text)}]"
                    raise self.source.error(text, f"brackets around one text make no list\n{hint}")

    def _with_keywords(self, tree: ast.Call, name: str) -> tuple[str, Any, Iterable[ast.expr]]:
        known = _KEYWORDS[name]
        given = dict(zip(known[:1], tree.args, strict=False)) | {
            word.arg: word.value for word in tree.keywords
        }
        if len(given) < len(tree.args) + len(tree.keywords) or not given.keys() <= set(known):
            hint = 'for a month or a year, use start_of(day, "month")' * (name == "timedelta")
            raise self.source.error(tree, f"{name} takes {listing(known)}, by name\n{hint}".strip())
        if name == "timedelta":
            return "span", tuple(given), given.values()
        return "clock", times.Clock(name), given.values()

    def _check_is_known(self, tree: ast.Call, name: str) -> None:
        try:
            self.names.find(name)
        except PipelineError as error:
            near = "nothing named" in str(error) and suggestion(
                name, [*FUNCTIONS, *AGGREGATES, *_KEYWORDS]
            )
            message = str(error).partition("\n")[0] + near if near else str(error)
            raise self.source.error(tree, message) from None

    def _is_plugin(self, name: str) -> bool:
        """Tell a plug-in's `module.name`. It never takes the place of a field's listed method."""
        method = name.rpartition(".")[2]
        if method == "get" or method in METHODS or method in times.METHODS:
            return False
        return name in self.names.plugins

    def _call(self, tree: ast.Call) -> tuple[str, Any, Iterable[ast.expr]]:
        name, count = dotted_name(tree.func) or "", len(tree.args)
        is_stage = self.names.is_own(name) or name.startswith("pipekit.")
        if isinstance(tree.func, ast.Attribute) and not is_stage and not self._is_plugin(name):
            if tree.func.attr == "get" and count in (1, 2) and not tree.keywords:
                match tree.func.value, tree.args:
                    case ast.Name(id="row"), [ast.Constant(value=str(field))]:
                        return "optional field", field, ()
                return "get", None, [tree.func.value, *tree.args]
            if times.METHODS.get(tree.func.attr, (None, -1))[1] == count and not tree.keywords:
                return "time method", tree.func.attr, [tree.func.value, *tree.args]
            if tree.func.attr not in METHODS or tree.keywords:
                near = suggestion(
                    tree.func.attr, [*METHODS, *times.METHODS, *times.ATTRIBUTES, "get"]
                )
                cause = f"{tree.func.attr} is not a listed method with the right arguments"
                raise self.source.error(tree, cause + near)
            return "method", tree.func.attr, [tree.func.value, *tree.args]
        if name in _KEYWORDS and not is_stage:
            return self._with_keywords(tree, name)
        if not is_stage and not tree.keywords:
            if name in AGGREGATES and (
                count == 1 + (name == "quantile") or (name, count) == ("count", 0)
            ):
                return "aggregate", name, tree.args
            if count in FUNCTIONS.get(name, ()):
                return "function", name, tree.args
        if name in ("date", "datetime") and count > 1 and not is_stage:
            raise self.source.error(tree, f'{name} takes one text\nwrite {name}("2024-03-01")')
        if name and not (is_stage or name in FUNCTIONS or name in AGGREGATES):
            self._check_is_known(tree, name)
        if not count or (not is_stage and (name in FUNCTIONS or name in AGGREGATES)):
            raise self.source.error(tree, f"{name or 'this'} cannot be called with these arguments")
        call = ast.copy_location(ast.Call(tree.func, tree.args[1:], tree.keywords), tree)
        stages = self.read_stages(call)
        if any(stage.kind != "map" for stage in stages):
            raise self.source.error(tree, f"{name} is not a map stage, so it has no value")
        saved = saved_name(self.names.find(name), name)
        if saved != name and self.source.segment(tree.func) == name:
            self.renamed.append((self.source.span(tree.func), saved))
        return "own stage" if self.names.is_own(name) else "stage", stages, tree.args[:1]


def check_share(share: Any) -> None:
    if type(share) not in (int, float) or not 0 <= share <= 1:
        raise DataError("a quantile is a number from 0 to 1\nwrite one such as quantile(x, 0.95)")
