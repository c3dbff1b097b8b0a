"""Small HTML pictures for notebooks. They take their colours from the page, light or dark."""

from collections.abc import Iterable, Sequence

_BOX = (
    "display:inline-block;margin:3px 0;padding:3px 9px;border:1px solid #8888;"
    "background:#8881;vertical-align:middle;border-radius:"
)
_CELL = "padding:3px 10px;border-bottom:1px solid #8884;white-space:pre-wrap;text-align:"


def boxes(stages: Iterable[tuple[str, str]]) -> str:
    """Draw a box for each kind and name, with arrows between them."""
    drawn = [_box(kind, name) for kind, name in stages]
    if not drawn:
        return "<div>an empty pipeline</div>"
    return f"<div>{' → '.join(drawn)}</div>"


def _box(kind: str, name: str) -> str:
    radius = "14px" if kind in ("source", "sink") else "3px"
    return (
        f'<span style="{_BOX}{radius}">'
        f'<small style="display:block;opacity:.65">{_escape(kind)}</small>'
        f"<code>{_escape(name)}</code></span>"
    )


def table(rows: Sequence[Sequence[str]], numeric: range, caption: str = "") -> str:
    """Draw a table whose first row is the header. The `numeric` columns are set to the right."""
    body = ""
    for number, row in enumerate(rows):
        tag = "th" if number == 0 else "td"
        body += _row(tag, row, numeric)
    below = f'<p style="margin:3px 10px">{_escape(caption)}</p>' if caption else ""
    return f'<table style="border-collapse:collapse;color:inherit">{body}</table>{below}'


def _row(tag: str, texts: Sequence[str], numeric: range) -> str:
    cells = []
    for column, text in enumerate(texts):
        side = "right" if column in numeric else "left"
        cells.append(f'<{tag} style="{_CELL}{side}">{_escape(text)}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"


def _escape(text: str) -> str:
    import html  # it is slow to import, and only a notebook needs it

    return html.escape(text)
