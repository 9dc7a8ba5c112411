"""ALTER TABLE. Masks and row filters are recorded, not applied."""

import json

from . import create_table, datatypes, delta_schema, engine
from .catalog import Name, Session, Table
from .datatypes import Field
from .errors import SqlError
from .lexer import Cursor, quote


def alter(session: Session, cursor: Cursor) -> None:
    name = session.qualify(cursor.name())
    with session.store.lock(name):
        table = session.table(name)
        if _alter_in_catalog(session, name, table, cursor):
            return
        old = table.log.latest()
        fields, properties = old.fields, old.properties
        if cursor.takes("ADD COLUMNS") or cursor.takes("ADD COLUMN"):
            added = _new_columns(cursor, delta_schema.features(old))
            operation, parameters = "ADD COLUMNS", {"columns": json.dumps([{"column": each} for each in added])}
            fields += added
        elif cursor.takes("SET TBLPROPERTIES"):
            given = cursor.properties()
            operation, parameters = "SET TBLPROPERTIES", {"properties": json.dumps(given)}
            properties |= given
            for field in fields if given.get(delta_schema.MAPPING) == "name" else []:
                field["metadata"].setdefault(delta_schema.PHYSICAL_NAME, field["name"])
        elif cursor.takes("UNSET TBLPROPERTIES"):
            cursor.takes("IF EXISTS")
            keys = cursor.list_of(cursor.string)
            operation, parameters = "UNSET TBLPROPERTIES", {"properties": json.dumps(keys)}
            properties = {key: value for key, value in properties.items() if key not in keys}
        else:
            cursor.expect("ALTER COLUMN")
            field = delta_schema.find(fields, cursor.identifier())
            if cursor.takes("SET MASK"):
                table.masks[field["name"]] = ".".join(session.qualify(cursor.name()))
                return
            _change_column(table, field, cursor)
            operation, parameters = "CHANGE COLUMN", {"column": json.dumps(field)}
        cursor.finish()
        actions = delta_schema.define(old, fields, old.metadata["partitionColumns"], properties)
        table.log.commit(operation, parameters, actions)


def _alter_in_catalog(session: Session, name: Name, table: Table, cursor: Cursor) -> bool:
    if cursor.sees("ADD CONSTRAINT") or cursor.sees("ADD PRIMARY KEY"):
        cursor.expect("ADD")
        key = create_table.primary_key(cursor)
        cursor.finish()
        if table.key:
            raise SqlError("PRIMARY_KEY_ALREADY_EXISTS", f"The table already has the primary key {table.key_name}.")
        table.key_name, table.key = create_table.checked_key(session, name, table.log.latest().fields, *key)
    elif cursor.takes("DROP PRIMARY KEY"):
        table.key_name, table.key = None, []
    elif cursor.takes("SET ROW FILTER"):
        function = ".".join(session.qualify(cursor.name()))
        cursor.expect("ON")
        table.row_filter = function, [] if cursor.takes("( )") else cursor.list_of(cursor.identifier)
    elif cursor.takes("RENAME TO"):
        if (new := session.new_name(cursor.name())) in session.store.relations:
            raise create_table.already_exists(new)
        session.store.relations[new] = session.store.relations.pop(name)
    else:
        return False
    return True


def _new_columns(cursor: Cursor, features: set[str]) -> list[Field]:
    added = cursor.list_of(lambda: create_table.column(cursor)) if cursor.sees("(") else [create_table.column(cursor)]
    if not all(field["nullable"] for field in added):
        raise SqlError("DELTA_OPERATION_NOT_ALLOWED", "NOT NULL in ALTER TABLE ADD COLUMNS is not supported.")
    if delta_schema.has_ntz(added) and "timestampNtz" not in features:
        message = "Your table schema requires manually enablement of the following table feature(s): timestampNtz."
        raise SqlError("DELTA_FEATURES_REQUIRE_MANUAL_ENABLEMENT", message)
    return added


def _change_column(table: Table, field: Field, cursor: Cursor) -> None:
    if cursor.takes("SET NOT NULL"):
        if len(engine.run(f"SELECT 1 FROM {table.log.sql} WHERE {quote(field['name'])} IS NULL LIMIT 1")):
            raise SqlError("DELTA_NEW_NOT_NULL_VIOLATION", f"Rows violate the new NOT NULL on {field['name']}.")
        field["nullable"] = False
    elif cursor.takes("DROP NOT NULL"):
        if field["name"] in table.key:
            raise SqlError("PRIMARY_KEY_COLUMN_NULLABLE", f"`{field['name']}` is part of the primary key.")
        field["nullable"] = True
    elif cursor.takes("COMMENT"):
        field["metadata"]["comment"] = cursor.string()
    else:
        cursor.expect("TYPE")
        raise SqlError("STAND_IN_CANNOT", f"The stand-in cannot widen to {datatypes.to_sql(datatypes.parse(cursor))}.")
