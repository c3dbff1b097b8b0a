"""The reader, which turns text into stages. Nothing in the text is ever evaluated or imported."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from inspect import Parameter
from typing import Any

from pipekit.core import bridges
from pipekit.core.catalogue import BUILT_IN_NAMES, is_built_in
from pipekit.core.definition import (
    Composable,
    Declaration,
    Definition,
    SettingKey,
    definition_of,
    is_field_dict,
    is_pipeline,
)
from pipekit.core.errors import PipelineError, too_new
from pipekit.core.expression import Expression
from pipekit.core.functions import is_curried
from pipekit.core.pipeline import Pipeline
from pipekit.core.references import Env
from pipekit.core.settings import configure, stages_of
from pipekit.core.stage import Stage, leaves
from pipekit.core.text.literals import NOT_CONSTANT, constant, dotted_name, read_template
from pipekit.core.text.mistakes import missing_bars, wrong_setting
from pipekit.core.text.names import VERSION, Names, Use
from pipekit.core.text.neighbours import check_neighbours
from pipekit.core.text.source import (
    Source,
    checked,
    error_at,
    one_line,
    split_at_gaps,
    split_stages,
)

_VERSION = re.compile(r"\s*#\s*pipekit (\d{1,9})\s*$", re.MULTILINE)


def parse(text: str, names: Names) -> tuple[Stage, ...]:
    """Read the stages in a text."""
    text = checked(text)
    if _is_bare_built_in(text, names):  # a plain name needs no parsing, which is slow
        with suppress(PipelineError):  # the parser below says where in the text the error is
            declared: Composable = names.find(text)
            return declared.stages
    header = _VERSION.match(text)
    version = int(header[1]) if header else VERSION
    if not 1 <= version <= VERSION:
        raise PipelineError(too_new("this pipeline", str(version)))
    if version == 1:
        names = names.in_version_1()
    stages: list[Stage] = []
    for source in list(split_stages(text)):
        more = _stages_in(source, names, version)
        try:
            _check_neighbours(stages, more, version)
        except PipelineError as error:
            raise error_at(text, source.start, str(error)) from None
        stages += more
    return tuple(stages)


def _check_neighbours(before: Sequence[Stage], after: Sequence[Stage], version: int) -> None:
    if version > 1:  # a file of version 1 must open even if it would fail this check
        check_neighbours(before, after)


def _is_bare_built_in(text: str, names: Names) -> bool:
    return text in BUILT_IN_NAMES and text != "env" and not names.is_own(text)


def _stages_in(source: Source, names: Names, version: int) -> tuple[Stage, ...]:
    try:
        return Reader(source, names, version).stages(source.tree())
    except PipelineError:
        if pieces := stages_without_bars(source, names):
            message = missing_bars([piece.text for piece in pieces])
            raise error_at(source.whole, pieces[1].start, message) from None
        raise


def stages_without_bars(source: Source, names: Names) -> list[Source]:
    """Split a text that is several valid stages with no `|` between. Otherwise return []."""
    pieces = split_at_gaps(source)
    if len(pieces) < 2:
        return []
    try:
        for piece in pieces:
            Reader(piece, names).stages(piece.tree())
    except PipelineError:
        return []
    return pieces


class Reader:
    """Turns the syntax tree of a stage into stages and settings."""

    def __init__(self, source: Source, names: Names, version: int = VERSION) -> None:
        self.source = source
        self.names = names
        self.version = version

    @classmethod
    def of_setting(cls, text: str, names: Names, version: int = VERSION) -> "Reader":
        """Make the reader of a text that is one setting."""
        text = one_line(checked(text))
        return cls(Source(text, 0, len(text)), names, version)

    # Stages

    def stages(self, node: ast.expr) -> tuple[Stage, ...]:
        """Read `a | b` or `[a, b]`. It does not recurse, as there may be thousands of stages."""
        found: list[Stage] = []
        waiting = [node]
        while waiting:
            match waiting.pop():
                case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                    waiting += [right, left]
                case ast.List(elts=items):
                    waiting += reversed(items)
                case single:
                    more = self.stage(single)
                    if found:
                        with self.source.placing(single):
                            _check_neighbours(found, more, self.version)
                    found += more
        return tuple(found)

    def stage(self, node: ast.expr) -> tuple[Stage, ...]:
        """Read `name` or `name(settings)`. The name of a pipeline gives all its stages."""
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        name = dotted_name(call.func)
        if name is None:
            raise self.source.error(node, "this is not a stage\nwrite name or name(settings)")
        if self._is_partial(node):
            function = self._partial(call)
            with self.source.placing(node):
                return stages_of(function)
        value = self._find(name, node)
        if name.removeprefix("pipekit.") == "env" and not self.names.is_own(name):
            raise self.source.error(node, 'env is a setting, not a stage\nwrite env("NAME") in one')
        if is_pipeline(value):
            if call.args or call.keywords:
                raise self.source.error(node, f"{name} is a pipeline, and takes no settings")
            return stages_of(value)
        definition = definition_of(value)
        args = [self.setting(definition, place, arg) for place, arg in enumerate(call.args)]
        kwargs = self._keyword_settings(definition, call)
        with self.source.placing(node):
            stage = configure(definition, args, kwargs, self.names.alias(name))
            return (self.names.allowed(stage, name),)

    def _find(self, name: str, node: ast.expr) -> Any:
        with self.source.placing(node):
            return self.names.find(name)

    # Settings

    def _keyword_settings(self, definition: Definition, call: ast.Call) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for key, node in self.keywords(call):
            if key in settings:
                raise self.source.error(node, f"{key} is given twice")
            settings[key] = self.setting(definition, key, node)
        return settings

    def keywords(self, call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
        """Yield the name and the node of each keyword, with those in a `**{...}`."""
        for keyword in call.keywords:
            if keyword.arg is not None:
                yield self.source.spelling(keyword), keyword.value
                continue
            entries = None
            if isinstance(keyword.value, ast.Dict):
                entries = self._entries(keyword.value)
            if entries is None or not all(isinstance(key, str) for key in entries):
                raise self.source.error(keyword, "** takes a dict with text keys")
            yield from entries.items()

    def setting(self, definition: Definition, place: SettingKey, node: ast.expr) -> Any:
        """Read the setting at a position, or under a keyword."""
        parameter = definition.parameter_for(place)
        if parameter is None:
            # `configure` says what is wrong, and may show a constant in its right place.
            return self._literal(node) if self._is_plain_data(node) else None
        read: Callable[[ast.expr], Any] = self._literal
        if parameter.name in definition.traits.pipelines and not _is_no_pipeline(parameter, node):
            read = self.stages
        elif parameter.name in definition.traits.expressions:
            read = self.formula
        if is_field_dict(parameter) and isinstance(node, ast.Dict):
            return {key: read(value) for key, value in self._entries(node).items()}
        return read(node)

    # Expressions

    def formula(self, node: ast.expr) -> Any:
        """Read a setting that takes an expression. It may also be a constant or a function."""
        match node:
            case ast.Call(func=ast.Name(id="expr"), args=[ast.Constant(value=str(text))]):
                with self.source.placing(node):
                    return Reader.of_setting(text, self.names, self.version).expression()
        if isinstance(node, ast.Call) and self._wraps_fields(node):
            return Pipeline(self.stage(node))
        if self._is_plain_data(node) or self._is_function(node):
            return self._literal(node)
        return bridges.read_expression(self._for_expression(), node, bare=True)

    def expression(self) -> Expression:
        """Read the whole source as an expression."""
        return bridges.read_expression(self._for_expression(), self.source.tree(), bare=False)

    def _for_expression(self) -> "Reader":
        return Reader(self.source, self.names.in_expression(self.version), self.version)

    def _wraps_fields(self, call: ast.Call) -> bool:
        """Tell whether a call wraps a stage that acts as an expression.

        An example is `cached(of_fields(f, "a"))`.
        """
        first = call.args[0] if call.args else None
        while isinstance(first, ast.BinOp) and isinstance(first.op, ast.BitOr):
            first = first.left
        if not isinstance(first, ast.Call):
            return False
        outer = self.names.declared(dotted_name(call.func) or "")
        if not (outer and wraps_a_pipeline(outer)):
            return False
        inner = self.names.declared(dotted_name(first.func) or "")
        if inner and inner.traits.as_expression:
            return True
        return self._wraps_fields(first)

    def _is_function(self, node: ast.expr) -> bool:
        """Tell whether a node is a function. A built-in's bare name is not: it is a field."""
        if isinstance(node, ast.Call):
            called = dotted_name(node.func) or ""
            return called in ("partial", "bind") and not self.names.is_own(called)
        name = dotted_name(node) or ""
        return self.names.is_own(name) or name.startswith(("pipekit.", "str."))

    # Literals

    def _literal(self, node: ast.expr) -> Any:
        """Read a constant, a container, an f-string, a partial or a name."""
        value = constant(node, self.source, self.names)
        if value is not NOT_CONSTANT:
            return value
        match node:
            case ast.List(elts=items):
                return [self._literal(item) for item in items]
            case ast.Tuple(elts=items):
                return tuple(self._literal(item) for item in items)
            case ast.Set(elts=items) if all(map(self._is_constant, items)):
                return {self._literal(item) for item in items}
            case ast.Call(func=ast.Name(id="set"), args=[], keywords=[]):
                return set()
            case ast.Dict():
                return {key: self._literal(inner) for key, inner in self._entries(node).items()}
            case ast.JoinedStr():
                return read_template(node, self._literal, self.source)
            case ast.Call() if self._is_partial(node):
                return self._partial(node)
        return self._named(node)

    def _named(self, node: ast.expr) -> Any:
        name = dotted_name(node)
        cause = "this setting must be a literal or a name"
        if name is not None:
            try:
                return self.names.find_setting(name)
            except PipelineError as error:
                cause = str(error)
        raise self.source.error(node, wrong_setting(self.source, node, name, cause))

    def _entries(self, node: ast.Dict) -> dict[Any, ast.expr]:
        """Return the keys of a dict, each with the node of its value."""
        entries: dict[Any, ast.expr] = {}
        for key_node, value in zip(node.keys, node.values, strict=True):
            key = constant(key_node, self.source, self.names) if key_node else NOT_CONSTANT
            is_nan = key != key
            if key is NOT_CONSTANT or is_nan or key in entries:
                raise self.source.error(key_node or value, "a key is a constant, and stands once")
            entries[key] = value
        return entries

    def _is_constant(self, node: ast.expr) -> bool:
        return constant(node, self.source, self.names) is not NOT_CONSTANT

    def _is_plain_data(self, node: ast.expr | None) -> bool:
        """Tell whether a node is a constant, or a container that holds only constants."""
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            return all(map(self._is_plain_data, node.elts))
        if isinstance(node, ast.Dict):
            return all(map(self._is_plain_data, [*node.keys, *node.values]))
        return node is not None and self._is_constant(node)

    # Partials

    def _is_partial(self, node: ast.expr) -> bool:
        """Tell whether a node is `partial(f, ...)`, `bind(f, ...)` or a curried function's call."""
        if not isinstance(node, ast.Call):
            return False
        name = dotted_name(node.func) or ""
        if self.names.is_own(name):
            return is_curried(self._find(name, node))
        return name.removeprefix("pipekit.") in ("partial", "bind")

    def _partial(self, call: ast.Call) -> Any:
        """Read `partial(f, ...)`, `bind(f, ...)` or `curried(...)`. It never calls the function."""
        name = dotted_name(call.func) or ""
        if self.names.is_own(name):
            args, kwargs = self._fixed_arguments(name, call, call.args)
            return self.names.find(name).bind(*args, **kwargs)
        function = None
        nodes = call.args
        if nodes and dotted_name(nodes[0]):
            function = _undeclared(self._literal(nodes[0]))
            nodes = nodes[1:]
        args, kwargs = self._fixed_arguments(name, call, nodes)
        if not callable(function) or isinstance(function, Composable):
            hint = "a stage takes its settings itself, as in truncate(3)"
            raise self.source.error(call, f"{name} starts with a plain function\n{hint}")
        if name.endswith("bind"):
            from fastcore.basics import bind  # it is slow to import

            return bind(function, *args, **kwargs)
        return partial(function, *args, **kwargs)

    def _fixed_arguments(
        self, name: str, call: ast.Call, nodes: list[ast.expr]
    ) -> tuple[list[Any], dict[str, Any]]:
        args = [self._fixed_argument(name, node) for node in nodes]
        keywords = list(self.keywords(call))
        kwargs = {key: self._fixed_argument(name, node) for key, node in keywords}
        if len(kwargs) < len(keywords):
            raise self.source.error(call, "a keyword is given twice")
        if any(isinstance(value, Env) for value in leaves([args, kwargs])):
            raise self.source.error(call, f"{name} takes no env\ndeclare the function with @stage")
        return args, kwargs

    def _fixed_argument(self, name: str, node: ast.expr) -> Any:
        is_bind = name.endswith("bind") and not self.names.is_own(name)
        if is_bind and dotted_name(node) == "arg0":
            from fastcore.basics import arg0  # it is slow to import

            return arg0
        may_be_a_stage = isinstance(node, ast.BinOp | ast.Call)
        if not may_be_a_stage or self._is_constant(node) or self._is_partial(node):
            value = self._literal(node)
            if not any(map(_takes_settings, leaves(value))):
                return value
        hint = "to apply stages to the members of a list, write each(...)"
        raise self.source.error(node, f"{name} takes literals and plain functions\n{hint}")


