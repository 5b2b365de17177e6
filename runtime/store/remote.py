"""Runs dispatch's look-ups on a server, and gives up on one that does not answer."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait

from sqlalchemy import event

from tilecl.runtime.store import engines
from tilecl.runtime.store.faults import fault
from tilecl.runtime.store.location import Server
from tilecl.runtime.store.rows import Row

#: With the time that it takes to import the drivers, this keeps a call's wait under 2 s.
ANSWER_SECONDS = 1.0
#: What a server gets on top, once it has let us in: a new connection takes many round trips.
SETUP_SECONDS = 2.0


class Remote:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._engine = engines.engine(server).execution_options(isolation_level="AUTOCOMMIT")
        self._admitted = threading.Event()
        event.listen(self._engine, "connect", lambda *_: self._admitted.set(), insert=True)

    def query(self, sql: str, parameters: Mapping[str, object]) -> Sequence[Row]:
        # The driver's own timeout is 2 s at least, and covers neither DNS nor a frozen server.
        answer: Future[Sequence[Row]] = Future()
        self._admitted.clear()
        threading.Thread(target=self._ask, args=(answer, sql, parameters), daemon=True).start()
        wait([answer], ANSWER_SECONDS)
        try:
            return answer.result(SETUP_SECONDS if self._admitted.is_set() else 0)
        except TimeoutError:
            raise fault(self._server, "cannot be reached, or is locked", "no answer") from None

    def close(self) -> None:
        self._engine.dispose()

    def _ask(
        self, answer: Future[Sequence[Row]], sql: str, parameters: Mapping[str, object]
    ) -> None:
        try:
            with engines.connected(self._engine, self._server) as connection:
                rows = engines.query(connection)(sql, parameters)
        except Exception as error:
            answer.set_exception(error)
        else:
            answer.set_result(rows)
