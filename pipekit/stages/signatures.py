"""The types of the stages that take pipelines, which `@stage` cannot work out.

The first overload for a pipeline takes a stage or an async function, and the second a plain
function. The last takes what has no one type, such as a list of stages. Only a type checker
imports this module.
"""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from datetime import timedelta
from typing import Any, Protocol, TypeAlias, TypeVar, overload

from pipekit.core.definition import Definition, Path
from pipekit.core.pipeline import Pipeline, _Joinable

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")

_Stage: TypeAlias = _Joinable[A, B] | Callable[[A], Coroutine[Any, Any, B]]
_Several: TypeAlias = list[Any] | tuple[Any, ...]
_Untyped: TypeAlias = Callable[..., Any] | _Several
_Errors: TypeAlias = type[Exception] | Sequence[type[Exception]]


class _Declared(Protocol):
    definition: Definition
    func: Callable[..., Any]


class Each(_Declared, Protocol):
    @overload
    def __call__(self, pipeline: _Stage[A, B]) -> Pipeline[Iterable[A], list[B]]: ...
    @overload
    def __call__(self, pipeline: Callable[[A], B]) -> Pipeline[Iterable[A], list[B]]: ...
    @overload
    def __call__(self, pipeline: _Several) -> Pipeline[Iterable[Any], list[Any]]: ...


class When(_Declared, Protocol):
    @overload
    def __call__(self, condition: object, pipeline: _Stage[A, B]) -> Pipeline[A, A | B]: ...
    @overload
    def __call__(self, condition: object, pipeline: Callable[[A], B]) -> Pipeline[A, A | B]: ...
    @overload
    def __call__(
        self, condition: object, pipeline: _Stage[A, B], otherwise: _Stage[A, C]
    ) -> Pipeline[A, B | C]: ...
    @overload
    def __call__(
        self, condition: object, pipeline: _Stage[A, B], otherwise: Callable[[A], C]
    ) -> Pipeline[A, B | C]: ...
    @overload
    def __call__(
        self, condition: object, pipeline: Callable[[A], B], otherwise: _Stage[A, C]
    ) -> Pipeline[A, B | C]: ...
    @overload
    def __call__(
        self, condition: object, pipeline: Callable[[A], B], otherwise: Callable[[A], C]
    ) -> Pipeline[A, B | C]: ...
    @overload
    def __call__(
        self, condition: object, pipeline: _Untyped, otherwise: _Untyped | None = None
    ) -> Pipeline[Any, Any]: ...


class Recover(_Declared, Protocol):
    @overload
    def __call__(self, pipeline: _Stage[A, B], errors: _Errors) -> Pipeline[A, B | None]: ...
    @overload
    def __call__(self, pipeline: Callable[[A], B], errors: _Errors) -> Pipeline[A, B | None]: ...
    @overload
    def __call__(
        self, pipeline: _Stage[A, B], errors: _Errors, default: C
    ) -> Pipeline[A, B | C]: ...
    @overload
    def __call__(
        self, pipeline: Callable[[A], B], errors: _Errors, default: C
    ) -> Pipeline[A, B | C]: ...
    @overload
    def __call__(
        self, pipeline: _Several, errors: _Errors, default: object = None
    ) -> Pipeline[Any, Any]: ...


class Retry(_Declared, Protocol):
    @overload
    def __call__(
        self,
        pipeline: _Stage[A, B],
        attempts: int = 3,
        errors: _Errors | None = None,
        *,
        wait: float = 0.2,
    ) -> Pipeline[A, B]: ...
    @overload
    def __call__(
        self,
        pipeline: Callable[[A], B],
        attempts: int = 3,
        errors: _Errors | None = None,
        *,
        wait: float = 0.2,
    ) -> Pipeline[A, B]: ...
    @overload
    def __call__(
        self,
        pipeline: _Several,
        attempts: int = 3,
        errors: _Errors | None = None,
        *,
        wait: float = 0.2,
    ) -> Pipeline[Any, Any]: ...


class Timeout(_Declared, Protocol):
    @overload
    def __call__(self, pipeline: _Stage[A, B], seconds: float) -> Pipeline[A, B]: ...
    @overload
    def __call__(self, pipeline: Callable[[A], B], seconds: float) -> Pipeline[A, B]: ...
    @overload
    def __call__(self, pipeline: _Several, seconds: float) -> Pipeline[Any, Any]: ...


class Cached(_Declared, Protocol):
    @overload
    def __call__(
        self,
        pipeline: _Stage[A, B],
        store: Path | None = ...,
        *,
        version: str | int | None = ...,
        max_age: float | timedelta | None = ...,
    ) -> Pipeline[A, B]: ...
    @overload
    def __call__(
        self,
        pipeline: Callable[[A], B],
        store: Path | None = ...,
        *,
        version: str | int | None = ...,
        max_age: float | timedelta | None = ...,
    ) -> Pipeline[A, B]: ...
    @overload
    def __call__(
        self,
        pipeline: _Several,
        store: Path | None = ...,
        *,
        version: str | int | None = ...,
        max_age: float | timedelta | None = ...,
    ) -> Pipeline[Any, Any]: ...


class Fork(_Declared, Protocol):
    @overload
    def __call__(
        self, first: _Stage[A, B], second: _Stage[A, C], /
    ) -> Pipeline[A, tuple[B, C]]: ...
    @overload
    def __call__(
        self, first: _Stage[A, B], second: Callable[[A], C], /
    ) -> Pipeline[A, tuple[B, C]]: ...
    @overload
    def __call__(
        self, first: Callable[[A], B], second: _Stage[A, C], /
    ) -> Pipeline[A, tuple[B, C]]: ...
    @overload
    def __call__(
        self, first: Callable[[A], B], second: Callable[[A], C], /
    ) -> Pipeline[A, tuple[B, C]]: ...
    @overload
    def __call__(self, first: _Untyped, /, *arms: _Untyped) -> Pipeline[Any, tuple[Any, ...]]: ...
    @overload
    def __call__(self, /, **named: _Untyped) -> Pipeline[Any, dict[str, Any]]: ...


class Fallback(_Declared, Protocol):
    @overload
    def __call__(
        self, first: _Stage[A, B], second: _Stage[A, C], /, *, errors: _Errors = ...
    ) -> Pipeline[A, B | C]: ...
    @overload
    def __call__(
        self, first: _Stage[A, B], second: Callable[[A], C], /, *, errors: _Errors = ...
    ) -> Pipeline[A, B | C]: ...
    @overload
    def __call__(
        self, first: Callable[[A], B], second: _Stage[A, C], /, *, errors: _Errors = ...
    ) -> Pipeline[A, B | C]: ...
    @overload
    def __call__(
        self, first: Callable[[A], B], second: Callable[[A], C], /, *, errors: _Errors = ...
    ) -> Pipeline[A, B | C]: ...
    @overload
    def __call__(self, *arms: _Untyped, errors: _Errors = ...) -> Pipeline[Any, Any]: ...


class Unpack(_Declared, Protocol):
    @overload
    def __call__(self, function: _Joinable[Any, B]) -> Pipeline[Any, B]: ...
    @overload
    def __call__(self, function: Callable[..., Coroutine[Any, Any, B]]) -> Pipeline[Any, B]: ...
    @overload
    def __call__(self, function: Callable[..., B]) -> Pipeline[Any, B]: ...
