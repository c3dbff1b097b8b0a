"""Small HTML pictures for notebooks. They take their colours from the page, light or dark."""

from collections.abc import Iterable, Sequence
from typing import Any

_BOX = (
    "display:inline-block;margin:3px 0;padding:3px 9px;border:1px solid #8888;"
    "background:#8881;vertical-align:middle;border-radius:"
)
_CELL = "padding:3px 10px;border-bottom:1px solid #8884;white-space:pre-wrap;text-align:"


def escape(text: str) -> str:
    import html  # it is slow to import, and only a notebook needs it

    return html.escape(text)


def boxes(stages: Iterable[tuple[str, str]]) -> str:
    """A box for each kind and name, with arrows between them."""
    drawn = [
        f'<span style="{_BOX}{"14px" if kind in ("source", "sink") else "3px"}">'
        f'<small style="display:block;opacity:.65">{escape(kind)}</small>'
        f"<code>{escape(name)}</code></span>"
        for kind, name in stages
    ]
    return f"<div>{' → '.join(drawn) or 'an empty pipeline'}</div>"


def table(rows: Sequence[Sequence[str]], numeric: range, caption: str = "") -> str:
    """The first row is the header. The `numeric` columns are set to the right."""

    def cell(tag: str, place: int, text: str) -> str:
        side = "right" if place in numeric else "left"
        return f'<{tag} style="{_CELL}{side}">{escape(text)}</{tag}>'

    body = "".join(
        f"<tr>{''.join(cell('td' if number else 'th', *entry) for entry in enumerate(row))}</tr>"
        for number, row in enumerate(rows)
    )
    below = f'<p style="margin:3px 10px">{escape(caption)}</p>' if caption else ""
    return f'<table style="border-collapse:collapse;color:inherit">{body}</table>{below}'


def steps_table(steps: Iterable[Any]) -> str:
    """Draw the line of each step of a trace, with its time."""
    rows = []
    for step in steps:
        name = "  " * step.depth + step.name
        output = step.line[len(name) :].partition(" ==> ")[2]
        rows.append([name, output, f"{step.seconds * 1e3:.3f}"])
    return table([["stage", "output", "ms"], *rows], range(2, 3))
