"""Parameters: settings whose values come when a run starts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

from pipekit.core import bridges
from pipekit.core.annotations import coerced
from pipekit.core.errors import DataError, PipelineError, listing, show, suggestion
from pipekit.core.expression import Expression, Node
from pipekit.core.labels import Label, label, quote
from pipekit.core.quoting import check_place, quoted_for, without_places
from pipekit.core.references import PARAM_MARK, Unfilled
from pipekit.core.scalars import Untyped
from pipekit.core.settings import configure
from pipekit.core.stage import Stage, contents, leaves, rebuild, rewritten
from pipekit.core.traits import Role

_FORMATTED: list[tuple["Param", str]] = []
"""Each parameter that Python has put in an f-string. The text holds its place in this list."""


@dataclass(frozen=True, repr=False)
class Param(Unfilled):
    default: Any = ...

    def __repr__(self) -> str:
        settings = [self.name] if self.default is ... else [self.name, self.default]
        return Label().call("param", settings, ())

    def __str__(self) -> str:
        return format(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def __format__(self, spec: str) -> str:
        if (repr(self), spec) not in (known := [(repr(one), form) for one, form in _FORMATTED]):
            _FORMATTED.append((self, spec))
            known.append((repr(self), spec))
        return f"{PARAM_MARK}{known.index((repr(self), spec))}\0"

    @property
    def params(self) -> list["Param"]:
        return [self]


@dataclass(frozen=True, repr=False, eq=True)
class Template(Param):
    """An f-string. Its `parts` are texts, and parameters with their formats."""

    parts: tuple[str | tuple[Param, str], ...] = ()
    __hash__ = Param.__hash__

    @staticmethod
    def of(parts: Sequence[Any]) -> "Template":
        return Template("", ..., tuple(filter(None, parts)))

    def __repr__(self) -> str:
        return "f" + quote("".join(map(_part_text, self.parts)))

    @property
    def params(self) -> list[Param]:
        return [part[0] for part in self.parts if not isinstance(part, str)]


def _part_text(part: Any) -> str:
    if isinstance(part, str):
        return part.replace("{", "{{").replace("}", "}}")
    text = repr(part[0])
    if re.search(r"['\\{}#]", text):
        raise PipelineError(
            f"{text} cannot stand in an f-string\ngive it a plainer name or default"
        )
    return "{" + text.replace('"', "'") + f":{part[1]}" * bool(part[1]) + "}"


def param(name: str, default: Any = ...) -> Any:
    """Stand for a value that `params=` or `--set` gives when a run starts. It is no secret.

    >>> from pipekit.stages import take
    >>> take(param("n", 1)).run("a b c".split(), params={"n": "2"}).items
    ['a', 'b']
    """
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
        raise PipelineError(f'{show(name)} is no name for a parameter\nwrite one such as "month"')
    return Param(name, default)


def unmarked(value: Any) -> Any:
    """Turn an f-string that Python has filled with parameters into a template."""
    if not (type(value) is str and PARAM_MARK in value):
        return value
    parts = re.split(f"{PARAM_MARK}([0-9]+)\0", value)
    try:
        return Template.of([_FORMATTED[int(one)] if n % 2 else one for n, one in enumerate(parts)])
    except IndexError:
        return value


def _read(text: str, kind: type) -> Any:
    if not isinstance(value := bridges.text_readers()[kind](text), kind):
        raise DataError(f"{show(text)} is no {kind.__name__}")
    return value


def _value(one: Param, values: Mapping[str, Any]) -> Any:
    """Return a parameter's value, in the type of its default."""
    value, kind = values.get(one.name, one.default), type(one.default)
    if isinstance(value, str) and "\0" in value:
        raise PipelineError(f"the parameter {one.name} holds a NUL character")
    if isinstance(value, str) and kind in bridges.text_readers():
        try:
            return _read(value, kind)
        except DataError as error:
            cause = str(error).partition("\n")[0]
            hint = f"write it like its default, {show(one.default)}"
            raise PipelineError(f"the parameter {one.name}: {cause}\n{hint}") from None
    return str(value) if kind is str and type(value) in (int, float, date) else value


