"""What all file sinks share: one atomic file or stdout, an encoding, and compression."""

import codecs
import io
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from pipekit.core.errors import DataError, PipelineError, Refused, show
from pipekit.core.labels import quote
from pipekit.core.locations import check_location, in_bucket, is_url
from pipekit.plugin.drafts import holds_data, start_draft
from pipekit.plugin.settings import Mode
from pipekit.plugin.stdout import stdout_sinks, write_stdout
from pipekit.plugin.threads import thread_count, threads_of
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Needs
from pipekit.runtime.protocols import Layout, Sink
from pipekit.transport.atomic import AtomicFile, is_device
from pipekit.transport.compression import compression_of, compressor, open_compressed, plain_name
from pipekit.transport.file_types import check_text_name
from pipekit.transport.input import MAX_COLUMNS, Input
from pipekit.transport.uploads import check_target
from pipekit.values.fields import Texts, listed

_TEXT_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".txt", ".gz", ".xlsx")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class TextSink(Sink):
    """A sink that writes text to a draft or to stdout, encoded, and compressed as its name says.

    A subclass defines `write`, which calls `put`. `appends` says that the file has older lines,
    and `rewritable` that what it wrote can still be taken back.
    """

    expected: Iterable[str] = ()
    """The fields that the source announced, for a header when no record comes."""

    def __init__(self, context: Context, path: Any, mode: Mode, encoding: str = "utf-8") -> None:
        self.context, self.path, self.encoding = context, os.path.expanduser(path), encoding
        self.rendering: deque[Any] = deque()
        check_text_name(plain_name(self.path), context.label)
        self.compression = compression_of(self.path)
        self.rewritable = path != "-" and not is_device(self.path)
        self.commits_often = self.is_live = not self.rewritable
        exists = self.rewritable and holds_data(context, self.path)
        self.appends = exists and mode == "append"
        self.atomic: AtomicFile | None = None
        self.is_terminal = path == "-" and sys.stdout.isatty()
        self._restart()
        if not self.rewritable:
            context.declare(Needs(only_shows=True))
        if path == "-":
            stdout_sinks(context).append(self)
        else:
            replaces = self.rewritable and mode == "replace"
            context.declare(Needs(writes=self.path, replaces=replaces, exists=exists))
            self.atomic = start_draft(context, self.path, append=mode == "append")
        if self.appends:
            self.continue_file()

    def begin(self, layout: Layout) -> None:
        self.expected = layout.fields or self.expected

    def _restart(self) -> None:
        self.encoder = codecs.getincrementalencoder(self.encoding)()
        self.zipper = compressor(self.compression) if self.compression else None

    def continue_file(self) -> None:
        """Get ready to add lines after those of the old file."""
        last = "\n"
        for block in Input(self.path, self.encoding).blocks():
            last = block.text[-1:] or last
        self.encoder.encode("")  # the file has its byte-order mark already
        self.put("" if last in "\r\n" else "\n")

    def start_over(self) -> None:
        """Empty the draft."""
        assert self.atomic
        self.atomic.file.seek(0)
        self.atomic.file.truncate()
        self._restart()

    def take_back(self) -> Iterator[str]:
        """Empty the draft, and yield the lines that it had."""
        import shutil
        import tempfile

        assert self.atomic
        self._catch_up()
        with tempfile.TemporaryFile() as copy:
            self.atomic.file.write(self.zipper.flush() if self.zipper else b"")
            self.atomic.file.seek(0)
            shutil.copyfileobj(self.atomic.file, copy)
            self.start_over()
            copy.seek(0)
            binary: Any = open_compressed(copy, self.compression) if self.compression else copy
            yield from io.TextIOWrapper(binary, self.encoding, newline="")

    def put(self, text: str) -> None:
        """Write text, or raise `Refused` if the encoding lacks one of its characters."""
        if self.is_terminal:
            text = _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        try:
            self.put_bytes(self.encoder.encode(text))
        except UnicodeEncodeError as error:
            letter = show(error.object[error.start])
            raise Refused(
                f"{letter} cannot be written in {self.encoding}"
                "\nremove it, or choose an encoding= that has it"
            ) from None

    def put_utf8(self, data: bytes) -> None:
        """Write text that is UTF-8 already, as the file must be too."""
        if self.is_terminal:
            self.put(data.decode())
        else:
            self.put_bytes(data)

    def put_later(self, render: Callable[[], Any]) -> None:
        """Write in its turn the UTF-8 that a thread renders, while the run goes on."""
        self.rendering.append(threads_of(self.context).submit(render))
        self._catch_up(0 if self.is_live else thread_count())

    def _catch_up(self, most: int = 0) -> None:
        while len(self.rendering) > most or (self.rendering and self.rendering[0].done()):
            self._put_now(self.rendering.popleft().result())

    @property
    def takes_arrow(self) -> bool:
        """Whether `put_later` can be used."""
        return self.encoding.lower() in ("utf-8", "utf8") and not self.is_terminal

    def put_bytes(self, data: bytes) -> None:
        self._catch_up()
        self._put_now(data)

    def _put_now(self, data: bytes) -> None:
        if self.atomic:
            self.atomic.file.write(self.zipper.compress(data) if self.zipper else data)
            if self.is_live:
                self.atomic.file.flush()
        else:
            write_stdout(data, self.encoding)

    def finish(self) -> None:
        """Write all that waits. A subclass that defines it calls this one last."""
        self._catch_up()
        if self.atomic and self.zipper:
            self.atomic.file.write(self.zipper.flush())


