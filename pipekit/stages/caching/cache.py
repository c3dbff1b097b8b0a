"""Looking a result up, and computing it just once if it is not there."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from pipekit.core.binder import Binder, Nested
from pipekit.core.expression import FIELDS, Expression, Node
from pipekit.core.labels import label
from pipekit.core.waiting import WAITER, Waiter
from pipekit.expressions.conversions import converts
from pipekit.expressions.formula import Formula
from pipekit.stages.caching.fingerprint import Fingerprint, take_fingerprint
from pipekit.stages.caching.keys import key_of
from pipekit.stages.caching.results import pickled, unpickled
from pipekit.stages.caching.stores import FileStore, MemoryStore

HITS = "cache hits"
MISSES = "cache misses"
_POLL_SECONDS = 0.005
_ABSENT = object()


@dataclass(eq=False)
class _Call:
    """A call that is under way."""

    thread: int = field(default_factory=threading.get_ident)
    waiter: Waiter = field(default_factory=WAITER.get)

    def can_be_awaited(self) -> bool:
        """Tell whether this call can go on while the caller waits for it."""
        if self.thread != threading.get_ident():
            return True
        waiter = WAITER.get()
        return waiter is not self.waiter and not waiter.would_block_a_loop()


_UNDER_WAY: dict[Hashable, _Call] = {}
"""The calls of this process, by their store and their key."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_UNDER_WAY.clear)


def _field_picker(pipeline: Nested, binder: Binder) -> Callable[[Any], Any] | None:
    """Make the function that picks a record's fields, if the first stage reads only some."""
    if not pipeline.stages:
        return None
    first = pipeline.stages[0]
    if not first.traits.as_expression:
        return None
    nodes = list(first.ask(first.traits.as_expression).root.walk())
    if any(node.operation == "row" for node in nodes):
        return None
    fields = tuple(node for node in nodes if node.operation in FIELDS)
    return Formula(Expression(Node("tuple", None, fields), ""), binder, is_condition=False)


class Cache:
    """Some stages with their store, for one run or for the calls of one pipeline."""

    def __init__(
        self,
        binder: Binder,
        pipeline: Nested,
        store: MemoryStore | FileStore,
        version: str | int | None,
        max_age: float | None,
    ) -> None:
        self.binder = binder
        self.pipeline = pipeline
        self.store = store
        self.version = version
        self.max_age = max_age
        self._pick_fields = _field_picker(pipeline, binder)
        self._has_conversions = converts(pipeline.stages)
        self._sees_changes_in_place = binder.verb != "run"
        """A run reads the code's constants only once, as they may be big."""
        self._fingerprint: Fingerprint | None = None

    def result_for(self, item: Any) -> Any:
        """Return the stored result, or else compute and store it."""
        fingerprint = self._fingerprint
        if fingerprint is None or fingerprint.watchlist.has_changed(self._sees_changes_in_place):
            fingerprint = self._renew_fingerprint()
        key = self._key(item, fingerprint)
        result = self._look_up(key, fingerprint)
        if result is _ABSENT:
            return self._compute_once(item, key, fingerprint)
        return result

    def _renew_fingerprint(self) -> Fingerprint:
        fingerprint = take_fingerprint(self.pipeline.stages, self.binder, self.version)
        if self.version is not None:
            fingerprint = self._with_script_numbers(fingerprint)
        elif self.store.is_edit(fingerprint.stages, fingerprint.code):
            stages = " | ".join(map(label, self.pipeline.stages))
            note = f"the code of {stages} has changed, so its cached results are computed again"
            self.binder.tally.note(self.binder.hide(note))
        self._fingerprint = fingerprint
        return fingerprint

    def _with_script_numbers(self, fingerprint: Fingerprint) -> Fingerprint:
        """Keep apart two scripts that have the same file name and share a store."""
        if not isinstance(self.store, FileStore):
            return fingerprint
        numbers = [self.store.number_of_script(path) for path in fingerprint.scripts]
        if not any(numbers):
            return fingerprint
        return fingerprint._replace(code=fingerprint.code + repr(numbers).encode())

    def _key(self, item: Any, fingerprint: Fingerprint) -> bytes:
        if self._pick_fields:
            item = self._pick_fields(item)
        text = key_of(item)
        if self._has_conversions and self.binder.unknown_spelling:
            # What `1.299` means depends on the files of the run.
            text += f" with {self.binder.unknown_spelling.point}"
        data = fingerprint.stages + fingerprint.code + text.encode()
        return hashlib.blake2b(data, digest_size=20).digest()

    def _look_up(self, key: bytes, fingerprint: Fingerprint) -> Any:
        """Return a stored result, or `_ABSENT` if there is none that can be used."""
        entry = self.store.get(key)
        if entry is None:
            return _ABSENT
        stored_at, data = entry
        if self.max_age is not None and time.time() - stored_at >= self.max_age:
            return _ABSENT
        try:
            result = unpickled(data, fingerprint.classes)
        except Exception:  # its class may be gone
            return _ABSENT
        self.binder.tally.count(HITS)
        return result

    def _compute_once(self, item: Any, key: bytes, fingerprint: Fingerprint) -> Any:
        """Compute and store a result, unless an equal call that is under way does so first."""
        place = self.store.place, key
        call = _Call()
        first = _UNDER_WAY.setdefault(place, call)
        while first is not call and first.can_be_awaited():
            WAITER.get().sleep(_POLL_SECONDS)  # a lock would block an event loop
            first = _UNDER_WAY.setdefault(place, call)
        try:
            result = self._look_up(key, fingerprint)
            if result is _ABSENT:
                result = self._compute(item)
                self.store.put(key, pickled(result, fingerprint.classes))
            return result
        finally:
            if first is call:
                _UNDER_WAY.pop(place, None)

    def _compute(self, item: Any) -> Any:
        self.binder.tally.count(MISSES)
        if self.pipeline.is_map:
            return self.pipeline.function(item)
        return self.pipeline.stream([item])