def _as_annotated(value: Any, annotation: Any) -> Any:
    """Return a value in the first type that a setting takes. If none, `configure` says why."""
    options = [value, str(value)] if type(value) in (int, float, date) else [value]
    for kind in bridges.text_readers() if isinstance(value, str) else ():
        with suppress(DataError):
            options.append(_read(value, kind))
    for option in options:
        with suppress(TypeError, ValueError):
            coerced("", option, annotation)
            if type(option) is not str or getattr(annotation, "__name__", "") not in (
                "date",
                "datetime",
            ):
                return option
    return value


def _filled(template: Template, values: Mapping[str, Any], stage: Stage, place: Any) -> str:
    text = ""
    for part in template.parts:
        if isinstance(part, str):
            text += part
            continue
        value = _value(part[0], values)
        try:
            text += quoted_for(stage, place, text, format("" if value is None else value, part[1]))
        except (ValueError, TypeError) as error:
            raise PipelineError(f"the parameter {part[0].name} is {show(value)}: {error}") from None
    return text


def _in_stage(values: Mapping[str, Any], stage: Stage) -> Stage:
    def setting(place: Any, given: Any) -> Any:
        if not any(isinstance(one, Param) for one in leaves(given)):
            return given
        check_place(stage, place)
        if type(given) is Param and (parameter := stage.definition.parameter_for(place)):
            return _as_annotated(_value(given, values), parameter.annotation)
        return rebuild(given, partial(inner, place))

    def inner(place: Any, one: Any) -> Any:
        if isinstance(one, Template):
            return _filled(one, values, stage, place)
        if not isinstance(one, Param):
            return one
        value = _value(one, values)
        is_bound_in_sql = Role.SQL_PARAMS in stage.definition.roles_of(place)
        if isinstance(value, str) and Role.TEMPLATE in stage.definition.roles_of(place):
            return without_places(value)
        if one.default is ... and type(value) is str and is_bound_in_sql:
            value = Untyped(value)
            value.name = one.name
        return value

    if not any(isinstance(one, Param) for one in stage.referenced()):
        return stage
    args = [setting(*pair) for pair in enumerate(stage.args)]
    kwargs = {name: setting(name, given) for name, given in stage.kwargs}
    return configure(stage.definition, args, kwargs, stage.alias)


def _in_expression(values: Mapping[str, Any], expression: Expression) -> Expression:
    source = expression.source

    def change(node: Node) -> Node:
        nonlocal source
        if isinstance(node.value, Param):
            value = _value(node.value, values)
            source = (
                source.replace(node.source, Label().value(value))
                if "param" in node.source
                else source
            )
            return replace(node, value=value)
        last = (
            node.operands[-1]
            if node.operation == "compare" and node.value[-1].endswith("in")
            else node
        )
        if isinstance(last.value, Param) and last.value.default is ...:  # text would be searched
            as_list = replace(last, value=Param(last.value.name, []))
            node = replace(node, operands=(*node.operands[:-1], as_list))
        operands = tuple(map(change, node.operands))
        if node.operation in ("list", "tuple") and all(
            one.operation == "constant" for one in operands
        ):
            kind = list if node.operation == "list" else tuple
            return Node("constant", kind(one.value for one in operands), (), node.source)
        return replace(node, operands=operands)

    root = change(expression.root)
    return replace(expression, root=root, source=source)


def params_in(stages: Sequence[Stage]) -> Iterator[tuple[Stage, Param]]:
    for stage in stages:
        yield from (
            (stage, one)
            for found in contents(stage)
            if isinstance(found, Param)
            for one in found.params
        )


def with_params(stages: Sequence[Stage], values: Mapping[str, Any]) -> tuple[Stage, ...]:
    """Write out the value of each parameter. A missing or an unknown one is an error."""
    found = list(params_in(stages))
    names = dict.fromkeys(one.name for _, one in found)
    for name in values:
        if name not in names:
            hint = (
                f"\nthe parameters are {listing(names)}" if names else '\nuse it as param("name")'
            )
            raise PipelineError(
                f"the pipeline has no parameter {show(name)}{suggestion(str(name), names) or hint}"
            )
    for stage, one in found:
        if one.default is ... and one.name not in values:
            raise PipelineError(
                f"{label(stage)} needs the parameter {one.name}\n"
                f"give it with --set {one.name}=VALUE, or with params= in Python or a job"
            )
    return rewritten(stages, partial(_in_stage, values), partial(_in_expression, values))
