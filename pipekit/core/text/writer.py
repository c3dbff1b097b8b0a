"""Writing stages as text that reads back as equal stages."""

import os
import pathlib
import shutil
import sys
import tempfile
from typing import Any

from pipekit.core.catalogue import is_built_in
from pipekit.core.definition import Definition, Path, definition_of
from pipekit.core.errors import PipelineError
from pipekit.core.functions import is_curried, parts_of
from pipekit.core.labels import Writer, label, name_of, qualified_name
from pipekit.core.locations import check_local
from pipekit.core.secrets import secrets_within
from pipekit.core.stage import Stage, walk
from pipekit.core.text.names import PYTHONS_OWN, saved_name

HEADER = "# pipekit 1"


def names_of(stages: tuple[Stage, ...]) -> list[str]:
    """The text of each stage, which reads back as an equal stage."""
    writer = _Exact(stages)
    texts = []
    for number, stage in enumerate(stages, 1):
        try:
            texts.append(writer.stage(stage))
        except PipelineError as error:
            raise PipelineError(f"stage {number}, {label(stage)}, has no text: {error}") from None
    return texts


def save(stages: tuple[Stage, ...], path: Path) -> None:
    check_local(path)
    for stage in stages:
        if any(secrets_within([stage], suspects=False)):
            raise PipelineError(
                f"{label(stage)} holds a login or a token, which would be saved as plain text\n"
                'put that setting in an environment variable, and write env("NAME") in its place'
            )
    data, target = "\n".join([HEADER, *names_of(stages), ""]).encode(), pathlib.Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if os.fspath(path).startswith("/dev/") or not (target.is_file() and os.access(path, os.W_OK)):
        pathlib.Path(path).write_bytes(data)
        return
    # The old pipeline stays whole if the new one cannot be written.
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = pathlib.Path(shutil.copy(target, folder))
        draft.write_bytes(data)
        with draft.open("rb+") as file:
            os.fsync(file)
        draft.replace(target)


class _Exact(Writer):
    """Writes only what reads back as the same."""

    def __init__(self, stages: tuple[Stage, ...]) -> None:
        self.namesakes: dict[str, list[Definition]] = {}
        self.homes: set[str] = set()
        self.current = stages[:1]
        for stage in walk(stages):
            others = self.namesakes.setdefault(stage.alias or name_of(stage.definition.func), [])
            if stage.definition not in others:
                others.append(stage.definition)
            func = stage.definition.func
            self.homes.add("toolz.curried" if is_curried(func) else getattr(func, "__module__", ""))

    def stage(self, stage: Stage) -> str:
        outer, self.current = self.current, (stage,)
        func = stage.definition.func
        if parts_of(func) and not stage.alias and stage == Stage(Definition(func)):
            from pipekit.core.text.partials import partial_text

            text = partial_text(func, self, is_stage=True)
        else:
            text = super().stage(stage)
        self.current = outer
        return text

    def name(self, definition: Definition, alias: str | None) -> str:
        func, name = definition.func, alias or _own_name(definition)
        saved = saved_name(definition, name)
        others = self.namesakes.get(name, [])
        if "." not in saved and (len(others) > 1 or self._is_shadowed(name, definition)):
            is_ours = is_built_in(func) or PYTHONS_OWN.get(name) is func
            saved = f"pipekit.{name}" if is_ours else qualified_name(func, name)
        if sum(qualified_name(other.func, name) == saved for other in others) > 1:
            raise PipelineError(f"two different functions are named {saved}\nrename one")
        return saved

    def _is_shadowed(self, name: str, definition: Definition) -> bool:
        """Tell a built-in whose name means another function in a module that `use=` must give."""
        modules = (sys.modules.get(home) for home in self.homes - {"builtins"})
        theirs = (getattr(module, name, None) for module in modules)
        return is_built_in(definition.func) and any(
            callable(one) and not is_built_in(one) for one in theirs
        )

    def other(self, value: Any) -> str:
        from pipekit.core.text.objects import object_text

        return object_text(value, self.current[0], self)


def _own_name(definition: Definition) -> str:
    """Return the name that gives this very function."""
    func = definition.func
    name = str(getattr(func, "__name__", ""))
    if getattr(func, "__objclass__", None) is str and f"str.{name}" in PYTHONS_OWN:
        return f"str.{name}"
    at_home = getattr(sys.modules.get(getattr(func, "__module__", None) or ""), name, None)
    if at_home is not None and definition_of(at_home) == definition:
        return name
    from pipekit.core.text.objects import name_elsewhere

    return name_elsewhere(definition, at_home)
