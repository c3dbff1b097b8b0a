"""Importing the packages that only some users need."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from pipekit.errors import PipelineError


def optional(module: str, extra: str) -> Any:
    """Import a module, or say how to install the extra that has it."""
    try:
        return import_module(module)
    except ImportError as error:
        packages = " ".join(f"'{one}'" for one in _packages_of(extra) or [f".[{extra}]"])
        raise PipelineError(
            f"this needs pipekit's {extra} extra ({error})\npip install {packages}"
        ) from None


def _packages_of(extra: str) -> list[str]:
    """List an extra's packages. On the package index, the name pipekit is another project's."""
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        parts = (one.partition(";") for one in metadata.requires("pipekit") or ())
        return [package.strip() for package, _, marker in parts if f"'{extra}'" in marker]
    return []
