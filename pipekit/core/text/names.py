"""What a name in text stands for, and what a function is called in text."""

import builtins
from collections.abc import Iterable, Mapping
from copy import copy
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from types import ModuleType
from typing import Any, TypedDict

from pipekit.core.catalogue import BUILT_IN_NAMES, built_in
from pipekit.core.definition import Declaration, Definition, definition_of
from pipekit.core.errors import DataError, PipelineError
from pipekit.core.labels import qualified_name
from pipekit.core.references import env
from pipekit.core.stage import Stage
from pipekit.core.text.mistakes import unknown_name, withheld_name
from pipekit.core.text.providers import Namespace, classes_of, offers_of, plugin_offers

VERSION = 2
"""The version of the text form. In version 1, an expression gave a function only one field."""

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
ONLY_STAGES = {func.__name__: func for func in (sorted, sum, min, max, abs, round, set, tuple)}
"""Python's functions that an expression does not know by these names, as it has its own."""
_NOT_IN_VERSION_1 = frozenset(
    [*ONLY_STAGES, "of_fields", "fork", "unpack", "fallback", "timeout", "cached"]
)
"""In a text of version 1, such a name is the user's or a plug-in's."""
PYTHONS_OWN: dict[str, Any] = {
    **{func.__name__: func for func in (*_PLAIN_TYPES, len)},
    **ONLY_STAGES,
    **{f"str.{name}": getattr(str, name) for name in METHODS},
    **EXCEPTIONS,
}
_WITH_MODULE = {
    f"{value.__module__}.{name}": value for name, value in PYTHONS_OWN.items() if "." not in name
}
"""`PYTHONS_OWN` under names such as `datetime.date`, for where a bare name is a field."""
_NO_NAMES = Namespace()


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
        self.own = _NO_NAMES
        """The functions and pipelines that `use=` gives."""
        self.classes = _NO_NAMES
        """The classes that the modules of `use=` define. They never hide a field or a built-in."""
        if use is not None:
            self.own = Namespace(offers_of(use))
            self.classes = Namespace(classes_of(use))
        self._withheld: frozenset[str] = frozenset()
        """The bare names of built-ins that are not known here."""
        self._whole: Names | None = None
        """The names that these were narrowed from. The plug-ins are loaded once for both."""

    def in_version_1(self) -> "Names":
        """Return the names for a text of version 1, which had fewer built-ins."""
        return self._without(_NOT_IN_VERSION_1)

    def in_expression(self, version: int) -> "Names":
        """Return the names within an expression. In version 1, a class's name is a field there."""
        names = self._without(ONLY_STAGES)
        if version == 1:
            names.classes = _NO_NAMES
        return names

    def _without(self, built_ins: Iterable[str]) -> "Names":
        names = copy(self)
        names._whole = self
        names._withheld = self._withheld.union(built_ins)
        return names

    @cached_property
    def plugins(self) -> Namespace:
        if self._whole:
            return self._whole.plugins
        return Namespace(plugin_offers() if self.has_builtins else ())

    def is_own(self, name: str) -> bool:
        """Tell whether `use=` gives a name, so that it comes before any other meaning."""
        return name in self.own or name in self.classes.qualified

    def is_users(self, name: str) -> bool:
        """Tell whether a name stands for a function or a class of `use=`."""
        return self.is_own(name) or (name in self.classes and self._built_in(name) is None)

    def alias(self, name: str) -> str:
        """Return the shortest spelling of a name that still means the same."""
        bare = name.removeprefix("pipekit.")
        return name if self.is_own(bare) else bare

    def find(self, name: str) -> Any:
        """Return the function, stage, pipeline or type of that name, if the text may use it."""
        value = self._look_up(name)
        if value is None:
            raise PipelineError(self._why_unknown(name))
        if self._has_effects(name, value):
            self.need_trust(name)
        return value

    def declared(self, name: str) -> Definition | None:
        """Return the definition of the user's or the built-in stage of that name, if any."""
        value = self.own.get(name)
        if value is None and self.has_builtins:
            value = built_in(name.removeprefix("pipekit."))
        return value.definition if isinstance(value, Declaration) else None

    def _look_up(self, name: str) -> Any:
        value = self.own.get(name)
        if value is None:
            value = self._built_in(name)
        if value is None:
            value = self.own.defined_as.get(name)
        if value is None:
            value = self.classes.get(name)
        if value is None:
            value = self.plugins.get(name)
        return value

    def _built_in(self, name: str) -> Any:
        bare = name.removeprefix("pipekit.")
        if not self.has_builtins:
            # `use=` may give one of Python's own functions, which is saved under its built-in name.
            given = self.own.defined_as.get(bare)
            return given if given is PYTHONS_OWN.get(bare) else None
        if name in self._withheld:
            return None
        return built_in(bare) or PYTHONS_OWN.get(bare) or _WITH_MODULE.get(name)

    def _why_unknown(self, name: str) -> str:
        known = [*self.own.bare, *self.classes.bare]
        if self.has_builtins:
            if name in self._withheld:
                return withheld_name(name)
            known += [*BUILT_IN_NAMES, *PYTHONS_OWN, *self.plugins.bare]
        offered = [one for one in known if one not in self._withheld or self.is_own(one)]
        return unknown_name(name, offered, has_builtins=self.has_builtins)

    def listed(self) -> dict[str, Any]:
        """Return what `use=` gives that can be a stage, each under a name that finds it."""
        own = self.own.listed()
        classes = self.classes.listed(taken=[*self.own.bare, *BUILT_IN_NAMES, *PYTHONS_OWN])
        return own | {name: one for name, one in classes.items() if not issubclass(one, Exception)}

    def _has_effects(self, name: str, value: Any) -> bool:
        """Tell whether a name needs trust. A source or a sink does, unless `use=` gives it."""
        if value is env:
            return True
        definition = definition_of(value)
        if definition.traits.effects is not None:
            return definition.traits.effects is True  # `allowed` deals with a function
        return definition.kind in ("source", "sink") and not self.is_own(name)

    def allowed(self, stage: Stage, name: str) -> Stage:
        """Return a stage, but refuse it in untrusted text if its settings give it effects."""
        if callable(stage.traits.effects) and stage.ask(stage.traits.effects):
            self.need_trust(f"with these settings, {name}")
        return stage

    def find_setting(self, name: str) -> Any:
        """Return what a name in a setting stands for.

        A stage that has effects with some settings needs trust here, as it may be given any.
        """
        value = self.find(name)
        if callable(definition_of(value).traits.effects):
            self.need_trust(name)
        return value

    def need_trust(self, name: str) -> None:
        """Refuse a name unless the text is trusted."""
        if not self.trusted:
            raise PipelineError(
                f"{name} reaches outside the pipeline, and this text is not trusted\n"
                "pass trusted=True if you know where the text comes from"
            )


def saved_name(value: Any, name: str) -> str:
    """Return the name to save for a function, with its module if it clashes with a built-in."""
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
