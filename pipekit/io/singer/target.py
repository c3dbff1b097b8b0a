"""Another program's Singer target as a sink."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import BufferedWriter
from subprocess import PIPE
from typing import Any

from pipekit import Checkpoint, DataError, Sink, stage
from pipekit.io.singer.programs import Command, Document, Program
from pipekit.io.singer.writer import MessageSink, state_line
from pipekit.plugin import Context, JsonError, Keys, Method, Needs, decode_json, key_fields


class _Target(MessageSink):
    """The target starts when all records are in, so a run that fails sends it nothing."""

    def __init__(
        self, context: Context, command: Command, config: Any, *stream_settings: Any
    ) -> None:
        super().__init__(*stream_settings)
        self.context, self.command, self.config = context, command, config

    def confirm_checkpoints(self, reached: dict[str | None, Checkpoint]) -> None:
        states = {key: one for key, one in reached.items() if one.state is not None}
        with Program(self.context, self.command, stdin=PIPE, config=self.config) as target:
            echoes: deque[bytes] = deque(maxlen=100)
            lines = open(target.process.stdout.fileno(), "rb", closefd=False)  # noqa: SIM115
            listener = threading.Thread(target=echoes.extend, args=[lines], daemon=True)
            listener.start()
            has_read_all = False
            with suppress(BrokenPipeError), BufferedWriter(target.process.stdin) as pipe:
                pipe.writelines(self.messages())
                pipe.writelines(state_line(checkpoint.state) for checkpoint in states.values())
                pipe.flush()
                has_read_all = True
            target.check_exit()
            listener.join(5)
        if not has_read_all:
            raise DataError(
                f"{target.name} ended before it had read all messages\nsee its log above"
            )
        echoed = list(_values(echoes))
        for key, checkpoint in states.items():
            if checkpoint.state not in echoed:
                del reached[key]
                self.context.notice(
                    f"{target.name} did not confirm the last STATE, so the old one is kept"
                )


def _values(lines: deque[bytes]) -> Iterator[Any]:
    for line in list(lines):
        with suppress(JsonError):
            yield decode_json(line.decode(errors="replace"))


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
