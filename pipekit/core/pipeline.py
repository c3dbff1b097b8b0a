"""`Pipeline`, and the declared functions that it is made of.

The methods for traces, text and async import their modules when they are called, so that a program
that only composes functions starts quickly.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
)
from dataclasses import replace
from types import FrameType, MethodType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    Unpack,
    get_origin,
    overload,
)

from pipekit.core import bridges
from pipekit.core.binder import Binder, Verb, function_of
from pipekit.core.definition import Composable, Declaration, Definition, Path
from pipekit.core.errors import PipelineError, show
from pipekit.core.labels import WIDEST, Label, label, name_of
from pipekit.core.settings import check_shape, configure, stages_of
from pipekit.core.stage import Stage
from pipekit.core.streaming import Stream, check_has_output, check_input, is_frame, streams_alone

if TYPE_CHECKING:
    from logging import Logger, LoggerAdapter

    from pipekit.core.text.names import Scope
    from pipekit.core.trace import Trace, TraceStep
    from pipekit.runtime.options import RunOptions, StreamOptions
    from pipekit.runtime.report import Report

    Verbose: TypeAlias = bool | Logger | LoggerAdapter[Any] | Callable[[TraceStep], object]

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)
A = TypeVar("A")
B = TypeVar("B")
Settings = ParamSpec("Settings")

_ONE_VALUE = inspect.Signature([inspect.Parameter("value", inspect.Parameter.POSITIONAL_ONLY)])
_OF_STAGES = inspect.Signature(
    [
        inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD),
        inspect.Parameter("stages", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=()),
        inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False),
    ]
)


def _home() -> str | None:
    """Return the name of the module whose top level is running."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals.get("__name__") if frame else None


def _checked_verbose(verbose: Any) -> Any:
    """Return `verbose=` as a function, a logger or a bool, or refuse it."""
    if callable(verbose) or hasattr(verbose, "isEnabledFor"):
        return verbose
    if verbose is not None and not isinstance(verbose, int):
        raise PipelineError(f"verbose is True, a logger or a function, not {show(verbose)}")
    return bool(verbose)


def _inherited_verbose(parts: list[object]) -> Verbose:
    """Return the `verbose` of the first pipeline that has one."""
    for part in parts:
        if isinstance(part, Pipeline) and part.verbose is not False:
            return part.verbose
    return False


def _refuse_tuple(operand: object) -> None:
    """Refuse `p | (f, g)`, which may mean one after the other, or both on the same value."""
    if type(operand) is tuple:
        raise PipelineError(
            "a tuple cannot stand beside |\n"
            "for one stage after another, write p | f | g; "
            "for both results, write p | fork(f, g)"
        )


def _without_roles(settings: inspect.Signature) -> inspect.Signature:
    """Return a signature for `help`, without the roles and checks in its annotations."""
    parameters = []
    for parameter in settings.parameters.values():
        annotation = parameter.annotation
        if get_origin(annotation) is Annotated:
            annotation = annotation.__origin__
        if annotation is Any:
            annotation = parameter.empty
        parameters.append(parameter.replace(annotation=annotation))
    return inspect.Signature(parameters)


class _Joinable(Composable, Generic[In, Out]):
    """The base of all that can stand beside `|`."""

    __slots__ = ()

    @overload
    def __or__(self, other: _Joinable[Out, B]) -> Pipeline[In, B]: ...
    @overload
    def __or__(self, other: Callable[[Out], Coroutine[Any, Any, B]]) -> Pipeline[In, B]: ...
    @overload
    def __or__(self, other: Callable[[Out], B]) -> Pipeline[In, B]: ...
    def __or__(self, other: Any) -> Any:
        _refuse_tuple(other)
        return Pipeline([self, other])

    @overload
    def __ror__(self, other: Callable[[A], Coroutine[Any, Any, In]]) -> Pipeline[A, Out]: ...
    @overload
    def __ror__(self, other: Callable[[A], In]) -> Pipeline[A, Out]: ...
    def __ror__(self, other: Any) -> Any:
        _refuse_tuple(other)
        return Pipeline([other, self])


