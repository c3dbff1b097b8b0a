"""Reading text as stages. Nothing in it is ever evaluated or imported."""

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pipekit.core.catalogue import BUILT_IN_NAMES
from pipekit.core.definition import (
    Composable,
    Declaration,
    Definition,
    Path,
    definition_of,
    is_field_dict,
)
from pipekit.core.errors import PipelineError, too_new
from pipekit.core.functions import is_curried
from pipekit.core.locations import check_local
from pipekit.core.settings import configure, stages_of
from pipekit.core.stage import Stage
from pipekit.core.text.literals import NOT_CONSTANT, constant, dotted_name
from pipekit.core.text.names import Names, Scope
from pipekit.core.text.source import Source, checked, error_at, split_at_gaps, split_stages

_VERSION = re.compile(r"\s*#\s*pipekit (\d{1,9})\s*$", re.MULTILINE)


def parse_all(entries: Any, scope: Scope) -> list[Stage]:
    names = Names(**scope)
    if isinstance(entries, str):
        return list(_parse_in_place_of_list(entries, names))
    if type(entries) in (list, tuple) and all(isinstance(text, str) for text in entries):
        return [one for text in entries for one in parse(text, names)]
    from pipekit.core.text.config import ConfigReader

    return ConfigReader(names, parse, Reader).whole(entries)


def _parse_in_place_of_list(text: str, names: Names) -> tuple[Stage, ...]:
    try:
        return parse(text, names)
    except PipelineError:
        text = checked(text)
        if pieces := _run_together(Source(text, 0, len(text)), names):
            from pipekit.core.text.mistakes import not_a_list

            raise PipelineError(not_a_list([piece.text for piece in pieces])) from None
        raise


def parse_file(path: Path, scope: Scope) -> list[Stage]:
    check_local(path)
    try:
        with open(path, encoding="utf-8-sig") as file:
            return parse_all([file.read(2_000_000)], scope)
    except UnicodeDecodeError:
        raise PipelineError(f"{path} is not UTF-8 text\nsave it as UTF-8") from None
    except PipelineError as error:
        raise PipelineError(f"{path}: {error}") from None


def parse(text: str, names: Names) -> tuple[Stage, ...]:
    text = checked(text)
    if text.isidentifier() and text in BUILT_IN_NAMES and text != "env" and text not in names.own:
        with suppress(PipelineError):  # the long way says where in the text the error is
            return names.find(text).stages  # type: ignore[no-any-return]
    version = _VERSION.match(text)
    if version and version[1] != "1":
        raise PipelineError(too_new("this pipeline", version[1]))
    sources = list(split_stages(text))
    return tuple(stage for source in sources for stage in _stages_in(source, names))


def _stages_in(source: Source, names: Names) -> tuple[Stage, ...]:
    try:
        return Reader(source, names).stages(source.tree())
    except PipelineError:
        if pieces := _run_together(source, names):
            from pipekit.core.text.mistakes import missing_bars

            message = missing_bars([piece.text for piece in pieces])
            raise error_at(source.whole, pieces[1].start, message) from None
        raise


