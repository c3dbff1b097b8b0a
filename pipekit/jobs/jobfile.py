"""The file that names the jobs."""

import graphlib
import importlib.util
import pathlib
import re
import time
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, Self
from zoneinfo import ZoneInfo

from pipekit.core.definition import Path
from pipekit.core.errors import PipelineError, listing, show, suggestion
from pipekit.core.locations import check_local
from pipekit.core.params import params_in, with_params
from pipekit.core.pipeline import Pipeline
from pipekit.core.text.modules import load_module
from pipekit.jobs.ticks import next_tick
from pipekit.values.fields import listed

_KEYS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(
        ["description", "pipeline", "file", "schedule", "timezone", "rejects", "state", "report"],
        (str, "text"),
    ),
    "retries": (int, "a whole number from 0 up"),
    "max_rejects": (int | float, "a count, or a share such as 0.05"),
    "timeout": (int | float, "a number of seconds above 0"),
    "commit_every": (int | float, "a number of seconds above 0"),
    "params": (dict, 'a table, such as { month = "2024-03" }'),
    "after": (list, "a list of jobs' names"),
}
_LEAST = {"retries": 0, "max_rejects": 0, "timeout": 0.001, "commit_every": 0.001}


@dataclass(frozen=True)
class Job:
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
        return ZoneInfo(self.timezone) if self.timezone else None

    def next_tick(self, after: float) -> float:
        return next_tick(self.schedule, self.zone, after) if self.schedule else float("inf")


def _job(name: str, table: Any) -> Job:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", name):
        raise PipelineError("a job's name has up to 64 letters, digits, _ and -")
    if not isinstance(table, dict):
        raise PipelineError(f"write it as a table, under [jobs.{name}]")
    for key, value in table.items():
        if key not in _KEYS:
            hint = suggestion(key, _KEYS) or f"\nthe keys are {listing(_KEYS)}"
            raise PipelineError(f"there is no key {show(key)}{hint}")
        kind, wanted = _KEYS[key]
        is_right = isinstance(value, kind) and not isinstance(value, bool)
        if not is_right or (key in _LEAST and not value >= _LEAST[key]):
            raise PipelineError(f"{key} must be {wanted}, not {show(value)}")
    if ("pipeline" in table) == ("file" in table):
        raise PipelineError("it needs either pipeline or file")
    job = Job(name, **table)
    try:
        job.zone  # noqa: B018
    except (LookupError, ValueError, OSError):
        raise PipelineError(
            f'there is no timezone {show(job.timezone)}\nwrite one such as "Europe/Oslo"'
        ) from None
    return job


def _check_schedule(job: Job) -> None:
    if job.schedule is not None and importlib.util.find_spec("croniter"):
        try:
            next_tick(job.schedule, job.zone, time.time())
        except ValueError:
            raise PipelineError(
                f"the schedule {show(job.schedule)} is not valid, or is never due\n"
                'write minute, hour, day, month and weekday, such as "0 3 * * *"'
            ) from None


def _settings_in(path: pathlib.Path) -> Any:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise PipelineError(f"{path}: {getattr(error, 'strerror', error)}") from None
    return document.get("tool", {}).get("pipekit") if path.name == "pyproject.toml" else document


def _sections(path: pathlib.Path) -> tuple[list[str], dict[str, Any]]:
    """Return the modules to use, and each job's table."""
    settings = _settings_in(path) or {}
    if unknown := sorted(settings.keys() - {"use", "jobs"}):
        raise PipelineError(
            f"{path}: there is no key {unknown[0]!r}\nput each job under [jobs.NAME]"
        )
    use, tables = settings.get("use", []), settings.get("jobs", {})
    are_names = isinstance(use, str | list) and all(isinstance(name, str) for name in use)
    if not (are_names and isinstance(tables, dict)):
        raise PipelineError(
            f"{path}: use is a list of modules, and each job stands under [jobs.NAME]"
        )
    if not tables:
        raise PipelineError(f"{path} names no job\nadd one under [jobs.NAME]")
    return listed(use), tables


def _find() -> pathlib.Path:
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
    path: pathlib.Path
    use: list[str]
    jobs: dict[str, Job]

    @classmethod
    def load(cls, path: Path | None = None, *, check: bool = True) -> Self:
        """Read a job file. With `check`, also load the user's modules and build every pipeline."""
        if path:
            check_local(path)
        found = pathlib.Path(path).absolute() if path else _find()
        use, tables = _sections(found)
        self = cls(found, use, {})
        for name, table in tables.items():
            try:
                self.jobs[name] = job = _job(name, table)
                for other in job.after:
                    if not isinstance(other, str) or other not in tables:
                        raise PipelineError(f"after names {show(other)}, which is no job")
                if check:
                    _check_schedule(job)
                    self._check_pipeline(job)
            except PipelineError as error:
                raise PipelineError(f"{found.name}, job {name}: {error}") from error.__cause__
        self.in_order(*self.jobs)
        return self

    def _check_pipeline(self, job: Job) -> None:
        """Build a job's pipeline. Unless it is scheduled, `--set` may yet give its parameters."""
        stages = self.pipeline(job).stages
        found = [one for _, one in params_in(stages)]
        needed = {one.name for one in found if one.default is ...}
        is_open = needed - job.params.keys() and job.params.keys() <= {one.name for one in found}
        if job.schedule or not is_open:
            with_params(stages, job.params)

    def params_for(self, name: str, given: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Share out values among a job and those before it, and check that none lacks one."""
        stages = {job.name: self.pipeline(job).stages for job in self.in_order(name)}
        known = {job: {one.name for _, one in params_in(own)} for job, own in stages.items()}
        unknown = given.keys() - set().union(*known.values())
        params = {}
        for job in reversed(stages):  # the named job is the one to refuse the unknown
            params[job] = {key: given[key] for key in given if key in known[job] | unknown}
            try:
                with_params(stages[job], self.jobs[job].params | params[job])
            except PipelineError as error:
                raise PipelineError(f"{self.path.name}, job {job}: {error}") from None
        return params

    @property
    def folder(self) -> pathlib.Path:
        return self.path.parent

    def job(self, name: str) -> Job:
        if name not in self.jobs:
            hint = suggestion(name, self.jobs) or f"\nthe jobs are {listing(self.jobs)}"
            raise PipelineError(f"{self.path.name} has no job {show(name)}{hint}")
        return self.jobs[name]

    def in_order(self, *names: str) -> list[Job]:
        """Return these jobs and all that they come after, each once, in running order."""
        needed, waiting = {}, list(names)
        while waiting:
            if (name := waiting.pop()) not in needed:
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
