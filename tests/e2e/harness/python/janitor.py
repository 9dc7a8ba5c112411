"""Usage: janitor.py FOLDER

Outlives the test process to clean up after it, however it ends. Each line of input is `PID SIGNAL` to note a
process, or `PID` to forget it. When input ends, each noted process gets its signal and the folder is removed.
"""

import contextlib
import os
import shutil
import signal
import sys
import time

PATIENCE_SECONDS = 10


def send(pid: int, number: int) -> bool:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
        return True
    return False


def main(folder: str) -> None:
    running: dict[int, int] = {}
    for line in sys.stdin:
        pid, *ending = map(int, line.split())
        if ending:
            running[pid] = ending[0]
        else:
            running.pop(pid, None)
    for pid, ending_signal in running.items():
        send(pid, ending_signal)
        send(pid, signal.SIGCONT)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while any(send(pid, 0) for pid in running) and time.monotonic() < deadline:
        time.sleep(0.05)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(sys.argv[1])
