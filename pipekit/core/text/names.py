"""What a name in text stands for, and what a function is called in text."""

import builtins
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from types import ModuleType
from typing import Any, TypedDict

from pipekit.core.catalogue import BUILT_IN_NAMES, built_in
from pipekit.core.definition import Definition, definition_of
from pipekit.core.errors import DataError, PipelineError
from pipekit.core.labels import qualified_name
from pipekit.core.references import env
from pipekit.core.text.providers import Namespace, offers_of, plugin_offers

Use = ModuleType | Mapping[str, Any] | list[Any] | tuple[Any, ...] | None

_PLAIN_TYPES = int, float, Decimal, bool, date, datetime, str, list, dict
EXCEPTIONS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (*vars(builtins).values(), DataError)
    if isinstance(kind, type) and issubclass(kind, Exception)
}
METHODS = """capitalize casefold count endswith find isalnum isalpha isascii isdigit islower isspace
    isupper join lower lstrip partition removeprefix removesuffix replace rpartition rsplit rstrip
    split splitlines startswith strip title upper zfill""".split()
PYTHONS_OWN: dict[str, Any] = {
    **{func.__name__: func for func in (*_PLAIN_TYPES, len)},
    **{f"str.{name}": getattr(str, name) for name in METHODS},
    **EXCEPTIONS,
}


class Scope(TypedDict, total=False):
    use: Use
    trusted: bool
    builtins: bool


class Names:
    """The names that one text may use: the user's, then the built-ins, then plug-ins."""

    def __init__(self, use: Use = None, *, trusted: bool = False, builtins: bool = True) -> None:
        self.trusted, self.has_builtins = trusted, builtins
        self.own = Namespace(() if use is None else offers_of(use))

    @cached_property
    def plugins(self) -> Namespace:
        return Namespace(plugin_offers() if self.has_builtins else ())

    def is_own(self, name: str) -> bool:
        return name in self.own

    def alias(self, name: str) -> str:
        """Return the shortest spelling of a name that still means the same."""
        return name if self.is_own(bare := name.removeprefix("pipekit.")) else bare

    def find(self, name: str) -> Any:
        """The function, stage, pipeline or type of that name."""
        own = self.is_own(name)
        bare = name.removeprefix("pipekit.")
        value = self.own.get(name)
        if value is None and self.has_builtins:
            value = built_in(bare) or PYTHONS_OWN.get(bare)
        if value is None:
            value = self.own.defined_as.get(name)
        if value is None:
            value = self.plugins.get(name)
        if value is None:
            from pipekit.core.text.mistakes import unknown_name

            others = [*BUILT_IN_NAMES, *PYTHONS_OWN, *self.plugins.bare] * self.has_builtins
            known = [*self.own.bare, *others]
            raise PipelineError(unknown_name(name, known, has_builtins=self.has_builtins))
        effects, kind = definition_of(value).traits.effects, definition_of(value).kind
        if effects or value is env or (effects is None and kind in ("source", "sink") and not own):
            self.need_trust(name)
        return value

    def need_trust(self, name: str) -> None:
        if not self.trusted:
            raise PipelineError(
                f"{name} reaches outside the pipeline, and this text is not trusted\n"
                "pass trusted=True if you know where the text comes from"
            )


def saved_name(value: Any, name: str) -> str:
    """The name under which a function is safe to save: never a built-in's, unless it is that."""
    definition = definition_of(value) if not isinstance(value, Definition) else value
    if "." in name or PYTHONS_OWN.get(name) is definition.func:
        return name
    other = built_in(name) or PYTHONS_OWN.get(name)
    if other is None or definition_of(other) == definition:
        return name
    return qualified_name(definition.func, name)
