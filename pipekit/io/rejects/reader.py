"""Reading the records that an earlier run rejected."""

import json
import os
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec

from pipekit.core.checks import SourcePath
from pipekit.core.decorator import stage
from pipekit.core.errors import DataError, PipelineError, too_new
from pipekit.core.scalars import read_fraction
from pipekit.plugin.file_sources import find_files
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Needs
from pipekit.runtime.protocols import Layout, Part
from pipekit.runtime.rejects import FORMAT
from pipekit.runtime.stored import unpack
from pipekit.tables.samples import Sample, fields_of
from pipekit.transport.input import Compression, Input

MOST_JOINED = 64
_decode = json.JSONDecoder(parse_float=read_fraction).decode
_PLAIN = Layout()
_SPELLINGS = dict[str, bool | dict[str, tuple[list[str], str | None, bool]]]


def _entries(source: Input) -> Iterator[tuple[int, str, dict[str, Any]]]:
    for block in source.blocks():
        for number, line in enumerate(block.split(), block.line):
            if not line.strip():
                continue
            try:
                entry = _decode(line)
                version, _, _ = entry["format"], entry["item"], entry["holds"]
                if version == FORMAT and "spellings" in entry:
                    msgspec.convert(entry["spellings"], _SPELLINGS)
            except (
                ValueError,
                LookupError,
                TypeError,
                RecursionError,
                msgspec.MsgspecError,
            ) as error:
                cause = f"this is not a line of a rejects file ({error})"
                raise source.error(
                    number, f'{cause}\nwhen you fix a reject, change only its "item"'
                ) from None
            if version != FORMAT:
                raise source.error(number, too_new("this reject", version))
            yield number, line, entry


def _stage_of(entry: dict[str, Any]) -> Any:
    """Return the stage from which an entry is to be replayed. 0 is the start."""
    return 0 if entry["holds"] in ("record", "unread text") else entry.get("stage_number")


def _part(source: Input, number: int, entry: dict[str, Any], stage: int | None) -> Part:
    if entry["holds"] == "partly used":
        raise source.error(
            number,
            f"{entry.get('stage')} failed after some pieces of this item had gone on\n"
            'take those out of its "item", and then set its "holds" to "stage input"',
        )
    if stage is None and (start := _stage_of(entry)):
        raise source.error(
            number,
            f"this reject holds the input of stage {start}, {entry.get('stage')}, "
            "not a whole record, so a replay from the start could repeat what has landed\n"
            f"add stage={start}, and keep only the stages from that one on; "
            "stage=0 reads the whole records",
        )
    try:
        item = unpack(entry["item"], entry["types"]) if "types" in entry else entry["item"]
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise source.error(
            number,
            f'the "item" does not fit its "types": {error}'
            '\nfix the value, or take its entry out of "types"',
        ) from None
    unread = None
    if entry["holds"] == "unread text" and isinstance(item, str):
        cause = str(entry.get("error")).splitlines()[0]
        unread = DataError(
            f"{entry.get('position')} could not be read: {cause}\n"
            'replace the text of its "item" with the record, as a JSON object'
        )
    layout = (
        _layout(json.dumps(entry["spellings"]), fields_of([item]))
        if "spellings" in entry
        else _PLAIN
    )
    return Part([item], layout, source.name, [number], error=unread)


def _joined(parts: Iterator[Part]) -> Iterator[Part]:
    """Join neighbouring parts where nothing else differs. An error comes after those before it."""
    held: Any = Part([])
    try:
        for part in parts:
            is_alike = part.layout is held.layout and part.origin == held.origin
            if is_alike and not (part.error or held.error) and len(held.items) < MOST_JOINED:
                held.items.extend(part.items)
                held.lines.extend(part.lines)
            else:
                yield from [held] if held.items else ()
                held = part
    except DataError:
        yield from [held] if held.items else ()
        raise
    yield from [held] if held.items else ()


@lru_cache(maxsize=16)
def _layout(spellings: str, fields: tuple[Any, ...]) -> Layout:
    """Make the layout that has the conversions read a reject as its file was read."""
    return Layout().sampled(Sample(inherited=json.loads(spellings)), fields)


@stage(kind="source", takes_run=True, mutates=False, resumes=False)
def read_rejects(
    context: Context, path: SourcePath, *, stage: int | None = None, compression: Compression = None
) -> Iterator[Part]:
    """Read the records of a rejects file, as their source gave them.

    A record that was split, joined or branched before it failed is kept as the failing stage's
    input. `stage=N` reads those of stage N, and `stage=0` the whole records.

    >>> _ = convert(n=int).run([{"n": "1"}, {"n": "x"}], rejects="bad.jsonl")
    >>> list(read_rejects("bad.jsonl").stream())
    [{'n': 'x'}]
    """
    names, rejects = find_files(os.fspath(path)), context.rejects
    reason = 'a replay has only the rejected records\nadd mode="append", or write elsewhere'
    context.declare(Needs(keeps_old=reason))
    target = os.path.realpath(rejects.path) if rejects else ""
    if rejects and target in map(os.path.realpath, names):
        if rejects.append:
            raise PipelineError(
                f"with state=, the run would add to {rejects.path} as it replays it"
                "\nleave state= out"
            )
        reason = (
            "the run stopped early, so rewriting the file would lose the rejects not yet read\n"
            "give rejects= another file"
        )
        one_commit = f"a commit would drop from {rejects.path} the rejects not yet replayed"
        context.declare(Needs(must_finish=reason, one_commit=one_commit))
        rejects.replay()

    def parts(source: Input) -> Iterator[Part]:
        rewritten = rejects if os.path.realpath(source.path) == target else None
        last = None
        for number, line, entry in _entries(source):
            if rewritten and entry.get("only_copy"):
                rewritten.is_only_copy = True
            if stage in (None, _stage_of(entry)):
                part = _part(source, number, entry, stage)
                if part.layout.schema.sample not in (None, last):
                    context.add_sample(last := part.layout.schema.sample)
                yield part
            elif rewritten:
                rewritten.write(line.encode() + b"\n")

    sources = (Input(name, compression=compression) for name in names)
    return _joined(chain.from_iterable(map(parts, sources)))
