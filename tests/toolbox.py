"""Installs pinned tools into a cache folder outside the checkout.

Each function installs its tools unless they are there already, and returns the folder of their programs.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

OLDEST_PYTHON = (3, 11)
READERS = (
    "deltalake==1.8.0",
    "duckdb==1.5.5",
    "duckdb-extension-delta==1.5.5",
    "psycopg[binary]==3.3.11",
    "pyarrow==27.0.0",
)

WORKSPACE = (
    "pyarrow==27.0.0",
    "pysail==0.7.2",
    "pyspark-client==4.2.0",
    "sqlglot==30.41.0",
)


def readers() -> Path:
    return pip_packages("readers", READERS)


def workspace() -> Path:
    """What the stand-in for a Databricks workspace runs on."""
    return pip_packages("workspace", WORKSPACE)


def ruff() -> Path:
    return pip_packages("ruff", ["ruff==0.17.8"])


def postgres() -> Path:
    """Comes with the contrib extensions and the openssl program."""
    return conda_packages("postgres", ["postgresql ==18.6", "openssl 3.*"])


def old_postgres() -> Path:
    """The last version that cannot scan a range of ctids."""
    return conda_packages("old-postgres", ["postgresql ==13.23"])


def minio() -> Path:
    return conda_packages("minio", ["minio-server ==2025.01.20.14.49.07"])


def azurite() -> Path:
    """Comes with the node program that runs it."""
    node = conda_packages("node", ["nodejs ==22.22.3"]) / "node"
    package = "azurite@3.37.0"

    def install(prefix: Path) -> None:
        options = (
            "--global",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--no-update-notifier",
            "--loglevel=error",
        )
        _run(node, node.with_name("npm"), "install", *options, "--prefix", prefix, package)
        (prefix / "bin/node").symlink_to(node)

    return _once("azurite", [package, str(node)], install)


def cache() -> Path:
    if chosen := os.environ.get("LAKEFERRY_TEST_CACHE"):
        return Path(chosen).resolve()
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lakeferry-tests"
    # Under root, PostgreSQL runs as nobody, who is often shut out of root's home.
    shut = any(folder.exists() and not folder.stat().st_mode & 0o001 for folder in usual.parents)
    return Path("/var/cache/lakeferry-tests") if os.geteuid() == 0 and shut else usual


def pip_packages(name: str, requirements: Sequence[str]) -> Path:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("The tests need Python {}.{} or later.".format(*OLDEST_PYTHON))

    def install(prefix: Path) -> None:
        _run(sys.executable, "-m", "venv", prefix)
        _run(prefix / "bin/python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements)

    # A virtual environment works only with the Python that made it.
    return _once(name, [*requirements, sys.base_prefix, sys.version], install)


def conda_packages(name: str, specs: Sequence[str]) -> Path:
    def install(prefix: Path) -> None:
        python = pip_packages("rattler", ["py-rattler==0.30.0"]) / "python"
        _run(python, Path(__file__).with_name("conda_install.py"), cache() / "downloads", prefix, *specs)

    return _once(name, specs, install)


def _once(name: str, pins: Sequence[str], install: Callable[[Path], None]) -> Path:
    """Other pins get another folder, so checkouts of different ages can share the cache."""
    prefix = cache() / f"{name}-{hashlib.sha256(repr(list(pins)).encode()).hexdigest()[:12]}"
    finished = prefix / ".finished"
    if not finished.exists():
        umask = os.umask(0o022)
        try:
            cache().mkdir(parents=True, exist_ok=True)
            with prefix.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not finished.exists():
                    print(f"Installing {name} into {prefix}", file=sys.stderr)
                    shutil.rmtree(prefix, ignore_errors=True)
                    install(prefix)
                    finished.touch()
        finally:
            os.umask(umask)
    return prefix / "bin"


def _run(*command: str | Path) -> None:
    # Standard output is kept for what `tests/run env` prints.
    subprocess.run(command, check=True, stdout=sys.stderr)
