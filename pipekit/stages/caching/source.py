"""What a function's source says, whatever its layout and its comments."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from pipekit.stages.caching.keys import key_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_GIVING_NOTHING = frozenset("add append clear discard extend insert remove update".split())
_CHANGING_METHODS = _GIVING_NOTHING | {"pop", "popitem", "setdefault"}


class Source(NamedTuple):
    """A function's syntax tree as text, or its bytecode if there is no such tree."""

    text: str
    is_found: bool
    changed_names: frozenset[str] = frozenset()
    """The outer variables and the attributes, as `.name`, that it assigns to or changes."""
    read_names: frozenset[str] = frozenset()
    """Those whose value it uses. `calls += 1` and `calls.append(x)` alone are no use of it."""
    assigned_names: frozenset[str] = frozenset()
    """Those of the changed ones that it gives another value."""


def codes_within(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and that of each function and comprehension in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_within(constant)


@lru_cache(maxsize=1_024)
def globals_read_by(code: CodeType) -> list[str]:
    """Return the global names that some code reads."""
    steps = (step for inner in codes_within(code) for step in dis.get_instructions(inner))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


@lru_cache(maxsize=1_024)
def source_of(code: CodeType, filename: str) -> Source:
    """Read the source of some code. Equal code may come from several files."""
    linecache.checkcache(filename)
    text = "".join(linecache.getlines(filename))
    loaded = _bytecode(code)
    tree, compiled = _parsed(text)
    node = _node_of(code, tree)
    if node is None:
        names = [name for one in codes_within(code) for name in one.co_names + one.co_freevars]
        read = frozenset(names) | {f".{name}" for name in names}
        return Source(loaded, is_found=bool(text), read_names=read)
    spelled = ast.unparse(node)
    same_line = (one for one in compiled if one.co_firstlineno == code.co_firstlineno)
    if loaded not in map(_bytecode, same_line):
        spelled += loaded  # the file may have been edited since it was imported
    assigned = frozenset(_assigned_names(node))
    changed = assigned.union(_changed_in_place(node))
    return Source(spelled, True, changed, frozenset(_read_names(node)), assigned)


@lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[ast.Module, list[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # importing the file has shown them
            tree = ast.parse(text)
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return tree, list(codes_within(compile(tree, "", "exec", flags, dont_inherit=True)))
    except (SyntaxError, ValueError):
        return ast.Module([], []), []


def _bytecode(code: CodeType) -> str:
    constants = [_bytecode(one) if isinstance(one, CodeType) else one for one in code.co_consts]
    return key_of((code.co_code, code.co_names, code.co_varnames, constants))


def _node_of(code: CodeType, tree: ast.Module) -> _Function | None:
    """Find a function in its file. `walk` comes last to the innermost of nested lambdas."""
    found = None
    for node in ast.walk(tree):
        if isinstance(node, _Function) and _is_source_of(code, node):
            found = node
    return found


def _is_source_of(code: CodeType, node: _Function) -> bool:
    if not isinstance(node, ast.Lambda):
        first_line = min(one.lineno for one in [node, *node.decorator_list])
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    start = node.body.lineno, node.body.col_offset
    end = node.body.end_lineno or 0, node.body.end_col_offset or 0
    places = [(line or 0, left or 0) for line, _, left, right in code.co_positions() if right]
    return bool(places) and all(start <= place <= end for place in places)


def _assigned_names(function: _Function) -> Iterator[str]:
    stored = _stored_names(function)
    for node in ast.walk(function):
        match node:
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                yield from stored & set(names)
            case ast.Attribute(value=ast.Name(id=owner), attr=name, ctx=ast.Store()):
                if owner not in stored:  # an object that it has just made is no state
                    yield f".{name}"


def _changed_in_place(function: _Function) -> Iterator[str]:
    for node in ast.walk(function):
        match node:
            case ast.Subscript(value=whole, ctx=ast.Store() | ast.Del()):
                yield from _name_at_root(whole)
            case ast.Call(func=ast.Attribute(value=whole, attr=name)) if name in _CHANGING_METHODS:
                yield from _name_at_root(whole)


def _stored_names(function: _Function) -> set[str]:
    names = (node for node in ast.walk(function) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _read_names(function: _Function) -> Iterator[str]:
    only_changed = set()
    for node in ast.walk(function):  # it comes to a node before its parts
        match node:
            case ast.Subscript(value=whole, ctx=ast.Store() | ast.Del()):
                only_changed.add(_root(whole))
            case ast.Call(func=ast.Attribute(value=whole, attr=name)) if name in _GIVING_NOTHING:
                only_changed.add(_root(whole))
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
                if node not in only_changed:
                    yield from _name_at_root(node)


def _root(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Subscript):
        node = node.value
    return node


def _name_at_root(node: ast.expr) -> Iterator[str]:
    match _root(node):
        case ast.Name(id=name):
            yield name
        case ast.Attribute(attr=name):
            yield f".{name}"


def imports_of(code: CodeType) -> Iterator[str]:
    """Yield what some code imports, such as `a` and `a.b` for `from a import b`."""
    for inner in codes_within(code):
        steps = [one for one in dis.get_instructions(inner) if one.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, members = steps[place - 2].argval, steps[place - 1].argval
                module = "." * level + step.argval
                yield module
                prefix = f"{module}." if step.argval else module
                yield from (prefix + member for member in members or ())
