"""Reading a file, an object or a pipe as blocks of whole lines."""

import codecs
import contextlib
import io
import os
import select
import stat
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Annotated, Any, BinaryIO, NamedTuple, cast

from pipekit.core.errors import DataError
from pipekit.core.locations import in_bucket, is_url
from pipekit.core.traits import Role
from pipekit.transport.buckets import SMALL_OBJECT, ObjectReader
from pipekit.transport.compression import Compression, Unpacked, compression_of, matching_members
from pipekit.transport.file_types import SIGNATURE_BYTES, binary_type, is_compressed_as
from pipekit.transport.listing import Located, file_info, size_of

MAX_LINE = 64 * 2**20
"""The most bytes that one line may have."""
MAX_COLUMNS = 100_000
"""The most columns that a file may have."""
_BLOCK = 2**14  # small, so that the records of a block stay in the processor's cache
_REQUEST_BYTES = 16 * 2**20
_COPY_BYTES = 2**18
_IDLE_SECONDS = 0.02

# This error handler puts a lone surrogate for bytes that do not decode. That is no UTF-8 either,
# so the error comes when their line is reached, whatever the encoding.
_MARK_UNDECODABLE = "pipekit"
codecs.register_error(_MARK_UNDECODABLE, lambda error: ("\udcff", error.end))


def _known_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding {encoding!r}") from None
    return encoding


Encoding = Annotated[str, _known_encoding, Role.METHOD]
"""The name of a text encoding that Python knows."""


class Chunk(NamedTuple):
    """Some bytes of an input."""

    data: bytes
    pause: bool = False
    """The pipe that they came from is now idle."""


_END = Chunk(b"")


@dataclass
class TextBlock:
    """Whole lines of text, of which the first has the number `line`.

    `pause` says that the input is idle after them. `height` is the number of lines, once known.
    """

    text: str
    line: int
    pause: bool = False
    height: int | None = None

    def split(self) -> list[str]:
        """Return the lines without their ends. Only LF, CRLF and CR end a line."""
        text = self.text
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        lines = text.split("\n")
        if not lines[-1]:
            lines.pop()
        self.height = len(lines)
        return lines

    def next_line(self) -> int:
        """Return the number of the line after the block. After `split`, that needs no counting."""
        if not self.height:
            self.height = count_lines(self.text)
        return self.line + self.height


def count_lines(text: str) -> int:
    """Count the line ends in a text: LF, CRLF and CR."""
    lines = text.count("\n")
    if "\r" in text:  # this is quicker than counting, and most text has none
        lines += text.count("\r") - text.count("\r\n")
    return lines


def open_file(path: str, *, read_ahead: int = _REQUEST_BYTES) -> BinaryIO:
    """Open a file or an object to read bytes. A request fetches at least `read_ahead` of them."""
    if not in_bucket(path):
        return open(path, "rb", buffering=0)
    info = file_info(path)
    if info is None:
        raise DataError(f"there is no file {path}")
    reader: Any = ObjectReader(info)
    if read_ahead:
        reader = io.BufferedReader(reader, min(info.size + 1, read_ahead))
    return cast(BinaryIO, reader)


