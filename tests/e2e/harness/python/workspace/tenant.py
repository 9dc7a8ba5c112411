"""One test's share of the workspace: its credentials, its catalog, its faults and a record of what it did."""

import secrets
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .catalog import Metastore

if TYPE_CHECKING:
    from .statement import Statement


@dataclass
class Fault:
    kind: str
    containing: str = ""
    times: int = 1
    after: int = 0
    status: int = 503
    seconds: float = 0
    rows: int = 1


@dataclass
class Hold:
    subject: str
    released: threading.Event
    ended: threading.Event | None


class Tenant:
    def __init__(self, catalog: str, folder: Path) -> None:
        self.catalog = catalog
        self.store = Metastore(catalog, folder / catalog)
        self.token = f"dapi{secrets.token_hex(16)}"
        self.client_id = f"client-{secrets.token_hex(8)}"
        self.client_secret = f"dose{secrets.token_hex(16)}"
        self.warehouse = secrets.token_hex(8)
        # Whether each is still valid.
        self.oauth_tokens: dict[str, bool] = {}
        self.statements: dict[str, Statement] = {}
        self.faults: list[Fault] = []
        self.holds: list[Hold] = []
        self.most_concurrent = 0
        self._lock = threading.Lock()

    def fault(self, kind: str, subject: str) -> Fault | None:
        """Uses up one occurrence of the first fault that applies."""
        with self._lock:
            for fault in self.faults:
                if fault.kind == kind and fault.times and fault.containing in subject:
                    if fault.after:
                        fault.after -= 1
                        continue
                    fault.times -= 1
                    return fault
        return None

    def hold(self, kind: str, subject: str, ended: threading.Event | None = None) -> None:
        """Waits for the test's release, if such a fault applies. The release in turn waits for `ended`."""
        if self.fault(kind, subject):
            self.holds.append(hold := Hold(subject, threading.Event(), ended))
            hold.released.wait()

    def record(self, statement: "Statement") -> None:
        with self._lock:
            self.statements[statement.id] = statement
            unfinished = sum(not each.ended.is_set() for each in self.statements.values())
            self.most_concurrent = max(self.most_concurrent, unfinished)
