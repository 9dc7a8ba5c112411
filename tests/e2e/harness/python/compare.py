"""Compares a Delta table with a query at its source, value by value, as multisets of rows."""

import re
import struct
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa

import engines
import sources
from store import Place

MOST_SHOWN_ROWS = 5
MOST_SHOWN_CHARS = 600
BOOLEANS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
# A quoted or a bare element of a PostgreSQL array.
ELEMENT = re.compile(r'"((?:[^"\\]|\\.)*)"|([^",{}]+)', re.DOTALL)


@dataclass(frozen=True)
class Unfit:
    """A source's value that the Delta column's type cannot hold, so it equals nothing there."""

    text: str


def differences(place: Place, engine: str, compared: str, source: str, sql: str, renamed: dict[str, str]) -> list[str]:
    actual = engines.query(place, engine, compared)
    expected = sources.read(source, sql)
    names = [renamed.get(name, name) for name in expected.names]
    if names != actual.column_names:
        return [f"the columns are {actual.column_names}, not {names}"]
    in_source = Counter(zip(*map(_parse_column, expected.columns, actual.schema.types), strict=True))
    in_delta = Counter(zip(*(map(_exact, column.to_pylist()) for column in actual.columns), strict=True))
    return _show("missing from Delta", in_source - in_delta) + _show("only in Delta", in_delta - in_source)


def _show(where: str, rows: Counter[tuple[Hashable, ...]]) -> list[str]:
    return [
        f"{where} ({count} of {rows.total()} such rows): {repr(row)[:MOST_SHOWN_CHARS]}"
        for row, count in rows.most_common(MOST_SHOWN_ROWS)
    ]


def _exact(value: Any) -> Hashable:
    """A form in which NaN equals itself and -0 differs from 0."""
    if isinstance(value, float):
        return repr(value)
    return tuple(map(_exact, value)) if isinstance(value, list) else value


def _parse_column(texts: list[str | None], arrow_type: pa.DataType) -> list[Hashable]:
    parse = _parser(arrow_type)

    def parse_or_unfit(text: str) -> Hashable:
        try:
            return _exact(parse(text))
        except (ArithmeticError, KeyError, ValueError):
            return Unfit(text)

    return [None if text is None else parse_or_unfit(text) for text in texts]


def _parser(arrow_type: pa.DataType) -> Callable[[str], Any]:
    types = pa.types
    if types.is_string(arrow_type) or types.is_large_string(arrow_type) or types.is_string_view(arrow_type):
        return str
    if types.is_binary(arrow_type) or types.is_large_binary(arrow_type) or types.is_binary_view(arrow_type):
        return lambda text: bytes.fromhex(text[2:]) if text.startswith("\\x") else text.encode()
    if types.is_boolean(arrow_type):
        return lambda text: BOOLEANS[text.lower()]
    if types.is_integer(arrow_type) or types.is_decimal(arrow_type):
        return Decimal
    if types.is_float32(arrow_type):
        return lambda text: struct.unpack("f", struct.pack("f", _float(text)))[0]
    if types.is_float64(arrow_type):
        return _float
    if types.is_date(arrow_type):
        return lambda text: moment.date() if (moment := _timestamp(text)).time() == datetime.min.time() else Unfit(text)
    if types.is_timestamp(arrow_type):
        return _instant if arrow_type.tz else _timestamp
    if types.is_list(arrow_type) or types.is_large_list(arrow_type):
        return lambda text: _parse_column(_elements(text), arrow_type.value_type)
    raise TypeError(f"no comparison for {arrow_type}")


def _float(text: str) -> float:
    if text.lstrip("-").isdigit() and int(text) != float(text):
        raise ValueError("no float is this whole number")
    return float(text)


def _timestamp(text: str) -> datetime:
    if re.search(r"\.\d{6}0*[1-9]", text):
        raise ValueError("finer than a microsecond")
    return datetime.fromisoformat(text)


def _instant(text: str) -> datetime:
    moment = _timestamp(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _elements(array: str) -> list[str | None]:
    if not array.startswith("{") or array.startswith("{{"):
        raise ValueError("not a flat array that starts at index 1")
    return [
        None if bare == "NULL" else bare or re.sub(r"\\(.)", r"\1", quoted, flags=re.DOTALL)
        for quoted, bare in ELEMENT.findall(array)
    ]
