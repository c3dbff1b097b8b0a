"""What stages need of a run, and the check that those needs go together."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pipekit.core.errors import PipelineError
from pipekit.core.expression import loose
from pipekit.core.labels import label
from pipekit.core.locations import in_bucket
from pipekit.core.stage import Stage
from pipekit.runtime.options import Options
from pipekit.transport.atomic import is_device
from pipekit.transport.listing import file_info

KeyCheck = Callable[[Any, str | None], None]
"""Takes a record's value in a key, and the `origin` of its part if that is known. It may raise."""


class Grouping(NamedTuple):
    """How a stage makes its output from whole groups of records, as a total does."""

    keys: Mapping[str, str | None]
    """The name of each key afterwards, and the field that it is, unless it is computed."""
    keeps_latest_by: str | None = None
    """It only keeps the record of each group that is greatest in this field."""


class Output(NamedTuple):
    """A table or a file that a sink adds to. A sink may declare one at any time before a commit."""

    name: str
    existed: bool
    """Whether it was there before the run wrote to it."""
    will_exist: Callable[[], bool] = lambda: True
    """Whether it would be there if the run committed now."""
    held_records: bool = False
    """Whether it held records that the sink only adds to. It need be known only in a reload."""
    dropped_by: str | None = None
    """The setting by which the run itself removed it, before writing to it."""
    is_removed: bool = False
    """The sink deletes it at the commit, as it has no records now. No later run will miss it."""

    @classmethod
    def of_file(cls, path: str) -> "Output":
        """Describe a file or an object that the run has not yet written to."""
        if in_bucket(path):
            info = file_info(path)
            return cls(path, info is not None, held_records=info is not None and info.size > 0)
        exists = os.path.exists(path)
        held_records = os.path.isfile(path) and os.path.getsize(path) > 0
        return cls(os.path.normpath(path), exists, held_records=held_records)


class Needs(NamedTuple):
    """What a stage declares as it is opened. Each text is a reason, for an error to give."""

    one_commit: str | None = None
    """The run can commit only at its end."""
    appends_only: str | None = None
    """No sink may be one that replaces what it holds."""
    keeps_old: str | None = None
    """No sink may replace an output that exists."""
    must_finish: str | None = None
    """The run fails unless the stages take all of this source's records."""
    own_checkpoints: bool = False
    """`commit_every` adds no checkpoints to this source's own."""
    reads: Sequence[str] = ()
    """The paths of the files that this stage reads."""
    is_glob: bool = False
    """Those files were found by a pattern, so the run must write none of them."""
    writes: str | None = None
    """The path of the file that this sink writes."""
    replaces: bool = False
    """This sink replaces what its output holds."""
    exists: bool = True
    """Whether the output that it replaces holds something now."""
    only_shows: bool = False
    """This sink stores nothing: it prints."""
    is_for_people: bool = False
    """The records cannot be read back from what this sink writes."""
    upserts: bool = False
    """This sink overwrites the record that has the same key."""
    key: Sequence[str] = ()
    """The fields of that key, as far as the sink's settings name them."""
    numbers: str | None = None
    """The field in which this stage numbers the records, anew in each run."""
    reloads: bool = False
    """This source gives again what earlier runs gave, and no output may get that twice."""
    output: Output | None = None
    """What this sink adds to, other than the file that it `writes`."""
    grouping: Grouping | None = None
    check: Callable[[], object] | None = None
    """It is called once all stages have declared their needs, and may refuse the run."""
    closing_lines: Callable[[], Iterable[str]] | None = None
    """Gives lines for stderr, which come after all output if the run succeeds."""
    replaces_by: Sequence[str] = ()
    """This sink `replaces` only the records that share these fields' values with one of the run."""
    whole_keys: Callable[[Stage], Collection[str]] | None = None
    """Gives the fields of a sink's records for which one run has all records of each value.

    In spite of `appends_only`, that sink may replace by one of them.
    """
    key_checks: Callable[[Stage], Mapping[str, KeyCheck]] | None = None
    """Gives a check for each such field of a sink, by its loose name.

    The run calls `check(value, origin)` on what reaches that sink. It raises if the value would
    replace the wrong records. `origin` is that of the record's part, or None if that is not known.
    """
    renewed_keys: Callable[[Stage], Mapping[str, Collection[Any]]] | None = None
    """Gives, for such a field of a sink, the values whose old records this run supersedes.

    It is asked before the first record for the fields, and after the last for the values. If the
    sink replaces by that field alone, its `remove_keys` gets the values with no accepted record.
    """
    renewal_check: Callable[[Any, bool], None] | None = None
    """Takes each such value, and whether that sink has accepted a record of it.

    It is called before `remove_keys`, and raises if the old records must stay.
    """


def check_needs(declared: list[tuple[Stage, Needs]], options: Options) -> bool:
    """Refuse needs that conflict, and tell whether the run uses up its input."""
    stores = _files_of_the_run(options)
    outputs = [(label(stage), needs.writes) for stage, needs in declared if needs.writes]
    writers = _writers_by_real_path([*stores.items(), *outputs])
    uses_up_input = False
    for stage, needs in declared:
        if needs.replaces:
            _check_may_replace(stage, needs, declared)
        if needs.one_commit and options.commit_every and not options.dry_run:
            raise PipelineError(
                f"commit_every cannot work here: {needs.one_commit}\n"
                "leave out commit_every, or replace that stage; a database sink can commit often"
            )
        for path in needs.reads:
            writer = writers.get(os.path.realpath(path))
            if writer and (needs.is_glob or writer in stores):
                raise PipelineError(
                    f"the run would read {path}, which {writer} writes\nwrite elsewhere"
                )
            if writer or path == "-" or is_device(path):
                uses_up_input = True
    for _, needs in declared:
        if needs.check:
            needs.check()
    return uses_up_input


def _files_of_the_run(options: Options) -> dict[str, str]:
    """Return the files that the run itself writes, by the option that names each."""
    files = {}
    if options.rejects and not options.dry_run:
        files["rejects="] = options.rejects
    if options.state and "://" not in options.state:
        files["state="] = options.state
    return files


def _writers_by_real_path(written: Sequence[tuple[str, str | None]]) -> dict[str, str]:
    """Take writers with their paths, and refuse two that write to one file."""
    writers: dict[str, str] = {}
    for writer, path in written:
        if not path or is_device(path):
            continue
        real_path = os.path.realpath(path)
        if real_path in writers:
            raise PipelineError(
                f"{writers[real_path]} and {writer} both write to {path}\ngive each its own file"
            )
        writers[real_path] = writer
    return writers


def _check_may_replace(stage: Stage, sink: Needs, declared: list[tuple[Stage, Needs]]) -> None:
    key = set(map(loose, sink.replaces_by))
    for _, source in declared:
        if key and source.whole_keys and key & set(map(loose, source.whole_keys(stage))):
            continue
        reason = source.appends_only or (sink.exists and source.keeps_old)
        if not reason:
            continue
        replaced = "what it holds"
        if key:
            replaced += f" for each {' and '.join(sink.replaces_by)}"
        raise PipelineError(f"{label(stage)} would replace {replaced}, but {reason}")
