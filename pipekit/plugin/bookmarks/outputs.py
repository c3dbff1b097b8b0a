"""Telling whether tables and files still hold the records that a bookmark has passed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pipekit.core.stage import Stage
from pipekit.plugin.bookmarks.identity import Endpoints, as_text
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Output
from pipekit.values.digest import digest


class _KeyedSink(NamedTuple):
    key: str
    """A hash of where the sink leads, under which its outputs are stored."""
    stage: Stage


class Outputs:
    """The tables and files that a bookmark's runs have written to.

    They are stored as a dict, from the key of each sink to the hashes of its outputs' names.
    """

    def __init__(
        self, context: Context, sinks: Sequence[Stage], stored: Mapping[str, Sequence[str]]
    ) -> None:
        self._context = context
        self._sinks = [_KeyedSink(_key_of(sink, context), sink) for sink in sinks]
        self._earlier = {sink.key: set(stored.get(sink.key, ())) for sink in self._sinks}
        self._current = {key: set(names) for key, names in self._earlier.items()}
        # The files are looked at now, before the run writes to them.
        self._files = {sink.key: self._files_of(sink.stage) for sink in self._sinks}

    def _files_of(self, sink: Stage) -> list[Output]:
        declared = self._context.plan.needs_of(sink)
        return [Output.of_file(needs.writes) for needs in declared if needs.writes]

    def _declared(self) -> Iterator[tuple[str, Output]]:
        """Yield each output that has been declared so far, after the key of its sink."""
        for key, sink in self._sinks:
            for output in self._files[key]:
                yield key, output
            for needs in self._context.plan.needs_of(sink):
                if needs.output:
                    yield key, needs.output

    def gone(self) -> str | None:
        """Return the name of an output that an earlier run made, and this one did not find."""
        for key, output in self._declared():
            if not output.existed and digest(output.name) in self._earlier[key]:
                return output.name
        return None

    def dropped(self) -> Output | None:
        """Return an output that this run itself has removed."""
        for _, output in self._declared():
            if output.dropped_by:
                return output
        return None

    def holding_records(self) -> list[str]:
        """Return the names of the outputs in which this run adds to older records."""
        names = [output.name for _, output in self._declared() if output.held_records]
        return list(dict.fromkeys(names))

    def sinks_without_output(self) -> list[Stage]:
        """Return the sinks that declare no output, so that what they hold is not known."""
        with_output = {key for key, _ in self._declared()}
        return [sink.stage for sink in self._sinks if sink.key not in with_output]

    def stored(self) -> dict[str, list[str]]:
        """Return the outputs as of the commit that is under way."""
        for key, output in self._declared():
            name = digest(output.name)
            if output.is_removed:
                self._current[key].discard(name)
            elif output.existed and name in self._earlier[key]:
                continue  # it saves a query at each commit
            elif output.will_exist():
                self._current[key].add(name)
            else:
                self._current[key].discard(name)
        return {key: sorted(names) for key, names in self._current.items() if names}


def _key_of(sink: Stage, context: Context) -> str:
    return digest(as_text(Endpoints([sink], context.environment).places))
