"""A real PostgreSQL server on loopback, from Debian's package `postgresql`.

with Postgres() as server:
    server.load("patients", frame)
    copac.describe({"north": server.url()}, query="SELECT * FROM patients")
"""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import sqlalchemy

from tests.processes import free_port, until

USER = "analyst"
PASSWORD = "c0rrect@horse/battery"  # a URL must escape two of its characters


class Postgres:
    """Starts a server with an empty database, and deletes both when its block ends."""

    def __init__(self):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not found:
            pytest.skip("needs Debian's package postgresql")
        self._programs = found[-1].parent
        self.port = free_port()
        # PostgreSQL refuses to run as root, and no other user may enter pytest's folders.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._process = None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="copac-postgres-"))
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        options = ["--pwfile=password", "--auth=scram-sha-256", "--no-sync", "--no-locale"]
        made = self._run("initdb", "data", f"--username={USER}", "--encoding=UTF8", *options)
        assert made.wait() == 0, self.log()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off"]
        self._process = self._run("postgres", "-D", "data", f"--port={self.port}", *settings)
        until(self._is_ready)

    def stop(self):
        self._process.send_signal(signal.SIGINT)  # which does not wait for clients to leave
        self._process.wait()

    def url(self, password=PASSWORD):
        """With a `password` of None, it is left to COPAC_DATABASE_PASSWORD."""
        url = sqlalchemy.URL.create(
            "postgresql+psycopg", USER, password, "127.0.0.1", self.port, "postgres"
        )
        return url.render_as_string(hide_password=False)

    def execute(self, statement):
        """Commits a statement, and returns its rows if it has any."""
        with self._engine().begin() as connection:
            result = connection.execute(sqlalchemy.text(statement.replace(":", r"\:")))
            return result.all() if result.returns_rows else None

    def load(self, name, frame):
        """Writes a data frame as a table, with NULL for its empty cells."""
        with self._engine().begin() as connection:
            frame.head(0).to_sql(name, connection, index=False, if_exists="replace")
            cursor = connection.connection.cursor()
            with cursor.copy(f'COPY "{name}" FROM STDIN (FORMAT csv)') as copy:
                copy.write(frame.to_csv(index=False, header=False))

    def log(self):
        return (self._folder / "log").read_text()

    def _engine(self):
        return sqlalchemy.create_engine(self.url(), poolclass=sqlalchemy.NullPool)

    def _run(self, program, *arguments):
        with (self._folder / "log").open("a") as log:
            command = [self._programs / program, *arguments]
            return subprocess.Popen(
                command, cwd=self._folder, user=self._user, stdout=log, stderr=log
            )

    def _is_ready(self):
        assert self._process.poll() is None, self.log()
        try:
            return self.execute("SELECT 1")
        except sqlalchemy.exc.OperationalError:
            return False
