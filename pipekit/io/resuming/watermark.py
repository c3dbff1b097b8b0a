"""Telling new records from those that an earlier run has passed on."""

import re
from collections import Counter
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from pipekit.engine.operations import NUMERAL
from pipekit.engine.state import damaged
from pipekit.engine.stored import pack
from pipekit.io.digest import digest
from pipekit.model.copies import snapshot
from pipekit.model.errors import DataError, PipelineError, show
from pipekit.model.fields import get_field, is_blank
from pipekit.model.values import as_decimal


def _rank(value: Any) -> Any:
    """A value in a form that orders rightly. Text may be a number, an ISO time or an id."""
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    if not isinstance(value, str):
        return as_decimal(value) if isinstance(value, float) else value
    if NUMERAL.fullmatch(value):
        return Decimal(value)
    with suppress(ValueError):
        return datetime.fromisoformat(value.strip())
    if re.search(r"[\s/.,]|^\d\d?-\w{1,9}-\d{2,4}$", value):
        raise DataError(
            f"{show(value)} has no sure order as text\nconvert it within the source of incremental"
        )
    return value


def _spelled_like(rank: Any, model: Any) -> Any:
    """A rank in the form that the source uses."""
    if rank == _rank(model):
        return model
    if not isinstance(rank, datetime):
        return type(model)(rank)
    if not isinstance(model, str):
        return rank if isinstance(model, datetime) else rank.date()
    if len(model) <= 10:
        return rank.date().isoformat()
    text = rank.isoformat(model[10])
    if "." in model:  # where times are compared as text, "30.5Z" would come before "30Z"
        text = (rank - timedelta(seconds=1)).isoformat(model[10], "seconds")
    return text.replace("+00:00", "Z") if model.endswith("Z") else text


class Watermark:
    """The newest value so far, and who was seen from `lookback` before it on.

    Whatever is older than `floor` is done. From there to `newest`, a record is new unless seen.
    """

    def __init__(
        self, by: str, key: list[str], lookback: Any, stored: Any, *, in_order: bool
    ) -> None:
        self.by, self.key, self.lookback, self.in_order = by, key, lookback, in_order
        self.newest: Any = None
        self.floor: Any = None
        self.seen: dict[Any, Counter[str]] = {}
        try:
            if stored is not None:
                self.newest, self.floor = stored["newest"], stored["from"]
                self.seen = {rank: Counter(marks) for rank, marks in stored["seen"]}
            self.top = _rank(self.newest)
            if stored is not None and (stored["by"] != by):
                raise PipelineError(
                    f"the bookmark follows {stored['by']}, not {by}\ngive this one another name="
                )
            if stored is not None and self.floor > self.top:
                raise ValueError
            self.start = None if stored is None else _spelled_like(self.floor, self.newest)
        except PipelineError:
            raise
        except (LookupError, TypeError, ValueError):
            raise damaged("the bookmark") from None
        self.unclaimed = {rank: marks.copy() for rank, marks in self.seen.items()}
        self.fresh: dict[Any, list[Any]] = {}
        self.edge = self.floor
        self.limit = 64

    def _mark(self, identity: Any) -> str:
        plain = pack(dict(sorted(identity.items())) if isinstance(identity, dict) else identity)[0]
        return digest(repr(plain))

    def is_new(self, record: Any) -> bool:
        value = get_field(record, self.by)
        if is_blank(value) or value != value:
            raise DataError(
                f"{self.by} is blank, so the record may be old or new\nfill it within the source"
            )
        rank = _rank(value)
        try:
            if self.floor is not None and rank < self.floor:
                return False
            identity = [get_field(record, name) for name in self.key] or snapshot(record)
            if rank in self.unclaimed and self.unclaimed[rank][mark := self._mark(identity)] > 0:
                self.unclaimed[rank][mark] -= 1
                return False
            self._note(value, rank, identity)
        except TypeError:
            raise DataError(
                f"{self.by} is {show(value)}, of another kind than {show(self.newest)}\n"
                f'to order ids as text, write derive({self.by}=f"#{{{self.by}}}")'
            ) from None
        return True

    def _note(self, value: Any, rank: Any, identity: Any) -> None:
        if self.top is None or rank > self.top:
            back = self.lookback
            if isinstance(rank, datetime) and not isinstance(back, timedelta):
                back = timedelta(seconds=float(back))
            edge = (
                rank - (back if isinstance(back, timedelta) else as_decimal(back)) if back else rank
            )
            self.newest, self.top = value, rank
            self.edge = edge if self.edge is None else max(edge, self.edge)
        if rank >= self.edge:
            ties = self.fresh.setdefault(rank, [])
            ties.append(identity)
            if len(ties) > 100:  # hashing is slow, but takes less room
                self.seen.setdefault(rank, Counter()).update(map(self._mark, self.fresh.pop(rank)))
        elif self.in_order:
            raise DataError(
                f"{self.by} is {show(value)}, after {show(self.newest)}\n"
                "with commit_every, the source must be in order, or within lookback= of it"
            )
        if len(self.fresh) + len(self.seen) > self.limit:
            self.seen = {rank: marks for rank, marks in self.seen.items() if rank >= self.edge}
            self.fresh = {rank: held for rank, held in self.fresh.items() if rank >= self.edge}
            self.limit = 64 + 2 * (len(self.fresh) + len(self.seen))

    def stored(self) -> Any:
        for rank, identities in self.fresh.items():
            if rank >= self.edge:
                self.seen.setdefault(rank, Counter()).update(map(self._mark, identities))
        self.fresh = {}
        self.seen = {rank: marks for rank, marks in self.seen.items() if rank >= self.edge}
        seen = [[rank, list(marks.elements())] for rank, marks in self.seen.items()]
        return {"by": self.by, "newest": self.newest, "from": self.edge, "seen": seen}
