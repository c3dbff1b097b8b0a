"""Show the shape of a pipeline. Nothing is opened or run.

examples:
  pipekit explain -f nightly.pipe
  pipekit explain --code 'convert(qty=int) | where(qty > 0)'
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import count, groupby
from typing import Any

from pipekit.cli.arguments import add_pipeline, pipeline_from
from pipekit.engine.binding import Setup
from pipekit.engine.compiler import Hooks, fuse, segments
from pipekit.language.write import label
from pipekit.model.stage import Chain, Env, Stage


def add_arguments(parser: ArgumentParser) -> None:
    add_pipeline(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--mermaid", action="store_true", help="as a Mermaid diagram")
    form.add_argument("--code", action="store_true", help="as the Python that the engine generates")


def _inner(stage: Stage) -> list[Chain]:
    """The pipelines that items flow through within a stage."""
    chains = [value for value in stage.settings() if isinstance(value, Chain)]
    return chains if stage.definition.takes_run else []


def _outline(stages: tuple[Stage, ...], indent: str = "") -> Iterator[str]:
    for number, stage in enumerate(stages, 1):
        holds = "  (needs the whole stream)" if stage.whole else ""
        yield f"{indent}{number:>2}. {stage.kind:7} {label(stage, 200)}{holds}"
        for chain in _inner(stage):
            yield from _outline(chain, indent + "      ")


def _mermaid(stages: tuple[Stage, ...]) -> Iterator[str]:
    numbers, lines = count(1), ["flowchart LR"]

    def draw(stages: tuple[Stage, ...], ends: list[str]) -> list[str]:
        for stage in stages:
            node, inner = f"s{next(numbers)}", _inner(stage)
            name = label(stage).partition("(")[0] if inner else label(stage)
            text = "".join(c if c.isalnum() or c in " _(),.=" else f"#{ord(c)};" for c in name)
            shape = '[("{}")]' if stage.kind in ("source", "sink") and not inner else '["{}"]'
            if stage.kind == "source":
                ends, inner = [end for chain in inner for end in draw(chain, [])], []
            lines.append(f"  {node}{shape.format(text)}")
            lines.extend(f"  {end} --> {node}" for end in ends)
            ends = [end for chain in inner for end in draw(chain, [node])] or [node]
        return ends

    draw(stages, [])
    return iter(lines)


class _NoEnvironment(Setup):
    def environment(self, name: str) -> Any:
        return Env(name)


def _code(stages: tuple[Stage, ...]) -> Iterator[str]:
    for per_item, group in groupby(stages, lambda stage: stage.is_fused):
        row = list(group)
        for piece in [row[cut] for cut in segments(row)] if per_item else [[one] for one in row]:
            yield f"# {' | '.join(map(label, piece))}"
            if per_item:
                yield fuse(piece, _NoEnvironment(), Hooks(print)).listing()
            for chain in _inner(piece[0]):
                yield from _code(chain)


def execute(arguments: Namespace) -> None:
    form = _mermaid if arguments.mermaid else _code if arguments.code else _outline
    print(*form(pipeline_from(arguments).stages), sep="\n")
