"""Does to a local Delta table what another tool would, with deltalake: other_writer.py TABLE ACTION OPTIONS"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake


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


def print_changes(table: str) -> None:
    changes = pa.table(DeltaTable(table).load_cdf(starting_version=1).read_all()).to_pylist()
    print(json.dumps(sorted([row["_commit_version"], row["_change_type"], row["id"]] for row in changes)))


ACTIONS: dict[str, Callable[..., object]] = {
    "add_constraint": lambda table, **constraints: DeltaTable(table).alter.add_constraint(constraints),
    "clean_log": clean_log,
    "compact": lambda table: DeltaTable(table).optimize.compact(),
    "create": create,
    "print_changes": print_changes,
    "set_properties": lambda table, **properties: DeltaTable(table).alter.set_table_properties(properties),
}

if __name__ == "__main__":
    ACTIONS[sys.argv[2]](sys.argv[1], **json.loads(sys.argv[3]))
