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

from pipekit.cli.arguments import add_use, modules_from
from pipekit.cli.docments import setting_descriptions
from pipekit.core.definition import definition_of
from pipekit.core.secrets import is_secret_setting
from pipekit.core.text.available import description, groups_of, info_of
from pipekit.core.text.names import Names

_SINGLE_QUOTED = re.compile(r"'([^']*)'")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the stage to show")
    add_use(parser)


def execute(arguments: Namespace) -> int:
    names = Names(modules_from(arguments), trusted=True)
    if arguments.name:
        _print_stage(arguments.name, names.find(arguments.name))
        return 0
    for title, functions in groups_of(names).items():
        _print_group(title, functions)
    return 0


def _print_stage(name: str, value: Any) -> None:
    info = info_of(value)
    print(f"{heading(name, value)}  [{info.kind}]\n\n{description(value)}")
    [descriptions] = setting_descriptions([value])
    for setting in info.settings:
        if setting in descriptions:
            print(f"  {setting}: {descriptions[setting]}")


def _print_group(title: str, functions: Mapping[str, Any]) -> None:
    if functions:
        print(f"{title}:")
    if title == "Python's":  # these are well known, so their names are enough
        print(textwrap.fill(" ".join(functions), 98, initial_indent="  ", subsequent_indent="  "))
        return
    for name, value in functions.items():
        info = info_of(value)
        print(f"  {name:21} {info.kind:8} {info.summary}".rstrip())


def listing_with_settings(functions: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines that list functions, each with its summary and its settings."""
    all_descriptions = setting_descriptions(functions.values())
    for name, descriptions in zip(functions, all_descriptions, strict=True):
        value = functions[name]
        info = info_of(value)
        title = heading(name, value) if info.settings else name
        yield f"  {title}"
        if info.summary:
            yield f"      {info.summary}"
        for setting in info.settings:
            if setting in descriptions:
                yield f"        {setting}: {descriptions[setting]}"


def heading(name: str, value: Any) -> str:
    """Return a stage's name with its settings and their defaults, as in `truncate(n)`."""
    info = info_of(value)
    if info.kind == "pipeline":
        return name
    settings = [_as_shown(setting, value) for setting in info.settings.values()]
    signature = str(inspect.Signature(settings))
    return name + _SINGLE_QUOTED.sub(_double_quoted, signature)


def _as_shown(setting: inspect.Parameter, function: Any) -> inspect.Parameter:
    """Return a setting without its annotation, and with a secret default hidden."""
    shown = setting.replace(annotation=setting.empty)
    if not (isinstance(setting.default, str) and setting.default):
        return shown
    declares_secrets = definition_of(function).traits.secrets is not None
    if not declares_secrets and is_secret_setting(setting.name, setting.default):
        return shown.replace(default="***")
    return shown


def _double_quoted(quoted: re.Match[str]) -> str:
    text = quoted[1]
    if '"' in text:
        return quoted[0]
    return f'"{text}"'
