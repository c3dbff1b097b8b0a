"""Where each public name lives, so that its module loads only when the name is first used."""

import os
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from pipekit.core.errors import PipelineError

_MODULES = {
    "pipekit": {
        "core.params": "param",
        "runtime.protocols": "Layout Part Sink",
        "transport.transaction": "Checkpoint",
        "runtime.report": "Report",
        "core.text.available": "available",
        "core.text.reader": "expr",
        "core.trace": "TraceStep",
        "testing.differences": "compare Comparison",
        "stages.calls": "of_fields",
    },
    "pipekit.stages": {
        "stages.text": """strip lowercase uppercase remove_spaces collapse_spaces replace truncate
            words join_text remove_special_chars remove_accents snake_case""",
        "stages.patterns": "sub",
        "stages.extraction": "extract",
        "stages.combinators": "each when recover do",
        "stages.forks": "fork fallback unpack",
        "stages.timeouts": "timeout",
        "stages.calls": "of_fields",
        "stages.filters": "where require expect",
        "stages.fields": """derive fill select drop rename strip_fields pluck explode flatten_fields
            number_rows""",
        "stages.conversions": "convert to_int to_float to_decimal to_bool to_date to_datetime",
        "stages.streams": "take skip unique batch unbatch",
        "stages.order": "sort",
        "stages.joins.join": "lookup join",
        "stages.groups.per_group": "per_group",
        "stages.groups.pivot": "melt pivot",
        "stages.groups.describe": "describe",
        "stages.groups.aggregate": "aggregate fold",
        "stages.merges": "merge",
        "stages.branches": "branch",
        "stages.workers.parallel": "parallel",
        "stages.caching.cached": "cached",
        "stages.retries": "retry throttle",
    },
    "pipekit.io": {
        "io.lines.files": "read_lines write_lines",
        "io.csv.reader": "read_csv",
        "io.csv.writer": "write_csv",
        "io.json.files": "read_json read_jsonl write_json write_jsonl",
        "io.table.writer": "write_table",
        "io.rejects.reader": "read_rejects",
        "io.parquet.reader": "read_parquet",
        "io.parquet.writer": "write_parquet",
        "io.excel.reader": "read_excel",
        "io.excel.writer": "write_excel",
        "io.frames.reader": "read_frame",
        "io.http.source": "read_http",
        "io.http.fetch": "fetch",
        "io.sql.source": "read_sql",
        "io.sql.sink": "write_sql",
        "io.singer.reader": "read_singer",
        "io.singer.writer": "write_singer",
        "io.singer.tap": "singer_tap",
        "io.singer.target": "singer_target",
        "io.singer.on_stream": "on_stream",
        "io.bookmarks.incremental": "incremental",
        "core.references": "env",
    },
}


def _homes_in(package: str) -> dict[str, str]:
    """Return the module within pipekit of each of a package's names."""
    return {name: module for module, names in _MODULES[package].items() for name in names.split()}


class MissingConnector(PipelineError, ImportError):
    """A connector's folder has been left out of this copy of pipekit."""


def _missing_folders() -> dict[str, str]:
    """Return the folder of each connector that has been left out, by the connector's name."""
    if not (__file__.endswith(".py") and os.path.isfile(__file__)):
        return {}  # an archive or a frozen program has no folders to look at
    io = os.path.join(os.path.dirname(os.path.dirname(__file__)), "io")
    folders = {
        name: home.split(".")[1]
        for name, home in _homes_in("pipekit.io").items()
        if home.startswith("io.")
    }
    present = {one for one in set(folders.values()) if os.path.isfile(f"{io}/{one}/__init__.py")}
    return {name: folder for name, folder in folders.items() if folder not in present}


_MISSING = _missing_folders()
_STAGE_HOMES = _homes_in("pipekit.stages") | _homes_in("pipekit.io")
BUILT_IN_NAMES = [name for name in _STAGE_HOMES if name not in _MISSING]


@cache
def _load(name: str, home: str) -> Any:
    if name in _MISSING:
        raise MissingConnector(
            f"{name} needs the folder pipekit/io/{_MISSING[name]}, which is missing\n"
            "install the whole of pipekit"
        )
    module = import_module(f"pipekit.{home.removesuffix(':*')}")
    if home.endswith(":*"):
        return module
    return getattr(module, name)


def built_in(name: str) -> Any:
    """Give the built-in stage of that name, or None."""
    if name not in _STAGE_HOMES:
        return None
    return _load(name, _STAGE_HOMES[name])


def lazy_exports(
    package: str, homes: Mapping[str, str] | None = None
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """Make a package's `__all__`, `__getattr__` and `__dir__`.

    `homes` has the module of each name, for a package that is not listed here.
    """
    known = homes or _homes_in(package)

    def get(name: str) -> Any:
        if name not in known:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return _load(name, known[name])

    return sorted(known.keys() - _MISSING.keys()), get, lambda: list(import_module(package).__all__)


def is_built_in(func: Any) -> bool:
    """Tell a function of pipekit's own. That matters only for its name, in text and in pickles."""
    return (getattr(func, "__module__", None) or "").startswith("pipekit.")
