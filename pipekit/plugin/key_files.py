"""How the file of each key is named and opened."""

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
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|%\ud800-\udfff]|^[. ]|[. ]\Z')

Make = Callable[[Context, str], Sink]


def percent_escaped(found: re.Match[str]) -> str:
    """Spell a match in percent signs, for a file's name. It serves `re.sub` as a replacement."""
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogatepass"))


def _name_of(value: Any, before: str, *, is_last: bool) -> str:
    """Spell a value as a part of a file's name, which no other text has."""
    if is_blank(value):
        return BLANK
    text = _UNSAFE.sub(percent_escaped, cell_text(value))
    if is_last:  # an ending would choose the format
        text = re.sub(r"(?i)\.|(?<=g)z\Z", percent_escaped, text)
        if compression_of(before + text):
            text = re.sub(r".\Z", percent_escaped, text)
    return unicodedata.normalize("NFC", text)


class KeyFiles:
    """Makes the sink of each key's file. A format whose files must agree overrides the rest."""

    def __init__(self, make: Make) -> None:
        self.make = make

    def __call__(self, context: Context, path: str) -> Sink:
        return self.make(context, path)

    def grouping(self, by: list[str]) -> list[Any]:
        """Return the keys that tell files apart. It starts with the fields of `by`."""
        return by

    def name_of(self, value: Any, place: re.Match[str]) -> str:
        """Spell a key's value for its `{place}` in the path."""
        return _name_of(
            value, place.string[: place.start()], is_last=place.end() == len(place.string)
        )

    def check(self, context: Context, items: Any) -> None:
        """Write items to nowhere, so that any that would be refused later is refused now."""
        if type(items) is Table:
            is_text = all(one.types <= {str, int, type(None)} for one in items.columns.values())
            if is_text or not context.rejects:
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
        """Learn of items whose keys are good, or raise `Refused`."""

    def plan(self, paths: list[str], batches: Iterator[Any]) -> None:
        """Learn of all files, before the first is written. `batches` gives all items again."""

    def open(self, context: Context, path: str, key: dict[str, Any]) -> Sink:
        return self.make(context, path)


class _ContextOfFile:
    """A context that leaves one key's file to the sink for all keys, and not to the run."""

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
