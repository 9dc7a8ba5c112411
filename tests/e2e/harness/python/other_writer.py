"""Does to a local Delta table what another tool would, with deltalake."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from deltalake.transaction import AddAction

from store import Place


def create(table: str, id_nullable: bool = True, **options: Any) -> None:
    """The rows 101 to 103, in columns that differ in order and case from the tests' source."""
    schema = pa.schema([("Label", pa.string()), ("theirs", pa.int8()), pa.field("ID", pa.int64(), id_nullable)])
    rows = {"Label": ["x", "y", "z"], "theirs": [1, 2, 3], "ID": [101, 102, 103]}
    write_deltalake(table, pa.table(rows, schema), **options)


def clean_log(table: str) -> None:
    """Leaves a checkpoint of its own, and no commit that Lakeferry wrote."""
    opened = DeltaTable(table)
    opened.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    opened.create_checkpoint()
    for version in range(opened.version()):
        Path(table, f"_delta_log/{version:020}.json").unlink(missing_ok=True)


def create_nested(table: str) -> None:
    """The rows 101 and 102, with types that no source has, and timestamps stored as Spark stores them."""
    rows = pa.table(
        {
            "id": [101, 102],
            "label": ["x", "y"],
            "place": [{"x": 1, "names": ["a", None]}, None],
            "tags": pa.array([[("k", 1)], [("k", None), ("l", 2)]], pa.map_(pa.string(), pa.int32())),
            "seen": [datetime(9999, 12, 31, microsecond=1, tzinfo=UTC), datetime(1600, 1, 1, tzinfo=UTC)],
        }
    )
    created = DeltaTable.create(table, rows.schema)
    file = Path(table, "spark.parquet")
    pq.write_table(rows, file, use_deprecated_int96_timestamps=True, store_schema=False)
    added = AddAction(file.name, file.stat().st_size, {}, 0, True, '{"numRecords": 2}')
    created.create_write_transaction([added], "append", created.schema())


def write_rows(table: str, rows: list[dict[str, Any]], mode: str) -> None:
    write_deltalake(table, pa.Table.from_pylist(rows, pa.schema(DeltaTable(table).schema().to_arrow())), mode=mode)


ACTIONS: dict[str, Callable[..., object]] = {
    "add_constraint": lambda table, **constraints: DeltaTable(table).alter.add_constraint(constraints),
    "append": partial(write_rows, mode="append"),
    "clean_log": clean_log,
    "compact": lambda table: DeltaTable(table).optimize.compact(),
    "create": create,
    "create_nested": create_nested,
    "delete": lambda table, predicate: DeltaTable(table).delete(predicate),
    "overwrite": partial(write_rows, mode="overwrite"),
    "restore": lambda table, version: DeltaTable(table).restore(version),
    "set_properties": lambda table, **properties: DeltaTable(table).alter.set_table_properties(properties),
}


def act(place: Place, action: str, options: dict[str, Any]) -> None:
    ACTIONS[action](place.location, **options)
