"""What a stage that `takes_run` is given: all that a connector may ask of the run."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from pipekit.core.labels import label
from pipekit.expressions.conversions import RESPELLED, UNKNOWN
from pipekit.runtime.messages import Emit, Failure, Step
from pipekit.runtime.needs import Needs
from pipekit.runtime.notes import note_of
from pipekit.runtime.report import Report
from pipekit.runtime.run import Run
from pipekit.tables.schema import Schema
from pipekit.values.numerals import read_numeral
from pipekit.values.spellings import PLAIN, Question, Spelling


class Context:
    """One stage's view of its run.

    `plan(stages)` turns a pipeline among the stage's settings into an operator of this run.
    """

    def __init__(self, run: Run, step: Step, emit: Emit, plan: Any) -> None:
        self._run, self._emit, self.step, self.plan = run, emit, step, plan
        self.stage, self.stages, self.options = step.stage, run.stages, run.options
        self.state, self.rejects = run.state, run.rejects
        self.label = label(step.stage)
        self.hide, self.environment = run.binder.hide, run.binder.environment
        self.keep_secret = run.binder.keep_secret
        self.join, self.shared = partial(run.join, step=step), run.shared
        self.sleep, self.check_cancelled = run.sleep, run.check_cancelled
        self.folders: Any = None
        """What the files of a sink that writes many know of their folders."""

    def files_in_use(self) -> dict[str, str]:
        """Return what reads or writes each of the run's files, by its real path."""
        found = {self.options.rejects: "rejects=", self.options.state: "state="}
        for step, needs in self._run.needs:
            found |= dict.fromkeys([*needs.reads, needs.writes], label(step.stage))
        return self.shared(
            "files", lambda: {os.path.realpath(path): user for path, user in found.items() if path}
        )

    def replaced_files(self) -> list[str]:
        """Return the files that hold something, and that a sink of this run replaces."""
        declared = [needs for _, needs in self._run.needs]
        return [one.writes for one in declared if one.writes and one.replaces and one.exists]

    @property
    def run(self) -> Self:
        """The context itself, so that a source can write `step.run.state`."""
        return self

    def declare(self, needs: Needs) -> None:
        """Say what the stage needs. All needs are checked together, before anything is read."""
        self._run.needs.append((self.step, needs))

    @property
    def commits_once(self) -> bool:
        return self._run.commits_once

    @property
    def converts(self) -> bool:
        """Whether the run has a conversion, which needs a sample of each column."""
        return self._run.converts

    def spelling_of(self, field: Any, schema: Schema) -> Spelling:
        """Return how a field's numerals are spelled, as a conversion would find it."""
        column, sample = schema[field].column, schema.sample
        if sample and column is RESPELLED:
            return PLAIN
        if sample and column is not UNKNOWN:
            asked = column, Question("number", read_numeral, (None, False, ()))
            [spelling] = sample.spellings([asked], lambda choice: None)
            if asked not in sample.absent:
                return spelling
        return self._run.binder.unknown_spelling

    def add_sample(self, sample: Any) -> None:
        """Tell the conversions that know no column of a file that is read."""
        self._run.binder.unknown_spelling.samples.append(sample.without_rows())

    def on_exit(self, callback: Callable[[], object]) -> None:
        self._run.exits.callback(callback)

    def notice(self, text: str) -> None:
        self._emit(note_of(self._run, text))

    def note_path(self, text: str) -> None:
        """Say for `stats=` how the input is read."""
        if len(self._run.paths) < 5:
            self._run.paths.append(self.hide(text))

    def show_progress(self, share_read: Callable[[], float]) -> None:
        """Give a function that tells how much of the input is read, from 0 to 1."""
        self._run.share_read = share_read

    def report(self) -> Report[Any]:
        """Give the counts so far."""
        return self._run.totals.report([])

    def steps_within(self) -> Sequence[Step]:
        """Give the steps that `plan` has added so far. Ask before the stage returns."""
        return self._run.steps[self.step.id + 1 :]

    def error(self, cause: Exception) -> Exception:
        """Word an error as this stage's, for an operator to raise."""
        return self._run.error(Failure(self.step.id, cause))
