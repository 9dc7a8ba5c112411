"""Statements that change rows. Sail runs MERGE, UPDATE and DELETE whole, and the queries of the others."""

import pyarrow as pa

from . import datatypes, delta_files, delta_schema, engine, rewrite, staged
from .catalog import Session, Table
from .delta_log import Snapshot
from .errors import SqlError
from .lexer import Cursor, quote

QUERY_STARTS = ("SELECT", "WITH", "VALUES", "( SELECT", "( WITH")
MOST_COPIED_FILES = 1000


def counts(**rows: int) -> pa.Table:
    return pa.table({f"num_{what}_rows": pa.array([count], pa.int64()) for what, count in rows.items()})


def change(session: Session, cursor: Cursor) -> pa.Table:
    name = session.qualify(cursor.name())
    with session.store.lock(name):
        log = session.table(name).log
        before = log.latest()
        rewrite.query(session, cursor.sql)
        after = log.latest()
    metrics = after.commit["operationMetrics"] if after.version > before.version else {}
    if cursor.tokens[0][0].upper() != "MERGE":
        return counts(affected=int(metrics.get("numUpdatedRows", 0)) + int(metrics.get("numDeletedRows", 0)))
    done = {what: int(metrics.get(f"numTargetRows{what.title()}", 0)) for what in ("updated", "deleted", "inserted")}
    if done["deleted"]:
        # Sail counts a deleted row once for each source row that matched it.
        done["deleted"] = before.row_count + done["inserted"] - after.row_count
    return counts(affected=sum(done.values()), **done)


def insert(session: Session, cursor: Cursor, overwrite: bool = False) -> pa.Table:
    cursor.takes("TABLE")
    name = session.qualify(cursor.name())
    listed = cursor.sees("(") and not any(map(cursor.sees, QUERY_STARTS))
    columns = cursor.list_of(cursor.identifier) if listed else None
    by_name = not listed and cursor.takes("BY NAME")
    predicate = cursor.until(*QUERY_STARTS) if not (overwrite or listed) and cursor.takes("REPLACE WHERE") else None
    with session.store.lock(name):
        table = session.table(name)
        old = table.log.latest()
        rows = rewrite.query(session, cursor.rest())
        rows = _assign(session, old, rows, rows.column_names if by_name else columns)
        written = pa.concat_tables([_outside(session, table, rows, predicate), rows]) if predicate else rows
        removals = old.removals() if overwrite or predicate else []
        parameters = {"mode": "Overwrite" if overwrite or predicate else "Append"}
        parameters |= {"predicate": predicate} if predicate else {}
        table.log.commit("WRITE", parameters, removals + delta_files.write(table.log.location, old, written))
    return counts(affected=len(rows), inserted=len(rows))


def _outside(session: Session, table: Table, rows: pa.Table, predicate: str) -> pa.Table:
    """The table's rows that REPLACE WHERE keeps. No new row may be like them."""
    rewrite.parse(f"SELECT 1 WHERE {predicate}")
    condition = f"WHERE NOT coalesce(({predicate}), false)"
    if len(engine.run(f"SELECT 1 FROM {session.store.as_sql(rows)} {condition} LIMIT 1")):
        message = f"Written data does not conform to partial table overwrite condition or constraint '{predicate}'."
        raise SqlError("DELTA_REPLACE_WHERE_MISMATCH", message)
    return engine.run(f"SELECT * FROM {table.log.sql} {condition}").select(rows.column_names)


def _assign(session: Session, snapshot: Snapshot, rows: pa.Table, columns: list[str] | None) -> pa.Table:
    """The rows in the table's columns and types."""
    fields = snapshot.fields
    targets = fields if columns is None else [delta_schema.find(fields, column) for column in columns]
    if len(targets) != rows.num_columns:
        raise SqlError("INSERT_COLUMN_ARITY_MISMATCH", f"{rows.num_columns} values for {len(targets)} columns.")
    given = {field["name"]: column for field, column in zip(targets, rows.columns, strict=True)}
    if len(given) < len(targets):
        raise SqlError("COLUMN_ALREADY_EXISTS", "A column is named twice.")
    assigned, casts = {}, []
    for field in fields:
        name, wanted = field["name"], datatypes.to_arrow(field["type"])
        column = given.get(name)
        assigned[name] = pa.nulls(len(rows), wanted) if column is None or column.type == pa.null() else column
        if assigned[name].type != wanted:
            casts.append(field)
    if casts:
        source = session.store.as_sql(pa.table({f"c{at}": column for at, column in enumerate(assigned.values())}))
        selected = [
            f"CAST(c{at} AS {datatypes.to_sql(field['type'])}) AS {quote(field['name'])}"
            for at, field in enumerate(fields)
        ]
        return engine.run(f"SELECT {', '.join(selected)} FROM {source}")
    return pa.table(assigned)


