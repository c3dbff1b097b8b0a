from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from typing import (
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from pipekit.core.pipeline import Declared, Pipeline
from pipekit.core.traits import Kind

A = TypeVar("A")
B = TypeVar("B")
Function = TypeVar("Function", bound=Callable[..., Any])
P = ParamSpec("P")

StageClass: TypeAlias = Pipeline[Any, Any]

class StageOptions(TypedDict, total=False):
    effects: Callable[..., bool] | bool
    unrepeatable: Callable[..., bool] | bool
    varies: Callable[..., Any]
    why_not_remote: Callable[..., str | None]
    counters: tuple[str, ...]
    memory: Callable[[], Any]
    expressions: tuple[str, ...]
    pipelines: tuple[str, ...]
    stepwise: bool
    fields: Callable[..., Any]
    check: Callable[..., object]
    inverse: Callable[..., Any]
    split: Callable[..., Any]
    secrets: tuple[str, ...]
    bind: Callable[..., Any]
    pure: bool
    remember: bool
    mutates: bool
    gathers: bool
    may_stop: bool
    reads_ahead: bool
    restarts: bool
    splits: bool
    state: Literal["call", "instance", "none"]
    keeps: Callable[..., slice]
    schema: Callable[..., Any]
    may_lack: Literal["some", "all"]
    spelling: Callable[..., Any]
    keeps_spelling: bool
    reads_numerals: bool
    on_table: Callable[..., Any]
    as_expression: Callable[..., Any]
    inline: Callable[..., str]
    container: bool
    find: Callable[[str], list[str]]
    plans_upstream: bool
    resumes: bool
    upserts: Callable[..., bool]
    prints: Callable[..., bool] | bool
    one_header: Callable[..., bool] | bool
    gives: Literal["tables", "records"]
    takes_tables: bool
    remark: Callable[..., str]

Items: TypeAlias = Iterable[B] | AsyncIterable[B]

class _AsMap(Protocol):
    @overload
    def __call__(self, func: Callable[Concatenate[A, P], Awaitable[B]]) -> Declared[A, B, P]: ...
    @overload
    def __call__(self, func: Callable[Concatenate[A, P], B]) -> Declared[A, B, P]: ...

class _AsFilter(Protocol):
    def __call__(self, func: Callable[Concatenate[A, P], object]) -> Declared[A, A, P]: ...

class _AsExpand(Protocol):
    def __call__(self, func: Callable[Concatenate[A, P], Items[B]]) -> Declared[A, B, P]: ...

class _AsSource(Protocol):
    def __call__(self, func: Callable[P, Items[B]]) -> Declared[Any, B, P]: ...

class _Writes(Protocol):
    def write(self, items: list[Any], /) -> object: ...

class _AsAny(Protocol):
    def __call__(self, func: Callable[Concatenate[Any, P], object]) -> Declared[Any, Any, P]: ...

class _AsClassOrAny(Protocol):
    @overload
    def __call__(
        self, func: Callable[P, _Writes | Callable[..., Any]]
    ) -> Declared[Any, Any, P]: ...
    @overload
    def __call__(self, func: Callable[Concatenate[Any, P], object]) -> Declared[Any, Any, P]: ...

@overload
def stage(func: Callable[Concatenate[A, P], Awaitable[B]], /) -> Declared[A, B, P]: ...
@overload
def stage(func: Callable[Concatenate[A, P], B], /) -> Declared[A, B, P]: ...
@overload
def stage(*, kind: Literal["map"] = "map", **options: Unpack[StageOptions]) -> _AsMap: ...
@overload
def stage(*, kind: Literal["filter"], **options: Unpack[StageOptions]) -> _AsFilter: ...
@overload
def stage(*, kind: Literal["expand"], **options: Unpack[StageOptions]) -> _AsExpand: ...
@overload
def stage(*, kind: Literal["source"], **options: Unpack[StageOptions]) -> _AsSource: ...
@overload
def stage(
    *, kind: Kind | Callable[..., Kind], takes_run: bool, **options: Unpack[StageOptions]
) -> _AsAny: ...
@overload
def stage(*, kind: Callable[..., Kind], **options: Unpack[StageOptions]) -> _AsAny: ...
@overload
def stage(*, kind: Literal["stream", "sink"], **options: Unpack[StageOptions]) -> _AsClassOrAny: ...
@overload
def stage(
    func: Any, /, *, kind: Kind = "map", **options: Unpack[StageOptions]
) -> Declared[Any, Any, ...]: ...
def pure(func: Function, /) -> Function: ...
