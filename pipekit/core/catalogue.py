"""Where each public name lives, so that its module loads only when the name is first used."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

_MODULES = {
    "pipekit": {
        ".core.params": "param",
        ".runtime.protocols": "Layout Part Sink",
        ".transport.transaction": "Checkpoint",
        ".runtime.report": "Report",
        ".core.text.available": "available",
        ".core.text.formulas": "expr",
        ".core.trace": "TraceStep",
    },
    "pipekit.stages": {
        ".text": """strip lowercase uppercase remove_spaces collapse_spaces replace truncate words
            join_text""",
        ".letters": "remove_special_chars remove_accents snake_case",
        ".patterns": "sub",
        ".extraction": "extract",
        ".combinators": "each when recover do",
        ".filters": "where require expect",
        ".fields": """derive fill select drop rename strip_fields pluck explode flatten_fields
            number_rows""",
        ".conversions": "convert to_int to_float to_decimal to_bool to_date to_datetime",
        ".streams": "take skip unique batch unbatch",
        ".order": "sort",
        ".joins.join": "lookup join",
        ".groups.per_group": "per_group",
        ".groups.pivot": "melt pivot",
        ".groups.describe": "describe",
        ".groups.aggregate": "aggregate fold",
        ".merges": "merge",
        ".branches": "branch",
        ".workers.parallel": "parallel",
        ".retries": "retry throttle",
    },
    "pipekit.io": {
        ".lines.files": "read_lines write_lines",
        ".csv.reader": "read_csv",
        ".csv.writer": "write_csv",
        ".json.files": "read_json read_jsonl write_json write_jsonl",
        ".table.writer": "write_table",
        ".rejects.reader": "read_rejects",
        ".parquet.reader": "read_parquet",
        ".parquet.writer": "write_parquet",
        ".excel.reader": "read_excel",
        ".excel.writer": "write_excel",
        ".frames.reader": "read_frame",
        ".http.source": "read_http",
        ".http.fetch": "fetch",
        ".sql.source": "read_sql",
        ".sql.sink": "write_sql",
        ".singer.reader": "read_singer",
        ".singer.writer": "write_singer",
        ".singer.tap": "singer_tap",
        ".singer.target": "singer_target",
        ".singer.on_stream": "on_stream",
        ".bookmarks.incremental": "incremental",
        "pipekit.core.references": "env",
    },
}
_HOMES = {
    name: (module, package)
    for package, modules in _MODULES.items()
    for module, names in modules.items()
    for name in names.split()
}
BUILT_IN_NAMES = [name for name, (_, package) in _HOMES.items() if package != "pipekit"]


@cache
def _load(name: str) -> Any:
    return getattr(import_module(*_HOMES[name]), name)


def built_in(name: str) -> Any:
    """Give the built-in stage of that name, or None."""
    return _load(name) if name in BUILT_IN_NAMES else None


def lazy_exports(package: str) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """Make a package's `__all__`, `__getattr__` and `__dir__`."""
    names = sorted(name for name, (_, home) in _HOMES.items() if home == package)

    def get(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return _load(name)

    return names, get, lambda: list(sys.modules[package].__all__)


def is_built_in(func: Any) -> bool:
    """Tell a function of pipekit's own. That matters only for its name, in text and in pickles."""
    return (getattr(func, "__module__", None) or "").startswith("pipekit.")
