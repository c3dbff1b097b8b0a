"""What the names of Parquet files and their folders mean: to Spark, Hive, DuckDB and pandas."""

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
    with suppress(DataError):  # the folders above the files may be closed to this user
        if is_folder(os.path.join(folder, "_delta_log")):
            return "a Delta Lake"
        if is_folder(os.path.join(folder, ".hoodie")):
            return "a Hudi"
        if any(map(_ICEBERG_VERSION.fullmatch, _metadata_files(folder))):
            return "an Iceberg"
    return None


def _metadata_files(folder: str) -> list[str]:
    if not in_bucket(folder):
        return glob.glob("*.metadata.json*", root_dir=os.path.join(folder, "metadata"))
    found = list_files(f"{glob.escape(folder)}/metadata/*.metadata.json*")
    return [os.path.basename(one.path) for one in found]


def _possible_roots(folder: str) -> list[str]:
    """Return a folder and those above it. In a bucket each costs requests, so no partition."""
    if not in_bucket(folder):
        path = Path(os.path.abspath(folder))
        return [str(one) for one in (path, *path.parents)]
    scheme, _, *names = folder.rstrip("/").split("/")
    roots = accumulate(names, lambda above, name: f"{above}/{name}")
    return [f"{scheme}//{root}" for root in roots if "=" not in os.path.basename(root)]


def _refuse_table_formats(folders: set[str]) -> None:
    """Refuse folders within a table whose log says which of its files count."""
    for folder in dict.fromkeys(chain.from_iterable(map(_possible_roots, sorted(folders)))):
        if name := _table_format(folder):
            raise DataError(
                f"{folder} is {name} table, whose files may hold rows that were removed\n"
                "open it with its own library and give that to read_frame, or name one file"
            )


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
    """Find files as `find_files` does, or those below a folder.

    Those such as `_SUCCESS` and `_temporary/` are left out.
    """
    path = os.path.expanduser(pattern)
    may_be_folder = not in_bucket(path) or (glob.escape(path) == path and not file_info(path))
    if may_be_folder and is_folder(path):
        if not in_bucket(path):
            _refuse_table_formats({path})
        path = pattern = os.path.join(glob.escape(path), "**", "*")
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
    pattern = key_pattern(os.path.expanduser(template))
    if in_bucket(pattern):
        found = {one.path for one in list_files(pattern)} - set(own)
    else:
        files = filter(os.path.isfile, glob.iglob(pattern))
        found = set(map(os.path.normpath, files)) - set(map(os.path.normpath, own))
    named = [part for part in os.path.expanduser(template).split(os.sep) if part.startswith("_")]
    named = list(map(key_pattern, named))
    return sorted(path for path in found if not _is_left_out(path, named))
