"""Types of file that are not plain text, and how to tell them by name and by first bytes."""

import re
from typing import NamedTuple

from pipekit.core.errors import PipelineError


class FileType(NamedTuple):
    """`suffixes` and `signature` are patterns for a file's name and its first bytes."""

    name: str
    suffixes: str
    signature: bytes
    read_hint: str
    write_hint: str = "end the name in .csv, .jsonl or .txt"
    compression: str | None = None
    """The `compression=` that unpacks it."""


def _packed(name: str, suffixes: str, signature: bytes, compression: str) -> FileType:
    read_hint = f'write compression="{compression}"'
    return FileType(name, suffixes, signature, read_hint, _UNPACK[1], compression)


SIGNATURE_BYTES = 512

_ZIP = rb"PK(\x03\x04|\x05\x06)"
_EXPORT = "export it as CSV or JSON Lines first"
_WORKBOOK = "use read_excel", "use write_excel, with a name that ends in .xlsx"
_UNPACK = "unpack it first", "leave that ending out; text is compressed to .gz, .bz2, .xz or .zst"

# Where several share a signature, the name decides, and else the first one stands.
_TYPES = [
    _packed("gzip data", "gz", rb"\x1f\x8b", "gzip"),
    _packed("a zip archive", "zip", _ZIP, "zip"),
    FileType("an Excel workbook", "xls[xmb]?", _ZIP + rb"|\xd0\xcf\x11\xe0", *_WORKBOOK),
    FileType("an OpenDocument spreadsheet", "ods", _ZIP, *_WORKBOOK),
    FileType("a Numbers spreadsheet", "numbers", _ZIP, "save the sheet as CSV first", _WORKBOOK[1]),
    FileType("a word processor's document", "docx|odt", _ZIP, _EXPORT),
    FileType("a PDF document", "pdf", rb"%PDF-\d", _EXPORT),
    _packed("bzip2 data", "bz2", rb"BZh[1-9](1AY&SY|\x17rE8)", "bz2"),
    _packed("xz data", "xz|lzma", rb"\xfd7zXZ\0|\x5d\0\0\x80\0", "xz"),
    _packed("Zstandard data", "zstd?", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", "zstd"),
    FileType("LZ4 data", "lz4", rb"\x04\x22\x4d\x18", *_UNPACK),
    FileType("a 7-Zip archive", "7z", rb"7z\xbc\xaf\x27\x1c", *_UNPACK),
    FileType("a RAR archive", "rar", rb"Rar!\x1a\x07", *_UNPACK),
    FileType("a tar archive", "tar|tgz", rb"(?s).{257}ustar {0,2}\0", *_UNPACK),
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


def _is_named(path: str, kind: FileType) -> bool:
    return re.search(rf"\.({kind.suffixes})$", path, re.IGNORECASE) is not None


def binary_type(path: str, start: bytes) -> FileType | None:
    """Tell a file's type by its first bytes. Text is text, whatever the file is called."""
    matches = [kind for kind in _TYPES if re.match(kind.signature, start)]
    return max(matches, key=lambda kind: _is_named(path, kind), default=None)


def is_packed(start: bytes, compression: str) -> bool:
    """Tell whether a file's first bytes are those of a compression."""
    return any(re.match(one.signature, start) for one in _TYPES if one.compression == compression)


def check_text_name(path: str, writer: str) -> None:
    """Refuse to write plain text under a name that promises something else."""
    for kind in _TYPES:
        if _is_named(path, kind):
            raise PipelineError(
                f"{writer} writes text, but {path} is a name for {kind.name}\n{kind.write_hint}"
            )
