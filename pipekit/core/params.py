"""Parameters: settings whose values come when a run starts.

`param("month")` makes a `Param`. Python formats an f-string at once, so there a `Param` leaves a
mark in the text, and `unmarked` turns that text into a `Template`. `with_params` then replaces both
kinds with their values.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any, NamedTuple

from pipekit.core import bridges
from pipekit.core.annotations import coerced
from pipekit.core.definition import SettingKey
from pipekit.core.errors import DataError, PipelineError, listing, show, suggestion
from pipekit.core.expression import Expression, Node
from pipekit.core.labels import Label, label, quote
from pipekit.core.quoting import check_place, quoted_for, without_places
from pipekit.core.references import PARAM_MARK, Unfilled
from pipekit.core.scalars import Untyped
from pipekit.core.settings import configure
from pipekit.core.stage import Stage, contents, leaves, rebuild, rewritten
from pipekit.core.traits import Role

Values = Mapping[str, Any]
"""The value of each parameter, by its name."""

_STANDS_FOR_TEXT = int, float, date
"""A value of these types may be given where text is wanted, and is converted with `str`."""


def param(name: str, default: Any = ...) -> Any:
    """Stand for a value that `params=` or `--set` gives when a run starts. It is no secret.

    >>> from pipekit.stages import take
    >>> take(param("n", 1)).run("a b c".split(), params={"n": "2"}).items
    ['a', 'b']
    """
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
        raise PipelineError(
            f'{show(name)} is no name for a parameter\nwrite parameter such as "month"'
        )
    return Param(name, default)


@dataclass(frozen=True, repr=False)
class Param(Unfilled):
    """A parameter. Its `default` is `...` if it has none."""

    default: Any = ...

    def __repr__(self) -> str:
        settings = [self.name] if self.default is ... else [self.name, self.default]
        return Label().call("param", settings, ())

    def __str__(self) -> str:
        return format(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def __format__(self, spec: str) -> str:
        """Leave a mark in an f-string, which `unmarked` turns back into the parameter."""
        # They are compared as text, as `==` would take a default of 1 for parameter of 1.0 or True.
        known = [(repr(marked.param), marked.spec) for marked in _MARKED]
        wanted = (repr(self), spec)
        if wanted in known:
            number = known.index(wanted)
        else:
            number = len(known)
            _MARKED.append(Placeholder(self, spec))
        return f"{PARAM_MARK}{number}\0"

    @property
    def params(self) -> list["Param"]:
        """The parameters that it consists of."""
        return [self]


class Placeholder(NamedTuple):
    """A parameter in an f-string, with the format that follows its colon."""

    param: Param
    spec: str


@dataclass(frozen=True, repr=False, eq=True)
class Template(Param):
    """An f-string with parameters."""

    parts: tuple[str | Placeholder, ...] = ()
    __hash__ = Param.__hash__

    @staticmethod
    def of(parts: Iterable[str | Placeholder]) -> "Template":
        """Make a template of these parts, without the empty ones."""
        return Template("", ..., tuple(filter(None, parts)))

    def __repr__(self) -> str:
        return "f" + quote("".join(map(_part_text, self.parts)))

    @property
    def params(self) -> list[Param]:
        return [part.param for part in self.parts if isinstance(part, Placeholder)]


def _part_text(part: str | Placeholder) -> str:
    if isinstance(part, str):
        return part.replace("{", "{{").replace("}", "}}")
    text = repr(part.param)
    if re.search(r"['\\{}#]", text):
        raise PipelineError(
            f"{text} cannot stand in an f-string\ngive it a plainer name or default"
        )
    text = text.replace('"', "'")
    if part.spec:
        text += f":{part.spec}"
    return "{" + text + "}"


_MARKED: list[Placeholder] = []
"""Each parameter that Python has put in an f-string. Its mark holds its place in this list."""


def unmarked(text: str) -> Template | str:
    """Turn an f-string that Python has filled with parameters into a template."""
    pieces = re.split(f"{PARAM_MARK}([0-9]+)\0", text)
    parts: list[str | Placeholder] = [pieces[0]]
    for number, following in zip(pieces[1::2], pieces[2::2], strict=True):
        if int(number) >= len(_MARKED):
            return text
        parts += [_MARKED[int(number)], following]
    return Template.of(parts)


# Filling them in


def params_in(stages: Sequence[Stage]) -> Iterator[tuple[Stage, Param]]:
    """Yield each parameter, however deep, with the outermost stage that holds it."""
    for stage in stages:
        for found in contents(stage):
            if isinstance(found, Param):
                for parameter in found.params:
                    yield stage, parameter


def with_params(stages: Sequence[Stage], values: Values) -> tuple[Stage, ...]:
    """Return the stages with all parameters filled in. A missing or unknown one is an error."""
    found = list(params_in(stages))
    names = dict.fromkeys(parameter.name for _, parameter in found)
    _refuse_unknown(values, list(names))
    for stage, parameter in found:
        if parameter.default is ... and parameter.name not in values:
            raise PipelineError(
                f"{label(stage)} needs the parameter {parameter.name}\n"
                f"give it with --set {parameter.name}=VALUE, with params= of a run or a job, "
                f"or with .with_params({parameter.name}=...)"
            )
    return _Filling(values, keeps_others=False).applied_to(stages)


def with_some_params(stages: Sequence[Stage], values: Values) -> tuple[Stage, ...]:
    """Return the stages with the given parameters filled in, and the others left open."""
    _refuse_unknown(values, list(defaults_of(stages)))
    return _Filling(values, keeps_others=True).applied_to(stages)


def defaults_of(stages: Sequence[Stage]) -> dict[str, Any]:
    """Return each parameter's default, or `...` if some stage needs a value for it."""
    defaults: dict[str, Any] = {}
    for _, parameter in params_in(stages):
        if parameter.name not in defaults or parameter.default is ...:
            defaults[parameter.name] = parameter.default
    return defaults


