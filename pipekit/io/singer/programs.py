"""Running a tap or a target: with no shell, its stderr shown, and nothing of it left behind."""

import os
import pathlib
import shlex
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from io import TextIOWrapper
from itertools import pairwise
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Annotated, Any

from pipekit import DataError
from pipekit.plugin import (
    Context,
    Role,
    decode_json,
    encode_json,
    encode_json_lines,
    listing,
    secrets_in_config,
    shorten,
)
from pipekit.transport.processes import end_group

Command = Annotated[str | list[str], Role.COMMAND]
Document = Annotated[Mapping[str, Any] | str | os.PathLike[str] | None, Role.PATH]


class Program(ExitStack):
    """A running tap or target. Each option is a path, or a value to pass in a private file."""

    def __init__(
        self, context: Context, command: Command, *flags: str, stdin: int = DEVNULL, **options: Any
    ) -> None:
        super().__init__()
        self.context = context
        words = shlex.split(command) if isinstance(command, str) else list(command)
        if not words:
            raise DataError("the command is empty")
        self.name = os.path.basename(words[0])
        self.log_tail: deque[str] = deque(maxlen=5)
        context.on_exit(self.close)
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="pipekit-"))
        for name, value in options.items():
            if value is not None:
                path = value if isinstance(value, str) else _save(folder, name, value)
                words += [f"--{name}", path]
        for flag, path in pairwise(words):
            if flag in ("--config", "-c"):
                context.keep_secret(_secrets_in_file(path))
        config = options.get("config")
        self.config = decode_json(encode_json(config)) if isinstance(config, Mapping) else None
        self.config_file = pathlib.Path(folder, "config.json")
        try:
            self.process: Any = Popen(
                [*words, *flags], bufsize=0, stdin=stdin, stdout=PIPE,
                stderr=PIPE, start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            raise DataError(
                f"{words[0]} cannot be started: {error.strerror}\ninstall it, or give its path"
            ) from None
        self.logger = threading.Thread(target=self._show_log, daemon=True)
        self.logger.start()
        self.callback(self._end)

    def _show_log(self) -> None:
        with TextIOWrapper(self.process.stderr, errors="replace") as log:
            while line := log.readline(2**16):
                shown = shorten(self.context.hide(line.rstrip()).expandtabs(), 2**16)
                self.log_tail.append(shown)
                with suppress(OSError, ValueError):
                    sys.stderr.write(shown + "\n")

    def while_idle(self) -> None:
        """End the children of a program that has failed, as they may keep its pipe open."""
        self.context.check_cancelled()
        if self.process.poll():
            end_group(self.process)

    def check_exit(self) -> None:
        while True:
            with suppress(TimeoutExpired):
                status = self.process.wait(0.1)
                break
            self.context.check_cancelled()
        self.logger.join(1)
        if status:
            end = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
            raise DataError("\n".join([f"{self.name} {end}", *self.log_tail]))

    def check_config_kept(self, bookmark: str | None) -> None:
        """Fail if the program wrote to a temporary config, as the next run would not get that."""
        if problem := self._rescue_config():
            resume = f'; to keep the state, add name="{bookmark}"' if bookmark else ""
            raise DataError(problem + resume)

    def _rescue_config(self) -> str | None:
        """Save what the program changed in a temporary config, and return a message about it."""
        given, self.config = self.config, None
        try:
            written = decode_json(self.config_file.read_text("utf-8"))
        except (OSError, ValueError):
            return None
        if given is None or not isinstance(written, dict):
            return None
        if not (changes := {key: new for key, new in written.items() if new != given.get(key)}):
            return None
        path = _save(tempfile.mkdtemp(prefix="pipekit-"), "changes", changes)
        return (
            f"{self.name} changed {listing(changes)} in its config, which was a temporary file\n"
            f"put the config in a file, with the new values from {path}, and give that as config="
        )

    def _end(self) -> None:
        end_group(self.process)
        if problem := self._rescue_config():
            self.context.notice(problem.replace("\n", "; "))
        self.logger.join(10)  # the end of its log may say why it ended
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            pipe.close()


def _secrets_in_file(path: str) -> set[str]:
    """Return the secrets of a config file. A pipe is not read, as the program needs it."""
    with suppress(OSError, ValueError, DataError):
        if os.path.isfile(path):
            config = decode_json(pathlib.Path(path).read_text("utf-8-sig"))
            return secrets_in_config(config)
    return set()


def _save(folder: str, name: str, value: Any) -> str:
    path = os.path.join(folder, f"{name}.json")
    with open(path, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(encode_json_lines([value]))
    return path
