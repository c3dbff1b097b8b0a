"""Telling new records from those that an earlier run has passed on."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any, Self

from pipekit.core.copies import snapshot
from pipekit.core.definition import Definition
from pipekit.core.errors import DataError, PipelineError, show
from pipekit.core.scalars import as_decimal
from pipekit.core.stage import Stage
from pipekit.core.traits import Traits
from pipekit.plugin.bookmarks.bookmark import Bookmark
from pipekit.plugin.bookmarks.identity import as_text, described
from pipekit.plugin.bookmarks.seen import Seen
from pipekit.runtime.state import damaged
from pipekit.values.digest import digest
from pipekit.values.fields import get_field, is_blank
from pipekit.values.order import (
    AGAIN,
    check_not_versions,
    check_same_form,
    meaning,
    rank_of,
    spelled_like,
    unordered,
    year_last,
)

MOST_YEARS_AHEAD = 10


class Watermark:
    """The newest value so far, and the records that were seen from `lookback` before it on.

    Whatever ranks below `bottom` is done. From there to `top`, a record is new unless it was seen.
    `edge` is the next run's bottom.
    """

    def __init__(self, seen: Seen, lookback: Any, stored: Any, *, in_order: bool) -> None:
        self.seen, self.by, self.lookback, self.in_order = seen, seen.by, lookback, in_order
        self.newest = self.top = self.bottom = self.start = None
        self.last_year = datetime.now().year + MOST_YEARS_AHEAD
        self.late_tie: Any = None
        """A value that a new record shares with one that an earlier run passed on."""
        self.days: set[str] | None = set()
        """The values so far, while each of them could be a date with its year last."""
        if stored and stored["newest"] is not None:
            if stored["by"] != self.by:
                raise PipelineError(
                    f"the bookmark follows {stored['by']}, not {self.by}\n"
                    f"give this one another name=; {AGAIN}"
                )
            self.newest, self.bottom = stored["newest"], stored["from"]
            self.top = meaning(self.newest)
            if self.bottom > self.top:
                raise ValueError("the window starts after its end")
            self.start = spelled_like(self.bottom, self.newest)
        self.edge: Any = self.bottom

    @classmethod
    def resume(
        cls,
        bookmark: Bookmark,
        place: Any,
        by: str,
        key: list[str],
        lookback: Any = None,
        *,
        stages: Sequence[Stage] = (),
        is_table: bool = False,
    ) -> Self:
        """Go on from the `place` that a bookmark has loaded, by the field `by`.

        `stages` are those that the records come through, and `is_table` says that all of a run's
        records have the same fields.
        """
        context = bookmark.context
        stored = place or {}
        if isinstance(stored, dict) and "files" in stored:
            raise PipelineError(
                f"the bookmark follows files, not {by}\nleave by= out, or give another name="
            )
        fingerprint = digest(as_text(described(stages, context.environment)))
        try:
            seen = Seen(by, key, fingerprint, stored, upserts=bookmark.upserts, is_table=is_table)
            return cls(seen, lookback or 0, stored, in_order=bool(context.options.commit_every))
        except PipelineError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError):
            raise damaged("the bookmark") from None

    def as_filter(self, name: str) -> Stage:
        """Return the stage that lets only new records through, under a name for errors."""
        return Stage(Definition(self.is_new, "filter", Traits(mutates=False)), alias=name)

    def is_new(self, record: Any) -> bool:
        """Tell whether no earlier run has passed a record on, and remember it."""
        value = get_field(record, self.by)
        if is_blank(value) or value != value:
            raise DataError(
                f"{self.by} is blank, so the record may be old or new\nfill it within the source"
            )
        rank = rank_of(value)
        if isinstance(rank, str) and isinstance(self.top, str):
            check_same_form(self.top, rank)
        elif type(value) is type(self.newest) is str and type(rank) is type(self.top) is Decimal:
            check_not_versions(self.newest, value)
        if isinstance(rank, datetime) and rank.year > self.last_year:
            raise DataError(
                f"{self.by} is {show(value)}, so far ahead that all later records would seem old\n"
                "correct it, add rejects=, or leave it out with where within the source"
            )
        if self.days is not None:
            if year_last(value):
                self.days.add(value)
            else:
                self.days = None
        try:
            if self.bottom is not None and rank < self.bottom:
                return False
            is_old = False
            if rank in self.seen.expected:
                is_old = self.seen.claim(rank, record)
                if not is_old:
                    self.late_tie = value
            if self.top is None or rank > self.top:
                self._advance(value, rank)
        except TypeError:
            raise DataError(
                f"{self.by} is {show(value)}, of another kind than {show(self.newest)}\n"
                f'to order ids as text, write derive({self.by}=f"#{{{self.by}}}")'
            ) from None
        if rank >= self.edge:
            for name in self.seen.key:
                get_field(record, name)  # fails now, and for this record
            self.seen.add(rank, snapshot(record), self.edge)
        elif self.in_order and not is_old:
            raise DataError(
                f"{self.by} is {show(value)}, after {show(self.newest)}\n"
                "with commit_every, the source must be in order, or within lookback= of it"
            )
        return not is_old

    def back_from(self, rank: Any) -> Any:
        """Return the start of the window that ends at a rank."""
        back = self.lookback
        if isinstance(rank, datetime) and not isinstance(back, timedelta):
            back = timedelta(seconds=float(back))
        return rank - (back if isinstance(back, timedelta) else as_decimal(back)) if back else rank

    def _advance(self, value: Any, rank: Any) -> None:
        edge = self.back_from(rank)
        self.newest, self.top = value, rank
        self.edge = edge if self.edge is None else max(edge, self.edge)

    def _check_days(self) -> None:
        """Refuse a numeral that ranks below the newest one, but would be later as a date."""
        top: Any = self.newest
        for day in sorted(self.days or ()) if year_last(top) else ():
            is_day_first = max(day[2:4], top[2:4]) <= "12"
            month = slice(2, 4) if is_day_first else slice(0)
            if day < top and (day[4:], day[month]) > (top[4:], top[month]):
                raise unordered(top, day, "may be dates")

    def stored(self) -> dict[str, Any]:
        """Return the place to give to `Bookmark.at`."""
        self._check_days()
        place = {"by": self.by, "newest": self.newest, "from": self.edge}
        return place | self.seen.stored(self.edge)
