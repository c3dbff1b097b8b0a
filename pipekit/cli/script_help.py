"""The `--help` of a script that calls `run_main`: its stages, and the options that they can use."""

import textwrap
from argparse import SUPPRESS, Action, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Collection, Iterator
from typing import Any

from pipekit.core.definition import Definition, definition_of, is_pipeline
from pipekit.core.expression import Expression
from pipekit.core.params import params_in
from pipekit.core.stage import Stage, contents, walk
from pipekit.core.text.available import info_of
from pipekit.core.text.names import Names, Use

_BUILT_INS = """`pipekit stages` lists the built-in stages, which work here too.
`pipekit run --help` has the options that go with them."""


class ScriptParser(ArgumentParser):
    """Accepts every option of `pipekit run`, but shows only those that bear on its stages."""

    def __init__(self, use: Use, builtins: bool, description: str | None) -> None:
        self.use = use
        self.summary = description or "Run stages on each line of stdin, or on --value."
        self.options: list[Action] = []
        super().__init__(
            usage="%(prog)s [options] STAGE [STAGE ...]",
            epilog=_BUILT_INS if builtins else None,
            formatter_class=RawDescriptionHelpFormatter,
        )

    def add_argument(self, *args: Any, **kwargs: Any) -> Action:
        """Add an option, and keep it so that `format_help` can hide it."""
        action = super().add_argument(*args, **kwargs)
        self.options.append(action)
        return action

    def format_help(self) -> str:
        from pipekit.cli.stages import listing_with_settings  # only --help needs it

        own = Names(self.use).listed()
        unusable = set(_unusable_options(own.values()))
        for option in self.options:
            if option.dest in unusable:
                option.help = SUPPRESS
        summary = textwrap.fill(self.summary, 78)
        lines = [summary, "", "stages:", *listing_with_settings(own)]
        self.description = "\n".join(lines)
        return super().format_help()


def _unusable_options(own: Collection[Any]) -> Iterator[str]:
    """Yield the names of the options that do nothing for these functions and pipelines."""
    functions = []
    stages: list[Stage] = []
    for value in own:
        if is_pipeline(value):
            stages.extend(value.stages)
        else:
            functions.append(value)
    definitions = [definition_of(function) for function in functions]
    takes_expressions = any(definition.traits.expressions for definition in definitions)
    definitions += [stage.definition for stage in walk(stages)]

    yield "use"
    if not any(map(_may_resume, definitions)):
        yield "state"
    if not any(definition.kind in ("source", "sink") for definition in definitions):
        yield "commit_every"
    if not (takes_expressions or any(map(_has_expression, stages))):
        yield "now"
    has_params = bool(list(params_in(stages)))
    if not (has_params or any(info_of(function).settings for function in functions)):
        yield "set"


def _may_resume(definition: Definition) -> bool:
    return definition.kind == "source" and definition.traits.resumes is not False


def _has_expression(stage: Stage) -> bool:
    return any(isinstance(value, Expression) for value in contents(stage))
