"""Finding a stage that does not do what it declares."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import Any

from pipekit.core.errors import PipelineError, listing, show
from pipekit.core.stage import Chain, Stage, leaves, walk
from pipekit.core.trace import called
from pipekit.core.traits import UNDECLARED, Role
from pipekit.stages.workers.pickles import loads
from pipekit.tables.schema import NO_SCHEMA, Schema, follow
from pipekit.tables.stream_classes import Gatherer, Ranked, Reducer, TableStep
from pipekit.testing.comparing import Replayable, same, shown
from pipekit.testing.forms import Disagreement, Forms, halves, one_by_one
from pipekit.testing.memory import Memory
from pipekit.testing.trials import Subject, Trial, copies_of
from pipekit.testing.walking import DIRECTLY_WITHIN, Fault, Route, Walker, pipelines_of, raises

STREAM_CLASSES = {kind.__name__: kind for kind in (TableStep, Ranked, Gatherer, Reducer)}
SPELLED = "4,70", "1.299", "-1 250,50", "1,250.50", "(12.00)", "$12", "03.04.2024", "3/4/24"
"""Numerals and dates, each with a mark that its reading depends on."""
MOST_INNER_STREAMS = 3
"""A stream stage within another stage is examined on this many of the lists that it was given."""
_SCHEMA_TRAITS = "schema", "operations", "fields", "keeps_spelling"
"""The traits that say what the schema is after a stage. The first that is declared is blamed."""


def declares_something(stage: Stage) -> bool:
    """Tell whether a stage, or one within it, declares more than its kind."""
    for inner in walk([stage]):
        if inner.traits != UNDECLARED:
            return True
        if any(map(inner.definition.is_subclass, STREAM_CLASSES.values())):
            return True
    return False


def _holds_iterators(value: Any) -> bool:
    return any(isinstance(leaf, Iterator | Replayable) for leaf in leaves(value))


def _schema_of(items: list[Any]) -> Schema:
    """Return all that a source could declare of some items."""
    if not items or not all(type(item) is dict and item for item in items):
        return NO_SCHEMA
    names = list(items[0])
    if any(list(item) != names for item in items):
        return NO_SCHEMA
    types = {}
    for name in names:
        found = {type(item[name]) for item in items} - {type(None)}
        if len(found) == 1:
            types[name] = found.pop()
    return NO_SCHEMA.with_header({name: name for name in names}).with_types(types)


def _mismatch(result: Any, schema: Schema) -> str | None:
    """Return how a result differs from what its schema says, or None if it does not."""
    fields = result if isinstance(result, Mapping) else {None: result}
    if schema.is_complete and list(fields) != list(schema.fields):
        return f"it gives {shown([result])}, and the fields should be {listing(schema.names)}"
    for name, kind in schema.types.items():
        value = fields.get(name)
        if value is not None and not isinstance(value, kind):
            return f"it gives {shown([{name: value}])}, and the type should be {kind.__name__}"
    return None


def _with_all_texts(item: Any, text: str) -> Any:
    """Return a record with `text` in each field of text. Any other item becomes that text."""
    if not isinstance(item, Mapping):
        return text
    return {name: text if isinstance(value, str) else value for name, value in item.items()}


def _is_respelled(item: Any, result: Any) -> bool:
    """Tell whether a stage has changed more than white space in a text of the item."""
    if isinstance(item, Mapping) and isinstance(result, Mapping):
        return any(_is_respelled(item[name], result[name]) for name in item if name in result)
    if not (isinstance(item, str) and isinstance(result, str)):
        return False
    return "".join(item.split()) != "".join(result.split())


class Examiner:
    """Tests whether one stage does what it declares.

    Each private generator looks for one sort of fault, and yields a `Disagreement` for it.
    """

    def __init__(self, walker: Walker) -> None:
        self.walker = walker
        self.stage = walker.stage
        self.traits = walker.stage.traits
        self.subject = Subject(walker.stage)
        self.forms = Forms(self.subject)

        # The rest serves only to test a stage that is declared pure.
        self.memory: Memory | None = None
        self.first_state: list[Any] = []
        self.pickled: bytes | None = None
        if self.stage.is_pure:
            self.memory = Memory(self.stage)
            self.first_state = self.memory.state()
            self.pickled = walker.pickled
        self.last_state = self.first_state

    def results_of(self, items: list[Any]) -> list[Any] | None:
        """Return the stage's results, or raise a `Fault` if a declaration is false.

        A map, filter or expand stage is tried again without an item that it fails on.
        If any other stage fails, return None.
        """
        trial = self.subject.trial(items)
        if _holds_iterators(items):  # they cannot be read again
            return None if trial.error else trial.results
        if not trial.error:
            self._refuse(self._false_traits(items, trial))
        self._refuse(self.forms.disagreements(items, trial))
        if not trial.error:
            self._check_spelling(items)
            return trial.results
        if self.stage.is_fused and 0 <= trial.place < len(items):
            return self.results_of([*items[: trial.place], *items[trial.place + 1 :]])
        return None

    def _refuse(self, disagreements: Iterable[Disagreement]) -> None:
        """Raise the first disagreement, if there is any."""
        for trait, problem in disagreements:
            raise self._fault(trait, problem)

    def _fault(self, trait: str, problem: str) -> Fault:
        if trait in STREAM_CLASSES:
            claim = f"is a {trait}"
        elif callable(getattr(self.traits, trait)):
            claim = f"declares {trait}="
        else:
            claim = f"declares {trait}={show(getattr(self.traits, trait))}"
        return Fault(f"{claim}, but {problem}", self.walker, trait, trait=trait)

    def _false_traits(self, items: list[Any], trial: Trial) -> Iterator[Disagreement]:
        if not self.stage.mutates:
            yield from self._mutation(items, trial)
        if self.memory:
            yield from self._impurity(items, trial, self.memory)
        if self.stage.kind == "stream":
            yield from self._pace(items, trial)
            yield from self._state(items, trial)
        if self.traits.splits is False:
            yield from self._splitting(items, trial)
        if self.traits.keeps:
            wanted = items[self.stage.ask(self.traits.keeps)]
            if not same(trial.results, wanted, strictly=True):
                yield Disagreement("keeps", f"it {trial}, and not {shown(wanted)}")
        for trait in _SCHEMA_TRAITS:
            if getattr(self.traits, trait):
                yield from self._wrong_schema(trait, items, trial)
                break

    def _mutation(self, items: list[Any], trial: Trial) -> Iterator[Disagreement]:
        trait = "pure" if self.traits.pure else "mutates"
        if not same(trial.given, items, strictly=True):
            yield Disagreement(trait, f"it changes its input, to {shown(trial.given)}")
        for result, now in zip(trial.results, trial.handed_on, strict=True):
            if not _holds_iterators(result) and not same(result, now, strictly=True):
                change = f"{shown([result])} to {shown([now])}"
                yield Disagreement(trait, f"it changes what it has handed on, from {change}")

    def _impurity(self, items: list[Any], first: Trial, memory: Memory) -> Iterator[Disagreement]:
        """Call the stage again. The first call has filled any cache, so nothing may change now."""
        state = memory.state()
        second = self.subject.trial(items)
        changed_variable = None
        if state != self.last_state:
            changed_variable = memory.changed_since(state)
        self.last_state = state
        if changed_variable:
            self.last_state = memory.state()
            yield Disagreement("pure", f"it changes {changed_variable} as it works")
        if not second.agrees_with(first):
            yield Disagreement("pure", f"it {first}, and a second time it {second}")
        if self.stage.is_fused and len(items) > 1:
            has_learned = state != self.first_state
            yield from self._dependence_on_order(items, first, has_learned=has_learned)

    def _dependence_on_order(
        self, items: list[Any], forwards: Trial, *, has_learned: bool
    ) -> Iterator[Disagreement]:
        """Give the items last to first. A stage that has learned from earlier calls starts anew."""
        subject = self.subject
        if has_learned:
            forwards = self._unused_copy().trial(items)
            subject = self._unused_copy()
        backwards = subject.trial(items[::-1])
        placed = list(zip(backwards.places, backwards.results, strict=True))
        placed.sort(key=itemgetter(0), reverse=True)  # the results of one item keep their order
        backwards.results = [result for _, result in placed]
        if not backwards.agrees_with(forwards):
            problem = f"it {forwards}, and if it gets them last to first it {backwards}"
            yield Disagreement("pure", problem)

    def _unused_copy(self) -> Subject:
        """Return the stage as it was before any trial, if it can be copied."""
        if self.pickled:
            with suppress(Exception):
                return Subject(loads(self.pickled))
        return self.subject

    def _pace(self, items: list[Any], trial: Trial) -> Iterator[Disagreement]:
        """Compare when it takes items with when it hands them on."""
        last = len(items) - 1
        ending = f"it ends after {trial.place + 1} of {len(items)} items"
        if not self.traits.may_stop and trial.place < last:
            yield Disagreement("may_stop", ending)
        if self.traits.gathers and trial.places and trial.places[0] < last:
            taken = f"{trial.places[0] + 1} of {len(items)} items"
            yield Disagreement("gathers", f"it hands on {shown(trial.results[:1])} after {taken}")
        if self.traits.gathers and trial.place < last:
            yield Disagreement("gathers", ending)
        if self.traits.stepwise and len(items) in trial.places:
            late = trial.results[trial.places.index(len(items))]
            yield Disagreement("stepwise", f"it holds {shown([late])} until it has asked for more")

    def _splitting(self, items: list[Any], trial: Trial) -> Iterator[Disagreement]:
        gives_more = len(trial.results) > len(items)
        repeats_a_place = len(set(trial.places)) < len(trial.places)
        if gives_more or (repeats_a_place and not self.stage.whole):
            yield Disagreement("splits", f"it makes several items of one: it {trial}")

    def _state(self, items: list[Any], trial: Trial) -> Iterator[Disagreement]:
        if self.traits.state == "call":
            return
        if not self.traits.stepwise:
            yield from self._reuse(items, trial)
            return
        for cut in (halves, one_by_one):
            batches = cut(items)
            yield from self._batching(batches, trial, is_shared=True)
            if self.traits.state == "none":
                yield from self._batching(batches, trial, is_shared=False)

    def _batching(
        self, batches: list[list[Any]], trial: Trial, *, is_shared: bool
    ) -> Iterator[Disagreement]:
        in_batches = self._in_batches(batches, is_shared=is_shared)
        if not in_batches.agrees_with(trial):
            sizes = " + ".join(str(len(batch)) for batch in batches)
            yield Disagreement("state", f"it {trial}, and in batches of {sizes} it {in_batches}")

    def _reuse(self, items: list[Any], trial: Trial) -> Iterator[Disagreement]:
        """Call one instance twice, as `per_group` does with a stage that keeps no state."""
        if self.traits.state == "none":
            function = self.subject.new()
            self.subject.trial(items, function)
            again = self.subject.trial(items, function)
            if not again.agrees_with(trial):
                yield Disagreement("state", f"it {trial}, and when it is called again it {again}")

    def _in_batches(self, batches: list[list[Any]], *, is_shared: bool) -> Trial:
        """Call the stage on each batch. If `is_shared`, one instance gets them all."""
        function = self.subject.new() if is_shared else None
        whole = Trial([])
        for batch in batches:
            trial = self.subject.trial(batch, function)
            whole.results += trial.results
            whole.error = trial.error
            if trial.error or not trial.saw_the_end:
                break
        return whole

    def _wrong_schema(self, trait: str, items: list[Any], trial: Trial) -> Iterator[Disagreement]:
        if self.stage.references and not same(trial.given, items, strictly=True):
            return  # a function within it has changed the input, and another law names that one
        for before in dict.fromkeys([_schema_of(items), NO_SCHEMA]):
            try:
                after = follow([self.stage], self.subject.binder, before).schema
            except PipelineError:  # it refuses these fields, as a run would
                continue
            except Exception as error:
                fields = listing(before.names) if before.is_complete else "not known"
                yield Disagreement(trait, f"that {raises(error)} when the fields are {fields}")
                continue
            for result in trial.results:
                mismatch = _mismatch(result, after)
                if mismatch:
                    yield Disagreement(trait, mismatch)

    def _check_spelling(self, items: list[Any]) -> None:
        if not self.traits.keeps_spelling or self.stage.args or not items:
            return
        for text in SPELLED:
            item = _with_all_texts(items[0], text)
            trial = self.subject.trial([item])
            if any(_is_respelled(item, result) for result in trial.results):
                fault = self._fault("keeps_spelling", f"it {trial}")
                fault.own_items = [item]
                raise fault


class Declarations:
    """The law that each stage of a route, and each within those, does what it declares."""

    def __init__(self, route: Route) -> None:
        self.walkers = list(route.walkers)
        # The earlier stages stay, because they make the input of those that declare something.
        while self.walkers and not declares_something(self.walkers[-1].stage):
            self.walkers.pop()
        self._examiners: dict[Walker, Examiner] = {}

    def __call__(self, items: list[Any], trace: list[str]) -> bool:
        return self._walk(self.walkers, items, trace)

    def _walk(self, walkers: Iterable[Walker], items: list[Any], trace: list[str]) -> bool:
        """Examine each stage on the results of the one before. Tell whether none failed."""
        for walker in walkers:
            results = self._results(walker, items)
            if results is None:
                return False
            items = results
            trace.append(f"{called(walker.stage)} ==> {shown(items)}")
        return True

    def _results(self, walker: Walker, items: list[Any]) -> list[Any] | None:
        if walker.stage.traits.takes_run:
            with suppress(Fault):
                return walker(copies_of(items), [])
            return None
        if walker not in self._examiners:
            try:
                self._examiners[walker] = Examiner(walker)
            except PipelineError:  # a setting cannot be resolved, which the other laws report
                return None
        if pipelines_of(walker.stage):
            self._examine_within(walker, items)
        return self._examiners[walker].results_of(items)

    def _examine_within(self, walker: Walker, items: list[Any]) -> None:
        """Examine the stages among a stage's settings first, so that the innermost is blamed."""
        if not walker.stage.is_fused:
            for setting in walker.stage.settings_with(Role.SAME_ITEMS).values():
                if isinstance(setting, Chain):
                    self._walk(map(walker.within, setting), items, [])
            return
        with suppress(Fault):
            walker(copies_of(items), [])
        inputs: defaultdict[Walker, list[Any]] = defaultdict(list)
        for event in walker.events:
            if event.depth == DIRECTLY_WITHIN and declares_something(event.stage):
                inputs[walker.within(event.stage)].append(event.before)
        for inner, given in inputs.items():
            streams = given[:MOST_INNER_STREAMS] if inner.stage.kind == "stream" else [given]
            for stream in streams:
                self._results(inner, list(stream))
