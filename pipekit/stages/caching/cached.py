"""The stage `cached`: its settings, their checks, and the store that they choose."""

import os
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any

from pipekit.core.binder import Binder, Nested
from pipekit.core.checks import kind_within, made_of
from pipekit.core.decorator import stage
from pipekit.core.definition import Path
from pipekit.core.locations import check_local
from pipekit.core.traits import ITEM_KINDS, Role
from pipekit.core.typed import typed_as
from pipekit.expressions.conversions import converts
from pipekit.stages.caching.cache import HITS, MISSES, Cache
from pipekit.stages.caching.stores import FileStore, MemoryStore

if TYPE_CHECKING:
    from pipekit.stages import signatures  # noqa: F401


def _seconds(age: Any) -> Any:
    if isinstance(age, timedelta):
        return age.total_seconds()
    return age


def _check(pipeline: Any, store: Any = None, *, version: Any = None, max_age: Any = None) -> None:
    if isinstance(store, str):
        check_local(store)
        if store in ("", ":memory:"):
            raise ValueError("store is the path of a file\nto remember in memory, leave it out")
    if isinstance(max_age, int | float | timedelta) and not _seconds(max_age) >= 0:
        raise ValueError("max_age must not be negative\ngive seconds, such as max_age=3600")


def _has_file(pipeline: Any, store: Any = None, **others: Any) -> bool:
    return store is not None


def _why_not_remote(pipeline: Any, store: Any = None, **others: Any) -> str | None:
    if store is None:
        return None
    return "its store is a file on this machine\nleave store= out, or use local workers"


def _bind(
    binder: Binder, args: tuple[Any, ...], kwargs: dict[str, Any], memory: MemoryStore
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Open the store, and put a `Cache` in the place of all settings but the pipeline."""
    settings = dict(zip(("pipeline", "store"), args, strict=False)) | kwargs
    pipeline = settings["pipeline"]
    path = settings.get("store")
    store: MemoryStore | FileStore = memory
    if path is not None:
        store = FileStore(os.fspath(path))
        binder.at_end.append(store.close)
    max_age = _seconds(settings.get("max_age"))
    cache = Cache(binder, pipeline, store, settings.get("version"), max_age)
    return (pipeline, cache), {}


def _after_cached(schema: Any, pipeline: Nested, *settings: Any, **named: Any) -> Any:
    """Return the schema after the stages.

    Their conversions are not told how the columns are spelled, as that is no part of the key.
    """
    if converts(pipeline.stages):
        return schema.cleared().through(pipeline)
    return schema.through(pipeline)


@typed_as["signatures.Cached"]()
@stage(
    kind=kind_within,
    mutates=False,
    pipelines=("pipeline",),
    check=_check,
    bind=_bind,
    memory=MemoryStore,
    counters=(HITS, MISSES),
    effects=_has_file,
    why_not_remote=_why_not_remote,
    schema=_after_cached,
)
def cached(
    item: Any,
    pipeline: Annotated[Any, made_of(ITEM_KINDS, "only the result for one item can be cached")],
    store: Annotated[Path | None, Role.PATH] = None,
    *,
    version: str | int | None = None,
    max_age: float | timedelta | None = None,
) -> Any:
    """Remember the results of stages: in memory, or in the SQLite file `store`.

    After an edit to their code, the results are computed again. If you give a `version`, that
    happens when the version changes instead. A result expires after `max_age` seconds.

    >>> cached(uppercase).run(["a", "b", "a"]).counters
    {'cache hits': 1, 'cache misses': 2}
    """
    cache: Cache = store  # type: ignore[assignment]  # `_bind` has put it there
    return cache.result_for(item)
