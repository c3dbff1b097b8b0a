"""Binding stages: turning their settings into what their functions take, and composing them."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, Literal, TypeVar

from pipekit.core import bridges
from pipekit.core.annotations import from_variable
from pipekit.core.copies import copied
from pipekit.core.definition import Declaration, SettingKey, definition_of, is_pipeline
from pipekit.core.errors import PipelineError, show
from pipekit.core.expression import Expression
from pipekit.core.failures import type_notes
from pipekit.core.functions import composed_of, is_async
from pipekit.core.labels import label
from pipekit.core.loops import Failed, Raising, compile_call, fuse, pieces
from pipekit.core.masking import Masker
from pipekit.core.memo import Memo
from pipekit.core.references import Env, Unfilled
from pipekit.core.settings import stages_of
from pipekit.core.stage import (
    Bound,
    Chain,
    Stage,
    contents,
    fields_named_by,
    rebuild,
    traits_within,
    variables_of,
    walk,
)
from pipekit.core.tally import Tally
from pipekit.core.traits import Role
from pipekit.core.waiting import blocking

T = TypeVar("T")
Verb = Literal["call", "call_async", "run"]
"""How a pipeline is used: `p(value)`, `call_async`, or any other way."""
StreamFunction = Callable[[Iterable[Any]], Iterable[Any]]


class Binder(Masker):
    """Prepares the settings of a pipeline's stages for their functions.

    It reads environment variables, and compiles expressions and inner pipelines. It therefore knows
    the secrets among the settings.
    """

    watch: Callable[[Bound], Bound] | None = None
    """In a trace, the function that wraps each stage so that it reports its output."""
    unknown_spelling: Any = None
    """In a run, the spelling of the values whose column is not known."""

    def __init__(
        self, stages: Sequence[Stage] = (), urls: Sequence[str] = (), verb: Verb = "run"
    ) -> None:
        super().__init__(stages, urls)
        self.verb = verb
        self.remembers = verb == "run"
        """Whether the results of pure functions are reused."""
        self.tally = Tally()
        self.at_end: list[Callable[[], object]] = []
        """What stages want called when the run ends, such as to close a file."""
        self._shared: dict[Hashable, Any] = {}

    @property
    def can_serve_again(self) -> bool:
        """Whether the bound stages may be reused by another run.

        They may not if they hold the values of variables, remembered results or counts.
        """
        if self.variables or self.tally.counts:
            return False
        for stage in self.stages:
            for traits in traits_within(stage):
                if traits.reuses_results or traits.counters:
                    return False
        return True

    def end(self) -> None:
        """Call what the stages have left for the end of the run."""
        for callback in self.at_end:
            callback()

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return the object that all stages share under `key`, such as a pool of connections.

        The first call makes it with `make`.
        """
        if key not in self._shared:
            self._shared[key] = make()
        thing: T = self._shared[key]
        return thing

    @cached_property
    def field_names(self) -> set[str]:
        """The names of the fields that the pipeline's settings and expressions mention."""
        names = (name for stage in walk(self.stages) for name in fields_named_by(stage))
        return {name for name in names if isinstance(name, str)}

    def environment(self, name: str) -> str:
        """Read an environment variable, which is a secret from then on."""
        if name not in self.variables:
            if name not in os.environ:
                raise PipelineError(f"the environment variable {name} is not set\nexport it first")
            self.keep_variable(name, os.environ[name])
        return self.variables[name]

    def bind(self, stage: Stage) -> Bound:
        """Return a stage's function, with its settings in the form that the function takes."""
        func = stage.definition.func
        if not (stage.args or stage.kwargs) and self._needs_its_parts(func):
            parts = [Stage(definition_of(part)) for part in composed_of(func)]
            return Bound(stage, Nested(tuple(parts), self), (), {})
        if self._adopts_counters(func):
            return Bound(stage, Nested(stages_of(func), self), (), {})
        func = self._waiting_for(func, stage.definition.may_give_coroutine)
        args = stage.args
        kwargs = dict(stage.kwargs)
        if stage.references:
            args, kwargs = self._resolved(stage)
        for name in stage.traits.counters:
            self.tally.count(name, 0)
        if stage.traits.bind and stage.traits.memory:
            args, kwargs = stage.traits.bind(self, args, kwargs, stage.memory)
        elif stage.traits.bind:
            args, kwargs = stage.traits.bind(self, args, kwargs)
        if self.remembers and stage.is_remembered:
            func = self._memo_of(stage, func, [*args, *kwargs.values()])
        return Bound(stage, func, args, kwargs)

    def _adopts_counters(self, function: Any) -> bool:
        """Register the counters of a pipeline that is given as a function. Tell if it has any."""
        if not is_pipeline(function):
            return False
        names: list[str] = []
        for stage in function.stages:
            for traits in traits_within(stage):
                names += traits.counters
        for name in names:
            self.tally.count(name, 0)
        return bool(names)

    def _memo_of(self, stage: Stage, func: Any, settings: list[Any]) -> Memo:
        """Return the memo of a function, which all stages that call it share."""
        memo = self.shared((Memo, id(stage.definition.func)), partial(Memo, func))
        memo.add_settings(settings)
        return memo

    def _needs_its_parts(self, func: Any) -> bool:
        """Tell whether this is a `compose(...)` whose parts must be traced or awaited singly."""
        parts = composed_of(func)
        if not parts:
            return False
        return bool(self.watch) or self.verb == "call_async" or any(map(is_async, parts))

    def _waiting_for(self, func: Any, may_give_coroutine: bool) -> Any:
        """Wrap a function whose result must be awaited, so that it is called like a plain one."""
        if is_async(func) or (self.verb == "call_async" and may_give_coroutine):
            return blocking(func, spares_loop=self.verb == "call")
        return func

    def _resolved(self, stage: Stage) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the settings of a stage, with each reference replaced by what it stands for."""
        if any(isinstance(one, Unfilled) for one in contents(stage)):
            from pipekit.core.params import with_params  # few pipelines have parameters

            [stage] = with_params([stage], {})  # a call has only their defaults
        for name in variables_of(stage):  # a pipeline among the settings is bound only when called
            self.environment(name)
        settings: dict[Any, Any] = dict(stage.placed_settings())
        for place in stage.references:
            given = settings[place]
            settings[place] = rebuild(given, partial(self._resolve, stage, place))
            if isinstance(given, Env):
                settings[place] = from_variable(settings[place], given, stage.definition, place)
        args = tuple(settings.pop(place) for place in range(len(stage.args)))
        if stage.traits.check and any(isinstance(value, Env) for value in stage.referenced()):
            stage.traits.check(*args, **settings)
        return args, settings

    def _resolve(self, stage: Stage, place: SettingKey, value: Any) -> Any:
        """Return what the function gets for one variable, expression, pipeline or function."""
        roles = stage.definition.roles_of(place)
        if isinstance(value, Env):
            return self.environment(value.name)
        if isinstance(value, Expression):
            return bridges.compile_formula(value, self, is_condition=Role.CONDITION in roles)
        if isinstance(value, Chain) and not stage.traits.takes_run:
            return Nested(value, self)
        if isinstance(value, Declaration) and stage.traits.expressions:
            return Nested(value.stages, self)
        if stage.traits.expressions and self._adopts_counters(value):
            return Nested(value.stages, self)
        if callable(value) and roles & {Role.FUNCTION, Role.CONDITION}:
            return self._waiting_for(value, definition_of(value).may_give_coroutine)
        return value

    def bind_for_items(self, stage: Stage) -> Bound:
        """Bind a stage that is called outside a run. There, `parallel(p)` is just `p`."""
        bound = self.bind(stage)
        if stage.traits.takes_run:
            return Bound(stage, Nested(stage.chains[0], self), (), {})
        if stage.kind == "stream" and stage.definition.is_class:
            return Bound(stage, lambda items: bound.ask(bound.func)(items), (), {})
        return bound

    def bind_all(self, stages: Sequence[Stage]) -> list[Bound]:
        """Bind stages that are called outside a run, and have them watched if there is a trace."""
        bound = list(map(self.bind_for_items, stages))
        if self.watch:
            return list(map(self.watch, bound))
        return bound

    def noting(self, stages: Sequence[Stage]) -> Raising:
        """Return an observer that notes on an exception which stage raised it, and on what item."""

        def add_note(failed: Failed) -> None:
            secrets = self.clean(failed.error, [failed.item, failed.entered])
            item = self.hide_all(show(failed.item, 200), secrets)
            stage = stages[failed.stage]
            place = f"in stage {failed.stage + 1}, {label(stage)}, on {item}"
            for note in [place, *type_notes(stage, failed.item, failed.error)]:
                failed.error.add_note(self.hide(note))

        return Raising(add_note)

    def compose(self, stages: Sequence[Stage]) -> Callable[[Any], Any]:
        """Generate the function that passes one value through map stages."""
        for number, stage in enumerate(stages, 1):
            if stage.kind != "map":
                raise PipelineError(
                    f"stage {number}, {label(stage)}, is a {stage.kind} stage, "
                    "so a value has no single result\nuse .stream(items) or .run(items)"
                )
        return compile_call(self.bind_all(stages), self.noting(stages))


class Nested:
    """A pipeline that is the setting of a stage, in the form of a function.

    An exception from one of its stages keeps its type, and gains a note that names the stage.
    """

    def __init__(self, stages: tuple[Stage, ...], binder: Binder) -> None:
        self.stages = stages
        self.binder = binder
        self.is_map = all(stage.kind == "map" for stage in stages)

    def __call__(self, item: Any) -> Any:
        return self.function(item)

    @cached_property
    def function(self) -> Callable[[Any], Any]:
        """The function that passes one value through the stages, which must be map stages."""
        return self.binder.compose(self.stages)

    @cached_property
    def stream(self) -> Callable[[Iterable[Any]], list[Any]]:
        """The function that passes items through the stages, and returns a list of results."""
        results = self.lazily()
        return lambda items: list(results(items))

    def respell(self, stages: Sequence[Stage]) -> None:
        """Replace the stages with copies whose conversions know their columns' spellings."""
        self.stages = tuple(stages)

    def lazily(self, *, shares_instances: bool = False) -> StreamFunction:
        """Return a function from items to results, which makes each result on demand.

        An item that a stage may change later is copied before anything keeps it.

        With `shares_instances`, a stream stage that keeps no state is made once for all calls. The
        input items are then taken to belong to this call alone.
        """
        bound = self.binder.bind_all(self.stages)
        mutates = any(stage.mutates for stage in self.stages)
        functions = []
        for piece in pieces(self.stages):
            function = self._function_of_piece(bound, piece, shares_instances)
            keeps_items = not self.stages[piece.start].is_fused
            functions.append((function, keeps_items))

        def stream(items: Iterable[Any]) -> Iterable[Any]:
            may_refill = mutates or not (shares_instances or hasattr(items, "__len__"))
            for function, keeps_items in functions:
                if keeps_items and may_refill:
                    items = copied(items)
                items = function(items)
            return copied(items) if may_refill else items

        return stream

    def _function_of_piece(
        self, bound: list[Bound], piece: range, shares_instances: bool
    ) -> StreamFunction:
        """Return the function for one generated loop, or for one stage that is in no loop."""
        stage = self.stages[piece.start]
        first = bound[piece.start]
        if first.stage.is_fused:
            loop = fuse(bound[piece.start : piece.stop], first=piece.start).build()
            return partial(loop, observer=self.binder.noting(self.stages))
        if stage.kind == "map":
            return partial(bridges.through_own_run, stage, self.binder)
        if shares_instances and stage.traits.state == "none" and stage.definition.is_class:
            unwatched = self.binder.bind(stage)
            instance: StreamFunction = unwatched.ask(unwatched.func)
            return instance
        return lambda items: as_records(stage, first.ask(first.func, iter(items)))


