"""Refusing what cannot be a stage, where a signature does not tell."""

from collections.abc import Mapping
from inspect import isfunction, signature
from typing import Any

from pipekit.core.definition import Env, is_curried, parts_of
from pipekit.core.errors import PipelineError, show
from pipekit.core.labels import name_of


def not_a_stage(value: Any) -> PipelineError:
    hint = ""
    if isinstance(value, str):
        hint = "\nfor names, use Pipeline.from_names or Pipeline.parse"
    elif isinstance(value, set | frozenset):
        hint = "\na set has no order, so put the stages in a list"
    elif isinstance(value, dict):
        hint = (
            "\nfor a config, use Pipeline.from_names; "
            'for data as a source, write stage(lambda: rows, kind="source")'
        )
    return PipelineError(f"{show(value)} is not a stage: it cannot be called{hint}")


def try_method(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Call a method of `str` on empty text, which raises if the settings are wrong."""

    def small(value: Any) -> Any:
        return "text" if isinstance(value, Env) else min(value, 9) if type(value) is int else value

    method("", *map(small, args), **{key: small(value) for key, value in kwargs.items()})


def check_is_ready(func: Any, settings: Mapping[str, Any]) -> None:
    """Check that one more argument completes a partial, and that a transform is made."""
    if isinstance(func, type):
        name = func.__name__
        raise PipelineError(f"{name} is a class of transforms\nmake one of it, as in {name}()")
    if (parts := parts_of(func)) and not _takes_the_item(
        func, *parts[:2], {**parts[2], **settings}
    ):
        raise PipelineError(
            f"{name_of(func)} cannot be called with the item as its last argument\n"
            "give it all its other arguments, and no more"
        )


def _takes_the_item(func: Any, inner: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    if getattr(func, "maxi", -1) >= 0 or (isfunction(inner) and hasattr(inner, "__wrapped__")):
        return True  # a placeholder of `bind` puts it elsewhere, or a decorator may supply more
    if is_curried(func):
        from toolz.functoolz import is_valid_args  # it knows Python's own functions too

        return is_valid_args(inner, (*args, None), kwargs) is not False
    try:
        signature(inner).bind(*args, None, **kwargs)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # it has no signature
    return True
