"""Types as Delta's log spells them, to and from SQL and Arrow."""

import re
from typing import Any

import pyarrow as pa

from .errors import SqlError
from .lexer import Cursor, quote

Type = str | dict[str, Any]
Field = dict[str, Any]

SIMPLE = {
    "boolean": ("BOOLEAN", pa.bool_()),
    "byte": ("TINYINT", pa.int8()),
    "short": ("SMALLINT", pa.int16()),
    "integer": ("INT", pa.int32()),
    "long": ("BIGINT", pa.int64()),
    "float": ("FLOAT", pa.float32()),
    "double": ("DOUBLE", pa.float64()),
    "date": ("DATE", pa.date32()),
    "timestamp": ("TIMESTAMP", pa.timestamp("us", "Etc/UTC")),
    "timestamp_ntz": ("TIMESTAMP_NTZ", pa.timestamp("us")),
    "string": ("STRING", pa.string()),
    "binary": ("BINARY", pa.binary()),
    "void": ("VOID", pa.null()),
}
BY_SQL = {spelling: name for name, (sql, _) in SIMPLE.items() for spelling in (sql, name.upper())}
BY_ARROW = {arrow: name for name, (_, arrow) in SIMPLE.items()} | {
    pa.large_string(): "string",
    pa.string_view(): "string",
    pa.large_binary(): "binary",
    pa.binary_view(): "binary",
    pa.uint8(): "short",
    pa.uint16(): "integer",
    pa.uint32(): "long",
    pa.uint64(): "decimal(20,0)",
}


def field(name: str, type_: Type, nullable: bool = True) -> Field:
    return {"name": name, "type": type_, "nullable": nullable, "metadata": {}}


def _array(element: Type) -> Type:
    return {"type": "array", "elementType": element, "containsNull": True}


def _map(key: Type, value: Type) -> Type:
    return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}


def parse(cursor: Cursor) -> Type:
    def member() -> Field:
        name = cursor.identifier()
        cursor.takes(":")
        return field(name, parse(cursor))

    match word := cursor.take("word").upper():
        case "ARRAY":
            return _array(*cursor.list_of(lambda: parse(cursor), "<", ">"))
        case "MAP":
            return _map(*cursor.list_of(lambda: parse(cursor), "<", ">"))
        case "STRUCT":
            return {"type": "struct", "fields": cursor.list_of(member, "<", ">")}
        case "DECIMAL" | "NUMERIC" | "DEC":
            precision, scale, *_ = [*(cursor.list_of(cursor.number) if cursor.sees("(") else [10]), 0]
            if not scale <= precision <= 38:
                raise SqlError("DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION", f"DECIMAL({precision},{scale}) is invalid.")
            return f"decimal({precision},{scale})"
        case "VARCHAR" | "CHAR":
            cursor.list_of(cursor.number)
            return "string"
        case "VARIANT" | "INTERVAL":
            raise SqlError("STAND_IN_CANNOT", f"The stand-in has no {word} columns.")
    if word not in BY_SQL:
        raise SqlError("UNSUPPORTED_DATATYPE", f'Unsupported data type "{word}".')
    return BY_SQL[word]


def to_sql(type_: Type, lower: bool = False) -> str:
    """The information schema spells types in lower case, with no spaces."""
    case, space = (str.lower, "") if lower else (str.upper, " ")
    if isinstance(type_, str):
        return case(SIMPLE[type_][0] if type_ in SIMPLE else type_)
    if type_["type"] == "struct":
        inner = [f"{_bare(each['name'])}:{space}{to_sql(each['type'], lower)}" for each in type_["fields"]]
    else:
        inner = [to_sql(type_[part], lower) for part in ("elementType", "keyType", "valueType") if part in type_]
    return f"{case(type_['type'])}<{f',{space}'.join(inner)}>"


def _bare(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else quote(name)


def type_name(type_: Type) -> str:
    name = type_.partition("(")[0] if isinstance(type_, str) else type_["type"]
    return {"integer": "INT", "void": "NULL"}.get(name, name.upper())


def to_arrow(type_: Type) -> pa.DataType:
    if isinstance(type_, str):
        return SIMPLE[type_][1] if type_ in SIMPLE else pa.decimal128(*map(int, re.findall(r"\d+", type_)))
    if type_["type"] == "array":
        return pa.list_(pa.field("element", to_arrow(type_["elementType"])))
    if type_["type"] == "map":
        return pa.map_(to_arrow(type_["keyType"]), to_arrow(type_["valueType"]))
    return pa.struct([(each["name"], to_arrow(each["type"])) for each in type_["fields"]])


def from_arrow(arrow: pa.DataType) -> Type:
    if pa.types.is_timestamp(arrow):
        return "timestamp" if arrow.tz else "timestamp_ntz"
    if pa.types.is_decimal(arrow):
        return f"decimal({arrow.precision},{arrow.scale})"
    if pa.types.is_map(arrow):
        return _map(from_arrow(arrow.key_type), from_arrow(arrow.item_type))
    if pa.types.is_list(arrow) or pa.types.is_large_list(arrow):
        return _array(from_arrow(arrow.value_type))
    if pa.types.is_struct(arrow):
        return {"type": "struct", "fields": [field(each.name, from_arrow(each.type)) for each in arrow]}
    if arrow not in BY_ARROW:
        raise SqlError("STAND_IN_CANNOT", f"The stand-in has no type for {arrow}.")
    return BY_ARROW[arrow]


def with_nested(fields: list[Field]) -> list[Field]:
    """These fields and those of the structs inside them."""

    def inside(type_: Type) -> list[Field]:
        if isinstance(type_, str):
            return []
        parts = [type_[part] for part in ("elementType", "keyType", "valueType") if part in type_]
        return with_nested(type_.get("fields", [])) + [each for part in parts for each in inside(part)]

    return [each for outer in fields for each in (outer, *inside(outer["type"]))]


def table_of(columns: str, rows: list[tuple[Any, ...]]) -> pa.Table:
    """`columns` is as in `name STRING, size BIGINT`."""
    cursor = Cursor(f"({columns})")
    schema = pa.schema(cursor.list_of(lambda: (cursor.identifier(), to_arrow(parse(cursor)))))
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
