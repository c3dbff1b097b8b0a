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
from pipekit.core.text.mistakes import unknown_name
from pipekit.core.text.providers import Namespace, offers_of, plugin_offers

VERSION = 2
"""That of the text form. In version 1, an expression could give a function only one field."""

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
_WITH_MODULE = {
    f"{value.__module__}.{name}": value for name, value in PYTHONS_OWN.items() if "." not in name
}
"""The same under names such as `datetime.date`, for where a bare name is a field."""


class Scope(TypedDict, total=False):
    """The options that say what names a text may use."""

    use: Use
    trusted: bool
    builtins: bool


class Names:
    """The names that one text may use: the user's, then the built-ins, then plug-ins."""

    def __init__(self, use: Use = None, *, trusted: bool = False, builtins: bool = True) -> None:
        self.trusted = trusted
        self.has_builtins = builtins
        self.own = Namespace(() if use is None else offers_of(use))

    @cached_property
    def plugins(self) -> Namespace:
        return Namespace(plugin_offers() if self.has_builtins else ())

    def is_own(self, name: str) -> bool:
        """Tell a name that `use=` gives."""
        return name in self.own

    def alias(self, name: str) -> str:
        """Return the shortest spelling of a name that still means the same."""
        bare = name.removeprefix("pipekit.")
        return name if self.is_own(bare) else bare

    def find(self, name: str) -> Any:
        """Return the function, stage, pipeline or type of that name, if the text may use it."""
        value = self._look_up(name)
        if value is None:
            raise PipelineError(unknown_name(name, self._known(), has_builtins=self.has_builtins))
        if self._has_effects(name, value):
            self.need_trust(name)
        return value

    def _look_up(self, name: str) -> Any:
        value = self.own.get(name)
        if value is None and self.has_builtins:
            bare = name.removeprefix("pipekit.")
            value = built_in(bare) or PYTHONS_OWN.get(bare) or _WITH_MODULE.get(name)
        if value is None:
            value = self.own.defined_as.get(name)
        if value is None:
            value = self.plugins.get(name)
        return value

    def _known(self) -> list[str]:
        known = list(self.own.bare)
        if self.has_builtins:
            known += [*BUILT_IN_NAMES, *PYTHONS_OWN, *self.plugins.bare]
        return known

    def _has_effects(self, name: str, value: Any) -> bool:
        """Tell what needs trust. A source or a sink does by default, unless `use=` gives it."""
        if value is env:
            return True
        definition = definition_of(value)
        if definition.traits.effects is not None:
            return definition.traits.effects
        return definition.kind in ("source", "sink") and not self.is_own(name)

    def need_trust(self, name: str) -> None:
        """Refuse a name unless the text is trusted."""
        if not self.trusted:
            raise PipelineError(
                f"{name} reaches outside the pipeline, and this text is not trusted\n"
                "pass trusted=True if you know where the text comes from"
            )


def saved_name(value: Any, name: str) -> str:
    """Return a name that is safe to save: never a built-in's, unless the function is that one."""
    definition = value if isinstance(value, Definition) else definition_of(value)
    if "." in name or PYTHONS_OWN.get(name) is definition.func:
        return name
    other = built_in(name) or PYTHONS_OWN.get(name)
    if other is None or definition_of(other) == definition:
        return name
    return qualified_name(definition.func, name)


def full_name(value: Any, name: str) -> str:
    """Return a name that cannot be taken for a field's, as it starts with that of a module."""
    if "." in name:
        return name
    if PYTHONS_OWN.get(name) is value:
        return f"{value.__module__}.{name}"
    if built_in(name) is value:
        return f"pipekit.{name}"
    return qualified_name(definition_of(value).func, name)
