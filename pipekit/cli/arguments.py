"""The arguments by which commands are given a pipeline."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from itertools import takewhile
from typing import Any

from pipekit.core.errors import PipelineError
from pipekit.core.pipeline import Pipeline
from pipekit.core.text.files import is_config
from pipekit.core.text.modules import load_module
from pipekit.core.text.names import Scope
from pipekit.core.text.neighbours import joined


def add_use(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-u", "--use", action="append", default=[], metavar="MODULE_OR_FILE",
        help="take stage names from a module or a .py file; may be repeated",
    )  # fmt: skip
    parser.set_defaults(own=[], builtins=True)


def add_pipeline(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help="a stage, or several joined by |")
    add(
        "-f",
        "--file",
        help="a saved pipeline, or a config in JSON, TOML or YAML; "
        "it may follow a source, and else comes first",
    )
    add_use(parser)


def modules(arguments: Namespace) -> list[Any]:
    return [*arguments.own, *map(load_module, arguments.use)]


def pipeline_from(arguments: Namespace) -> Pipeline[Any, Any]:
    if not arguments.stages and not arguments.file:
        raise PipelineError("no stages were given\nname some, or a saved pipeline with -f FILE")
    scope: Scope = {"use": modules(arguments), "trusted": True, "builtins": arguments.builtins}
    for text in arguments.stages:
        if text.endswith(".pipe") or (is_config(text) and os.path.isfile(text)):
            raise PipelineError(f"{text} looks like a saved pipeline\nwrite -f {text}")
    try:
        saved = Pipeline.load(arguments.file, **scope) if arguments.file else Pipeline()
    except OSError as error:
        raise PipelineError(f"{arguments.file}: {error.strerror}") from None
    others = Pipeline.from_names(arguments.stages, **scope)
    if not (saved and others and others.stages[0].kind == "source"):
        return Pipeline(joined([saved.stages, others.stages]))
    before = takewhile(lambda word: not word.startswith(("-f", "--fi")), arguments.words)
    count = (
        len(Pipeline.from_names([word for word in before if word in arguments.stages], **scope))
        or 1
    )
    return Pipeline(joined([others.stages[:count], saved.stages, others.stages[count:]]))


def _pair(text: str) -> tuple[str, str]:
    name, is_pair, value = text.partition("=")
    if not is_pair:
        raise ArgumentTypeError(f"write it as {name}=VALUE")
    return name, value


def add_params(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set", type=_pair, action="append", default=[], metavar="NAME=VALUE",
        help="give a param its value; may be repeated",
    )  # fmt: skip


def with_given_params(arguments: Namespace) -> Pipeline[Any, Any]:
    """Return the pipeline, with its parameters written out if `--set` gives any."""
    from pipekit.core.params import with_params

    pipeline = pipeline_from(arguments)
    return (
        Pipeline(with_params(pipeline.stages, dict(arguments.set))) if arguments.set else pipeline
    )