def as_nested(setting: Any) -> Nested:
    """Return a pipeline setting as a `Nested`, even if no binder has prepared it."""
    if isinstance(setting, Nested):
        return setting
    return Nested(stages_of(setting), Binder())


class Rows:
    """The base of an object that holds several records, such as `Table`. Iterating yields them."""

    __slots__ = ()


def as_records(stage: Stage, output: Iterable[Any]) -> Iterable[Any]:
    """Return the output of a stream stage, with each table replaced by its rows."""
    if stage.traits.gives != "tables":
        return output
    return (row for one in output for row in _rows_of(one))


def _rows_of(item: Any) -> Any:
    return item if isinstance(item, Rows) else [item]


def function_of(stages: Sequence[Stage], verb: Verb, watch: Any = None) -> Callable[[Any], Any]:
    """Compose stages into a function of one value.

    If an environment variable that they use has changed, a call composes them afresh.
    """
    binder = Binder(stages, verb=verb)
    if watch:
        binder.watch = partial(watch, binder)
    call = binder.compose(stages)
    if not binder.variables:
        return call

    def call_if_current(value: Any, /) -> Any:
        if all(os.environ.get(name) == text for name, text in binder.variables.items()):
            return call(value)
        return function_of(stages, verb, watch)(value)

    return call_if_current
