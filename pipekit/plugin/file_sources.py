"""What all file sources share: finding the files, opening each, and naming it in errors."""

import glob
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import Any

from pipekit.core.copies import Copier
from pipekit.core.errors import DataError, PipekitError, show, suggestion
from pipekit.core.locations import check_location, in_bucket, is_url
from pipekit.expressions.conversions import converts
from pipekit.plugin.samples import Read, with_sample
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Needs
from pipekit.runtime.protocols import Part
from pipekit.tables.columns import Column, Gather
from pipekit.tables.samples import SAMPLE_ROWS
from pipekit.tables.table import Table
from pipekit.transport.atomic import is_device
from pipekit.transport.compression import Compression
from pipekit.transport.input import Input
from pipekit.transport.listing import Located, is_folder, list_files, matching_files, size_of

Find = Callable[[str], list[str]]
"""A function that returns the files that a path or a glob names."""


def find_files(pattern: str) -> list[str]:
    """Return the file of that name, or else the files that match it as a glob, in name order."""
    check_location(pattern)
    if in_bucket(pattern):
        return _find_objects(pattern)
    path = os.path.expanduser(pattern)
    if os.path.isdir(path):
        has_folders = bool(glob.glob(f"{glob.escape(path)}/*/"))
        inner = "**/*" if has_folders else "*"
        raise DataError(f'{pattern} is a folder\nfor the files in it, write "{pattern}/{inner}"')
    if path == "-" or os.path.exists(path):
        return [path]
    if found := matching_files(path):
        return found
    raise DataError(_none_found(pattern) + _similar_name(path))


def _similar_name(path: str) -> str:
    """Return the suggestion of a file in the same folder, or an empty text."""
    folder = os.path.dirname(path) or os.curdir
    if not os.path.isdir(folder):
        return ""
    return suggestion(os.path.basename(path), os.listdir(folder))


def _find_objects(pattern: str) -> list[str]:
    if found := list_files(pattern):
        return [Located(info.path, info) for info in found]
    if is_folder(pattern):
        inner = pattern.rstrip("/") + "/*"
        raise DataError(f'{pattern} is a folder\nfor the files in it, write "{inner}"')
    raise DataError(_none_found(pattern))


def _none_found(pattern: str) -> str:
    problem = "no file matches" if glob.escape(pattern) != pattern else "there is no file"
    return f"{problem} {pattern}"


def _find_and_declare(context: Context, pattern: str, find: Find) -> list[str]:
    """Find the files of a pattern, and tell the run that they are read."""
    paths = find(pattern)
    context.declare(Needs(reads=paths, is_glob=paths != [os.path.expanduser(pattern)]))
    return paths


def by_file(
    context: Context, path: str = "-", *settings: Any, find: Find = find_files, **keywords: Any
) -> Iterator[Any] | None:
    """Return a file source's settings once for each of its files. Give it as `split=`."""
    if path == "-" or is_url(path) or is_device(path):
        return None
    files = map(Located, _find_and_declare(context, path, find))
    return (((file, *settings), keywords) for file in files)


def read_files(
    context: Context,
    pattern: Any,
    encoding: str,
    read: Read,
    again: Read | None = None,
    *,
    waits: bool = False,
    takes_html: bool = False,
    compression: Compression = None,
    member: str | None = None,
    file_field: str | None = None,
    find: Find = find_files,
) -> Iterator[Part]:
    """Read the files that a path, a glob, a URL or "-" names, and return their parts lazily.

    `read` takes the `Input` of one file, and yields its parts. With `member`, each file is a zip
    archive, and `read` gets each member that matches. With `file_field`, each record gets a field
    of that name, which holds the name of its file.

    A conversion may read a file a second time, for a sample. It calls `again`, or `read` if there
    is none. That function must print no note, and pickle must be able to send it to a worker.
    With `waits`, the run waits for an idle pipe until it has given a whole sample.
    """
    if isinstance(pattern, Located) or is_url(pattern):
        paths = [pattern]
    else:
        paths = _find_and_declare(context, pattern, find)
    is_glob = paths != [os.path.expanduser(pattern)]
    is_one_of_many = is_glob or isinstance(pattern, Located) or member is not None

    # A sink may want a sample too, but only a conversion is worth delaying the rows of a pipe.
    holds_back = context.converts and converts(context.stages)
    needs_lists = context.converts or file_field is not None
    read_checked = partial(_checked_parts, read, needs_lists)
    read_again = partial(_checked_parts, again or read, needs_lists)

    def parts_of(source: Input) -> Iterator[Part]:
        parts = read_checked(source)
        if context.converts:
            parts = with_sample(
                source, parts, read_again, context.add_sample, waits=waits, holds_back=holds_back
            )
        with closing(source):
            for part in parts:
                yield from with_name(part, source.name, file_field)

    def all_parts() -> Iterator[Part]:
        sizes = [0 if path == "-" else size_of(path) for path in paths]
        total_bytes = sum(sizes) or 1
        done_bytes = 0
        for path, size in zip(paths, sizes, strict=True):
            download = _download(context, path, takes_html)
            file = Input(path, encoding, download, context.check_cancelled, compression)
            with closing(_itself_or_members(file, member)) as sources:
                for source in sources:
                    context.show_progress(partial(_progress, source, done_bytes, total_bytes))
                    naming = _naming(source.name) if is_one_of_many else nullcontext()
                    with naming:
                        yield from parts_of(source)
            done_bytes += size

    return all_parts()


