"""The work that is timed. Each case is a database, all of whose tables are copied."""

import hashlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from server import Server


@dataclass(frozen=True)
class Case:
    name: str
    description: str
    peer: str
    setup: str
    tpch_table: str | None = None

    def load(self, server: Server, tools: Path) -> str:
        """Makes the database unless an earlier run did, and returns its URL."""
        database = f"{self.name}_{hashlib.sha256(self.setup.encode()).hexdigest()[:8]}"
        if not server.execute("postgres", f"SELECT 1 FROM pg_database WHERE datname = '{database}'"):
            print(f"Loading {self.name}", file=sys.stderr)
            server.execute("postgres", "SET client_min_messages = warning", "DROP DATABASE IF EXISTS loading")
            server.execute("postgres", "CREATE DATABASE loading")
            server.execute("loading", self.setup)
            if self.tpch_table:
                _load_tpch(server, tools, self.tpch_table)
            server.execute("loading", "VACUUM FREEZE ANALYZE", "CHECKPOINT")
            server.execute("postgres", f"ALTER DATABASE loading RENAME TO {database}")
        return server.url(database)


def _load_tpch(server: Server, tools: Path, table: str) -> None:
    command = [tools / "tpchgen-cli", "csv", "--scale-factor", "1", "--tables", table, "--stdout"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as generator:
        server.execute("loading", f"COPY {table} FROM STDIN (FORMAT csv, HEADER)", stdin=generator.stdout)
    if generator.returncode != 0:
        sys.exit("tpchgen-cli failed")


def _small_tables(count: int) -> str:
    return f"""
        DO $$ BEGIN FOR n IN 1..{count} LOOP EXECUTE format($table$
          CREATE TABLE t%1$s (id int PRIMARY KEY, name text, amount numeric(12,2), at timestamptz);
          INSERT INTO t%1$s
          SELECT g, md5(%1$s || '/' || g), g * 1.25, timestamptz '2024-01-01 00:00Z' + g * interval '1h'
          FROM generate_series(1, 100) g
        $table$, n); END LOOP; END $$"""


LINEITEM = """
    CREATE TABLE lineitem (
      l_orderkey bigint, l_partkey bigint, l_suppkey bigint, l_linenumber int, l_quantity numeric(15,2),
      l_extendedprice numeric(15,2), l_discount numeric(15,2), l_tax numeric(15,2), l_returnflag text,
      l_linestatus text, l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct text,
      l_shipmode text, l_comment text, PRIMARY KEY (l_orderkey, l_linenumber))"""

WIDE = """
    CREATE TABLE wide (
      id bigint PRIMARY KEY, token uuid, at timestamptz, is_active bool, score float8, amount numeric(12,2),
      email text, body text, document jsonb, numbers int[], tags text[]);
    INSERT INTO wide SELECT
      g, md5(g::text)::uuid, timestamptz '2024-01-01 00:00Z' + g * interval '1.5 s', g % 3 = 0, sin(g),
      g % 100000 * 0.37, 'user' || g || '@example.com',
      CASE WHEN g % 10 > 0 THEN repeat(md5('body' || g) || ' ', 1 + g % 8) END,
      jsonb_build_object('id', g, 'kind', 'kind ' || g % 20, 'place', jsonb_build_object('x', g % 360, 'y', g % 180),
                         'trace', md5('trace' || g)),
      ARRAY[g % 7, g % 1000, g, -g], ARRAY['tag' || g % 50, 'group ' || g % 9]
    FROM generate_series(1, 1000000) g"""

CASES = (
    Case("lineitem", "TPC-H SF1 lineitem, 6,001,215 rows", "duckdb", LINEITEM, tpch_table="lineitem"),
    Case("wide", "1,000,000 rows with uuid, jsonb, text and arrays", "duckdb", WIDE),
    Case("many", "500 tables of 100 rows", "dlt", _small_tables(500)),
    Case("tiny", "one table of 100 rows", "duckdb", _small_tables(1)),
)
