"""Compose pure functions into pipelines that are called, streamed, saved, traced and tested."""

from pipekit.decorator import StageClass, stage
from pipekit.engine.report import Report
from pipekit.language.parse import expr
from pipekit.model.errors import DataError, PipekitError, PipelineError, Refused, StageError
from pipekit.model.parts import Checkpoint, Layout, Part, Sink
from pipekit.pipeline import Pipeline, env

__version__ = "0.1.0"
__all__ = [
    "Checkpoint", "DataError", "Layout", "Part", "PipekitError", "Pipeline", "PipelineError",
    "Refused", "Report", "Sink", "StageClass", "StageError", "env", "expr", "stage",
]  # fmt: skip
