"""Runs a command, and writes the most bytes that it had resident to a file: peak_memory.py FILE COMMAND..."""

import resource
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    status = subprocess.run(sys.argv[2:]).returncode
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    Path(sys.argv[1]).write_text(str(peak * (1 if sys.platform == "darwin" else 1024)))
    sys.exit(status)
