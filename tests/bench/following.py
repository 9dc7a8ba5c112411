"""A job that keeps following: how late its changes are, and what it costs while there are none. Needs Linux."""

import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import toolbox
from backlogs import Check
from changes import CHANGES_A_ROUND, DATABASE, INSERTS_A_ROUND, Workload
from measure import measure
from server import Server

# pgbench paces at random, so this keeps a run above 5,000.
CHANGES_A_SECOND = 5300
ROUNDS_A_TRANSACTION = 10
BUSY_SECONDS, IDLE_SECONDS = 30, 20
FLUSH_SECONDS = 1


@contextmanager
def _following(lakeferry: Path, url: str, folder: Path, *options: str) -> Iterator[int]:
    """Gives the process id of a job that has caught up, and lets it catch up again before it ends."""
    sync = [lakeferry, "sync", url, "lake", "--mode", "cdc", "--name", "job", "--state-dir", "state", *options]
    measure(sync, folder)
    place = {"cwd": folder, "env": {"HOME": str(folder)}}

    def steer(*arguments: str, check: bool = True) -> str:
        command = [lakeferry, "job", *arguments, "job", "--state-dir", "state", "--json"]
        return subprocess.run(command, **place, check=check, stdout=subprocess.PIPE, text=True).stdout

    with (folder / "log").open("w") as log:
        job = subprocess.Popen([*sync, "--follow"], **place, stdout=log, stderr=log)
    try:
        while job.poll() is None and json.loads(steer("show", check=False))["status"] != "running":
            time.sleep(0.1)
        steer("wait", "--caught-up")
        yield job.pid
        steer("wait", "--caught-up")
    finally:
        job.send_signal(signal.SIGINT)
        if job.wait() != 0:
            sys.exit(f"lakeferry failed:\n{(folder / 'log').read_text()}")


def _cpu_seconds(*processes: int | str) -> float:
    fields = (Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split() for process in processes)
    return sum(int(ticks) for stat in fields for ticks in stat[11:13]) / os.sysconf("SC_CLK_TCK")


def _arrivals(table: Path) -> list[tuple[int, float]]:
    """For each commit, the highest id that it adds and when its file got its name."""
    arrivals = []
    for commit in sorted(table.glob("_delta_log/*.json")):
        adds = [action["add"] for action in map(json.loads, commit.read_text().splitlines()) if "add" in action]
        highest = max((json.loads(add["stats"])["maxValues"]["id"] for add in adds), default=0)
        arrivals.append((highest, commit.stat().st_ctime))
    return arrivals


def latency(server: Server, lakeferry: Path, check: Check, scratch: Path, scale: float) -> None:
    """One client writes, so ids rise from commit to commit, and each transaction ends with an insert."""
    size = ROUNDS_A_TRANSACTION * CHANGES_A_ROUND
    workload, seconds = Workload(1, size, scale), max(3, round(BUSY_SECONDS * scale))
    script = scratch / "transaction.sql"
    script.write_text("BEGIN;\n" + "CALL change_0(nextval('rounds'));\n" * ROUNDS_A_TRANSACTION + "COMMIT;\n")
    with workload.database(server) as url:
        server.execute(DATABASE, "CREATE SEQUENCE rounds MINVALUE 0")
        pace = [f"--rate={CHANGES_A_SECOND / size}", f"--time={seconds}"]
        pgbench = [toolbox.postgres() / "pgbench", "--no-vacuum", *pace, "--file", script, url]
        with _following(lakeferry, url, scratch, "--flush-interval", f"{FLUSH_SECONDS}s") as job:
            before = _cpu_seconds(job)
            subprocess.run(pgbench, check=True, stdout=subprocess.DEVNULL)
            cpu = _cpu_seconds(job) - before
            # The last changes must arrive by themselves too.
            time.sleep(3 * FLUSH_SECONDS)
        check(url, scratch / "lake")
        rows, step = workload.rows_a_table, ROUNDS_A_TRANSACTION * INSERTS_A_ROUND
        last_rows = f"FROM orders_0 WHERE id > {rows} AND (id - {rows}) % {step} = 0"
        commits = server.execute(DATABASE, f"SELECT id, extract(epoch FROM created) {last_rows}").splitlines()
    arrivals = _arrivals(scratch / "lake/public/orders_0")
    delays = [
        next(arrived for highest, arrived in arrivals if highest >= int(id_)) - float(committed)
        for id_, committed in (commit.split("|") for commit in commits)
    ]
    centiles = statistics.quantiles(delays, n=100, method="inclusive")
    rate = len(delays) * size / seconds
    print(f"\ncdc-latency: {rate:,.0f} changes a second for {seconds} s, with a flush interval of {FLUSH_SECONDS} s")
    print(f"  From commit to visible: p50 {centiles[49]:.2f} s, p99 {centiles[98]:.2f} s, at most {max(delays):.2f} s.")
    print(f"  The job used {cpu / seconds:.0%} of a core, and made {len(arrivals) - 1} commits.", flush=True)


def idle(server: Server, lakeferry: Path, check: Check, scratch: Path, scale: float) -> None:
    seconds = max(2, IDLE_SECONDS * scale)
    print(f"\ncdc-idle: following for {seconds:.0f} s while nothing changes")
    print(f"  {'tables':20}{'job core':>14}{'server core':>14}{'commits':>14}")
    for tables in (1, 200):
        folder = scratch / str(tables)
        folder.mkdir()
        with Workload(tables, 1, scale / 10).database(server) as url:
            with _following(lakeferry, url, folder) as job:
                ours = f"SELECT pid FROM pg_stat_activity WHERE datname = '{DATABASE}' AND application_name <> ''"
                sides = ([job], server.execute("postgres", ours).split())
                before = [_cpu_seconds(*side) for side in sides]
                time.sleep(seconds)
                shares = [(_cpu_seconds(*side) - start) / seconds for side, start in zip(sides, before, strict=True)]
            check(url, folder / "lake")
        commits = len(list(folder.glob("lake/public/*/_delta_log/*.json"))) - tables
        print(f"  {tables:<20}{shares[0]:>14.2%}{shares[1]:>14.2%}{commits:>14}", flush=True)
        if commits:
            sys.exit("an idle job made commits")


FOLLOWING = {"cdc-latency": latency, "cdc-idle": idle}