@dataclass
class Input:
    """The bytes or the text of one file, object, download or pipe. The path `-` is stdin.

    `pipe` is an open stream to read in place of the path: a program's output, or a download.
    `while_waiting` is called while a pipe is idle. `member` is the one to read of a zip archive.
    """

    path: str
    encoding: str = "utf-8"
    pipe: Any = None
    while_waiting: Callable[[], None] | None = None
    compression: Compression = None
    member: str | None = None

    def __post_init__(self) -> None:
        if self.path == "-" and not self.pipe:
            self.pipe = _stdin()
        self.name = self._name()
        """What messages call it."""
        self.size = 0
        """Its size in bytes as it is stored, once it is open. It stays 0 if that is not known."""
        self.bytes_read = 0
        self.block_size = _BLOCK
        self.is_copy = False
        """Its file is a temporary copy of what came from a pipe."""
        self.is_empty_pipe = False
        """It is a pipe or the like, which has ended without a byte."""
        self.assumes_point = True
        """A cell such as `1.299` is a fraction unless another shows otherwise."""
        self._longest_line = MAX_LINE
        self._decoding_error: DataError | None = None
        self._open_files = contextlib.ExitStack()

    def _name(self) -> str:
        if self.path == "-":
            return "stdin"
        if isinstance(self.path, Located):
            return self.path.name
        if is_url(self.path) and self.pipe:
            name: str = self.pipe.name
            return name
        return self.path

    @property
    def is_stored(self) -> bool:
        """Whether it is a file or an object, which can be read again."""
        if self.pipe or self.is_copy:
            return False
        return in_bucket(self.path) or os.path.isfile(self.path)

    @property
    def packing(self) -> str | None:
        """The compression of the bytes. A server's `Content-Encoding` overrules the setting."""
        if self.member:
            return "zip"
        name = self.path
        if is_url(self.path) and self.pipe:
            if self.pipe.is_gzip_encoded():
                return "gzip"
            name = self.pipe.path
        if self.compression is None:
            return compression_of(name)
        if self.compression == "none":
            return None
        return self.compression

    def close(self) -> None:
        """Close its file, even if it was only half read."""
        # A half-read `pieces` refers back to this object, so only the collector would close it.
        self._open_files.close()

    def members(self, pattern: str) -> Iterator["Input"]:
        """Yield an input for each member of this zip archive that matches a pattern."""
        with self._raw_path(downloads=False) as path:
            with open_file(path, read_ahead=0) as file:
                members = matching_members(file, self.name, pattern)
            for member in members:
                source = replace(self, path=path, pipe=None, member=member)
                source.name = f"{self.name}/{member}"
                source.is_copy = not self.is_stored
                yield source

    def _open(self) -> BinaryIO:
        if self.member:  # an archive may hold many small ones
            return open_file(self.path, read_ahead=SMALL_OBJECT)
        return open_file(self.path)

    def _chunks(self) -> Iterator[Chunk]:
        """Yield the unpacked bytes as they arrive."""
        with contextlib.ExitStack() as exits:
            raw = self._raw_stream(exits)
            self._open_files.callback(exits.close)
            stream = raw
            if packing := self.packing:
                stream = Unpacked(raw, packing, self.name, self.member)
                exits.callback(stream.close)
            self._measure(raw)
            is_pipe = self._is_pipe(raw)
            may_idle = not raw.seekable()
            has_position = raw.seekable() or is_url(self.path)

            is_first = True
            while True:
                # Unpacking keeps bytes in hand, so an idle pipe would not show that there are none.
                if may_idle and stream is raw:
                    self._wait_for_bytes(raw)
                data = stream.read(self.block_size)
                if not data:
                    self.is_empty_pipe = is_pipe and is_first
                    return
                if is_first:
                    self._check_is_text(data)
                    is_first = False
                if has_position:
                    self.bytes_read = raw.tell()
                yield Chunk(data, pause=may_idle and _is_idle(raw))

    def _raw_stream(self, exits: contextlib.ExitStack) -> Any:
        """Return the stream of bytes, still compressed. `exits` closes it, unless it is a pipe."""
        if self.pipe:
            return self.pipe
        return exits.enter_context(self._open())

    def _measure(self, raw: Any) -> None:
        """Set `size`, if it can be known."""
        if is_url(self.path):
            self.size = self.pipe.size
        elif in_bucket(self.path):
            self.size = size_of(self.path)
        else:
            size = _size_of_regular_file(raw)
            if size is not None:
                self.size = size

    def _is_pipe(self, raw: Any) -> bool:
        if self.is_stored or is_url(self.path) or self.path == os.devnull:
            return False
        return _size_of_regular_file(raw) is None  # stdin may be a file

    def _wait_for_bytes(self, pipe: Any) -> None:
        while self.while_waiting and _is_idle(pipe):
            self.while_waiting()

    def _check_is_text(self, start: bytes) -> None:
        file_type = binary_type(self.member or self.path, start)
        if file_type is None:
            return
        if file_type.compression and self.packing:
            raise DataError(f"{self.name} is compressed twice\nunpack it once first")
        raise DataError(f"{self.name} is {file_type.name}, not text\n{file_type.read_hint}")

    @contextlib.contextmanager
    def as_file(self, *, downloads: bool = True) -> Iterator[str]:
        """Give the path of a file with its bytes, for a format that cannot be read in one pass.

        A compressed file is unpacked. With `downloads=False`, a plain object stays in its bucket,
        and the path is one for `open_file`.
        """
        packing = self.packing
        with contextlib.ExitStack() as exits:
            path = exits.enter_context(self._raw_path(downloads=downloads or bool(packing)))
            # The name alone proves nothing: `.parquet.gz` often means compression within the file.
            if packing and is_compressed_as(_start_of(path), packing):
                file = exits.enter_context(open(path, "rb"))
                unpacked = Unpacked(file, packing, self.name, self.member)
                exits.callback(unpacked.close)
                path = exits.enter_context(_copy_of(unpacked))
            self.size = size_of(path)
            yield path

    @contextlib.contextmanager
    def _raw_path(self, *, downloads: bool) -> Iterator[str]:
        """Give the path of the bytes, still compressed. Those of a pipe are copied to a file."""
        if self.is_stored and not (downloads and in_bucket(self.path)):
            yield self.path
            return
        with contextlib.ExitStack() as exits:
            raw = self._raw_stream(exits)
            yield exits.enter_context(_copy_of(raw))

    def whole_text(self, limit: int) -> str | None:
        """Read all of the text. Past `limit` bytes, return None without loading that much."""
        import tempfile  # it is slow to import

        chunks = self._chunks()
        with tempfile.SpooledTemporaryFile(_BLOCK * 256) as copy:
            if self.packing or not self.is_stored:
                for chunk in chunks:  # only reading tells the size
                    copy.write(chunk.data)
                    if copy.tell() > limit:
                        return None
                copy.seek(0)
                chunks = map(Chunk, _read_in_steps(copy, _BLOCK))
            elif size_of(self.path) > limit:
                return None
            self._longest_line = limit
            self.pieces = self._whole_lines(self._in_utf8(chunks))
            return "".join(block.text for block in self.blocks())

    @cached_property
    def pieces(self) -> Iterator[Chunk]:
        """The rest of the input, as whole lines that ought to be UTF-8."""
        return self._whole_lines(self._in_utf8(self._chunks()))

    def blocks(self) -> Iterator[TextBlock]:
        """Yield the text in blocks of whole lines."""
        line = 1
        for data, pause in self.pieces:
            for block in self.decoded(data, line, pause):
                yield block
                line = block.next_line()

    def _in_utf8(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Recode the bytes. What does not decode becomes bytes that are no UTF-8 either."""
        if codecs.lookup(self.encoding).name == "utf-8":
            yield from chunks
            return
        decoder = codecs.getincrementaldecoder(self.encoding)(_MARK_UNDECODABLE)
        for data, pause in chain(chunks, [_END]):
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeError:  # such as UTF-16 with no byte-order mark
                yield Chunk(b"\xff\n")
            else:
                yield Chunk(text.encode(errors="surrogatepass"), pause)

    def _whole_lines(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Cut the bytes at line ends, and drop a byte-order mark at the start.

        A line that is too long is yielded unfinished, for `decoded` to refuse.
        """
        unfinished: list[bytes] = []
        unfinished_size = 0
        byte_order_mark = codecs.BOM_UTF8
        for data, pause in chain(chunks, [_END]):
            end = _end_of_last_line(data)
            if end:
                unfinished_size = 0
            unfinished_size += len(data) - end
            if end or unfinished_size > self._longest_line:
                ready = memoryview(data)[: end or len(data)]  # a view saves one copy of the bytes
                lines = b"".join([*unfinished, ready])
                yield Chunk(lines.removeprefix(byte_order_mark), pause)
                unfinished = []
                byte_order_mark = b""
            elif pause:
                yield Chunk(b"", pause)
            if self._decoding_error:
                raise self._decoding_error
            unfinished.append(data[end:])
        last_line = b"".join(unfinished).removeprefix(byte_order_mark)
        if last_line:
            yield Chunk(last_line)

    def decoded(self, data: bytes, line: int, pause: bool = False) -> Iterator[TextBlock]:
        """Yield one of the `pieces` as text.

        If a line is not text, the lines before it are yielded, and then its error is raised.
        """
        if len(data) > self._longest_line and not data.endswith((b"\n", b"\r")):
            raise self.error(
                line,
                f"the line is longer than the limit of {self._longest_line >> 20} MiB"
                "\nsee if this is the right file, and if it has line ends",
            )
        try:
            block = TextBlock(data.decode(), line, pause)
        except UnicodeDecodeError as error:
            valid = data[: error.start]
            end = max(valid.rfind(b"\n"), valid.rfind(b"\r")) + 1
            block = TextBlock(valid[:end].decode(), line)
            self._decoding_error = self.not_text(block.next_line())
            if block.text:
                yield block
            raise self._decoding_error from None
        yield block

    def error(self, line: int, message: str) -> DataError:
        """Return an error that starts with the name and the number of a line."""
        return DataError(f"{self.name}:{line}: {message}")

    def not_text(self, line: int) -> DataError:
        """Return the error for a line that is not in the encoding."""
        hint = 'name its encoding, such as encoding="cp1252" (Excel\'s CSV) or encoding="utf-16"'
        if codecs.lookup(self.encoding).name == "cp1252":
            hint = 'try encoding="mac-roman" (old Macs), or encoding="latin-1" to read any bytes'
        return self.error(line, f"this is not {self.encoding.upper()} text\n{hint}")


def _stdin() -> Any:
    stream = sys.stdin.buffer
    if isinstance(stream, io.BufferedReader):
        # A thread that waits inside stdin's buffer would block Python's exit.
        return stream.raw
    return stream


def _size_of_regular_file(stream: Any) -> int | None:
    try:
        status = os.fstat(stream.fileno())
    except OSError:  # a stream in memory has no descriptor
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _end_of_last_line(data: bytes) -> int:
    """Return the index after the last line end, or 0. A final CR may be half of a CRLF."""
    after_line_feed = data.rfind(b"\n") + 1
    after_return = data.rfind(b"\r", after_line_feed, -1) + 1
    return max(after_line_feed, after_return)


def _read_in_steps(stream: Any, size: int) -> Iterator[bytes]:
    return iter(partial(stream.read, size), b"")


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(SIGNATURE_BYTES)


@contextlib.contextmanager
def _copy_of(stream: Any) -> Iterator[str]:
    """Give the path of a temporary file with the rest of a stream."""
    from pipekit.transport.scratch import scratch_folder  # it is slow to import

    with scratch_folder() as folder:
        path = os.path.join(folder, "input")
        with open(path, "wb") as copy:
            copy.writelines(_read_in_steps(stream, _COPY_BYTES))
        yield path


def _is_idle(pipe: Any) -> bool:
    """Tell whether a pipe has nothing to read, even after a short wait."""
    try:
        readable, _, _ = select.select([pipe], [], [], _IDLE_SECONDS)
    except (OSError, ValueError):  # Windows cannot ask a pipe
        return False
    return not readable
