"""Hands a statement to the code for its kind."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa

from . import alter_table, create_table, ddl, describe, dml, rewrite
from .catalog import Session
from .errors import SqlError
from .lexer import Cursor, literal, splice

KINDS: dict[str, Callable[[Session, Cursor], pa.Table | None]] = {
    "ALTER TABLE": alter_table.alter,
    "COPY INTO": dml.copy_into,
    "CREATE CATALOG": ddl.create_catalog,
    "CREATE OR REPLACE TABLE": partial(create_table.create, replace=True),
    "CREATE OR REPLACE VIEW": partial(ddl.create_view, replace=True),
    "CREATE SCHEMA": ddl.create_schema,
    "CREATE TABLE": create_table.create,
    "CREATE VIEW": ddl.create_view,
    "CREATE VOLUME": ddl.create_volume,
    "DELETE FROM": dml.change,
    "DESCRIBE DETAIL": describe.detail,
    "DESCRIBE HISTORY": describe.history,
    "DESCRIBE": describe.columns,
    "DROP TABLE": ddl.drop,
    "DROP VIEW": partial(ddl.drop, view=True),
    "INSERT INTO": dml.insert,
    "INSERT OVERWRITE": partial(dml.insert, overwrite=True),
    "MERGE INTO": dml.change,
    "RESTORE": dml.restore,
    "SHOW SCHEMAS": describe.schemas,
    "SHOW TABLES": describe.tables,
    "SHOW TBLPROPERTIES": describe.properties,
    "SHOW VIEWS": describe.views,
    "TRUNCATE TABLE": dml.truncate,
    "UPDATE": dml.change,
}


def execute(session: Session, sql: str) -> pa.Table | None:
    cursor = Cursor(sql)
    for words, run in KINDS.items():
        if cursor.takes(words):
            return run(session, cursor)
    return rewrite.query(session, sql)


def bind(sql: str, parameters: list[dict[str, str]]) -> str:
    if not parameters:
        return sql
    given = {parameter["name"]: parameter for parameter in parameters}
    cursor, edits = Cursor(sql), []
    while not cursor.done:
        start = cursor.start
        if cursor.take() == ":" and not (sql[start - 1].isalnum() or sql[start - 1] in "`_"):
            if not (parameter := given.get(name := cursor.identifier())):
                raise SqlError("UNBOUND_SQL_PARAMETER", f"Found the unbound parameter: {name}.")
            value = "NULL" if parameter.get("value") is None else literal(parameter["value"])
            edits.append((start, cursor.end, f"CAST({value} AS {parameter.get('type') or 'STRING'})"))
    return splice(sql, edits)
