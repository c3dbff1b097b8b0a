"""Reading CSV files."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cache, partial
from importlib.util import find_spec
from itertools import chain
from typing import Annotated, Any

from pipekit import Part, PipelineError, stage
from pipekit.io.csv import pieces as csv_pieces
from pipekit.io.csv.dialect import Letter, Settings, open_csv
from pipekit.io.csv.rows import Rows
from pipekit.plugin import (
    SAMPLE_LINES,
    Columns,
    Compression,
    Context,
    Encoding,
    Input,
    Member,
    Method,
    Role,
    Sample,
    Skip,
    SourcePath,
    TextBlock,
    Texts,
    Totals,
    Units,
    as_totals_say,
    by_file,
    file_info,
    is_one_file,
    key_for,
    listed,
    optional,
    read_files,
    sample_of,
    skipped_first_rows,
    threads_of,
    units_error,
    with_known_totals,
    with_name,
    with_totals,
    without_marks,
    without_totals,
)

ARROW_BYTES = 10 * 2**20
"""In a smaller file, Arrow would not make up for the time that it takes to import."""
ARROW_START = 2**17
ARROW_COLUMNS = 200


def why_not_arrow(rows: Rows) -> str | None:
    dialect, size = (
        rows.form.dialect,
        rows.source.size * (4 if rows.source.packing else 1),
    )
    if not rows.source.size:
        return "it is a pipe"
    if size < ARROW_BYTES:
        return f"that takes files of {ARROW_BYTES >> 20} MiB or more"
    if rows.width > ARROW_COLUMNS:
        return f"that takes at most {ARROW_COLUMNS} columns"
    if (
        dialect["skipinitialspace"]
        or not f"{dialect['delimiter']}{dialect.get('quotechar')}".isascii()
    ):
        return "that does not know its way of separating cells"
    return None if find_spec("pyarrow") else "install pyarrow"


def _why_arrow_fails() -> str | None:
    """Import pyarrow, and say so if it is too old or broken."""
    try:
        optional("pyarrow.csv", "arrow")
        optional("pyarrow.compute", "arrow")
    except PipelineError as error:
        return str(error).replace("\n", ": ")
    return None


def _suits_arrow(rows: Rows) -> bool:
    return not (why_not_arrow(rows) or _why_arrow_fails())


def _parts(
    context: Context, rows: Rows, blocks: Iterator[TextBlock], totals: str | None
) -> Iterator[Part]:
    """Parse a file. The rest of a large one goes to Arrow, once a run has got past its start."""
    source, why_not = rows.source, why_not_arrow(rows)
    context.note_path(
        f"{source.name} is parsed " + (f"without Arrow ({why_not})" if why_not else "by Arrow")
    )
    source.block_size = rows.block_size
    yield Part([], rows.layout)
    for block in blocks:
        yield from rows.add(block)
        if why_not or source.bytes_read <= ARROW_START:
            continue
        why_not = _why_arrow_fails()
        if why_not:
            context.note_path(f"the rest of {source.name} is parsed without Arrow ({why_not})")
            context.notice(f"{source.name} is parsed more slowly, without Arrow ({why_not})")
        else:
            from pipekit.io.csv.arrow_parser import arrow_parts

            pool = threads_of(context)
            yield from arrow_parts(rows, block.next_line(), pool, seeks_totals=totals != "keep")
            break
    yield from rows.finish()


def _opened(
    context: Context, source: Input, settings: Settings, known: dict[str, None], skips: bool = False
) -> tuple[Rows, Iterator[TextBlock]]:
    """Find a file's header. `known` has the names so far, whose spelling later files take."""
    form, blocks = open_csv(source, settings, 2 if context.options.commit_every else SAMPLE_LINES)
    if form.units and not skips:
        raise units_error(source, form.units)
    source.assumes_point = form.dialect["delimiter"] == ","
    for note in form.notes:
        context.notice(f"{source.name}: {note}")
    names = [key_for(known, name) for name in form.columns]
    names = names if len(set(names)) == len(names) else form.columns
    known.update(dict.fromkeys(names))
    return Rows(source, form, names), blocks


def _again(settings: Settings, missing: Texts, totals: str | None, source: Input) -> Iterator[Part]:
    """Read a file for a sample, with no note and no thread."""
    form, blocks = open_csv(source, settings)
    rows = Rows(source, form, form.columns)
    read = chain(chain.from_iterable(map(rows.add, blocks)), rows.finish())
    parts = without_marks(read, listed(missing))
    return as_totals_say(parts, totals, suspects=rows.suspects, checks_sums=False)


