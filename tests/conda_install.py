"""Usage: conda_install.py DOWNLOADS PREFIX SPEC...

Installs conda-forge packages with no conda. toolbox.py runs it in a Python that has py-rattler.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(downloads: Path, prefix: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    # rattler's threads can crash the interpreter while it shuts down.
    os._exit(0)
