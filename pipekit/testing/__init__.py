"""Property tests for pipelines, on Hypothesis, and contract tests for sources and sinks."""

from pipekit.core.extras import optional

optional("hypothesis", "testing")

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

__all__ = [
    "Finding", "check", "check_file_source", "check_sink", "check_source", "ensures", "equivalent",
    "idempotent", "messy_text", "parallel_safe", "preserves", "records_like", "round_trips",
]  # fmt: skip
