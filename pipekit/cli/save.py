"""Check a pipeline, and save it to a file that `pipekit run -f FILE` runs.

example:
  pipekit save clean.pipe strip lowercase 'truncate(20)'
"""

import os
from argparse import ArgumentParser, Namespace

from pipekit.cli.arguments import add_pipeline, pipeline_from
from pipekit.core.catalogue import BUILT_IN_NAMES
from pipekit.core.errors import PipelineError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE", help="where to save it, such as clean.pipe")
    add_pipeline(parser)


def execute(arguments: Namespace) -> None:
    path = arguments.path
    if path in BUILT_IN_NAMES or "|" in path or path.endswith(")"):
        raise PipelineError(
            f"{path} is a stage\nname the file first, as in: pipekit save my.pipe ..."
        )
    if not path.endswith(".pipe") and os.path.isfile(path):
        with open(path, "rb") as file:
            start = file.read(9)
        if start != b"# pipekit":
            raise PipelineError(f"{path} exists, and is not a saved pipeline\nchoose another name")
    pipeline_from(arguments).save(path)
