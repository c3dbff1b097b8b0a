"""`singer_tap`, the source that runs another program's Singer tap."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

from pipekit import Checkpoint, DataError, Part, PipelineError, stage
from pipekit.io.singer.catalog import select
from pipekit.io.singer.programs import Command, Document, Program
from pipekit.io.singer.reader import Reader, forward_state
from pipekit.io.singer.streams import check_streams_seen, is_among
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
    through that break their schema. `name`, `reload` and the settings that start with `allow_` are
    as for `incremental`.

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

    tap = _Tap(
        context=context,
        command=command,
        config=config or {},
        catalog=catalog,
        state=state,
        bookmark=bookmark,
        wanted=wanted,
        replication_key=replication_key,
        validate=validate,
    )
    return tap.parts()


@dataclass
class _Tap:
    """One run of a tap, with the discovery of its catalog before it."""

    context: Context
    command: Command
    config: Any
    catalog: Any
    state: Any
    bookmark: Bookmark
    wanted: list[str]
    replication_key: str | None
    validate: bool
    picked_by_name: list[str] = field(default_factory=list)
    """The wanted streams, if there is no catalog in which to select them."""
    deselected: set[str] = field(default_factory=set)
    """The names of the catalog's other streams."""

    def parts(self) -> Iterator[Part]:
        """Run the tap, and yield its records and checkpoints."""
        if self.wanted:
            self._select_streams()
        reader = Reader(self.context, self._is_wanted, self._checkpoint_at, self.validate)
        with Program(
            self.context, self.command, config=self.config, catalog=self.catalog, state=self.state
        ) as tap:
            source = Input(tap.name, pipe=tap.process.stdout, while_waiting=tap.while_idle)
            for part in reader.parts(source, partial(self._check_end, tap, reader)):
                # The exit status will show if a version is complete, so the sink can wait for it.
                layout = replace(part.layout, announced=None)
                yield part._replace(origin=tap.name, layout=layout)

    def _select_streams(self) -> None:
        self.catalog = self._load_catalog()
        if self.catalog:
            self.deselected = select(self.catalog, self.wanted, self.replication_key)
            return
        self.picked_by_name = self.wanted
        self.context.notice(
            f"{self.context.label} discovers no catalog, so its streams are picked by name"
        )

    def _load_catalog(self) -> dict[str, Any] | None:
        """Return the given catalog, or else the one that the tap discovers, if it is valid."""
        catalog = self.catalog
        if isinstance(catalog, str):
            text = "".join(block.text for block in Input(catalog).blocks())
            catalog = decode_json(text)
        elif catalog is None:
            catalog = self._discover()
        if isinstance(catalog, dict) and isinstance(catalog.get("streams"), list):
            return catalog
        return None

    def _discover(self) -> Any:
        """Return what the tap prints for `--discover`, or None if it fails or prints no JSON."""
        catalog = None
        with Program(self.context, self.command, "--discover", config=self.config) as tap:
            text = tap.process.stdout.read().decode(errors="replace")
            with suppress(DataError):
                tap.check_exit()
                catalog = decode_json(text)
            self._check_config_kept(tap)
        return catalog

    def _is_wanted(self, stream: str) -> bool:
        # A stream's messages may have another name than its entry in the catalog, so only the
        # names of the deselected entries rule a stream out.
        return is_among(self.picked_by_name, stream) and stream not in self.deselected

    def _checkpoint_at(self, state: Any) -> Checkpoint:
        forward = partial(forward_state, self.context, state, or_print=False)
        return replace(self.bookmark.at(state), committed=forward, state=state)

    def _check_end(self, tap: Program, reader: Reader) -> None:
        """Check that the tap has succeeded and sent the wanted streams, and complete them."""
        tap.check_exit()
        if self.picked_by_name and not reader.streams:
            raise DataError(
                f"{tap.name} gave no catalog with --discover, and no stream without\n"
                "check its config, and its log above"
            )
        check_streams_seen(self.picked_by_name, reader.streams)
        if not (reader.streams or self.wanted or self.state):
            self.context.notice(
                f"{tap.name} sent no stream; most taps need one selected, with stream="
            )
        self._check_config_kept(tap)
        reader.complete_versions()

    def _check_config_kept(self, tap: Program) -> None:
        tap.check_config_kept(self.bookmark.key if self.context.state else None)
