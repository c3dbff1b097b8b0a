"""From a path or a glob to the files that a source reads."""

import glob
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import islice
from typing import Any, cast

from pipekit.core.copies import Copier
from pipekit.core.errors import DataError, PipekitError, show, suggestion
from pipekit.core.locations import check_location, in_bucket, is_url
from pipekit.expressions.conversions import converts
from pipekit.plugin.samples import Read, with_sample
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Needs
from pipekit.runtime.protocols import Part
from pipekit.tables.columns import Column, Gather
from pipekit.tables.samples import ROWS
from pipekit.tables.table import Table
from pipekit.transport.atomic import is_device
from pipekit.transport.compression import Compression
from pipekit.transport.input import Input
from pipekit.transport.listing import Located, is_folder, list_files, matching_files, size_of

Find = Callable[[str], list[str]]
"""Gives the files that a path or a glob names."""


def find_files(pattern: str) -> list[str]:
    """Return the file of that name, or else those that match it as a glob, in name order."""
    check_location(pattern)
    if in_bucket(pattern):
        return _find_objects(pattern)
    path = os.path.expanduser(pattern)
    if path == "-" or os.path.exists(path):
        if os.path.isdir(path):
            inner = "**/*" if glob.glob(f"{glob.escape(path)}/*/") else "*"
            raise DataError(
                f'{pattern} is a folder\nfor the files in it, write "{pattern}/{inner}"'
            )
        return [path]
    if found := matching_files(path):
        return found
    folder, name = os.path.split(path)
    near = suggestion(name, os.listdir(folder or ".")) if os.path.isdir(folder or ".") else ""
    raise DataError(_none_found(pattern) + near)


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


def _inputs(context: Context, pattern: str, find: Find) -> list[str]:
    paths = find(pattern)
    context.declare(Needs(reads=paths, is_glob=paths != [os.path.expanduser(pattern)]))
    return paths


def by_file(
    context: Context, path: str = "-", *settings: Any, find: Find = find_files, **keywords: Any
) -> Iterator[Any] | None:
    """Return the settings of a file source, once for each of its files. It serves as `split=`."""
    if path == "-" or is_url(path) or is_device(path):
        return None
    return (((Located(name), *settings), keywords) for name in _inputs(context, path, find))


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

    `read` takes the `Input` of one file, and yields its parts. A conversion may need to read the
    file once more for a sample. `again` does that, or else `read`, so it must print no note, and
    pickle must be able to send it to a worker. With `waits`, an idle pipe is waited for until it
    has given a whole sample. With `member`, each file is a zip archive, and `read` gets those of
    its members that match.
    """
    is_one = isinstance(pattern, Located) or is_url(pattern)
    paths = [pattern] if is_one else _inputs(context, pattern, find)

    is_glob = paths != [os.path.expanduser(pattern)]
    is_one_of_many = is_glob or isinstance(pattern, Located) or member is not None
    holds_back = context.converts and converts(context.stages)  # a load alone delays no pipe

    needs_lists = context.converts or file_field is not None
    read = partial(_checked_parts, read, needs_lists)
    if again:
        again = partial(_checked_parts, again, needs_lists)

    def parts_of(source: Input) -> Iterator[Part]:
        given = read(source)
        if context.converts:
            given = with_sample(
                source, given, again or read, context.add_sample, waits=waits, holds_back=holds_back
            )
        with closing(source):
            for part in given:
                yield from with_name(part, source.name, file_field)

    def parts() -> Iterator[Part]:
        sizes = [0 if path == "-" else size_of(path) for path in paths]
        done, total = 0, sum(sizes) or 1
        for path, size in zip(paths, sizes, strict=True):
            download = _download(context, path, takes_html)
            file = Input(path, encoding, download, context.check_cancelled, compression)
            with closing(_itself_or_members(file, member)) as sources:
                for source in sources:
                    context.show_progress(partial(_progress, source, done, total))
                    with _naming(source.name) if is_one_of_many else nullcontext():
                        yield from parts_of(source)
            done += size

    return parts()


def _itself_or_members(file: Input, member: str | None) -> Generator[Input, None, None]:
    if member is None:
        yield file
    else:
        yield from file.members(member)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Add the name of the file to an error of its parser that lacks it."""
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
            if len(items) == ROWS:
                yield so_far()
                items = []
    except Exception:
        yield so_far()  # the failure comes after the items before it
        raise
    yield so_far()._replace(checkpoint=part.checkpoint, pause=part.pause)


def _download(context: Context, path: str, takes_html: bool) -> Any:
    if not is_url(path):
        return None
    from pipekit.transport.http.download import Download  # it loads urllib3

    download = Download(context, path, takes_html=takes_html)
    context.on_exit(download.close)
    return download


def with_name(part: Part, name: str, field: str | None) -> Iterator[Part]:
    """Give a part its file's name, and with a `field`, each of its records too."""
    part, items = part._replace(origin=name), cast(Any, part.items)
    if field is None or part.error:
        yield part
        return
    records = [items.columns] if type(items) is Table else items
    if any(
        not isinstance(one, dict | str) or field in (one if type(one) is dict else ["line"])
        for one in records
    ):
        raise DataError(
            f"{name} has an item that is no record, or has a field {show(field)}"
            "\ngive another file_field=, or none"
        )
    if type(items) is Table:
        names = Column.shared([name]).take(Gather([0] * len(items)))
        items = Table(items.columns | {field: names}, len(items))
    else:
        items = [{**(one if type(one) is dict else {"line": one}), field: name} for one in items]
    fields = part.layout.fields and part.layout.fields | {field: None}
    yield part._replace(items=items, layout=part.layout.with_header(fields))


def _progress(source: Input, done: int, total: int) -> float:
    return min((done + source.bytes_read) / max(total, source.size), 1)


def is_one_file(path: Any = "-", *settings: Any, **named: Any) -> bool:
    """Tell whether a reader's settings name one file, and no glob. It serves as `one_header=`."""
    text = str(path)
    if named.get("member") is not None:
        return False
    if in_bucket(text):  # it may be a folder unless its name has an ending
        return glob.escape(text) == text and bool(os.path.splitext(text)[1])
    return text == "-" or (os.path.exists(text) and not os.path.isdir(text))
