"""The source `read_csv`, which chooses how each file is parsed: by Arrow, or without."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cache, partial
from importlib.util import find_spec
from itertools import chain
from typing import Annotated, Any

from pipekit import Part, PipelineError, stage
from pipekit.io.csv import pieces
from pipekit.io.csv.detection import Settings, open_csv
from pipekit.io.csv.dialect import Character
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
"""Arrow takes over after this many bytes, so a run that stops early never imports it."""
ARROW_COLUMNS = 200
"""A wider file is parsed without Arrow."""
_COMPRESSION_RATIO = 4
"""A compressed file is taken to hold this many times its size."""
_LIVE_SAMPLE_LINES = 2
"""A run that commits as it goes must not wait for more lines than these to find the header."""


def _why_not_arrow(rows: Rows) -> str | None:
    """Return the reason why a file is not for Arrow, if there is one. Nothing is imported."""
    size = rows.source.size
    if not size:
        return "it is a pipe"
    if rows.source.packing:
        size *= _COMPRESSION_RATIO
    if size < ARROW_BYTES:
        return f"that takes files of {ARROW_BYTES >> 20} MiB or more"
    if rows.width > ARROW_COLUMNS:
        return f"that takes at most {ARROW_COLUMNS} columns"
    dialect = rows.form.dialect
    marks = dialect.delimiter + (dialect.quote or "")
    if dialect.is_spaced or not marks.isascii():
        return "that does not know its way of separating cells"
    if not find_spec("pyarrow"):
        return "install pyarrow"
    return None


def _why_arrow_fails() -> str | None:
    """Import pyarrow, and return what is wrong with it if it is too old or broken."""
    try:
        optional("pyarrow.csv", "arrow")
        optional("pyarrow.compute", "arrow")
    except PipelineError as error:
        return str(error).replace("\n", ": ")
    return None


def _suits_arrow(rows: Rows) -> bool:
    return not (_why_not_arrow(rows) or _why_arrow_fails())


def _parse(
    context: Context, rows: Rows, blocks: Iterator[TextBlock], totals: Totals
) -> Iterator[Part]:
    """Parse a file. The rest of a large one goes to Arrow, once a run has got past its start."""
    source = rows.source
    why_not = _why_not_arrow(rows)
    if why_not:
        context.note_path(f"{source.name} is parsed without Arrow ({why_not})")
    else:
        context.note_path(f"{source.name} is parsed by Arrow")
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


def _notice(context: Context, source: Input, text: str) -> None:
    context.notice(f"{source.name}: {text}")


def _read_header(
    context: Context,
    source: Input,
    settings: Settings,
    known_names: dict[str, None],
    *,
    skips_first_row: bool = False,
) -> tuple[Rows, Iterator[TextBlock]]:
    """Read a file's header, and return its parser and the blocks that follow.

    `known_names` has the names in the earlier files of a glob, whose spelling this one takes.
    """
    sample_lines = _LIVE_SAMPLE_LINES if context.options.commit_every else SAMPLE_LINES
    form, blocks = open_csv(source, settings, sample_lines)
    if form.units and not skips_first_row:
        raise units_error(source, form.units)
    source.assumes_point = form.dialect.delimiter == ","
    for note in form.notes:
        _notice(context, source, note)
    names = [key_for(known_names, name) for name in form.columns]
    if len(set(names)) < len(names):
        names = form.columns
    known_names.update(dict.fromkeys(names))
    return Rows(source, form, names), blocks


def _read_sample(settings: Settings, source: Input) -> Iterator[Part]:
    """Read a file again for a sample, with no note and no thread."""
    form, blocks = open_csv(source, settings)
    rows = Rows(source, form, form.columns)
    parsed = chain.from_iterable(map(rows.add, blocks))
    parts = without_marks(chain(parsed, rows.finish()), listed(settings.missing))
    return as_totals_say(parts, settings.totals, suspects=rows.suspects, checks_sums=False)


def _read_totals(context: Context, settings: Settings, source: Input) -> Iterator[Part]:
    """Read a file again with each total as a failure, for the workers that parse its pieces."""
    form, blocks = open_csv(source, settings)
    rows = Rows(source, form, form.columns)
    parts = _parse(context, rows, blocks, settings.totals)
    parts = without_marks(parts, listed(settings.missing))
    yield from with_totals(parts, settings.totals, partial(_notice, context, source), rows.suspects)


def _read_piece(piece: pieces.Piece, settings: Settings, file_field: str | None) -> Iterator[Part]:
    """Read one piece of a large file, in a worker."""
    parts = piece.parts(by_arrow=piece.suits_arrow and not _why_arrow_fails())
    parts = without_marks(parts, listed(settings.missing))
    parts = with_known_totals(parts, piece.totals)
    if settings.totals == "drop":
        parts = without_totals(parts)
    return chain.from_iterable(with_name(part, str(piece), file_field) for part in parts)


def _split(context: Context, path: str = "-", **keywords: Any) -> Any:
    """Return the settings for each file of a glob, or for each piece of one large file."""
    files = list(by_file(context, path, **keywords) or ())
    if not files:
        return None
    if len(files) > 1 or keywords.get("member") is not None:
        return files
    [(arguments, _)] = files
    name = arguments[0]
    info = file_info(name)
    if info is None or info.size < pieces.LEAST_BYTES:
        return files
    return _pieces_of(context, name, keywords)


def _pieces_of(context: Context, path: str, keywords: dict[str, Any]) -> pieces.CsvPieces:
    """Return the pieces of one large file. `keywords` are those that `read_csv` was given."""
    names = {field.name for field in fields(Settings)}
    settings = Settings(**{name: value for name, value in keywords.items() if name in names})
    encoding = keywords.get("encoding", "utf-8")
    open_input = partial(Input, path, encoding, compression=keywords.get("compression"))
    source = open_input()

    def find_sample() -> Sample | None:
        if not context.converts:
            return None
        sample = sample_of(source, partial(_read_sample, settings))
        context.add_sample(sample)
        return sample

    totals = None
    if settings.totals != "keep":
        totals = pieces.TotalsSearch(_read_totals(context, settings, open_input()))
    read_header = partial(_read_header, context, source, settings, {})
    return pieces.CsvPieces(read_header, find_sample, keywords, totals, cache(_suits_arrow))


def _remark(*settings: Any, **keywords: Any) -> str:
    remark = "a large file is parsed by Arrow"
    if find_spec("pyarrow"):
        return remark
    return f"{remark}, once pyarrow is installed"


def _check_comment(mark: str | None) -> str | None:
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
    delimiter: Method[Character] = None,
    skip: Skip = None,
    columns: Columns = None,
    encoding: Encoding = "utf-8",
    compression: Compression = None,
    quote: Method[Character] = '"',
    totals: Totals = None,
    units: Units = None,
    missing: Method[Texts] = None,
    comment: Annotated[str | None, _check_comment, Role.METHOD] = None,
    escape: Method[Character] = None,
    pad: Method[bool] = False,
    member: Member = None,
    file_field: Method[str | None] = None,
) -> Iterator[Part]:
    """Read each row as a record of texts. The separator and the header's line are detected.

    `skip` is the number of lines above the header. `columns` names the columns of a file with
    no header. `totals` says what to do with rows of totals, and `units` what to do with a first
    row such as "kg, cm". A cell that is listed in `missing` becomes None. A line that starts with
    `comment` is passed over. `pad` fills short rows with empty cells.

    As for every reader, `member` says what to read of a zip archive, and `file_field` adds the
    name of its file to each record.

    >>> _ = write_lines("people.csv").run(["name;age", "Ann;30"])
    >>> list(read_csv("people.csv").stream())
    [{'name': 'Ann', 'age': '30'}]
    """
    settings = Settings(
        delimiter=delimiter,
        skip=skip,
        columns=columns,
        quote=quote,
        comment=comment,
        escape=escape,
        pad=pad,
        units=units,
        totals=totals,
        missing=missing,
    )
    if isinstance(path, pieces.Piece):
        return _read_piece(path, settings, file_field)
    known_names: dict[str, None] = {}
    skips = skipped_first_rows(context)

    def read(source: Input) -> Iterator[Part]:
        rows, blocks = _read_header(
            context, source, settings, known_names, skips_first_row=next(skips)
        )
        parts = _parse(context, rows, blocks, totals)
        parts = without_marks(parts, listed(missing))
        notice = partial(_notice, context, source)
        return as_totals_say(parts, totals, notice, suspects=rows.suspects)

    return read_files(
        context,
        path,
        encoding,
        read,
        partial(_read_sample, settings),
        waits=not context.options.commit_every,
        compression=compression,
        member=member,
        file_field=file_field,
    )
