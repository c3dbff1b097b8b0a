"""Reading the records that an earlier run rejected."""

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from pipekit import DataError, Part, PipelineError, stage
from pipekit.plugin import (
    Compression,
    Context,
    Input,
    Needs,
    SourcePath,
    find_files,
    part_of_reject,
    reject_entries,
)

MOST_JOINED = 64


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
    return part_of_reject(source, number, entry)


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
        for number, line, entry in reject_entries(source):
            if rewritten and entry.get("only_copy"):
                rewritten.is_only_copy = True
            if stage in (None, _stage_of(entry)):
                part = _part(source, number, entry, stage)
                if part.layout.schema.sample not in (None, last):
                    context.add_sample(last := part.layout.schema.sample)
                yield part
            elif rewritten:
                rewritten.write(line.encode() + b"\n")

    def all_parts() -> Iterator[Part]:
        for name in names:
            with closing(Input(name, compression=compression)) as source:
                yield from parts(source)

    return _joined(all_parts())
