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
from functools import partial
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


_LOG_LINES_IN_ERROR = 5
_LONGEST_LOG_LINE = 2**16
_SECONDS_BETWEEN_POLLS = 0.1
_OWNER_ONLY = 0o600


class Program(ExitStack):
    """A running tap or target, which ends when its `with` block or the run does.

    Each of the `options` becomes `--name PATH`. One that is not a path is saved in a private file.
    """

    def __init__(
        self, context: Context, command: Command, *flags: str, stdin: int = DEVNULL, **options: Any
    ) -> None:
        super().__init__()
        self.context = context
        words = shlex.split(command) if isinstance(command, str) else list(command)
        if not words:
            raise DataError("the command is empty")
        self.name = os.path.basename(words[0])
        self.log_tail: deque[str] = deque(maxlen=_LOG_LINES_IN_ERROR)
        context.on_exit(self.close)

        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="pipekit-"))
        words += _as_arguments(options, folder)
        for flag, path in pairwise(words):
            if flag in ("--config", "-c"):
                context.keep_secret(_secrets_in_file(path))
        self.config_file = pathlib.Path(folder, "config.json")
        self.saved_config: dict[str, Any] | None = None
        """What `config_file` held at the start, until it has been compared with that file."""
        if isinstance(options.get("config"), Mapping):
            self.saved_config = decode_json(encode_json(options["config"]))

        self.process: Any = _start([*words, *flags], stdin)
        self.logger = threading.Thread(target=self._show_log, daemon=True)
        self.logger.start()
        self.callback(self._end)

    def _show_log(self) -> None:
        """Copy the program's stderr to ours, with the secrets masked."""
        with TextIOWrapper(self.process.stderr, errors="replace") as log:
            while line := log.readline(_LONGEST_LOG_LINE):
                masked = self.context.hide(line.rstrip())
                shown = shorten(masked.expandtabs(), _LONGEST_LOG_LINE)
                self.log_tail.append(shown)
                with suppress(OSError, ValueError):
                    sys.stderr.write(shown + "\n")

    def while_idle(self) -> None:
        """End the children of a program that has failed, as they may keep its pipe open."""
        self.context.check_cancelled()
        if self.process.poll():
            end_group(self.process)

    def check_exit(self) -> None:
        """Wait for the program to exit. If it has failed, raise an error with its last log."""
        status = self._wait()
        self.logger.join(timeout=1)
        if status == 0:
            return
        if status < 0:
            summary = f"{self.name} was killed by signal {-status}"
        else:
            summary = f"{self.name} exited with status {status}"
        raise DataError("\n".join([summary, *self.log_tail]))

    def _wait(self) -> int:
        """Return the exit status, unless the run is cancelled first."""
        while True:
            with suppress(TimeoutExpired):
                return int(self.process.wait(_SECONDS_BETWEEN_POLLS))
            self.context.check_cancelled()

    def check_config_kept(self, bookmark: str | None) -> None:
        """Fail if the program wrote to a temporary config, as the next run would not get that."""
        problem = self._rescue_config()
        if not problem:
            return
        if bookmark:
            problem += f'; to keep the state, add name="{bookmark}"'
        raise DataError(problem)

    def _rescue_config(self) -> str | None:
        """Save what the program changed in a temporary config, and return a message, just once."""
        before = self.saved_config
        self.saved_config = None
        if before is None:
            return None
        try:
            after = decode_json(self.config_file.read_text("utf-8"))
        except (OSError, ValueError):
            return None
        if not isinstance(after, dict):
            return None
        changes = {key: value for key, value in after.items() if value != before.get(key)}
        if not changes:
            return None
        path = _save_privately(tempfile.mkdtemp(prefix="pipekit-"), "changes", changes)
        return (
            f"{self.name} changed {listing(changes)} in its config, which was a temporary file\n"
            f"put the config in a file, with the new values from {path}, and give that as config="
        )

    def _end(self) -> None:
        end_group(self.process)
        if problem := self._rescue_config():
            self.context.notice(problem.replace("\n", "; "))
        self.logger.join(timeout=10)  # the end of its log may say why it ended
        if self.process.stdin:
            self.process.stdin.close()
        self.process.stdout.close()


def _as_arguments(options: Mapping[str, Any], folder: str) -> list[str]:
    """Return `--name PATH` for each option that is given. Values are saved in `folder`."""
    arguments = []
    for name, value in options.items():
        if value is None:
            continue
        path = value if isinstance(value, str) else _save_privately(folder, name, value)
        arguments += [f"--{name}", path]
    return arguments


def _start(words: list[str], stdin: int) -> Popen[bytes]:
    """Start a program in a process group of its own, so that its children can be ended too."""
    try:
        return Popen(
            words, bufsize=0, stdin=stdin, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
    except OSError as error:
        raise DataError(
            f"{words[0]} cannot be started: {error.strerror}\ninstall it, or give its path"
        ) from None


def _secrets_in_file(path: str) -> set[str]:
    """Return the secrets of a config file. A pipe is not read, as the program needs it."""
    with suppress(OSError, ValueError, DataError):
        if os.path.isfile(path):
            config = decode_json(pathlib.Path(path).read_text("utf-8-sig"))
            return secrets_in_config(config)
    return set()


def _save_privately(folder: str, name: str, value: Any) -> str:
    """Save a value as a JSON file that only its owner can read, and return its path."""
    path = os.path.join(folder, f"{name}.json")
    with open(path, "wb", opener=partial(os.open, mode=_OWNER_ONLY)) as file:
        file.write(encode_json_lines([value]))
    return path