class Pipeline(_Joinable[In, Out]):
    """An immutable sequence of stages. Call it on a value, stream items through it, or run it.

    >>> from pipekit.stages import lowercase, remove_spaces
    >>> clean = Pipeline([remove_spaces, lowercase])
    >>> clean("Hello World")
    'helloworld'
    >>> clean.names
    ['remove_spaces', 'lowercase']
    """

    verbose: Verbose
    cache: dict[Any, Any]
    """The functions that were generated for it, and that later calls can reuse."""

    if TYPE_CHECKING:

        def __call__(self, value: In, /) -> Out: ...

    else:
        # With `__call__` as a slot, a call goes straight to the generated function.
        __slots__ = ("__call__", "__weakref__", "cache", "home", "stages", "verbose")

        def __getattr__(self, name):
            """Look like a function of one value, to the libraries that ask."""
            if name == "__name__":
                return "Pipeline"
            if name == "__signature__":
                return _ONE_VALUE
            return object.__getattribute__(self, name)

    @overload
    def __init__(
        self: Pipeline[A, B],
        stages: Callable[[A], Coroutine[Any, Any, B]]
        | tuple[Callable[[A], Any], *tuple[Any, ...], Callable[[Any], Coroutine[Any, Any, B]]],
        *,
        verbose: Verbose = False,
    ) -> None: ...
    @overload
    def __init__(
        self: Pipeline[A, B],
        stages: tuple[Callable[[A], Any], *tuple[Any, ...], Callable[[Any], B]],
        *,
        verbose: Verbose = False,
    ) -> None: ...
    @overload
    def __init__(
        self: Pipeline[A, B], stages: Callable[[A], B], *, verbose: Verbose = False
    ) -> None: ...
    @overload
    def __init__(
        self: Pipeline[Any, Any], stages: object = (), *, verbose: Verbose = False
    ) -> None: ...
    def __init__(self, stages: Any = (), *others: Any, verbose: Any = False) -> None:
        if others:
            names = ", ".join(map(Label().value, [stages, *others]))
            raise PipelineError(f"Pipeline takes its stages as one list\nwrite Pipeline([{names}])")
        # A text or a set is kept whole, so that `stages_of` can say why it is refused.
        if callable(stages) or isinstance(stages, (str, set, frozenset)):
            parts = [stages]
        else:
            parts = list(stages)
        flat = stages_of(parts)
        check_shape(flat)
        if verbose is not False:
            verbose = _checked_verbose(verbose)
        if verbose is False:
            verbose = _inherited_verbose(parts)
        assign = object.__setattr__  # a pipeline's own `__setattr__` always raises
        assign(self, "stages", flat)
        assign(self, "verbose", verbose)
        assign(self, "home", _home())
        assign(self, "cache", {})
        assign(self, "__call__", self._first_call)

    # `*others` exists only for the error about `Pipeline(f, g)`, so `help` leaves it out.
    __init__.__signature__ = _OF_STAGES  # type: ignore[attr-defined]

    def _function(self, verb: Verb) -> Callable[[Any], Any]:
        if self.verbose is False:
            return function_of(self.stages, verb)
        from pipekit.core.trace import verbosely

        return verbosely(self.stages, verb, self.verbose)

    def _first_call(self, value: Any, /) -> Any:
        """Generate the function, which takes this method's place from now on."""
        call = self._function("call")
        object.__setattr__(self, "__call__", call)
        return call(value)

    async def call_async(self, value: In, /) -> Out:
        """Call the pipeline, and await its async stages on the caller's loop."""
        from pipekit.core.awaiting import call_async

        if "call_async" not in self.cache:
            self.cache["call_async"] = self._function("call_async")
        return await call_async(self.cache["call_async"], value)  # type: ignore[no-any-return]

    def stream(
        self,
        items: Iterable[In] | AsyncIterable[In] | None = None,
        **options: Unpack[StreamOptions],
    ) -> Iterator[Out]:
        """Return a lazy iterator of the results. `params` and `now` are as for `run`."""
        check_input(self.stages, items)
        check_has_output(self.stages)
        needs_run = options or self.verbose is not False or is_frame(items)
        if needs_run or not self._streams_alone():
            return bridges.stream_in_run(self, items, options)
        stream = self.cache.get(Stream)
        if stream is None:
            stream = Stream(self.stages, Binder(self.stages))
            if stream.binder.can_serve_again:
                self.cache[Stream] = stream
        return stream(items)

    def stream_async(
        self,
        items: Iterable[In] | AsyncIterable[In] | None = None,
        **options: Unpack[StreamOptions],
    ) -> AsyncGenerator[Out, None]:
        """Like `stream`, without blocking the event loop. Closing it closes its input."""
        check_input(self.stages, items)
        check_has_output(self.stages)
        return bridges.stream_async(self, items, options)

    def _streams_alone(self) -> bool:
        if streams_alone not in self.cache:
            self.cache[streams_alone] = streams_alone(self.stages)
        return bool(self.cache[streams_alone])

    def run(
        self, items: Iterable[In] | AsyncIterable[In] | None = None, **options: Unpack[RunOptions]
    ) -> Report[Out]:
        """Run to the end, and commit. A run that fails leaves its outputs as they were.

        - `params`: the value of each `param`.
        - `now`: the time that `now()` and `today()` give.
        - `rejects`: a file for the records that fail, so that the run goes on without them.
        - `max_rejects`: a count, or a share such as 0.05, past which the run fails anyway.
        - `state`: a JSON file or a database URL, where sources keep their bookmarks.
        - `commit_every`: seconds between commits, for a source that never ends.
        - `follow`: the number of the one record to trace.
        - `stats`: measure each stage's time.
        - `progress`: show a bar on long runs at a terminal. It is on unless turned off.
        - `dry_run`: trace a sample, and write nothing. With `follow`, run just that record.
        - `sample`: how many records of each source a dry run takes, if not 100.
        - `report`: a file for the report as JSON, which is written also when the run fails.
        """
        report: Report[Out] = bridges.run(self, items, options)
        return report

    async def run_async(
        self, items: Iterable[In] | AsyncIterable[In] | None = None, **options: Unpack[RunOptions]
    ) -> Report[Out]:
        """Like `run`, without blocking the event loop. Cancelling it rolls back."""
        report: Report[Out] = await bridges.run_async(self, items, options)
        return report

    def trace(self, value: In) -> Trace:
        """Call the pipeline, and return each stage's `name`, `output` and `seconds`.

        If a stage raises, the steps before it are the exception's `trace`.
        """
        from pipekit.core.trace import trace

        return trace(self.stages, value)

    async def trace_async(self, value: In) -> Trace:
        """Like `trace`, with async stages awaited on the caller's loop."""
        from pipekit.core.awaiting import call_async
        from pipekit.core.trace import trace

        traced = functools.partial(trace, self.stages, verb="call_async")
        steps: Trace = await call_async(traced, value)
        return steps

    @property
    def params(self) -> dict[str, Any]:
        """The default of each parameter, by its name. It is `...` where there is no default."""
        from pipekit.core.params import defaults_of

        return defaults_of(self.stages)

    def with_params(self, /, **values: Any) -> Pipeline[In, Out]:
        """Return the pipeline with these parameters filled in. Any others stay open."""
        from pipekit.core.params import with_some_params

        return Pipeline(with_some_params(self.stages, values), verbose=self.verbose)

    def inverse(self) -> Pipeline[Any, Any]:
        """Return the pipeline that undoes this one."""
        from pipekit.core.inverse import inverses

        return Pipeline(inverses(self.stages, Declared), verbose=self.verbose)

    @property
    def names(self) -> list[str]:
        """The text of each stage, with its settings."""
        from pipekit.core.text.writer import names_of

        return names_of(self.stages)

    @staticmethod
    def from_names(
        names: Iterable[str | Mapping[str, Any]],
        *,
        verbose: Verbose = False,
        **scope: Unpack[Scope],
    ) -> Pipeline[Any, Any]:
        """Build a pipeline from texts, and from dicts such as `{"truncate": {"n": 3}}`.

        Names come from `use`, and then, unless `builtins=False`, from the built-ins and plug-ins.
        Only `trusted` text may reach files, the network, processes or the environment.
        """
        from pipekit.core.text.parser import parse_all

        return Pipeline(parse_all(names, scope), verbose=verbose)

    @staticmethod
    def parse(text: str, *, verbose: Verbose = False, **scope: Unpack[Scope]) -> Pipeline[Any, Any]:
        """Build a pipeline from its text, as `from_names` does."""
        return Pipeline.from_names([text], verbose=verbose, **scope)

    @staticmethod
    def load(path: Path, *, verbose: Verbose = False, **scope: Unpack[Scope]) -> Pipeline[Any, Any]:
        """Read a saved pipeline, with names as in `from_names`."""
        from pipekit.core.text.parser import parse_file

        return Pipeline(parse_file(path, scope), verbose=verbose)

    def save(self, path: Path) -> None:
        """Write the pipeline to a file, one stage a line."""
        from pipekit.core.text.writer import save

        save(self.stages, path)

    def __len__(self) -> int:
        return len(self.stages)

    def __getitem__(self, index: int | slice) -> Pipeline[Any, Any]:
        if isinstance(index, slice):
            return Pipeline(self.stages[index], verbose=self.verbose)
        return Pipeline([self.stages[index]], verbose=self.verbose)

    def __contains__(self, part: object) -> bool:
        wanted = stages_of(part) if callable(part) else ()
        if not wanted:
            return False
        size = len(wanted)
        return any(self.stages[start : start + size] == wanted for start in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Pipeline):
            return NotImplemented
        return self.stages == other.stages

    def __hash__(self) -> int:
        return hash(self.stages)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(
            "a pipeline is immutable; make a new one, as Pipeline(p, verbose=True)"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Pipeline, verbose=self.verbose), (self.stages,)

    def __str__(self) -> str:
        try:
            return " | ".join(self.names)
        except PipelineError:
            return repr(self)

    def _repr_html_(self) -> str:
        from pipekit.core.html import boxes

        return boxes((one.kind, label(one)) for one in self.stages)

    def __repr__(self) -> str:
        labels = " | ".join(label(one, WIDEST) for one in self.stages)
        verbose = "" if self.verbose is False else f", verbose={show(self.verbose)}"
        return f"Pipeline({labels}{verbose})"


