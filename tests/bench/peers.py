"""Usage: peers.py duckdb|dlt|delta-rs|check URL LAKE [LAKE_BEFORE]

Copies or merges a database's tables into LAKE/public with another tool, or checks the result. Runs in the
Python that has those tools. Each function imports its own, so that no tool is timed loading another.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

LINEITEM_KEY = ("l_orderkey", "l_linenumber")


def attach(url: str, *extensions: str) -> tuple[Any, list[str]]:
    """A DuckDB connection that has the database as `source`, and the names of its tables."""
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ("postgres_scanner", *extensions):
        package = Path(find_spec(f"duckdb_extension_{name}").origin).parent
        connection.load_extension(str(next(package.rglob(f"{name}.duckdb_extension"))))
    connection.execute(f"ATTACH '{url}' AS source (TYPE postgres, READ_ONLY, SCHEMA 'public')")
    tables = connection.sql("SELECT table_name FROM duckdb_tables() WHERE database_name = 'source'").fetchall()
    return connection, [table for (table,) in tables]


def copy_with_duckdb(url: str, lake: Path) -> None:
    from deltalake import write_deltalake

    connection, tables = attach(url)
    connection.execute("SET TimeZone = 'UTC'")
    for table in tables:
        rows = connection.sql(f"FROM source.public.{table}").to_arrow_reader()
        write_deltalake(lake / "public" / table, rows, mode="overwrite")


def copy_with_dlt(url: str, lake: Path) -> None:
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    # By default it keeps a connection open for every table at once, which the server refuses.
    os.environ["EXTRACT__NEXT_ITEM_MODE"] = "fifo"
    import dlt
    from dlt.sources.sql_database import sql_database

    destination = dlt.destinations.filesystem(lake.as_uri())
    pipeline = dlt.pipeline("bench", pipelines_dir="state", destination=destination, dataset_name="public")
    source = sql_database(url.replace("postgresql:", "postgresql+psycopg:"), backend="pyarrow")
    pipeline.run(source, table_format="delta", write_disposition="replace")


def merge_with_delta_rs(url: str, lake: Path) -> None:
    from deltalake import DeltaTable

    connection, _ = attach(url)
    rows = connection.sql("FROM source.public.lineitem").to_arrow_table()
    same_key = " AND ".join(f"old.{column} = new.{column}" for column in LINEITEM_KEY)
    # Unstreamed, it skips files by the batch's bounds.
    merge = DeltaTable(lake / "public/lineitem").merge(rows, same_key, "new", "old", streamed_exec=False)
    merge.when_matched_update_all().when_not_matched_insert_all().execute()


def check(url: str, lake: Path, before: Path | None = None) -> None:
    """Compares each table's count, and the sum of its rows' hashes, with the source's merged into `before`."""
    connection, tables = attach(url, "delta")
    if not tables:
        sys.exit("the source has no tables")
    for table in tables:
        columns = connection.sql(f"DESCRIBE source.public.{table}").fetchall()
        row = ", ".join(f'CAST("{name}" AS {type_})' for name, type_, *_ in columns)
        wanted = f"source.public.{table}"
        if before:
            old = f"delta_scan('{before / 'public' / table}')"
            wanted = f"(FROM {wanted} UNION ALL FROM {old} ANTI JOIN {wanted} USING ({', '.join(LINEITEM_KEY)}))"
        expected, actual = (
            connection.sql(f"SELECT count(*), sum(hash({row})) FROM {rows}").fetchone()
            for rows in (wanted, f"delta_scan('{lake / 'public' / table}')")
        )
        if actual != expected:
            sys.exit(f"{lake}: {table} has the count and hash {actual}, but the source has {expected}")


if __name__ == "__main__":
    action, url, *lakes = sys.argv[1:]
    actions = {"duckdb": copy_with_duckdb, "dlt": copy_with_dlt, "delta-rs": merge_with_delta_rs, "check": check}
    actions[action](url, *(Path(lake).resolve() for lake in lakes))
