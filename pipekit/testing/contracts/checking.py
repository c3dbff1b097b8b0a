"""What the contracts share: trying each law, comparing items, and reporting what is broken."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from pipekit.core.errors import PipelineError, explain, show, suggestion
from pipekit.core.pipeline import Pipeline

Law = Callable[[], None]
"""A test that raises if the law is broken."""
AnyPipeline = Pipeline[Any, Any]


class Broken(Exception):
    """A law is broken. The text says how."""


class Planned(Exception):
    """A failure that a law causes on purpose."""


def check_laws(subject: str, laws: Sequence[Law], skip: Collection[str]) -> None:
    """Try each law, and raise one `AssertionError` that lists all that are broken."""
    names = [law.__name__ for law in laws]
    for name in skip:
        if name not in names:
            raise PipelineError(f"a {subject} has no law {name}{suggestion(name, names)}")
    broken: dict[str, Exception] = {}
    for law in laws:
        if law.__name__ in skip:
            continue
        try:
            law()
        except Exception as error:
            broken[law.__name__] = error
    if broken:
        first_error = next(iter(broken.values()))
        raise AssertionError(_report(subject, broken)) from first_error


def _report(subject: str, broken: dict[str, Exception]) -> str:
    """Return a line for each broken law. A problem that several share is spelled out once."""
    lines = [f"the {subject} breaks its contract"]
    first_law_with: dict[str, str] = {}
    for name, error in broken.items():
        problem = _problem(error)
        if problem in first_law_with:
            problem = f"the same as for {first_law_with[problem]}"
        else:
            first_law_with[problem] = name
        lines.append(f"  {name}: {problem}")
    return "\n".join(lines)


def _problem(error: Exception) -> str:
    text = str(error) if isinstance(error, Broken) else f"it fails with {explain(error)}"
    return text.replace("\n", "\n    ")


def expect_items(got: Sequence[Any], expected: Sequence[Any], when: str) -> None:
    """Raise at the first difference between two lists of items."""
    for number, (item, wanted) in enumerate(zip(got, expected, strict=False), 1):
        if not is_identical(item, wanted):
            raise Broken(
                f"{when}, item {number} is {show(item, 200)}\nit should be {show(wanted, 200)}"
            )
    if len(got) != len(expected):
        raise Broken(f"{when}, the number of items is {len(got)}, and should be {len(expected)}")


def is_identical(first: Any, second: Any) -> bool:
    """Tell whether two values are equal and have the same types, unlike `1`, `1.0` and `True`."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        has_same_fields = first.keys() == second.keys()
        return has_same_fields and all(is_identical(first[name], second[name]) for name in first)
    if type(first) is not type(second):
        return False
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(is_identical, first, second))
    are_both_nan = first != first and second != second
    return bool(first == second or are_both_nan)
