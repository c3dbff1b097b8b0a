"""Types of file that are not plain text, and how to tell them by name and by first bytes."""

import re
from typing import NamedTuple

from pipekit.core.errors import PipelineError

SIGNATURE_BYTES = 512
"""How many of a file's first bytes are enough to tell its type."""

_ZIP = rb"PK(\x03\x04|\x05\x06)"
_OLD_OFFICE = rb"\xd0\xcf\x11\xe0"

_EXPORT = "export it as CSV or JSON Lines first"
_UNPACK = "unpack it first"
_READ_WORKBOOK = "use read_excel"
_WRITE_WORKBOOK = "use write_excel, with a name that ends in .xlsx"
_WRITE_COMPRESSED = "leave that ending out; text is compressed to .gz, .bz2, .xz or .zst"


class FileType(NamedTuple):
    """A type of file, with what to tell a user who tries to read or write it as text."""

    name: str
    suffixes: str
    """A pattern for the ending of its name, after the dot."""
    signature: bytes
    """A pattern for its first bytes."""
    read_hint: str
    write_hint: str = "end the name in .csv, .jsonl or .txt"
    compression: str | None = None
    """The `compression=` that unpacks it."""


def _compressed(name: str, suffixes: str, signature: bytes, compression: str) -> FileType:
    """Describe a type that pipekit can unpack."""
    read_hint = f'write compression="{compression}"'
    return FileType(name, suffixes, signature, read_hint, _WRITE_COMPRESSED, compression)


def _archive(name: str, suffixes: str, signature: bytes) -> FileType:
    """Describe a type that the user must unpack."""
    return FileType(name, suffixes, signature, _UNPACK, _WRITE_COMPRESSED)


def _workbook(name: str, suffixes: str, signature: bytes, hint: str = _READ_WORKBOOK) -> FileType:
    return FileType(name, suffixes, signature, hint, _WRITE_WORKBOOK)


# Where several share a signature, the file's name decides, or else the first one is taken.
_TYPES = [
    _compressed("gzip data", "gz", rb"\x1f\x8b", "gzip"),
    _compressed("a zip archive", "zip", _ZIP, "zip"),
    _workbook("an Excel workbook", "xls[xmb]?", _ZIP + b"|" + _OLD_OFFICE),
    _workbook("an OpenDocument spreadsheet", "ods", _ZIP),
    _workbook("a Numbers spreadsheet", "numbers", _ZIP, "save the sheet as CSV first"),
    FileType("a word processor's document", "docx|odt", _ZIP, _EXPORT),
    FileType("a PDF document", "pdf", rb"%PDF-\d", _EXPORT),
    _compressed("bzip2 data", "bz2", rb"BZh[1-9](1AY&SY|\x17rE8)", "bz2"),
    _compressed("xz data", "xz|lzma", rb"\xfd7zXZ\0|\x5d\0\0\x80\0", "xz"),
    _compressed("Zstandard data", "zstd?", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", "zstd"),
    _archive("LZ4 data", "lz4", rb"\x04\x22\x4d\x18"),
    _archive("a 7-Zip archive", "7z", rb"7z\xbc\xaf\x27\x1c"),
    _archive("a RAR archive", "rar", rb"Rar!\x1a\x07"),
    _archive("a tar archive", "tar|tgz", rb"(?s).{257}ustar {0,2}\0"),
    FileType("a Parquet file", "parquet", rb"PAR1\x15", "use read_parquet", "use write_parquet"),
    FileType("an Arrow file", "arrow|feather", rb"ARROW1\0", _EXPORT),
    FileType("an Avro file", "avro", rb"Obj\x01", _EXPORT),
    FileType("an ORC file", "orc", rb"ORC[\0-\x08\x0e-\x1f]", _EXPORT),
    FileType("a DuckDB database", "duckdb", rb"(?s).{8}DUCK.\0", _EXPORT),
    FileType(
        "a SQLite database",
        "sqlite3?|db",
        rb"SQLite format 3\0",
        'use read_sql("sqlite:///FILE", "select ...")',
        'use write_sql("sqlite:///FILE", "table"), or end the name in .csv or .jsonl',
    ),
]


def _has_suffix(path: str, file_type: FileType) -> bool:
    return re.search(rf"\.({file_type.suffixes})$", path, re.IGNORECASE) is not None


def binary_type(path: str, start: bytes) -> FileType | None:
    """Return the type that a file's first bytes show. For text it is None, whatever the name."""
    matches = [file_type for file_type in _TYPES if re.match(file_type.signature, start)]
    for file_type in matches:
        if _has_suffix(path, file_type):
            return file_type
    return matches[0] if matches else None


def is_compressed_as(start: bytes, compression: str) -> bool:
    """Tell whether a file's first bytes are those of this compression."""
    for file_type in _TYPES:
        if file_type.compression == compression and re.match(file_type.signature, start):
            return True
    return False


def check_text_name(path: str, writer: str) -> None:
    """Refuse to write plain text under a name that promises something else."""
    for file_type in _TYPES:
        if _has_suffix(path, file_type):
            raise PipelineError(
                f"{writer} writes text, but {path} is a name for {file_type.name}\n"
                f"{file_type.write_hint}"
            )
