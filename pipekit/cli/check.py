"""Search for inputs that break a pipeline. No sink is opened.

A source's first records are varied as real data varies. Without one, it varies the values
given, or else tries what the first stage's annotation says, or text.

examples:
  pipekit check --use my_steps.py tidy shorten
  pipekit check 'read_csv("orders.csv") | convert(qty=int, total=float) | derive(each=total / qty)'
"""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial
from typing import Any

from pipekit.cli.arguments import add_params, add_pipeline, with_given_params
from pipekit.core.errors import DataError, PipelineError, suggestion, to_stderr
from pipekit.core.text.names import EXCEPTIONS
from pipekit.values.json_text import decode


def add_arguments(parser: ArgumentParser) -> None:
    add_pipeline(parser)
    add_params(parser)
    add = parser.add_argument
    repeatable = partial(add, action="append", default=[])
    repeatable("--value", metavar="TEXT", help="a text or JSON record to vary; may be repeated")
    repeatable("--allow", metavar="ERROR", help="an expected exception's name")
    add(
        "--examples",
        type=int,
        default=200,
        metavar="N",
        help="how many inputs to make up; 0 tries only those given",
    )
    add("--seed", type=int, default=0, help="another seed tries other inputs")


def _example(text: str) -> Any:
    with suppress(DataError):
        return decode(text) if text.startswith("{") else text
    return text


def execute(arguments: Namespace) -> int:
    pipeline = with_given_params(arguments)
    if unknown := [name for name in arguments.allow if name not in EXCEPTIONS]:
        raise PipelineError(
            f"there is no exception {unknown[0]}{suggestion(unknown[0], EXCEPTIONS)}"
        )
    allow = [EXCEPTIONS[name] for name in arguments.allow]
    inputs = list(map(_example, arguments.value)) or None
    from pipekit.testing import check  # it needs an extra, and --help does not

    try:
        check(pipeline, inputs, allow=allow, examples=arguments.examples, seed=arguments.seed)
    except AssertionError as finding:
        print(str(finding).replace("pass seed=", "pass --seed "))
        return 1
    to_stderr("no input was found that breaks it")
    return 0
