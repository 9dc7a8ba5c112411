"""Creates catalogs, schemas, volumes and views, and drops tables and views."""

from . import datatypes, rewrite
from .catalog import HIVE, Session, View, show
from .create_table import already_exists
from .errors import SqlError
from .lexer import Cursor


def _creation(cursor: Cursor) -> tuple[bool, list[str], str | None]:
    parsed = cursor.takes("IF NOT EXISTS"), cursor.name(), cursor.string() if cursor.takes("COMMENT") else None
    cursor.finish()
    return parsed


def create_catalog(session: Session, cursor: Cursor) -> None:
    optional, parts, _ = _creation(cursor)
    if (name := parts[0].lower()) in session.store.catalogs and not optional:
        raise SqlError("CATALOG_ALREADY_EXISTS", f"Catalog '{name}' already exists.")
    session.store.catalogs.add(name)
    session.store.schemas.setdefault((name, "default"), None)


def create_schema(session: Session, cursor: Cursor) -> None:
    optional, parts, comment = _creation(cursor)
    if (name := session.new_name(parts, 2)) in session.store.schemas and not optional:
        raise SqlError("SCHEMA_ALREADY_EXISTS", f"Cannot create schema {show(name)} because it already exists.")
    session.store.schemas.setdefault(name, comment)


def create_volume(session: Session, cursor: Cursor) -> None:
    optional, parts, _ = _creation(cursor)
    if (name := session.new_name(parts))[0] == HIVE:
        raise SqlError("UC_COMMAND_NOT_SUPPORTED", "Volumes are only supported in Unity Catalog.")
    if name in session.store.volumes and not optional:
        raise SqlError("VOLUME_ALREADY_EXISTS", f"Cannot create volume {show(name)} because it already exists.")
    folder = session.store.new_path("volumes")
    folder.mkdir()
    session.store.volumes.setdefault(name, folder)


def create_view(session: Session, cursor: Cursor, replace: bool = False) -> None:
    optional, name = cursor.takes("IF NOT EXISTS"), session.new_name(cursor.name())
    cursor.expect("AS")
    sql = cursor.rest()
    if (existing := session.store.relations.get(name)) and not (replace and isinstance(existing, View)):
        if optional:
            return
        raise already_exists(name)
    schema = rewrite.query(session, f"SELECT * FROM ({sql}) AS v LIMIT 0").schema
    fields = [datatypes.field(each.name, datatypes.from_arrow(each.type)) for each in schema]
    session.store.relations[name] = View(sql, session, fields)


def drop(session: Session, cursor: Cursor, view: bool = False) -> None:
    optional, name = cursor.takes("IF EXISTS"), session.qualify(cursor.name())
    cursor.finish()
    with session.store.lock(name):
        if optional and name not in session.store.relations:
            return
        if isinstance(session.relation(name), View) != view:
            raise SqlError("WRONG_COMMAND_FOR_OBJECT_TYPE", f"{show(name)} is {'not ' if view else ''}a view.")
        del session.store.relations[name]
