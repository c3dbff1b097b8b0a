"""JSON and JSON Lines files."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

from pipekit import DataError, Part, Sink, stage
from pipekit.plugin import (
    By,
    Compression,
    Context,
    Encoding,
    Input,
    JsonError,
    Later,
    Member,
    Method,
    Mode,
    Role,
    SinkPath,
    SourcePath,
    Table,
    TextBlock,
    TextSink,
    by_file,
    check_by,
    decode_json,
    encode_json_lines,
    file_sink,
    is_stdout,
    items_at,
    parse_json_lines,
    read_files,
    record_lists,
    refusing_empty_pipe,
)

MAX_DOCUMENT = 2**30

_OPENS_A_DOCUMENT = re.compile(r"[\[{]|\[.*[,\[{]|\{.*\[")
_LIST_OF_RECORDS = re.compile(r"\[\s*\{")


def _whole_text(source: Input) -> str:
    if (text := source.whole_text(MAX_DOCUMENT)) is None:
        raise DataError(f"{source.name} is past the limit of 1 GiB\nuse JSON Lines")
    return text


def _document(source: Input, text: str) -> Any:
    if not text.strip():
        raise source.error(1, "the file is empty\nJSON with no records is []")
    if "\0" in text[:2]:
        raise source.not_text(1)
    try:
        return decode_json(text)
    except JsonError as error:
        if error.has_more and text.lstrip()[0] in "{[" and error.line > 1:
            lines = "more follows the first JSON value\nif this is JSON Lines, use read_jsonl"
            raise source.error(error.line, lines) from None
        raise source.error(error.line, str(error)) from None


@stage(kind="source", takes_run=True, mutates=False, split=by_file, resumes=False, gives="records")
def read_json(
    context: Context,
    path: SourcePath = "-",
    root: Annotated[str | None, Role.ROOT] = None,
    *,
    encoding: Encoding = "utf-8",
    compression: Compression = None,
    member: Member = None,
    file_field: Method[str | None] = None,
) -> Iterator[Part]:
    """Read the items of a JSON list: the whole file, or the list under `root`, such as "data.rows".

    Anything but a list is one item. The file is held in memory.

    >>> _ = write_lines("shop.json").run(['{"products": [{"id": 1}, {"id": 2}]}'])
    >>> list(read_json("shop.json", root="products").stream())
    [{'id': 1}, {'id': 2}]
    """
    again = partial(_items, root)
    read = partial(again, notice=context.notice)
    return read_files(
        context,
        path,
        encoding,
        read,
        again,
        compression=compression,
        member=member,
        file_field=file_field,
    )


def _items(
    root: str | None, source: Input, notice: Callable[[str], None] | None = None
) -> Iterator[Part]:
    document = _document(source, _whole_text(source))
    if notice and root is None and (lists := record_lists(document)):
        notice(f'{source.name} is read as one record; for a list in it, add root="{lists[0]}"')
    try:
        items = items_at(document, root)
    except DataError as error:
        raise DataError(f"{source.name}: {error}\nchange root=, or leave it out") from None
    size = len(items)
    yield Part(items, lines=Later(lambda: list(map("[{}]".format, range(size))), size))


def _records(source: Input) -> Iterator[Part]:
    one_document = "this is one JSON document, not one value a line\nuse read_json"
    pending: list[Part] = []
    is_first = True
    source.block_size *= 3  # about as many records as in a block of CSV
    for block in source.blocks():
        start = block.text.lstrip() if is_first or pending else ""
        if is_first and start:
            first_line = TextBlock(start, 1).split()[0].strip()
            if "\0" in start[:2]:
                raise source.not_text(1)
            if _OPENS_A_DOCUMENT.fullmatch(first_line):
                raise source.error(block.line, one_document)
            is_first = False
            if start.rstrip() == first_line and _LIST_OF_RECORDS.match(first_line):
                pending = list(parse_json_lines(block))  # a list is fine if more lines follow
                continue
        if start:
            yield from pending
            pending = []
        yield from parse_json_lines(block)
    if pending:
        raise source.error(1, one_document)


@stage(kind="source", takes_run=True, mutates=False, split=by_file, resumes=False, gives="records")
def read_jsonl(
    context: Context,
    path: SourcePath = "-",
    *,
    encoding: Encoding = "utf-8",
    compression: Compression = None,
    member: Member = None,
    file_field: Method[str | None] = None,
    allow_empty: Method[bool] = False,
) -> Iterator[Part]:
    """Read JSON Lines: one value a line. Blank lines are passed over.

    `allow_empty` lets a pipe with no bytes empty a file that the run replaces.

    >>> _ = write_lines("events.jsonl").run(['{"id": 1, "price": 4.70}'])
    >>> list(read_jsonl("events.jsonl").stream())
    [{'id': 1, 'price': 4.70}]
    """
    read = _records if allow_empty else partial(refusing_empty_pipe, context, _records)
    return read_files(
        context,
        path,
        encoding,
        read,
        _records,
        compression=compression,
        member=member,
        file_field=file_field,
    )


class _JsonLines(TextSink):
    takes_tables = True

    def write(self, items: Any) -> None:
        if type(items) is not Table:
            return self.put_utf8(encode_json_lines(items))
        from pipekit.io.json.tables import write_table

        return write_table(self, items)


@stage(
    kind="sink", takes_run=True, mutates=False, check=check_by, prints=is_stdout, takes_tables=True
)
def write_jsonl(
    context: Context, path: SinkPath = "-", *, mode: Mode = "replace", by: By = None
) -> Sink:
    """Write each item as a line of JSON.

    >>> _ = write_jsonl().run([{"id": 1}, {"id": 2}])
    {"id":1}
    {"id":2}
    """
    return file_sink(context, path, mode, by, lambda context, path: _JsonLines(context, path, mode))


class _JsonList(TextSink):
    opening = b"[\n"

    def continue_file(self) -> None:
        source = Input(self.path)
        text = _whole_text(source)
        old = _document(source, text)
        if not isinstance(old, list):
            cause = "this is not a JSON list, so nothing can be appended to it"
            raise source.error(1, f"{cause}\nwrite to another file")
        self.start_over()
        if old:
            self.put(text.rstrip()[:-1].rstrip())
            self.opening = b",\n"

    def write(self, items: list[Any]) -> None:
        self.put_utf8(self.opening + encode_json_lines(items)[:-1].replace(b"\n", b",\n"))
        self.opening = b",\n"

    def finish(self) -> None:
        self.put("\n]\n" if self.opening == b",\n" else "[]\n")
        super().finish()


@stage(kind="sink", takes_run=True, mutates=False, check=check_by, prints=is_stdout)
def write_json(
    context: Context, path: SinkPath = "-", *, mode: Mode = "replace", by: By = None
) -> Sink:
    """Write the items as one JSON list. To append, it reads the old list into memory.

    >>> _ = write_json().run([{"id": 1}, {"id": 2}])
    [
    {"id":1},
    {"id":2}
    ]
    """
    return file_sink(context, path, mode, by, lambda context, path: _JsonList(context, path, mode))
