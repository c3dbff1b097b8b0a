"""The types of the settings that connectors share."""

from typing import Annotated, Any, Literal, TypeVar

from pipekit.core.annotations import between
from pipekit.core.traits import Role
from pipekit.values.fields import Texts

T = TypeVar("T")


def _distinct(names: Any) -> Any:
    if names is None:
        return None
    if not names or len(set(names)) < len(names):
        raise ValueError("give each column a name of its own")
    return names


Method = Annotated[T, Role.METHOD]
"""Marks a setting that says how a connector works, and not where, as in `pad: Method[bool]`.

The user can change such a setting and keep the bookmark.
"""
Mode = Method[Literal["replace", "append"]]
"""What a file sink does with a file that exists."""
Columns = Method[Annotated[list[str] | None, _distinct]]
"""The names of a file's columns, all different."""
Skip = Method[Annotated[int | None, between(0, 1_000_000)]]
"""The number of lines above a header, or None to find it."""
Totals = Method[Literal["keep", "drop"] | None]
"""What a reader does with a row of totals. With None, such a row fails."""
By = Texts
"""The fields that fill in a path such as "out/{region}.csv", for one file for each key."""
