"""How the file of each key is named and opened, for a file sink with `by=`."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, cast

from pipekit.runtime.context import Context
from pipekit.runtime.needs import Needs
from pipekit.runtime.protocols import Layout, Sink
from pipekit.tables.table import Table
from pipekit.transport.atomic import AtomicFile
from pipekit.transport.compression import compression_of
from pipekit.values.cells import cell_text
from pipekit.values.fields import is_blank

BLANK = "%blank"
"""The name of the file of a blank key. No text is escaped to it."""
_UNSAFE = re.compile(
    r"""
    [\x00-\x1f\x7f-\x9f]  # control codes
    | [/\\:*?"<>|]        # what some file system forbids
    | %                   # the escape character itself
    | [\ud800-\udfff]     # lone surrogates
    | ^[. ] | [. ]\Z      # a dot or a space at either end
    """,
    re.VERBOSE,
)
_EXTENSION_MARK = re.compile(r"(?i)\.|(?<=g)z\Z")
"""A dot, or the last letter of a final "gz"."""

Make = Callable[[Context, str], Sink]
"""A function that returns the sink of one file, given its path."""


def percent_escaped(found: re.Match[str]) -> str:
    """Return a match with each byte written as in `%2F`. Give it to `re.sub` as the replacement."""
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogatepass"))


class KeyFiles:
    """Names and opens the file of each key, for `by=`.

    If the files of a format must agree, as on a schema, give `file_sink` a subclass as its `make`.
    """

    def __init__(self, make: Make) -> None:
        self.make = make

    def __call__(self, context: Context, path: str) -> Sink:
        return self.make(context, path)

    def grouping(self, by: list[str]) -> list[Any]:
        """Return the keys that tell files apart. The fields of `by` must come first."""
        return by

    def name_of(self, value: Any, place: re.Match[str]) -> str:
        """Return the text that replaces a `{field}` of the path. No two values have the same."""
        if is_blank(value):
            return BLANK
        text = _UNSAFE.sub(percent_escaped, cell_text(value))
        ends_path = place.end() == len(place.string)
        if ends_path:  # an extension would choose the format or the compression
            text = _EXTENSION_MARK.sub(percent_escaped, text)
            before = place.string[: place.start()]
            if compression_of(before + text):
                text = re.sub(r".\Z", percent_escaped, text)
        return unicodedata.normalize("NFC", text)

    def check(self, context: Context, items: Any) -> None:
        """Write items to the null device, so that any that would be refused is refused now."""
        if type(items) is Table:
            columns = items.columns.values()
            is_plain = all(column.types <= {str, int, type(None)} for column in columns)
            if is_plain or not context.rejects:
                return
        files: list[AtomicFile] = []
        sink = self.make(context_for_file(context, files), os.devnull)
        try:
            if items:
                sink.write(list(items))
        finally:
            sink.close()
            for file in files:
                file.close()

    def add(self, items: Any, layout: Layout) -> None:
        """Take note of a batch whose keys are valid, or raise `Refused`."""

    def plan(self, paths: list[str], batches: Iterator[Any]) -> None:
        """Take note of all paths before the first is written. `batches` gives all items again."""

    def open(self, context: Context, path: str, key: dict[str, Any]) -> Sink:
        """Return the sink of one key's file."""
        return self.make(context, path)


class _ContextOfFile:
    """The context of one key's sink. The sink for all keys commits its file, and not the run."""

    def __init__(self, context: Context, files: list[AtomicFile]) -> None:
        self._context = context
        self._files = files

    def declare(self, needs: Needs) -> None:
        """Do nothing, as the sink for all keys has declared the needs."""

    def join(self, file: AtomicFile) -> AtomicFile:
        self._files.append(file)
        return file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def context_for_file(context: Context, files: list[AtomicFile]) -> Context:
    """Return a context for one file, which is added to `files` and not committed by the run."""
    return cast(Context, _ContextOfFile(context, files))
