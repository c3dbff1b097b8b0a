"""What a stage that `takes_run` is given: all that a connector may ask of the run."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pipekit.core.labels import label
from pipekit.core.stage import Stage
from pipekit.expressions.conversions import RESPELLED, UNKNOWN
from pipekit.runtime.messages import Emit, Failure, Step
from pipekit.runtime.needs import Needs
from pipekit.runtime.notes import note_of
from pipekit.runtime.options import Options
from pipekit.runtime.rejects import RejectsFile
from pipekit.runtime.report import Report
from pipekit.runtime.run import Run
from pipekit.runtime.state import State
from pipekit.tables.samples import Sample
from pipekit.tables.schema import Schema
from pipekit.values.numbers import read_numeral
from pipekit.values.spellings import PLAIN, Question, Spelling

if TYPE_CHECKING:
    from pipekit.runtime.plan import InnerPlanner

T = TypeVar("T")
_MOST_PATHS = 5


class Context:
    """One stage's view of its run. A stage that `takes_run` gets it as its first argument.

    The stage is called before anything is read. That is the time to `declare` what it needs, and to
    `join` what must be committed. It may keep the context, and use it until the run ends.
    """

    step: Step
    """The stage with its place in the run."""
    stage: Stage
    """The stage itself, with its settings."""
    label: str
    """How messages name the stage."""
    stages: tuple[Stage, ...]
    """All stages of the run's pipeline."""
    options: Options
    """The run's options, such as `dry_run`."""
    state: State | None
    """The bookmarks, if the run has `state=`."""
    rejects: RejectsFile | None
    """The file for failing records, if the run has `rejects=` and is not a dry run."""
    plan: "InnerPlanner"
    """`plan(stages)` turns a pipeline among the stage's settings into an operator of this run."""

    def __init__(self, run: Run, step: Step, emit: Emit, plan: "InnerPlanner") -> None:
        self._run = run
        self._emit = emit
        self.step = step
        self.stage = step.stage
        self.label = label(step.stage)
        self.stages = run.stages
        self.options = run.options
        self.state = run.state
        self.rejects = run.rejects
        self.plan = plan

    @property
    def run(self) -> Self:
        """The context itself, so that a source can write `step.run.state`."""
        return self

    # Taking part in the run.

    def declare(self, needs: Needs) -> None:
        """Say what the stage needs. All needs are checked together, before anything is read."""
        self._run.declare(self.step, needs)

    def join(self, transaction: T) -> T:
        """Have something committed or rolled back with the run, and return it."""
        return self._run.join(transaction, self.step)

    def on_exit(self, callback: Callable[[], object]) -> None:
        """Have a function called when the run ends, however it ends."""
        self._run.exits.callback(callback)

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """Give the one thing that all stages know by `key`, such as a connection."""
        return self._run.shared(key, make)

    def sleep(self, seconds: float) -> None:
        """Wait, unless the run is cancelled meanwhile."""
        self._run.sleep(seconds)

    def check_cancelled(self) -> None:
        """End the stage's work here, if the run has been cancelled."""
        self._run.check_cancelled()

    # The rest of the run.

    @property
    def commits_once(self) -> bool:
        """Whether some stage allows no commit before the end."""
        return self._run.commits_once

    def files_in_use(self) -> dict[str, str]:
        """Return what reads or writes each of the run's files, by its real path."""
        return self.shared("files", self._find_files_in_use)

    def _find_files_in_use(self) -> dict[str, str]:
        users = {self.options.rejects: "rejects=", self.options.state: "state="}
        for step, needs in self._run.needs:
            for path in [*needs.reads, needs.writes]:
                users[path] = label(step.stage)
        return {os.path.realpath(path): user for path, user in users.items() if path}

    def replaced_files(self) -> list[str]:
        """Return the files that hold something, and that a sink of this run replaces."""
        declared = [needs for _, needs in self._run.needs]
        return [one.writes for one in declared if one.writes and one.replaces and one.exists]

    def steps_within(self) -> Sequence[Step]:
        """Give the steps that `plan` has added so far. Ask before the stage returns."""
        return self._run.steps[self.step.id + 1 :]

    def report(self) -> Report[Any]:
        """Give the counts so far."""
        return self._run.totals.report([])

    # Spellings.

    @property
    def converts(self) -> bool:
        """Whether the run has a conversion, which needs a sample of each column."""
        return self._run.converts

    def spelling_of(self, field: Any, schema: Schema) -> Spelling:
        """Return how a field's numerals are spelled, as a conversion would find it."""
        column = schema[field].column
        sample = schema.sample
        if sample and column is RESPELLED:
            return PLAIN
        if sample and column is not UNKNOWN:
            asked = column, Question("number", read_numeral, (None, False, ()))
            [spelling] = sample.spellings([asked], lambda choice: None)
            if asked not in sample.absent:
                return spelling
        return self._run.binder.unknown_spelling

    def add_sample(self, sample: Sample) -> None:
        """Tell the conversions that know no column of a file that is read."""
        self._run.binder.unknown_spelling.samples.append(sample.without_rows())

    # Secrets.

    def environment(self, name: str) -> str:
        """Return the value of an environment variable, as `env(name)` in a setting would."""
        return self._run.binder.environment(name)

    def keep_secret(self, texts: Iterable[str]) -> None:
        """Hide texts that are in no setting, such as those of a config file."""
        self._run.binder.keep_secret(texts)

    def hide(self, text: str, *items: Any) -> str:
        """Take the secrets out of a message, with the secret fields of the items behind it."""
        return self._run.binder.hide(text, *items)

    # Telling the user.

    def notice(self, text: str) -> None:
        """Print a note on stderr, with no secret in it."""
        self._emit(note_of(self._run, text))

    def note_path(self, text: str) -> None:
        """Say for `stats=` how the input is read."""
        if len(self._run.paths) < _MOST_PATHS:
            self._run.paths.append(self.hide(text))

    def show_progress(self, share_read: Callable[[], float]) -> None:
        """Give a function that tells how much of the input is read, from 0 to 1."""
        self._run.share_read = share_read

    def error(self, cause: Exception) -> Exception:
        """Word an error as this stage's, for an operator to raise."""
        return self._run.error(Failure(self.step.id, cause))
