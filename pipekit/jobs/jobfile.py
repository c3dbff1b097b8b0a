"""Reading and checking the job file: `pipekit.toml`, or `[tool.pipekit]` in `pyproject.toml`."""

import graphlib
import importlib.util
import math
import pathlib
import re
import time
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

from pipekit.core.definition import Path
from pipekit.core.errors import PipelineError, listing, show, suggestion
from pipekit.core.locations import check_local
from pipekit.core.params import params_in, with_params
from pipekit.core.pipeline import Pipeline
from pipekit.core.stage import Stage
from pipekit.core.text.modules import load_module
from pipekit.jobs.ticks import next_tick
from pipekit.values.fields import listed


class _Rule(NamedTuple):
    """What the value of a job's key must be."""

    type: Any
    wording: str
    least: float | None = None

    def allows(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, self.type):
            return False
        return self.least is None or bool(value >= self.least)


_TEXT = _Rule(str, "text")
_SECONDS = _Rule(int | float, "a number of seconds above 0", least=0.001)
_RULES = {
    "description": _TEXT,
    "pipeline": _TEXT,
    "file": _TEXT,
    "schedule": _TEXT,
    "timezone": _TEXT,
    "rejects": _TEXT,
    "state": _TEXT,
    "report": _TEXT,
    "retries": _Rule(int, "a whole number from 0 up", least=0),
    "max_rejects": _Rule(int | float, "a count, or a share such as 0.05", least=0),
    "timeout": _SECONDS,
    "commit_every": _SECONDS,
    "params": _Rule(dict, 'a table, such as { month = "2024-03" }'),
    "after": _Rule(list, "a list of jobs' names"),
}


@dataclass(frozen=True)
class Job:
    """One table of the job file. Each attribute but `name` is a key of it."""

    name: str
    description: str = ""
    pipeline: str | None = None
    file: str | None = None
    schedule: str | None = None
    timezone: str | None = None
    rejects: str | None = None
    max_rejects: int | float | None = None
    state: str | None = None
    commit_every: float | None = None
    report: str | None = None
    retries: int = 0
    timeout: float | None = None
    after: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def zone(self) -> tzinfo | None:
        """The zone of the schedule, or None for local time."""
        return ZoneInfo(self.timezone) if self.timezone else None

    def next_tick(self, after: float) -> float:
        """Return when the job is next due after an instant. Without a schedule, that is never."""
        if not self.schedule:
            return math.inf
        return next_tick(self.schedule, self.zone, after)


def _read_job(name: str, table: Any) -> Job:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", name):
        raise PipelineError("a job's name has up to 64 letters, digits, _ and -")
    if not isinstance(table, dict):
        raise PipelineError(f"write it as a table, under [jobs.{name}]")
    for key, value in table.items():
        if key not in _RULES:
            hint = suggestion(key, _RULES) or f"\nthe keys are {listing(_RULES)}"
            raise PipelineError(f"there is no key {show(key)}{hint}")
        if not _RULES[key].allows(value):
            raise PipelineError(f"{key} must be {_RULES[key].wording}, not {show(value)}")
    if ("pipeline" in table) == ("file" in table):
        raise PipelineError("it needs either pipeline or file")
    job = Job(name, **table)
    if job.timezone:
        _check_timezone(job.timezone)
    return job


def _check_timezone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise PipelineError(
            f'there is no timezone {show(name)}\nwrite one such as "Europe/Oslo"'
        ) from None


def _check_after(job: Job, names: Collection[str]) -> None:
    for other in job.after:
        if not isinstance(other, str) or other not in names:
            raise PipelineError(f"after names {show(other)}, which is no job")


def _check_schedule(job: Job) -> None:
    """Check a job's schedule, if the package that reads schedules is installed."""
    if job.schedule is not None and importlib.util.find_spec("croniter"):
        try:
            next_tick(job.schedule, job.zone, time.time())
        except ValueError:
            raise PipelineError(
                f"the schedule {show(job.schedule)} is not valid, or is never due\n"
                'write minute, hour, day, month and weekday, such as "0 3 * * *"'
            ) from None


def _settings_in(path: pathlib.Path) -> Any:
    """Return pipekit's part of a TOML file, or None for a `pyproject.toml` that has none."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise PipelineError(f"{path}: {getattr(error, 'strerror', error)}") from None
    if path.name == "pyproject.toml":
        return document.get("tool", {}).get("pipekit")
    return document


def _sections(path: pathlib.Path) -> tuple[list[str], dict[str, Any]]:
    """Return the modules to use, and each job's table."""
    settings = _settings_in(path) or {}
    if unknown := sorted(settings.keys() - {"use", "jobs"}):
        raise PipelineError(
            f"{path}: there is no key {unknown[0]!r}\nput each job under [jobs.NAME]"
        )
    use = settings.get("use", [])
    tables = settings.get("jobs", {})
    are_names = isinstance(use, str | list) and all(isinstance(name, str) for name in use)
    if not (are_names and isinstance(tables, dict)):
        raise PipelineError(
            f"{path}: use is a list of modules, and each job stands under [jobs.NAME]"
        )
    if not tables:
        raise PipelineError(f"{path} names no job\nadd one under [jobs.NAME]")
    return listed(use), tables


