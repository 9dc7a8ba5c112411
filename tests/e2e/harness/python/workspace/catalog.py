"""Unity Catalog: the names that one test can see, and what they stand for."""

import re
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from .datatypes import Field
from .delta_log import Log
from .errors import SqlError
from .lexer import quote

Name = tuple[str, ...]
HIVE = "hive_metastore"


@dataclass
class Table:
    log: Log
    external: bool
    comment: str | None = None
    key_name: str | None = None
    key: list[str] = field(default_factory=list)
    copied_files: set[str] = field(default_factory=set)
    masks: dict[str, str] = field(default_factory=dict)
    row_filter: tuple[str, list[str]] | None = None


@dataclass
class View:
    sql: str
    session: "Session"
    fields: list[Field]


class Metastore:
    def __init__(self, catalog: str, folder: Path) -> None:
        self.folder = folder
        self.catalogs = {catalog, HIVE}
        self.schemas: dict[Name, str | None] = {(each, "default"): None for each in self.catalogs}
        self.relations: dict[Name, Table | View] = {}
        self.volumes: dict[Name, Path] = {}
        self._locks: dict[Name, threading.Lock] = {}

    def lock(self, name: Name) -> threading.Lock:
        return self._locks.setdefault(name, threading.Lock())

    def new_path(self, kind: str) -> Path:
        (self.folder / kind).mkdir(parents=True, exist_ok=True)
        return self.folder / kind / uuid.uuid4().hex

    def as_sql(self, rows: pa.Table) -> str:
        """A relation that Sail can read these rows from."""
        path = self.new_path("scratch").with_suffix(".parquet")
        pq.write_table(rows, path)
        return f"parquet.{quote(str(path))}"

    def volume_path(self, path: str) -> Path | None:
        """Where `/Volumes/...` is on the disk, if the volume exists."""
        parts = [part for part in path.split("/") if part]
        volume = self.volumes.get(tuple(part.lower() for part in parts[1:4]))
        return volume.joinpath(*parts[4:]) if volume and parts[0] == "Volumes" and ".." not in parts else None


@dataclass
class Session:
    store: Metastore
    catalog: str
    schema: str = "default"

    def qualify(self, parts: list[str], levels: int = 3) -> Name:
        if len(parts) > levels:
            raise SqlError("REQUIRES_SINGLE_PART_NAMESPACE", f"{show(tuple(parts))} has too many parts.")
        name = tuple(part.lower() for part in [*[self.catalog, self.schema][: levels - len(parts)], *parts])
        if name[0] not in self.store.catalogs:
            raise SqlError("NO_SUCH_CATALOG_EXCEPTION", f"Catalog '{name[0]}' was not found.")
        return name

    def new_name(self, parts: list[str], levels: int = 3) -> Name:
        name = self.qualify(parts, levels)
        if not re.fullmatch(r"[A-Za-z0-9_]{1,255}" if name[0] == HIVE else r"[^. /\x00-\x1f\x7f]{1,255}", name[-1]):
            raise SqlError("INVALID_SCHEMA_OR_RELATION_NAME", f"{quote(name[-1])} is not a valid name.")
        if levels == 3:
            self.need_schema(name[:2])
        return name

    def need_schema(self, name: Name) -> None:
        if name not in self.store.schemas:
            raise SqlError("SCHEMA_NOT_FOUND", f"The schema {show(name)} cannot be found.")

    def relation(self, name: Name) -> Table | View:
        if not (found := self.store.relations.get(name)):
            raise SqlError("TABLE_OR_VIEW_NOT_FOUND", f"The table or view {show(name)} cannot be found.")
        return found

    def table(self, name: Name) -> Table:
        if isinstance(found := self.relation(name), View):
            raise SqlError("EXPECT_TABLE_NOT_VIEW", f"A table is expected, but {show(name)} is a view.")
        return found


def show(name: Name) -> str:
    return ".".join(map(quote, name))
