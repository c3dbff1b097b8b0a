"""Checking that a function can be called with its settings, and saying how it is written."""

from collections.abc import Callable, Mapping
from inspect import Signature, isfunction, signature
from typing import Any

from pipekit.core.definition import Definition
from pipekit.core.errors import PipelineError, show, suggestion
from pipekit.core.functions import Parts, is_curried, parts_of
from pipekit.core.labels import label, name_of
from pipekit.core.references import Env
from pipekit.core.stage import Stage


def usage(definition: Definition, name: str) -> str:
    """Return how a stage is written, such as `truncate(n)`."""
    parameters = definition.settings.parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    written = f"{name}{Signature(bare)}"
    for parameter in parameters:
        if isinstance(parameter.default, type):
            written = written.replace(repr(parameter.default), parameter.default.__name__)
    return written.replace("'", '"')


def check_signature(
    definition: Definition, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> None:
    """Raise `TypeError` if the function cannot be called with these settings."""
    named: dict[str, None] = {}
    for key in kwargs:
        parameter = definition.parameter_for(key)
        if parameter is None:
            raise TypeError(_no_such_keyword(definition, name, args, kwargs, key))
        # Python lets a field share the name of a positional-only parameter, and `bind` does not.
        if parameter is definition.settings.parameters.get(key):
            named[key] = None
    if _is_decorated(definition.func):
        definition.settings.bind_partial(*args, **named)
    else:
        definition.settings.bind(*args, **named)


def _is_decorated(func: object) -> bool:
    """Tell whether a function is a decorator's wrapper, which may supply some arguments itself."""
    return isfunction(func) and hasattr(func, "__wrapped__")


def _no_such_keyword(
    definition: Definition, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any], key: str
) -> str:
    """Return the message for a keyword that names no setting, or a positional-only one."""
    parameters = definition.settings.parameters
    if key not in parameters:
        by_name = [one for one in parameters if definition.parameter_for(one) is not None]
        return f"there is no setting {show(key)}{suggestion(key, by_name)}"
    cause = f"{key} is given by position, without its name"
    parameter = parameters[key]
    value = kwargs[key]
    is_next = definition.parameter_for(len(args)) is parameter
    others = {other: setting for other, setting in kwargs.items() if other != key}
    is_only_mistake = all(definition.parameter_for(other) is not None for other in others)
    can_show_value = value is not None and key not in definition.traits.pipelines
    if not (is_next and is_only_mistake and can_show_value):
        return cause  # the caller adds the signature
    values = [value]
    if parameter.kind is parameter.VAR_POSITIONAL and isinstance(value, list | tuple):
        values = list(value)
    corrected = Stage(definition, (*args, *values), tuple(others.items()), name)
    return f"{cause}\nwrite {label(corrected)}"


def try_text_method(
    method: Callable[..., object], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> None:
    """Call a method of `str` on empty text, which raises if the settings are wrong."""
    keywords = {key: _stand_in(value) for key, value in kwargs.items()}
    method("", *map(_stand_in, args), **keywords)


def _stand_in(setting: object) -> object:
    """Return a value of the setting's type that is cheap to try, as `zfill(10**9)` is not."""
    if isinstance(setting, Env):
        return "text"
    if type(setting) is int:
        return min(setting, 9)
    return setting


def check_is_ready(func: object, settings: Mapping[str, Any]) -> None:
    """Refuse a partial that the item does not complete, and a transform that is still a class."""
    if isinstance(func, type) and type(func).__module__.startswith("fasttransform."):
        name = func.__name__
        raise PipelineError(f"{name} is a class of transforms\nmake one of it, as in {name}()")
    parts = parts_of(func)
    if parts and not _takes_the_item(func, parts, settings):
        raise PipelineError(
            f"{name_of(func)} cannot be called with the item as its last argument\n"
            "give it all its other arguments, and no more"
        )


def _takes_the_item(func: object, parts: Parts, settings: Mapping[str, Any]) -> bool:
    """Tell whether a partial can be called with the item as its one further argument."""
    has_placeholder = getattr(func, "maxi", -1) >= 0  # as in fastcore's `bind(f, arg0, 1)`
    if has_placeholder or _is_decorated(parts.func):
        return True
    args = (*parts.args, None)
    kwargs = {**parts.kwargs, **settings}
    if is_curried(func):
        from toolz.functoolz import is_valid_args  # it is slow to import

        # toolz knows the signatures of Python's own functions too.
        return is_valid_args(parts.func, args, kwargs) is not False
    try:
        signature(parts.func).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # it has no signature
        return True
    return True
