"""Search for inputs that break a pipeline. No sink is opened.

A source's first records are varied as real data varies. Without one, it varies the values
given, or else tries what the first stage's annotation says, or text.

examples:
  pipekit check --use my_steps.py tidy shorten
  pipekit check 'read_csv("orders.csv") | convert(qty=int, total=float) | derive(each=total / qty)'
"""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from pipekit.cli.arguments import add_params, add_pipeline, pipeline_with_params
from pipekit.core.errors import DataError, PipelineError, suggestion, to_stderr
from pipekit.core.text.names import EXCEPTIONS
from pipekit.values.json_text import decode_json


def add_arguments(parser: ArgumentParser) -> None:
    add_pipeline(parser)
    add_params(parser)
    add = parser.add_argument
    add(
        "--value",
        action="append",
        default=[],
        metavar="TEXT",
        help="a text or JSON record to vary; may be repeated",
    )
    add(
        "--allow", action="append", default=[], metavar="ERROR", help="an expected exception's name"
    )
    add(
        "--examples",
        type=int,
        default=200,
        metavar="N",
        help="how many inputs to make up; 0 tries only those given",
    )
    add("--seed", type=int, default=0, help="another seed tries other inputs")


def execute(arguments: Namespace) -> int:
    pipeline = pipeline_with_params(arguments)
    allow = [_exception_named(name) for name in arguments.allow]
    inputs = None
    if arguments.value:
        inputs = [_record_or_text(text) for text in arguments.value]

    from pipekit.testing import check  # it needs an extra, and --help does not

    try:
        check(pipeline, inputs, allow=allow, examples=arguments.examples, seed=arguments.seed)
    except AssertionError as finding:
        print(str(finding).replace("pass seed=", "pass --seed "))
        return 1
    to_stderr("no input was found that breaks it")
    return 0


def _exception_named(name: str) -> Any:
    if name not in EXCEPTIONS:
        raise PipelineError(f"there is no exception {name}{suggestion(name, EXCEPTIONS)}")
    return EXCEPTIONS[name]


def _record_or_text(text: str) -> Any:
    if text.startswith("{"):
        with suppress(DataError):
            return decode_json(text)
    return text
