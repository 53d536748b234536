"""Real databases, each with a client that is not everwas's."""

import atexit
import functools
import itertools
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import adbc_driver_postgresql.dbapi
import duckdb

PASSWORD = "hunter2"
PATIENCE = 120
SERVER_LOCK = threading.Lock()


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    """An empty database for the project in `folder`, which knows it as `name`."""

    def __init__(self, folder, name):
        self.folder, self.name, self.variables = folder, name, {}

    def close(self):
        pass

    def table(self, model):
        """The name of a model's published table."""
        return model

    def published(self, model, columns="*"):
        return self.rows(f"SELECT {columns} FROM {self.table(model)}")


class Sqlite(Database):
    def __init__(self, folder, name):
        super().__init__(folder, name)
        self.file = folder / f"{name}.sqlite"
        self.settings = f'path = "{self.file.name}"'

    def table(self, model):
        return model.replace(".", "_")

    def execute(self, *statements):
        with closing(sqlite3.connect(self.file)) as connection:
            connection.executescript(";".join(["PRAGMA synchronous = off", *statements]))

    def rows(self, query):
        with closing(sqlite3.connect(self.file)) as connection:
            return connection.execute(query).fetchall()


class Duckdb(Database):
    def __init__(self, folder, name):
        super().__init__(folder, name)
        self.file = folder / f"{name}.duckdb"
        self.settings = f'path = "{self.file.name}"'

    def connect(self, **options):
        # The library that everwas loads may be older than this one.
        config = {"storage_compatibility_version": "v1.0.0", "threads": 1}
        return duckdb.connect(self.file, config=config, **options)

    def execute(self, *statements):
        with self.connect() as connection:
            connection.execute(";".join(statements))

    def rows(self, query):
        with self.connect(read_only=True) as connection:
            return tuples(connection.sql(query).to_arrow_table())


class Postgres(Database):
    numbers = itertools.count()

    def __init__(self, folder, name):
        super().__init__(folder, name)
        self.database = f"test_{next(self.numbers)}"
        with SERVER_LOCK:
            server().session.execute(f"CREATE DATABASE {self.database}")
        self.variable = f"{name.upper()}_URL"
        self.variables = {self.variable: self.url()}
        self.settings = f'url_env = "{self.variable}"'
        self.sessions = ExitStack()
        own = self.session()
        self.execute, self.rows = own.execute, own.rows

    def close(self):
        self.sessions.close()

    def url(self, **login):
        return server().url(self.database, **login)

    def session(self):
        """Another connection."""
        return self.sessions.enter_context(closing(Session(self.url())))

    def wait_for_others(self, count, condition):
        """Waits until so many other connections meet a condition on `pg_stat_activity`."""
        query = f"""SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
            AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND {condition}"""
        deadline = time.monotonic() + PATIENCE
        while self.rows(query) != [(count,)]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{count} connections with {condition}")
            time.sleep(0.01)

    def wait_for_blocked(self, count):
        self.wait_for_others(count, "wait_event_type = 'Lock'")


class PostgresAdbc(Postgres):
    def __init__(self, folder, name):
        super().__init__(folder, name)
        self.settings += '\ndriver = "postgresql"'


POSTGRES = (Postgres, PostgresAdbc)
FILES = (Sqlite, Duckdb)
ALL = (*FILES, *POSTGRES)
# Postgres is published to by the built-in client, whatever its driver.
TARGETS = (*FILES, Postgres)


def tuples(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


class Session:
    """A connection to Postgres. It gives `numeric` and `json` as text."""

    def __init__(self, url):
        self.connection = adbc_driver_postgresql.dbapi.connect(url, autocommit=True)
        self.close = self.connection.close

    def execute(self, *statements):
        for statement in statements:
            with self.connection.cursor() as cursor:
                cursor.executescript(statement)

    def rows(self, query):
        with self.connection.cursor() as cursor:
            cursor.execute(query)
            return tuples(cursor.fetch_arrow_table())


class Server(ExitStack):
    def start(self):
        # A `TemporaryDirectory` could be removed at exit before the server has stopped.
        self.folder = Path(tempfile.mkdtemp())
        self.callback(shutil.rmtree, self.folder)
        (self.folder / "password").write_text(PASSWORD)
        # Postgres refuses to run as root.
        self.user = "postgres" if os.getuid() == 0 else None
        if self.user:
            for path in (self.folder, self.folder / "password"):
                shutil.chown(path, self.user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        login = ["-U", "owner", "-A", "password", "--pwfile", "password"]
        self.control("initdb", *login, "-E", "UTF8", "--locale", "C", "--no-sync")
        # A zone other than UTC shows any time that is moved on its way.
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync=off -c autovacuum=off -c timezone=Asia/Tokyo"
        self.control("pg_ctl", "-l", "log", "-o", options, "-w", "start")
        self.callback(self.control, "pg_ctl", "-m", "immediate", "stop")
        self.session = self.enter_context(closing(Session(self.url("postgres"))))
        self.session.execute(f"CREATE ROLE guest LOGIN PASSWORD '{PASSWORD}'")

    def control(self, name, *arguments):
        # Debian keeps Postgres's programs off the path.
        program = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name)
        command = [program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, stdout=subprocess.DEVNULL, check=True)

    def url(self, database, user="owner", password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"


@functools.cache
def server():
    """The suite's one Postgres. It has the superuser `owner`, and `guest`, who has no rights."""
    new = Server()
    atexit.register(new.close)
    new.start()
    return new
