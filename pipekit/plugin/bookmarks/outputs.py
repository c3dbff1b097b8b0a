"""Telling whether tables and files still hold the records that a bookmark has passed."""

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
                yield Output.of_file(needs.writes)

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

    def dropped(self) -> Output | None:
        """Return an output that this run itself has removed."""
        return next((output for _, output in self._declared() if output.dropped_by), None)

    def holding_records(self) -> list[str]:
        """Return the names of the outputs in which this run adds to older records."""
        names = [output.name for _, output in self._declared() if output.held_records]
        return list(dict.fromkeys(names))

    def unseen(self) -> list[Stage]:
        """Return the sinks that tell of no output, so that what they hold is not known."""
        seen = {key for key, _ in self._declared()}
        return [sink for key, sink in self.sinks if key not in seen]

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
