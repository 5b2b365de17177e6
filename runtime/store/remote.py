"""Runs dispatch's look-ups on a server, and gives up on one that does not answer."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

from tilecl.runtime.store import engines
from tilecl.runtime.store.faults import fault
from tilecl.runtime.store.location import Server
from tilecl.runtime.store.rows import Row

#: With the time that it takes to import the drivers, this keeps a call's wait under 2 s.
ANSWER_SECONDS = 1.0


class Remote:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._engine = engines.engine(server).execution_options(isolation_level="AUTOCOMMIT")

    def query(self, sql: str, parameters: Mapping[str, object]) -> Sequence[Row]:
        # The driver's own timeout is 2 s at least, and covers neither DNS nor a frozen server.
        answer: Future[Sequence[Row]] = Future()
        threading.Thread(target=self._ask, args=(answer, sql, parameters), daemon=True).start()
        try:
            return answer.result(ANSWER_SECONDS)
        except TimeoutError:
            detail = f"no answer in {ANSWER_SECONDS:g} s"
            raise fault(self._server, "cannot be reached, or is locked", detail) from None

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
