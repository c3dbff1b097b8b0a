"""Print the stage reference from the docstrings: `make docs` writes it to stages.md."""

from itertools import groupby

from pipekit.cli.stages import heading
from pipekit.core.catalogue import BUILT_IN_NAMES, built_in
from pipekit.core.text.available import description, info_of

TOPICS = {
    "Text": "strip",
    "Combinators": "each",
    "Records": "where",
    "Conversions": "to_int",
    "Streams": "take",
    "Flow": "merge",
    "Sources and sinks": "read_lines",
}


def reference():
    lines = ["# Stages", "", "`make docs` generates this page from the docstrings."]
    lines += ["The stages are in `pipekit.stages`, and the sources and sinks in `pipekit.io`."]
    lines += ["Import `Pipeline`, `stage`, `expr`, `env` and `param` from `pipekit`."]
    lines += ["A `flow` stage gets its kind from the stages within it."]
    starts = {first: topic for topic, first in TOPICS.items()}
    for name in BUILT_IN_NAMES:
        value = built_in(name)
        lines += ["", f"## {starts[name]}"] if name in starts else []
        lines += ["", f"### {name}", "", f"`{heading(name, value)}` · {info_of(value).kind}"]
        paragraphs = description(value).split("\n\n")
        for is_example, group in groupby(paragraphs, lambda text: text.startswith(">>>")):
            text = "\n\n".join(group)
            lines += ["", f"```py\n{text}\n```" if is_example else text]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
