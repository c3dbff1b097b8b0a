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
from typing import Annotated, Any, BinaryIO, cast

from pipekit.core.errors import DataError
from pipekit.core.locations import in_bucket, is_url
from pipekit.core.traits import Role
from pipekit.transport.buckets import SMALL_OBJECT, ObjectReader
from pipekit.transport.compression import Compression, Unpacked, compression_of, matching_members
from pipekit.transport.file_types import SIGNATURE_BYTES, binary_type, is_packed
from pipekit.transport.listing import Located, file_info, size_of

MAX_LINE = 64 * 2**20
"""The most bytes that one line may have."""
MAX_COLUMNS = 100_000
"""The most columns that a file may have."""
_BLOCK = 2**14  # small, so that the records of a block stay in the processor's cache
_REQUEST_BYTES = 16 * 2**20
codecs.register_error("pipekit", lambda error: ("\udcff", error.end))


def _known(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"there is no text encoding {encoding!r}") from None
    return encoding


Encoding = Annotated[str, _known, Role.METHOD]
"""The name of a text encoding that Python knows."""
Piece = tuple[bytes, bool]
"""Some bytes, and whether the pipe that they came from is now idle."""


@dataclass
class Block:
    """Whole lines, of which the first has the number `line`. `pause` is as for a `Part`."""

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
        """Return the number of the line after the block. `split` saves counting the lines."""
        self.height = self.height or count_lines(self.text)
        return self.line + self.height


def count_lines(text: str) -> int:
    """Count the line ends in a text: LF, CRLF and CR."""
    returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + returns


