"""Streaming and running a row of stages."""

import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import compress, repeat
from operator import length_hint
from typing import Any

from pipekit.engine.compiler import Hooks, fuse, segments
from pipekit.engine.delivery import Drain, open_sink
from pipekit.engine.flow import add_steps, connect, splits
from pipekit.engine.options import Options
from pipekit.engine.report import Report
from pipekit.engine.run import Run
from pipekit.engine.sources import spans
from pipekit.language.write import label
from pipekit.model.errors import PipelineError, show
from pipekit.model.parts import Flow, Origin, Part
from pipekit.model.stage import Stage


def check_input(stages: tuple[Stage, ...], items: Any) -> None:
    has_source = bool(stages) and stages[0].kind == "source"
    if has_source and items is not None:
        raise PipelineError(f"{label(stages[0])} is the source, so the pipeline takes no items")
    if not has_source and items is None:
        raise PipelineError("the pipeline has no source\npass it items, or start it with a source")
    is_many = (
        isinstance(items, Iterable) or hasattr(items, "__aiter__") or hasattr(items, "__getitem__")
    )
    if not has_source and (isinstance(items, str | bytes | dict) or not is_many):
        raise PipelineError(
            f"{show(items)} is one item\nput it in a list, or call the pipeline on it"
        )


def _flow(run: Run, stages: tuple[Stage, ...], items: Any) -> Flow:
    given = iter(()) if items is None else spans(run, None, iter([Part(run.iterate(items))]))
    return connect(run, stages)(given)


def stream(stages: tuple[Stage, ...], items: Any, *, verbose: bool = False) -> Iterator[Any]:
    check_input(stages, items)
    if stages and stages[-1].kind == "sink":
        raise PipelineError(f"{label(stages[-1])} is a sink, so nothing comes out\nuse .run()")
    run = Run(stages, Options(verbose=verbose, counts=False))
    is_one_loop = all(stage.is_fused for stage in stages) and len([*segments(stages)]) == 1
    if is_one_loop and not verbose:
        # With nothing to open or to trace, a record's number is all the mark that it needs.
        steps, ticks = add_steps(run, stages, intact=True), repeat(True, sys.maxsize)

        def fail(index: int, error: Exception, mark: None, item: Any, partly: bool) -> None:
            number = sys.maxsize - length_hint(ticks)
            raise run.failure(steps[index], error, (number, None, item, Origin()), item)

        flow = fuse(stages, run, Hooks(fail), marks=False).build("flow")
        return flow(compress(run.iterate(items), ticks))  # type: ignore[no-any-return]
    return _stream(run, items)


def _stream(run: Run, items: Any) -> Iterator[Any]:
    with run:
        for span in _flow(run, run.stages, items):
            for _, item in span.pairs:
                yield item


def execute(run: Run, items: Any) -> Report[Any]:
    """Run to the end, with a commit at each checkpoint that allows one, and one at the end."""
    stages, options = run.stages, run.options
    check_input(stages, items)
    results: list[Any] = []

    def collect(flow: Flow) -> Iterator[None]:
        for span in flow:
            results.extend(item for _, item in span.pairs)
            yield

    with _ending_on_signals(), run, _progress(run):
        run.open_stores()
        has_sink = bool(stages) and stages[-1].kind == "sink"
        flow = _flow(run, stages[: len(stages) - has_sink], items)
        drain: Drain = collect
        if has_sink:
            drain = open_sink(run, stages[-1], intact=not splits(stages[:-1]))
        else:
            run.single_commit = "the results are handed over only at the end"
        if options.commit_every and run.single_commit and not options.dry_run:
            raise PipelineError(
                f"commit_every cannot work here: {run.single_commit}\nchange that, or do without"
            )
        for _ in drain(flow):
            if run.pending and not run.single_commit:
                run.commit(is_last=False)
        run.commit(is_last=True)
        if run.rejects and run.rejects.holds_old and not (run.rejects.append or run.keeps_outputs):
            run.notice(f"{options.rejects} held the rejects of an earlier run, which are replaced")
        if options.dry_run:
            for _, transaction in run.transactions:
                transaction.rollback()
    return run.report(results)


@contextmanager
def _ending_on_signals() -> Iterator[None]:
    """Roll back on SIGTERM or SIGHUP as on Ctrl-C, and then die of it after all."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [
        getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if is_main and hasattr(signal, name)
    ]
    unhandled = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    received = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        raise KeyboardInterrupt

    for number in unhandled:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _progress(run: Run) -> Iterator[None]:
    """After a second, show a bar. It looks at the counts from aside, at no cost to the run."""
    if not run.options.progress or run.tracer or not sys.stderr.isatty():
        yield
        return
    done = threading.Event()

    def follow() -> None:
        if done.wait(1):
            return
        from tqdm import tqdm

        with tqdm(unit=" records", unit_scale=True, leave=False, initial=run.read) as bar:
            while not done.wait(0.1):
                if share := run.share_read():
                    bar.total = max(run.read / share, run.read)
                bar.update(run.read - bar.n)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
