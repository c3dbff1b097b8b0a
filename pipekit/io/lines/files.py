"""The source and the sink for files of plain lines."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pipekit import Part, Sink, stage
from pipekit.plugin import (
    By,
    Compression,
    Context,
    Encoding,
    Input,
    Member,
    Method,
    Mode,
    SinkPath,
    SourcePath,
    TextSink,
    by_file,
    check_by,
    file_sink,
    is_stdout,
    read_files,
    refusing_empty_pipe,
)


def _read(source: Input) -> Iterator[Part]:
    for block in source.blocks():
        lines = block.split()
        numbers = range(block.line, block.line + len(lines))
        yield Part(lines, lines=numbers, pause=block.pause)


@stage(kind="source", takes_run=True, mutates=False, split=by_file, resumes=False)
def read_lines(
    context: Context,
    path: SourcePath = "-",
    *,
    encoding: Encoding = "utf-8",
    compression: Compression = None,
    member: Member = None,
    file_field: Method[str | None] = None,
    allow_empty: Method[bool] = False,
) -> Iterator[Part]:
    """Read each line as text, without its line end. With `file_field`, it is the field `line`.

    A pipe with no bytes is an error if the run would empty a file, unless you give `allow_empty`.

    >>> _ = write_lines("notes.txt").run(["one", "two"])
    >>> list(read_lines("notes.txt").stream())
    ['one', 'two']
    """
    read: Callable[[Input], Iterator[Part]] = _read
    if not allow_empty:
        read = partial(refusing_empty_pipe, context, _read)
    return read_files(
        context,
        path,
        encoding,
        read,
        _read,
        compression=compression,
        takes_html=True,
        member=member,
        file_field=file_field,
    )


class _LinesSink(TextSink):
    def write(self, items: list[Any]) -> None:
        try:
            text = "\n".join(items)
        except TypeError:  # some item is no text
            self._write_with_json(items)
        else:
            self.put(text + "\n")

    def _write_with_json(self, items: list[Any]) -> None:
        from pipekit.plugin import encode_json, encode_json_lines  # plain text needs no encoder

        if self.encoding == "utf-8" and not any(isinstance(item, str) for item in items):
            self.put_utf8(encode_json_lines(items))
        else:
            lines = [item if isinstance(item, str) else encode_json(item) for item in items]
            self.put("\n".join(lines) + "\n")


@stage(kind="sink", takes_run=True, mutates=False, check=check_by, prints=is_stdout)
def write_lines(
    context: Context,
    path: SinkPath = "-",
    *,
    mode: Mode = "replace",
    by: By = None,
    encoding: Encoding = "utf-8",
) -> Sink:
    """Write each item on a line: text as it is, and anything else as JSON.

    >>> _ = write_lines().run(["one", {"n": 2}])
    one
    {"n":2}
    """
    return file_sink(context, path, mode, by, partial(_LinesSink, mode=mode, encoding=encoding))
