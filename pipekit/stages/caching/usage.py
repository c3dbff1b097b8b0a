"""Which variables and attributes some code reads, and which it changes as it works.

That tells what sets the code up, such as a model's name, from its state, such as a counter. The
analysis goes by name alone: `count` is a variable, and `.count` an attribute of any object.
"""

from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from pipekit.stages.caching.source import source_of

_CONSTRUCTORS = "__new__", "__init__", "__post_init__", "__setstate__"
_READ_ANY_ATTRIBUTE = frozenset({"getattr", "vars", ".__dict__"})


class Usage(NamedTuple):
    """What some code does with variables and attributes, outside of constructors."""

    read: frozenset[str] = frozenset()
    """The names whose values it uses."""
    changed: frozenset[str] = frozenset()
    """The names that it assigns to, or whose values it changes in place."""
    assigned: frozenset[str] = frozenset()
    """The names that it assigns to."""
    internal: frozenset[str] = frozenset()
    """The attributes, as `Class.name`, that their class changes and that only methods read."""

    def is_write_only(self, name: str) -> bool:
        """Tell whether a name is changed and never read, so that no result depends on it."""
        return name in self.changed and name not in self.read

    def is_internal(self, kind: type, attribute: str) -> bool:
        """Tell whether an attribute is a class's own state, such as the time of its last call."""
        return any(f"{base.__qualname__}.{attribute}" in self.internal for base in kind.__mro__)

    @property
    def may_read_any_attribute(self) -> bool:
        """Whether the code gets at attributes without spelling out their names."""
        return not self.read.isdisjoint(_READ_ANY_ATTRIBUTE)


def usage_of(functions: Iterable[FunctionType], bound_methods: Iterable[Any]) -> Usage:
    """Return what some functions read and change. A method that nothing calls is left out."""
    read = {f".{method.__name__}" for method in bound_methods if isinstance(method, FunctionType)}
    changed: set[str] = set()
    assigned: set[str] = set()
    changed_by_class: dict[str, set[str]] = {}
    read_outside_methods: set[str] = set()
    for function in _reachable(functions, read):
        source = source_of(function.__code__, function.__code__.co_filename)
        read |= source.read_names
        changed |= source.changed_names
        assigned |= source.assigned_names
        if owner := _class_name_of(function):
            changed_by_class.setdefault(owner, set()).update(source.changed_names)
        else:
            read_outside_methods |= source.read_names

    internal: set[str] = set()
    for owner, names in changed_by_class.items():
        internal.update(owner + name for name in names - read_outside_methods)
    return Usage(frozenset(read), frozenset(changed), frozenset(assigned), frozenset(internal))


def _reachable(functions: Iterable[FunctionType], read: set[str]) -> Iterator[FunctionType]:
    """Yield the functions that can be called. The caller adds what each one reads to `read`."""
    waiting = {function for function in functions if function.__name__ not in _CONSTRUCTORS}
    while reached := {function for function in waiting if _can_be_called(function, read)}:
        waiting -= reached
        yield from reached


def _can_be_called(function: FunctionType, read: set[str]) -> bool:
    if not _class_name_of(function):
        return True
    name = function.__qualname__.rpartition(".")[2]
    is_special_or_lambda = name.startswith(("__", "<"))
    return is_special_or_lambda or f".{name}" in read


def _class_name_of(function: FunctionType) -> str | None:
    """Return the qualified name of a method's class, or None for any other function."""
    owner = function.__qualname__.rpartition(".")[0]
    if not owner or owner.endswith(">"):  # as in `outer.<locals>`
        return None
    return owner
