"""A run of its own for a stage such as `parallel`, where it gets the members of one list."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from pipekit.core.binder import Binder
from pipekit.core.errors import StageError
from pipekit.core.stage import Stage
from pipekit.core.waiting import WAITER, need_asyncio
from pipekit.runtime.execute import results_of
from pipekit.runtime.options import Options
from pipekit.runtime.run import Run


def through_own_run(stage: Stage, binder: Binder, items: Iterable[Any]) -> Iterator[Any]:
    """Pass items through a map stage that takes a run. Its errors are its inner stages' own."""
    rest = iter(items)
    first = list(islice(rest, 2))
    if len(first) < 2:  # workers would not make one item any quicker
        yield from map(binder.bind_for_items(stage).func, first)
        return
    run = Run((stage,), Options(counts=False))
    run.binder.tally = binder.tally
    if binder.unknown_spelling:
        run.binder.unknown_spelling = binder.unknown_spelling
    try:
        if binder.verb == "call_async":
            need_asyncio("parallel")
        if binder.verb == "call_async" or WAITER.get().is_task:
            yield from _without_blocking(run, [*first, *rest])
        else:
            yield from results_of(run, chain(first, rest))
        return
    except StageError as error:
        cause = error.cause or error
        cause.add_note(f"in {error.stage}, on member {error.record}")
    raise cause


def _without_blocking(run: Run, items: list[Any]) -> list[Any]:
    from pipekit.runtime.event_loop import off_the_loop  # asyncio is slow to import

    work = off_the_loop(run, lambda: list(results_of(run, items)))
    results: list[Any] = WAITER.get().wait(work)
    return results
