"""The arguments that several commands share, and the pipeline that they describe."""

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from itertools import takewhile
from typing import Any

from pipekit.core.errors import PipelineError, to_stderr
from pipekit.core.pipeline import Pipeline
from pipekit.core.text.files import is_config
from pipekit.core.text.modules import load_module
from pipekit.core.text.names import Scope
from pipekit.core.text.neighbours import joined


def add_pipeline(parser: ArgumentParser) -> None:
    """Add the stages, `--file` and `--use`."""
    parser.add_argument(
        "stages", nargs="*", metavar="STAGE", help="a stage, or several joined by |"
    )
    parser.add_argument(
        "-f",
        "--file",
        help="a saved pipeline, or a config in JSON, TOML or YAML; "
        "it may follow a source, and else comes first",
    )
    add_use(parser)


def add_use(parser: ArgumentParser) -> None:
    """Add `--use`."""
    parser.add_argument(
        "-u",
        "--use",
        action="append",
        default=[],
        metavar="MODULE_OR_FILE",
        help="take stage names from a module or a .py file; may be repeated",
    )
    parser.set_defaults(script_modules=[], builtins=True)  # `run_main` sets these two


def add_params(parser: ArgumentParser) -> None:
    """Add `--set`."""
    parser.add_argument(
        "--set",
        type=_name_and_value,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="give a param its value; may be repeated",
    )


def _name_and_value(text: str) -> tuple[str, str]:
    name, equals_sign, value = text.partition("=")
    if not equals_sign:
        raise ArgumentTypeError(f"write it as {name}=VALUE")
    return name, value


def modules_from(arguments: Namespace) -> list[Any]:
    """Load the modules whose functions may be named as stages."""
    return [*arguments.script_modules, *map(load_module, arguments.use)]


def pipeline_from(arguments: Namespace) -> Pipeline[Any, Any]:
    """Build the pipeline of the stages in the arguments, joined with those of `--file`."""
    if not arguments.stages and not arguments.file:
        raise PipelineError("no stages were given\nname some, or a saved pipeline with -f FILE")
    scope: Scope = {"use": modules_from(arguments), "trusted": True, "builtins": arguments.builtins}
    for text in arguments.stages:
        if text.endswith(".pipe") or (is_config(text) and os.path.isfile(text)):
            raise PipelineError(f"{text} looks like a saved pipeline\nwrite -f {text}")

    saved: Pipeline[Any, Any] = Pipeline()
    if arguments.file:
        saved = load_pipeline(arguments.file, scope)
    named = Pipeline.from_names(arguments.stages, **scope)
    if not (saved and has_source(named)):
        return Pipeline(joined([saved.stages, named.stages]))
    # The saved stages go where -f stands, but never before the source.
    place = max(_count_stages_before_file(arguments, scope), 1)
    return Pipeline(joined([named.stages[:place], saved.stages, named.stages[place:]]))


def _count_stages_before_file(arguments: Namespace, scope: Scope) -> int:
    # argparse keeps no order between options and other arguments, and takes --fi for --file.
    words = takewhile(lambda word: not word.startswith(("-f", "--fi")), arguments.argv)
    texts = [word for word in words if word in arguments.stages]
    return len(Pipeline.from_names(texts, **scope))


def pipeline_with_params(arguments: Namespace) -> Pipeline[Any, Any]:
    """Build the pipeline, with its parameters written out if `--set` gives any."""
    from pipekit.core.params import with_params  # `pipekit run` starts without it

    pipeline = pipeline_from(arguments)
    if not arguments.set:
        return pipeline
    return Pipeline(with_params(pipeline.stages, dict(arguments.set)))


def load_pipeline(path: str, scope: Scope) -> Pipeline[Any, Any]:
    """Load a saved pipeline. A file that cannot be read counts as bad usage."""
    try:
        return Pipeline.load(path, **scope)
    except OSError as error:
        raise PipelineError(f"{path}: {error.strerror}") from None


def has_source(pipeline: Pipeline[Any, Any]) -> bool:
    """Tell whether a pipeline starts with a source."""
    return bool(pipeline) and pipeline.stages[0].kind == "source"


def prompt_for_stdin() -> None:
    """Tell a user at a terminal that the command waits for input, and has not hung."""
    if sys.stdin.isatty():
        to_stderr("input is expected: type lines and end with Ctrl-D, or use a pipe or --value")
