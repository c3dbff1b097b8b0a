"""Telling the conversions of a run how the columns of its source are spelled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from pipekit.compose import Binder
from pipekit.definition import Bound, Chain, Stage, contents, is_built_in, rebuild
from pipekit.records.evidence import UNKNOWN, Evidence, conversion_in, in_column, is_strip
from pipekit.records.samples import Asked
from pipekit.records.spellings import PLAIN, InColumn, Question, Spelling

T = TypeVar("T")
_PASS_THE_ITEM_ON = {"when", "recover", "retry"}
_KEEP_CELLS = {
    "take", "skip", "unique", "sort", "throttle", "lookup", "number_rows", "explode",
    "flatten_fields",
}  # fmt: skip

AskOfColumn = Callable[[Any, Any, Question], Spelling]
"""Takes a field, its column and a question."""


class RunBinder(Binder):
    """Among the items of a run no value stands by itself, so with no evidence it must be plain."""

    def bind(self, stage: Stage) -> Bound:
        bound = super().bind(stage)
        is_bare = conversion_in(bound.func) is bound.func
        return bound._replace(func=InColumn(bound.func, PLAIN)) if is_bare else bound


def _name(stage: Stage) -> str:
    func = stage.definition.func
    return getattr(func, "__name__", "") if is_built_in(func) else ""


def converts(stages: Sequence[Stage]) -> bool:
    inner = (one for stage in stages for one in contents(stage) if isinstance(one, Stage))
    return any(_name(one) == "convert" or conversion_in(one.definition.func) for one in inner)


def evidence_after(stage: Stage, binder: Binder, evidence: Evidence | None) -> Evidence | None:
    if evidence is None or stage.kind == "filter" or _name(stage) in _KEEP_CELLS:
        return evidence
    if operations := stage.definition.operations:
        _, _, args, kwargs = binder.bind(stage)
        for operation in operations(*args, **kwargs):
            evidence = evidence and operation.carry(evidence)
        return evidence
    if _name(stage) in _PASS_THE_ITEM_ON:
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
        yield _knowing(stage, binder, evidence, ask) if evidence and is_due else stage
        evidence = evidence_after(stage, binder, evidence)


def _knowing(stage: Stage, binder: Binder, evidence: Evidence, ask: AskOfColumn) -> Stage:
    """Return a stage whose conversions know the spelling of their columns."""
    known: Evidence | None = evidence

    def of_field(name: Any, question: Question) -> Spelling:
        column = known.column(name) if known else UNKNOWN
        return PLAIN if column is UNKNOWN else ask(name, column, question)

    def within(value: Any) -> Any:
        is_chain = type(value) is Chain
        return Chain(_with_spellings(value, binder, evidence, ask)) if is_chain else value

    definition, bound = stage.definition, binder.bind(stage)
    if definition.operations:
        operations = []
        for operation in definition.operations(*bound.args, **bound.kwargs):
            operations.append(operation.with_spellings(of_field))
            known = known and operation.carry(known)
        definition = replace(definition, operations=lambda *args, **kwargs: operations)
    elif conversion_in(definition.func):
        definition = replace(definition, func=in_column((bound,), None, of_field)[0].func)
    elif _name(stage) in _PASS_THE_ITEM_ON:
        return replace(
            stage, args=rebuild(stage.args, within), kwargs=rebuild(stage.kwargs, within)
        )
    return replace(stage, definition=definition)


class BySpelling(Generic[T]):
    """What `make` makes of some stages, once for each spelling of the columns that they convert."""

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
        return dict(zip(asked, evidence.sample.spellings(asked, notice), strict=True))

    def __call__(self, evidence: Evidence | None, notice: Callable[[str], None]) -> T:
        if not (evidence and self.converts and (chosen := self.spellings(evidence, notice))):
            return self.plain
        key = evidence[1:], *(spelling.key for spelling in chosen.values())
        if (made := self.made.get(key)) is None:
            stages = _with_spellings(
                self.stages, self.binder, evidence, lambda _, *one: chosen[one]
            )
            made = self.make(list(stages))
            self.made = {**dict(list(self.made.items())[-8:]), key: made}
        return made
