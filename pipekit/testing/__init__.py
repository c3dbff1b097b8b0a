"""Property tests for pipelines, on Hypothesis, and contract tests for sources and sinks.

Its names load when first used, so that `pipekit.compare` can share its parts without Hypothesis.
"""

from typing import TYPE_CHECKING, Any

from pipekit.core.catalogue import lazy_exports
from pipekit.core.extras import optional

_MODULES = {
    "testing.contracts": "check_file_source check_sink check_source",
    "testing.laws": "check ensures equivalent idempotent parallel_safe preserves round_trips",
    "testing.search": "Finding",
    "testing.strategies": "messy_text records_like",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if TYPE_CHECKING:
    from pipekit.testing.contracts import check_file_source, check_sink, check_source
    from pipekit.testing.laws import (
        check,
        ensures,
        equivalent,
        idempotent,
        parallel_safe,
        preserves,
        round_trips,
    )
    from pipekit.testing.search import Finding
    from pipekit.testing.strategies import messy_text, records_like
else:
    _, _load, __dir__ = lazy_exports(__name__, _HOMES)

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            optional("hypothesis", "testing")
        return _load(name)


__all__ = [
    "Finding", "check", "check_file_source", "check_sink", "check_source", "ensures", "equivalent",
    "idempotent", "messy_text", "parallel_safe", "preserves", "records_like", "round_trips",
]  # fmt: skip
