"""The protocols of sources and sinks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, NamedTuple

from pipekit.tables.samples import Sample
from pipekit.tables.schema import NO_SCHEMA, Header, Schema
from pipekit.transport.transaction import Checkpoint, Transaction


@dataclass(frozen=True, init=False)
class Layout:
    """What is known of the items of a part, before any is read.

    A source gives the names of its `fields`, if all records have the same, and any `types` that it
    is sure of. Those become the `schema`, which follows the stages. The rest is for Singer streams.
    """

    schema: Schema
    stream: str | None
    json_schema: Mapping[str, Any] | None
    """What the source has declared of its records."""
    key: tuple[str, ...]
    version: int | None
    replaces_older: bool
    """The stream's rows from before `version` are gone."""
    announced: int | None
    """A version that will replace them, but is not known to be complete."""
    extras: Mapping[str, Any] | None
    is_split: bool
    """A stage may have made several items of one."""

    def __init__(
        self,
        fields: Header | Iterable[str] | None = None,
        *,
        types: Mapping[str, type] | None = None,
        schema: Schema = NO_SCHEMA,
        stream: str | None = None,
        json_schema: Mapping[str, Any] | None = None,
        key: tuple[str, ...] = (),
        version: int | None = None,
        replaces_older: bool = False,
        announced: int | None = None,
        extras: Mapping[str, Any] | None = None,
        is_split: bool = False,
    ) -> None:
        if isinstance(fields, Mapping):
            schema = schema.with_header(fields)
        elif fields is not None:
            schema = schema.with_header({name: name for name in fields})
        if types:
            schema = schema.with_types(types)
        vars(self).update(  # it is frozen
            schema=schema,
            stream=stream,
            json_schema=json_schema,
            key=key,
            version=version,
            replaces_older=replaces_older,
            announced=announced,
            extras=extras,
            is_split=is_split,
        )

    @property
    def fields(self) -> Header | None:
        """The names of all fields in their order, if known, each with the source's name for it."""
        return self.schema.header

    @property
    def types(self) -> Mapping[str, type]:
        """The type of each field that the source or a conversion has fixed."""
        return self.schema.types

    def with_header(self, header: Header | None) -> "Layout":
        """Return it with other fields, each with the source's name for it or None."""
        return replace(self, schema=self.schema.with_header(header))

    def sampled(self, sample: Sample | None, names: Iterable[Any]) -> "Layout":
        """Return it with the fields of its first records, and the rows that show spellings."""
        return replace(self, schema=self.schema.with_names(names).with_sample(sample))


NO_LAYOUT = Layout()


class Part(NamedTuple):
    """Some items of a source. Where a source cuts its parts never changes a result.

    An item's position is `origin` followed by its entry in `lines`. With `error`, the items
    are what could not be read, and are failures or rejects. `pause` says that the next part
    may be long in coming, so that nothing should wait for it in a half-filled batch.
    """

    items: Iterable[Any]
    layout: Layout = NO_LAYOUT
    origin: str | None = None
    lines: Iterable[int | str] | None = None
    checkpoint: Checkpoint | None = None
    error: Exception | None = None
    pause: bool = False

    def placed(self) -> Iterator[tuple[Any, int | str | None]]:
        """Each item with its entry in `lines`."""
        lines: Iterable[int | str | None] = self.lines or repeat(None)
        return zip(self.items, lines, strict=False)


class Sink(Transaction):
    """Where items end. Only `write` is required."""

    batch_size = 256
    batch_bytes = 0
    """If set, a batch also ends at about this size, as estimated from a sample of items."""
    confirms_every = 0
    """So many items may be written before `confirm` says if they are accepted."""
    commits_often = False
    """It can commit more than once in a run, so the run's checkpoints take effect."""
    is_live = False
    """Someone may be watching, so it gets items as they come, and not only in full batches."""
    many_streams = False
    """It keeps the streams of a source apart."""
    takes_tables = False
    """`write` may be given a `Table` in place of a list."""
    wants_lines = False
    """`locate` is called before each `write`."""
    guarded = 0
    """So many cells it has changed, for no spreadsheet to run them."""

    def begin(self, layout: Layout) -> None:
        """Learn the layout of the items that follow."""

    def locate(self, lines: list[Any]) -> None:
        """Learn the entry in its part's `lines` of each item of the next batch."""

    def write(self, items: list[Any]) -> None:
        """Take a batch whole, or raise `Refused` and keep none of it."""
        raise NotImplementedError

    def renderer(self) -> Callable[[Any], Any] | None:
        """Return a function with which a worker can turn a `Table` into what the sink stores.

        It must pickle. Its result goes to `write_rendered`, unless it is None or the function
        raises: then `write` gets the table as usual. The sink is asked anew for each piece.
        """
        return None

    def write_rendered(self, rendered: Any) -> None:
        """Take what a renderer has made. It cannot be refused."""
        raise NotImplementedError

    def confirm(self) -> None:
        """Accept all since the last call. A `Refused`, here or in `write`, undoes all of that."""

    def find_refused(self, items: list[Any]) -> Mapping[int, Exception]:
        """After a refusal, tell the items at fault by their index, if that beats bisecting.

        It keeps none of the items.
        """
        return {}

    def remove_keys(self, values: list[Any]) -> None:
        """Remove what earlier runs stored under these values of the one field of `replaces_by`.

        A source has given them anew, and no record of theirs was accepted. It comes just before
        `finish`. If a sink does not define it, such a run fails.
        """
        raise NotImplementedError

    def finish(self) -> None:
        """Learn that no more items follow, before the last `prepare`."""


class Pieces:
    """What a source's `split` gives, if each piece is small enough for all its results to travel.

    Iterating it gives the arguments and the keywords with which the source reads each piece.
    """

    schema = NO_SCHEMA
    """That of the pieces, once the first has been given."""

    def __iter__(self) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
        raise NotImplementedError

    def took(self, piece: Any, share: float) -> None:
        """Learn what share of the intended time the piece with this first argument took."""
