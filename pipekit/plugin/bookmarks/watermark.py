"""Telling new records from those that an earlier run has passed on, by a field that grows.

The field's values are compared by their rank, which is the number or the time that they mean.
"""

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
from pipekit.values.bookmark_order import (
    AGAIN,
    check_not_versions,
    check_same_form,
    meaning,
    rank_of,
    spelled_like,
    unordered,
    year_last,
)
from pipekit.values.digest import digest
from pipekit.values.fields import get_field, is_blank

MOST_YEARS_AHEAD = 10


class Watermark:
    """The newest value of a field so far, and the records that were seen in a window below it.

    `newest` is that value, and `top` is its rank. A record that ranks below `bottom` is old. From
    there to `top`, a record is new unless it was seen. `start` is `bottom` as the source spells it,
    and `edge` is the next run's `bottom`.
    """

    def __init__(self, seen: Seen, lookback: Any, stored: Any, *, in_order: bool) -> None:
        self.seen = seen
        self.by = seen.by
        self.lookback = lookback
        self.in_order = in_order
        self.newest: Any = None
        self.top: Any = None
        self.bottom: Any = None
        self.start: Any = None
        self.late_tie: Any = None
        """A value that a new record shares with one that an earlier run passed on."""
        self._last_year = datetime.now().year + MOST_YEARS_AHEAD
        self._days: set[str] | None = set()
        """The values so far, while each of them could be a date with its year last."""
        if stored and stored["newest"] is not None:
            self._restore(stored)
        self.edge: Any = self.bottom

    def _restore(self, stored: Any) -> None:
        if stored["by"] != self.by:
            raise PipelineError(
                f"the bookmark follows {stored['by']}, not {self.by}\n"
                f"give this one another name=; {AGAIN}"
            )
        self.newest = stored["newest"]
        self.top = meaning(self.newest)
        self.bottom = stored["from"]
        if self.bottom > self.top:
            raise ValueError("the window starts after its end")
        self.start = spelled_like(self.bottom, self.newest)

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
        # This runs for each record, so its steps stay in one function, which saves their calls.
        value = get_field(record, self.by)
        if is_blank(value) or value != value:  # NaN differs from itself
            raise DataError(
                f"{self.by} is blank, so the record may be old or new\nfill it within the source"
            )
        rank = rank_of(value)
        if isinstance(rank, str) and isinstance(self.top, str):
            check_same_form(self.top, rank)
        elif type(value) is type(self.newest) is str and type(rank) is type(self.top) is Decimal:
            check_not_versions(self.newest, value)
        if isinstance(rank, datetime) and rank.year > self._last_year:
            raise DataError(
                f"{self.by} is {show(value)}, so far ahead that all later records would seem old\n"
                "correct it, add rejects=, or leave it out with where within the source"
            )
        if self._days is not None:
            if year_last(value):
                self._days.add(value)
            else:
                self._days = None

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
                get_field(record, name)  # a missing key must fail now, and for this record
            self.seen.add(rank, snapshot(record), self.edge)
        elif self.in_order and not is_old:
            raise DataError(
                f"{self.by} is {show(value)}, after {show(self.newest)}\n"
                "with commit_every, the source must be in order, or within lookback= of it"
            )
        return not is_old

    def back_from(self, rank: Any) -> Any:
        """Return the start of the window that ends at a rank."""
        lookback = self.lookback
        if not lookback:
            return rank
        if isinstance(lookback, timedelta):
            return rank - lookback
        if isinstance(rank, datetime):
            return rank - timedelta(seconds=float(lookback))
        return rank - as_decimal(lookback)

    def _advance(self, value: Any, rank: Any) -> None:
        edge = self.back_from(rank)
        self.newest = value
        self.top = rank
        if self.edge is None or edge >= self.edge:
            self.edge = edge

    def _check_days(self) -> None:
        """Refuse a numeral that ranks below the newest one, but would be later as a date."""
        if not (self._days and year_last(self.newest)):
            return
        for day in sorted(self._days):
            if day < self.newest and _is_later_as_date(day, self.newest):
                raise unordered(self.newest, day, "may be dates")

    def stored(self) -> dict[str, Any]:
        """Return the place to give to `Bookmark.at`."""
        self._check_days()
        place = {"by": self.by, "newest": self.newest, "from": self.edge}
        return place | self.seen.stored(self.edge)


def _is_later_as_date(numeral: str, other: str) -> bool:
    """Compare two numerals such as 31012024 by their years, and then by their months."""
    middle = slice(2, 4)
    year = slice(4, None)
    if numeral[year] != other[year]:
        return numeral[year] > other[year]
    is_middle_a_month = max(numeral[middle], other[middle]) <= "12"
    return is_middle_a_month and numeral[middle] > other[middle]