def skip_credential(cursor: Cursor) -> None:
    if cursor.takes("WITH ( CREDENTIAL"):
        cursor.until(")")
        cursor.expect(")")


def copy_into(session: Session, cursor: Cursor) -> pa.Table:
    name = session.qualify(cursor.name())
    cursor.expect("FROM")
    nested = cursor.takes("( SELECT")
    selected = cursor.until("FROM") if nested else "*"
    cursor.expect("FROM" if nested else "")
    path = cursor.string()
    skip_credential(cursor)
    cursor.expect(") FILEFORMAT =" if nested else "FILEFORMAT =")
    file_format = cursor.identifier()
    listed = cursor.list_of(cursor.string) if cursor.takes("FILES =") else []
    pattern = cursor.string() if not listed and cursor.takes("PATTERN =") else ""
    if cursor.takes("FORMAT_OPTIONS"):
        cursor.properties()
    force = cursor.takes("COPY_OPTIONS") and cursor.properties().get("force") == "true"
    cursor.finish()
    if len(listed) > MOST_COPIED_FILES:
        raise SqlError("COPY_INTO_TOO_MANY_FILES", f"FILES takes at most {MOST_COPIED_FILES} names.")
    with session.store.lock(name):
        table, loaded = session.table(name), 0
        folder, files = _files_to_copy(session, path, "{" + ",".join(listed) + "}" if listed else pattern)
        if missing := set(listed) - set(files):
            raise SqlError("PATH_NOT_FOUND", f"Path does not exist: {path}/{min(missing)}.")
        if files := [file for file in files if force or f"{folder}/{file}" not in table.copied_files]:
            old, source = table.log.latest(), staged.relation_of(folder, files, file_format)
            rows = rewrite.query(session, f"SELECT {selected} FROM {rewrite.RESOLVED}{source}")
            _check_same_types(old, rows)
            rows = _assign(session, old, rows, rows.column_names)
            table.log.commit("COPY INTO", {}, delta_files.write(table.log.location, old, rows))
            table.copied_files.update(f"{folder}/{file}" for file in files)
            loaded = len(rows)
    return counts(affected=loaded, inserted=loaded).append_column("num_skipped_corrupt_files", [[0]])


def _files_to_copy(session: Session, path: str, pattern: str) -> tuple[str, list[str]]:
    """The folder must exist, but a pattern that matches nothing in it loads nothing."""
    try:
        return staged.matching(session, f"{path.rstrip('/')}/{pattern}")
    except SqlError:
        return staged.matching(session, path)[0], []


def _check_same_types(snapshot: Snapshot, rows: pa.Table) -> None:
    """Unlike INSERT, COPY INTO merges schemas and does not cast."""
    fields = snapshot.fields
    for each in rows.schema:
        if each.type not in (pa.null(), datatypes.to_arrow(delta_schema.find(fields, each.name)["type"])):
            raise SqlError("DELTA_FAILED_TO_MERGE_FIELDS", f"Failed to merge fields '{each.name}' and '{each.name}'.")


def truncate(session: Session, cursor: Cursor) -> None:
    name = session.qualify(cursor.name())
    cursor.finish()
    with session.store.lock(name):
        log = session.table(name).log
        log.commit("TRUNCATE", {}, log.latest().removals())


def restore(session: Session, cursor: Cursor) -> None:
    cursor.takes("TABLE")
    name = session.qualify(cursor.name())
    cursor.takes("TO")
    cursor.expect("VERSION AS OF")
    version = cursor.number()
    cursor.finish()
    with session.store.lock(name):
        log = session.table(name).log
        old, wanted = log.latest(), log.at(version)
        removals = [action for action in old.removals() if action["remove"]["path"] not in wanted.files]
        adds = [{"add": add | {"dataChange": True}} for path, add in wanted.files.items() if path not in old.files]
        log.commit("RESTORE", {"version": str(version)}, [{"metaData": wanted.metadata}, *removals, *adds])
