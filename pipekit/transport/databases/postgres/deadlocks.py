"""Ending a wait for another connection of the same run, which the server cannot detect."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress

import psycopg

from pipekit.transport.databases.postgres.connection import Connection

# Whether the process $1 waits, directly or through others, for one of the processes $2.
_WAITS_FOR_ANY = """
WITH RECURSIVE blockers(pid) AS (
    SELECT unnest(pg_blocking_pids($1))
    UNION SELECT unnest(pg_blocking_pids(pid)) FROM blockers
)
SELECT EXISTS (SELECT FROM blockers WHERE pid = ANY($2::int[]))
"""
_SECONDS_BETWEEN_CHECKS = 1.0


class DeadlockWatch:
    """A thread that cancels the statement of a connection that waits for a lock of its peers.

    `connect` opens another connection, from which to look. `pids` gives the server process of
    the watched connection, and then those of the peers.
    """

    def __init__(
        self,
        connection: Connection,
        connect: Callable[[], Connection],
        pids: Callable[[], list[int | None]],
    ) -> None:
        self.connection = connection
        self.connect = connect
        self.pids = pids
        self.has_cancelled = False
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def stop(self) -> None:
        """End the thread."""
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(_SECONDS_BETWEEN_CHECKS):
            if self.connection.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                self._cancel_if_blocked()

    def _cancel_if_blocked(self) -> None:
        with suppress(psycopg.Error), closing(self.connect()) as observer:
            observer.autocommit = True
            own, *peers = self.pids()
            [(is_blocked,)] = observer.execute(_WAITS_FOR_ANY, [own, peers])
            if is_blocked:
                self.has_cancelled = True
                self.connection.cancel_safe()
