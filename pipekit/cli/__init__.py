"""The `pipekit` command.

Each subcommand is a module of this package, which is imported only when it is used. The module's
docstring is its `--help`. Its `add_arguments(parser)` declares its options, and its
`execute(arguments)` does the work and returns the exit status.
"""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

import pipekit
from pipekit.core.text.names import Use
from pipekit.runtime.console import guarded

__all__ = ["main", "run_main"]

COMMANDS = {
    "run": "run a pipeline",
    "save": "check a pipeline, and save it to a file",
    "stages": "list the stages, or show one",
    "explain": "show the shape of a pipeline, or its generated code",
    "check": "search for inputs that break a pipeline",
    "compare": "run two pipelines on real inputs, and show where they differ",
    "job": "run named jobs: now, on a schedule, or from a queue",
}

_EXAMPLES = """
examples:
  echo 'Hello World!' | pipekit run -v remove_spaces lowercase
  pipekit run 'read_csv("in.csv") | convert(rating=int) | where(rating >= 95) | write_table'
  pipekit save clean.pipe strip lowercase && pipekit run -f clean.pipe < names.txt
  pipekit run --use my_steps.py 'read_jsonl("in.jsonl") | my_cleanup' --rejects bad.jsonl
  pipekit stages convert

`pipekit COMMAND --help` has the options of each command.

exit status: 0 done, 1 failed, 2 bad usage or pipeline, 3 done with rejects, 130 interrupted"""


def _main_parser() -> argparse.ArgumentParser:
    """Return the parser for `--help`, `--version` and an unknown command."""
    commands = "".join(f"  {name:9}{summary}\n" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="pipekit",
        description="Compose functions into pipelines, and run them on text and records.",
        epilog=f"commands:\n{commands}{_EXAMPLES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"pipekit {pipekit.__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that the arguments name, and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if not words:
        _main_parser().print_help(sys.stderr)
        return 2
    name = words[0]
    if name not in COMMANDS:
        name = _main_parser().parse_args([name]).command
    command = import_module(f"pipekit.cli.{name}")
    parser = argparse.ArgumentParser(
        prog=f"pipekit {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_arguments(parser)
    parser.set_defaults(argv=words)
    arguments = parser.parse_intermixed_args(words[1:])
    return guarded(lambda: command.execute(arguments))


def run_main(
    use: Use = None,
    argv: Sequence[str] | None = None,
    *,
    builtins: bool = True,
    description: str | None = None,
) -> int:
    """Run the stages that `argv` names, as `pipekit run` does, and return the exit status.

    Call it from a script to make a command of your own. `use` has your functions, which `--help`
    lists under the `description`. Without `builtins`, no other stages can be named.
    """
    from pipekit.cli import run
    from pipekit.cli.script_help import ScriptParser

    parser = ScriptParser(use, builtins, description)
    run.add_arguments(parser)
    parser.set_defaults(
        script_modules=_as_list(use),
        builtins=builtins,
        argv=sys.argv if argv is None else argv,
    )
    try:
        arguments = parser.parse_intermixed_args(argv)
    except SystemExit as end:  # after --help, or a wrong option
        return int(end.code or 0)
    return guarded(lambda: run.execute(arguments))


def _as_list(use: Use) -> list[object]:
    if use is None:
        return []
    if isinstance(use, list | tuple):
        return list(use)
    return [use]
