"""`Pipeline`, the one value type, and the declared functions that it is made of."""

import functools
import os
import sys
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from pipekit.engine import verbs
from pipekit.engine.atomic import AtomicFile
from pipekit.engine.binding import Setup
from pipekit.engine.compiler import compile_call
from pipekit.engine.options import Options
from pipekit.engine.pictures import boxes
from pipekit.engine.report import Report
from pipekit.engine.run import Run
from pipekit.engine.trace import Trace, compile_verbose, trace
from pipekit.language.names import Names, Use
from pipekit.language.parse import parse
from pipekit.language.saving import file_text, names_of
from pipekit.language.settings import check_shape, configure, stages_of
from pipekit.language.write import label
from pipekit.model.errors import PipelineError
from pipekit.model.stage import Composable, Definition, Env, FromSettings, Stage

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)
A = TypeVar("A")
B = TypeVar("B")
Settings = ParamSpec("Settings")
Path = str | os.PathLike[str]


class RunOptions(TypedDict, total=False):
    rejects: Path | None
    max_rejects: int | float | None
    state: Path | Env | None
    commit_every: float | None
    follow: int | None
    stats: bool
    progress: bool
    dry_run: bool


def env(name: str) -> Any:
    """Stand for an environment variable, which is read when a run starts and is never shown.

    >>> from pipekit.stages import replace
    >>> replace("@", env("HOME")).names
    ['replace("@", env("HOME"))']
    """
    return Env(name)


def _home() -> str | None:
    """The module whose top level is running."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals.get("__name__") if frame else None


class _Joinable(Composable, Generic[In, Out]):
    __slots__ = ()

    @overload
    def __or__(self, other: "_Joinable[Out, B]") -> "Pipeline[In, B]": ...
    @overload
    def __or__(self, other: Callable[[Out], B]) -> "Pipeline[In, B]": ...
    def __or__(self, other: Any) -> Any:
        return Pipeline([self, other])

    def __ror__(self, other: Callable[[A], In]) -> "Pipeline[A, Out]":
        return Pipeline([other, self])


class Pipeline(_Joinable[In, Out]):
    """Stages in a row: call it on a value, stream items through it, or run it.

    >>> from pipekit.stages import lowercase, remove_spaces
    >>> clean = Pipeline([remove_spaces, lowercase])
    >>> clean("Hello World")
    'helloworld'
    >>> clean.names
    ['remove_spaces', 'lowercase']
    """

    # With `__call__` as a slot, a call goes straight to the generated function.
    __slots__ = ("__call__", "__weakref__", "home", "stages", "verbose")
    verbose: bool

    if TYPE_CHECKING:

        def __call__(self, value: In, /) -> Out: ...

    def __init__(self: "Pipeline[Any, Any]", stages: Any = (), *, verbose: bool = False) -> None:
        parts = stages if callable(stages) or isinstance(stages, str) else list(stages)
        flat = stages_of(parts)
        check_shape(flat)
        given = parts if isinstance(parts, list) else [parts]
        verbose = verbose or any(isinstance(part, Pipeline) and part.verbose for part in given)
        state = {"stages": flat, "verbose": verbose, "home": _home(), "__call__": self._first_call}
        for name, value in state.items():
            object.__setattr__(self, name, value)

    def _first_call(self, value: Any, /) -> Any:
        setup = Setup()
        call = (compile_verbose if self.verbose else compile_call)(self.stages, setup)

        def call_if_current(value: Any, /) -> Any:
            is_current = all(os.environ.get(k) == v for k, v in setup.variables.items())
            return call(value) if is_current else self._first_call(value)

        object.__setattr__(self, "__call__", call_if_current if setup.variables else call)
        return call(value)

    def stream(self, items: Iterable[In] | AsyncIterable[In] | None = None) -> Iterator[Out]:
        """The results, one by one as they are asked for."""
        return verbs.stream(self.stages, items, verbose=self.verbose)

    def run(
        self, items: Iterable[In] | AsyncIterable[In] | None = None, **options: Unpack[RunOptions]
    ) -> Report[Out]:
        """Run to the end, and commit. A run that fails leaves its outputs as they were.

        - `rejects`: a file for the records that fail, so that the run goes on without them.
        - `max_rejects`: a count, or a share such as 0.05, past which the run fails anyway.
        - `state`: a JSON file or a database URL, where sources keep their bookmarks.
        - `commit_every`: seconds between commits, for a source that never ends.
        - `follow`: the number of the one record to trace.
        - `stats`: measure each stage's time.
        - `progress`: show a bar on long runs at a terminal. It is on unless turned off.
        - `dry_run`: trace a sample, and write nothing.
        """
        return verbs.execute(Run(self.stages, self._options(options)), items)

    async def run_async(
        self, items: Iterable[In] | AsyncIterable[In] | None = None, **options: Unpack[RunOptions]
    ) -> Report[Out]:
        """Like `run`, without blocking the event loop. Cancelling it rolls back."""
        from pipekit.engine.asynchronous import execute_async  # asyncio is slow to import

        return await execute_async(self.stages, self._options(options), items)

    def _options(self, given: RunOptions) -> Options:
        return Options.checked({"progress": True, **given}, verbose=self.verbose)

    def trace(self, value: In) -> Trace:
        """Call the pipeline, and return each stage's `name`, `output` and `seconds`."""
        return trace(self.stages, value)

    def inverse(self) -> "Pipeline[Any, Any]":
        """The pipeline that undoes this one."""
        if lacking := [label(one) for one in self.stages if one.definition.inverse is None]:
            raise PipelineError(
                f"there is no inverse of {', '.join(lacking)}\ndeclare one with @stage(inverse=...)"
            )
        return Pipeline([_inverse(one) for one in reversed(self.stages)], verbose=self.verbose)

    @property
    def names(self) -> list[str]:
        """The text of each stage, with its settings."""
        return names_of(self.stages)

    @staticmethod
    def from_names(
        names: Iterable[str], *, use: Use = None, trusted: bool = False, verbose: bool = False
    ) -> "Pipeline[Any, Any]":
        """Build a pipeline from texts, each of which holds one stage or more.

        Names come from `use`, then the built-ins, then plug-ins. Only `trusted` text may reach
        files, the network, processes or the environment.
        """
        known = Names(use, trusted=trusted)
        texts = [names] if isinstance(names, str) else names
        return Pipeline([one for text in texts for one in parse(text, known)], verbose=verbose)

    @staticmethod
    def parse(
        text: str, *, use: Use = None, trusted: bool = False, verbose: bool = False
    ) -> "Pipeline[Any, Any]":
        """Build a pipeline from its text, as `from_names` does."""
        return Pipeline.from_names([text], use=use, trusted=trusted, verbose=verbose)

    @staticmethod
    def load(
        path: Path, *, use: Use = None, trusted: bool = False, verbose: bool = False
    ) -> "Pipeline[Any, Any]":
        """Read a saved pipeline."""
        try:
            with open(path, encoding="utf-8-sig") as file:
                text = file.read(2_000_000)
            return Pipeline.parse(text, use=use, trusted=trusted, verbose=verbose)
        except UnicodeDecodeError:
            raise PipelineError(f"{path} is not UTF-8 text\nsave it as UTF-8") from None
        except PipelineError as error:
            raise PipelineError(f"{path}: {error}") from None

    def save(self, path: Path) -> None:
        """Write the pipeline to a file, one stage a line."""
        text = file_text(self.stages).encode()
        draft = AtomicFile(os.fspath(path))
        try:
            draft.file.write(text)
            draft.prepare()
            draft.commit()
        finally:
            draft.rollback()

    def __len__(self) -> int:
        return len(self.stages)

    def __getitem__(self, index: int | slice) -> "Pipeline[Any, Any]":
        stages = self.stages[index] if isinstance(index, slice) else [self.stages[index]]
        return Pipeline(stages, verbose=self.verbose)

    def __eq__(self, other: object) -> bool:
        return self.stages == other.stages if isinstance(other, Pipeline) else NotImplemented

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
        return boxes((one.kind, label(one)) for one in self.stages)

    def __repr__(self) -> str:
        labels = " | ".join(label(one, 1_000) for one in self.stages)
        return f"Pipeline({labels}{', verbose=True' * self.verbose})"