def _find_job_file() -> pathlib.Path:
    """Return the nearest job file, from the current folder up."""
    here = pathlib.Path.cwd()
    for folder in (here, *here.parents):
        for path in (folder / "pipekit.toml", folder / "pyproject.toml"):
            if path.is_file() and _settings_in(path) is not None:
                return path
    raise PipelineError(
        "there is no job file here or above\nwrite a pipekit.toml, or name one with --file"
    )


@dataclass(frozen=True)
class JobFile:
    """The jobs of a project. `use` names the modules that have the user's own stages."""

    path: pathlib.Path
    use: list[str]
    jobs: dict[str, Job]

    @classmethod
    def load(cls, path: Path | None = None, *, check: bool = True) -> Self:
        """Read a job file. With `check`, also load the user's modules and build every pipeline."""
        if path:
            check_local(path)
            found = pathlib.Path(path).absolute()
        else:
            found = _find_job_file()
        use, tables = _sections(found)
        self = cls(found, use, {})
        for name, table in tables.items():
            try:
                job = _read_job(name, table)
                self.jobs[name] = job
                _check_after(job, tables)
                if check:
                    _check_schedule(job)
                    self._check_pipeline(job)
            except PipelineError as error:
                raise PipelineError(f"{found.name}, job {name}: {error}") from error.__cause__
        self.in_order(*self.jobs)  # it refuses jobs that wait for each other
        return self

    def _check_pipeline(self, job: Job) -> None:
        """Build a job's pipeline. Unless it is scheduled, `--set` may yet give its parameters."""
        stages = self.pipeline(job).stages
        required = {param.name for _, param in params_in(stages) if param.default is ...}
        lacks_some = not required.issubset(job.params)
        has_unknown = not _param_names(stages).issuperset(job.params)
        if job.schedule or has_unknown or not lacks_some:
            with_params(stages, job.params)

    def params_for(self, name: str, given: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Share out values among a job and those before it, and check that none lacks one."""
        jobs = self.in_order(name)
        stages = {job.name: self.pipeline(job).stages for job in jobs}
        unknown = set(given).difference(*map(_param_names, stages.values()))
        shares = {}
        for job in reversed(jobs):  # the named job comes first, so it refuses the unknown names
            names = _param_names(stages[job.name]) | unknown
            shares[job.name] = {key: value for key, value in given.items() if key in names}
            try:
                with_params(stages[job.name], job.params | shares[job.name])
            except PipelineError as error:
                raise PipelineError(f"{self.path.name}, job {job.name}: {error}") from None
        return shares

    @property
    def folder(self) -> pathlib.Path:
        """The folder in which the jobs run."""
        return self.path.parent

    def job(self, name: str) -> Job:
        """Return the job with a name, or fail and say which names there are."""
        if name not in self.jobs:
            hint = suggestion(name, self.jobs) or f"\nthe jobs are {listing(self.jobs)}"
            raise PipelineError(f"{self.path.name} has no job {show(name)}{hint}")
        return self.jobs[name]

    def in_order(self, *names: str) -> list[Job]:
        """Return these jobs and all that they come after, each once, in running order."""
        needed: dict[str, list[str]] = {}
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            if name not in needed:
                needed[name] = self.job(name).after
                waiting += needed[name]
        try:
            return [self.jobs[name] for name in graphlib.TopologicalSorter(needed).static_order()]
        except graphlib.CycleError as error:
            cycle = " after ".join(reversed(error.args[1]))
            raise PipelineError(
                f"{self.path.name}: the jobs wait for each other: {cycle}"
                "\ntake one out of another's `after`"
            ) from None

    def pipeline(self, job: Job) -> Pipeline[Any, Any]:
        """Build a job's pipeline, with the stages of the user's modules."""
        use = [load_module(name, str(self.folder)) for name in self.use]
        if job.file is None:
            pipeline = Pipeline.parse(job.pipeline or "", use=use, trusted=True)
        elif (self.folder / job.file).is_file():
            pipeline = Pipeline.load(self.folder / job.file, use=use, trusted=True)
        else:
            raise PipelineError(f"there is no file {job.file}, in the job file's folder")
        if not pipeline or pipeline.stages[0].kind != "source":
            raise PipelineError("a job has no input, so its pipeline must start with a source")
        return pipeline


def _param_names(stages: tuple[Stage, ...]) -> set[str]:
    return {param.name for _, param in params_in(stages)}


def report_named(name: str, path: Path | None) -> pathlib.Path | None:
    """Return the path of a job's report, even if its pipeline or another's cannot be built."""
    try:
        jobs = JobFile.load(path, check=False)
        report = jobs.job(name).report
        if not report:
            return None
        check_local(report)
    except PipelineError:  # the caller meets it again, and shows it
        return None
    return jobs.folder / report
