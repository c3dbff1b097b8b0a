"""The arguments by which commands are given a pipeline."""

from argparse import ArgumentParser, Namespace
from typing import Any

from pipekit.errors import PipelineError
from pipekit.pipeline import Pipeline
from pipekit.text.modules import load_module
from pipekit.text.names import Scope


def add_use(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-u", "--use", action="append", default=[], metavar="MODULE_OR_FILE",
        help="take stage names from a module or a .py file; may be repeated",
    )  # fmt: skip
    parser.set_defaults(own=[], builtins=True)


def add_pipeline(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help="a stage, or several joined by |")
    add("-f", "--file", help="a saved pipeline; any STAGE is added after it")
    add_use(parser)


def modules(arguments: Namespace) -> list[Any]:
    return [*arguments.own, *map(load_module, arguments.use)]


def pipeline_from(arguments: Namespace) -> Pipeline[Any, Any]:
    if not arguments.stages and not arguments.file:
        raise PipelineError("no stages were given\nname some, or a saved pipeline with -f FILE")
    scope: Scope = {"use": modules(arguments), "trusted": True, "builtins": arguments.builtins}
    for text in arguments.stages:
        if text.endswith(".pipe"):
            raise PipelineError(f"{text} looks like a saved pipeline\nwrite -f {text}")
    try:
        saved = Pipeline.load(arguments.file, **scope) if arguments.file else Pipeline()
    except OSError as error:
        raise PipelineError(f"{arguments.file}: {error.strerror}") from None
    return saved | Pipeline.from_names(arguments.stages, **scope)
