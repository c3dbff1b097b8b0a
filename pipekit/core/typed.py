"""`typed_as`, which gives a stage a type that `@stage` cannot work out from its function."""

from typing import Any, Generic, TypeVar

T = TypeVar("T")


class typed_as(Generic[T]):
    """A decorator that tells a type checker that a stage is a `T`, and changes nothing."""

    def __call__(self, declared: Any, /) -> T:
        return declared  # type: ignore[no-any-return]
