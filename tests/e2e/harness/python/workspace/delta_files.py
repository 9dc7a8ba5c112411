"""Writes a table's data files."""

import json
import uuid
from collections import defaultdict
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from . import datatypes, storage
from .delta_log import Action, Snapshot, now
from .delta_schema import physical_name
from .errors import SqlError


def write(location: str, snapshot: Snapshot, rows: pa.Table) -> list[Action]:
    """`rows` has the table's columns, in order."""
    data, partitions = {}, {}
    for field, column in zip(snapshot.fields, rows.columns, strict=True):
        if column.null_count and not field["nullable"]:
            message = f"NOT NULL constraint violated for column: {field['name']}."
            raise SqlError("DELTA_NOT_NULL_CONSTRAINT_VIOLATED", message)
        if field["name"] in snapshot.metadata["partitionColumns"]:
            partitions[physical_name(field)] = [_partition_value(value) for value in column.to_pylist()]
        else:
            data[physical_name(field)] = column.cast(datatypes.to_arrow(field["type"]))
    table = pa.table(data)
    if not partitions:
        return [_add(location, table, {})] if len(table) else []
    groups = defaultdict(list)
    for index, values in enumerate(zip(*partitions.values(), strict=True)):
        groups[values].append(index)
    return [_add(location, table.take(at), dict(zip(partitions, key, strict=True))) for key, at in groups.items()]


def _partition_value(value: Any) -> str | None:
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat(" ", "microseconds")
    if isinstance(value, bool):
        return str(value).lower()
    return None if value in (None, "") else str(value)


def _add(location: str, rows: pa.Table, partition: dict[str, str | None]) -> Action:
    name = f"part-{uuid.uuid4()}.snappy.parquet"
    sink = pa.BufferOutputStream()
    pq.write_table(rows, sink, store_schema=False)
    content = sink.getvalue().to_pybytes()
    storage.write(f"{location}/{name}", content)
    add = {"path": name, "partitionValues": partition, "size": len(content), "modificationTime": now()}
    return {"add": add | {"dataChange": True, "stats": json.dumps({"numRecords": len(rows)})}}
