"""Run a pipeline.

With no source it reads lines from stdin. With no sink it prints text as lines, and anything else
as JSON Lines.

examples:
  pipekit run --value 'Hello World' -v remove_spaces lowercase
  pipekit run 'read_csv("in.csv") | convert(qty=int) | write_jsonl("out.jsonl")' --rejects bad.jsonl
"""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from pipekit import io
from pipekit.cli.arguments import add_params, add_pipeline, pipeline_from
from pipekit.core.errors import PipelineError, StageError, to_stderr
from pipekit.core.stage import Stage
from pipekit.plugin.stdout import StdoutClosed
from pipekit.runtime.execute import execute as execute_run
from pipekit.runtime.execute import reporting_failure
from pipekit.runtime.garbage import collect_less_often
from pipekit.runtime.options import Options, RunOptions
from pipekit.runtime.report import Report
from pipekit.runtime.run import Run


def count_or_share(text: str) -> int | float:
    if text.endswith("%"):
        return float(text[:-1]) / 100
    return float(text) if "." in text else int(text)


def add_arguments(parser: ArgumentParser) -> None:
    add_pipeline(parser)
    add_params(parser)
    add = parser.add_argument
    add("--now", metavar="TIME", help="the time that now() and today() give")
    add("--value", metavar="TEXT", help="the one item to run on, in place of stdin")
    add("-v", "--verbose", action="store_true", help="trace each line, or the first five records")
    add("--follow", type=int, metavar="N", help="trace record N alone; a dry run runs only it")
    add("--stats", action="store_true", help="print each stage's counts and share of the time")
    add("--dry-run", action="store_true", help="trace a sample, and write nothing")
    add("--sample", type=int, metavar="N", help="the size of a dry run (default 100)")
    add("--report", metavar="FILE", help="write the report as JSON, also when the run fails")
    add("--rejects", metavar="FILE", help="set failing records aside in this file, and go on")
    add(
        "--max-rejects", type=count_or_share, metavar="N", help="fail past N, or 5%% (default 50%%)"
    )
    add("--state", metavar="FILE_OR_URL", help="where incremental sources keep their bookmarks")
    add("--commit-every", type=float, metavar="SECONDS", help="commit as an endless source goes")


def _run_of(arguments: Namespace) -> Run:
    stages = pipeline_from(arguments).stages
    names = RunOptions.__annotations__.keys() & vars(arguments).keys()
    given = {name: getattr(arguments, name) for name in names} | {"params": dict(arguments.set)}
    options = Options.checked(given, verbose=arguments.verbose)
    has_value = arguments.value is not None
    has_source = bool(stages) and stages[0].kind == "source"
    if has_value and has_source:
        raise PipelineError("--value is for a pipeline with no source\nleave out one of the two")
    if not has_value and not has_source:
        if sys.stdin.isatty():
            to_stderr("input is expected: type lines and end with Ctrl-D, or use a pipe or --value")
        stages = io.read_lines.stages + stages
        options = replace(options, first_number=0)
    if not (stages and stages[-1].kind == "sink"):
        stages += io.write_lines.stages
    prints = sys.stdout.isatty() and _prints_lines(stages[-1])
    return Run(stages, replace(options, progress=not prints and options.first_number == 1))


def execute(arguments: Namespace) -> int:
    with reporting_failure(vars(arguments)):
        run = _run_of(arguments)
    options = run.options
    items = None if arguments.value is None else [arguments.value]
    collect_less_often(has_unknown_code=any(stage.mutates for stage in run.stages))
    sys.setswitchinterval(0.0005)  # Arrow's threads need the GIL between any two calls
    try:
        report = execute_run(run, items)
    except StageError as error:
        sinks = [step for step in run.steps if step.stage.kind == "sink" and step.number]
        if isinstance(error.cause, StdoutClosed) and len(sinks) == 1 and not options.state:
            return 0  # its reader has seen enough, as `head` does, and nothing else was written
        raise
    _sum_up(report, options)
    return 3 if report.rejected else 0


def _prints_lines(sink: Stage) -> bool:
    return "write_lines" in io.__all__ and (sink,) == io.write_lines.stages


def _sum_up(report: Report[Any], options: Options) -> None:
    if options.stats:
        to_stderr(str(report))
    if options.dry_run:
        unit = "record" if report.read == 1 else "records"
        to_stderr(f"dry run on {report.read:,} {unit}: nothing was written")
    if report.guarded:
        cells = f"{report.guarded:,} cells that a spreadsheet would run"
        to_stderr(f'note: an apostrophe guards {cells}; formulas="keep" turns that off')
    if report.rejected and not options.dry_run:
        to_stderr(f"{report.summary()}; the rejects are in {options.rejects}")
