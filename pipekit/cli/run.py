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
from pipekit.cli.arguments import (
    add_params,
    add_pipeline,
    has_source,
    pipeline_from,
    prompt_for_stdin,
)
from pipekit.core.errors import PipelineError, StageError, to_stderr
from pipekit.core.stage import Stage
from pipekit.plugin.stdout import StdoutClosed
from pipekit.runtime.console import collect_less_often
from pipekit.runtime.execute import execute as execute_run
from pipekit.runtime.execute import reporting_failure
from pipekit.runtime.options import Options, RunOptions
from pipekit.runtime.report import Report
from pipekit.runtime.run import Run


def count_or_share(text: str) -> int | float:
    """Read `--max-rejects`: a whole number is a count, and `5%` or `0.05` is a share."""
    if text.endswith("%"):
        return float(text.removesuffix("%")) / 100
    if "." in text:
        return float(text)
    return int(text)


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


def execute(arguments: Namespace) -> int:
    with reporting_failure(vars(arguments)):
        run = _run_from(arguments)
    items = None if arguments.value is None else [arguments.value]
    # The process is ours, so it can be tuned for the run.
    collect_less_often(has_unknown_code=any(stage.mutates for stage in run.stages))
    sys.setswitchinterval(0.0005)  # Arrow's threads need the GIL between any two calls
    try:
        report = execute_run(run, items)
    except StageError as error:
        if isinstance(error.cause, StdoutClosed) and _has_one_output(run):
            return 0  # its reader has seen enough, as `head` does, and nothing else was written
        raise
    _print_summary(report, run.options)
    return 3 if report.rejected else 0


def _run_from(arguments: Namespace) -> Run:
    """Make the run, with stdin in place of a missing source and stdout of a missing sink."""
    pipeline = pipeline_from(arguments)
    options = _options_from(arguments)
    stages = pipeline.stages
    has_value = arguments.value is not None
    if has_value and has_source(pipeline):
        raise PipelineError("--value is for a pipeline with no source\nleave out one of the two")

    reads_stdin = not has_value and not has_source(pipeline)
    if reads_stdin:
        prompt_for_stdin()
        stages = io.read_lines.stages + stages
        options = replace(options, first_number=0)  # the user's first stage stays stage 1
    if not stages or stages[-1].kind != "sink":
        stages += io.write_lines.stages

    prints_to_terminal = sys.stdout.isatty() and _prints_lines(stages[-1])
    shows_progress = not (reads_stdin or prints_to_terminal)
    return Run(stages, replace(options, progress=shows_progress))


def _options_from(arguments: Namespace) -> Options:
    keywords = RunOptions.__annotations__
    given = {name: value for name, value in vars(arguments).items() if name in keywords}
    given["params"] = dict(arguments.set)
    return Options.checked(given, verbose=arguments.verbose)


def _prints_lines(sink: Stage) -> bool:
    if "write_lines" not in io.__all__:  # a connector's folder may have been removed
        return False
    return (sink,) == io.write_lines.stages


def _has_one_output(run: Run) -> bool:
    """Tell whether a run has one numbered sink, and keeps no state."""
    sinks = [step for step in run.steps if step.stage.kind == "sink" and step.number]
    return len(sinks) == 1 and not run.options.state


def _print_summary(report: Report[Any], options: Options) -> None:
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
