"""CREATE TABLE in all its forms."""

import json
from dataclasses import dataclass, field

import pyarrow as pa

from . import datatypes, delta_files, delta_schema, dml, rewrite
from .catalog import HIVE, Name, Session, Table, show
from .datatypes import Field
from .delta_log import Log
from .errors import SqlError
from .lexer import Cursor


@dataclass
class Definition:
    fields: list[Field] = field(default_factory=list)
    key: tuple[str | None, list[str]] | None = None
    partitions: list[str] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    location: str | None = None
    comment: str | None = None
    query: str | None = None


def create(session: Session, cursor: Cursor, replace: bool = False) -> pa.Table | None:
    optional = not replace and cursor.takes("IF NOT EXISTS")
    parts = cursor.name()
    wanted = _definition(cursor)
    name = session.new_name(parts)
    with session.store.lock(name):
        if name in session.store.relations and not replace:
            if optional:
                return None
            raise already_exists(name)
        if name in session.store.relations:
            table = session.table(name)
        else:
            table = Table(Log(wanted.location or str(session.store.new_path("tables"))), bool(wanted.location))
        if table.log.history() and not replace:
            _check_registration(table.log, wanted)
        else:
            _write(session, name, table, wanted, replace)
        table.comment = wanted.comment
        session.store.relations[name] = table
    return dml.counts(affected=0, inserted=0).slice(0, 0) if wanted.query else None


def already_exists(name: Name) -> SqlError:
    return SqlError("TABLE_OR_VIEW_ALREADY_EXISTS", f"Cannot create table or view {show(name)}: it already exists.")


def _write(session: Session, name: Name, table: Table, wanted: Definition, replace: bool) -> None:
    old, fields, rows = table.log.latest(), wanted.fields, None
    if wanted.query:
        rows = rewrite.query(session, wanted.query)
        fields = [datatypes.field(each.name, datatypes.from_arrow(each.type)) for each in rows.schema]
    if not fields:
        raise SqlError("DELTA_CREATE_EXTERNAL_TABLE_WITHOUT_TXN_LOG", f"{show(name)} has no columns and no log.")
    for column in wanted.key[1] if wanted.key else []:
        delta_schema.find(fields, column)["nullable"] = False
    key = checked_key(session, name, fields, *wanted.key) if wanted.key else (None, [])
    mapping = {key: value for key, value in old.properties.items() if key == delta_schema.MAPPING}
    actions = delta_schema.define(old, fields, wanted.partitions, mapping | wanted.properties) + old.removals()
    if rows is not None:
        actions += delta_files.write(table.log.location, old.after(actions), rows)
    operation = f"CREATE {'OR REPLACE ' if replace else ''}TABLE{' AS SELECT' if wanted.query else ''}"
    parameters = {"partitionBy": json.dumps(wanted.partitions), "properties": json.dumps(wanted.properties)}
    table.log.commit(operation, parameters | {"isManaged": json.dumps(not table.external)}, actions)
    table.key_name, table.key = key


def _check_registration(log: Log, wanted: Definition) -> None:
    def shape(fields: list[Field]) -> list[tuple[str, str]]:
        return [(each["name"].lower(), datatypes.to_sql(each["type"])) for each in fields]

    if wanted.query:
        raise SqlError("DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION", f"{log.location} is not empty.")
    if wanted.fields and shape(wanted.fields) != shape(log.latest().fields):
        raise SqlError("DELTA_CREATE_TABLE_SCHEME_MISMATCH", f"The schema differs from that at {log.location}.")


def checked_key(
    session: Session, name: Name, fields: list[Field], key_name: str | None, columns: list[str]
) -> tuple[str, list[str]]:
    if name[0] == HIVE:
        raise SqlError("UC_COMMAND_NOT_SUPPORTED", "Table constraints are only supported in Unity Catalog.")
    key_name = (key_name or f"{name[2]}_pk").lower()
    for at, other in session.store.relations.copy().items():
        if at != name and at[:2] == name[:2] and isinstance(other, Table) and other.key_name == key_name:
            raise SqlError("CONSTRAINT_ALREADY_EXISTS_IN_SCHEMA", f"Constraint '{key_name}' exists in the schema.")
    keyed = [delta_schema.find(fields, column) for column in columns]
    if nullable := [each["name"] for each in keyed if each["nullable"]]:
        raise SqlError("PRIMARY_KEY_COLUMN_NULLABLE", f"The primary key's child column `{nullable[0]}` is nullable.")
    return key_name, [each["name"] for each in keyed]


def column(cursor: Cursor) -> Field:
    made = datatypes.field(cursor.identifier(), datatypes.parse(cursor), not cursor.takes("NOT NULL"))
    if cursor.sees("GENERATED") or cursor.sees("DEFAULT"):
        raise SqlError("STAND_IN_CANNOT", "The stand-in has no generated, identity or default columns.")
    if cursor.takes("COMMENT"):
        made["metadata"]["comment"] = cursor.string()
    return made


def primary_key(cursor: Cursor) -> tuple[str | None, list[str]]:
    name = cursor.identifier() if cursor.takes("CONSTRAINT") else None
    cursor.expect("PRIMARY KEY")
    columns = cursor.list_of(cursor.identifier)
    while cursor.takes("NOT ENFORCED") or cursor.takes("RELY"):
        pass
    return name, columns


def _definition(cursor: Cursor) -> Definition:
    wanted = Definition()

    def element() -> None:
        if cursor.sees("CONSTRAINT") or cursor.sees("PRIMARY KEY"):
            wanted.key = primary_key(cursor)
            return
        wanted.fields.append(column(cursor))
        if cursor.takes("PRIMARY KEY"):
            wanted.key = None, [wanted.fields[-1]["name"]]

    if cursor.sees("("):
        cursor.list_of(element)
    cursor.takes("USING DELTA")
    while not cursor.done:
        if cursor.takes("PARTITIONED BY"):
            wanted.partitions = cursor.list_of(cursor.identifier)
        elif cursor.takes("LOCATION"):
            wanted.location = cursor.string().removeprefix("file://").rstrip("/")
            dml.skip_credential(cursor)
        elif cursor.takes("TBLPROPERTIES"):
            wanted.properties = cursor.properties()
        elif cursor.takes("COMMENT"):
            wanted.comment = cursor.string()
        elif not wanted.fields and cursor.takes("AS"):
            wanted.query = cursor.rest()
        else:
            raise cursor.error()
    return wanted
