"""Importing the packages that only some users need."""

import re
from contextlib import suppress
from importlib import import_module
from typing import Any

from pipekit.core.errors import PipelineError

OLDEST_VERSIONS = {
    "croniter": "6.0",
    "distributed": "2025.1",
    "psycopg": "3.2.3",
    "pyarrow": "21",
    "python_calamine": "0.12",
    "redis": "5.2.1",
    "rq": "3.1",
    "s3fs": "2025.10",
    "xlsxwriter": "3.3.7",
    "yaml": "6.0.1",
}
"""The lower bounds of the extras. pip holds a package to them only if its extra is asked for."""


def optional(module: str, extra: str) -> Any:
    """Import a module. If it is missing, broken or too old, say how to install its extra."""
    package = module.partition(".")[0]
    try:
        imported = import_module(module)
    except Exception as error:  # a package built for another numpy raises all kinds
        reason = " ".join(str(error).split())
        raise PipelineError(
            f"this needs pipekit's {extra} extra ({reason})\n{_install_command(extra)}"
        ) from None
    version = _version_of(package)
    oldest = OLDEST_VERSIONS.get(package)
    if version and oldest and _release(version) < _release(oldest):
        raise PipelineError(
            f"this needs {package.replace('_', '-')} {oldest} or later, "
            f"and {version} is installed: {_install_command(extra)}"
        )
    return imported


def _version_of(package: str) -> str | None:
    """Return the version of a package. A frozen program may have no record of it."""
    if version := getattr(import_module(package), "__version__", None):
        return str(version)
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _install_command(extra: str) -> str:
    packages = _packages_of(extra) or [f".[{extra}]"]
    return "pip install " + " ".join(f"'{package}'" for package in packages)


def _packages_of(extra: str) -> list[str]:
    """List an extra's packages. On the package index, the name pipekit is another project's."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        parts = (one.partition(";") for one in metadata.requires("pipekit") or ())
        return [package.strip() for package, _, marker in parts if f"'{extra}'" in marker]
    return []
