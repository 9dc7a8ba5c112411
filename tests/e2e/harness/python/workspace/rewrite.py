"""Checks a query or DML with sqlglot, and swaps what only Databricks knows for what Sail does.

The rest of the text reaches Sail as it was written.
"""

import re

import pyarrow as pa
import sqlglot
from sqlglot import exp

from . import change_feed, describe, engine, information_schema, staged
from .catalog import Session, View
from .errors import SqlError
from .lexer import Cursor, literal, quote, splice

FILE_FORMATS = ("parquet", "avro")
# Marks a relation that needs no more rewriting.
RESOLVED = "stand_in_resolved."


def query(session: Session, sql: str) -> pa.Table:
    return engine.run(for_sail(session, sql))


def for_sail(session: Session, sql: str) -> str:
    sql = _replace_calls(session, sql)
    tree = parse(sql)
    ctes = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    edits = []
    for table in tree.find_all(exp.Table):
        if isinstance(table.this, exp.Identifier) and (table.db or table.name.lower() not in ctes):
            edits.append(_replace_table(session, sql, table))
    return splice(sql, edits)


def parse(sql: str) -> exp.Expression:
    try:
        tree = sqlglot.parse_one(sql, dialect="databricks")
    except sqlglot.errors.SqlglotError as error:
        raise SqlError("PARSE_SYNTAX_ERROR", re.sub(r"\x1b\[\d+m", "", f"Syntax error: {error}")) from None
    if not isinstance(tree, exp.Query | exp.Values | exp.Merge | exp.Update | exp.Delete):
        raise SqlError("PARSE_SYNTAX_ERROR", f"Syntax error, or a statement that the stand-in lacks: {sql[:200]}")
    return tree


def _replace_table(session: Session, sql: str, table: exp.Table) -> tuple[int, int, str]:
    start = table.parts[0].meta["start"]
    cursor = Cursor(sql, start)
    parts = cursor.name()
    if sql.startswith(RESOLVED, start):
        return start, start + len(RESOLVED), ""
    if len(parts) == 2 and parts[0].lower() in FILE_FORMATS and "/" in parts[1]:
        return start, cursor.end, staged.relation(session, parts[1], parts[0])
    name = session.qualify(parts)
    version = cursor.number() if cursor.takes("VERSION AS OF") else None
    if name[1] == "information_schema":
        text = session.store.as_sql(information_schema.read(session.store, name))
    elif version is not None:
        log = session.table(name).log
        text = f"{log.sql} VERSION AS OF {log.at(version).version}"
    elif isinstance(relation := session.relation(name), View):
        text = f"({for_sail(relation.session, relation.sql)})"
    else:
        text = relation.log.sql
    return start, cursor.end, text if table.alias else f"{text} AS {quote(name[2])}"


def _replace_calls(session: Session, sql: str) -> str:
    cursor, edits = Cursor(sql), []
    while not cursor.done:
        start = cursor.start
        word = cursor.take().upper()
        if word == "CURRENT_CATALOG" and cursor.takes("( )"):
            text = literal(session.catalog)
        elif word in ("CURRENT_SCHEMA", "CURRENT_DATABASE") and cursor.takes("( )"):
            text = literal(session.schema)
        elif word == "READ_FILES" and cursor.takes("("):
            text = _read_files(session, cursor)
        elif word == "TABLE_CHANGES" and cursor.takes("("):
            text = _table_changes(session, cursor)
        elif word == "(" and cursor.takes("DESCRIBE HISTORY"):
            text = RESOLVED + session.store.as_sql(describe.history(session, Cursor(cursor.until(")"))))
            cursor.expect(")")
        else:
            continue
        edits.append((start, cursor.end, text))
    return splice(sql[: cursor.end] if cursor.tokens else sql, edits)


def _table_changes(session: Session, cursor: Cursor) -> str:
    table = session.table(session.qualify(Cursor(cursor.string()).name()))
    cursor.expect(",")
    first, last = cursor.number(), cursor.number() if cursor.takes(",") else None
    cursor.expect(")")
    return RESOLVED + session.store.as_sql(change_feed.read(table, first, last))


def _read_files(session: Session, cursor: Cursor) -> str:
    path, options = cursor.string(), {}
    while cursor.takes(","):
        option = cursor.identifier().lower()
        cursor.expect("=>")
        options[option] = cursor.string() if cursor.sees_string() else cursor.take()
    cursor.expect(")")
    files = RESOLVED + staged.relation(session, path, options.get("format", "parquet"))
    if options.get("schemaevolutionmode") == "none":
        return files
    return f"(SELECT *, CAST(NULL AS STRING) AS _rescued_data FROM {files})"
