"""DESCRIBE DETAIL, DESCRIBE HISTORY, DESCRIBE TABLE and SHOW."""

import json
from typing import Any

import pyarrow as pa

from . import datatypes, delta_schema
from .catalog import Name, Session, Table, View
from .lexer import Cursor


def detail(session: Session, cursor: Cursor) -> pa.Table:
    name = session.qualify(cursor.name())
    cursor.finish()
    table = session.table(name)
    latest, location = table.log.latest(), table.log.location
    columns = """format STRING, id STRING, name STRING, description STRING, location STRING, createdAt TIMESTAMP,
        lastModified TIMESTAMP, partitionColumns ARRAY<STRING>, clusteringColumns ARRAY<STRING>, numFiles BIGINT,
        sizeInBytes BIGINT, properties MAP<STRING, STRING>, minReaderVersion INT, minWriterVersion INT,
        tableFeatures ARRAY<STRING>"""
    row = (
        *("delta", latest.metadata["id"], ".".join(name), table.comment, location),
        *(latest.metadata.get("createdTime", 0) * 1000, latest.commit.get("timestamp", 0) * 1000),
        *(latest.metadata["partitionColumns"], [], len(latest.files)),
        *(sum(add["size"] for add in latest.files.values()), latest.properties),
        *(latest.protocol["minReaderVersion"], latest.protocol["minWriterVersion"]),
        sorted(delta_schema.features(latest) or {"appendOnly", "invariants"}),
    )
    return datatypes.table_of(columns, [row])


def history(session: Session, cursor: Cursor) -> pa.Table:
    name = session.qualify(cursor.name())
    limit = cursor.number() if cursor.takes("LIMIT") else None
    cursor.finish()
    columns = """version BIGINT, timestamp TIMESTAMP, userId STRING, userName STRING, operation STRING,
        operationParameters MAP<STRING, STRING>, job STRING, notebook STRING, clusterId STRING, readVersion BIGINT,
        isolationLevel STRING, isBlindAppend BOOLEAN, operationMetrics MAP<STRING, STRING>, userMetadata STRING,
        engineInfo STRING"""
    rows = [
        (
            *(each.version, each.commit.get("timestamp", 0) * 1000, "1", "tester", each.commit.get("operation")),
            *(_texts(each.commit.get("operationParameters")), None, None, None),
            *(each.version - 1 if each.version else None, "WriteSerializable", each.commit.get("isBlindAppend")),
            *(_texts(each.commit.get("operationMetrics")), None, "stand-in"),
        )
        for each in session.table(name).log.history()[::-1][:limit]
    ]
    return datatypes.table_of(columns, rows)


def _texts(values: dict[str, Any] | None) -> dict[str, str]:
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in (values or {}).items()}


def columns(session: Session, cursor: Cursor) -> pa.Table:
    cursor.takes("TABLE")
    name = session.qualify(cursor.name())
    cursor.finish()
    relation = session.relation(name)
    fields = relation.fields if isinstance(relation, View) else relation.log.latest().fields
    rows = [(each["name"], datatypes.to_sql(each["type"], True), each["metadata"].get("comment")) for each in fields]
    return datatypes.table_of("col_name STRING, data_type STRING, comment STRING", rows)


def properties(session: Session, cursor: Cursor) -> pa.Table:
    name = session.qualify(cursor.name())
    cursor.finish()
    return datatypes.table_of("key STRING, value STRING", sorted(session.table(name).log.latest().properties.items()))


def schemas(session: Session, cursor: Cursor) -> pa.Table:
    (catalog,) = session.qualify(cursor.name() if cursor.takes("IN") or cursor.takes("FROM") else [], 1)
    cursor.finish()
    rows = [name[1:] for name in sorted(session.store.schemas) if name[0] == catalog]
    return datatypes.table_of("databaseName STRING", rows)


def tables(session: Session, cursor: Cursor) -> pa.Table:
    rows = [(*name[1:], False) for name in _relations_in(session, cursor)]
    return datatypes.table_of("database STRING, tableName STRING, isTemporary BOOLEAN", rows)


def views(session: Session, cursor: Cursor) -> pa.Table:
    rows = [(*name[1:], False) for name, each in _relations_in(session, cursor).items() if isinstance(each, View)]
    return datatypes.table_of("namespace STRING, viewName STRING, isTemporary BOOLEAN", rows)


def _relations_in(session: Session, cursor: Cursor) -> dict[Name, Table | View]:
    schema = session.qualify(cursor.name() if cursor.takes("IN") or cursor.takes("FROM") else [], 2)
    cursor.finish()
    session.need_schema(schema)
    return {name: each for name, each in sorted(session.store.relations.copy().items()) if name[:2] == schema}
