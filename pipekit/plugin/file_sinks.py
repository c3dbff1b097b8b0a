"""What all file sinks share: one atomic file or stdout, an encoding, and compression."""

import codecs
import io
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from concurrent.futures import Future

_OTHER_FORMATS = (".csv", ".tsv", ".json", ".jsonl", ".txt", ".gz", ".xlsx")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""The characters that could command a terminal: all control codes but tab and newline."""
_PLACEHOLDER = re.compile(
    r"""
    \{ (?P<field> [^\W\d] [\w ]* ) \}
    (?= (?P<rest> [^/]* ) )  # the rest of the file's or the folder's name
    """,
    re.VERBOSE,
)


class TextSink(Sink):
    """A sink that writes text to a file or to stdout. A subclass defines `write`, and calls `put`.

    The text is encoded, and compressed if the file's name ends as in `.gz`. It goes to a draft,
    which replaces the file when the run commits. `appends` is true if the file has older lines.
    `rewritable` is true if what was written can still be taken back.
    """

    expected: Iterable[str] = ()
    """The fields that the source announced, for a header when no record comes."""

    def __init__(self, context: Context, path: Any, mode: Mode, encoding: str = "utf-8") -> None:
        self.context = context
        self.path = os.path.expanduser(path)
        self.encoding = encoding
        check_text_name(plain_name(self.path), context.label)
        self.compression = compression_of(self.path)

        is_stdout = path == "-"
        self.is_terminal = is_stdout and sys.stdout.isatty()
        self.rewritable = not is_stdout and not is_device(self.path)
        self.is_live = not self.rewritable
        self.commits_often = not self.rewritable
        exists = self.rewritable and holds_data(context, self.path)
        self.appends = exists and mode == "append"

        self.atomic: AtomicFile | None = None
        self.encoder = self._new_encoder()
        self._compressor = self._new_compressor()
        self._rendering: deque[Future[bytes]] = deque()
        """The text that threads are rendering, in the order in which it must be written."""

        if not self.rewritable:
            context.declare(Needs(only_shows=True))
        if is_stdout:
            stdout_sinks(context).append(self)
        else:
            replaces = self.rewritable and mode == "replace"
            context.declare(Needs(writes=self.path, replaces=replaces, exists=exists))
            self.atomic = start_draft(context, self.path, append=mode == "append")
        if self.appends:
            self.continue_file()

    def begin(self, layout: Layout) -> None:
        self.expected = layout.fields or self.expected

    def _new_encoder(self) -> codecs.IncrementalEncoder:
        return codecs.getincrementalencoder(self.encoding)()

    def _new_compressor(self) -> Any:
        return compressor(self.compression) if self.compression else None

    def continue_file(self) -> None:
        """Get ready to add lines after those of the old file."""
        last = "\n"
        for block in Input(self.path, self.encoding).blocks():
            last = block.text[-1:] or last
        self.encoder.encode("")  # the file has its byte-order mark already
        ends_in_newline = last in "\r\n"
        self.put("" if ends_in_newline else "\n")

    def start_over(self) -> None:
        """Empty the draft."""
        assert self.atomic
        self.atomic.file.seek(0)
        self.atomic.file.truncate()
        self.encoder = self._new_encoder()
        self._compressor = self._new_compressor()

    def take_back(self) -> Iterator[str]:
        """Empty the draft, and yield the lines that it had."""
        import shutil
        import tempfile

        assert self.atomic
        self._catch_up()
        with tempfile.TemporaryFile() as copy:
            if self._compressor:
                self.atomic.file.write(self._compressor.flush())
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
        """Write text that is encoded as UTF-8 already. The sink's encoding must be UTF-8 too."""
        if self.is_terminal:
            self.put(data.decode())
        else:
            self.put_bytes(data)

    def put_bytes(self, data: bytes) -> None:
        self._catch_up()
        self._put_now(data)

    @property
    def takes_arrow(self) -> bool:
        """Whether `put_later` can be used."""
        return self.encoding.lower() in ("utf-8", "utf8") and not self.is_terminal

    def put_later(self, render: Callable[[], Any]) -> None:
        """Call `render` on a thread while the run goes on, and write its UTF-8 bytes in order."""
        self._rendering.append(threads_of(self.context).submit(render))
        self._catch_up(most_pending=0 if self.is_live else thread_count())

    def _catch_up(self, most_pending: int = 0) -> None:
        """Write what the threads have rendered. Wait for them while too much is pending."""
        pending = self._rendering
        while pending and (len(pending) > most_pending or pending[0].done()):
            self._put_now(pending.popleft().result())

    def _put_now(self, data: bytes) -> None:
        if not self.atomic:
            write_stdout(data, self.encoding)
            return
        if self._compressor:
            data = self._compressor.compress(data)
        self.atomic.file.write(data)
        if self.is_live:
            self.atomic.file.flush()

    def finish(self) -> None:
        """Write all that is pending. A subclass that overrides it calls `super().finish()` last."""
        self._catch_up()
        if self.atomic and self._compressor:
            self.atomic.file.write(self._compressor.flush())


