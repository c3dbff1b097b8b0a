"""Telling the conversions of a run how the columns of its source are spelled."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from pipekit.core.binder import Binder
from pipekit.core.stage import Bound, Stage, walk
from pipekit.expressions.conversions import converts
from pipekit.runtime.watches import NOTHING_TO_WATCH, may_need_watch, watchlist_of, with_watches
from pipekit.tables.samples import Asked
from pipekit.tables.schema import Schema, follow
from pipekit.values.spellings import PLAIN, InColumn, Notes, Question, Spelling, UnknownSpelling

T = TypeVar("T")
MOST_KEPT = 8
"""So many compiled forms of some stages are kept, beside the latest."""


class _Conversion(NamedTuple):
    """A field that some stage converts, with its source column and what is asked of that."""

    field: Any
    asked: Asked


class RunBinder(Binder):
    """Binds a conversion so that it reads only plain values, until it gets a spelling."""

    @cached_property
    def unknown_spelling(self) -> UnknownSpelling:
        return UnknownSpelling()

    @cached_property
    def notes(self) -> Notes:
        """What the conversions have assumed, and the run has yet to say."""
        return {}

    def bind(self, stage: Stage) -> Bound:
        bound = super().bind(stage)
        if stage.traits.spelling and not isinstance(bound.func, InColumn):
            return bound._replace(func=InColumn(bound.func, self.unknown_spelling, self.notes))
        return bound


def needs_sample(stages: Sequence[Stage]) -> bool:
    """Tell whether text may be read as numbers: by a conversion, or by a load into a table."""
    return converts(stages) or any(stage.traits.reads_numerals for stage in walk(stages))


class BySpelling(Generic[T]):
    """Compiles some stages with `make`, once for each spelling of the columns that they convert.

    Call it with the schema of some records, to get the form that reads those.
    """

    def __init__(
        self, stages: Sequence[Stage], binder: RunBinder, make: Callable[[Sequence[Stage]], T]
    ) -> None:
        self.stages = stages
        self.binder = binder
        self.make = make
        self.plain = make(stages)
        """The stages for items that come with no sample."""
        self.converts = converts(stages)
        self._conversions: dict[Hashable, list[_Conversion]] = {}
        self._made: dict[Hashable, T] = {}

    def __call__(self, schema: Schema, notice: Callable[[str], None]) -> T:
        """Give the compiled stages for records of a schema. `notice` hears of each choice."""
        watchlist = NOTHING_TO_WATCH
        if schema.names and self._may_need_watch:
            watchlist = watchlist_of(schema, self.stages, self.binder)
        has_spellings = schema.sample and self.converts
        if not has_spellings and watchlist == NOTHING_TO_WATCH:
            return self.plain

        chosen = self.spellings(schema, notice) if has_spellings else {}
        key = schema.columns, watchlist, *(spelling.key for spelling in chosen.values())
        if key in self._made:
            return self._made[key]

        def ask(name: Any, column: Any, question: Question) -> Spelling:
            return chosen[column, question]

        stages = self.stages
        if has_spellings:
            stages = follow(stages, self.binder, schema, ask).stages
        if watchlist != NOTHING_TO_WATCH:
            stages = with_watches(stages, self.binder, schema, watchlist)
        made = self.make(stages)
        # Threads may share it, so the dict is replaced and not changed.
        latest = dict(list(self._made.items())[-MOST_KEPT:])
        self._made = {**latest, key: made}
        return made

    @cached_property
    def _may_need_watch(self) -> bool:
        return any(map(may_need_watch, self.stages))

    def spellings(self, schema: Schema, notice: Callable[[str], None]) -> dict[Asked, Spelling]:
        """Have the schema's sample choose each spelling that the stages need."""
        sample = schema.sample
        assert sample
        conversions = self._conversions_for(schema)
        for field, (column, _) in conversions:
            if field != column:
                sample.aliases[field] = column
        asked = [conversion.asked for conversion in conversions]
        chosen = dict(zip(asked, sample.spellings(asked, notice), strict=True))
        for absent in sample.absent & chosen.keys():
            chosen[absent] = self.binder.unknown_spelling
        return chosen

    def _conversions_for(self, schema: Schema) -> list[_Conversion]:
        if schema.columns not in self._conversions:
            found: list[_Conversion] = []

            def note(name: Any, column: Any, question: Question) -> Spelling:
                found.append(_Conversion(name, (column, question)))
                return PLAIN

            follow(self.stages, self.binder, schema, note)
            self._conversions[schema.columns] = found
        return self._conversions[schema.columns]

    def take_notes(self) -> Iterator[str]:
        """Yield what the conversions have assumed since the last call."""
        notes = self.binder.notes
        for name, read_with in list(notes):
            notes.pop((name, read_with), None)
            yield f"{name or 'a value'} is read with {read_with}"