def _run_together(source: Source, names: Names) -> list[Source]:
    """Return the pieces of a text that is several good stages with no `|` between, or else none."""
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

    def __init__(self, source: Source, names: Names) -> None:
        self.source, self.names = source, names

    def placed(self, node: ast.expr, action: Callable[..., Any], *arguments: Any) -> Any:
        """Do something, and give its error the node's place."""
        try:
            return action(*arguments)
        except PipelineError as error:
            raise self.source.error(node, str(error)) from None

    def stages(self, node: ast.expr) -> tuple[Stage, ...]:
        found: list[Stage] = []
        waiting = [node]
        while waiting:
            match node := waiting.pop():
                case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                    waiting += [right, left]
                case ast.List(elts=items):
                    waiting += reversed(items)
                case _:
                    found += self.stage(node)
        return tuple(found)

    def stage(self, node: ast.expr) -> tuple[Stage, ...]:
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        name = dotted_name(call.func)
        if name is None:
            raise self.source.error(node, "this is not a stage\nwrite name or name(settings)")
        if self.is_partial(node):
            return self.placed(node, stages_of, self.literal(node))  # type: ignore[no-any-return]
        value = self.placed(node, self.names.find, name)
        if name.removeprefix("pipekit.") == "env" and not self.names.is_own(name):
            raise self.source.error(node, 'env is a setting, not a stage\nwrite env("NAME") in one')
        if isinstance(value, Composable) and not isinstance(value, Declaration):
            if call.args or call.keywords:
                raise self.source.error(node, f"{name} is a pipeline, and takes no settings")
            return value.stages
        definition = definition_of(value)
        args = [self.setting(definition, place, arg) for place, arg in enumerate(call.args)]
        kwargs: dict[str, Any] = {}
        for key, setting in (pair for word in call.keywords for pair in self.keywords(word)):
            if key in kwargs:
                raise self.source.error(setting, f"{key} is given twice")
            kwargs[key] = self.setting(definition, key, setting)
        return (self.placed(node, configure, definition, args, kwargs, self.names.alias(name)),)

    def is_partial(self, node: ast.expr) -> bool:
        """Tell `partial(f, ...)`, `bind(f, ...)`, or a curried function with some arguments."""
        name = (dotted_name(node.func) if isinstance(node, ast.Call) else None) or ""
        if self.names.is_own(name):
            return is_curried(self.placed(node, self.names.find, name))
        return name.removeprefix("pipekit.") in ("partial", "bind")

    def keywords(self, word: ast.keyword) -> list[tuple[str, ast.expr]]:
        if word.arg is not None:
            return [(self.source.spelling(word), word.value)]
        pairs = (
            self.entries(word.value) if isinstance(word.value, ast.Dict) else [(None, word.value)]
        )
        if not all(isinstance(key, str) for key, _ in pairs):
            raise self.source.error(word, "** takes a dict with text keys")
        return pairs  # type: ignore[return-value]

    def entries(self, node: ast.Dict) -> list[tuple[Any, ast.expr]]:
        entries: dict[Any, ast.expr] = {}
        for key_node, value in zip(node.keys, node.values, strict=True):
            key = constant(key_node, self.source, self.names) if key_node else NOT_CONSTANT
            if key is NOT_CONSTANT or key != key or key in entries:
                raise self.source.error(key_node or value, "a key is a constant, and stands once")
            entries[key] = value
        return list(entries.items())

    def setting(self, definition: Definition, place: int | str, node: ast.expr) -> Any:
        parameter = definition.parameter_for(place)
        if parameter is None:
            # `configure` says what is wrong, and may show a constant in its right place.
            return self.literal(node) if self.is_constant(node) else None
        read: Callable[[ast.expr], Any] = self.literal
        is_plain = getattr(node, "value", 0) is None or (
            parameter.default == () and isinstance(node, ast.Dict)
        )
        if parameter.name in definition.traits.pipelines and not is_plain:
            read = self.stages
        elif parameter.name in definition.traits.expressions:
            from pipekit.core.text.formulas import formula

            read = partial(formula, self)
        if is_field_dict(parameter) and isinstance(node, ast.Dict):
            return {key: read(value) for key, value in self.entries(node)}
        return read(node)

    def literal(self, node: ast.expr) -> Any:
        if (value := constant(node, self.source, self.names)) is not NOT_CONSTANT:
            return value
        match node:
            case ast.List(elts=items):
                return [self.literal(item) for item in items]
            case ast.Tuple(elts=items):
                return tuple(self.literal(item) for item in items)
            case ast.Set(elts=items) if all(self.is_constant(item, deep=False) for item in items):
                return {self.literal(item) for item in items}
            case ast.Call(func=ast.Name(id="set"), args=[], keywords=[]):
                return set()
            case ast.Dict():
                return {key: self.literal(value) for key, value in self.entries(node)}
            case ast.JoinedStr():
                from pipekit.core.text.params import read_template

                return read_template(node, self.literal, self.source)
            case ast.Call() if self.is_partial(node):
                from pipekit.core.text.partials import read_partial

                return read_partial(node, self)
        name, cause = dotted_name(node), "this setting must be a literal or a name"
        try:
            if name is not None:
                return self.names.find(name)
        except PipelineError as error:
            cause = str(error)
        from pipekit.core.text.mistakes import unquoted

        raise self.source.error(node, unquoted(self.source, node, name, cause))

    def is_constant(self, node: ast.expr | None, *, deep: bool = True) -> bool:
        if deep and isinstance(node, ast.List | ast.Tuple | ast.Set):
            return all(map(self.is_constant, node.elts))
        if deep and isinstance(node, ast.Dict):
            return all(map(self.is_constant, [*node.keys, *node.values]))
        return node is not None and constant(node, self.source, self.names) is not NOT_CONSTANT
