"""Property tests for pipelines, on Hypothesis. A failure names the smallest input and the stage."""

from pipekit.core.extras import optional

optional("hypothesis", "testing")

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

__all__ = [
    "Finding", "check", "ensures", "equivalent", "idempotent", "messy_text", "parallel_safe",
    "preserves", "records_like", "round_trips",
]  # fmt: skip
