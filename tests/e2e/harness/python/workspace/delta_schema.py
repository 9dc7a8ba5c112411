"""The metadata and protocol that a schema and properties call for, under Delta's rules."""

import json
import re
import uuid

from . import datatypes
from .datatypes import Field
from .delta_log import HIDDEN, Action, Snapshot, now
from .errors import SqlError

MAPPING = "delta.columnMapping.mode"
MAX_ID = "delta.columnMapping.maxColumnId"
PHYSICAL_NAME = "delta.columnMapping.physicalName"
CHANGE_FEED = "delta.enableChangeDataFeed"
FEATURE = "delta.feature."
READER_FEATURES = {"columnMapping", "timestampNtz", "deletionVectors", "typeWidening"}


def find(fields: list[Field], name: str) -> Field:
    for field in fields:
        if field["name"].lower() == name.lower():
            return field
    raise SqlError("UNRESOLVED_COLUMN", f"A column with name `{name}` cannot be resolved.")


def physical_name(field: Field) -> str:
    return field["metadata"].get(PHYSICAL_NAME, field["name"])


def has_ntz(fields: list[Field]) -> bool:
    return any("TIMESTAMP_NTZ" in datatypes.to_sql(field["type"]) for field in fields)


def features(snapshot: Snapshot) -> set[str]:
    return set(snapshot.protocol.get("writerFeatures", []))


def define(old: Snapshot, fields: list[Field], partitions: list[str], properties: dict[str, str]) -> list[Action]:
    mapped = properties.get(MAPPING) == "name"
    _check_names(fields, mapped)
    if partitions and len(partitions) == len(fields):
        raise SqlError("ALL_PARTITION_COLUMNS_NOT_ALLOWED", "Cannot use all columns for partition columns.")
    wanted = features(old) | {key.removeprefix(FEATURE) for key in properties if key.startswith(FEATURE)}
    wanted |= {"timestampNtz"} if has_ntz(fields) else set()
    unstored = (FEATURE, "delta.minReaderVersion", "delta.minWriterVersion")
    properties = {key: value for key, value in properties.items() if not key.startswith(unstored)}
    if CHANGE_FEED in properties:
        # Sail refuses to change a table that has it.
        properties[HIDDEN + CHANGE_FEED] = properties.pop(CHANGE_FEED)
    if mapped:
        wanted.add("columnMapping")
        properties[MAX_ID] = str(_map_columns(fields, int(old.properties.get(MAX_ID, 0))))
    metadata = {
        "id": old.metadata.get("id") or str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": [find(fields, name)["name"] for name in partitions],
        "configuration": properties,
        "createdTime": old.metadata.get("createdTime") or now(),
    }
    return [{"protocol": _protocol(wanted)}, {"metaData": metadata}]


def _protocol(wanted: set[str]) -> Action:
    if not wanted:
        return {"minReaderVersion": 1, "minWriterVersion": 2}
    return {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": sorted(wanted & READER_FEATURES),
        "writerFeatures": sorted(wanted | {"appendOnly", "invariants"}),
    }


def _check_names(fields: list[Field], mapped: bool) -> None:
    names = [field["name"].lower() for field in fields]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SqlError("COLUMN_ALREADY_EXISTS", f"The column `{repeated[0]}` already exists.")
    odd = [field["name"] for field in datatypes.with_nested(fields) if re.search(r"[ ,;{}()\n\t=]", field["name"])]
    if odd and not mapped:
        message = f"Found invalid character(s) among ' ,;{{}}()\\n\\t=' in the column names of your schema: {odd}."
        raise SqlError("DELTA_INVALID_CHARACTERS_IN_COLUMN_NAMES", message)


def _map_columns(fields: list[Field], last_id: int) -> int:
    for field in fields:
        field["metadata"].setdefault(PHYSICAL_NAME, f"col-{uuid.uuid4()}")
    for field in datatypes.with_nested(fields):
        field["metadata"].setdefault(PHYSICAL_NAME, field["name"])
        if "delta.columnMapping.id" not in field["metadata"]:
            last_id += 1
            field["metadata"]["delta.columnMapping.id"] = last_id
    return last_id
