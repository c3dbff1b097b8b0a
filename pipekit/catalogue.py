"""Where each public name lives, so that its module loads only when the name is first used."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

_MODULES = {
    "pipekit": {
        ".params": "param",
        ".protocols": "Checkpoint Layout Part Sink",
        ".runtime.report": "Report",
        ".text.available": "available",
        ".text.expr": "expr",
        ".trace": "TraceStep",
    },
    "pipekit.stages": {
        ".text": """strip lowercase uppercase remove_spaces collapse_spaces replace truncate words
            join_text""",
        ".letters": "remove_special_chars remove_accents snake_case",
        ".patterns": "sub",
        ".extracting": "extract",
        ".combinators": "each when recover do",
        ".computing": "where require expect derive fill",
        ".reshaping": "select drop rename strip_fields pluck explode flatten_fields number_rows",
        ".converting": "convert to_int to_float to_decimal to_bool to_date to_datetime",
        ".streams": "take skip unique batch unbatch",
        ".sorting": "sort",
        ".joining": "lookup join",
        ".subgroups": "per_group",
        ".pivoting": "melt pivot",
        ".describing": "describe",
        ".grouping": "aggregate fold",
        ".merging": "merge",
        ".branching": "branch",
        ".scaling.parallel": "parallel",
        ".retrying": "retry throttle",
    },
    "pipekit.io": {
        ".files.lines": "read_lines write_lines",
        ".files.csv_reader": "read_csv",
        ".files.csv_writer": "write_csv",
        ".files.json": "read_json read_jsonl write_json write_jsonl",
        ".files.table": "write_table",
        ".files.replay": "read_rejects",
        ".files.parquet_reader": "read_parquet",
        ".files.parquet_writer": "write_parquet",
        ".excel.reading": "read_excel",
        ".excel.writing": "write_excel",
        ".frames": "read_frame",
        ".http.source": "read_http",
        ".http.fetching": "fetch",
        ".sql.source": "read_sql",
        ".sql.sink": "write_sql",
        ".singer.reading": "read_singer",
        ".singer.writing": "write_singer",
        ".singer.tap": "singer_tap",
        ".singer.target": "singer_target",
        ".singer.routing": "on_stream",
        ".resuming.incremental": "incremental",
        "pipekit.definition": "env",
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