class BinarySink(Sink):
    """A sink that writes one file of a format, which is whole only at its end.

    A subclass writes to the draft `atomic.file`. `ending` is that of the format's names.
    """

    layout = Layout()

    def __init__(self, context: Context, path: str, mode: Mode, ending: str) -> None:
        self.context, self.path = context, os.path.expanduser(path)
        own = os.path.splitext(path)[1].lower()
        if path != os.devnull and (
            path == "-"
            or is_device(self.path)
            or (own != f".{ending}" and (ending == "xlsx" or own in _TEXT_ENDINGS))
        ):
            raise PipelineError(
                f"{context.label} writes a file of its own format\nend the name in .{ending}"
            )
        exists = holds_data(context, self.path)
        self.appends = exists and mode == "append"
        context.declare(Needs(writes=self.path, replaces=mode == "replace", exists=exists))
        self.atomic = start_draft(context, self.path, append=self.appends)

    def begin(self, layout: Layout) -> None:
        self.layout = layout if layout.fields or layout.types else self.layout


def check_width(columns: Sized) -> None:
    """Refuse a header past the limit, as when each record brings fields of its own."""
    if len(columns) > MAX_COLUMNS:
        raise DataError(
            f"the records have more different fields than the limit of {MAX_COLUMNS:,} columns\n"
            "pick some with select, or write JSON Lines"
        )


def check_by(path: Any = "-", *settings: Any, by: Texts = None, **others: Any) -> None:
    """Check a file sink's path, and that it has a place for each of `by`. It serves as `check=`."""
    if isinstance(path, str):
        if is_url(path):
            raise PipelineError("a URL can only be read\ngive the path of a file")
        check_location(path)
        if in_bucket(path):
            check_target(path, append=others.get("mode") == "append")
    for name in listed(by) if isinstance(path, str) and isinstance(by, str | list) else ():
        if f"{{{name}}}" not in path:
            raise ValueError(f'the path has no {{{name}}}\nwrite one such as "out/{{{name}}}.csv"')


def _check_is_filled(path: str, by: list[str]) -> None:
    """Refuse a `{name}` that `by` does not fill, unless a file or a folder has that very name."""
    places = list(re.finditer(r"\{([^\W\d][\w ]*)\}(?=([^/]*))", path))
    names = [one[1] for one in places if not os.path.exists(path[: one.end(2)])]
    if unfilled := [name for name in names if name not in by]:
        wanted = ", ".join(map(quote, dict.fromkeys([*by, *unfilled])))
        raise PipelineError(
            f"nothing fills in the {{{unfilled[0]}}} of {path}\n"
            f"write by=[{wanted}]; or if that is its name, create it first"
        )


def file_sink(
    context: Context,
    path: Any,
    mode: Mode,
    by: Texts,
    make: Callable[[Context, str], Sink],
    *,
    is_text: bool = True,
) -> Sink:
    """Make the sink for one file, or with `by`, for one file for each key.

    `make(context, path)` returns the `TextSink` or the `BinarySink` of one file.
    """
    if in_bucket(os.fspath(path)):
        check_target(path, append=mode == "append")
    _check_is_filled(os.path.expanduser(path), listed(by))
    if not by:
        return make(context, path)
    from pipekit.plugin.by_key import ByKey

    if is_text:
        check_text_name(plain_name(path), context.label)
    return ByKey(context, path, listed(by), mode, make)
