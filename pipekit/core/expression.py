"""An expression over a record, as a setting."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipekit.core.nodes import Node


@dataclass(frozen=True)
class Expression:
    """A checked expression. `bare` says that text can hold it without `expr("...")` around it."""

    root: "Node"
    source: str = field(compare=False)
    bare: bool = field(default=False, compare=False)

    def __repr__(self) -> str:
        return f"expr({self.source!r})"
