"""A table's transaction log.

Commits other than Sail's are written here, which lets one replace a table's schema, mapping and rows together,
keep its id, and bear Databricks' name for the operation.
"""

import json
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any

from . import storage
from .datatypes import Field
from .errors import SqlError
from .lexer import quote

Action = dict[str, Any]
# Before the name of a property that Sail must not see.
HIDDEN = "standIn."


def now() -> int:
    return int(time.time() * 1000)


@dataclass
class Snapshot:
    version: int = -1
    metadata: Action = field(default_factory=dict)
    protocol: Action = field(default_factory=dict)
    files: dict[str, Action] = field(default_factory=dict)
    commit: Action = field(default_factory=dict)

    @property
    def fields(self) -> list[Field]:
        return json.loads(self.metadata["schemaString"])["fields"]

    @property
    def properties(self) -> dict[str, str]:
        return {key.removeprefix(HIDDEN): value for key, value in self.metadata.get("configuration", {}).items()}

    @property
    def row_count(self) -> int:
        def live(add: Action) -> int:
            return json.loads(add["stats"])["numRecords"] - (add.get("deletionVector") or {}).get("cardinality", 0)

        return sum(map(live, self.files.values()))

    def after(self, actions: list[Action]) -> "Snapshot":
        def every(kind: str) -> list[Action]:
            return [action[kind] for action in actions if kind in action]

        removed = {remove["path"] for remove in every("remove")}
        files = {path: add for path, add in self.files.items() if path not in removed}
        return replace(
            self,
            version=self.version + 1,
            metadata=[self.metadata, *every("metaData")][-1],
            protocol=[self.protocol, *every("protocol")][-1],
            files=files | {add["path"]: add for add in every("add")},
            commit=[{}, *every("commitInfo")][-1],
        )

    def removals(self) -> list[Action]:
        kept = ("path", "partitionValues", "size", "deletionVector")
        common = {"dataChange": True, "deletionTimestamp": now(), "extendedFileMetadata": True}
        return [{"remove": {key: add[key] for key in kept if key in add} | common} for add in self.files.values()]


class Log:
    def __init__(self, location: str) -> None:
        self.location = location
        self.sql = f"delta.{quote(location)}"
        self._snapshots = [Snapshot()]
        self._reading = threading.Lock()

    def history(self) -> list[Snapshot]:
        with self._reading:
            while (content := storage.read(self._path(self._snapshots[-1].version + 1))) is not None:
                actions = [json.loads(line) for line in content.splitlines() if line]
                self._snapshots.append(self._snapshots[-1].after(actions))
            return self._snapshots[1:]

    def latest(self) -> Snapshot:
        return (self.history() or [Snapshot()])[-1]

    def at(self, version: int) -> Snapshot:
        history = self.history()
        if version >= len(history):
            available = f"Available versions: [0, {len(history) - 1}]."
            raise SqlError(
                "DELTA_VERSION_NOT_FOUND", f"Cannot time travel Delta table to version {version}. {available}"
            )
        return history[version]

    def commit(self, operation: str, parameters: dict[str, str], actions: list[Action]) -> None:
        """The caller holds the table's lock."""
        info = {"timestamp": now(), "operation": operation, "operationParameters": parameters}
        lines = [json.dumps(action) + "\n" for action in [{"commitInfo": info}, *actions]]
        storage.write(self._path(self.latest().version + 1), "".join(lines).encode())

    def _path(self, version: int) -> str:
        return f"{self.location}/_delta_log/{version:020}.json"
