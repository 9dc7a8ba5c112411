"""A statement's rows, in chunks and in the format that was asked for."""

import base64
import json
import math
from typing import Any

import pyarrow as pa

from . import datatypes
from .errors import SqlError

MOST_INLINE_BYTES = 25 << 20
CHUNK_ROWS = 10_000


class Result:
    def __init__(self, rows: pa.Table, request: dict[str, Any], limit: int | None, chunk_rows: int | None) -> None:
        self.inline = request.get("disposition", "INLINE") == "INLINE"
        self.format = request.get("format", "JSON_ARRAY")
        kept, size = rows.slice(0, limit), chunk_rows or CHUNK_ROWS
        encode = _arrow if self.format == "ARROW_STREAM" else _json
        self.contents: list[bytes] = []
        self.chunks: list[dict[str, int]] = []
        total = 0
        for index, offset in enumerate(range(0, len(kept), size)):
            content = encode(part := kept.slice(offset, size))
            if total + len(content) > request.get("byte_limit", math.inf):
                break
            total += len(content)
            self.contents.append(content)
            self.chunks.append({"chunk_index": index, "row_offset": offset, "row_count": len(part)})
            self.chunks[-1] |= {} if self.inline else {"byte_count": len(content)}
        if self.inline and total > MOST_INLINE_BYTES:
            raise SqlError("INLINE_RESULT_TOO_LARGE", "Inline byte limit exceeded. Use disposition=EXTERNAL_LINKS.")
        count = sum(chunk["row_count"] for chunk in self.chunks)
        columns = [_column(position, field) for position, field in enumerate(rows.schema)]
        self.manifest: dict[str, Any] = {
            "format": self.format,
            "schema": {"column_count": len(columns), "columns": columns},
            "total_chunk_count": len(self.chunks),
            "total_row_count": count,
            "truncated": count < len(rows),
        }
        self.manifest |= {"chunks": self.chunks} if self.chunks else {}
        self.manifest |= {} if self.inline else {"total_byte_count": total}


def _column(position: int, field: pa.Field) -> dict[str, Any]:
    type_ = datatypes.from_arrow(field.type)
    column = {"name": field.name, "position": position}
    column |= {"type_text": datatypes.to_sql(type_), "type_name": datatypes.type_name(type_)}
    if pa.types.is_decimal(field.type):
        column |= {"type_precision": field.type.precision, "type_scale": field.type.scale}
    return column


def _arrow(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return sink.getvalue().to_pybytes()


def _json(rows: pa.Table) -> bytes:
    return json.dumps(json_rows(rows)).encode()


def json_rows(rows: pa.Table) -> list[tuple[str | None, ...]]:
    def flat(value: Any) -> str | None:
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False) if isinstance(value, list | dict) else value

    columns = [[flat(_text(scalar)) for scalar in column] for column in rows.columns]
    return list(zip(*columns, strict=True))


def _text(scalar: pa.Scalar) -> Any:
    """Values inside arrays, maps and structs are strings too."""
    type_ = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_map(type_):
        return {_text(entry[0]): _text(entry[1]) for entry in scalar.values}
    if pa.types.is_list(type_):
        return [_text(each) for each in scalar.values]
    if pa.types.is_struct(type_):
        return {name: _text(each) for name, each in scalar.items()}
    if pa.types.is_timestamp(type_):
        text = pa.scalar(scalar.value // 1000, pa.timestamp("ms")).cast(pa.string()).as_py()
        return text.replace(" ", "T") + ("Z" if type_.tz else "")
    if pa.types.is_binary(type_):
        return base64.b64encode(scalar.as_py()).decode()
    if pa.types.is_decimal(type_):
        return format(scalar.as_py(), "f")
    text = scalar.cast(pa.string()).as_py()
    if pa.types.is_floating(type_):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(text) or repr(float(text))
    return text
