"""The entry points for reading stages from a text, a list of texts, a config or a file."""

from collections.abc import Iterable, Mapping
from typing import Any

from pipekit.core.definition import Path
from pipekit.core.errors import PipelineError
from pipekit.core.locations import check_local
from pipekit.core.stage import Stage
from pipekit.core.text.config import ConfigReader
from pipekit.core.text.files import entries_in
from pipekit.core.text.mistakes import not_a_list
from pipekit.core.text.names import Names, Scope
from pipekit.core.text.neighbours import joined
from pipekit.core.text.reader import parse, stages_without_bars
from pipekit.core.text.source import MAX_TEXT, Source, checked


def parse_all(entries: Iterable[str | Mapping[str, Any]], scope: Scope) -> list[Stage]:
    """Read the stages that `Pipeline.from_names` is given."""
    names = Names(**scope)
    if isinstance(entries, str):
        return list(_parse_in_place_of_list(entries, names))
    if type(entries) is list or type(entries) is tuple:
        are_all_texts = all(isinstance(entry, str) for entry in entries)
        if are_all_texts:
            return joined(parse(text, names) for text in entries)
    return ConfigReader(names).stages(entries)


def _parse_in_place_of_list(text: str, names: Names) -> tuple[Stage, ...]:
    """Read one text. If it is several names with no `|` between them, say to make it a list."""
    try:
        return parse(text, names)
    except PipelineError:
        text = checked(text)
        if pieces := stages_without_bars(Source(text, 0, len(text)), names):
            raise PipelineError(not_a_list([piece.text for piece in pieces])) from None
        raise


def parse_file(path: Path, scope: Scope) -> list[Stage]:
    """Read the stages of a saved pipeline, or of a config."""
    check_local(path)
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(2 * MAX_TEXT)  # this is enough to tell that a file is too long
        return parse_all(entries_in(text, path), scope)
    except UnicodeDecodeError:
        raise PipelineError(f"{path} is not UTF-8 text\nsave it as UTF-8") from None
    except PipelineError as error:
        raise PipelineError(f"{path}: {error}") from None
