"""Finding a source's bookmark in the state, and keeping it in step with the sinks.

The state has three kinds of entry:

- A bookmark is a dict, as `Bookmark.at` makes it. Its key is the name that the user gave, or else
  a hash of where the source and the sinks lead.
- An alias, `{"see": key}`, leads to a bookmark that is stored under another key.
- An index lists the keys of the bookmarks that lead from one site to the same sinks.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from pipekit.core.credentials import secrets_of_variable
from pipekit.core.errors import DataError, PipelineError, to_stderr
from pipekit.core.labels import label
from pipekit.core.secrets import secrets_of
from pipekit.core.stage import Stage, variables_of, walk
from pipekit.core.traits import Role
from pipekit.plugin.bookmarks.clock import check_no_filter_on_the_clock
from pipekit.plugin.bookmarks.identity import Endpoints, as_text, described, slow_digest
from pipekit.plugin.bookmarks.migration import FormerBookmark
from pipekit.plugin.bookmarks.outputs import Outputs
from pipekit.plugin.bookmarks.routes import readers_in, sinks_in
from pipekit.plugin.bookmarks.sinks import appending_sinks, upserts
from pipekit.runtime.context import Context
from pipekit.runtime.needs import Needs
from pipekit.runtime.state import damaged
from pipekit.transport.transaction import Checkpoint, Transaction
from pipekit.values.digest import digest

_MOST_NAMES_SHOWN = 5


class _Found(NamedTuple):
    """A key of the state, with the bookmark that is stored under it."""

    key: str
    entry: Any
    """It is None if nothing is stored."""
    fits: bool = True
    """The entry was made with this pipeline's filters, paging and account."""


