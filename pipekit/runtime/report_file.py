"""The report of a run as a JSON file, for a scheduler or a monitor."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from pipekit.core.errors import PipelineError, StageError, explain, to_stderr
from pipekit.core.labels import label
from pipekit.core.locations import check_local
from pipekit.core.references import Env
from pipekit.core.stage import leaves, walk
from pipekit.core.traits import Role
from pipekit.runtime.report import Report
from pipekit.runtime.run import Run
from pipekit.transport.atomic import AtomicFile

FORMAT = 1
_NOTHING_DONE: Report[Any] = Report(read=0, written=0, rejected=0, stages=[])


class ReportFile:
    """A report that is yet to be written. Making one shows early that the file can be written."""

    def __init__(self, path: str, *, is_dry_run: bool = False) -> None:
        check_local(path)
        if path == "-":
            raise PipelineError('the report goes to a file, and "-" is none\ngive it a path')
        self.path = path
        self.is_dry_run = is_dry_run
        self.started = _now()
        try:
            self.draft = AtomicFile(path)
        except OSError as error:
            raise PipelineError(
                f"the report cannot be written to {path}: {error.strerror}\ngive it another path"
            ) from None

    def write(
        self, status: str, report: Report[Any] | None, error: dict[str, Any] | None = None
    ) -> None:
        """Replace the file. A failure is only shown, as it must not hide how the run has ended."""
        document = {
            "format": FORMAT,
            "status": status,
            "dry_run": self.is_dry_run,
            "started": self.started,
            "ended": _now(),
            "seconds": report and round(report.seconds, 3),
            "read": report and report.read,
            "written": report and report.written,
            "rejected": report and report.rejected,
            "guarded": report and report.guarded,
            "error": error,
            "stages": list(map(asdict, report.stages if report else [])),
        }
        try:
            self.draft.file.write(json.dumps(document, indent=1).encode() + b"\n")
            self.draft.prepare()
            self.draft.commit()
            self.draft.close()
        except OSError as cause:
            self.draft.rollback()
            to_stderr(f"note: the report could not be written to {self.path}: {cause.strerror}")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _error_entry(message: str, error: BaseException | None = None) -> dict[str, Any]:
    """Describe a failure, with its place if a stage has failed."""
    if not isinstance(error, StageError):
        return {"message": message, "stage": None, "record": None, "position": None}
    place = {"stage": error.stage or None, "record": error.record, "position": error.position}
    return {"message": message, **place}


def reported(run: Run, execute: Callable[[], Report[Any]]) -> Report[Any]:
    """Execute a run, and write its report however it ends."""
    path = run.options.report
    assert path
    _check_is_its_own(run, path)
    file = ReportFile(path, is_dry_run=run.options.dry_run)
    try:
        report = execute()
    except BaseException as error:
        so_far = replace(run.totals.report([]), written=run.totals.committed)
        if isinstance(error, Exception | SystemExit):
            file.write("failed", so_far, _error_entry(run.binder.hide(explain(error)), error))
        else:
            file.write("cancelled", so_far, _error_entry("the run was interrupted"))
        raise
    file.write("done", report)
    return report


def report_failure(
    path: str, message: str, *, is_dry_run: bool, status: str = "failed", started: str | None = None
) -> None:
    """Write the report of a run that never began, or that `started` and has left no counts.

    It replaces only an earlier report, as nothing has shown that the run has no other use for the
    file.
    """
    if os.path.isfile(path) and not _is_a_report(path):
        return
    with suppress(PipelineError):  # the first failure is the one to show
        file = ReportFile(path, is_dry_run=is_dry_run)
        file.started = started or file.started
        file.write(status, None if started else _NOTHING_DONE, _error_entry(message))


def _is_a_report(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        start = file.read(100)
        return not start or (start.startswith(b'{\n "format"') and b'"status"' in start)
    return False


@contextmanager
def reporting_errors(path: str, *, is_dry_run: bool) -> Iterator[None]:
    """Write the report of an error in getting a run ready."""
    try:
        yield
    except Exception as error:
        if "\0" not in path:
            report_failure(path, explain(error), is_dry_run=is_dry_run)
        raise


def _check_is_its_own(run: Run, path: str) -> None:
    """Refuse a report that would replace a file of the run."""
    if os.path.exists(path) and not os.path.isfile(path):
        return
    for user, used in _files_named_by(run):
        if os.path.realpath(used) == os.path.realpath(path):
            raise PipelineError(f"{user} and report= both use {path}\ngive the report its own file")


def _files_named_by(run: Run) -> Iterator[tuple[str, str]]:
    """Yield each path among the options and the settings, after what has it."""
    for option, path in ("rejects=", run.options.rejects), ("state=", run.options.state):
        if path:
            yield option, path
    for stage in walk(run.stages):
        settings = stage.settings_with(Role.PATH) | stage.settings_with(Role.GLOB)
        for value in leaves(settings):
            if isinstance(value, Env):
                yield label(stage), os.environ.get(value.name, "")
            elif isinstance(value, str | os.PathLike):
                yield label(stage), os.fspath(value)
