"""Telling which arguments of a call in an expression are settings, and which are operands.

A setting is the same for every record, as the 3 of `truncate(title, 3)` is. An operand is computed
from each record, as `title` is.
"""

import ast
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import signature
from typing import Annotated, Any

from pipekit.core.definition import SettingKey, definition_of, is_pipeline
from pipekit.core.errors import PipelineError
from pipekit.core.references import Operand
from pipekit.core.stage import Stage
from pipekit.core.text.reader import Reader
from pipekit.expressions.calls import stage_with_operands


class CallReader:
    """Reads one call. Its first argument is the stage's item, and so is always an operand."""

    def __init__(self, reader: Reader, tree: ast.Call, name: str) -> None:
        self.reader = reader
        self.tree = tree
        self.name = name
        with reader.source.placing(tree):
            self.function = reader.names.find(name)
        self.definition = definition_of(self.function)
        self.operands: list[ast.expr] = []
        self.bare_functions: list[ast.Name] = []
        """The settings that are bare names of functions, which only version 1 of the text allows.

        Version 2 would read each as a field, so they are saved under their full names.
        """

    def read(self) -> tuple[tuple[Stage, ...], list[ast.expr]]:
        """Return the stages that are called, and the operands that they are given."""
        call = self._without_item()
        if is_pipeline(self.function):
            return self.reader.stage(call), self.operands
        args = [self._argument(place, node) for place, node in enumerate(call.args)]
        kwargs = {key: self._argument(key, node) for key, node in self._keywords(call).items()}
        if len(self.operands) == 1:  # only the item comes from the record
            return self.reader.stage(call), self.operands
        with self.reader.source.placing(self.tree):
            alias = self.reader.names.alias(self.name)
            stage = stage_with_operands(self.definition, args, kwargs, alias)
            stage = self.reader.names.allowed(stage, self.name)
        return (stage,), self.operands

    def _without_item(self) -> ast.Call:
        """Take the first argument as an operand, and return the call with the others."""
        args = list(self.tree.args)
        keywords = list(self.tree.keywords)
        if args:
            self.operands.append(args.pop(0))
        else:
            keyword = self._keyword_of_item()
            keywords.remove(keyword)
            self.operands.append(keyword.value)
        return ast.copy_location(ast.Call(self.tree.func, args, keywords), self.tree)

    def _keyword_of_item(self) -> ast.keyword:
        """Return the keyword argument that names the function's first parameter."""
        with suppress(TypeError, ValueError):  # many functions in C have no signature
            names = list(signature(self.definition.func).parameters)
            for keyword in self.tree.keywords:
                if names and keyword.arg == names[0]:
                    return keyword
        message = f"{self.name} cannot be called with these arguments"
        raise self.reader.source.error(self.tree, message)

    def _keywords(self, call: ast.Call) -> dict[str, ast.expr]:
        keywords: dict[str, ast.expr] = {}
        for key, node in self.reader.keywords(call):
            if key in keywords:
                raise self.reader.source.error(node, f"{key} is given twice")
            keywords[key] = node
        return keywords

    def _argument(self, place: SettingKey, node: ast.expr) -> Any:
        """Read an argument as a setting if it can be one, and else as an operand."""
        parameter = self.definition.parameter_for(place)
        if parameter is None:
            return self._operand(node)
        traits = self.definition.traits
        if parameter.name in (*traits.pipelines, *traits.expressions):
            return self.reader.setting(self.definition, place, node)
        # A bare name is a field, unless the parameter takes a type or a function.
        bare_names = []
        if not _takes_functions(parameter.annotation):
            bare_names = list(_bare_names(node))
        if bare_names and self.reader.version > 1:
            return self._operand(node)
        try:
            setting = self.reader.setting(self.definition, place, node)
        except PipelineError:
            return self._operand(node)
        self.bare_functions += bare_names
        return setting

    def _operand(self, node: ast.expr) -> Operand:
        """Add an operand, and return what holds its place among the settings."""
        self.operands.append(node)
        return Operand(len(self.operands) - 1)


def _bare_names(node: ast.expr | None) -> Iterator[ast.Name]:
    """Yield the names that stand by themselves, also within lists and dicts."""
    match node:
        case ast.Name():
            yield node
        case ast.List(elts=members) | ast.Tuple(elts=members) | ast.Dict(values=members):
            for member in members:
                yield from _bare_names(member)


def _takes_functions(annotation: Any) -> bool:
    """Tell whether an annotation is that of a type or a function, or of a collection of those."""
    origin = typing.get_origin(annotation) or annotation
    if origin is type or origin is Callable:
        return True
    members = typing.get_args(annotation)
    if origin is Annotated:
        members = members[:1]  # the rest is metadata
    return any(map(_takes_functions, members))
