"""What the names of Parquet files and their folders mean: to Spark, Hive, DuckDB and pandas."""

import glob
import os
import re
from fnmatch import fnmatch
from urllib.parse import unquote

from pipekit import DataError
from pipekit.plugin import find_files

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_ICEBERG_VERSION = re.compile(r"(v\d+|\d{5,}-[-\da-f]{36})(\.gz)?\.metadata\.json(\.gz)?")


def folder_fields(path: str) -> dict[str, str | None]:
    """Return the fields that folders such as `year=2024` stand for."""
    fields: dict[str, str | None] = {}
    for folder in os.path.dirname(path).split(os.sep):
        name, sign, value = folder.partition("=")
        if name and sign:
            fields[unquote(name)] = None if value in (NULL_FOLDER, "NULL") else unquote(value)
    return fields


def folder_keys(template: str) -> list[str]:
    """Return the keys that have a folder such as `year={year}` in a path."""
    folders = os.path.dirname(template).split(os.sep)
    matches = (re.fullmatch(r"(.+)=\{\1\}", folder) for folder in folders)
    return [match[1] for match in matches if match]


def _table_format(folder: str) -> str | None:
    """Name the kind of table that a folder is the root of, if any."""
    if os.path.lexists(os.path.join(folder, "_delta_log")):
        return "a Delta Lake"
    if os.path.lexists(os.path.join(folder, ".hoodie")):
        return "a Hudi"
    names = glob.iglob("*.metadata.json*", root_dir=os.path.join(folder, "metadata"))
    if any(map(_ICEBERG_VERSION.fullmatch, names)):
        return "an Iceberg"
    return None


def _refuse_table_formats(folders: set[str]) -> None:
    """Refuse folders within a table whose log says which of its files count."""
    seen: set[str] = set()
    for folder in map(os.path.abspath, sorted(folders)):
        while folder not in seen:
            seen.add(folder)
            if name := _table_format(folder):
                raise DataError(
                    f"{folder} is {name} table, whose files may hold rows that were removed\n"
                    "open it with its own library and give that to read_frame, or name one file"
                )
            folder = os.path.dirname(folder)


def _is_left_out(path: str, named: list[str]) -> bool:
    """Tell a writer's own files and folders, unless one of the `named` patterns asks for them."""
    *folders, file = path.split(os.sep)
    names = [folder for folder in folders if "=" not in folder]
    if not file.endswith(".parquet"):
        names.append(file)
    return any(
        name.startswith("_") and not any(name == one or fnmatch(name, one) for one in named)
        for name in names
    )


def find_parquet_files(pattern: str) -> list[str]:
    """Find files as `find_files` does, but for those such as `_SUCCESS` and `_temporary/`."""
    path = os.path.expanduser(pattern)
    if os.path.isdir(path):
        _refuse_table_formats({path})
    found = find_files(pattern)
    if found == [path]:
        return found
    _refuse_table_formats(set(map(os.path.dirname, found)))
    named = [part for part in path.split(os.sep) if part.startswith("_")]
    kept = [one for one in found if not _is_left_out(one, named)]
    if not kept:
        raise DataError(
            f"no file matches {pattern}, as a wildcard leaves out {found[0]}\n"
            "to read that, write the _ that starts its name or its folder's"
        )
    return kept


def key_pattern(template: str) -> str:
    """Return the wildcard for all files of a path such as `out/{day}.parquet`."""
    texts = re.split(r"(?:\{[^{}]*\})+", template)
    return "*".join(map(glob.escape, texts))


def files_of_other_keys(template: str, own: list[str]) -> list[str]:
    """Return the files that match a path's wildcard, in name order, but for a run's `own`."""
    written = set(map(os.path.normpath, own))
    found = map(os.path.normpath, glob.iglob(key_pattern(os.path.expanduser(template))))
    named = [part for part in os.path.expanduser(template).split(os.sep) if part.startswith("_")]
    named = list(map(key_pattern, named))
    return sorted(
        path
        for path in found
        if path not in written and os.path.isfile(path) and not _is_left_out(path, named)
    )