def _inverse(forward: Stage) -> Any:
    """The inverse takes the same settings, and its own inverse is the stage that it undoes."""
    definition = forward.definition
    undo: Any = definition.inverse
    if isinstance(undo, FromSettings):
        return undo(*forward.args, **dict(forward.kwargs))
    backward = getattr(undo, "definition", None) or Definition(undo, inverse=Declared(definition))
    return configure(backward, forward.args, dict(forward.kwargs))


class Declared(_Joinable[In, Out], Generic[In, Out, Settings]):
    """A function that `@stage` has declared. `func` is the plain function.

    With settings, calling it gives a one-stage pipeline. Without, it calls the function.
    """

    def __init__(self, definition: Definition) -> None:
        functools.update_wrapper(self, definition.func, updated=())
        self.definition, self.func, self.home = definition, definition.func, _home()
        self._is_factory = bool(definition.settings.parameters) or definition.is_class
        self._is_factory |= definition.takes_run

    @property
    def stages(self) -> tuple[Stage, ...]:  # type: ignore[override]
        return (configure(self.definition, (), {}),)

    @overload
    def __call__(self: "Declared[A, B, []]", item: A, /) -> B: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, /, *args: Settings.args, **kwargs: Settings.kwargs) -> Pipeline[In, Out]: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_factory or not (args or kwargs or self.definition.kind == "source"):
            return Pipeline([configure(self.definition, args, kwargs)])
        return self.func(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Declared) and self.definition == other.definition

    def __hash__(self) -> int:
        return hash(getattr(self, "__name__", None))

    def __reduce__(self) -> tuple[Any, ...]:
        return Declared, (self.definition,)

    def __repr__(self) -> str:
        return f"<stage {label(Stage(self.definition))}>"
