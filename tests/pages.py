"""Running the examples of a page, in order, in the working folder.

It needs only the standard library, so that `python pages.py README.md` can try a bare install.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
BLOCK = re.compile(r"^```(\w+)(?: title=(\S+))?\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND_AND_OUTPUT = re.compile(r"^\$ ((?:.*\n> )*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def statuses_for(output):
    """Return the exit statuses that go with an output. `check` shows the input that it found."""
    if re.search("^error: |^  input: ", output, re.MULTILINE):
        return 1, 2
    if "the rejects are in" in output:
        return (3,)
    return (0,)


def run_commands(block, environment):
    for command, expected in COMMAND_AND_OUTPUT.findall(block):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-ec", command.replace("\n> ", "\n")],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=environment,
            timeout=120,
        )
        is_as_shown = doctest.OutputChecker().check_output(expected, done.stdout, FLAGS)
        assert is_as_shown, f"{command}\n{done.stdout}"
        assert done.returncode in statuses_for(expected), command


def run_examples(page, environment):
    """Write each block that has a title to that file, and run the others."""
    names = {"__name__": "docs"}
    for language, title, block in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(block)
        elif language == "console":
            run_commands(block, environment)
        elif language == "python":
            exec(block, names)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            results = doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False)
            assert results.failed == 0
            names = test.globs


if __name__ == "__main__":
    sys.path[0] = os.getcwd()
    programs = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    run_examples(Path(sys.argv[1]), os.environ | {"PATH": programs})
