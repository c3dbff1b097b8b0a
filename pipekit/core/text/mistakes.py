"""The messages for mistakes in a pipeline's text."""

import ast
import builtins
from collections.abc import Iterable

from pipekit.core.credentials import blanked
from pipekit.core.errors import listing, shorten, show, suggestion
from pipekit.core.expression import AGGREGATES
from pipekit.core.labels import quote
from pipekit.core.references import ENV_STANDS_ALONE
from pipekit.core.text.source import Source

_WHERE_NAMES_ARE = "`pipekit stages` lists the built-ins; yours come from use= (--use)"


def missing_bars(stages: list[str]) -> str:
    """Return the message for stages with only spaces or commas between them."""
    return f"there is no | between these stages\nwrite {' | '.join(_for_a_hint(stages))}"


def not_a_list(stages: list[str]) -> str:
    """Return the message for giving `from_names` all its names in one string."""
    texts = [repr(stage) if '"' in stage else quote(stage) for stage in _for_a_hint(stages)]
    call = f"Pipeline.from_names([{', '.join(texts)}])"
    return f"these are {len(stages):,} stages in one string\nwrite {call}"


def _for_a_hint(stages: list[str]) -> list[str]:
    """Hide the secrets in the texts of stages, and leave out what is too long to show."""
    shown = []
    for stage in stages[:20]:
        if len(stage) > 200:
            shown.append(stage.partition("(")[0][:60] + "(…)")
        else:
            shown.append(shorten(blanked(stage), 200))
    if len(stages) > len(shown):
        shown.append("…")
    return shown


def unknown_name(name: str, known: Iterable[str], *, has_builtins: bool) -> str:
    """Return the message for a name that stands for nothing."""
    module = name.rpartition(".")[0]
    if not has_builtins:
        hint = suggestion(name, known) or f"\nthe names are {listing(known)}"
    elif callable(getattr(builtins, name, None)):
        hint = f'\nfor Python\'s own, pass use={{"{name}": {name}}}\n{_WHERE_NAMES_ARE}'
    elif module and module not in ("pipekit", "str"):
        hint = f"\nif it is in your module {module}, pass that as use= (--use {module})"
    else:
        hint = suggestion(name.removeprefix("pipekit."), known) + f"\n{_WHERE_NAMES_ARE}"
    return f"there is nothing named {show(name)}{hint}"


def withheld_name(name: str) -> str:
    """Return the message for a built-in whose bare name is not known in this place.

    The place is an expression, or a text of version 1.
    """
    return (
        f"there is nothing named {show(name)} here\n"
        f"if it is yours, pass its module as use= (--use); for the built-in, write pipekit.{name}"
    )


def wrong_setting(source: Source, node: ast.expr, name: str | None, cause: str) -> str:
    """Return the message for a wrong setting, with a hint on what was likely meant.

    That is an expression, or text that lacks its quotes.
    """
    if hint := _meant_as_expression(source, node):
        return cause.partition("\n")[0] + f"\n{hint}"
    text = source.segment(node)
    if name is not None:
        may_be_text = "nothing named" in cause and (name == text or "." not in name)
        if not may_be_text:
            return cause
    without_general_hint = cause.partition("\n`")[0]
    first, newline, rest = without_general_hint.partition("\n")
    return f'{first}\nif it is text, put it in quotes: "{text[:60]}"{newline}{rest}'


def _meant_as_expression(source: Source, node: ast.expr) -> str | None:
    """Return how to write a condition or a field that is given to a stage that takes none."""
    text = source.segment(node)[:60]
    if isinstance(node, ast.BinOp) and "env(" in text:
        return ENV_STANDS_ALONE
    if isinstance(node, ast.Compare | ast.BoolOp):
        return f"it is a condition, so write where({text}) in place of this stage"
    if keyword := _keyword_of_fill(source, node):
        if _called_name(node) in AGGREGATES:
            return f"{text} needs all records: aggregate them first, and look that up"
        return (
            f"to fill from a field, write derive({keyword.arg}=coalesce({keyword.arg}, {text})); "
            f'for text, write "{text}"'
        )
    if isinstance(node, ast.Call):
        return f'this stage takes no expression; put derive(key={text}) first, and write "key"'
    return None


def _keyword_of_fill(source: Source, node: ast.expr) -> ast.keyword | None:
    """Return the keyword of a `fill(...)` that has this node as its value, if there is one."""
    for call in ast.walk(source.tree()):
        if isinstance(call, ast.Call) and _called_name(call) == "fill":
            for keyword in call.keywords:
                if source.span(keyword.value) == source.span(node):
                    return keyword
    return None


def _called_name(node: ast.expr) -> str | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id
    return None
