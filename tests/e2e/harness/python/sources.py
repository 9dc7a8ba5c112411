"""A source's rows, with each value in its usual text form."""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psycopg

import warehouse

POSTGRES_OUTPUT = (
    "-c DateStyle=ISO -c IntervalStyle=postgres -c TimeZone=UTC -c extra_float_digits=3 -c bytea_output=hex"
)


@dataclass
class TextTable:
    names: list[str]
    columns: list[list[str | None]]


def read(location: str, sql: str) -> TextTable:
    if location.startswith("sqlite:"):
        return _from_sqlite(Path(location.removeprefix("sqlite:")), sql)
    if location.startswith("databricks:"):
        table = warehouse.query(location, sql)
        return TextTable(table.column_names, [list(map(warehouse.text, part.to_pylist())) for part in table.columns])
    return _from_postgres(location, sql)


def _from_postgres(url: str, sql: str) -> TextTable:
    with psycopg.connect(url, options=POSTGRES_OUTPUT, client_encoding="UTF8") as connection:
        # The raw result holds the server's own text, which no adapter of the driver has touched.
        result = connection.execute(sql.encode()).pgresult
        rows, fields = range(result.ntuples), range(result.nfields)
        columns = ((result.get_value(row, field) for row in rows) for field in fields)
        return TextTable(
            [result.fname(field).decode() for field in fields],
            [[None if value is None else value.decode() for value in column] for column in columns],
        )


def _from_sqlite(path: Path, sql: str) -> TextTable:
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        cursor = connection.execute(sql)
        rows = cursor.fetchall()
        names = [name for name, *_ in cursor.description]
        return TextTable(names, [[_sqlite_text(row[field]) for row in rows] for field in range(len(names))])


def _sqlite_text(value: int | float | str | bytes | None) -> str | None:
    match value:
        case None:
            return None
        case bytes():
            return f"\\x{value.hex()}"
        case float():
            return re.sub(r"e\+?(-?)0*", r"e\1", repr(value)).replace("inf", "Infinity")
        case _:
            return str(value)
