"""Telling the state that code keeps as it works, such as a counter, from what sets it up."""

from collections.abc import Iterable
from types import FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from pipekit.stages.caching.source import source_of

_CONSTRUCTORS = "__new__", "__init__", "__post_init__", "__setstate__"


class State(NamedTuple):
    """The variables and the attributes, as `.name`, that some code changes, and that it reads."""

    changed: frozenset[str] = frozenset()
    read: frozenset[str] = frozenset()
    assigned: frozenset[str] = frozenset()
    internal: frozenset[str] = frozenset()
    """The attributes, as `Class.name`, that their class changes and that only methods read."""

    def is_tally(self, name: str) -> bool:
        """Tell what is changed and never read, so that no result depends on it."""
        return name in self.changed and name not in self.read


def state_of(functions: Iterable[FunctionType], called: Iterable[Any]) -> State:
    """Find the state of some functions. A method counts if it is `called`, or one names it."""
    changed: set[str] = set()
    assigned: set[str] = set()
    changed_by_methods: set[tuple[str, str]] = set()
    read_by_functions: set[str] = set()
    read = {f".{one.__name__}" for one in called if isinstance(one, FunctionType)}
    waiting = {one for one in functions if one.__name__ not in _CONSTRUCTORS}
    while reached := {one for one in waiting if _can_be_called(one, read)}:
        waiting -= reached
        for function in reached:
            source = source_of(function.__code__, function.__code__.co_filename)
            changed |= source.changed_names
            read |= source.read_names
            assigned |= source.assigned_names
            if _is_method(function):
                owner = function.__qualname__.rpartition(".")[0]
                changed_by_methods |= {(owner, name) for name in source.changed_names}
            else:
                read_by_functions |= source.read_names
    internal = {owner + name for owner, name in changed_by_methods if name not in read_by_functions}
    return State(frozenset(changed), frozenset(read), frozenset(assigned), frozenset(internal))


def _is_method(function: FunctionType) -> bool:
    owner = function.__qualname__.rpartition(".")[0]
    return bool(owner) and not owner.endswith(">")


def _can_be_called(function: FunctionType, read: set[str]) -> bool:
    name = function.__qualname__.rpartition(".")[2]
    return not _is_method(function) or name.startswith(("__", "<")) or f".{name}" in read


def attributes_of(instance: Any) -> dict[str, Any]:
    """Return what an object holds, in its dict and in its slots."""
    attributes = dict(getattr(instance, "__dict__", {}))
    for kind in type(instance).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, MemberDescriptorType) and not name.startswith("__"):
                attributes[name] = getattr(instance, name, None)
    return {name: one for name, one in attributes.items() if not name.startswith("__")}
