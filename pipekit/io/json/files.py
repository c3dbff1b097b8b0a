"""The sources and sinks for JSON and JSON Lines files."""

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

_OPENS_A_DOCUMENT = re.compile(
    r"""
      [\[{]             # a bracket alone,
    | \[ .* [,\[{]      # a list that goes on in the next line,
    | \{ .* \[          # or an object in which a list starts
    """,
    re.VERBOSE,
)
"""A first line that shows the file to be one JSON document, and not JSON Lines."""
_LIST_OF_RECORDS = re.compile(r"\[\s*\{")
_ONE_DOCUMENT = "this is one JSON document, not one value a line\nuse read_json"


def _whole_text(source: Input) -> str:
    text = source.whole_text(MAX_DOCUMENT)
    if text is None:
        raise DataError(f"{source.name} is past the limit of 1 GiB\nuse JSON Lines")
    return text


def _check_is_text(source: Input, text: str) -> None:
    """Refuse UTF-16 and the like, in which the first character comes with a NUL."""
    if "\0" in text[:2]:
        raise source.not_text(1)


def _parse_document(source: Input, text: str) -> Any:
    if not text.strip():
        raise source.error(1, "the file is empty\nJSON with no records is []")
    _check_is_text(source, text)
    try:
        return decode_json(text)
    except JsonError as error:
        message = str(error)
        if error.has_more and text.lstrip()[0] in "{[" and error.line > 1:
            message = "more follows the first JSON value\nif this is JSON Lines, use read_jsonl"
        raise source.error(error.line, message) from None


def _read_document(
    root: str | None, source: Input, notice: Callable[[str], None] | None = None
) -> Iterator[Part]:
    document = _parse_document(source, _whole_text(source))
    if notice and root is None:
        lists = record_lists(document)
        if lists:
            notice(f'{source.name} is read as one record; for a list in it, add root="{lists[0]}"')
    try:
        items = items_at(document, root)
    except DataError as error:
        raise DataError(f"{source.name}: {error}\nchange root=, or leave it out") from None
    positions = Later(partial(_positions, len(items)), len(items))
    yield Part(items, lines=positions)


def _positions(count: int) -> list[str]:
    """Return what errors show in the place of line numbers: "[0]", "[1]" and so on."""
    return list(map("[{}]".format, range(count)))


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
    read_sample = partial(_read_document, root)
    read = partial(read_sample, notice=context.notice)
    return read_files(
        context,
        path,
        encoding,
        read,
        read_sample,
        compression=compression,
        member=member,
        file_field=file_field,
    )


def _read_json_lines(source: Input) -> Iterator[Part]:
    source.block_size *= 3  # about as many records as in a block of CSV
    blocks = source.blocks()
    for block in blocks:
        if block.text.lstrip():
            yield from _read_first_value(source, block, blocks)
            break
        yield from parse_json_lines(block)
    for block in blocks:
        yield from parse_json_lines(block)


def _read_first_value(
    source: Input, first: TextBlock, blocks: Iterator[TextBlock]
) -> Iterator[Part]:
    """Parse the first block that is not blank, and refuse a file that is one JSON document."""
    text = first.text.lstrip()
    _check_is_text(source, text)
    first_line = TextBlock(text, 1).split()[0].strip()
    if _OPENS_A_DOCUMENT.fullmatch(first_line):
        raise source.error(first.line, _ONE_DOCUMENT)
    is_lone_list = text.rstrip() == first_line and _LIST_OF_RECORDS.match(first_line)
    if not is_lone_list:
        yield from parse_json_lines(first)
        return
    # A line with a list of records is a value like any other only if more lines follow.
    held = list(parse_json_lines(first))
    for block in blocks:
        if block.text.lstrip():
            yield from held
            yield from parse_json_lines(block)
            return
        yield from parse_json_lines(block)
    raise source.error(1, _ONE_DOCUMENT)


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

    A pipe with no bytes is an error if the run would empty a file, unless you give `allow_empty`.

    >>> _ = write_lines("events.jsonl").run(['{"id": 1, "price": 4.70}'])
    >>> list(read_jsonl("events.jsonl").stream())
    [{'id': 1, 'price': 4.70}]
    """
    read: Callable[[Input], Iterator[Part]] = _read_json_lines
    if not allow_empty:
        read = partial(refusing_empty_pipe, context, _read_json_lines)
    return read_files(
        context,
        path,
        encoding,
        read,
        _read_json_lines,
        compression=compression,
        member=member,
        file_field=file_field,
    )


class _JsonLinesSink(TextSink):
    takes_tables = True

    def write(self, items: Any) -> None:
        if type(items) is Table:
            from pipekit.io.json.tables import write_table  # only a run with tables needs it

            write_table(self, items)
        else:
            self.put_utf8(encode_json_lines(items))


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
    return file_sink(context, path, mode, by, partial(_JsonLinesSink, mode=mode))


class _JsonListSink(TextSink):
    """One JSON list, with each item on a line of its own."""

    has_items = False

    def continue_file(self) -> None:
        """Write the old list again, without its closing bracket."""
        source = Input(self.path)
        text = _whole_text(source)
        old = _parse_document(source, text)
        if not isinstance(old, list):
            raise source.error(
                1,
                "this is not a JSON list, so nothing can be appended to it\nwrite to another file",
            )
        self.start_over()
        if old:
            self.put(text.rstrip().removesuffix("]").rstrip())
            self.has_items = True

    def write(self, items: list[Any]) -> None:
        lines = encode_json_lines(items).removesuffix(b"\n")
        before = b",\n" if self.has_items else b"[\n"
        self.put_utf8(before + lines.replace(b"\n", b",\n"))
        self.has_items = True

    def finish(self) -> None:
        self.put("\n]\n" if self.has_items else "[]\n")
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
    return file_sink(context, path, mode, by, partial(_JsonListSink, mode=mode))
