"""Tables, and a stream of changes to them: 40% inserts, 50% updates of random rows and 10% deletes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from server import Server

DATABASE = "changes"
ROWS = 500_000
CHANGES_A_ROUND = 10
INSERTS_A_ROUND = 4


@dataclass(frozen=True)
class Workload:
    tables: int
    # Either 1, or a number of whole rounds.
    changes_a_transaction: int
    scale: float

    @property
    def rows_a_table(self) -> int:
        return max(1, round(ROWS * self.scale / self.tables / 5)) * 5

    @contextmanager
    def database(self, server: Server) -> Iterator[str]:
        """Gives the URL of a new database. Dropping it drops its slots, which would keep every later run's log."""
        drop = ("SET client_min_messages = warning", f"DROP DATABASE IF EXISTS {DATABASE} WITH (FORCE)")
        server.execute("postgres", *drop, f"CREATE DATABASE {DATABASE}")
        try:
            _run_script(server, "".join(map(self._table, range(self.tables))) + "VACUUM FREEZE ANALYZE; CHECKPOINT;")
            yield server.url(DATABASE)
        finally:
            server.execute("postgres", *drop)

    def write(self, server: Server, changes: int) -> None:
        """Takes the tables in turn, a round at a time."""
        rounds = range(changes // CHANGES_A_ROUND)
        calls = [f"CALL change_{number % self.tables}({number // self.tables});" for number in rounds]
        if size := self.changes_a_transaction // CHANGES_A_ROUND:
            calls = [f"BEGIN; {''.join(calls[at : at + size])} COMMIT;" for at in range(0, len(calls), size)]
        _run_script(server, "\n".join(["SET synchronous_commit = off;", *calls, "CHECKPOINT;"]))

    def _table(self, number: int) -> str:
        """Each statement of a round changes one row: only multiples of 5 are deleted, and those are never updated."""
        table, rows = f"orders_{number}", self.rows_a_table
        commit = "COMMIT;" if self.changes_a_transaction == 1 else ""
        values = "key % 9973, key % 100000 * 0.37, 'new', md5(key::text)"
        return f"""
            CREATE TABLE {table} (
              id bigint PRIMARY KEY, customer int, amount numeric(12,2), state text, note text,
              created timestamptz DEFAULT clock_timestamp());
            INSERT INTO {table} SELECT key, {values} FROM generate_series(1, {rows}) key;
            CREATE PROCEDURE change_{number}(round bigint) LANGUAGE plpgsql AS $$
            DECLARE
              last bigint = {rows} + round * {INSERTS_A_ROUND};
              key bigint;
            BEGIN
              DELETE FROM {table} WHERE id = 5 + round * 7919 % {rows // 5} * 5; {commit}
              FOR n IN 1..5 LOOP
                key = floor(random() * (last / 5)) * 5 + 1 + floor(random() * 4);
                UPDATE {table} SET amount = amount + 1, state = 'paid' WHERE id = key; {commit}
              END LOOP;
              FOR n IN 1..{INSERTS_A_ROUND} LOOP
                key = last + n;
                INSERT INTO {table} VALUES (key, {values}); {commit}
              END LOOP;
            END $$;"""


def _run_script(server: Server, script: str) -> None:
    with tempfile.TemporaryFile() as file:
        file.write(script.encode())
        file.seek(0)
        server.execute(DATABASE, stdin=file)
