"""Backlogs of changes: committed in Delta by one run, and written to /dev/null by pg_recvlogical."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import toolbox
from changes import DATABASE, Workload
from measure import Measurement, measure, print_comparison
from server import Server

Check = Callable[[str, Path], None]


@dataclass(frozen=True)
class Backlog:
    name: str
    changes: int
    changes_a_transaction: int
    tables: int

    def compare(self, server: Server, lakeferry: Path, check: Check, scratch: Path, runs: int, scale: float) -> None:
        workload, changes = Workload(self.tables, self.changes_a_transaction, scale), round(self.changes * scale)
        results: dict[str, list[Measurement]] = {"lakeferry": [], "pg_recvlogical": []}
        with workload.database(server) as url:
            print(f"Loading {self.name}", file=sys.stderr)
            sync = [lakeferry, "sync", url, "lake", "--mode", "cdc", "--state-dir", "state", "--json"]
            server.execute(DATABASE, "CREATE PUBLICATION peer FOR ALL TABLES")
            # Each round has a job and a slot of its own, so that all can read one backlog.
            folders = [scratch / f"round_{number}" for number in range(runs + 1)]
            for folder in folders:
                folder.mkdir()
                measure(sync, folder)
                server.execute(DATABASE, f"SELECT pg_create_logical_replication_slot('{folder.name}', 'pgoutput')")
            workload.write(server, changes)
            end = server.execute(DATABASE, "SELECT pg_current_wal_lsn()")
            for folder in folders:
                results["lakeferry"].append(measure(sync, folder))
                if '"recopied"' in (folder / "log").read_text():
                    sys.exit("lakeferry copied a table rather than follow it")
                results["pg_recvlogical"].append(measure(_receive(url, folder.name, end), folder))
                check(url, folder / "lake")
        into = f"{workload.rows_a_table * self.tables:,} rows in {self.tables} table{'s' * (self.tables > 1)}"
        title = f"{self.name}: {changes:,} changes, {self.changes_a_transaction} a transaction, into {into}"
        # The first round warms the caches.
        print_comparison(f"{title}, median of {runs}", {side: rounds[1:] for side, rounds in results.items()})


def _receive(url: str, slot: str, end: str) -> list[str | Path]:
    command = [toolbox.postgres() / "pg_recvlogical", "--dbname", url, "--slot", slot, "--start", "--endpos", end]
    return [*command, "--no-loop", "--file", os.devnull, "-o", "proto_version=1", "-o", "publication_names=peer"]


BACKLOGS = (
    Backlog("cdc-backlog", changes=1_000_000, changes_a_transaction=100, tables=1),
    Backlog("cdc-single", changes=500_000, changes_a_transaction=1, tables=1),
    Backlog("cdc-tables", changes=1_000_000, changes_a_transaction=100, tables=200),
)
