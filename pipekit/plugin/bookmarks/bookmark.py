"""Finding a source's bookmark in the state, and keeping it in step with the sinks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

from pipekit.core.credentials import secrets_of_variable
from pipekit.core.errors import DataError, PipelineError, to_stderr
from pipekit.core.labels import label
from pipekit.core.secrets import secrets_of
from pipekit.core.stage import Stage, variables_of, walk
from pipekit.core.traits import Role
from pipekit.plugin.bookmarks.clock import check_no_filter_on_the_clock
from pipekit.plugin.bookmarks.identity import (
    Endpoints,
    as_text,
    described,
    slow_digest,
)
from pipekit.plugin.bookmarks.migration import FormerBookmark
from pipekit.plugin.bookmarks.outputs import Outputs
from pipekit.plugin.bookmarks.sinks import appending_sinks, upserts
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Needs
from pipekit.runtime.state import damaged
from pipekit.transport.transaction import Checkpoint, Transaction
from pipekit.values.digest import digest

MOST_NAMES = 5


def _readers(stages: Sequence[Stage]) -> list[Stage]:
    return [one for one in walk(tuple(stages)) if one.kind == "source" and not one.chains]


def _has_name(source: Stage) -> bool:
    return any(name is not None for name in source.settings_with(Role.BOOKMARK).values())


def _is_entry(stored: Any) -> bool:
    if not isinstance(stored, dict) or not stored.keys() >= {"scope", "place"}:
        return False
    return isinstance(stored.get("reload", 0), int) and isinstance(stored.get("outputs", {}), dict)


class Bookmark(Transaction):
    """Where a source has got to. Unless it has a name, it belongs to the source and the sinks.

    Other stages can change freely. Its `scope` cannot, as the filters decide what the bookmark
    covers, and nor can its `account`. An index lists the bookmarks that lead from one site to the
    same sinks, so that an edited source does not add its records to them again.
    """

    def __init__(
        self,
        context: Context,
        sources: Sequence[Stage],
        name: str | None,
        about: str = "",
        *,
        reload: int,
        allow_duplicates: bool,
        allow_missing_output: bool,
    ) -> None:
        self.context = context
        self.reload, self.allow_missing_output = reload, allow_missing_output
        self.allow_duplicates = allow_duplicates
        self.is_reload = self.has_noted_reload = False
        self.stored_outputs: dict[str, list[str]] = {}
        self.outputs: Outputs | None = None
        check_no_filter_on_the_clock(context, about)
        self.name, self.about, self.readers = name, about, _readers(sources)
        stages = list(walk(context.stages))
        self.resuming = [one for one in stages if one.traits.resumes]
        self.sinks = [one for one in stages if one.kind == "sink" and not one.chains]
        self.upserts = bool(self.sinks) and all(map(upserts, self.sinks))
        self.appending = appending_sinks(context.stages)
        filters = [one for one in stages if one.kind == "filter"]
        self.former = FormerBookmark((*sources, *self.sinks), filters, about, context.environment)
        self.ends = ends = Endpoints([*self.readers, *self.sinks], context.environment)
        self.scope = as_text([described(filters, context.environment), ends.pagings])
        self.variables = digest(repr(ends.account_variables)) if ends.account_variables else ""
        self.own_key = self._numbered(f"bookmark-{digest(as_text([about, ends.places]))}", name)
        self.key = self.own_key if name is None else self._numbered(name)
        self.index = f"index-{digest(as_text(ends.sites))}"
        self.stored: Any = None
        self.is_unsaved = False
        """Whether it is a bookmark of 0.1.0, which an edit would lose until a run commits."""
        self._digest = cache(slow_digest)
        self.index_keys: list[str] = []
        if context.state:
            context.join(self)
            context.declare(Needs(check=self._find_outputs))

    def _numbered(self, key: str, name: str | None = None) -> str:
        """Return the key, with a number added if an equal source of this run has it."""
        used: Counter[Any] = self.context.shared(Bookmark, Counter)
        used[key, name] += 1
        return key if used[key, name] == 1 else f"{key}-{used[key, name]}"

    def _account(self, key: str) -> str:
        """Hash the account. Config files are read anew, as a tap may write a new token to one."""
        return self._digest(as_text([self.ends.account, self.ends.configs()]), key)

    def _is_another_account(self, key: str, stored: Any) -> bool:
        """Return whether the entry was made with another token from another variable."""
        is_elsewhere = self.variables and stored.get("variables") not in (None, "", self.variables)
        return bool(is_elsewhere) and stored.get("account") != self._account(key)

    def _entry(self, key: str) -> tuple[str, Any]:
        """Return the key, after following any alias, and the entry that is stored under it."""
        assert self.context.state
        stored = self.context.state.get(key)
        if isinstance(stored, dict) and isinstance(stored.get("see"), str):
            key, stored = stored["see"], self.context.state.get(stored["see"])
        if stored is not None and not _is_entry(stored):
            raise damaged(f"the bookmark {key}")
        return key, stored

    def _put(self, key: str, value: Any) -> None:
        if self.context.state and not self.context.options.dry_run:
            self.context.state.put(key, value)

    def load(self) -> Any:
        """Find the bookmark, and return its place. None if all records are to be read."""
        if self.context.state is None:
            return None
        self.key, self.stored = self._unnamed() if self.name is None else self._named()
        loaded: list[Bookmark] = self.context.shared((Bookmark, "loaded"), list)
        loaded.append(self)
        if len(loaded) == len(self.resuming):
            for bookmark in loaded:
                bookmark._enter_in_index(loaded)
        if self.stored is None:
            return None
        last_reload = self.stored.get("reload", 0)
        if self.reload > last_reload:
            self.is_reload = True
            self.context.declare(Needs(reloads=not self.allow_duplicates))
            return None
        self.reload = last_reload
        self.stored_outputs = self.stored.get("outputs", {})
        return self.stored["place"]

    def _find_outputs(self) -> None:
        self.outputs = Outputs(self.context, self.sinks, self.stored_outputs)
        self._check_outputs(self.outputs)

    def _check_outputs(self, outputs: Outputs) -> None:
        if self.is_reload and not self.allow_duplicates:
            self._check_no_duplicates(outputs)
        if self.stored is not None and not (self.is_reload or self.allow_missing_output):
            self._check_none_is_missing(outputs)

    def _check_no_duplicates(self, outputs: Outputs) -> None:
        names = outputs.holding_records()
        if not names:
            return
        shown = ", ".join(names[:MOST_NAMES])
        if len(names) > MOST_NAMES:
            shown += f" and {len(names) - MOST_NAMES:,} more"
        raise PipelineError(
            f"reload={self.reload} would add all records to those that are still in "
            f"{self.context.hide(shown)}\n"
            "first delete each such file, or empty each such table; if their records came from "
            "elsewhere, give the source allow_duplicates=True"
        )

    def _note_unseen_outputs(self, outputs: Outputs) -> None:
        if not self.is_reload or self.allow_duplicates or self.has_noted_reload:
            return
        self.has_noted_reload = True
        for sink in outputs.unseen():
            if any(sink is one for one in self.appending):
                self.context.notice(
                    f"reload={self.reload} gave all records to {label(sink)} again, "
                    "which may now hold some twice"
                )

    def _check_none_is_missing(self, outputs: Outputs) -> None:
        if output := outputs.dropped():
            raise PipelineError(
                f"{output.dropped_by} drops {self.context.hide(output.name)}, with the records "
                "that earlier runs wrote, and it would be made again from only the new ones\n"
                f"take that out of {output.dropped_by}; "
                "to keep only the new ones, give the source allow_missing_output=True"
            )
        if name := outputs.gone():
            raise PipelineError(
                f"{self.context.hide(name)} is gone, with the records that earlier runs wrote, "
                "and would be made again from only the new ones\n"
                f"to load all records again, give the source reload={self.reload + 1}; "
                "to go on with only the new ones, give it allow_missing_output=True"
            )

    def confirm_checkpoints(self, reached: dict[str | None, Checkpoint]) -> None:
        """Check the outputs, some of which sinks find as they write, and add them to the entry."""
        assert self.outputs
        self._check_outputs(self.outputs)
        if checkpoint := reached.get(self.key):
            self._note_unseen_outputs(self.outputs)
            entry = checkpoint.value | {"outputs": self.outputs.stored(), "reload": self.reload}
            reached[self.key] = replace(checkpoint, value=entry)

    def _unnamed(self) -> tuple[str, Any]:
        key, stored, fits = self._search()
        if not fits:
            raise PipelineError(
                "the bookmark was made by a pipeline with this source and sink, "
                "but other filters or paging, another token or another config\n"
                f'to go on from it, add name="{key}"; to start afresh, give any other name='
            )
        if stored is not None and "variables" not in stored:  # it keeps the key that 0.1.0 gave it
            own_key, own = self._own_entry()
            self.key, self.is_unsaved = key, True
            self._put(key, self.at(stored["place"]).value)
            if own is None:
                self._put(own_key, {"see": key})
        return key, stored

    def _named(self) -> tuple[str, Any]:
        """Find the bookmark by name. A new name takes over the pipeline's unnamed bookmark."""
        hidden = f"name-{self._digest(self.key, 'name')}"
        key, stored = self._entry(hidden)
        if stored is None:
            key, stored = self._entry(self.key)
            key = hidden if key == self.key and self._is_name_secret() else key
        if stored is not None or self._has_unnamed_twin():
            return key, stored
        old_key, old, fits = self._search()
        if old is None or not fits or old.get("is_named"):
            return key, None
        self.key = old_key
        self._put(key, {"see": old_key})
        self._put(old_key, old | self.at(old["place"]).value)
        return old_key, old

    def _is_name_secret(self) -> bool:
        ends = [*self.readers, *self.sinks]
        values = [self.context.environment(name) for one in ends for name in variables_of(one)]
        secrets = chain(values, *map(secrets_of_variable, values), *map(secrets_of, ends))
        return self.name in set(secrets)

    def _has_unnamed_twin(self) -> bool:
        unnamed = [one for one in self.resuming if not _has_name(one)]
        theirs = [described(_readers([one]), self.context.environment) for one in unnamed]
        return described(self.readers, self.context.environment) in theirs

    def _search(self) -> tuple[str, Any, bool]:
        """Find the key and entry by the settings, and return whether they fit this pipeline too."""
        former = self.former
        key, stored = self._entry(self._numbered(former.key(), self.name))
        if stored is None:
            key, stored = self._own_entry()
        for form in former.earlier_forms() if stored is None else ():
            earlier = self._entry(form.key())
            if earlier[1] is not None and "variables" not in earlier[1]:
                former, (key, stored) = form, earlier
                break
        if stored is None:
            return key, None, True
        if "variables" in stored:
            ours = self._digest(self.scope, key), self._account(key)
            return key, stored, (stored["scope"], stored.get("account")) == ours
        has_same_paging = former.paging() == self.former.paging()
        return key, stored, has_same_paging and stored["scope"] == former.scope(key)

    def _own_entry(self) -> tuple[str, Any]:
        key, stored = self._entry(self.own_key)
        if stored is None:
            return key, stored
        apart = self._entry(f"{self.own_key}-{self._digest(as_text(self.ends.account), key)}")
        return apart if apart[1] or self._is_another_account(key, stored) else (key, stored)

    def _enter_in_index(self, loaded: Sequence["Bookmark"]) -> None:
        """Add the bookmark to the index, only once, so that runs with other ones can overlap."""
        assert self.context.state
        if self.stored is not None and self.stored.get("index") == self.index:
            return
        is_second_account = self.key.startswith(f"{self.own_key}-")
        if not (self.appending or is_second_account):
            return
        keys = self.context.state.get(self.index) or []
        if not (isinstance(keys, list) and all(isinstance(key, str) for key in keys)):
            raise damaged(f"the entry {self.index}")
        ours = [one.key for one in loaded if one.index == self.index]
        if self.stored is None and self.name is None:
            rivals = [key for key in keys if self.appending or key.startswith(self.own_key)]
            self._refuse_to_repeat([key for key in rivals if key not in ours])
        self.index_keys = [*dict.fromkeys(keys + ours)]

    def _refuse_to_repeat(self, keys: list[str]) -> None:
        found = {key: stored for key, stored in map(self._entry, keys) if stored is not None}
        found = {key: one for key, one in found.items() if not self._is_another_account(key, one)}
        if not found:
            return
        names = [f'name="{key}"' for key, one in found.items() if one.get("by") == self.about]
        go_on = f"to go on from there, add {' or '.join(names)}; " if names else ""
        raise PipelineError(
            "this source has fed these sinks under another bookmark, with another query, params, "
            f"token or by, so their records could come twice\n{go_on}"
            "to start afresh, so that all records come again, give a new name="
        )

    def at(self, place: Any) -> Checkpoint:
        """Return the checkpoint that saves a place, once all before it is committed."""
        if self.context.state is None:
            return Checkpoint(self.key)
        entry = {
            "scope": self._digest(self.scope, self.key),
            "account": self._account(self.key),
            "variables": self.variables,
            "by": self.about,
            "index": self.index if self.appending else None,
            "is_named": self.name is not None,
        }
        return Checkpoint(self.key, entry | {"place": place})

    @contextmanager
    def hinting_at_name(self) -> Iterator[None]:
        """Add to an error that asks for another query the name that keeps the bookmark."""
        try:
            yield
        except (DataError, PipelineError) as error:
            if self.stored is not None and self.name is None:
                error.args = (f'{error}; to keep the bookmark, add name="{self.key}"',)
                self.is_unsaved = False
            raise

    def rollback(self) -> None:
        if self.is_unsaved and not self.context.options.dry_run:
            to_stderr(f'note: if you edit the source, keep its bookmark with name="{self.key}"')

    def commit(self) -> None:
        self.is_unsaved = False

    def prepare(self) -> None:
        if self.index_keys:
            self._put(self.index, self.index_keys)
            self.index_keys = []
