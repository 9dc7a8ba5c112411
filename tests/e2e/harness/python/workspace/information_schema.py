"""The views of `CATALOG.information_schema`."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from . import datatypes
from .catalog import HIVE, Metastore, Name, Table, View, show
from .errors import SqlError

TABLE = "table_catalog STRING, table_schema STRING, table_name STRING"
CONSTRAINT = "constraint_catalog STRING, constraint_schema STRING, constraint_name STRING"
COLUMNS = {
    "schemata": "catalog_name STRING, schema_name STRING, comment STRING",
    "volumes": "volume_catalog STRING, volume_schema STRING, volume_name STRING",
    "tables": f"{TABLE}, table_type STRING, data_source_format STRING, storage_path STRING, comment STRING",
    "columns": f"""{TABLE}, column_name STRING, ordinal_position INT, is_nullable STRING, full_data_type STRING,
        data_type STRING, numeric_precision INT, numeric_scale INT, partition_index INT, comment STRING,
        column_default STRING, is_identity STRING, identity_generation STRING, is_generated STRING,
        generation_expression STRING""",
    "table_constraints": f"{TABLE}, {CONSTRAINT}, constraint_type STRING",
    "key_column_usage": f"{TABLE}, {CONSTRAINT}, column_name STRING, ordinal_position INT",
    "column_masks": f"{TABLE}, column_name STRING, mask_name STRING",
    "row_filters": f"{TABLE}, filter_name STRING, target_columns STRING",
}


def read(store: Metastore, name: Name) -> pa.Table:
    catalog, _, view = name
    if view not in COLUMNS or catalog == HIVE:
        raise SqlError("TABLE_OR_VIEW_NOT_FOUND", f"The table or view {show(name)} cannot be found.")
    if view == "schemata":
        rows = [(*schema, comment) for schema, comment in store.schemas.copy().items()]
    elif view == "volumes":
        rows = list(store.volumes)
    else:
        rows = [(*at, *row) for at, relation in store.relations.copy().items() for row in _rows(view, at, relation)]
    return datatypes.table_of(COLUMNS[view], [row for row in rows if row[0] == catalog])


def _rows(view: str, name: Name, relation: Table | View) -> Iterator[tuple[Any, ...]]:
    match view, relation:
        case "tables", View():
            yield "VIEW", "UNKNOWN_DATA_SOURCE_FORMAT", None, None
        case "tables", Table():
            yield "EXTERNAL" if relation.external else "MANAGED", "DELTA", relation.log.location, relation.comment
        case "columns", View():
            yield from _columns(relation.fields, [])
        case "columns", Table():
            snapshot = relation.log.latest()
            yield from _columns(snapshot.fields, snapshot.metadata["partitionColumns"])
        case "table_constraints", Table() if relation.key:
            yield *name[:2], relation.key_name, "PRIMARY KEY"
        case "key_column_usage", Table():
            yield from ((*name[:2], relation.key_name, column, at) for at, column in enumerate(relation.key, 1))
        case "column_masks", Table():
            yield from relation.masks.items()
        case "row_filters", Table() if relation.row_filter:
            yield relation.row_filter[0], ", ".join(relation.row_filter[1])


def _columns(fields: list[datatypes.Field], partitions: list[str]) -> Iterator[tuple[Any, ...]]:
    for position, field in enumerate(fields):
        name, type_, arrow = field["name"], field["type"], datatypes.to_arrow(field["type"])
        yield (
            *(name, position, "YES" if field["nullable"] else "NO"),
            *(datatypes.to_sql(type_, lower=True), datatypes.type_name(type_)),
            *(getattr(arrow, "precision", None), getattr(arrow, "scale", None)),
            *(partitions.index(name) if name in partitions else None, field["metadata"].get("comment")),
            *(None, "NO", None, "NO", None),
        )
