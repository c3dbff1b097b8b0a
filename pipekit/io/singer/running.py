"""Other people's taps and targets as a source and a sink."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pipekit.engine.run import Run, Step
from pipekit.io.files.input import Input
from pipekit.io.json_text import JsonError, decode
from pipekit.io.resuming.bookmark import Bookmark
from pipekit.io.singer.catalog import select
from pipekit.io.singer.describing import Keys
from pipekit.io.singer.programs import Command, Document, Program
from pipekit.io.singer.reading import Reader, check_streams_seen, pass_on
from pipekit.io.singer.writing import MessageSink, state_line
from pipekit.model.errors import DataError, PipelineError
from pipekit.model.fields import loose
from pipekit.model.parts import Checkpoint, Part, Sink
from pipekit.model.stage import Names, listed
from pipekit.pipeline import stage


def _catalog(run: Run, command: Command, config: Any, given: Any) -> Any:
    """The catalog that was given, or else the one that the tap discovers, if it can."""
    if isinstance(given, str):
        return decode("".join(block.text for block in Input(given).blocks()))
    if given is not None:
        return given
    with closing(Program(run, command, "--discover", config=config)) as tap:
        text = tap.stdout.read().decode(errors="replace")
        with suppress(DataError):
            tap.check_exit()
            return decode(text)
    return None


@stage(kind="source", takes_run=True)
def singer_tap(
    step: Step,
    command: Command,
    config: Document = None,
    catalog: Document = None,
    stream: Names = None,
    *,
    replication_key: str | None = None,
    name: str | None = None,
) -> Iterator[Part]:
    """Run a Singer tap, and read its records. With `state=`, it goes on from its last STATE.

    `config` and `catalog` are paths or dicts. `stream` selects from the catalog that the tap
    discovers, and `replication_key` makes those streams incremental.

    >>> singer_tap("tap-postgres", config="db.json", stream="public-orders").names
    ['singer_tap("tap-postgres", config="db.json", stream="public-orders")']
    """
    run, wanted = step.run, listed(stream)
    bookmark = Bookmark(step, [step.stage], name)
    state = bookmark.load()
    if replication_key and not wanted:
        raise PipelineError("replication_key= is for the streams that stream= selects")
    if run.state:
        step.commits_itself = True
        run.adds_only = (
            'a tap with state may send only new records\nuse mode="append", or no state='
        )

    def at(value: Any) -> Checkpoint:
        return replace(
            bookmark.at(value), committed=partial(pass_on, run, value, or_print=False), state=value
        )

    def parts() -> Iterator[Part]:
        chosen, unwanted = catalog, None
        if wanted:
            chosen = _catalog(run, command, config or {}, catalog)
            if isinstance(chosen, dict) and isinstance(chosen.get("streams"), list):
                unwanted = select(chosen, wanted, replication_key)
            else:
                chosen = None
                run.notice(f"{step.label} discovers no catalog, so its streams are picked by name")

        def is_wanted(name: str) -> bool:
            if unwanted is not None:  # a stream's messages may have another name than its entry
                return name not in unwanted
            return not wanted or loose(name) in map(loose, wanted)

        def check_end() -> None:
            tap.check_exit()
            if wanted and unwanted is None and not reader.names:
                raise DataError(
                    f"{tap.name} gave no catalog with --discover, and no stream without"
                )
            check_streams_seen(wanted if unwanted is None else [], reader.names)
            if not reader.names and not wanted and not state:
                run.notice(f"{tap.name} sent no stream; most taps need one selected, with stream=")

        with closing(
            Program(run, command, config=config or {}, catalog=chosen, state=state)
        ) as tap:
            reader = Reader(
                Input(tap.name, pipe=tap.stdout, while_waiting=tap.while_idle), is_wanted, at
            )
            for part in reader.parts(check_end):
                yield part._replace(origin=tap.name)

    return parts()


class _Target(MessageSink):
    """The target starts when all records are in, so a run that fails sends it nothing."""

    def __init__(self, run: Run, command: Command, config: Any, *stream_settings: Any) -> None:
        super().__init__(*stream_settings)
        self.run, self.command, self.config = run, command, config

    def finish(self) -> None:
        run = self.run
        run.check_reject_share()
        states = (
            {}
            if run.stopped_early
            else {k: c for k, c in run.pending.items() if c.state is not None}
        )
        with closing(Program(run, self.command, feeds=True, config=self.config)) as target:
            echoes: deque[bytes] = deque(maxlen=100)
            lines = open(target.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115
            listener = threading.Thread(target=echoes.extend, args=[lines], daemon=True)
            listener.start()
            assert target.process.stdin
            has_read_all = False
            with (
                suppress(BrokenPipeError),
                target.process.stdin,
                open(target.process.stdin.fileno(), "wb", closefd=False) as pipe,
            ):
                pipe.writelines(self.messages())
                pipe.writelines(state_line(checkpoint.state) for checkpoint in states.values())
                pipe.flush()
                has_read_all = True
            target.check_exit()
            listener.join(5)
        if not has_read_all:
            raise DataError(f"{target.name} ended before it had read all messages")
        echoed = list(_values(echoes))
        for key, checkpoint in states.items():
            if checkpoint.state not in echoed:
                del run.pending[key]
                run.notice(f"{target.name} did not confirm the last STATE, so the old one is kept")


def _values(lines: deque[bytes]) -> Iterator[Any]:
    for line in list(lines):
        with suppress(JsonError):
            yield decode(line.decode(errors="replace"))


@stage(kind="sink", takes_run=True)
def singer_target(
    step: Step,
    command: Command,
    config: Document = None,
    *,
    stream: str | None = None,
    key: Keys = None,
    schema: Mapping[str, Any] | None = None,
) -> Sink:
    """Run a Singer target on the messages that `write_singer` would print.

    A tap's STATE is saved only if the target confirms it.

    >>> singer_target("target-jsonl", config={"destination_path": "out"}, stream="users").names
    ['singer_target("target-jsonl", config={"destination_path": "out"}, stream="users")']
    """
    return _Target(step.run, command, config, stream, key, schema)
