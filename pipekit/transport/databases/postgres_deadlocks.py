"""Ending a wait for another connection of the same run, which the server cannot detect."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import psycopg

_WAITS_FOR_ANY = """
WITH RECURSIVE blockers(pid) AS (
    SELECT unnest(pg_blocking_pids($1))
    UNION SELECT unnest(pg_blocking_pids(pid)) FROM blockers
)
SELECT EXISTS (SELECT FROM blockers WHERE pid = ANY($2::int[]))
"""
CHECK_EVERY = 1.0


@dataclass
class DeadlockWatch:
    """Cancels the statement of a connection that waits for a lock of one of its peers.

    `pids` gives the server process of that connection, and then those of the peers.
    """

    link: psycopg.Connection[Any]
    connect: Callable[[], psycopg.Connection[Any]]
    pids: Callable[[], list[int | None]]

    def __post_init__(self) -> None:
        self.has_cancelled = False
        self.ended = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        while not self.ended.wait(CHECK_EVERY):
            if self.link.info.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                continue
            with suppress(psycopg.Error), closing(self.connect()) as observer:
                observer.autocommit = True
                own, *others = self.pids()
                if observer.execute(_WAITS_FOR_ANY, [own, others]).fetchone() == (True,):
                    self.has_cancelled = True
                    self.link.cancel_safe()
