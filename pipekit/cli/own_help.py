"""The `--help` of a user's own command: their stages, and then the options that those can use."""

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


class OwnParser(ArgumentParser):
    """Takes every option of `pipekit run`, but shows only some."""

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
        action = super().add_argument(*args, **kwargs)
        self.options.append(action)
        return action

    def format_help(self) -> str:
        from pipekit.cli.stages import with_settings  # only --help needs it

        own = Names(self.use).listed()
        unusable = set(_unusable_options(own.values()))
        for option in self.options:
            if option.dest in unusable:
                option.help = SUPPRESS
        summary = textwrap.fill(self.summary, 78)
        self.description = "\n".join([summary, "", "stages:", *with_settings(own)])
        return super().format_help()


def _unusable_options(own: Collection[Any]) -> Iterator[str]:
    """Yield the names of the options that do nothing for these functions and pipelines."""
    functions = [value for value in own if not is_pipeline(value)]
    stages = [stage for value in own if is_pipeline(value) for stage in value.stages]
    definitions = [*map(definition_of, functions), *(one.definition for one in walk(stages))]
    yield "use"
    if not any(map(_may_resume, definitions)):
        yield "state"
    if not any(one.kind in ("source", "sink") for one in definitions):
        yield "commit_every"
    takes_expressions = any(definition_of(one).traits.expressions for one in functions)
    if not (takes_expressions or any(map(_has_expression, stages))):
        yield "now"
    if not (list(params_in(stages)) or any(info_of(one).settings for one in functions)):
        yield "set"


def _may_resume(definition: Definition) -> bool:
    return definition.kind == "source" and definition.traits.resumes is not False


def _has_expression(stage: Stage) -> bool:
    return any(isinstance(one, Expression) for one in contents(stage))
