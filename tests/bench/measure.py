"""Measures one whole process, and prints the comparison."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HEADINGS = ("wall s", "client CPU s", "peak RSS MB", "written MB")


class Measurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float
    written_megabytes: float


def measure(command: Sequence[str | Path], folder: Path) -> Measurement:
    """Runs a command that writes `lake` in `folder`, which is also its home."""
    log, before = folder / "log", _bytes_in(folder / "lake")
    # Leaves no earlier run's writes for this one to wait on.
    os.sync()
    with log.open("w") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{folder.name} failed:\n{log.read_text()}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    written = _bytes_in(folder / "lake") - before
    return Measurement(wall, usage.ru_utime + usage.ru_stime, peak / 1e6, written / 1e6)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def print_comparison(title: str, results: dict[str, list[Measurement]]) -> None:
    medians = {
        side: [statistics.median(values) for values in zip(*runs, strict=True)] for side, runs in results.items()
    }
    (_, ours), (peer, theirs) = medians.items()
    rows = {"": HEADINGS} | {side: [f"{value:.2f}" for value in values] for side, values in medians.items()}
    rows[f"{peer} / lakeferry"] = [f"{their / our:.2f}x" for our, their in zip(ours, theirs, strict=True)]
    print(f"\n{title}")
    for label, cells in rows.items():
        print(f"  {label:20}" + "".join(f"{cell:>14}" for cell in cells), flush=True)
