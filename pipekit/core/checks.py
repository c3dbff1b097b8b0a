"""The annotations and checks of settings that many stages share."""

from collections.abc import Callable
from typing import Annotated, Any

from pipekit.core.annotations import between
from pipekit.core.definition import Path
from pipekit.core.errors import show
from pipekit.core.expression import FIELDS, Expression, Node, for_one_record
from pipekit.core.labels import label, name_of
from pipekit.core.references import Env
from pipekit.core.stage import Chain, leaves
from pipekit.core.text.reader import expr
from pipekit.core.traits import Kind, Role

# Checks


def some(*fields: Any, **named: Any) -> None:
    """Check that a stage is given at least one field."""
    has_fields = bool(fields) and fields != ({},)
    if not (has_fields or named):
        raise ValueError("name at least one field")


def made_of(kinds: tuple[Kind, ...], reason: str) -> Callable[[Chain], Chain]:
    """Return a check that a pipeline has only stages of these kinds. `reason` ends its error."""

    def check(chain: Chain) -> Chain:
        for stage in chain:
            if stage.kind not in kinds:
                raise ValueError(f"{label(stage)} is a {stage.kind} stage\n{reason}")
        return chain

    return check


def not_a_function(value: Any) -> Any:
    """Refuse a function as a setting whose value the stage hands on without calling it."""
    if callable(value):
        raise ValueError(
            f"{name_of(value)} is a function, which would be given as it is, and never called\n"
            "give the value itself, such as 0 or []"
        )
    return value


def exceptions(errors: Any) -> Any:
    """Check that a setting is one type of exception, or a list of them."""
    kinds = list(leaves(errors))
    are_exceptions = all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds)
    if not (kinds and are_exceptions):
        raise ValueError("give an exception type, such as ValueError, or a list of them")
    return errors


def kind_within(*settings: Any, **named: Any) -> Kind:
    """Return "map" if the pipelines among the settings have only map stages, or else "expand"."""
    for setting in (*settings, *named.values()):
        if isinstance(setting, Chain) and any(stage.kind != "map" for stage in setting):
            return "expand"
    return "map"


def _starts_with_source(chain: Chain) -> Chain:
    if not chain or chain[0].kind != "source" or chain[-1].kind == "sink":
        raise ValueError("it must start with a source, and have no sink\nsuch as read_csv(...)")
    return chain


def _condition(condition: Any) -> Any:
    """Check a condition, and turn its text into an expression."""
    if isinstance(condition, str):
        condition = expr(condition)
    if callable(condition):
        return condition
    if not isinstance(condition, Expression):
        raise ValueError(f'{show(condition)} is no condition\nwrite one such as where("age >= 18")')
    if not any(map(_varies, condition.root.walk())):
        raise ValueError('it names no field\nfor a field such as 2020, write row["2020"]')
    _check_is_a_test(condition.root)
    return for_one_record(condition)


def _varies(node: Node) -> bool:
    """Tell whether a node reads the record, a variable or a parameter."""
    return node.operation in (*FIELDS, "row", "aggregate") or isinstance(node.value, Env)


def _check_is_a_test(node: Node) -> None:
    """Refuse `x.find("a")` as a condition, as it gives -1, which is true, for no match."""
    if node.operation in ("logic", "not"):
        for operand in node.operands:
            _check_is_a_test(operand)
    if node.operation == "method" and node.value == "find":
        raise ValueError(
            f"{node.source} gives a position, which counts as true where the text is absent\n"
            f"write {node.source} >= 0 for anywhere in the text, or == 0 for its start"
        )


# Annotations

Size = Annotated[int, between(1, 10_000_000)]
"""A whole number from 1 to ten million."""
FieldName = Annotated[str, Role.FIELD]
"""A setting that names a field."""
Condition = Annotated[Any, _condition, Role.CONDITION]
"""An expression, its text or a function. The stage must list it among its `expressions`."""
SourcePipeline = Annotated[Any, _starts_with_source]
"""A pipeline that starts with a source, and has no sink."""
SourcePath = Annotated[Path, Role.GLOB]
"""The path of a file to read, a glob or a URL. The stage gets it as text."""
SinkPath = Annotated[Path, Role.PATH]
"""The path of a file to write. The stage gets it as text."""
