"""Reading stages from lists and dicts, as YAML, TOML and JSON give them."""

import typing
from collections import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Annotated, Any

from pipekit.core.catalogue import built_in
from pipekit.core.definition import (
    Definition,
    SettingKey,
    definition_of,
    is_field_dict,
    is_pipeline,
)
from pipekit.core.errors import PipelineError, listing, show
from pipekit.core.expression import Expression
from pipekit.core.functions import is_curried
from pipekit.core.settings import configure, stages_of
from pipekit.core.stage import Stage
from pipekit.core.text.names import ONLY_STAGES, PYTHONS_OWN, Names
from pipekit.core.text.neighbours import check_neighbours, joined
from pipekit.core.text.reader import Reader, parse
from pipekit.core.text.source import MAX_NESTING, MAX_TEXT

_SHAPE = 'a stage is a name, or a dict of one name, such as {"truncate": {"n": 3}}'


class ConfigReader:
    """Reads a config. Where a stage takes a pipeline or an expression, a string is its text."""

    def __init__(self, names: Names) -> None:
        self.names = names

    def stages(self, config: object) -> list[Stage]:
        """Read a whole config, which is a list of entries."""
        if isinstance(config, Mapping | abc.Set | bytes) or not isinstance(config, Iterable):
            kind = "a dict" if isinstance(config, Mapping) else show(type(config).__name__)
            raise PipelineError(f"the stages come in a list, and this is {kind}\n{_SHAPE}")
        stages: list[Stage] = []
        for number, entry in enumerate(_plain_copy(list(config)), 1):
            try:
                more = self._entry(entry)
                check_neighbours(stages, more)
            except PipelineError as error:
                raise PipelineError(f"entry {number}: {error}") from None
            stages += more
        return stages

    def _entry(self, entry: object) -> Sequence[Stage]:
        if isinstance(entry, str):
            return parse(entry, self.names)
        if not isinstance(entry, dict):
            raise PipelineError(f"this is a {type(entry).__name__}, not a stage\n{_SHAPE}")
        if len(entry) != 1 or not all(isinstance(name, str) for name in entry):
            raise PipelineError(f"this dict has the keys {listing(entry)}\n{_SHAPE}")
        [(name, settings)] = entry.items()
        return self._with_settings(name, settings)

    def _with_settings(self, name: str, settings: Any) -> Sequence[Stage]:
        value = self.names.find(name)
        if settings in (None, {}) or name.removeprefix("pipekit.") == "env":
            return parse(name, self.names)
        if is_pipeline(value):
            raise PipelineError(f"{name} is a pipeline, and takes no settings")
        definition = definition_of(value)
        args, kwargs = _arguments(definition, settings)
        if is_curried(value):
            self._refuse_names_of_functions(name, [*args, *kwargs.values()])
            return stages_of(value.bind(*args, **kwargs))
        args = [self._setting(definition, place, one) for place, one in enumerate(args)]
        kwargs = {key: self._setting(definition, key, one) for key, one in kwargs.items()}
        stage = configure(definition, args, kwargs, self.names.alias(name))
        return [self.names.allowed(stage, name)]

    def _refuse_names_of_functions(self, name: str, arguments: list[Any]) -> None:
        """Refuse a text that is also a function's name, as an argument of a curried function.

        Such a function has no annotations that would say which of the two is meant.
        """
        texts = (argument for argument in arguments if isinstance(argument, str))
        for text in texts:
            # A word such as "max" or "set" is far likelier the name of a field.
            is_pythons_own = text in PYTHONS_OWN and text not in ONLY_STAGES
            if self.names.is_own(text) or is_pythons_own or built_in(text):
                raise PipelineError(
                    f"{show(text)} could be text, or the function of that name\n"
                    f"write the entry as text: {name}({text}), or {name}({show(text)})"
                )

    def _setting(self, definition: Definition, place: SettingKey, value: Any) -> Any:
        """Read one setting. What a string means depends on what the parameter takes."""
        parameter = definition.parameter_for(place)
        if parameter is None or value is None:
            return value
        read: Callable[[Any], Any]
        if parameter.name in definition.traits.pipelines:
            read = self._pipeline
        elif parameter.name in definition.traits.expressions:
            read = self._formula
        elif _takes_a_name(parameter.annotation):
            read = self._named
        else:
            return value
        if is_field_dict(parameter) and isinstance(value, dict):
            return {key: read(inner) for key, inner in value.items()}
        return read(value)

    def _pipeline(self, value: object) -> list[Stage]:
        entries = value if isinstance(value, list) else [value]
        return joined(map(self._entry, entries))

    def _named(self, value: object) -> Any:
        if isinstance(value, list):
            return [self._named(member) for member in value]
        if isinstance(value, str):
            return self.names.find_setting(value)
        return value

    def _formula(self, value: object) -> Any:
        """Read an expression. One that names no field is refused, as `2024-10-11` would be 2003."""
        if not isinstance(value, str):
            return value
        reader = Reader.of_setting(value, self.names)
        formula = reader.formula(reader.source.tree())
        if _may_be_meant_as_text(formula):
            raise PipelineError(
                f"{show(value)} is read as an expression, and names no field\n"
                f"for text, put quotes within the string: {show(repr(value))}"
            )
        return formula


def _may_be_meant_as_text(formula: object) -> bool:
    """Tell whether an expression consists only of constants, as a date without quotes does."""
    if isinstance(formula, Expression):
        operations = {node.operation for node in formula.root.walk()}
        return operations <= {"constant", "arithmetic", "sign", "tuple"}
    return type(formula) in (int, float, bool, tuple, type(None))


def _arguments(definition: Definition, settings: Any) -> tuple[list[Any], dict[str, Any]]:
    """Split what follows a stage's name: a dict is its keywords, and a list its other settings."""
    only_pipeline = _only_pipeline(definition)
    if isinstance(settings, dict):
        _check_keys(settings)
        if only_pipeline is None or only_pipeline.name in settings:
            return [], settings
    elif isinstance(settings, list) and only_pipeline is None:
        return settings, {}
    return [settings], {}


def _only_pipeline(definition: Definition) -> Parameter | None:
    """Return the parameter of a stage that takes one pipeline and nothing else, as `each` does."""
    parameters = list(definition.settings.parameters.values())
    if len(parameters) != 1 or not definition.traits.pipelines:
        return None
    if parameters[0].kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        return None
    return parameters[0]


def _check_keys(settings: dict[Any, Any]) -> None:
    for key in settings:
        if not isinstance(key, str):
            hint = "put it in quotes: YAML reads on, off, yes and no as True and False"
            raise PipelineError(f"the name of a setting is text, not {show(key)}\n{hint}")


def _takes_a_name(annotation: Any) -> bool:
    """Tell whether a setting takes functions or classes, and no text."""
    origin = typing.get_origin(annotation)
    if (origin or annotation) in (type, abc.Callable):
        return True
    options = typing.get_args(annotation)
    if origin is Annotated:
        options = options[:1]
    return str not in options and any(map(_takes_a_name, options))


def _plain_copy(config: Any) -> Any:
    """Copy a config into plain lists and dicts, within limits on its size and depth.

    The limits are needed because YAML aliases can make a huge config of a small file.
    """
    count = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if count > MAX_TEXT or depth > MAX_NESTING:
            limits = f"{MAX_TEXT:,} values, or is nested more than {MAX_NESTING} deep"
            raise PipelineError(f"the config has more than {limits}")
        if isinstance(value, Mapping):
            return {key: copy(inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return [copy(inner, depth + 1) for inner in value]
        return value

    return copy(config, 0)
