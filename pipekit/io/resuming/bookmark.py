"""Whose bookmark is whose."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pipekit.engine.run import Step
from pipekit.engine.state import damaged
from pipekit.io.digest import digest
from pipekit.language.write import label
from pipekit.model.errors import PipelineError
from pipekit.model.parts import Checkpoint
from pipekit.model.stage import Env, Stage, rebuild, variables_of, walk


class Bookmark:
    """Unless it has a name, it belongs to its sources and the run's sinks.

    Other stages can change freely. Filters cannot, as those decide what the bookmark covers.
    """

    def __init__(
        self, step: Step, sources: Iterable[Stage], name: str | None, about: str = ""
    ) -> None:
        self.run, self.is_named = step.run, name is not None
        stages = list(walk(self.run.stages))
        sinks = [one for one in stages if one.kind == "sink" and not one.definition.pipelines]
        self.filters = self._fingerprint([one for one in stages if one.kind == "filter"])
        self.key = name or f"bookmark-{digest(about + self._fingerprint([*sources, *sinks]))}"
        used: Counter[str] = self.run.shared(Bookmark, Counter)
        used[self.key] += 1
        if used[self.key] > 1:
            self.key += f"-{used[self.key]}"

    def _fingerprint(self, stages: list[Stage]) -> str:
        """Labels hide secrets, so a new password keeps the bookmark."""

        def resolve(value: Any) -> Any:
            return self.run.environment(value.name) if isinstance(value, Env) else value

        resolved = (
            replace(s, args=rebuild(s.args, resolve), kwargs=rebuild(s.kwargs, resolve))
            for s in stages
        )
        labels = [label(one, 10**6) for one in resolved]
        variables = [name for one in stages for name in variables_of(one)]
        return digest(re.sub(r" at 0x\w+", "", "|".join(labels + variables)))

    def load(self) -> Any:
        stored = self.run.state.get(self.key) if self.run.state else None
        if stored is None:
            return None
        if not isinstance(stored, dict) or stored.keys() != {"filters", "place"}:
            raise damaged(f"the bookmark {self.key}")
        if stored["filters"] != self.filters and not self.is_named:
            raise PipelineError(
                "the bookmark was made by a pipeline with this source and sink, but other filters\n"
                f'to go on from it, add name="{self.key}"; to start afresh, give any other name='
            )
        return stored["place"]

    def at(self, place: Any) -> Checkpoint:
        return Checkpoint(self.key, {"filters": self.filters, "place": place})
