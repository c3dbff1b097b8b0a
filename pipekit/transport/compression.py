"""Reading and writing compressed files, and reading the members of zip archives."""

import io
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from importlib import import_module
from typing import Annotated, Any, Literal

from pipekit.core.errors import DataError, PipekitError, listing, show
from pipekit.core.traits import Role

Compression = Annotated[Literal["gzip", "bz2", "xz", "zstd", "zip", "none"] | None, Role.METHOD]
"""How an input is compressed. With None, its name tells."""
Member = str | None
"""The name of the member to read from a zip archive, or a pattern such as "*.csv"."""

_PACKED_BYTES = 2**16
_ENDING = re.compile(r"\.(gz|bz2|xz|zst|zip)\Z", re.IGNORECASE)
_BY_ENDING = {"gz": "gzip", "bz2": "bz2", "xz": "xz", "zst": "zstd", "zip": "zip"}
_LIBRARIES = {
    "gzip": "gzip",
    "bz2": "bz2",
    "xz": "lzma",
    "zstd": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
}
"""The module for each compression that can be both read and written."""
_GZIP_FORMAT = 16 + zlib.MAX_WBITS  # zlib's way to ask for a gzip header and trailer
_ADDED_BY_MACOS = r"__MACOSX/.*|(.*/)?\.DS_Store"

_GET_AGAIN = "get the file again"
_GET_AGAIN_OR_RENAME = f'{_GET_AGAIN}; if it is plain text, rename it or add compression="none"'


def compression_of(path: str) -> str | None:
    """Return the compression that the ending of a name stands for.

    >>> compression_of("sales.csv.zst"), compression_of("sales.csv")
    ('zstd', None)
    """
    ending = _ENDING.search(path)
    return _BY_ENDING[ending[1].lower()] if ending else None


def plain_name(path: str) -> str:
    """Return a name without the ending of a compression that can be written.

    >>> plain_name("sales.tsv.xz")
    'sales.tsv'
    """
    if compression_of(path) in _LIBRARIES:
        return _ENDING.sub("", path)
    return path


def compressor(compression: str) -> Any:
    """Return an object whose `compress` and `flush` give the bytes of a compressed file."""
    if compression == "gzip":
        return zlib.compressobj(wbits=_GZIP_FORMAT)
    library = import_module(_LIBRARIES[compression])
    if compression == "zstd":
        return library.ZstdCompressor(options={library.CompressionParameter.checksum_flag: 1})
    if compression == "bz2":
        return library.BZ2Compressor()
    return library.LZMACompressor()


def open_compressed(file: Any, compression: str) -> Any:
    """Open a binary file of compressed data, to read it unpacked."""
    library = import_module(_LIBRARIES[compression])
    if compression == "bz2":
        return io.BufferedReader(_ConcatenatedStreams(file, library.BZ2Decompressor))
    if compression == "xz":
        return io.BufferedReader(_ConcatenatedStreams(file, library.LZMADecompressor))
    return library.open(file, "rb")


class _ConcatenatedStreams(io.RawIOBase):
    """The data of compressed streams that follow one another, as they do after an append.

    `bz2.open` and `lzma.open` take a later stream that is damaged for the end of the file.
    """

    def __init__(self, file: Any, new_decompressor: Callable[[], Any]) -> None:
        self.file = file
        self.new_decompressor = new_decompressor
        self.decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data:
            packed = b""
            if self.decompressor.eof:
                packed = self._after_padding(self.decompressor.unused_data)
                if not packed:
                    return 0
                self.decompressor = self.new_decompressor()
            elif self.decompressor.needs_input:
                packed = self.file.read(_PACKED_BYTES)
                if not packed:
                    raise EOFError("it ends within a stream")
            data = self.decompressor.decompress(packed, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _after_padding(self, packed: bytes) -> bytes:
        """Return the start of the next stream, or nothing at the end of the file."""
        while not packed.lstrip(b"\0"):
            packed = self.file.read(_PACKED_BYTES)
            if not packed:
                return b""
        return packed.lstrip(b"\0")


@contextmanager
def _explaining_damage(name: str, hint: str = _GET_AGAIN) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into a `DataError`."""
    try:
        yield
    except (PipekitError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "errno", None):  # the disk or the network has failed, not the data
            raise
        raise DataError(
            f"{name}: the compressed file is damaged or cut short: {error}\n{hint}"
        ) from None


class Unpacked:
    """The unpacked bytes of a binary file, which stays open. `name` is what errors call it."""

    def __init__(self, file: Any, compression: str, name: str, member: str | None = None) -> None:
        self.name = name
        self.compression = compression
        self.exits = ExitStack()
        self.has_started = False
        if compression == "zip":
            self.stream = self._open_member(file, member)
        else:
            self.stream = open_compressed(file, compression)

    def _open_member(self, file: Any, member: str | None) -> Any:
        import shutil  # these are slow to import, and only an archive needs them
        import tempfile

        if not file.seekable():  # the list of members is at the end
            copy = self.exits.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(file, copy)
            file = copy
        try:
            archive = _open_archive(file, self.name)
            return archive.open(member or _only_member(archive, self.name))
        except RuntimeError as error:  # a password, or a rare method
            self.exits.close()
            cause = "it needs a password" if "password" in str(error) else error
            raise DataError(f"{self.name} cannot be unpacked: {cause}\nunpack it first") from None
        except BaseException:
            self.exits.close()
            with _explaining_damage(self.name):
                raise

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes. The end comes only once the whole file has proved sound."""
        if self.has_started:
            with _explaining_damage(self.name):
                return bytes(self.stream.read(size))
        self.has_started = True
        with _explaining_damage(self.name, _GET_AGAIN_OR_RENAME):
            chunk = bytes(self.stream.read(size))
            if self.compression == "gzip" and self.stream.mtime is None:
                raise EOFError("it has no bytes")  # gzip takes a file with no header for no data
        return chunk

    def close(self) -> None:
        """Close the stream and any temporary copy, but not the file that was given."""
        with self.exits:
            self.stream.close()


def _open_archive(file: Any, name: str) -> Any:
    import zipfile

    try:
        return zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise DataError(
            f"{name} is no zip archive, or is damaged or cut short\n{_GET_AGAIN_OR_RENAME}"
        ) from None


def _members(archive: Any, name: str) -> list[str]:
    """Return an archive's files in name order, without those that macOS adds."""
    files = [member for member in archive.namelist() if not member.endswith("/")]
    members = [member for member in files if not re.fullmatch(_ADDED_BY_MACOS, member)]
    if not members:
        raise DataError(f"{name} is an archive with no files\n{_GET_AGAIN}")
    if len(set(members)) < len(members):
        raise DataError(f"{name} has two members of one name\nunpack it first")
    return sorted(members)


def _only_member(archive: Any, name: str) -> str:
    members = _members(archive, name)
    if len(members) > 1:
        raise DataError(
            f"{name} has {len(members)} members: {listing(members)}\n"
            'say which to read, as in member="*.csv"'
        )
    return members[0]


def matching_members(file: Any, name: str, pattern: str) -> list[str]:
    """Return the member of that name, or else those that match it in any of the folders."""
    members = _members(_open_archive(file, name), name)
    if pattern in members:
        return [pattern]
    found = [
        member
        for member in members
        if fnmatchcase(member, pattern) or fnmatchcase(member, f"*/{pattern}")
    ]
    if not found:
        raise DataError(
            f"no member of {name} matches {show(pattern)}\nname one of {listing(members)}"
        )
    return found