def open_file(path: str, *, read_ahead: int = _REQUEST_BYTES) -> BinaryIO:
    """Open a file or an object to read bytes. Each request fetches `read_ahead` or more."""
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
    """One file or object, stdin, or a program's `pipe`.

    `while_waiting` is called while a pipe is idle. `member` is the one to read of a zip archive.
    """

    path: str
    encoding: str = "utf-8"
    pipe: Any = None
    while_waiting: Callable[[], None] | None = None
    compression: Compression = None
    member: str | None = None

    def __post_init__(self) -> None:
        self.name = self.path
        if isinstance(self.path, Located):
            self.name = self.path.name
        elif is_url(self.path) and self.pipe:
            self.name = self.pipe.name
        self.bytes_read = self.size = 0
        self.block_size, self.longest = _BLOCK, MAX_LINE
        self.failure: DataError | None = None
        self.opened = contextlib.ExitStack()
        self.is_copy = False
        """Its file is a temporary copy of what came from a pipe."""
        self.is_empty_pipe = False
        """It is a pipe or the like, which has ended without a byte."""
        self.assumes_point = True
        """A cell such as `1.299` is a fraction unless another shows otherwise."""
        if self.path == "-":
            self.name = "stdin"
        if self.path == "-" and not self.pipe:
            self.pipe = sys.stdin.buffer
            if isinstance(self.pipe, io.BufferedReader):
                # A thread that waits inside stdin's buffer would block Python's exit.
                self.pipe = self.pipe.raw

    @property
    def is_stored(self) -> bool:
        """Whether it is a file or an object, which can be read again."""
        if self.pipe or self.is_copy:
            return False
        return in_bucket(self.path) or os.path.isfile(self.path)

    @property
    def packing(self) -> str | None:
        """The compression of the bytes, if any. A server's `Content-Encoding` holds in any case."""
        if self.member:
            return "zip"
        name = self.path
        if is_url(self.path) and self.pipe:
            if self.pipe.is_gzip_encoded():
                return "gzip"
            name = self.pipe.path
        if self.compression is None:
            return compression_of(name)
        return None if self.compression == "none" else self.compression

    def close(self) -> None:
        """Close its file. Half-read `pieces` refer back to it, and would wait for the collector."""
        self.opened.close()

    def members(self, pattern: str) -> Iterator["Input"]:
        """Yield an input for each member of this zip archive that matches a pattern."""
        with self._as_it_is(downloads=False) as path:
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

    def _chunks(self) -> Iterator[Piece]:
        """Yield bytes as they arrive."""
        with contextlib.ExitStack() as exits:
            raw = file = self.pipe or exits.enter_context(self._open())
            self.opened.callback(exits.close)
            is_file, is_first = raw.seekable(), True
            is_download = is_url(self.path)
            is_pipe = not (is_download or self.is_stored) and self.path != os.devnull
            if in_bucket(self.path):
                self.size = size_of(self.path)
            with contextlib.suppress(OSError):  # a stream in memory has no size
                status = os.fstat(raw.fileno())
                if stat.S_ISREG(status.st_mode):
                    is_pipe = False
                    self.size = status.st_size
            if packing := self.packing:
                file = Unpacked(raw, packing, self.name, self.member)
                exits.callback(file.close)
            if is_download:
                self.size = self.pipe.size
            while True:
                while self.while_waiting and file is raw and not is_file and _is_idle(raw):
                    self.while_waiting()
                chunk = file.read(self.block_size)
                if not chunk:
                    self.is_empty_pipe = is_pipe and is_first
                    return
                if is_first:
                    self._check_is_text(chunk)
                is_first, self.bytes_read = False, raw.tell() if is_file or is_download else 0
                yield chunk, not is_file and _is_idle(raw)

    def _check_is_text(self, start: bytes) -> None:
        kind = binary_type(self.member or self.path, start)
        if kind and kind.compression and self.packing:
            raise DataError(f"{self.name} is compressed twice\nunpack it once first")
        if kind:
            raise DataError(f"{self.name} is {kind.name}, not text\n{kind.read_hint}")

    @contextlib.contextmanager
    def as_file(self, *, downloads: bool = True) -> Iterator[str]:
        """Give the path of a file with its bytes, for a format that cannot be read in one pass.

        A compressed file is unpacked. With `downloads=False`, a plain object stays in its bucket,
        and the path is one for `open_file`.
        """
        packing = self.packing
        with contextlib.ExitStack() as exits:
            path = exits.enter_context(self._as_it_is(downloads=downloads or bool(packing)))
            # The name alone proves nothing: `.parquet.gz` often means compression within the file.
            if packing and is_packed(_start_of(path), packing):
                file = exits.enter_context(open(path, "rb"))
                unpacked = Unpacked(file, packing, self.name, self.member)
                exits.callback(unpacked.close)
                path = exits.enter_context(_copy_of(unpacked))
            self.size = size_of(path)
            yield path

    @contextlib.contextmanager
    def _as_it_is(self, *, downloads: bool) -> Iterator[str]:
        """Give the path of the bytes, still compressed. Those of a pipe are copied to a file."""
        if self.is_stored and not (downloads and in_bucket(self.path)):
            yield self.path
            return
        with contextlib.ExitStack() as exits:
            raw = self.pipe or exits.enter_context(self._open())
            yield exits.enter_context(_copy_of(raw))

    def whole_text(self, limit: int) -> str | None:
        """Read all of the text. Past `limit` bytes, return None without loading that much."""
        import tempfile

        chunks = self._chunks()
        with tempfile.SpooledTemporaryFile(_BLOCK * 256) as copy:
            if self.packing or not self.is_stored:
                for chunk, _ in chunks:  # only reading tells the size
                    copy.write(chunk)
                    if copy.tell() > limit:
                        return None
                copy.seek(0)
                chunks = ((chunk, False) for chunk in iter(partial(copy.read, _BLOCK), b""))
            elif size_of(self.path) > limit:
                return None
            self.longest = limit
            self.pieces = self._whole_lines(self._in_utf8(chunks))
            return "".join(block.text for block in self.blocks())

    @cached_property
    def pieces(self) -> Iterator[Piece]:
        """The rest of the input, as whole lines that ought to be UTF-8."""
        return self._whole_lines(self._in_utf8(self._chunks()))

    def blocks(self) -> Iterator[Block]:
        """Yield the text in blocks of whole lines."""
        line = 1
        for data, pause in self.pieces:
            for block in self.decoded(data, line, pause):
                yield block
                line = block.next_line()

    def _in_utf8(self, chunks: Iterator[Piece]) -> Iterator[Piece]:
        """Recode the bytes. What does not decode becomes a byte that is no UTF-8 either."""
        if codecs.lookup(self.encoding).name == "utf-8":
            yield from chunks
            return
        decoder = codecs.getincrementaldecoder(self.encoding)("pipekit")
        for chunk, pause in chain(chunks, [(b"", False)]):
            try:
                yield decoder.decode(chunk, final=not chunk).encode(errors="surrogatepass"), pause
            except UnicodeError:  # such as UTF-16 with no byte-order mark
                yield b"\xff\n", False

    def _whole_lines(self, chunks: Iterator[Piece]) -> Iterator[Piece]:
        rest: list[bytes] = []
        size, mark = 0, codecs.BOM_UTF8
        for chunk, pause in chain(chunks, [(b"", False)]):
            end = chunk.rfind(b"\n") + 1
            end = max(end, chunk.rfind(b"\r", end, -1) + 1)
            size = len(chunk) - end + (0 if end else size)
            if end or size > self.longest:
                yield b"".join([*rest, memoryview(chunk)[: end or None]]).removeprefix(mark), pause
                rest, mark = [], b""
            elif pause:
                yield b"", pause
            if self.failure:
                raise self.failure
            rest.append(chunk[end:])
        if last := b"".join(rest).removeprefix(mark):
            yield last, False

    def decoded(self, data: bytes, line: int, pause: bool = False) -> Iterator[Block]:
        """Yield a piece as text. The lines before one that is not text come first."""
        if len(data) > self.longest and not data.endswith((b"\n", b"\r")):
            raise self.error(
                line,
                f"the line is longer than the limit of {self.longest >> 20} MiB"
                "\nsee if this is the right file, and if it has line ends",
            )
        try:
            block = Block(data.decode(), line, pause)
        except UnicodeDecodeError as error:
            end = max(data.rfind(b"\n", 0, error.start), data.rfind(b"\r", 0, error.start)) + 1
            block = Block(data[:end].decode(), line)
            self.failure = self.not_text(block.next_line())
            yield from [block] if end else ()
            raise self.failure from None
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


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(SIGNATURE_BYTES)


@contextlib.contextmanager
def _copy_of(stream: Any) -> Iterator[str]:
    """Give the path of a temporary file with the rest of a stream."""
    from pipekit.transport.scratch import scratch_folder

    with scratch_folder() as folder:
        path = os.path.join(folder, "input")
        with open(path, "wb") as copy:
            copy.writelines(iter(partial(stream.read, 2**18), b""))
        yield path


def _is_idle(pipe: Any) -> bool:
    try:
        return not select.select([pipe], [], [], 0.02)[0]
    except (OSError, ValueError):  # Windows cannot ask a pipe
        return False
