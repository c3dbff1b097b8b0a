"""Quoting a parameter's value where it goes into a path, a URL, a command or a pattern.

The value must stay a value: it must not change the structure of the text around it.
"""

import glob
import re
from urllib.parse import quote

from pipekit.core.definition import SettingKey
from pipekit.core.errors import PipelineError
from pipekit.core.labels import label
from pipekit.core.locations import in_bucket
from pipekit.core.stage import Stage
from pipekit.core.traits import Role

_HOST = re.compile(r"[\w+]+://[^/?#]*")
_REFUSALS = {
    Role.SQL: "a parameter cannot stand within SQL\n"
    'write :n there, and give params={"n": param("n", 0)}, with a default of the right type',
    Role.CONDITION: "a parameter is a value, and no condition\nwrite one such as x == param(...)",
}
_ROLES_BY_NAME = {
    Role.PATH: "(.*_)?(path|file|filename|folder|dir|directory|config|catalog)s?",
    Role.URL: ".*url",
    Role.COMMAND: "command",
    Role.BODY: "json",
    Role.TABLE: "table",
}
"""A setting whose name matches has that role, even if it does not declare it."""


def check_place(stage: Stage, place: SettingKey) -> None:
    """Refuse a parameter in a setting where no quoting would keep it a value."""
    for role, reason in _REFUSALS.items():
        if role in stage.definition.roles_of(place):
            raise PipelineError(f"{label(stage)}: {reason}")


def _roles(stage: Stage, place: SettingKey) -> set[Role]:
    """Return the declared roles of a setting, and those that its name or its type suggests."""
    parameter = stage.definition.parameter_for(place)
    assert parameter
    name = place if isinstance(place, str) else parameter.name
    roles = {role for role, names in _ROLES_BY_NAME.items() if re.fullmatch(names, name)}
    if "Path" in str(parameter.annotation):
        roles.add(Role.PATH)
    return roles | stage.definition.roles_of(place)


def quoted_for(stage: Stage, place: SettingKey, before: str, text: str) -> str:
    """Quote a value that follows `before` in a setting, or raise `ValueError` if none is safe."""
    roles = _roles(stage, place)
    if Role.FIELD in roles:
        return text  # it is the name or the value of a field
    if Role.TEMPLATE in roles:
        return without_places(text)
    if before.startswith("sqlite:"):
        return _in_path(before, text)
    # The key of an S3 object follows a host too, but it is a path, and has no percent escapes.
    is_key = in_bucket(before) and not _HOST.fullmatch(before)
    looks_like_url = _HOST.match(before) and not is_key
    is_declared_url = Role.URL in roles or (before and Role.URL_PATH in roles)
    if looks_like_url or is_declared_url:
        return in_url(before, text)
    if Role.GLOB in roles:
        return glob.escape(_in_path(before, text))
    if Role.PATH in roles or is_key:
        return _in_path(before, text)
    if Role.COMMAND in roles and not re.fullmatch(r"\w[\w.,:@+=-]*", text):
        raise ValueError("within a command it must be one plain word")
    if Role.BODY in roles and "{" in before:
        raise ValueError(
            "within a query it could change what is asked; give it among the variables"
        )
    if Role.TABLE in roles and "." in text:
        raise ValueError("within a table's name it can have no dot")
    if Role.PATTERN in roles:
        return re.escape(text)
    if Role.REPLACEMENT in roles:
        return text.replace("\\", "\\\\")
    return text


def in_url(before: str, text: str) -> str:
    """Escape a value that follows `before` in a URL.

    It raises `ValueError` if the value could change the host's domain or the path's structure.
    """
    if not before or _HOST.fullmatch(before):
        is_label = re.fullmatch(r"[A-Za-z0-9_-]+", text) and re.search(r"[/.:@-]$", before)
        if not is_label:
            raise ValueError("within a host, it is letters, digits and hyphens after a dot or //")
    elif not re.search("[?#]", before) and not text.strip("."):
        raise ValueError("within the path of a URL, it must be more than dots")
    return quote(text, safe="")


def _in_path(before: str, text: str) -> str:
    """Return a value that goes into a path, or raise `ValueError` if it is no plain name."""
    has_separator = re.search(r"[/\\{}\r\n]", text)
    is_only_dots = not text.strip(".")
    is_home = not before and text.startswith("~")
    is_drive = text[1:2] == ":"
    if has_separator or is_only_dots or is_home or is_drive:
        raise ValueError("within a path it must be a plain name, which cannot leave the folder")
    return text


def without_places(text: str) -> str:
    """Double the braces of each `{name}`, so that a stage does not fill in a field there."""
    return re.sub(r"(\{+)([^\W\d][\w.-]*)(\}+)", _doubled, text)


def _doubled(found: re.Match[str]) -> str:
    opening, name, closing = found.groups()
    pairs = min(len(opening), len(closing))
    return "{" * pairs + opening + name + closing + "}" * pairs
