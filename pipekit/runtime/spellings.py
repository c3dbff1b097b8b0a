"""Telling the conversions of a run how the columns of its source are spelled."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

from pipekit.core.binder import Binder
from pipekit.core.definition import Bound, Chain, Stage, contents, rebuild, walk
from pipekit.core.errors import DataError
from pipekit.expressions.conversions import (
    RESPELLED,
    UNKNOWN,
    Evidence,
    conversion_in,
    in_column,
    is_strip,
)
from pipekit.runtime.inspecting import built_in_name
from pipekit.tables.samples import Asked
from pipekit.values.spellings import PLAIN, InColumn, NoEvidence, Notes, Question, Spelling

T = TypeVar("T")
_PASS_THE_ITEM_ON = {"when", "recover", "retry"}
_KEEP_CELLS = {
    "take", "skip", "unique", "sort", "throttle", "lookup", "join", "number_rows", "explode",
    "flatten_fields",
}  # fmt: skip

AskOfColumn = Callable[[Any, Any, Question], Spelling]
"""Takes a field, its column and a question."""


class RunBinder(Binder):
    """Binds a conversion so that it reads only plain values, until it gets a spelling."""

    @cached_property
    def no_evidence(self) -> NoEvidence:
        return NoEvidence()

    @cached_property
    def notes(self) -> Notes:
        return {}

    def bind(self, stage: Stage) -> Bound:
        bound = super().bind(stage)
        if conversion_in(bound.func) is not bound.func:
            return bound
        return bound._replace(func=InColumn(bound.func, self.no_evidence, self.notes))


def converts(stages: Sequence[Stage]) -> bool:
    return any(_is_conversion(one) for stage in stages for one in contents(stage))


def needs_evidence(stages: Sequence[Stage]) -> bool:
    """Tell whether text may be read as numbers: by a conversion, or by a load into a table."""
    return converts(stages) or any(built_in_name(one) == "write_sql" for one in walk(stages))


def _is_conversion(found: Any) -> bool:
    if isinstance(found, Stage):
        return built_in_name(found) == "convert" or bool(conversion_in(found.definition.func))
    return type(found) is str and found == "float"  # the function of an expression


def evidence_after(stage: Stage, binder: Binder, evidence: Evidence | None) -> Evidence | None:
    if evidence is None or stage.kind == "filter" or built_in_name(stage) in _KEEP_CELLS:
        return evidence
    if operations := stage.definition.operations:
        _, _, args, kwargs = binder.bind(stage)
        for operation in operations(*args, **kwargs):
            evidence = evidence and operation.carry(evidence)
        return evidence
    if built_in_name(stage) and (carry := getattr(stage.definition.func, "carry", None)):
        _, _, args, kwargs = binder.bind(stage)
        with suppress(DataError):
            return carry(evidence, *args, **kwargs)  # type: ignore[no-any-return]
    if built_in_name(stage) in _PASS_THE_ITEM_ON:
        before = evidence
        for one in (one for chain in stage.referenced() if type(chain) is Chain for one in chain):
            evidence = evidence_after(one, binder, evidence)
        names = [name for name, _ in evidence.changed] if evidence else []
        unsure = [
            name for name in names if evidence and evidence.column(name) != before.column(name)
        ]
        return evidence and evidence.after(dict.fromkeys(unsure, UNKNOWN))
    return evidence if is_strip(stage.definition.func) and not stage.args else None


def _with_spellings(
    stages: Sequence[Stage], binder: Binder, evidence: Evidence | None, ask: AskOfColumn
) -> Iterator[Stage]:
    for stage in stages:
        is_due = evidence and converts([stage])
        yield _with_own_spellings(stage, binder, evidence, ask) if evidence and is_due else stage
        evidence = evidence_after(stage, binder, evidence)


def _with_own_spellings(
    stage: Stage, binder: Binder, evidence: Evidence, ask: AskOfColumn
) -> Stage:
    """Return a stage whose conversions know the spelling of their columns."""
    known: Evidence | None = evidence

    def of_field(name: Any, question: Question) -> Spelling:
        column = known.column(name) if known and name is not UNKNOWN else UNKNOWN
        if column is UNKNOWN or column is RESPELLED:
            return PLAIN if column else getattr(binder, "no_evidence", PLAIN)
        return ask(name, column, question)

    def within(value: Any) -> Any:
        is_chain = type(value) is Chain
        return Chain(_with_spellings(value, binder, evidence, ask)) if is_chain else value

    definition, bound = stage.definition, binder.bind(stage)
    if definition.operations:
        operations = []
        for operation in definition.operations(*bound.args, **bound.kwargs):
            operations.append(operation.with_spellings(of_field, known.fields if known else ()))
            known = known and operation.carry(known)
        definition = replace(definition, operations=lambda *args, **kwargs: operations)
    elif conversion_in(definition.func):
        definition = replace(definition, func=in_column((bound,), None, of_field)[0].func)
    elif built_in_name(stage) in _PASS_THE_ITEM_ON:
        return replace(
            stage, args=rebuild(stage.args, within), kwargs=rebuild(stage.kwargs, within)
        )
    return replace(stage, definition=definition)


class BySpelling(Generic[T]):
    """Compiles some stages with `make`, once for each spelling of the columns that they convert."""

    def __init__(
        self, stages: Sequence[Stage], binder: Binder, make: Callable[[Sequence[Stage]], T]
    ) -> None:
        self.stages, self.binder, self.make = stages, binder, make
        self.plain, self.converts = make(stages), converts(stages)
        self.questions: dict[Any, list[tuple[Any, Asked]]] = {}
        self.made: dict[Any, T] = {}

    def spellings(self, evidence: Evidence, notice: Callable[[str], None]) -> dict[Asked, Spelling]:
        """Have the sample choose each spelling that the stages need."""
        if (questions := self.questions.get(evidence[1:])) is None:
            found: list[tuple[Any, Asked]] = []

            def note(name: Any, column: Any, question: Question) -> Spelling:
                found.append((name, (column, question)))
                return PLAIN

            list(_with_spellings(self.stages, self.binder, evidence, note))
            questions = self.questions[evidence[1:]] = found
        evidence.sample.aliases.update((name, one[0]) for name, one in questions if name != one[0])
        asked = [one for _, one in questions]
        chosen = dict(zip(asked, evidence.sample.spellings(asked, notice), strict=True))
        return chosen | dict.fromkeys(
            evidence.sample.absent & chosen.keys(), getattr(self.binder, "no_evidence", PLAIN)
        )

    def take_notes(self) -> Iterator[str]:
        """Yield what the conversions have assumed since the last call."""
        notes = getattr(self.binder, "notes", {})
        for name, read_with in list(notes):
            notes.pop((name, read_with), None)
            yield f"{name or 'a value'} is read with {read_with}"

    def __call__(self, evidence: Evidence | None, notice: Callable[[str], None]) -> T:
        if not (evidence and self.converts):
            return self.plain
        chosen = self.spellings(evidence, notice)
        key = evidence[1:], *(spelling.key for spelling in chosen.values())
        if (made := self.made.get(key)) is None:
            stages = _with_spellings(
                self.stages, self.binder, evidence, lambda _, *one: chosen[one]
            )
            made = self.make(list(stages))
            self.made = {**dict(list(self.made.items())[-8:]), key: made}
        return made
