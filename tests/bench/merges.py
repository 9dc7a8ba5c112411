"""Merges into TPC-H SF1 lineitem. Each case is a database whose one table holds the changed rows."""

import tempfile
from dataclasses import dataclass

from cases import LINEITEM
from server import Server

CHANGED_COLUMNS = """
    l_orderkey, l_partkey, l_suppkey, l_linenumber, l_quantity + 1, l_extendedprice, l_discount, l_tax, l_returnflag,
    'F', l_shipdate, l_commitdate, l_receiptdate + 1, l_shipinstruct, l_shipmode, l_comment"""
AT_RANDOM = "hashint8(l_orderkey * 8 + l_linenumber)"


@dataclass(frozen=True)
class MergeCase:
    name: str
    description: str
    order: str
    rows: int

    def load(self, server: Server, lineitem_url: str) -> str:
        """Makes the database afresh from the one that has all of lineitem, and returns its URL."""
        database = self.name.replace("-", "_")
        server.execute("postgres", "SET client_min_messages = warning", f"DROP DATABASE IF EXISTS {database}")
        server.execute("postgres", f"CREATE DATABASE {database}")
        chosen = f"SELECT {CHANGED_COLUMNS} FROM lineitem ORDER BY {self.order} LIMIT {self.rows}"
        with tempfile.TemporaryFile() as rows:
            rows.write(server.execute(lineitem_url.rsplit("/", 1)[1], f"COPY ({chosen}) TO STDOUT").encode())
            rows.seek(0)
            server.execute(database, LINEITEM, "COPY lineitem FROM STDIN", "VACUUM FREEZE ANALYZE", stdin=rows)
        return server.url(database)


MERGES = (
    MergeCase("merge-random", "60,000 random keys into SF1 lineitem", AT_RANDOM, 60_000),
    MergeCase("merge-few", "1,000 random keys into SF1 lineitem", AT_RANDOM, 1000),
    MergeCase("merge-newest", "the 60,000 newest keys into SF1 lineitem", "l_orderkey DESC, l_linenumber DESC", 60_000),
)