class _WithoutSettings(Protocol[In, Out]):
    """To a type checker, a declared stage that has no settings, not even with defaults."""

    def _typed(self, settings: Callable[[], object], item: In, /) -> Out: ...


class Declared(_Joinable[In, Out], Declaration, Generic[In, Out, Settings]):
    """A function that `@stage` has declared. `func` is the plain function.

    If the function has settings, calling this gives a pipeline of one stage. If it has none,
    calling this on an item calls the function.
    """

    def __init__(self, definition: Definition) -> None:
        functools.update_wrapper(self, definition.func, updated=())
        self.definition = definition
        self.func = definition.func
        self.home = _home()
        if self.makes_pipelines:
            has_settings = bool(definition.settings.parameters)
            self._is_factory = has_settings or definition.is_class or definition.traits.takes_run

    @functools.cached_property
    def stages(self) -> tuple[Stage, ...]:  # type: ignore[override]
        return (configure(self.definition, (), {}),)

    if TYPE_CHECKING:

        def _typed(self, settings: Callable[Settings, object], item: In, /) -> Out: ...

    @overload
    def __call__(self: _WithoutSettings[A, B], item: A, /) -> B: ...
    @overload
    def __call__(self, /, *args: Settings.args, **kwargs: Settings.kwargs) -> Pipeline[In, Out]: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_factory or not (args or kwargs or self.definition.kind == "source"):
            return Pipeline([configure(self.definition, args, kwargs)])
        return self.func(*args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        """What a user writes in the brackets: the settings, or if it has none, the item."""
        if self.makes_pipelines and self._is_factory:
            return _without_roles(self.definition.settings)
        return inspect.signature(self.func)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Stay a stage within a class. With this method, `help` shows it as a function."""
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Declared) and self.definition == other.definition

    def __hash__(self) -> int:
        return hash(getattr(self, "__name__", None))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.definition,)

    def __repr__(self) -> str:
        return f"<stage {name_of(self.func)}>"


class PureFunction(Declared[Any, Any, ...]):
    """A function that `@pure` has declared. Calling it always calls the function."""

    makes_pipelines = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.func(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Act as a method, where the function would."""
        if instance is None or not inspect.isfunction(self.func):
            return self
        return PureFunction(replace(self.definition, func=MethodType(self.func, instance)))

    def __repr__(self) -> str:
        return f"<pure function {name_of(self.func)}>"
