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
from pipekit.stages.caching.fingerprint import Fingerprint, fingerprint
from pipekit.stages.caching.keys import key_of
from pipekit.stages.caching.results import pickled, unpickled
from pipekit.stages.caching.stores import FileStore, MemoryStore

HITS, MISSES = "cache hits", "cache misses"
_POLL_SECONDS = 0.005
_ABSENT = object()


@dataclass(eq=False)
class _Call:
    """A call that is under way."""

    thread: int = field(default_factory=threading.get_ident)
    waiter: Waiter = field(default_factory=WAITER.get)

    def can_be_awaited(self) -> bool:
        """Tell whether it can go on while the caller waits."""
        if self.thread != threading.get_ident():
            return True
        waiter = WAITER.get()
        return waiter is not self.waiter and not waiter.would_block_a_loop()


_UNDER_WAY: dict[Hashable, _Call] = {}
"""The calls of this process, by their store and their key."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_UNDER_WAY.clear)


def _fields_given_to(pipeline: Nested, binder: Binder) -> Callable[[Any], Any] | None:
    """Make the function that picks the fields, if the first stage reads only some by name."""
    if not (pipeline.stages and (as_expression := pipeline.stages[0].traits.as_expression)):
        return None
    nodes = list(pipeline.stages[0].ask(as_expression).root.walk())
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
        self.fields_of = _fields_given_to(pipeline, binder)
        self.converts = converts(pipeline.stages)
        self._fingerprint: Fingerprint | None = None

    def result_for(self, item: Any) -> Any:
        """Return the stored result, or else compute and store it."""
        code = self._fingerprint
        if code is None or self._is_stale(code):
            code = self._take_fingerprint()
        key = self._key(item, code)
        result = self._stored(key, code)
        if result is _ABSENT:
            return self._compute_once(item, key, code)
        return result

    def _is_stale(self, code: Fingerprint) -> bool:
        """Tell whether the code has changed. A run reads its constants once, as they may be big."""
        if not code.is_current():
            return True
        return self.binder.verb != "run" and not code.has_same_contents()

    def _take_fingerprint(self) -> Fingerprint:
        code = fingerprint(self.pipeline.stages, self.binder, self.version)
        if self.version is None and self.store.is_edit(code.stages, code.code):
            stages = " | ".join(map(label, self.pipeline.stages))
            note = f"the code of {stages} has changed, so its cached results are computed again"
            self.binder.tally.note(self.binder.hide(note))
        if isinstance(self.store, FileStore):
            numbers = [self.store.number_of_script(path) for path in code.scripts]
            if any(numbers):
                code = code._replace(code=code.code + repr(numbers).encode())
        self._fingerprint = code
        return code

    def _key(self, item: Any, code: Fingerprint) -> bytes:
        text = key_of(self.fields_of(item) if self.fields_of else item)
        spelling = self.binder.unknown_spelling if self.converts else None
        if spelling:  # what `1.299` means depends on the files of the run
            text += f" with {spelling.point}"
        return hashlib.blake2b(code.stages + code.code + text.encode(), digest_size=20).digest()

    def _stored(self, key: bytes, code: Fingerprint) -> Any:
        entry = self.store.get(key)
        if entry is None:
            return _ABSENT
        stored_at, data = entry
        if self.max_age is not None and time.time() - stored_at >= self.max_age:
            return _ABSENT
        try:
            result = unpickled(data, code.classes)
        except Exception:  # its class may be gone
            return _ABSENT
        self.binder.tally.count(HITS)
        return result

    def _compute_once(self, item: Any, key: bytes, code: Fingerprint) -> Any:
        """Wait for an equal call that is under way. If that one fails, make the call anew."""
        place = self.store.place, key
        call = _Call()
        while (first := _UNDER_WAY.setdefault(place, call)) is not call and first.can_be_awaited():
            WAITER.get().sleep(_POLL_SECONDS)  # a lock would block an event loop
        try:
            result = self._stored(key, code)
            if result is _ABSENT:
                result = self._compute(item)
                self.store.put(key, pickled(result, code.classes))
            return result
        finally:
            if first is call:
                _UNDER_WAY.pop(place, None)

    def _compute(self, item: Any) -> Any:
        self.binder.tally.count(MISSES)
        if self.pipeline.is_map:
            return self.pipeline.function(item)
        return self.pipeline.stream([item])
