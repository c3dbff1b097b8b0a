"""List the stages, or show one with its settings and an example.

examples:
  pipekit stages
  pipekit stages read_csv
  pipekit stages --use my_steps.py
"""

import inspect
import re
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from typing import Any

from pipekit.cli.arguments import add_use, modules
from pipekit.cli.docments import descriptions
from pipekit.core.definition import definition_of
from pipekit.core.secrets import is_secret_setting
from pipekit.core.text.available import description, groups_of, info_of
from pipekit.core.text.names import Names


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the stage to show")
    add_use(parser)


def heading(name: str, value: Any) -> str:
    kind, settings, _ = info_of(value)
    bare = [one.replace(annotation=one.empty) for one in settings.values()]
    for place, one in enumerate(bare):
        has_text = isinstance(one.default, str) and one.default
        goes_by_name = definition_of(value).traits.secrets is None
        if has_text and goes_by_name and is_secret_setting(one.name, one.default):
            bare[place] = one.replace(default="***")
    signature = re.sub(
        r"""('[^']*"[^']*')|'([^']*)'""", _double_quoted, str(inspect.Signature(bare))
    )
    return name if kind == "pipeline" else name + signature


def _double_quoted(text: re.Match[str]) -> str:
    return text[1] or f'"{text[2]}"'


def with_settings(functions: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines that list functions, each with its summary and its settings."""
    for (name, value), notes in zip(
        functions.items(), descriptions(functions.values()), strict=True
    ):
        info = info_of(value)
        yield f"  {heading(name, value) if info.settings else name}"
        yield from [f"      {info.summary}"] if info.summary else ()
        yield from (f"        {one}: {notes[one]}" for one in info.settings if one in notes)


def execute(arguments: Namespace) -> None:
    names = Names(modules(arguments), trusted=True)
    if arguments.name:
        value = names.find(arguments.name)
        print(f"{heading(arguments.name, value)}  [{info_of(value).kind}]\n\n{description(value)}")
        [notes] = descriptions([value])
        for name in filter(notes.__contains__, info_of(value).settings):
            print(f"  {name}: {notes[name]}")
        return
    for title, found in groups_of(names).items():
        if found:
            print(f"{title}:")
        if title == "Python's":
            print(textwrap.fill(" ".join(found), 98, initial_indent="  ", subsequent_indent="  "))
            continue
        for name, value in found.items():
            kind, _, summary = info_of(value)
            print(f"  {name:21} {kind:8} {summary}".rstrip())
