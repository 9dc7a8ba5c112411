"""A table's change data feed, as deltalake reads it."""

import json
from collections import Counter
from typing import Any

import pyarrow as pa

from engines import as_json, json_rows_at, open_table
from store import Place

SIGNS = {"insert": 1, "update_postimage": 1, "delete": -1, "update_preimage": -1}


def changes_since(place: Place, version: int) -> list[list[Any]]:
    table = open_table(place)
    columns = ["_commit_version", "_change_type", *(field.name for field in table.schema().fields)]
    changes = as_json(pa.table(table.load_cdf(starting_version=version).read_all()).select(columns))
    return sorted(changes, key=lambda change: (*change[:2], [(len(text), text) for text in map(str, change[2:])]))


def unexplained_changes(place: Place) -> list[str]:
    """Replays the feed from an empty table, and says where that differs from a version's rows."""
    changes = changes_since(place, 0)
    table = open_table(place)
    columns = ", ".join(f'"{field.name}"' for field in table.schema().fields)
    replayed: Counter[str] = Counter()
    for version in range(table.version() + 1):
        for _, kind, *row in (change for change in changes if change[0] == version):
            replayed[json.dumps(row)] += SIGNS[kind]
        rows = Counter(map(json.dumps, json_rows_at(place, version, f"SELECT {columns} FROM t")))
        if wrong := [row for row in {*rows, *replayed} if rows[row] != replayed[row]]:
            return [f"version {version} has {rows[row]} of {row}, and the feed {replayed[row]}" for row in wrong]
    return []
