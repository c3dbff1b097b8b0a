"""Show the shape of a pipeline. Nothing is opened or run.

examples:
  pipekit explain -f nightly.pipe
  pipekit explain --code 'convert(qty=int) | where(qty > 0)'
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from pipekit.cli.advice import advice_on
from pipekit.cli.arguments import add_params, add_pipeline, pipeline_with_params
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
    form.add_argument("--mermaid", action="store_true", help="as a Mermaid diagram")
    form.add_argument("--code", action="store_true", help="as the Python that the engine generates")


def execute(arguments: Namespace) -> int:
    stages = pipeline_with_params(arguments).stages
    if arguments.mermaid:
        lines = _mermaid(stages)
    elif arguments.code:
        lines = list(_generated_code(stages))
    else:
        lines = [*_outline(stages), *_notes(stages)]
    print(*lines, sep="\n")
    return 0


class _BinderWithoutEnvironment(Binder):
    """Leaves each `env` unread, so that no variable need be set and no secret is shown."""

    def environment(self, name: str) -> Any:
        return Env(name)


def _outline(stages: tuple[Stage, ...], indent: str = "") -> Iterator[str]:
    """Yield a numbered line for each stage, with its inner stages indented below it."""
    for number, stage in enumerate(stages, 1):
        note = "  (needs the whole stream)" if stage.whole else ""
        yield f"{indent}{number:>2}. {stage.kind:7} {label(stage, 200)}{note}"
        for chain in stage.chains:
            yield from _outline(chain, indent + "      ")


def _notes(stages: tuple[Stage, ...]) -> Iterator[str]:
    """Yield the parameters that lack a value, or else how the records travel."""
    needed = [param.name for _, param in params_in(stages) if param.default is ...]
    if needed:
        yield f"it needs the parameters {', '.join(dict.fromkeys(needed))}"
        return
    if not stages or stages[0].kind != "source":
        return
    paths = list(paths_of(stages, _BinderWithoutEnvironment()))
    yield from paths
    first_source = next(stage for stage in walk(stages, of_the_run=True) if not stage.chains)
    if first_source.traits.remark and paths[0].startswith("on columns"):
        yield first_source.ask(first_source.traits.remark)
    yield from dict.fromkeys(advice_on(stages))


def _generated_code(stages: tuple[Stage, ...]) -> Iterator[str]:
    """Yield the loop of each group of stages that are fused, under a comment that names them."""
    for piece in pieces(stages):
        group = stages[piece.start : piece.stop]
        yield "# " + " | ".join(map(label, group))
        if group[0].is_fused:
            binder = _BinderWithoutEnvironment()
            bound = [binder.bind(stage) for stage in group]
            yield fuse(bound, Probes()).listing()
        for chain in group[0].chains:
            yield from _generated_code(chain)


def _mermaid(stages: tuple[Stage, ...]) -> list[str]:
    diagram = _Diagram()
    diagram.draw(stages, inputs=[])
    return diagram.lines


class _Diagram:
    """The lines of a Mermaid flowchart, which has a node for each stage."""

    def __init__(self) -> None:
        self.lines = ["flowchart LR"]
        self.node_count = 0

    def draw(self, stages: tuple[Stage, ...], inputs: list[str]) -> list[str]:
        """Draw stages in a row after the nodes `inputs`, and return the nodes at their end."""
        for stage in stages:
            inputs = self._draw_stage(stage, inputs)
        return inputs

    def _draw_stage(self, stage: Stage, inputs: list[str]) -> list[str]:
        self.node_count += 1
        node = f"s{self.node_count}"
        if stage.kind == "source":  # its inner stages lead into it, as those of `merge` do
            self._add_node(node, stage, self._draw_chains(stage, inputs=[]))
            return [node]
        self._add_node(node, stage, inputs)
        if stage.chains:
            return self._draw_chains(stage, inputs=[node])
        return [node]

    def _draw_chains(self, stage: Stage, inputs: list[str]) -> list[str]:
        ends = []
        for chain in stage.chains:
            ends += self.draw(chain, inputs)
        return ends

    def _add_node(self, node: str, stage: Stage, inputs: list[str]) -> None:
        name = label(stage)
        if stage.chains:  # its settings are drawn as nodes of their own
            name, _, _ = name.partition("(")
        text = "".join(map(_escaped, name))
        if stage.kind in ("source", "sink") and not stage.chains:
            self.lines.append(f'  {node}[("{text}")]')  # a cylinder
        else:
            self.lines.append(f'  {node}["{text}"]')
        for earlier in inputs:
            self.lines.append(f"  {earlier} --> {node}")


def _escaped(character: str) -> str:
    if character.isalnum() or character in " _(),.=":
        return character
    return f"#{ord(character)};"
