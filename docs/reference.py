"""Print a reference from the docstrings. `make docs` writes both.

python docs/reference.py > docs/stages.md
python docs/reference.py plugin > docs/plugin.md
"""

import ast
import copy
import inspect
import sys
from functools import cache
from importlib import import_module
from itertools import groupby
from typing import NamedTuple

from pipekit.cli.stages import heading
from pipekit.core.catalogue import BUILT_IN_NAMES, built_in
from pipekit.core.text.available import description, info_of
from pipekit.plugin import NAMES_BY_JOB

TOPICS = {
    "Text": "strip",
    "Combinators": "each",
    "Records": "where",
    "Conversions": "to_int",
    "Streams": "take",
    "Flow": "merge",
    "Sources and sinks": "read_lines",
}
"""The first stage of each section of docs/stages.md."""

STAGES_INTRODUCTION = """# Stages

`make docs` generates this page from the docstrings.
The stages are in `pipekit.stages`, and the sources and sinks in `pipekit.io`.
Import `Pipeline`, `stage`, `expr`, `env` and `param` from `pipekit`.
A `flow` stage gets its kind from the stages within it."""

KIT_INTRODUCTION = """# The kit

`pipekit.plugin` has the names with which stages and connectors are written. Import them from the
package itself, as in `from pipekit.plugin import read_files`. `stage`, `Layout`, `Part`, `Sink`,
`Checkpoint` and the errors come from `pipekit`.

[Writing stages](extending.md) and [Writing connectors](connectors.md) have whole examples.
`make docs` generates this page from the docstrings.

## The names that most authors need

| Name | Use it to | Described under |
|---|---|---|"""

MOST_NEEDED = {
    "FieldName": "annotate a setting that names a field",
    "get_field": "read a field of a record, in any letter case",
    "key_for": "find how a record or a table spells a field's name",
    "Table": "read and make the tables of a stage that works on columns",
    "Column": "read and make one column of a table",
    "masked": "keep some rows of a table",
    "Schema": "say which fields a stage adds or removes",
    "Context": "reach the run from a source or a sink",
    "SourcePath": "annotate the path that a source reads",
    "read_files": "read the files of a path, a glob or a URL with your parser",
    "Input": "get the text or the bytes of one file, in that parser",
    "SinkPath": "annotate the path that a sink writes",
    "TextSink": "write a text file that commits with the run",
    "file_sink": "write one file, or one file for each key",
}

KIT_REST = """The sections below list every name, by job. They include all that the built-in
connectors need, so many serve only one format."""


def reference():
    """Return docs/stages.md."""
    lines = [STAGES_INTRODUCTION]
    topic_starting_at = {first: topic for topic, first in TOPICS.items()}
    for name in BUILT_IN_NAMES:
        if name in topic_starting_at:
            lines += ["", f"## {topic_starting_at[name]}"]
        lines += stage_entry(name)
    return "\n".join(lines) + "\n"


def stage_entry(name):
    """Return the lines about one built-in stage, with its examples as blocks of code."""
    stage = built_in(name)
    lines = ["", f"### {name}", "", f"`{heading(name, stage)}` · {info_of(stage).kind}"]
    paragraphs = description(stage).split("\n\n")
    for is_example, group in groupby(paragraphs, lambda text: text.startswith(">>>")):
        text = "\n\n".join(group)
        if is_example:
            text = f"```py\n{text}\n```"
        lines += ["", text]
    return lines


class Definition(NamedTuple):
    """A function, a class or a variable, as the source code has it."""

    name: str
    node: ast.stmt
    docstring: str


@cache
def source_of(module):
    return ast.parse(inspect.getsource(import_module(f"pipekit.{module}")))


def definitions_in(body):
    """Yield a `Definition` for each name that some statements define."""
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield Definition(node.name, node, ast.get_docstring(node) or "")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            for name in ast.unparse(target).strip("()").split(", "):
                yield Definition(name, node, text_of(following))


def text_of(statement):
    """Return the text of a statement that is only a string, which documents the one before."""
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return inspect.cleandoc(statement.value.value)
    return ""


def parameters_of(function):
    """Write a function's parameters, without `self` and the annotations."""
    parameters = copy.deepcopy(function.args)
    parameters.args = [one for one in parameters.args if one.arg not in ("self", "cls")]
    for node in ast.walk(parameters):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(parameters).replace("'", '"')


def default_of(field):
    if field.value is None:
        return ""
    if isinstance(field.value, ast.Call | ast.Lambda):
        return "=..."
    return "=" + ast.unparse(field.value).replace("'", '"')


def constructor_of(kind):
    """Write what a class is made from: the parameters of its `__init__`, or else its fields."""
    for name, node, _ in definitions_in(kind.body):
        if name == "__init__":
            return parameters_of(node)
    is_named_tuple = "NamedTuple" in map(ast.unparse, kind.bases)
    if not (is_named_tuple or kind.decorator_list):
        return None
    fields = [node for node in kind.body if isinstance(node, ast.AnnAssign)]
    return ", ".join(node.target.id + default_of(node) for node in fields)


def signature_of(name, node):
    if isinstance(node, ast.ClassDef):
        parameters = constructor_of(node)
        return name if parameters is None else f"{name}({parameters})"
    if isinstance(node, ast.FunctionDef):
        is_property = any("property" in ast.unparse(one) for one in node.decorator_list)
        return name if is_property else f"{name}({parameters_of(node)})"
    return name


def as_one_line(docstring):
    """Join the paragraphs of a docstring, without its examples."""
    return " ".join(docstring.partition(">>>")[0].split())


def members_of(body):
    """Yield a line for each public member that has a docstring."""
    for name, node, text in definitions_in(body):
        if text and not name.startswith("_"):
            yield f"  - `{signature_of(name, node)}`: {as_one_line(text)}"


def enum_members_of(kind):
    """Yield a line for each member of an enum whose values are their descriptions."""
    for node in kind.body:
        if isinstance(node, ast.Assign):
            yield f"  - `{ast.unparse(node.targets[0])}`: {node.value.value}"


def entry_line(signature, docstring):
    return f"- `{signature}`: {as_one_line(docstring)}".rstrip()


def kit_entry(name, home):
    """Yield the line of a name, and then those of its members. `NAMES_BY_JOB` gives the home."""
    source = source_of(home.removesuffix(":*"))
    if home.endswith(":*"):
        yield entry_line(name, ast.get_docstring(source))
        yield from members_of(source.body)
        return
    definitions = {definition.name: definition for definition in definitions_in(source.body)}
    _, node, docstring = definitions[name]
    yield entry_line(signature_of(name, node), docstring)
    if not isinstance(node, ast.ClassDef):
        return
    if "Enum" in map(ast.unparse, node.bases):
        yield from enum_members_of(node)
    else:
        yield from members_of(node.body)


def link_to_section_of(name):
    [job] = [job for job, homes in NAMES_BY_JOB.items() if name in homes]
    anchor = job.lower().replace(" ", "-")
    return f"[{job}](#{anchor})"


def kit():
    """Return docs/plugin.md."""
    lines = [KIT_INTRODUCTION]
    for name, use in MOST_NEEDED.items():
        lines.append(f"| `{name}` | {use} | {link_to_section_of(name)} |")
    lines += ["", KIT_REST]
    for job, homes in NAMES_BY_JOB.items():
        lines += ["", f"## {job}", ""]
        for name, home in homes.items():
            lines += kit_entry(name, home)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    page = kit() if sys.argv[1:] == ["plugin"] else reference()
    print(page, end="")
