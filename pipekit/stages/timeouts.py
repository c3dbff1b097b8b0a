"""`timeout`, which limits the time that async stages may take."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pipekit.core.annotations import between
from pipekit.core.binder import Nested
from pipekit.core.checks import kind_within, made_of
from pipekit.core.decorator import stage
from pipekit.core.labels import name_of
from pipekit.core.stage import Chain, walk
from pipekit.core.traits import ITEM_KINDS, Role
from pipekit.core.typed import typed_as
from pipekit.core.waiting import has_async

if TYPE_CHECKING:
    from pipekit.stages import signatures  # noqa: F401


def _can_be_cancelled(chain: Chain) -> Chain:
    if has_async(chain):
        return chain
    hint = "write the function with async def, or set a time limit within it"
    for inner in walk(chain):
        if "timeout" in inner.definition.settings.parameters:
            name = inner.alias or name_of(inner.definition.func)
            hint = f"give {name} its own timeout= instead"
    raise ValueError(f"it has no async stage, and a plain function cannot be stopped\n{hint}")


def _after_timeout(schema: Any, pipeline: Nested, seconds: float) -> Any:
    return schema.through(pipeline)


@typed_as["signatures.Timeout"]()
@stage(kind=kind_within, mutates=False, pipelines=("pipeline",), schema=_after_timeout)
def timeout(
    item: Any,
    pipeline: Annotated[
        Any,
        made_of(ITEM_KINDS, "it limits the time for one item"),
        _can_be_cancelled,
        Role.SAME_ITEMS,
    ],
    seconds: Annotated[float, between(1e-6, 10**7)],
) -> Any:
    """Cancel async stages that take over `seconds` on an item, and raise `TimeoutError`.

    The time of a plain stage among them counts, but that stage runs to its end.

    >>> import asyncio
    >>> async def ask(prompt):
    ...     await asyncio.sleep(60)
    >>> recover(timeout(ask, 0.01), TimeoutError, "no answer")("Why?")
    'no answer'
    """
    from pipekit.core.tasks import run_tasks  # asyncio is slow to import

    if pipeline.is_map:
        [result] = run_tasks([partial(pipeline.function, item)], float(seconds))
    else:
        [result] = run_tasks([partial(pipeline.stream, [item])], float(seconds))
    return result
