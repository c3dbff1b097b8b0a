"""Settings that stand for a value which comes later: variables, parameters and operands."""

from dataclasses import dataclass
from typing import Any

from pipekit.core.errors import PipelineError

ENV_STANDS_ALONE = "put all of the text in the variable; for a bearer token, use token=env(...)"


@dataclass(frozen=True)
class Env:
    """A reference to an environment variable, which is read when a run starts."""

    name: str

    def __repr__(self) -> str:
        return f'env("{self.name}")'

    def __format__(self, spec: str) -> str:
        raise PipelineError(f"{self!r} cannot be a part of a text\n{ENV_STANDS_ALONE}")


def env(name: str) -> Any:
    """Stand for an environment variable, which is read when a run starts and is never shown.

    >>> from pipekit.stages import replace
    >>> replace("@", env("HOME")).names
    ['replace("@", env("HOME"))']
    """
    return Env(name)


PARAM_MARK = "\0param "
"""The start of the mark that a parameter leaves in an f-string which Python has formatted."""


class Unfilled(Env):
    """The base of a parameter, and of an f-string with parameters, until a run fills it in."""


@dataclass(frozen=True)
class Operand:
    """Stands for a setting that an expression computes for each record, as in `tag(zone, trip)`.

    `index` is its place among the operands of the call, of which the first is the stage's item.
    """

    index: int

    def __repr__(self) -> str:
        return "..."
