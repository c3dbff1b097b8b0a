"""Stages for calling services: trying again, and keeping to a rate."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pipekit.core.annotations import between
from pipekit.core.binder import Nested
from pipekit.core.checks import exceptions, kind_within, made_of
from pipekit.core.code import Code
from pipekit.core.copies import snapshot
from pipekit.core.decorator import StageClass, stage
from pipekit.core.errors import PipekitError
from pipekit.core.stage import Bound, leaves
from pipekit.core.traits import ITEM_KINDS, Role, unchanged
from pipekit.core.typed import typed_as
from pipekit.core.waiting import WAITER
from pipekit.transport.backoff import backoff

if TYPE_CHECKING:
    from pipekit.stages import signatures  # noqa: F401


_LONGEST_WAIT = 60
"""The seconds at which the waits stop doubling, unless the first one is longer."""


def _exceptions_if_given(errors: Any) -> Any:
    if not errors:
        return errors
    return exceptions(errors)


def _is_retried(error: Exception, errors: Any) -> bool:
    if errors:
        return isinstance(error, tuple(leaves(errors)))
    return not isinstance(error, PipekitError)


def _after_retry(schema: Any, pipeline: Nested, *settings: Any, **named: Any) -> Any:
    return schema.through(pipeline)


def _attempt(item: Any, pipeline: Nested) -> Any:
    given = snapshot(item)  # a failed attempt may have changed it
    if pipeline.is_map:
        return pipeline(given)
    return pipeline.stream([given])


def _try_again(
    error: Exception, item: Any, pipeline: Nested, attempts: int, errors: Any, wait: float
) -> Any:
    """Make the attempts that follow the first, which has failed with `error`."""
    first_wait = float(wait)
    longest_wait = max(first_wait, _LONGEST_WAIT)
    attempt = 1
    while attempt < attempts and _is_retried(error, errors):
        WAITER.get().sleep(backoff(attempt, first_wait, longest_wait))
        attempt += 1
        try:
            return _attempt(item, pipeline)
        except Exception as later:
            error = later
    error.add_note(f"on attempt {attempt} of {attempts}")
    raise error


def _retry_inline(code: Code, bound: Bound, item: str) -> str:
    """Write the first attempt, which most often is the only one."""
    settings = bound.stage.definition.settings.bind(*bound.args, **bound.kwargs)
    settings.apply_defaults()
    pipeline = settings.arguments["pipeline"]
    if not (pipeline.is_map and code.can_nest(pipeline, item)):
        return code.plain_call(bound, item)
    given = code.keep_input()
    first = code.assign("None", "first")
    with code.block("try:"):
        copy = code.constant(snapshot, "copy")
        code.line(f"if type(item) not in IMMUTABLE: item = {copy}(item)")
        code.nest(pipeline)
    with code.block("except Exception as problem:"):
        code.add_notes("problem")
        code.line(f"{first} = problem")
    # This is outside the handler, or each later error would have the first as its context.
    with code.block(f"if {first} is not None:"):
        arguments = ", ".join([first, given, *map(code.constant, settings.arguments.values())])
        code.replace(f"{code.constant(_try_again, 'try_again')}({arguments})")
    return "item"


@typed_as["signatures.Retry"]()
@stage(
    kind=kind_within,
    mutates=False,
    pipelines=("pipeline",),
    schema=_after_retry,
    inline=_retry_inline,
)
def retry(
    item: Any,
    pipeline: Annotated[
        Any, made_of(ITEM_KINDS, "only what handles one item can be tried again"), Role.SAME_ITEMS
    ],
    attempts: Annotated[int, between(1, 1_000)] = 3,
    errors: Annotated[
        type[Exception] | Sequence[type[Exception]] | None, _exceptions_if_given
    ] = None,
    *,
    wait: Annotated[float, between(0, 3_600)] = 0.2,
) -> Any:
    """Try stages again on an item, after waits that start from `wait` seconds and double.

    It tries again after any of `errors`. By default, that is every error but pipekit's own, as
    those would only happen again.

    >>> replies = [ConnectionError(), "ok"]
    >>> def fetch(url):
    ...     reply = replies.pop(0)
    ...     if isinstance(reply, Exception):
    ...         raise reply
    ...     return reply
    >>> retry(fetch, errors=ConnectionError, wait=0)("https://example.com")
    'ok'
    """
    try:
        return _attempt(item, pipeline)
    except Exception as error:
        first = error
    return _try_again(first, item, pipeline, attempts, errors, wait)


@stage(
    kind="stream",
    stepwise=True,
    state="instance",
    splits=False,
    may_stop=False,
    mutates=False,
    keeps=lambda *settings, **named: slice(None),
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
        self.gap = float(per) / float(n)
        """The seconds between two items."""
        self.due = 0.0
        """When the next item may pass."""

    def __call__(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            now = time.monotonic()
            if now < self.due:
                WAITER.get().sleep(self.due - now)
                now = self.due
            self.due = now + self.gap
            yield item
