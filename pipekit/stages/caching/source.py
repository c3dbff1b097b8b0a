"""Reading a function's source and bytecode: what it says, and which names it reads and changes."""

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
_WRITING_METHODS = frozenset("add append clear discard extend insert remove update".split())
"""The methods that change a container, and return nothing of it."""
_CHANGING_METHODS = _WRITING_METHODS | {"pop", "popitem", "setdefault"}


class Source(NamedTuple):
    """What a function says. In the sets of names, an attribute stands as `.name`."""

    text: str
    """Its syntax tree, which has no layout or comments, or its bytecode if no tree is found."""
    is_found: bool
    """Its file could be read."""
    read_names: frozenset[str] = frozenset()
    """The names whose values it uses. `calls += 1` and `calls.append(x)` alone are no use."""
    changed_names: frozenset[str] = frozenset()
    """The outer variables and the attributes that it assigns to, or changes in place."""
    assigned_names: frozenset[str] = frozenset()
    """The outer variables and the attributes that it assigns to."""


@lru_cache(maxsize=1_024)
def source_of(code: CodeType, filename: str) -> Source:
    """Read the source of some code. It takes the file's name, as equal code may be in several."""
    linecache.checkcache(filename)
    file_text = "".join(linecache.getlines(filename))
    file = _parse(file_text)
    bytecode = _bytecode_text(code)
    node = _node_of(code, file.tree)
    if node is None:
        return Source(bytecode, is_found=bool(file_text), read_names=_all_names(code))

    text = ast.unparse(node)
    on_its_line = [other for other in file.codes if other.co_firstlineno == code.co_firstlineno]
    if bytecode not in map(_bytecode_text, on_its_line):
        text += bytecode  # the file may have been edited since it was imported
    assigned = frozenset(_assigned_names(node))
    return Source(
        text,
        is_found=True,
        read_names=frozenset(_read_names(node)),
        changed_names=assigned.union(_changed_in_place(node)),
        assigned_names=assigned,
    )


# Finding a function in its file


class _File(NamedTuple):
    """A source file as it is now, with the code that each of its functions compiles to."""

    tree: ast.Module
    codes: list[CodeType]


@lru_cache(maxsize=16)
def _parse(text: str) -> _File:
    try:
        with warnings.catch_warnings(action="ignore"):  # importing the file has shown them
            tree = ast.parse(text)
            code = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return _File(ast.Module([], []), [])
    return _File(tree, list(_codes_within(code)))


def _node_of(code: CodeType, tree: ast.Module) -> _Function | None:
    """Find a function in its file. `walk` comes last to the innermost of nested lambdas."""
    found = None
    for node in ast.walk(tree):
        if isinstance(node, _Function) and _is_source_of(code, node):
            found = node
    return found


def _is_source_of(code: CodeType, node: _Function) -> bool:
    if isinstance(node, ast.Lambda):
        is_on_its_line = code.co_name == "<lambda>" and code.co_firstlineno == node.lineno
        return is_on_its_line and _lies_within(code, node.body)
    first_line = min(part.lineno for part in [node, *node.decorator_list])
    return code.co_name == node.name and code.co_firstlineno == first_line


def _lies_within(code: CodeType, body: ast.expr) -> bool:
    """Tell whether all instructions come from one expression, as a line may have two lambdas."""
    start = body.lineno, body.col_offset
    end = body.end_lineno or 0, body.end_col_offset or 0
    places = []
    for line, _, column, end_column in code.co_positions():
        if end_column:  # an instruction that the compiler added has none
            places.append((line or 0, column or 0))
    return bool(places) and all(start <= place <= end for place in places)


# Names in the syntax tree


def _assigned_names(function: _Function) -> Iterator[str]:
    variables = (node for node in ast.walk(function) if isinstance(node, ast.Name))
    stored = {variable.id for variable in variables if isinstance(variable.ctx, ast.Store)}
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


def _read_names(function: _Function) -> Iterator[str]:
    only_changed = set()
    for node in ast.walk(function):  # it comes to a node before its parts
        match node:
            case ast.Subscript(value=whole, ctx=ast.Store() | ast.Del()):
                only_changed.add(_root(whole))
            case ast.Call(func=ast.Attribute(value=whole, attr=name)) if name in _WRITING_METHODS:
                only_changed.add(_root(whole))
            case ast.Name(ctx=ast.Load()) | ast.Attribute(ctx=ast.Load()):
                if node not in only_changed:
                    yield from _name_at_root(node)


def _root(node: ast.expr) -> ast.expr:
    """Return an expression without its subscripts, such as `table` for `table[a][b]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node


def _name_at_root(node: ast.expr) -> Iterator[str]:
    """Yield the name of the variable or attribute that an expression picks from, if it has one."""
    match _root(node):
        case ast.Name(id=name):
            yield name
        case ast.Attribute(attr=name):
            yield f".{name}"


# Names in the bytecode


def _codes_within(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and that of each function and comprehension in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_within(constant)


def _bytecode_text(code: CodeType) -> str:
    constants = [
        _bytecode_text(constant) if isinstance(constant, CodeType) else constant
        for constant in code.co_consts
    ]
    return key_of((code.co_code, code.co_names, code.co_varnames, constants))


def names_in(code: CodeType) -> set[str]:
    """Return the names of the globals and the attributes in some code."""
    names: set[str] = set()
    for inner in _codes_within(code):
        names.update(inner.co_names)
    return names


def _all_names(code: CodeType) -> frozenset[str]:
    """Return all that code with no source may read: each name, as a variable and an attribute."""
    names = names_in(code)
    for inner in _codes_within(code):
        names.update(inner.co_freevars)
    return frozenset(names).union(f".{name}" for name in names)


@lru_cache(maxsize=1_024)
def globals_read_by(code: CodeType) -> list[str]:
    """Return the global names that some code reads."""
    names = set()
    for inner in _codes_within(code):
        for instruction in dis.get_instructions(inner):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.add(instruction.argval)
    return sorted(names)


def imports_of(code: CodeType) -> Iterator[str]:
    """Yield what some code imports, such as `a` and `a.b` for `from a import b`."""
    for inner in _codes_within(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname != "IMPORT_NAME":
                continue
            # The two steps before it load the number of leading dots, and the imported names.
            dots = steps[place - 2].argval
            members = steps[place - 1].argval or ()
            module = "." * dots + step.argval
            yield module
            prefix = f"{module}." if step.argval else module
            for member in members:
                yield prefix + member