def _notice(context: Context, source: Input, text: str) -> None:
    context.notice(f"{source.name}: {text}")


def _split(context: Context, path: str = "-", **named: Any) -> Any:
    """Return the settings for each file of a glob, or for each piece of one large file."""
    files = list(by_file(context, path, **named) or ())
    if len(files) != 1 or named.get("member") is not None:
        return files or None
    only = files[0][0][0]
    info = file_info(only)
    if info is None or info.size < csv_pieces.LEAST_BYTES:
        return files
    opened = partial(
        Input, only, named.get("encoding", "utf-8"), compression=named.get("compression")
    )
    source = opened()
    settings = Settings(
        **{one.name: named[one.name] for one in fields(Settings) if one.name in named}
    )
    missing = named.get("missing")
    totals = named.get("totals")
    again = partial(_again, settings, missing, totals)

    def searched() -> Iterator[Part]:
        second = opened()
        form, blocks = open_csv(second, settings)
        rows = Rows(second, form, form.columns)
        parts = without_marks(_parts(context, rows, blocks, totals), listed(missing))
        yield from with_totals(parts, totals, partial(_notice, context, source), rows.suspects)

    def find_sample() -> Sample | None:
        if not context.converts:
            return None
        context.add_sample(sample := sample_of(source, again))
        return sample

    start = partial(_opened, context, source, settings, {})
    found = None if totals == "keep" else csv_pieces.Totals(searched())
    return csv_pieces.CsvPieces(start, find_sample, named, found, cache(_suits_arrow))


def _remark(*settings: Any, **named: Any) -> str:
    remark = "a large file is parsed by Arrow"
    return remark if find_spec("pyarrow") else f"{remark}, once pyarrow is installed"


def _some_text(mark: Any) -> Any:
    if mark is not None and not mark.strip():
        raise ValueError('give the start of a comment, such as "#"')
    return mark


@stage(
    kind="source",
    takes_run=True,
    mutates=False,
    split=_split,
    resumes=False,
    gives="tables",
    one_header=is_one_file,
    remark=_remark,
)
def read_csv(
    context: Context,
    path: SourcePath = "-",
    *,
    delimiter: Method[Letter] = None,
    skip: Skip = None,
    columns: Columns = None,
    encoding: Encoding = "utf-8",
    compression: Compression = None,
    quote: Method[Letter] = '"',
    totals: Totals = None,
    units: Units = None,
    missing: Method[Texts] = None,
    comment: Annotated[str | None, _some_text, Role.METHOD] = None,
    escape: Method[Letter] = None,
    pad: Method[bool] = False,
    member: Member = None,
    file_field: Method[str | None] = None,
) -> Iterator[Part]:
    """Read each row as a record of texts. The separator and the header's line are worked out.

    `skip` is the number of lines above the header. `columns` names the columns of a file with
    no header. `totals` says what to do with rows of totals, and `units` with a first row
    such as "kg, cm". A cell listed in `missing` is None, a line that starts with `comment` is
    passed over, and `pad` fills short rows.
    As for every reader, `member` says what to read of a zip archive, and `file_field` adds the
    name of its file to each record.

    >>> _ = write_lines("people.csv").run(["name;age", "Ann;30"])
    >>> list(read_csv("people.csv").stream())
    [{'name': 'Ann', 'age': '30'}]
    """
    settings = Settings(delimiter, skip, columns, quote, False, comment, escape, pad, units)
    known: dict[str, None] = {}
    skips = skipped_first_rows(context)

    def parts(source: Input) -> Iterator[Part]:
        rows, blocks = _opened(context, source, settings, known, next(skips))
        given = without_marks(_parts(context, rows, blocks, totals), listed(missing))
        notice = partial(_notice, context, source)
        return as_totals_say(given, totals, notice, suspects=rows.suspects)

    if isinstance(path, csv_pieces.Piece):
        parsed = path.parts(by_arrow=path.suits_arrow and not _why_arrow_fails())
        own = with_known_totals(without_marks(parsed, listed(missing)), path.totals)
        if totals == "drop":
            own = without_totals(own)
        return (one for part in own for one in with_name(part, str(path), file_field))
    again = partial(_again, settings, missing, totals)
    return read_files(
        context,
        path,
        encoding,
        parts,
        again,
        waits=not context.options.commit_every,
        compression=compression,
        member=member,
        file_field=file_field,
    )