class BinarySink(Sink):
    """A sink for a format whose files are valid only once they are complete, such as Parquet.

    A subclass writes bytes to the draft `self.atomic.file`. `ending` is the format's file
    extension, without the dot.
    """

    layout = Layout()

    def __init__(self, context: Context, path: str, mode: Mode, ending: str) -> None:
        self.context = context
        self.path = os.path.expanduser(path)
        if not _suits_format(self.path, ending):
            raise PipelineError(
                f"{context.label} writes a file of its own format\nend the name in .{ending}"
            )
        exists = holds_data(context, self.path)
        self.appends = exists and mode == "append"
        context.declare(Needs(writes=self.path, replaces=mode == "replace", exists=exists))
        self.atomic = start_draft(context, self.path, append=self.appends)

    def begin(self, layout: Layout) -> None:
        if layout.fields or layout.types:
            self.layout = layout


def _suits_format(path: str, ending: str) -> bool:
    """Tell whether a binary format with this file extension can be written to a path."""
    if path == os.devnull:
        return True
    if path == "-" or is_device(path):
        return False
    extension = os.path.splitext(path)[1].lower()
    if extension == f".{ending}":
        return True
    if ending == "xlsx":  # Excel opens a workbook under no other extension
        return False
    return extension not in _OTHER_FORMATS


def check_width(columns: Sized) -> None:
    """Refuse more than `MAX_COLUMNS` columns, as when each record brings fields of its own."""
    if len(columns) > MAX_COLUMNS:
        raise DataError(
            f"the records have more different fields than the limit of {MAX_COLUMNS:,} columns\n"
            "pick some with select, or write JSON Lines"
        )


def check_by(path: Any = "-", *settings: Any, by: Texts = None, **others: Any) -> None:
    """Check a file sink's path, which needs a `{field}` for each of `by`. Give it as `check=`."""
    if not isinstance(path, str):
        return
    if is_url(path):
        raise PipelineError("a URL can only be read\ngive the path of a file")
    check_location(path)
    if in_bucket(path):
        check_target(path, append=others.get("mode") == "append")
    if not isinstance(by, str | list):
        return
    for name in listed(by):
        if f"{{{name}}}" not in path:
            raise ValueError(f'the path has no {{{name}}}\nwrite one such as "out/{{{name}}}.csv"')


def _check_is_filled(path: str, by: list[str]) -> None:
    """Refuse a `{name}` that `by` does not fill, unless a file or a folder has that very name."""
    unfilled = []
    for placeholder in _PLACEHOLDER.finditer(path):
        literal_path = path[: placeholder.end("rest")]
        if placeholder["field"] not in by and not os.path.exists(literal_path):
            unfilled.append(placeholder["field"])
    if unfilled:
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
    """Return the sink that writes a file. With `by`, it writes one file for each key.

    `make(context, path)` returns the `TextSink` or the `BinarySink` of one file.
    """
    if in_bucket(os.fspath(path)):
        check_target(path, append=mode == "append")
    _check_is_filled(os.path.expanduser(path), listed(by))
    if not by:
        return make(context, path)
    from pipekit.plugin.by_key import ByKey  # it loads the sorter

    if is_text:
        check_text_name(plain_name(path), context.label)
    return ByKey(context, path, listed(by), mode, make)