def wraps_a_pipeline(definition: Definition) -> bool:
    """Tell whether a stage's first setting is a pipeline."""
    first = definition.parameter_for(0)
    return first is not None and first.name in definition.traits.pipelines


def _is_no_pipeline(parameter: Parameter, node: ast.expr) -> bool:
    """Tell whether a setting that may take a pipeline is given `None` or a dict instead."""
    if isinstance(node, ast.Constant):
        return node.value is None
    return isinstance(node, ast.Dict) and parameter.default == ()


def _undeclared(function: Any) -> Any:
    """Return the plain function of a user's own stage."""
    if isinstance(function, Declaration) and not is_built_in(function):
        return function.definition.func
    return function


def _takes_settings(value: Any) -> bool:
    """Tell whether a value is a stage that gives a pipeline when it is called."""
    if not (isinstance(value, Declaration) and value.makes_pipelines):
        return False
    return bool(value.definition.settings.parameters)


def expr(text: str, *, use: Use = None, trusted: bool = False) -> Expression:
    """Make an expression over a record's fields, for `where`, `derive` or `aggregate`.

    >>> from pipekit.stages import derive
    >>> derive(total=expr("qty * price"))({"qty": 2, "price": 4})
    {'qty': 2, 'price': 4, 'total': 8}
    """
    return Reader.of_setting(text, Names(use, trusted=trusted)).expression()
