"""`table_changes`. Sail writes no change data, so it is worked out by comparing versions.

An update that changes nothing does not show, and one in a table without a key may show as a delete and an insert.
"""

from collections import Counter

import pyarrow as pa

from . import datatypes, engine
from .catalog import Table
from .delta_log import Log, Snapshot
from .delta_schema import CHANGE_FEED
from .errors import SqlError

ADDED_COLUMNS = "_change_type STRING, _commit_version BIGINT, _commit_timestamp TIMESTAMP"


def read(table: Table, first: int, last: int | None) -> pa.Table:
    history = table.log.history()
    last = len(history) - 1 if last is None else min(last, len(history) - 1)
    if first > last:
        raise SqlError("DELTA_CDC_START_VERSION_AFTER_LATEST", f"Start version {first} exceeds the end version {last}.")
    schema = pa.schema([(each["name"], datatypes.to_arrow(each["type"])) for each in history[-1].fields])
    parts = [pa.schema([*schema, *datatypes.table_of(ADDED_COLUMNS, []).schema]).empty_table()]
    for new in history[first : last + 1]:
        if new.properties.get(CHANGE_FEED) != "true":
            message = f"Error getting change data for range [{first}, {last}]: none for version [{new.version}]."
            raise SqlError("DELTA_MISSING_CHANGE_DATA", message)
        old = history[new.version - 1] if new.version else Snapshot()
        if old.files.keys() == new.files.keys():
            continue
        for kind, rows in _changes(table, old, new, schema):
            added = datatypes.table_of(ADDED_COLUMNS, [(kind, new.version, new.commit["timestamp"] * 1000)] * len(rows))
            parts.append(pa.Table.from_arrays(rows.columns + added.columns, schema=parts[0].schema))
    return pa.concat_tables(parts)


def _changes(table: Table, old: Snapshot, new: Snapshot, schema: pa.Schema) -> list[tuple[str, pa.Table]]:
    before, after = _rows(table.log, old, schema), _rows(table.log, new, schema)
    operation, parameters = new.commit["operation"], new.commit.get("operationParameters", {})
    if "REPLACE" in operation or (parameters.get("mode") == "Overwrite" and "predicate" not in parameters):
        return [("delete", before), ("insert", after)]
    gone, come = _except(before, after, schema.names), _except(after, before, schema.names)
    if operation == "UPDATE":
        return [("update_preimage", gone), ("update_postimage", come)]
    if operation != "MERGE" or not table.key:
        return [("delete", gone), ("insert", come)]
    deleted, inserted = _except(gone, come, table.key), _except(come, gone, table.key)
    updated = _except(gone, deleted, schema.names), _except(come, inserted, schema.names)
    return [
        ("delete", deleted),
        ("update_preimage", updated[0]),
        ("update_postimage", updated[1]),
        ("insert", inserted),
    ]


def _rows(log: Log, snapshot: Snapshot, schema: pa.Schema) -> pa.Table:
    if not snapshot.files:
        return schema.empty_table()
    rows = engine.run(f"SELECT * FROM {log.sql} VERSION AS OF {snapshot.version}")
    if not set(rows.schema) <= set(schema):
        message = f"The schema changed incompatibly after version {snapshot.version}."
        raise SqlError("DELTA_CHANGE_DATA_FEED_INCOMPATIBLE_SCHEMA_CHANGE", message)
    columns = [rows[each.name] if each in set(rows.schema) else pa.nulls(len(rows), each.type) for each in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def _except(rows: pa.Table, others: pa.Table, columns: list[str]) -> pa.Table:
    """EXCEPT ALL, comparing only these columns."""
    unmatched = Counter(map(repr, others.select(columns).to_pylist()))
    kept = []
    for row in map(repr, rows.select(columns).to_pylist()):
        unmatched[row] -= 1
        kept.append(unmatched[row] < 0)
    return rows.filter(pa.array(kept, pa.bool_()))
