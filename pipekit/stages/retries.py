"""Stages for calling services: trying again, and keeping to a rate."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pipekit.core.annotations import between
from pipekit.core.binder import Nested
from pipekit.core.checks import exceptions, kind_within, made_of
from pipekit.core.copies import snapshot
from pipekit.core.decorator import StageClass, stage
from pipekit.core.errors import PipekitError
from pipekit.core.stage import leaves
from pipekit.core.traits import ITEM_KINDS, Role, unchanged
from pipekit.core.typed import typed_as
from pipekit.core.waiting import WAITER
from pipekit.transport.backoff import backoff

if TYPE_CHECKING:
    from pipekit.stages import signatures  # noqa: F401


def _if_given(errors: Any) -> Any:
    return errors and exceptions(errors)


def _is_retried(error: Exception, errors: Any) -> bool:
    if errors:
        return isinstance(error, tuple(leaves(errors)))
    return not isinstance(error, PipekitError)


def _after_retry(schema: Any, pipeline: Nested, *settings: Any, **named: Any) -> Any:
    return schema.through(pipeline)


@typed_as["signatures.Retry"]()
@stage(kind=kind_within, mutates=False, pipelines=("pipeline",), schema=_after_retry)
def retry(
    item: Any,
    pipeline: Annotated[
        Any, made_of(ITEM_KINDS, "only what handles one item can be tried again"), Role.SAME_ITEMS
    ],
    attempts: Annotated[int, between(1, 1_000)] = 3,
    errors: Annotated[type[Exception] | Sequence[type[Exception]] | None, _if_given] = None,
    *,
    wait: Annotated[float, between(0, 3_600)] = 0.2,
) -> Any:
    """Try stages again on an item, after waits that start from `wait` seconds and double.

    It retries `errors`, or by default all but pipekit's own, which would only recur.

    >>> replies = [ConnectionError(), "ok"]
    >>> def fetch(url):
    ...     if isinstance(reply := replies.pop(0), Exception):
    ...         raise reply
    ...     return reply
    >>> retry(fetch, errors=ConnectionError, wait=0)("https://example.com")
    'ok'
    """
    for attempt in range(1, attempts + 1):
        try:
            given = snapshot(item)  # a failed attempt may have changed it
            return pipeline(given) if pipeline.is_map else pipeline.stream([given])
        except Exception as error:
            if attempt == attempts or not _is_retried(error, errors):
                error.add_note(f"on attempt {attempt} of {attempts}")
                raise
        WAITER.get().sleep(backoff(attempt, float(wait), max(float(wait), 60)))


@stage(
    kind="stream",
    stepwise=True,
    state="instance",
    splits=False,
    may_stop=False,
    mutates=False,
    schema=unchanged,
)
class throttle(StageClass):
    """Let at most `n` items pass in `per` seconds, evenly spaced, for the run as a whole.

    >>> list(throttle(100, per=1.0).stream([1, 2, 3]))
    [1, 2, 3]
    """

    def __init__(
        self, n: Annotated[float, between(1e-9)], per: Annotated[float, between(0, 10**7)] = 1.0
    ) -> None:
        self.gap, self.due = float(per) / float(n), 0.0

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            if (now := time.monotonic()) < self.due:
                WAITER.get().sleep(self.due - now)
                now = self.due
            self.due = now + self.gap
            yield item