def _itself_or_members(file: Input, member: str | None) -> Generator[Input, None, None]:
    if member is None:
        yield file
    else:
        yield from file.members(member)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Add the file's name to any error that its parser raises without it."""
    try:
        yield
    except Exception as error:
        if name in str(error):
            raise
        if type(error) is DataError:
            raise DataError(f"{name}: {error}") from error
        if isinstance(error, PipekitError | MemoryError):
            raise
        raise DataError(f"{name}: {type(error).__name__}: {error}") from error


def _checked_parts(read: Read, needs_lists: bool, source: Input) -> Iterator[Part]:
    """Yield the parts of a file. With `needs_lists`, their items can be read more than once."""
    for part in read(source):
        if not isinstance(part, Part):
            raise TypeError(
                f"the function that reads {source.name} gave a {type(part).__name__}, not a Part\n"
                "yield the items in parts, as in Part([record], lines=[number])"
            )
        if needs_lists and not isinstance(part.items, Sequence | Table):
            yield from _in_lists(part)
        else:
            yield part


def _in_lists(part: Part) -> Iterator[Part]:
    """Cut a part whose items come lazily into parts that have lists."""
    lines = iter(part.lines or ())
    items: list[Any] = []

    def so_far() -> Part:
        places = list(islice(lines, len(items)))
        return Part(items, part.layout, part.origin, places or None, error=part.error)

    try:
        for item in map(Copier(), part.items):  # a reader may fill one object again and again
            items.append(item)
            if len(items) == SAMPLE_ROWS:
                yield so_far()
                items = []
    except Exception:
        yield so_far()  # the failure comes after the items before it
        raise
    yield so_far()._replace(checkpoint=part.checkpoint, pause=part.pause)


def _download(context: Context, path: str, takes_html: bool) -> Any:
    """Return the download of a URL, which ends with the run, or None for any other path."""
    if not is_url(path):
        return None
    from pipekit.transport.http.download import Download  # it loads urllib3

    download = Download(context, path, takes_html=takes_html)
    context.on_exit(download.close)
    return download


def with_name(part: Part, name: str, field: str | None) -> Iterator[Part]:
    """Yield a part with its file's name as its origin. With a `field`, each record has it too."""
    part = part._replace(origin=name)
    if field is None or part.error:
        yield part
        return
    items: Any = part.items
    if not _can_take_field(items, field):
        raise DataError(
            f"{name} has an item that is no record, or has a field {show(field)}"
            "\ngive another file_field=, or none"
        )
    header = part.layout.fields
    if header:
        header = header | {field: None}
    items = _with_field(items, field, name)
    yield part._replace(items=items, layout=part.layout.with_header(header))


def _can_take_field(items: Table | Sequence[Any], field: str) -> bool:
    """Tell whether all items are records or lines, and none has the field already."""
    if isinstance(items, Table):
        return field not in items.columns
    for item in items:
        if isinstance(item, dict):
            if field in item:
                return False
        elif field == "line" or not isinstance(item, str):
            return False
    return True


def _with_field(items: Table | Sequence[Any], field: str, value: str) -> Table | list[Any]:
    """Add a field to each record. A line of text becomes a record with the field `line`."""
    if isinstance(items, Table):
        values = Column.shared([value]).take(Gather([0] * len(items)))
        return Table(items.columns | {field: values}, len(items))
    return [
        {**item, field: value} if isinstance(item, dict) else {"line": item, field: value}
        for item in items
    ]


def _progress(source: Input, done_bytes: int, total_bytes: int) -> float:
    """Return the share of all files that has been read."""
    share = (done_bytes + source.bytes_read) / max(total_bytes, source.size)
    return min(share, 1)


def is_one_file(path: Any = "-", *settings: Any, **named: Any) -> bool:
    """Tell whether a reader's settings name one file, and no glob. Give it as `one_header=`."""
    text = str(path)
    if named.get("member") is not None:
        return False
    if in_bucket(text):  # it may be a folder unless its name has an ending
        is_glob = glob.escape(text) != text
        has_extension = bool(os.path.splitext(text)[1])
        return has_extension and not is_glob
    return text == "-" or (os.path.exists(text) and not os.path.isdir(text))
