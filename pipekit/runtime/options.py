"""The options of a run."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any, Self, TypedDict

from pipekit.core.binder import Binder
from pipekit.core.definition import Path
from pipekit.core.errors import PipelineError, suggestion
from pipekit.core.locations import check_local
from pipekit.core.references import Env, Unfilled
from pipekit.core.trace import TraceStep, listener_of


class StreamOptions(TypedDict, total=False):
    """The keywords of `Pipeline.stream`."""

    params: Mapping[str, Any] | None
    now: datetime | date | str | None


class RunOptions(StreamOptions, total=False):
    """The keywords of `Pipeline.run`."""

    rejects: Path | None
    max_rejects: int | float | None
    state: Path | Env | None
    commit_every: float | None
    follow: int | None
    stats: bool
    progress: bool
    dry_run: bool
    sample: int | None
    report: Path | None


@dataclass(frozen=True)
class Options:
    """How to run. `Pipeline.run` says what each option means."""

    rejects: str | None = None
    max_rejects: int | float = 0.5
    state: str | None = None
    commit_every: float | None = None
    verbose: bool = False
    listener: Callable[[TraceStep], object] | None = None
    """It gets the steps of a trace, in place of stderr."""
    follow: int | None = None
    stats: bool = False
    progress: bool = False
    dry_run: bool = False
    sample: int | None = None
    """How many records of each source a dry run takes, if not the usual number."""
    report: str | None = None
    params: Mapping[str, Any] | None = None
    now: datetime | None = None
    counts: bool = True
    """The steps are counted, as they are for a report but not for a stream."""
    first_number: int = 1
    """The number by which messages know the first stage."""
    colour: bool | None = None
    """Whether a trace has colours. By default, stderr tells."""

    @property
    def traces(self) -> bool:
        return self.verbose or self.follow is not None

    @property
    def first_record(self) -> int:
        """The number of the first record of a source that enters the run."""
        if self.dry_run and self.follow:
            return self.follow
        return 1

    @classmethod
    def checked(cls, given: dict[str, Any], *, verbose: Any) -> Self:
        """Make the options of a user's keywords, and refuse any that make no sense."""
        known = RunOptions.__annotations__.keys()
        unknown = sorted(given.keys() - known)
        if unknown:
            raise PipelineError(f"run has no option {unknown[0]}{suggestion(unknown[0], known)}")
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() & {"rejects", "state", "report"}:
            given[name] = _location(name, given[name])
        for name in given.keys() & {"rejects", "report"}:
            check_local(given[name])
        if not isinstance(given.get("params", {}), Mapping):
            raise PipelineError('params is a dict, such as {"month": "2024-03"}')
        if "now" in given:
            given["now"] = _instant(given["now"])
        if "max_rejects" in given:
            _check_max_rejects(given["max_rejects"], has_file="rejects" in given)
        for name in given.keys() & {"follow", "commit_every"}:
            if not isinstance(given[name], int | float) or not given[name] > 0:
                raise PipelineError(f"{name} must be a number above 0, not {given[name]!r}")
        if "sample" in given:
            _check_sample(given)
        return cls(**given).tracing(verbose)

    def tracing(self, verbose: Any) -> Self:
        """Return the options with a pipeline's `verbose=`."""
        if verbose is False and not self.dry_run:
            return self
        listener = listener_of(verbose)
        is_verbose = listener is not False or self.dry_run
        return replace(self, verbose=is_verbose, listener=listener if callable(listener) else None)


def _location(name: str, value: Any) -> str:
    """Return the path or the URL that an option names."""
    if isinstance(value, Unfilled) or "\0" in str(value):
        raise PipelineError(f"{name} is no setting of a stage, and takes no parameter")
    if isinstance(value, Env):
        return Binder().environment(value.name)
    path: str = os.fspath(value)
    return path


def _check_max_rejects(most: object, *, has_file: bool) -> None:
    is_count = type(most) is int and most >= 0
    is_share = type(most) is float and 0 <= most <= 1
    if not (is_count or is_share):
        raise PipelineError(f"max_rejects is a count, or a share from 0.0 to 1.0, not {most!r}")
    if not has_file:
        raise PipelineError("max_rejects needs a file for the rejects\nadd rejects= (--rejects)")


def _check_sample(given: Mapping[str, Any]) -> None:
    size = given["sample"]
    if type(size) is not int or size < 1:
        raise PipelineError(f"sample must be a whole number above 0, not {size!r}")
    if not given.get("dry_run"):
        raise PipelineError(
            "sample is the size of a dry run\n"
            f"add dry_run=True (--dry-run); to write only so many records, use take({size})"
        )
    if "follow" in given:
        raise PipelineError("a dry run with follow runs just that record\nleave out sample")


def _instant(now: Any) -> datetime:
    if isinstance(now, datetime):
        return now
    try:
        return datetime.fromisoformat(str(now))
    except ValueError:
        raise PipelineError(f'now is a time such as "2024-03-31T12:00Z", not {now!r}') from None