class _Filling(NamedTuple):
    """The values to fill in. Other parameters stay open if `keeps_others`, or take defaults."""

    values: Values
    keeps_others: bool

    def applied_to(self, stages: Sequence[Stage]) -> tuple[Stage, ...]:
        return rewritten(stages, partial(_filled_stage, self), partial(_filled_expression, self))

    def keeps(self, value: Any) -> bool:
        """Tell whether a value is a parameter or a template that stays open."""
        if not (self.keeps_others and isinstance(value, Param)):
            return False
        return any(parameter.name not in self.values for parameter in value.params)


def _refuse_unknown(given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name in known:
            continue
        if known:
            hint = suggestion(str(name), known) or f"\nthe parameters are {listing(known)}"
        else:
            hint = '\nuse it as param("name")'
        raise PipelineError(f"the pipeline has no parameter {show(name)}{hint}")


def _filled_stage(filling: _Filling, stage: Stage) -> Stage:
    if not any(isinstance(value, Param) for value in stage.referenced()):
        return stage
    args = [_filled_setting(filling, stage, place, value) for place, value in enumerate(stage.args)]
    kwargs = {name: _filled_setting(filling, stage, name, value) for name, value in stage.kwargs}
    filled = configure(stage.definition, args, kwargs, stage.alias)
    filled.memory = stage.memory
    return filled


def _filled_setting(filling: _Filling, stage: Stage, place: SettingKey, setting: Any) -> Any:
    if not any(isinstance(leaf, Param) for leaf in leaves(setting)):
        return setting
    check_place(stage, place)
    parameter = stage.definition.parameter_for(place)
    if type(setting) is Param and parameter and not filling.keeps(setting):
        return _as_annotated(_value_of(setting, filling.values), parameter.annotation)
    return rebuild(setting, partial(_filled_leaf, filling, stage, place))


def _filled_leaf(filling: _Filling, stage: Stage, place: SettingKey, leaf: Any) -> Any:
    """Fill in a template, or a parameter that stands within a list or a dict."""
    if isinstance(leaf, Template):
        if filling.keeps(leaf):
            return Template.of(_with_default(part, filling.values) for part in leaf.parts)
        return _filled_template(filling, stage, place, leaf)
    if not isinstance(leaf, Param) or filling.keeps(leaf):
        return leaf
    value = _value_of(leaf, filling.values)
    roles = stage.definition.roles_of(place)
    if Role.TEMPLATE in roles and isinstance(value, str):
        return without_places(value)
    if Role.SQL_PARAMS in roles and leaf.default is ... and type(value) is str:
        value = Untyped(value)
        value.name = leaf.name
    return value


def _with_default(part: str | Placeholder, values: Values) -> str | Placeholder:
    """Store a given value as its parameter's default, in a template that stays open.

    It cannot be filled in yet, because its quoting depends on the rest of the text.
    """
    if isinstance(part, str) or part.param.name not in values:
        return part
    return part._replace(param=Param(part.param.name, _value_of(part.param, values)))


def _filled_template(filling: _Filling, stage: Stage, place: SettingKey, template: Template) -> str:
    text = ""
    for part in template.parts:
        if isinstance(part, str):
            text += part
            continue
        value = _value_of(part.param, filling.values)
        try:
            formatted = format("" if value is None else value, part.spec)
            text += quoted_for(stage, place, text, formatted)
        except (ValueError, TypeError) as error:
            name = part.param.name
            raise PipelineError(f"the parameter {name} is {show(value)}: {error}") from None
    return text


def _filled_expression(filling: _Filling, expression: Expression) -> Expression:
    source = expression.source

    def filled(node: Node) -> Node:
        nonlocal source
        if filling.keeps(node.value):
            return node
        if isinstance(node.value, Param):
            value = _value_of(node.value, filling.values)
            if "param" in node.source:
                source = source.replace(node.source, Label().value(value))
            return replace(node, value=value)
        operands = node.operands
        if operands and not filling.keeps(operands[-1].value):
            operands = _with_list_after_in(node)
        operands = tuple(map(filled, operands))
        return _folded(replace(node, operands=operands))

    root = filled(expression.root)
    return replace(expression, root=root, source=source)


def _with_list_after_in(node: Node) -> tuple[Node, ...]:
    """Return a node's operands, with the parameter of `x in param("p")` marked as a list.

    Otherwise its value would be text, and `in` would search for a substring.
    """
    if node.operation != "compare" or not node.value[-1].endswith("in"):
        return node.operands
    *others, last = node.operands
    if isinstance(last.value, Param) and last.value.default is ...:
        last = replace(last, value=Param(last.value.name, []))
    return (*others, last)


def _folded(node: Node) -> Node:
    """Turn a list or a tuple of constants into parameter constant."""
    if node.operation not in ("list", "tuple"):
        return node
    if any(operand.operation != "constant" for operand in node.operands):
        return node
    kind = list if node.operation == "list" else tuple
    return Node("constant", kind(operand.value for operand in node.operands), (), node.source)


# The types of their values


def _value_of(parameter: Param, values: Values) -> Any:
    """Return a parameter's value, in the type of its default."""
    name = parameter.name
    value = values.get(name, parameter.default)
    kind = type(parameter.default)
    if kind is str and type(value) in _STANDS_FOR_TEXT:
        return str(value)
    if not isinstance(value, str):
        return value
    if "\0" in value:
        raise PipelineError(f"the parameter {name} holds a NUL character")
    if kind not in bridges.text_readers():
        return value
    try:
        return _read_as(kind, value)
    except DataError as error:
        cause = str(error).partition("\n")[0]
        hint = f"write it like its default, {show(parameter.default)}"
        raise PipelineError(f"the parameter {name}: {cause}\n{hint}") from None


def _as_annotated(value: Any, annotation: Any) -> Any:
    """Return the first reading of a value that fits an annotation.

    If none fits, it returns the value itself, and `configure` then reports the error.
    """
    wants_date = getattr(annotation, "__name__", "") in ("date", "datetime")
    for reading in _readings_of(value):
        if wants_date and type(reading) is str:
            continue
        with suppress(TypeError, ValueError):
            coerced("", reading, annotation)
            return reading
    return value


def _readings_of(value: Any) -> list[Any]:
    """Return a value, followed by its conversions: text as a number, say, or a number as text."""
    readings = [value]
    if type(value) in _STANDS_FOR_TEXT:
        readings.append(str(value))
    elif isinstance(value, str):
        for kind in bridges.text_readers():
            with suppress(DataError):
                readings.append(_read_as(kind, value))
    return readings


def _read_as(kind: type, text: str) -> Any:
    value = bridges.text_readers()[kind](text)
    if not isinstance(value, kind):
        raise DataError(f"{show(text)} is no {kind.__name__}")
    return value
