"""What a Delta table's log says."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq

from engines import open_table
from store import Place, files

Action = dict[str, Any]
LOG_FILE = re.compile(r"(?P<table>(.*/)?)_delta_log/(\d{20}\.(json|crc|checkpoint\.parquet)|_last_checkpoint)")
Z85_TO_BASE85 = str.maketrans(
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


def describe(place: Place) -> dict[str, Any]:
    table = open_table(place)
    protocol = table.protocol()
    adds: dict[tuple[str, ...], Action] = {}
    transactions: dict[str, int] = {}
    for action in (action for file in files(place) if LOG_FILE.fullmatch(file) for action in _actions(place, file)):
        if add := action.get("add"):
            adds[_identity(add)] = add
        elif remove := action.get("remove"):
            adds.pop(_identity(remove), None)
        elif transaction := action.get("txn"):
            transactions[transaction["appId"]] = transaction["version"]
    return {
        "version": table.version(),
        "operation": next((commit.get("operation", "") for commit in table.history(1)), ""),
        "reader_version": protocol.min_reader_version,
        "writer_version": protocol.min_writer_version,
        "features": sorted({*(protocol.reader_features or []), *(protocol.writer_features or [])}),
        "properties": table.metadata().configuration,
        "columns": [
            (field["name"], _type_name(field["type"])) for field in json.loads(table.schema().to_json())["fields"]
        ],
        "adds": [add | {"stats": json.loads(add.get("stats") or "null")} for add in adds.values()],
        "transactions": transactions,
    }


def stray_files(place: Place) -> list[str]:
    """The files under a table, or under a whole lake, that no version of any table refers to."""
    present = files(place)
    known: set[str] = set()
    for file in present:
        if log_file := LOG_FILE.fullmatch(file):
            known.add(file)
            for action in _actions(place, file):
                if data := action.get("add") or action.get("remove") or action.get("cdc"):
                    known.update(log_file["table"] + path for path in _paths(data))
    return [file for file in present if file not in known]


def _identity(file: Action) -> tuple[str, ...]:
    vector = file.get("deletionVector") or {}
    return file["path"], vector.get("pathOrInlineDv", ""), str(vector.get("offset"))


def _paths(file: Action) -> Iterator[str]:
    yield unquote(file["path"])
    if (vector := file.get("deletionVector")) and vector["storageType"] == "u":
        folder, encoded = vector["pathOrInlineDv"][:-20], vector["pathOrInlineDv"][-20:]
        name = f"deletion_vector_{UUID(bytes=base64.b85decode(encoded.translate(Z85_TO_BASE85)))}.bin"
        yield f"{folder}/{name}" if folder else name


def _actions(place: Place, file: str) -> Iterator[Action]:
    if file.endswith(".json"):
        yield from map(json.loads, place.read(file).splitlines())
    elif file.endswith(".parquet"):
        yield from pq.read_table(pa.BufferReader(place.read(file))).to_pylist(maps_as_pydicts="strict")


def _type_name(delta_type: str | dict[str, Any]) -> str:
    return delta_type if isinstance(delta_type, str) else f"array<{_type_name(delta_type['elementType'])}>"
