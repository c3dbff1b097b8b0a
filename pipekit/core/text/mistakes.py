"""The wording of mistakes in a pipeline's text."""

import ast
import builtins
from collections.abc import Iterable
from typing import Any

from pipekit.core.credentials import blanked
from pipekit.core.errors import listing, shorten, show, suggestion
from pipekit.core.expression import AGGREGATES
from pipekit.core.labels import quote
from pipekit.core.references import ENV_STANDS_ALONE


def pointing_at(text: str, offset: int, message: str) -> str:
    """Add to a message the line of text that it is about, with a caret under the place."""
    start = text.rfind("\n", 0, offset) + 1
    first = max(start, offset - 1_000)
    line = blanked(text[first : offset + 1_000].partition("\n")[0])
    before, after = shorten(line[: offset - first][-60:], 200), shorten(line[offset - first :])
    cause, newline, hint = message.partition("\n")
    place = f"line {text.count(chr(10), 0, offset) + 1}, column {offset - start + 1}"
    pointer = f"  {before}{after}\n  {' ' * len(before)}^"
    return f"{place}: {cause}\n{pointer}{newline}{hint}"


def syntax_error(error: SyntaxError, piece: str, text: str, start: int) -> str:
    """Word Python's error about the piece of a text that begins at `start`."""
    lines = piece.split("\n")[: (error.lineno or 1) - 1]
    offset = sum(len(line) + 1 for line in lines) + max((error.offset or 1) - 1, 0)
    hint = "\na stage is name or name(settings); text and paths go in quotes"
    hint += ', and a field with an odd name is row["first name"]'
    hint += "\nstages are separated by |"
    return pointing_at(text, min(start + offset, len(text)), error.msg + hint)


def missing_bars(stages: list[str]) -> str:
    """Word the mistake of stages with only spaces or commas between them."""
    return f"there is no | between these stages\nwrite {' | '.join(_for_a_hint(stages))}"


def not_a_list(stages: list[str]) -> str:
    """Word the mistake of giving `from_names` all its names in one string."""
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
    module = name.rpartition(".")[0]
    if not has_builtins:
        hint = suggestion(name, known) or f"\nthe names are {listing(known)}"
    elif callable(getattr(builtins, name, None)):
        hint = f'\nfor Python\'s own, pass use={{"{name}": {name}}}'
    elif module and module not in ("pipekit", "str"):
        hint = f"\nif it is in your module {module}, pass that as use= (--use {module})"
    else:
        hint = suggestion(name.removeprefix("pipekit."), known)
    hint = hint or "\n`pipekit stages` lists the built-ins; yours come from use= (--use)"
    return f"there is nothing named {show(name)}{hint}"


def _meant_as_expression(source: Any, node: ast.expr) -> str | None:
    """Return how to write a condition or a field that is given to a stage that takes none."""
    text = source.segment(node)[:60]
    if isinstance(node, ast.BinOp) and "env(" in text:
        return ENV_STANDS_ALONE
    if isinstance(node, ast.Compare | ast.BoolOp):
        return f"it is a condition, so write where({text}) in place of this stage"
    for call in ast.walk(source.tree()):
        for word in (
            call.keywords
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "fill"
            else ()
        ):
            if source.span(word.value) == source.span(node):
                if getattr(getattr(node, "func", None), "id", "") in AGGREGATES:
                    return f"{text} needs all records: aggregate them first, and look that up"
                return (
                    f"to fill from a field, write derive({word.arg}=coalesce({word.arg}, {text})); "
                    f'for text, write "{text}"'
                )
    if isinstance(node, ast.Call):
        return f'this stage takes no expression; put derive(key={text}) first, and write "key"'
    return None


def unquoted(source: Any, node: ast.expr, name: str | None, cause: str) -> str:
    """Add to the cause of a wrong setting that it may be text without its quotes."""
    text = source.segment(node)
    if hint := _meant_as_expression(source, node):
        return cause.partition("\n")[0] + f"\n{hint}"
    hint = f'if it is text, put it in quotes: "{text[:60]}"'
    if name is None or ("nothing named" in cause and (name == text or "." not in name)):
        first, newline, rest = cause.partition("\n`")[0].partition("\n")
        return f"{first}\n{hint}{newline}{rest}"
    return cause
