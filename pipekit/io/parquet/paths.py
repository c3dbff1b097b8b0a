"""Finding Parquet files, and what the names of their folders mean.

It follows the conventions of Hive, which Spark, DuckDB and pandas share. A folder such as
`year=2024` stands for a field, and a name that starts with `_` is no part of the data.
"""

import glob
import os
import re
from contextlib import suppress
from fnmatch import fnmatch
from itertools import accumulate, chain
from pathlib import Path
from urllib.parse import unquote

from pipekit import DataError
from pipekit.plugin import file_info, find_files, in_bucket, is_folder, list_files

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_ICEBERG_VERSION = re.compile(r"(v\d+|\d{5,}-[-\da-f]{36})(\.gz)?\.metadata\.json(\.gz)?")


def folder_fields(path: str) -> dict[str, str | None]:
    """Return the fields that folders such as `year=2024` stand for."""
    fields: dict[str, str | None] = {}
    for folder in os.path.dirname(path).split(os.sep):
        name, sign, value = folder.partition("=")
        if not (name and sign):
            continue
        is_null = value in (NULL_FOLDER, "NULL")
        fields[unquote(name)] = None if is_null else unquote(value)
    return fields


def folder_keys(template: str) -> list[str]:
    """Return the keys that have a folder such as `year={year}` in a path."""
    folders = os.path.dirname(template).split(os.sep)
    matches = (re.fullmatch(r"(.+)=\{\1\}", folder) for folder in folders)
    return [match[1] for match in matches if match]


def _table_format(folder: str) -> str | None:
    """Name the kind of table that a folder is the root of, if any."""
    with suppress(DataError):  # the folders above the files may be closed to this user
        if is_folder(os.path.join(folder, "_delta_log")):
            return "a Delta Lake"
        if is_folder(os.path.join(folder, ".hoodie")):
            return "a Hudi"
        if any(map(_ICEBERG_VERSION.fullmatch, _metadata_files(folder))):
            return "an Iceberg"
    return None


def _metadata_files(folder: str) -> list[str]:
    """Return the names of the files that would make a folder the root of an Iceberg table."""
    if not in_bucket(folder):
        return glob.glob("*.metadata.json*", root_dir=os.path.join(folder, "metadata"))
    found = list_files(f"{glob.escape(folder)}/metadata/*.metadata.json*")
    return [os.path.basename(one.path) for one in found]


def _possible_roots(folder: str) -> list[str]:
    """Return a folder and those above it, any of which may be the root of a table.

    In a bucket each look costs requests, so partitions such as `year=2024` are left out there.
    """
    if not in_bucket(folder):
        path = Path(os.path.abspath(folder))
        return [str(one) for one in (path, *path.parents)]
    scheme, _, *names = folder.rstrip("/").split("/")
    roots = accumulate(names, lambda above, name: f"{above}/{name}")
    return [f"{scheme}//{root}" for root in roots if "=" not in os.path.basename(root)]


def _refuse_table_formats(folders: set[str]) -> None:
    """Refuse folders within a table whose log says which of its files count."""
    roots = chain.from_iterable(map(_possible_roots, sorted(folders)))
    for folder in dict.fromkeys(roots):
        name = _table_format(folder)
        if name:
            raise DataError(
                f"{folder} is {name} table, whose files may hold rows that were removed\n"
                "open it with its own library and give that to read_frame, or name one file"
            )


def _underscore_names(pattern: str) -> list[str]:
    """Return the names in a path that start with `_`. Writing the `_` asks for such files."""
    return [name for name in pattern.split(os.sep) if name.startswith("_")]


def _is_left_out(path: str, asked_for: list[str]) -> bool:
    """Tell whether a file is a writer's own, such as `_SUCCESS`, and no pattern asks for it."""
    *folders, file = path.split(os.sep)
    names = [folder for folder in folders if "=" not in folder]
    if not file.endswith(".parquet"):
        names.append(file)
    for name in names:
        if not name.startswith("_"):
            continue
        if not any(name == pattern or fnmatch(name, pattern) for pattern in asked_for):
            return True
    return False


def _names_a_folder(path: str) -> bool:
    if in_bucket(path):
        has_wildcard = glob.escape(path) != path
        if has_wildcard or file_info(path):
            return False
    return is_folder(path)


def find_parquet_files(pattern: str) -> list[str]:
    """Find files as `find_files` does, or those below a folder.

    Those such as `_SUCCESS` and `_temporary/` are left out.
    """
    path = os.path.expanduser(pattern)
    if _names_a_folder(path):
        if not in_bucket(path):
            _refuse_table_formats({path})
        path = os.path.join(glob.escape(path), "**", "*")
        pattern = path
    found = find_files(pattern)
    if found == [path]:  # a file that is named in full is always read
        return found
    _refuse_table_formats(set(map(os.path.dirname, found)))
    asked_for = _underscore_names(path)
    kept = [file for file in found if not _is_left_out(file, asked_for)]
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
    """Return the files that match a path's wildcard, in name order, except a run's `own`."""
    template = os.path.expanduser(template)
    pattern = key_pattern(template)
    if in_bucket(pattern):
        found = {one.path for one in list_files(pattern)} - set(own)
    else:
        files = filter(os.path.isfile, glob.iglob(pattern))
        found = set(map(os.path.normpath, files)) - set(map(os.path.normpath, own))
    asked_for = list(map(key_pattern, _underscore_names(template)))
    return sorted(path for path in found if not _is_left_out(path, asked_for))
