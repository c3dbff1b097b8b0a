"""Check a pipeline, and save it to a file that `pipekit run -f FILE` runs.

example:
  pipekit save clean.pipe strip lowercase 'truncate(20)'
"""

import os
from argparse import ArgumentParser, Namespace

from pipekit.cli.arguments import add_pipeline, pipeline_from
from pipekit.core.catalogue import BUILT_IN_NAMES
from pipekit.core.errors import PipelineError

_START_OF_SAVED_FILE = b"# pipekit"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE", help="where to save it, such as clean.pipe")
    add_pipeline(parser)


def execute(arguments: Namespace) -> int:
    _check_path(arguments.path)
    pipeline_from(arguments).save(arguments.path)
    return 0


def _check_path(path: str) -> None:
    """Refuse a stage in the place of the file name, and a file that holds something else."""
    if path in BUILT_IN_NAMES or "|" in path or path.endswith(")"):
        raise PipelineError(
            f"{path} is a stage\nname the file first, as in: pipekit save my.pipe ..."
        )
    if path.endswith(".pipe") or not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        start = file.read(len(_START_OF_SAVED_FILE))
    if start != _START_OF_SAVED_FILE:
        raise PipelineError(f"{path} exists, and is not a saved pipeline\nchoose another name")
