"""SQL on a Delta table, which the query calls `t`, in two independent engines."""

import math
from pathlib import Path
from typing import Any

import duckdb
import duckdb_extension_delta
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from store import Place, local_copy


def open_table(place: Place, version: int | None = None) -> DeltaTable:
    location = place.location if place.environment else Path(place.location).as_uri()
    return DeltaTable(location, version, storage_options=place.environment)


def query(place: Place, engine: str, sql: str) -> pa.Table:
    return {"Deltalake": _in_deltalake, "DuckDb": _in_duckdb}[engine](place, sql)


def json_rows(place: Place, engine: str, sql: str) -> list[list[Any]]:
    return as_json(query(place, engine, sql))


def json_rows_at(place: Place, version: int, sql: str) -> list[list[Any]]:
    return as_json(_in_deltalake(place, sql, version))


def as_json(rows: pa.Table) -> list[list[Any]]:
    columns = [column.to_pylist() for column in rows.columns]
    return [[_to_json(value) for value in row] for row in zip(*columns, strict=True)]


def _in_deltalake(place: Place, sql: str, version: int | None = None) -> pa.Table:
    return pa.table(QueryBuilder().register("t", open_table(place, version)).execute(sql).read_all())


def _in_duckdb(place: Place, sql: str) -> pa.Table:
    extension = next(Path(duckdb_extension_delta.__file__).parent.rglob("delta.duckdb_extension"))
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    # DuckDB would need another extension to reach S3.
    with local_copy(place) as folder, duckdb.connect(config=offline) as connection:
        connection.load_extension(str(extension))
        connection.execute("SET TimeZone = 'UTC'")
        connection.table_function("delta_scan", [folder]).create_view("t")
        return connection.execute(sql).to_arrow_table()


def _to_json(value: Any) -> Any:
    match value:
        case float() if not math.isfinite(value):
            return repr(value)
        case None | bool() | int() | float() | str():
            return value
        case bytes():
            return f"\\x{value.hex()}"
        case list():
            return [_to_json(element) for element in value]
        case _:
            return str(value)
