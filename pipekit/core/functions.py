"""Looking into the callables that people bring: partials, compositions and Python's own."""

import dis
import inspect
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
    """Take apart a partial, a curried function or a fastcore `bind`."""
    kind = f"{type(func).__module__}.{type(func).__name__}"
    if kind == "fastcore.basics.bind":
        return Parts(func.func, func.pargs, func.pkwargs)
    if kind not in _PARTIALS:
        return None
    inner = parts_of(func.func) if is_curried(func.func) else None
    if inner is None:
        inner = Parts(func.func, (), {})
    return Parts(inner.func, (*inner.args, *func.args), inner.kwargs | (func.keywords or {}))


def is_curried(func: Any) -> bool:
    return type(func).__name__ == "curry"


def composed_of(func: Any) -> tuple[Any, ...]:
    """Return the functions that toolz's or fastcore's `compose` calls, in their order."""
    if type(func).__name__ == "Compose" and hasattr(func, "first"):
        return func.first, *func.funcs
    if getattr(func, "__qualname__", "") == "compose.<locals>._inner":
        return tuple(inspect.getclosurevars(func).nonlocals.get("funcs", ()))
    return ()


def is_plain_function(func: Any) -> bool:
    """Tell whether a function's code is all there is to know, as no decorator has marked it."""
    return type(func) is FunctionType and not func.__dict__


def is_text_method(func: Any) -> bool:
    """Tell a method such as `str.split`."""
    return getattr(func, "__objclass__", None) is str


def is_pythons_own(func: Any) -> bool:
    """Tell a plain type, a function such as `len`, or a method of text. All of them are pure."""
    if type(func) is BuiltinFunctionType:
        return func in _PURE_FUNCTIONS
    if is_text_method(func):
        return True
    return isinstance(func, type) and func.__module__ in ("builtins", "decimal", "datetime")


def is_async(func: Any) -> bool:
    """Tell an `async def` function or generator, or an object whose `__call__` is one."""
    if is_plain_function(func):
        return bool(func.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR))
    calls = [func]
    if not isinstance(func, type):
        calls.append(type(func).__call__)
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in calls)


def may_give_coroutine(func: Any) -> bool:
    """Tell whether a function's result must be looked at. It takes a call to make a coroutine."""
    if is_plain_function(func):
        opcodes = func.__code__.co_code[::2]
        return not _CALL_OPCODES.isdisjoint(opcodes)
    return not (func is len or isinstance(func, type | MethodDescriptorType))


def signature_of(func: Callable[..., Any]) -> inspect.Signature:
    """Read a signature. A decorator's wrapper that names all its parameters has its own."""
    follows = True
    if type(func) is FunctionType:
        follows = bool(func.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS))
    try:
        return inspect.signature(func, follow_wrapped=follows, eval_str=True)
    except (NameError, AttributeError, SyntaxError):  # an annotation names what is not imported
        return inspect.signature(func, follow_wrapped=follows)
