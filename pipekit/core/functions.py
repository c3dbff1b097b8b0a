"""Inspecting the callables that users bring: partials, compositions and Python's built-ins."""

import dis
import inspect
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any, NamedTuple

_CALL_OPCODES = frozenset(code for name, code in dis.opmap.items() if name.startswith("CALL"))
_PARTIALS = "functools.partial", "toolz.functoolz.curry", "cytoolz.functoolz.curry"
_PURE_FUNCTIONS = len, sorted, sum, min, max, abs, round


class Parts(NamedTuple):
    """A function, and the arguments that were fixed for it."""

    func: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def parts_of(func: Any) -> Parts | None:
    """Take apart a partial, a curried function or a fastcore `bind`. Return None for all else."""
    kind = f"{type(func).__module__}.{type(func).__name__}"
    if kind == "fastcore.basics.bind":
        return Parts(func.func, func.pargs, func.pkwargs)
    if kind not in _PARTIALS:
        return None
    inner = None
    if is_curried(func.func):
        inner = parts_of(func.func)
    if inner is None:
        inner = Parts(func.func, (), {})
    args = (*inner.args, *func.args)
    kwargs = inner.kwargs | (func.keywords or {})
    return Parts(inner.func, args, kwargs)


def is_curried(func: Any) -> bool:
    """Tell whether a function is one of toolz's curried functions."""
    return type(func).__name__ == "curry"


def composed_of(func: Any) -> tuple[Any, ...]:
    """Return the functions that toolz's or fastcore's `compose` calls, in their order."""
    if type(func).__name__ == "Compose" and hasattr(func, "first"):
        return func.first, *func.funcs
    if getattr(func, "__qualname__", "") == "compose.<locals>._inner":
        return tuple(inspect.getclosurevars(func).nonlocals.get("funcs", ()))
    return ()


def is_plain_function(func: Any) -> bool:
    """Tell whether this is a `def` or a lambda on which no decorator has set attributes."""
    return type(func) is FunctionType and not func.__dict__


def is_text_method(func: Any) -> bool:
    """Tell whether a function is a method of `str`, such as `str.split`."""
    return getattr(func, "__objclass__", None) is str


def is_pythons_own(func: Any) -> bool:
    """Tell whether this is a built-in that is known to be pure: `int`, `len` or `str.split`."""
    if type(func) is BuiltinFunctionType:
        return func in _PURE_FUNCTIONS
    if is_text_method(func):
        return True
    return isinstance(func, type) and func.__module__ in ("builtins", "decimal", "datetime")


def is_async(func: Any) -> bool:
    """Tell whether this, or its `__call__`, is an `async def` function or generator."""
    if is_plain_function(func):
        return bool(func.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))
    calls = [func]
    if not isinstance(func, type):
        calls.append(type(func).__call__)
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in calls)


def may_give_coroutine(func: Any) -> bool:
    """Tell whether a function may return a coroutine. One that calls nothing cannot make one."""
    if is_plain_function(func):
        opcodes = func.__code__.co_code[::2]  # each instruction is an opcode and its argument
        return not _CALL_OPCODES.isdisjoint(opcodes)
    return not (func is len or isinstance(func, type | MethodDescriptorType))


def loaded_attribute(module: str, name: str) -> Any:
    """Return an attribute of a module that is imported already, or None. It imports nothing."""
    return getattr(sys.modules.get(module), name, None)


def signature_of(func: Callable[..., Any]) -> inspect.Signature:
    """Return a function's signature, with its annotations evaluated where that is possible.

    A decorator's wrapper that takes `*args` or `**kwargs` has the signature of what it wraps. One
    that names all its parameters has its own.
    """
    takes_any_arguments = True
    if type(func) is FunctionType:
        takes_any_arguments = bool(
            func.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        )
    try:
        return inspect.signature(func, follow_wrapped=takes_any_arguments, eval_str=True)
    except (NameError, AttributeError, SyntaxError):  # an annotation names what is not imported
        return inspect.signature(func, follow_wrapped=takes_any_arguments)
