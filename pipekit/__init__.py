"""Compose pure functions into pipelines that are called, streamed, saved, traced and tested."""

from typing import TYPE_CHECKING

from pipekit.catalogue import lazy_exports
from pipekit.decorator import StageClass, stage
from pipekit.definition import env
from pipekit.errors import DataError, PipekitError, PipelineError, Refused, StageError
from pipekit.pipeline import Pipeline

if TYPE_CHECKING:
    from pipekit.params import param
    from pipekit.protocols import Checkpoint, Layout, Part, Sink
    from pipekit.runtime.report import Report
    from pipekit.text.available import available
    from pipekit.text.expr import expr
    from pipekit.trace import TraceStep
else:
    _, __getattr__, __dir__ = lazy_exports(__name__)

__version__ = "0.3.0.dev0"
__all__ = [
    "Checkpoint", "DataError", "Layout", "Part", "PipekitError", "Pipeline", "PipelineError",
    "Refused", "Report", "Sink", "StageClass", "StageError", "TraceStep", "available", "env",
    "expr", "param", "stage",
]  # fmt: skip
