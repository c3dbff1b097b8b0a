"""Telling the conversions of a run how the columns of its source are spelled."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from pipekit.core.binder import Binder
from pipekit.core.stage import Bound, Stage, walk
from pipekit.expressions.conversions import converts
from pipekit.tables.samples import Asked
from pipekit.tables.schema import Schema, follow
from pipekit.values.spellings import PLAIN, InColumn, Notes, Question, Spelling, UnknownSpelling

T = TypeVar("T")
MOST_KEPT = 8
"""So many compiled forms of some stages are kept, beside the latest."""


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
    """Compiles some stages with `make`, once for each spelling of the columns that they convert."""

    def __init__(
        self, stages: Sequence[Stage], binder: RunBinder, make: Callable[[Sequence[Stage]], T]
    ) -> None:
        self.stages, self.binder, self.make = stages, binder, make
        self.plain = make(stages)
        self.converts = converts(stages)
        self._questions: dict[Hashable, list[tuple[Any, Asked]]] = {}
        self._made: dict[Hashable, T] = {}

    def __call__(self, schema: Schema, notice: Callable[[str], None]) -> T:
        """Give the compiled stages for records of a schema. `notice` hears of each choice."""
        if not (schema.sample and self.converts):
            return self.plain
        chosen = self.spellings(schema, notice)
        key = schema.columns, *(spelling.key for spelling in chosen.values())
        if key not in self._made:

            def ask(name: Any, column: Any, question: Question) -> Spelling:
                return chosen[column, question]

            made = self.make(follow(self.stages, self.binder, schema, ask).stages)
            self._made = {**dict(list(self._made.items())[-MOST_KEPT:]), key: made}
            return made
        return self._made[key]

    def spellings(self, schema: Schema, notice: Callable[[str], None]) -> dict[Asked, Spelling]:
        """Have the schema's sample choose each spelling that the stages need."""
        sample, questions = schema.sample, self._questions_for(schema)
        assert sample
        for name, (column, _) in questions:
            if name != column:
                sample.aliases[name] = column
        asked = [one for _, one in questions]
        chosen = dict(zip(asked, sample.spellings(asked, notice), strict=True))
        return chosen | dict.fromkeys(sample.absent & chosen.keys(), self.binder.unknown_spelling)

    def _questions_for(self, schema: Schema) -> list[tuple[Any, Asked]]:
        """Return each field that the stages convert, with its column and what they ask of that."""
        if schema.columns not in self._questions:
            found: list[tuple[Any, Asked]] = []

            def note(name: Any, column: Any, question: Question) -> Spelling:
                found.append((name, (column, question)))
                return PLAIN

            follow(self.stages, self.binder, schema, note)
            self._questions[schema.columns] = found
        return self._questions[schema.columns]

    def take_notes(self) -> Iterator[str]:
        """Yield what the conversions have assumed since the last call."""
        notes = self.binder.notes
        for name, read_with in list(notes):
            notes.pop((name, read_with), None)
            yield f"{name or 'a value'} is read with {read_with}"
