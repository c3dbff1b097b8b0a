"""Compose pure functions into pipelines that are called, streamed, saved, traced and tested."""

from typing import TYPE_CHECKING

from pipekit.core.catalogue import lazy_exports
from pipekit.core.decorator import StageClass, pure, stage
from pipekit.core.errors import DataError, PipekitError, PipelineError, Refused, StageError
from pipekit.core.pipeline import Pipeline
from pipekit.core.references import env

if TYPE_CHECKING:
    from pipekit.core.params import param
    from pipekit.core.text.available import available
    from pipekit.core.text.reader import expr
    from pipekit.core.trace import TraceStep
    from pipekit.runtime.protocols import Layout, Part, Sink
    from pipekit.runtime.report import Report
    from pipekit.stages.calls import of_fields
    from pipekit.testing.differences import Comparison, compare
    from pipekit.transport.transaction import Checkpoint
else:
    _, __getattr__, __dir__ = lazy_exports(__name__)

__version__ = "0.3.0.dev0"
__all__ = [
    "Checkpoint", "Comparison", "DataError", "Layout", "Part", "PipekitError", "Pipeline",
    "PipelineError", "Refused", "Report", "Sink", "StageClass", "StageError", "TraceStep",
    "available", "compare", "env", "expr", "of_fields", "param", "pure", "stage",
]  # fmt: skip
