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


KIT_INTRODUCTION = """# The kit

`pipekit.plugin` has all that the built-in connectors are written with. Import its names from the
package itself, as in `from pipekit.plugin import read_files`. `stage`, `Layout`, `Part`, `Sink`,
`Checkpoint` and the errors come from `pipekit`.

[connectors.md](connectors.md) shows how to write a connector. Most need only the first four
sections here. `make docs` generates this page from the docstrings."""


@cache
def source_of(module):
    return ast.parse(inspect.getsource(import_module(f"pipekit.{module}")))


def definitions_in(body):
    """Yield the name, the statement and the docstring of each definition."""
    for node, after in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node, ast.get_docstring(node) or ""
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            has_text = isinstance(after, ast.Expr) and isinstance(after.value, ast.Constant)
            text = inspect.cleandoc(after.value.value) if has_text else ""
            for name in ast.unparse(target).strip("()").split(", "):
                yield name, node, text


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


def roles_of(kind):
    for node in kind.body:
        if isinstance(node, ast.Assign):
            yield f"  - `{ast.unparse(node.targets[0])}`: {node.value.value}"


def entry_of(name, home):
    """Return a name's signature, its docstring and the lines of its members."""
    module, _, own_name = home.partition(":")
    source = source_of(module)
    if own_name == "*":
        return name, ast.get_docstring(source), list(members_of(source.body))
    found = {one: (node, text) for one, node, text in definitions_in(source.body)}
    node, text = found[own_name or name]
    members = []
    if isinstance(node, ast.ClassDef):
        is_enum = "Enum" in map(ast.unparse, node.bases)
        members = list(roles_of(node) if is_enum else members_of(node.body))
    return signature_of(name, node), text, members


def kit():
    lines = [KIT_INTRODUCTION]
    for job, homes in NAMES_BY_JOB.items():
        lines += ["", f"## {job}", ""]
        for name, home in homes.items():
            signature, text, members = entry_of(name, home)
            lines += [f"- `{signature}`: {as_one_line(text)}".rstrip(), *members]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(kit() if sys.argv[1:] == ["plugin"] else reference(), end="")
