"""Draw the chart of performance.md from its first table: `make docs` writes it to speed.svg."""

import re
from html import escape
from pathlib import Path


def chart():
    text = Path(__file__).with_name("performance.md").read_text()
    table = text.partition("## Whole jobs")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.*?) \| ([\d.]+) s \| (.*?) \| ([\d.]+) s \|", table, re.MULTILINE)
    shapes = [
        '<text x="10" y="20">pipekit\'s time, where the peer\'s is 1. Shorter is better.</text>'
    ]
    job = ""
    for place, (name, ours, peer, theirs) in enumerate(rows):
        job, share, y = name.strip() or job, float(ours) / float(theirs), 36 + 24 * place
        width, colour = min(share, 6) * 70, "#2a7f62" if share <= 1 else "#b5651d"
        shapes += [
            f'<text x="400" y="{y + 14}" text-anchor="end">{escape(f"{job}: {peer}")}</text>',
            f'<rect x="410" y="{y}" width="{width:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{max(width, 70) + 416:.0f}" y="{y + 14}">{share:.2f}</text>',
        ]
    height = 44 + 24 * len(rows)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="880" height="{height}"',
            ' font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            f'<path d="M480 30V{height - 6}" stroke="black"/>',
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    print(chart(), end="")
