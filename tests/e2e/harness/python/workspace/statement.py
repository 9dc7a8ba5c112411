"""A statement's life, from PENDING to its end."""

import threading
import traceback
import uuid
from typing import Any

from .catalog import Session
from .errors import SqlError
from .execute import bind, execute
from .result import Result
from .tenant import Tenant


class Statement:
    def __init__(self, tenant: Tenant, request: dict[str, Any]) -> None:
        self.id = str(uuid.uuid4())
        self.sql: str = request["statement"]
        self.status: dict[str, Any] = {"state": "PENDING"}
        self.result: Result | None = None
        self.cancelled = threading.Event()
        self.ended = threading.Event()
        self._tenant, self._request = tenant, request

    def run(self) -> None:
        try:
            self.status = {"state": self._run()}
        except SqlError as error:
            self._fail("BAD_REQUEST", str(error), error.sql_state)
        except Exception:
            self._fail("INTERNAL_ERROR", f"[STAND_IN_BUG] {traceback.format_exc()}", "XX000")
        self.ended.set()

    def _fail(self, code: str, message: str, sql_state: str) -> None:
        self.status = {"state": "FAILED", "error": {"error_code": code, "message": message}, "sql_state": sql_state}

    def _run(self) -> str:
        tenant, request = self._tenant, self._request
        if (slow := tenant.fault("slow_start", self.sql)) and self.cancelled.wait(slow.seconds):
            return "CANCELED"
        # From here on, a cancellation loses the race.
        self.status = {"state": "RUNNING"}
        tenant.hold("held_back", self.sql, self.ended)
        if tenant.fault("write_conflict", self.sql):
            message = "ConcurrentAppendException: Files were added to the table by a concurrent update."
            raise SqlError("DELTA_CONCURRENT_APPEND", message)
        session = Session(tenant.store, request.get("catalog") or tenant.catalog, request.get("schema") or "default")
        rows = execute(session, bind(self.sql, request.get("parameters") or []))
        if rows is not None:
            small = tenant.fault("small_chunks", self.sql)
            limit = len(rows) // 2 if tenant.fault("truncated", self.sql) else request.get("row_limit")
            self.result = Result(rows, request, limit, small.rows if small else None)
        return "SUCCEEDED"
