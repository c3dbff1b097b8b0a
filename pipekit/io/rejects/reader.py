"""The source `read_rejects`, which replays the records that an earlier run rejected."""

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

_MOST_JOINED = 64
"""Each reject is read as a part of its own. Up to this many are then joined into one."""


def _stage_of(entry: dict[str, Any]) -> int | None:
    """Return the stage from which an entry is to be replayed. 0 is the start."""
    if entry["holds"] in ("record", "unread text"):
        return 0
    return entry.get("stage_number")


def _check_can_replay(source: Input, number: int, entry: dict[str, Any], stage: int | None) -> None:
    """Refuse an entry whose replay could repeat what has been written already."""
    if entry["holds"] == "partly used":
        raise source.error(
            number,
            f"{entry.get('stage')} failed after some pieces of this item had gone on\n"
            'take those out of its "item", and then set its "holds" to "stage input"',
        )
    start = _stage_of(entry)
    if stage is None and start:
        raise source.error(
            number,
            f"this reject holds the input of stage {start}, {entry.get('stage')}, "
            "not a whole record, so a replay from the start could repeat what has landed\n"
            f"add stage={start}, and keep only the stages from that one on; "
            "stage=0 reads the whole records",
        )


def _read_file(
    context: Context, source: Input, stage: int | None, *, is_rewritten: bool
) -> Iterator[Part]:
    """Yield a part for each reject of a stage. A file that is rewritten keeps the other ones."""
    new_file = context.rejects if is_rewritten else None
    last_sample = None
    for number, line, entry in reject_entries(source):
        if new_file and entry.get("only_copy"):
            new_file.is_only_copy = True
        if stage in (None, _stage_of(entry)):
            _check_can_replay(source, number, entry, stage)
            part = part_of_reject(source, number, entry)
            sample = part.layout.schema.sample
            if sample not in (None, last_sample):
                context.add_sample(sample)
                last_sample = sample
            yield part
        elif new_file:
            new_file.write(line.encode() + b"\n")


def _joined(parts: Iterator[Part]) -> Iterator[Part]:
    """Join neighbouring parts where nothing else differs. An error comes after those before it."""
    held: Any = Part([])
    try:
        for part in parts:
            is_alike = part.layout is held.layout and part.origin == held.origin
            if is_alike and not (part.error or held.error) and len(held.items) < _MOST_JOINED:
                held.items.extend(part.items)
                held.lines.extend(part.lines)
                continue
            if held.items:
                yield held
            held = part
    except DataError:
        if held.items:
            yield held
        raise
    if held.items:
        yield held


def _prepare_rewrite(context: Context) -> None:
    """Get ready for a run that writes its own rejects to a file that it replays."""
    rejects = context.rejects
    assert rejects
    if rejects.append:
        raise PipelineError(
            f"with state=, the run would add to {rejects.path} as it replays it\nleave state= out"
        )
    must_finish = (
        "the run stopped early, so rewriting the file would lose the rejects not yet read\n"
        "give rejects= another file"
    )
    one_commit = f"a commit would drop from {rejects.path} the rejects not yet replayed"
    context.declare(Needs(must_finish=must_finish, one_commit=one_commit))
    rejects.replay()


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
    names = find_files(os.fspath(path))
    keeps_old = 'a replay has only the rejected records\nadd mode="append", or write elsewhere'
    context.declare(Needs(keeps_old=keeps_old))
    own_rejects = os.path.realpath(context.rejects.path) if context.rejects else None
    if own_rejects and own_rejects in map(os.path.realpath, names):
        _prepare_rewrite(context)

    def parts() -> Iterator[Part]:
        for name in names:
            is_rewritten = os.path.realpath(name) == own_rejects
            with closing(Input(name, compression=compression)) as source:
                yield from _read_file(context, source, stage, is_rewritten=is_rewritten)

    return _joined(parts())
