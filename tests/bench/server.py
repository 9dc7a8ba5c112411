"""The benchmark's PostgreSQL: default settings but for logical replication, and data that is kept between runs."""

import fcntl
import os
import pwd
import secrets
import shutil
import socket
import subprocess
from pathlib import Path
from typing import IO, Any, Self

import toolbox


class Server:
    def __init__(self) -> None:
        self._programs = toolbox.postgres()
        self._folder = toolbox.cache() / f"bench-{self._programs.parent.name}"
        self._password_file = self._folder / "password"
        # PostgreSQL refuses to run as root.
        nobody = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self._owner: dict[str, Any] = {"user": nobody.pw_uid, "group": nobody.pw_gid} if nobody else {}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]

    def __enter__(self) -> Self:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._lock = (self._folder / "lock").open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        if not (self._folder / "data").exists():
            self._initialize()
        # A benchmark that was killed leaves its server running.
        if self._run("pg_ctl", "-D", "data", "status", check=False) == 0:
            self._stop()
        settings = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        settings += " -c wal_level=logical -c max_replication_slots=100"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", settings, "--wait", "start")
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._lock.close()

    def url(self, database: str) -> str:
        return f"postgresql://postgres:{self._password_file.read_text()}@127.0.0.1:{self._port}/{database}"

    def execute(self, database: str, *statements: str, stdin: IO[bytes] | None = None) -> str:
        command = [self._programs / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", self.url(database)]
        command += [argument for statement in statements for argument in ("-c", statement)]
        return subprocess.run(command, stdin=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    def _initialize(self) -> None:
        self._password_file.write_text(secrets.token_hex())
        if self._owner:
            for path in (self._folder, self._password_file):
                shutil.chown(path, **self._owner)
        options = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--username=postgres"]
        self._run("initdb", "-D", "data", *options)

    def _stop(self) -> None:
        self._run("pg_ctl", "-D", "data", "--wait", "stop")

    def _run(self, program: str, *arguments: str | Path, check: bool = True) -> int:
        command = [self._programs / program, *arguments]
        return subprocess.run(
            command, cwd=self._folder, stdout=subprocess.DEVNULL, check=check, **self._owner
        ).returncode
