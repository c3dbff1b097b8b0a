"""Reading stages from lists and dicts, as YAML, TOML and JSON give them."""

import typing
from collections import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from toolz import identity

from pipekit.core.catalogue import built_in
from pipekit.core.definition import (
    Composable,
    Declaration,
    Definition,
    definition_of,
    is_field_dict,
)
from pipekit.core.errors import PipelineError, listing, show
from pipekit.core.expression import Expression
from pipekit.core.functions import is_curried
from pipekit.core.settings import configure, stages_of
from pipekit.core.stage import Stage
from pipekit.core.text import formulas
from pipekit.core.text.names import PYTHONS_OWN, Names
from pipekit.core.text.source import MAX_NESTING, MAX_TEXT

_SHAPE = 'a stage is a name, or a dict of one name, such as {"truncate": {"n": 3}}'


def _plain(config: Any) -> Any:
    """Copy a config into plain lists and dicts. A YAML alias can make a small file a huge one."""
    count = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal count
        if (count := count + 1) > MAX_TEXT or depth > MAX_NESTING:
            limits = f"{MAX_TEXT:,} values, or is nested more than {MAX_NESTING} deep"
            raise PipelineError(f"the config has more than {limits}")
        if isinstance(value, Mapping):
            return {key: copy(inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return [copy(inner, depth + 1) for inner in value]
        return value

    return copy(config, 0)


def _takes_a_name(annotation: Any) -> bool:
    """Tell whether a setting takes functions or classes, and no text."""
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if (origin or annotation) in (type, abc.Callable):
        return True
    options = options[:1] if origin is Annotated else options
    return str not in options and any(map(_takes_a_name, options))


@dataclass
class ConfigReader:
    """Where a stage takes a pipeline or an expression, a string is read as the text form."""

    names: Names
    parse: Callable[[str, Names], Sequence[Stage]]
    reader_class: Any

    def whole(self, config: Any) -> list[Stage]:
        if isinstance(config, Mapping | abc.Set | bytes) or not isinstance(config, Iterable):
            kind = "a dict" if isinstance(config, Mapping) else show(type(config).__name__)
            raise PipelineError(f"the stages come in a list, and this is {kind}\n{_SHAPE}")
        stages: list[Stage] = []
        for number, entry in enumerate(_plain(list(config)), 1):
            try:
                stages += self.entry(entry)
            except PipelineError as error:
                raise PipelineError(f"entry {number}: {error}") from None
        return stages

    def entry(self, entry: Any) -> Sequence[Stage]:
        if isinstance(entry, str):
            return self.parse(entry, self.names)
        if not isinstance(entry, dict):
            raise PipelineError(f"this is a {type(entry).__name__}, not a stage\n{_SHAPE}")
        if len(entry) != 1 or not all(isinstance(name, str) for name in entry):
            raise PipelineError(f"this dict has the keys {listing(entry)}\n{_SHAPE}")
        [(name, given)] = entry.items()
        value = self.names.find(name)
        is_pipeline = isinstance(value, Composable) and not isinstance(value, Declaration)
        if given in (None, {}) or name.removeprefix("pipekit.") == "env":
            return self.parse(name, self.names)
        if is_pipeline:
            raise PipelineError(f"{name} is a pipeline, and takes no settings")
        definition = definition_of(value)
        args, kwargs = _arguments(definition, given)
        if is_curried(value):
            for one in [*args, *kwargs.values()]:
                if isinstance(one, str) and (
                    self.names.is_own(one) or one in PYTHONS_OWN or built_in(one)
                ):
                    raise PipelineError(
                        f"{show(one)} could be text, or the function of that name\n"
                        f"write the entry as text: {name}({one}), or {name}({show(one)})"
                    )
            return stages_of(value.bind(*args, **kwargs))
        args = [self.setting(definition, place, one) for place, one in enumerate(args)]
        kwargs = {key: self.setting(definition, key, one) for key, one in kwargs.items()}
        return [configure(definition, args, kwargs, self.names.alias(name))]

    def setting(self, definition: Definition, place: int | str, value: Any) -> Any:
        parameter = definition.parameter_for(place)
        if parameter is None or value is None:
            return value
        read: Callable[[Any], Any] = self.named if _takes_a_name(parameter.annotation) else identity
        if parameter.name in definition.traits.pipelines:
            read = self.pipeline
        elif parameter.name in definition.traits.expressions:
            read = self.formula
        if is_field_dict(parameter) and isinstance(value, dict):
            return {key: read(inner) for key, inner in value.items()}
        return read(value)

    def pipeline(self, value: Any) -> list[Stage]:
        entries = value if isinstance(value, list) else [value]
        return [stage for entry in entries for stage in self.entry(entry)]

    def named(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.named, value))
        return self.names.find(value) if isinstance(value, str) else value

    def formula(self, value: Any) -> Any:
        """Read an expression. One that names no field is refused, as `2024-10-11` would be 2003."""
        if not isinstance(value, str):
            return value
        formula = formulas.formula(*formulas.reader_of(value, self.names, self.reader_class))
        if isinstance(formula, Expression):
            kinds = {node.operation for node in formula.root.walk()}
            is_mistake = kinds <= {"constant", "arithmetic", "sign", "tuple"}
        else:
            is_mistake = type(formula) in (int, float, bool, tuple, type(None))
        if is_mistake:
            raise PipelineError(
                f"{show(value)} is read as an expression, and names no field\n"
                f"for text, put quotes within the string: {show(repr(value))}"
            )
        return formula


def _arguments(definition: Definition, given: Any) -> tuple[list[Any], dict[str, Any]]:
    """Split what follows a stage's name: a dict is its keywords, and a list its other settings."""
    parameters = list(definition.settings.parameters.values())
    is_variadic = any(one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD) for one in parameters)
    takes_one_pipeline = len(parameters) == 1 and definition.traits.pipelines and not is_variadic
    if isinstance(given, dict):
        if others := [key for key in given if not isinstance(key, str)]:
            hint = "put it in quotes: YAML reads on, off, yes and no as True and False"
            raise PipelineError(f"the name of a setting is text, not {show(others[0])}\n{hint}")
        is_entry = takes_one_pipeline and parameters[0].name not in given
        return ([given], {}) if is_entry else ([], given)
    return given if isinstance(given, list) and not takes_one_pipeline else [given], {}
