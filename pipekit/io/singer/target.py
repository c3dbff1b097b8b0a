"""`singer_target`, the sink that runs another program's Singer target."""

import threading
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from io import BufferedWriter
from subprocess import PIPE
from typing import Any

from pipekit import Checkpoint, DataError, Sink, stage
from pipekit.io.singer.programs import Command, Document, Program
from pipekit.io.singer.writer import MessageSink, state_line
from pipekit.plugin import Context, JsonError, Keys, Method, Needs, decode_json, key_fields

_MOST_LINES_KEPT = 100
"""A confirmed STATE is looked for among so many of the last lines that a target prints."""


class _Target(MessageSink):
    """Starts the target when all records are in, so that a run that fails sends it nothing."""

    def __init__(
        self,
        context: Context,
        command: Command,
        config: Document,
        stream: str | None,
        key: Keys,
        schema: Mapping[str, Any] | None,
    ) -> None:
        super().__init__(stream, key, schema)
        self.context = context
        self.command = command
        self.config = config

    def confirm_checkpoints(self, reached: dict[str | None, Checkpoint]) -> None:
        """Run the target, and take out each checkpoint whose STATE it has not printed."""
        states = {key: one.state for key, one in reached.items() if one.state is not None}
        with Program(self.context, self.command, stdin=PIPE, config=self.config) as target:
            printed = self._feed(target, states.values())
        for key, state in states.items():
            if state not in printed:
                del reached[key]
                self.context.notice(
                    f"{target.name} did not confirm the last STATE, so the old one is kept"
                )

    def _feed(self, target: Program, states: Iterable[Any]) -> list[Any]:
        """Send the messages and then the states, and return the last values that it prints."""
        last_lines: deque[bytes] = deque(maxlen=_MOST_LINES_KEPT)
        stdout = open(target.process.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115
        listener = threading.Thread(target=last_lines.extend, args=[stdout], daemon=True)
        listener.start()

        has_read_all = False
        with suppress(BrokenPipeError), BufferedWriter(target.process.stdin) as pipe:
            pipe.writelines(self.take_messages())
            pipe.writelines(map(state_line, states))
            pipe.flush()
            has_read_all = True
        target.check_exit()
        listener.join(timeout=5)
        if not has_read_all:
            raise DataError(
                f"{target.name} ended before it had read all messages\nsee its log above"
            )
        return _json_values(list(last_lines))


def _json_values(lines: list[bytes]) -> list[Any]:
    """Return the values of the lines that are JSON."""
    values = []
    for line in lines:
        with suppress(JsonError):
            values.append(decode_json(line.decode(errors="replace")))
    return values


def _has_key(*settings: Any, key: Any = None, **named: Any) -> bool:
    return bool(key)


@stage(kind="sink", takes_run=True, mutates=False, upserts=_has_key)
def singer_target(
    context: Context,
    command: Command,
    config: Document = None,
    *,
    stream: str | None = None,
    key: Method[Keys] = None,
    schema: Mapping[str, Any] | None = None,
) -> Sink:
    """Run a Singer target on the messages that `write_singer` would print.

    A tap's STATE is saved only if the target confirms it.

    >>> singer_target("target-jsonl", config={"destination_path": "out"}, stream="users").names
    ['singer_target("target-jsonl", config={"destination_path": "out"}, stream="users")']
    """
    uses_stream_keys = stream is None and key is None
    context.declare(Needs(upserts=bool(key) or uses_stream_keys, key=key_fields(key)))
    return _Target(context, command, config, stream, key, schema)
