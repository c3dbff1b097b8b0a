"""Noticing that a table or a file has gone, with the records that a bookmark has passed."""

import os
from collections.abc import Iterator, Mapping, Sequence

from pipekit.core.stage import Stage
from pipekit.plugin.bookmarks.identity import Endpoints, as_text
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Output
from pipekit.values.digest import digest


class Outputs:
    """The outputs that a bookmark's runs have made, as hashes of their names under each sink's."""

    def __init__(
        self, context: Context, sinks: Sequence[Stage], stored: Mapping[str, Sequence[str]]
    ) -> None:
        self.context = context
        self.sinks = [
            (digest(as_text(Endpoints([sink], context.environment).places)), sink) for sink in sinks
        ]
        self.earlier = {key: set(stored.get(key, ())) for key, _ in self.sinks}
        self.known = {key: set(names) for key, names in self.earlier.items()}
        self.files = {key: list(self._files_of(sink)) for key, sink in self.sinks}

    def _files_of(self, sink: Stage) -> Iterator[Output]:
        for needs in self.context.plan.needs_of(sink):
            if needs.writes:
                yield Output(os.path.normpath(needs.writes), os.path.exists(needs.writes))

    def _declared(self) -> Iterator[tuple[str, Output]]:
        """Yield each output so far, with the hash of its sink."""
        for key, sink in self.sinks:
            for output in self.files[key]:
                yield key, output
            for needs in self.context.plan.needs_of(sink):
                if needs.output:
                    yield key, needs.output

    def gone(self) -> str | None:
        """Return the name of an output that an earlier run made, and this one did not find."""
        for key, output in self._declared():
            if not output.existed and digest(output.name) in self.earlier[key]:
                return output.name
        return None

    def stored(self) -> dict[str, list[str]]:
        """Return the outputs as of the commit that is under way."""
        for key, output in self._declared():
            name = digest(output.name)
            if output.existed and name in self.earlier[key]:
                continue  # it saves a query at each commit
            if output.will_exist():
                self.known[key].add(name)
            else:
                self.known[key].discard(name)
        return {key: sorted(names) for key, names in self.known.items() if names}
