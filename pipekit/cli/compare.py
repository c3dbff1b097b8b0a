"""Run two saved pipelines on real inputs, and show where their results differ.

No sink is opened, and no state is saved. Each pipeline reads its own source. If they have none,
the inputs are the lines of stdin. It exits with 1 on a difference.

examples:
  pipekit compare old.pipe new.pipe
  pipekit compare old.pipe new.pipe < names.txt
  pipekit compare old.pipe new.pipe --source 'read_csv("sample.csv")' --rtol 1e-9
"""

from argparse import ArgumentParser, Namespace
from typing import Any

from pipekit import io
from pipekit.cli.arguments import (
    add_params,
    add_use,
    has_source,
    load_pipeline,
    modules_from,
    prompt_for_stdin,
)
from pipekit.core.errors import PipelineError
from pipekit.core.pipeline import Pipeline
from pipekit.core.text.names import Scope
from pipekit.testing.differences import compare


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="OLD", help="a saved pipeline")
    add("second", metavar="NEW", help="the one to compare with it")
    add_use(parser)
    add_params(parser)
    inputs = parser.add_mutually_exclusive_group()
    inputs.add_argument(
        "--source", metavar="STAGE", help="a source for both, in place of their own"
    )
    inputs.add_argument(
        "--value", action="append", metavar="TEXT", help="an input; may be repeated"
    )
    add("--now", metavar="TIME", help="the time that now() and today() give")
    add("--rtol", type=float, default=0, help="the share by which two numbers may differ")
    add("--shown", type=int, default=5, metavar="N", help="how many differences to show")


def _without_source(pipeline: Pipeline[Any, Any]) -> Pipeline[Any, Any]:
    return pipeline[1:] if has_source(pipeline) else pipeline


def execute(arguments: Namespace) -> int:
    scope: Scope = {"use": modules_from(arguments), "trusted": True}
    first = load_pipeline(arguments.first, scope)
    second = load_pipeline(arguments.second, scope)
    items = arguments.value
    if arguments.source:
        source = Pipeline.parse(arguments.source, **scope)
        first = source | _without_source(first)
        second = source | _without_source(second)
    elif not (items or has_source(first) or has_source(second)):
        prompt_for_stdin()
        items = Pipeline([io.read_lines]).stream()
    comparison = compare(
        first,
        second,
        items,
        rtol=arguments.rtol,
        shown=arguments.shown,
        params=dict(arguments.set),
        now=arguments.now,
    )
    if not comparison.compared:
        raise PipelineError("there was nothing to compare\ngive an input that has items")
    print(comparison)
    return 1 if comparison.differing else 0
