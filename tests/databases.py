"""Real engines on which to run exported SQL."""

import datetime
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb
import psycopg
import pytest

ERRORS = sqlite3.OperationalError, duckdb.Error, psycopg.Error
# Far from UTC, which no result may notice.
TIME_ZONE = "SET TIME ZONE 'Asia/Kolkata'"


class Database:
    def __init__(self, dialect, connection):
        self.dialect, self.connection = dialect, connection

    def load(self, columns):
        """`columns` maps each name of the table t to its SQL type and its cells."""
        quoted = ['"' + name.replace('"', '""') + '"' for name in columns]
        kinds, cells = zip(*columns.values(), strict=True)
        declared = ", ".join(f"{name} {kind}" for name, kind in zip(quoted, kinds, strict=True))
        self.connection.execute("DROP TABLE IF EXISTS t")
        self.connection.execute(f"CREATE TABLE t (place INTEGER, {declared})")
        rows = list(zip(range(len(cells[0])), *cells, strict=True))
        marks = ", ".join(["%s" if self.dialect == "postgres" else "?"] * len(rows[0]))
        self.connection.execute(
            "INSERT INTO t VALUES " + ", ".join([f"({marks})"] * len(rows)),
            [self._stored(cell) for row in rows for cell in row],
        )

    def _stored(self, cell):
        if isinstance(cell, datetime.timedelta):
            return cell / datetime.timedelta(1) if self.dialect == "sqlite" else cell
        if self.dialect != "sqlite":
            return None if cell is None else str(cell)  # the column's type then reads it
        return str(cell) if isinstance(cell, datetime.date) else cell

    def select(self, expression):
        rows = self.connection.execute(f"SELECT {expression} FROM t ORDER BY place").fetchall()
        return [value for (value,) in rows]


@contextmanager
def opened(dialect):
    with {"sqlite": _sqlite, "duckdb": _duckdb, "postgres": _postgres}[dialect]() as connection:
        if dialect != "sqlite":
            connection.execute(TIME_ZONE)
        yield Database(dialect, connection)


def _sqlite():
    return closing(sqlite3.connect(":memory:"))


def _duckdb():
    return duckdb.connect(config={"threads": 1})


@contextmanager
def _postgres():
    """A server of its own, which listens only on a socket in a temporary folder."""
    # Debian keeps the server's programs off the PATH.
    debian = Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")
    if not (pg_ctl := shutil.which("pg_ctl") or max(debian, default=None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed.")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:

        def control(*arguments):
            command = [pg_ctl, "--silent", "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder)

        if user:
            shutil.chown(folder, user)
        control("init", "-o", "--no-sync --auth=trust --username=test --no-locale --encoding=UTF8")
        control("start", "-l", f"{folder}/log", "-o", f"-F -h '' -p 5432 -k {folder}")
        try:
            address = {"host": folder, "port": 5432, "user": "test", "dbname": "postgres"}
            with psycopg.connect(**address, autocommit=True, prepare_threshold=None) as connection:
                yield connection
        finally:
            control("stop", "-m", "immediate")
