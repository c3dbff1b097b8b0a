"""Property tests for pipelines, on Hypothesis, and contract tests for sources and sinks.

Its names load when first used, as Hypothesis is slow to import and `pipekit.compare` needs none.
"""

from typing import TYPE_CHECKING

from pipekit.core.catalogue import lazy_exports

_HOMES = {
    "Finding": "testing.search",
    "check": "testing.laws",
    "check_file_source": "testing.contracts.sources",
    "check_sink": "testing.contracts.sinks",
    "check_source": "testing.contracts.sources",
    "ensures": "testing.laws",
    "equivalent": "testing.laws",
    "idempotent": "testing.laws",
    "messy_text": "testing.strategies",
    "parallel_safe": "testing.laws",
    "preserves": "testing.laws",
    "records_like": "testing.strategies",
    "round_trips": "testing.laws",
}
"""The module within pipekit that has each name."""

if TYPE_CHECKING:
    from pipekit.testing.contracts.sinks import check_sink
    from pipekit.testing.contracts.sources import check_file_source, check_source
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
    _, __getattr__, __dir__ = lazy_exports(__name__, _HOMES)

__all__ = [
    "Finding", "check", "check_file_source", "check_sink", "check_source", "ensures", "equivalent",
    "idempotent", "messy_text", "parallel_safe", "preserves", "records_like", "round_trips",
]  # fmt: skip
