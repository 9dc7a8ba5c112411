"""Staging for Databricks beside a copy into Delta. The stand-in's own time to load the rows says nothing."""

import json
import os
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import toolbox
from backlogs import Check
from measure import measure

HARNESS = Path(__file__).resolve().parent.parent / "e2e/harness/python"
# The first statement that reads the staged rows.
STAGING_ENDS = "AS staged"


@contextmanager
def _stand_in(folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [toolbox.workspace() / "python", "-B", "-m", "workspace", str(port), folder]
    environment = {"HOME": str(folder), "PYTHONPATH": str(HARNESS), "AWS_EC2_METADATA_DISABLED": "true"}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not any("listening" in line for line in process.stdout or []):
                sys.exit("the stand-in did not start")
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def _control(host: str, path: str, **arguments: str) -> Any:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{host}/control/{path}", json.dumps(arguments).encode()) as reply:
        return json.load(reply)


def _staging_seconds(command: list[str | Path], folder: Path) -> float:
    """Lets the run finish too."""
    os.sync()
    start, staged, lines = time.perf_counter(), None, []
    place = {"cwd": folder, "env": {"HOME": str(folder)}}
    with subprocess.Popen([*command, "-v"], **place, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        for line in map(bytes.decode, process.stderr or []):
            lines.append(line)
            if staged is None and STAGING_ENDS in line:
                staged = time.perf_counter() - start
    if process.returncode != 0 or staged is None:
        sys.exit(f"lakeferry failed:\n{''.join(lines)}")
    return staged


def staging(url: str, table: str, lakeferry: Path, check: Check, scratch: Path, runs: int) -> None:
    staged, copied = [], []
    with _stand_in(scratch) as host:
        tenant = _control(host, "tenants")
        catalog = tenant["catalog"]
        target = f"databricks://{host}/{catalog}?warehouse={tenant['warehouse']}&ssl=0&token={tenant['token']}"
        for round_ in range(runs + 1):
            folder = scratch / f"round_{round_}"
            folder.mkdir()
            before = len(_control(host, f"{catalog}/statements"))
            staged.append(_staging_seconds([lakeferry, "sync", url, target, "--name", "job"], folder))
            copied.append(measure([lakeferry, "sync", url, "lake"], folder).wall_seconds)
        statements = len(_control(host, f"{catalog}/statements")) - before
        (scratch / "loaded/public").mkdir(parents=True)
        path = _control(host, f"{catalog}/table_path", schema="public", table=table)
        (scratch / "loaded/public" / table).symlink_to(path)
        check(url, scratch / "loaded")
    # The first round warms the caches.
    ours, lake = (statistics.median(seconds[1:]) for seconds in (staged, copied))
    print(f"\ndatabricks: {table}, median of {runs}")
    print(f"  Staging in a volume takes {ours:.2f} s, and a copy into Delta {lake:.2f} s: {ours / lake:.2f}x.")
    print(f"  An overwrite takes {statements} statements, from planning to its last count.", flush=True)
