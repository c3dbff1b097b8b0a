"""Another program's Singer tap as a source."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from pipekit import Checkpoint, DataError, Part, PipelineError, stage
from pipekit.io.singer.catalog import select
from pipekit.io.singer.programs import Command, Document, Program
from pipekit.io.singer.reader import Reader, check_streams_seen, forward_state, is_among
from pipekit.plugin import (
    Bookmark,
    Context,
    Count,
    Cursor,
    Input,
    Method,
    Needs,
    Role,
    Texts,
    check_totals,
    decode_json,
    listed,
)


def _catalog(
    context: Context, command: Command, config: Any, given: Any, bookmark: str | None
) -> Any:
    """Return the given catalog, or else the one that the tap discovers, or None."""
    if isinstance(given, str):
        given = decode_json("".join(block.text for block in Input(given).blocks()))
    elif given is None:
        with Program(context, command, "--discover", config=config) as tap:
            text = tap.process.stdout.read().decode(errors="replace")
            with suppress(DataError):
                tap.check_exit()
                given = decode_json(text)
            tap.check_config_kept(bookmark)
    return given if isinstance(given, dict) and isinstance(given.get("streams"), list) else None


@stage(kind="source", takes_run=True, mutates=False, resumes=True, gives="records")
def singer_tap(
    context: Context,
    command: Command,
    config: Document = None,
    catalog: Document = None,
    stream: Texts = None,
    *,
    replication_key: str | None = None,
    name: Annotated[str | None, Role.METHOD, Role.BOOKMARK] = None,
    validate: Method[bool] = True,
    reload: Method[Count] = 0,
    allow_duplicates: Method[bool] = False,
    allow_missing_output: Method[bool] = False,
    allow_partial_totals: Method[bool] = False,
) -> Iterator[Part]:
    """Run a Singer tap, and read its records. With `state=`, it goes on from its last STATE.

    `config` and `catalog` are paths or dicts. `stream` selects from the catalog that the tap
    discovers, and `replication_key` makes those streams incremental. `validate=False` lets records
    through that break their schema. `reload` and the settings that start with `allow_`
    are as for `incremental`.

    >>> singer_tap("tap-postgres", config="db.json", stream="public-orders").names
    ['singer_tap("tap-postgres", config="db.json", stream="public-orders")']
    """
    wanted = listed(stream)
    bookmark = Bookmark(
        context,
        [context.stage],
        name,
        reload=reload,
        allow_duplicates=allow_duplicates,
        allow_missing_output=allow_missing_output,
    )
    state = bookmark.load()
    if replication_key and not wanted:
        raise PipelineError("replication_key= is for the streams that stream= selects\nname them")
    if context.state:
        reason = 'a tap with state may send only new records\nuse mode="append", or no state='
        context.declare(Needs(appends_only=reason, own_checkpoints=True))
    if context.state and not allow_partial_totals:
        cursor = Cursor(replication_key) if replication_key else None
        context.declare(Needs(check=partial(check_totals, context, cursor)))

    bookmark_key = bookmark.key if context.state else None
    config = config or {}

    def at(value: Any) -> Checkpoint:
        committed = partial(forward_state, context, value, or_print=False)
        return replace(bookmark.at(value), committed=committed, state=value)

    def parts(catalog: Any) -> Iterator[Part]:
        unwanted = None
        if wanted and (catalog := _catalog(context, command, config, catalog, bookmark_key)):
            unwanted = select(catalog, wanted, replication_key)
        elif wanted:
            context.notice(
                f"{context.label} discovers no catalog, so its streams are picked by name"
            )
        by_name = wanted if unwanted is None else []

        def is_wanted(name: str) -> bool:
            # A stream's messages may have another name than its entry in the catalog.
            return is_among(by_name, name) and name not in (unwanted or ())

        def check_end() -> None:
            tap.check_exit()
            if by_name and not reader.streams:
                raise DataError(
                    f"{tap.name} gave no catalog with --discover, and no stream without"
                    "\ncheck its config, and its log above"
                )
            check_streams_seen(by_name, reader.streams)
            if not (reader.streams or wanted or state):
                context.notice(
                    f"{tap.name} sent no stream; most taps need one selected, with stream="
                )
            tap.check_config_kept(bookmark_key)
            reader.complete_versions()

        reader = Reader(context, is_wanted, at, validate)
        with Program(context, command, config=config, catalog=catalog, state=state) as tap:
            source = Input(tap.name, pipe=tap.process.stdout, while_waiting=tap.while_idle)
            for part in reader.parts(source, check_end):
                # The exit status will show if a version is complete, so the sink can wait for it.
                yield part._replace(origin=tap.name, layout=replace(part.layout, announced=None))

    return parts(catalog)
