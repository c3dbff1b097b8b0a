"""Filling in the `{name}` placeholders of a request from the fields of a record."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from pipekit import DataError
from pipekit.plugin import cell_text, get_field, in_url, is_blank, rebuild, show

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_NAME_IN_ANY_BRACES = re.compile(r"(\{+)([^{}]+)(\}+)")
_PLAIN_NAME = re.compile(r"[^\W\d][\w.-]*")


@lru_cache(maxsize=64)
def after_base(base: str | None, template: str) -> str:
    """Return the whole template of a URL. Its path and its query follow those of the base.

    >>> after_base("https://example.com/v2?key=1", "/users/{id}?full=1")
    'https://example.com/v2/users/{id}?key=1&full=1'
    """
    if base is None:
        return template
    escaped_base = base.replace("{", "%7B").replace("}", "%7D")  # its braces name no field
    parts = urlsplit(escaped_base)
    own_path, _, own_query = template.partition("?")
    path = parts.path
    if own_path:
        path = f"{path.rstrip('/')}/{own_path.lstrip('/')}"
    query = "&".join(filter(None, [parts.query, own_query]))
    return parts._replace(path=path, query=query, fragment="").geturl()


def filled_url(template: str, record: Any) -> str:
    """Fill in each `{name}` of a URL, escaped for the part of the URL in which it stands."""

    def escaped_value(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        value = get_field(record, name)
        try:
            return in_url(template[: placeholder.start()], _as_text(value))
        except ValueError as error:
            raise _unfit_value_error(name, value, "the URL", error) from None

    return _PLACEHOLDER.sub(escaped_value, template)


def filled_setting(
    setting: Any, place: str, record: Any, variables: Collection[str], *, keeps_types: bool = False
) -> Any:
    """Fill in each `{name}` in the values of a setting, except in those of `env` variables.

    `place` is what an error calls the setting. With `keeps_types`, a text that is just `{name}`
    becomes the field's value as it is.
    """

    def replacement(found: re.Match[str]) -> str:
        opening, name, closing = found.groups()
        if not _names_a_field(name, record):
            return found[0]
        # As in str.format, two pairs of braces stand for one, and a pair left over for the field.
        pairs = min(len(opening), len(closing))
        text = name
        if pairs % 2:
            text = _field_text(record, name, place)
        dropped = pairs - pairs // 2
        return opening[dropped:] + text + closing[dropped:]

    def filled(value: Any) -> Any:
        if not isinstance(value, str) or any(value is variable for variable in variables):
            return value
        if keeps_types:
            whole = _PLACEHOLDER.fullmatch(value)
            if whole and _names_a_field(whole[1], record):
                return _field_value(record, whole[1], place)
        return _NAME_IN_ANY_BRACES.sub(replacement, value)

    if isinstance(setting, Mapping):
        setting = dict(setting)
    return rebuild(setting, filled)


def _names_a_field(name: str, record: Any) -> bool:
    """Tell whether braces hold a field's name, and not other text such as `{id,name}`."""
    return name in record or bool(_PLAIN_NAME.fullmatch(name))


def _field_value(record: Any, name: str, place: str) -> Any:
    try:
        return get_field(record, name)
    except DataError as error:
        cause, _, _ = str(error).partition("\n")
        escaped = "{{" + name + "}}"
        raise DataError(
            f"{cause}\ncheck the name; to send the braces in {place}, write {escaped}"
        ) from None


def _field_text(record: Any, name: str, place: str) -> str:
    value = _field_value(record, name, place)
    try:
        return _as_text(value)
    except ValueError as error:
        raise _unfit_value_error(name, value, place, error) from None


def _as_text(value: Any) -> str:
    # Only NaN differs from itself.
    if isinstance(value, Mapping | list | tuple) or is_blank(value) or value != value:
        raise ValueError("it must be one value, and not blank")
    return cell_text(value)


def _unfit_value_error(name: str, value: Any, place: str, cause: ValueError) -> DataError:
    return DataError(
        f"{name} is {show(value)}, which cannot go in {place}: {cause}\n"
        "put require first, or add rejects="
    )
