"""Show the shape of a pipeline. Nothing is opened or run.

examples:
  pipekit explain -f nightly.pipe
  pipekit explain --code 'convert(qty=int) | where(qty > 0)'
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

from pipekit.cli.advice import advice_on
from pipekit.cli.arguments import add_params, add_pipeline, with_given_params
from pipekit.core.binder import Binder
from pipekit.core.labels import label
from pipekit.core.loops import Probes, fuse, pieces
from pipekit.core.params import params_in
from pipekit.core.references import Env
from pipekit.core.stage import Stage, walk
from pipekit.runtime.paths import paths_of


def add_arguments(parser: ArgumentParser) -> None:
    add_pipeline(parser)
    add_params(parser)
    form = parser.add_mutually_exclusive_group()
    add = partial(form.add_argument, dest="form", action="store_const", default=_with_paths)
    add("--mermaid", const=_mermaid, help="as a Mermaid diagram")
    add("--code", const=_code, help="as the Python that the engine generates")


def _outline(stages: tuple[Stage, ...], indent: str = "") -> Iterator[str]:
    for number, stage in enumerate(stages, 1):
        note = "  (needs the whole stream)" if stage.whole else ""
        yield f"{indent}{number:>2}. {stage.kind:7} {label(stage, 200)}{note}"
        for chain in stage.chains:
            yield from _outline(chain, indent + "      ")


def _mermaid(stages: tuple[Stage, ...]) -> Iterator[str]:
    numbers = count(1)
    lines = ["flowchart LR"]

    def draw(stages: tuple[Stage, ...], ends: list[str]) -> list[str]:
        for stage in stages:
            node, inner = f"s{next(numbers)}", stage.chains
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


class _NoEnvironment(Binder):
    def environment(self, name: str) -> Any:
        return Env(name)


def _code(stages: tuple[Stage, ...]) -> Iterator[str]:
    for piece in (stages[piece.start : piece.stop] for piece in pieces(stages)):
        yield f"# {' | '.join(map(label, piece))}"
        if piece[0].is_fused:
            yield fuse(list(map(_NoEnvironment().bind, piece)), Probes()).listing()
        for chain in piece[0].chains:
            yield from _code(chain)


def _with_paths(stages: tuple[Stage, ...]) -> Iterator[str]:
    yield from _outline(stages)
    needed = dict.fromkeys(one.name for _, one in params_in(stages) if one.default is ...)
    if needed:
        yield f"it needs the parameters {', '.join(needed)}"
    elif stages and stages[0].kind == "source":
        paths = list(paths_of(stages, _NoEnvironment()))
        yield from paths
        source = next(one for one in walk(stages, of_the_run=True) if not one.chains)
        if source.traits.remark and paths[0].startswith("on columns"):
            yield source.ask(source.traits.remark)
        yield from dict.fromkeys(advice_on(stages))


def execute(arguments: Namespace) -> None:
    print(*arguments.form(with_given_params(arguments).stages), sep="\n")