class Bookmark(Transaction):
    """The place that a source has reached, which is saved when the run commits.

    Unless it has a `name`, it belongs to the `sources` and the run's sinks. Other stages can change
    freely, except for filters, which decide what the bookmark covers. The account cannot change
    either. `about` is the field that the source goes by, if there is one.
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
        check_no_filter_on_the_clock(context, about)
        self.context = context
        self.name = name
        self.about = about
        self.reload = reload
        self.allow_duplicates = allow_duplicates
        self.allow_missing_output = allow_missing_output

        self.sinks = sinks_in(context.stages)
        self.upserts = bool(self.sinks) and all(map(upserts, self.sinks))
        self.appending = appending_sinks(context.stages)
        self._readers = readers_in(sources)
        self._resuming = [stage for stage in walk(context.stages) if stage.traits.resumes]

        environment = context.environment
        filters = [stage for stage in walk(context.stages) if stage.kind == "filter"]
        self._former = FormerBookmark((*sources, *self.sinks), filters, about, environment)
        self._ends = Endpoints([*self._readers, *self.sinks], environment)
        self._scope = as_text([described(filters, environment), self._ends.pagings])
        self._variables = ""
        """A hash of the names of the variables that hold the account's tokens."""
        if self._ends.account_variables:
            self._variables = digest(repr(self._ends.account_variables))
        self._slow_digest = cache(slow_digest)

        places = digest(as_text([about, self._ends.places]))
        self._own_key = self._numbered(f"bookmark-{places}", name)
        """The key that its settings give it."""
        self._index = f"index-{digest(as_text(self._ends.sites))}"
        self.key = self._own_key
        if name is not None:
            self.key = self._numbered(name)

        self.stored: Any = None
        self.is_reload = False
        self._has_noted_reload = False
        self._stored_outputs: dict[str, list[str]] = {}
        self._outputs: Outputs | None = None
        self._unsaved_index: list[str] = []
        self._is_unmigrated = False
        """It is a bookmark of 0.1.0, which an edit would lose until a run commits."""
        if context.state:
            context.join(self)
            context.declare(Needs(check=self._find_outputs))

    def load(self) -> Any:
        """Find the bookmark, and return its place. Return None if all records are to be read."""
        if self.context.state is None:
            return None
        found = self._find_unnamed() if self.name is None else self._find_named()
        self.key = found.key
        self.stored = found.entry
        self._index_when_all_are_loaded()
        if self.stored is None:
            return None
        last_reload = self.stored.get("reload", 0)
        if self.reload > last_reload:
            self.is_reload = True
            self.context.declare(Needs(reloads=not self.allow_duplicates))
            return None
        self.reload = last_reload
        self._stored_outputs = self.stored.get("outputs", {})
        return self.stored["place"]

    def at(self, place: Any) -> Checkpoint:
        """Return the checkpoint that saves a place, once all before it is committed."""
        if self.context.state is None:
            return Checkpoint(self.key)
        entry = {
            "scope": self._slow_digest(self._scope, self.key),
            "account": self._hash_of_account(self.key),
            "variables": self._variables,
            "by": self.about,
            "index": self._index if self.appending else None,
            "is_named": self.name is not None,
            "place": place,
        }
        return Checkpoint(self.key, entry)

    @contextmanager
    def hinting_at_name(self) -> Iterator[None]:
        """Tell how to keep the bookmark, in any error that asks the user to edit the source."""
        try:
            yield
        except (DataError, PipelineError) as error:
            if self.stored is not None and self.name is None:
                error.args = (f'{error}; to keep the bookmark, add name="{self.key}"',)
                self._is_unmigrated = False
            raise

    # Taking part in a commit.

    def confirm_checkpoints(self, reached: dict[str | None, Checkpoint]) -> None:
        """Check the outputs, some of which sinks find as they write, and add them to the entry."""
        assert self._outputs
        self._check_outputs(self._outputs)
        checkpoint = reached.get(self.key)
        if checkpoint:
            self._note_unknown_outputs(self._outputs)
            entry = checkpoint.value | {"outputs": self._outputs.stored(), "reload": self.reload}
            reached[self.key] = replace(checkpoint, value=entry)

    def prepare(self) -> None:
        if self._unsaved_index:
            self._put(self._index, self._unsaved_index)
            self._unsaved_index = []

    def commit(self) -> None:
        self._is_unmigrated = False

    def rollback(self) -> None:
        if self._is_unmigrated and not self.context.options.dry_run:
            to_stderr(f'note: if you edit the source, keep its bookmark with name="{self.key}"')

    # Reading and writing the state.

    def _get(self, key: str) -> _Found:
        """Return the bookmark that a key leads to, also through an alias."""
        assert self.context.state
        entry = self.context.state.get(key)
        if isinstance(entry, dict) and isinstance(entry.get("see"), str):
            key = entry["see"]
            entry = self.context.state.get(key)
        if entry is not None and not _is_bookmark(entry):
            raise damaged(f"the bookmark {key}")
        return _Found(key, entry)

    def _put(self, key: str, value: Any) -> None:
        if self.context.state and not self.context.options.dry_run:
            self.context.state.put(key, value)

    def _numbered(self, key: str, name: str | None = None) -> str:
        """Return the key, with a number added if an equal source of this run has it."""
        uses: Counter[tuple[str, str | None]] = self.context.shared(Bookmark, Counter)
        uses[key, name] += 1
        number = uses[key, name]
        return key if number == 1 else f"{key}-{number}"

    def _hash_of_account(self, key: str) -> str:
        """Hash the account. Config files are read anew, as a tap may write a new token to one."""
        return self._slow_digest(as_text([self._ends.account, self._ends.configs()]), key)

    def _is_of_another_account(self, found: _Found) -> bool:
        """Tell whether an entry was made with another token from another variable."""
        if not self._variables or found.entry.get("variables") in (None, "", self._variables):
            return False
        return bool(found.entry.get("account") != self._hash_of_account(found.key))

    # Finding the bookmark by the pipeline's settings.

    def _find_unnamed(self) -> _Found:
        found = self._search()
        if not found.fits:
            raise PipelineError(
                "the bookmark was made by a pipeline with this source and sink, "
                "but other filters or paging, another token or another config\n"
                f'to go on from it, add name="{found.key}"; to start afresh, give any other name='
            )
        if _is_of_first_release(found.entry):
            self._migrate(found)
        return found

    def _migrate(self, found: _Found) -> None:
        """Rewrite a bookmark of 0.1.0. It keeps its key, and today's key becomes an alias."""
        own = self._get_own()
        self.key = found.key
        self._is_unmigrated = True
        self._put(found.key, self.at(found.entry["place"]).value)
        if own.entry is None:
            self._put(own.key, {"see": found.key})

    def _search(self) -> _Found:
        """Look under the key that 0.1.0 gave these settings, and then under today's."""
        found = self._get(self._numbered(self._former.key(), self.name))
        if found.entry is None:
            found = self._get_own()
        if found.entry is not None:
            return found._replace(fits=self._fits(found, self._former))
        for form in self._former.earlier_forms():
            earlier = self._get(form.key())
            if _is_of_first_release(earlier.entry):
                return earlier._replace(fits=self._fits(earlier, form))
        return found

    def _fits(self, found: _Found, former: FormerBookmark) -> bool:
        """Tell whether an entry was made with this pipeline's filters, paging and account."""
        scope: str = found.entry["scope"]
        if _is_of_first_release(found.entry):
            has_same_paging = former.paging() == self._former.paging()
            return bool(has_same_paging) and scope == former.scope(found.key)
        if scope != self._slow_digest(self._scope, found.key):
            return False
        return bool(found.entry.get("account") == self._hash_of_account(found.key))

    def _get_own(self) -> _Found:
        """Look under today's key. Each account after the first has its hash added to that."""
        first = self._get(self._own_key)
        if first.entry is None:
            return first
        account = self._slow_digest(as_text(self._ends.account), first.key)
        separate = self._get(f"{self._own_key}-{account}")
        if separate.entry or self._is_of_another_account(first):
            return separate
        return first

    # Finding it by its name.

    def _find_named(self) -> _Found:
        """Find the bookmark by name. A new name takes over the pipeline's unnamed bookmark."""
        named = self._get_named()
        if named.entry is not None or self._has_unnamed_twin():
            return named
        unnamed = self._search()
        if unnamed.entry is None or not unnamed.fits or unnamed.entry.get("is_named"):
            return named
        self.key = unnamed.key
        self._put(named.key, {"see": unnamed.key})
        self._put(unnamed.key, unnamed.entry | self.at(unnamed.entry["place"]).value)
        return unnamed

    def _get_named(self) -> _Found:
        """Look under the name. One that is a secret is stored as a hash."""
        hashed_key = f"name-{self._slow_digest(self.key, 'name')}"
        hashed = self._get(hashed_key)
        if hashed.entry is not None:
            return hashed
        plain = self._get(self.key)
        if plain.key == self.key and self._is_name_secret():
            return plain._replace(key=hashed_key)
        return plain

    def _is_name_secret(self) -> bool:
        secrets: set[str] = set()
        for stage in [*self._readers, *self.sinks]:
            secrets.update(secrets_of(stage))
            for variable in variables_of(stage):
                value = self.context.environment(variable)
                secrets.add(value)
                secrets.update(secrets_of_variable(value))
        return self.name in secrets

    def _has_unnamed_twin(self) -> bool:
        """Tell whether the run has an equal source with no name, which keeps that bookmark."""
        environment = self.context.environment
        unnamed = [source for source in self._resuming if not _has_name(source)]
        theirs = [described(readers_in([source]), environment) for source in unnamed]
        return described(self._readers, environment) in theirs

    # The index, by which an edited source is kept from adding its records to the sinks again.

    def _index_when_all_are_loaded(self) -> None:
        """Wait for the run's last bookmark, so that none takes another for that of an old query."""
        loaded: list[Bookmark] = self.context.shared((Bookmark, "loaded"), list)
        loaded.append(self)
        if len(loaded) == len(self._resuming):
            for bookmark in loaded:
                bookmark._enter_in_index(loaded)

    def _enter_in_index(self, loaded: Sequence["Bookmark"]) -> None:
        """Add the bookmark to the index, only once, so that runs with other ones can overlap."""
        if self.stored is not None and self.stored.get("index") == self._index:
            return
        is_second_account = self.key.startswith(f"{self._own_key}-")
        if not (self.appending or is_second_account):
            return
        listed_keys = self._keys_in_index()
        keys_of_run = [bookmark.key for bookmark in loaded if bookmark._index == self._index]
        if self.stored is None and self.name is None:
            others = [key for key in listed_keys if key not in keys_of_run]
            if not self.appending:
                others = [key for key in others if key.startswith(self._own_key)]
            self._refuse_to_repeat(others)
        self._unsaved_index = list(dict.fromkeys(listed_keys + keys_of_run))

    def _keys_in_index(self) -> list[str]:
        assert self.context.state
        keys = self.context.state.get(self._index) or []
        if not (isinstance(keys, list) and all(isinstance(key, str) for key in keys)):
            raise damaged(f"the entry {self._index}")
        return keys

    def _refuse_to_repeat(self, keys: list[str]) -> None:
        """Refuse a new bookmark if this account has fed the sinks under one of these keys."""
        entries = {}
        for found in map(self._get, keys):
            if found.entry is not None and not self._is_of_another_account(found):
                entries[found.key] = found.entry
        if not entries:
            return
        names = [f'name="{key}"' for key, entry in entries.items() if entry.get("by") == self.about]
        go_on = f"to go on from there, add {' or '.join(names)}; " if names else ""
        raise PipelineError(
            "this source has fed these sinks under another bookmark, with another query, params, "
            f"token or by, so their records could come twice\n{go_on}"
            "to start afresh, so that all records come again, give a new name="
        )

    # Checking that the tables and files hold what the bookmark says they do.

    def _find_outputs(self) -> None:
        self._outputs = Outputs(self.context, self.sinks, self._stored_outputs)
        self._check_outputs(self._outputs)

    def _check_outputs(self, outputs: Outputs) -> None:
        if self.is_reload:
            if not self.allow_duplicates:
                self._check_no_duplicates(outputs)
        elif self.stored is not None and not self.allow_missing_output:
            self._check_none_is_missing(outputs)

    def _check_no_duplicates(self, outputs: Outputs) -> None:
        names = outputs.holding_records()
        if not names:
            return
        shown = ", ".join(names[:_MOST_NAMES_SHOWN])
        if len(names) > _MOST_NAMES_SHOWN:
            shown += f" and {len(names) - _MOST_NAMES_SHOWN:,} more"
        raise PipelineError(
            f"reload={self.reload} would add all records to those that are still in "
            f"{self.context.hide(shown)}\n"
            "first delete each such file, or empty each such table; if their records came from "
            "elsewhere, give the source allow_duplicates=True"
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

    def _note_unknown_outputs(self, outputs: Outputs) -> None:
        """Warn, once in a reload, of each sink that appends to something that cannot be checked."""
        if not self.is_reload or self.allow_duplicates or self._has_noted_reload:
            return
        self._has_noted_reload = True
        for sink in outputs.sinks_without_output():
            if any(sink is appending for appending in self.appending):
                self.context.notice(
                    f"reload={self.reload} gave all records to {label(sink)} again, "
                    "which may now hold some twice"
                )


def _has_name(source: Stage) -> bool:
    return any(name is not None for name in source.settings_with(Role.BOOKMARK).values())


def _is_bookmark(entry: Any) -> bool:
    """Tell whether an entry of the state has the shape of a bookmark."""
    if not isinstance(entry, dict) or "scope" not in entry or "place" not in entry:
        return False
    return isinstance(entry.get("reload", 0), int) and isinstance(entry.get("outputs", {}), dict)


def _is_of_first_release(entry: Any) -> bool:
    """Tell whether there is an entry, and 0.1.0 has written it."""
    return entry is not None and "variables" not in entry
