"""Usage: churn.py LAKEFERRY URL FOLDER

Makes many small merges into one table, then compares it with a fresh copy. Runs in the Python that has DuckDB.
"""

import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import psycopg

from peers import attach, check

ROWS = 1_000_000
MERGES = 1000
UPDATES, INSERTS = 90, 10
SCANS = 15

SETUP = f"""
    CREATE TABLE orders (id bigint PRIMARY KEY, round int, amount numeric(12,2), at timestamptz, state text, note text);
    CREATE INDEX ON orders (round);
    INSERT INTO orders
    SELECT g, 0, g % 100000 * 0.37, timestamptz '2024-01-01 00:00Z' + g * interval '1.5 s', 'new', md5(g::text)
    FROM generate_series(1, {ROWS}) g;
    ANALYZE orders"""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def change(round_: int, keys: random.Random) -> str:
    last = ROWS + (round_ - 1) * INSERTS
    updated = ", ".join(map(str, keys.sample(range(1, last + 1), UPDATES)))
    return f"""
        UPDATE orders SET round = {round_}, state = 'paid' WHERE id IN ({updated});
        INSERT INTO orders SELECT g, {round_}, 1, now(), 'new', md5(g::text)
        FROM generate_series({last + 1}, {last + INSERTS}) g"""


def main(binary: str, url: str, folder: Path) -> None:
    def lakeferry(*arguments: str) -> Any:
        command = [binary, *arguments, "--json"]
        done = subprocess.run(command, cwd=folder, env={"HOME": str(folder)}, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(f"lakeferry failed:\n{done.stderr}")
        return json.loads(done.stdout)

    connection, _ = attach(url, "delta")

    def scan(lake: str) -> None:
        connection.sql(f"SELECT max(COLUMNS(*)) FROM delta_scan('{folder / lake}/public/orders')").fetchall()

    keys, merges = random.Random(1), []
    with psycopg.connect(url, autocommit=True) as source:
        for round_ in range(MERGES + 1):
            source.execute(change(round_, keys) if round_ else SETUP)
            merge = partial(lakeferry, "sync", url, "merged", "--mode", "merge", "--where", f"round = {round_}")
            merges.append(seconds(merge))
    lakeferry("sync", url, "fresh")
    check(url, folder / "merged")

    lakes = ("fresh", "merged")
    rounds = [[seconds(partial(scan, lake)) for lake in lakes] for _ in range(SCANS)]
    scans = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(f"\nchurn: {MERGES:,} merges of {UPDATES + INSERTS} random keys into {ROWS:,} rows")
    print(f"  {'':20}{'files':>14}{'live MB':>14}{'DuckDB scan s':>14}")
    for lake, scan_seconds in zip(lakes, scans, strict=True):
        table = lakeferry("table", "show", f"{lake}/public/orders")
        print(f"  {lake:20}{table['files']:>14}{table['bytes'] / 1e6:>14.1f}{scan_seconds:>14.3f}")
    print(f"  {'merged / fresh':48}{scans[1] / scans[0]:>13.2f}x")
    first, last = statistics.mean(merges[1:101]), statistics.mean(merges[-100:])
    print(f"  A merge with its upkeep took {first:.3f} s in the first hundred, and {last:.3f} s in the last.")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]).resolve())
