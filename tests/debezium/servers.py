"""A Postgres server of the test's own, and Debezium reading from it."""

import json
import os
import queue
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples/debezium"
PATIENCE = 90


def program(name):
    """Debian keeps Postgres's programs off the path."""
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=name)


class Postgres(ExitStack):
    def start(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        # Postgres refuses to run as root.
        self.user = "postgres" if os.getuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.control("initdb", "-U", "owner", "-A", "trust", "-E", "UTF8", "--locale", "C", "--no-sync")
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c wal_level=logical -c fsync=off"
        self.control("pg_ctl", "-l", "log", "-o", options, "-w", "start")
        self.callback(self.control, "pg_ctl", "-m", "immediate", "stop")
        self.sql = self.connect()

    def control(self, name, *arguments):
        command = [program(name), "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self.user, stdout=subprocess.DEVNULL, check=True)

    def connect(self):
        """A function that runs statements on a connection of its own, and returns the lines of their results."""
        url = f"postgresql://owner@127.0.0.1:{self.port}/postgres?options=-cstatement_timeout%3D{PATIENCE}s"
        command = [program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", url]
        psql = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

        def sql(statements):
            print(f"{statements};\n\\echo done", file=psql.stdin, flush=True)
            lines = []
            while (line := psql.stdout.readline()) != "done\n":
                if not line:
                    raise RuntimeError(f"psql failed: {statements}")
                lines.append(line.rstrip("\n"))
            return lines

        return sql

    def wait_until(self, query):
        deadline = time.monotonic() + PATIENCE
        while not self.sql(query):
            if time.monotonic() > deadline:
                raise TimeoutError(query)
            time.sleep(0.1)


class Debezium(ExitStack):
    """Captures the table `accounts`, and the table `marks`, whose events show how far it has read."""

    def start(self, postgres):
        self.postgres, self.lines = postgres, queue.Queue()
        settings = {
            "name": "test",
            "database.hostname": "127.0.0.1",
            "database.port": postgres.port,
            "database.user": "owner",
            "database.dbname": "postgres",
            "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
            "poll.interval.ms": 50,
        }
        postgres.sql("CREATE TABLE marks (id SERIAL PRIMARY KEY); CREATE PUBLICATION dbz_publication FOR ALL TABLES")
        file = postgres.folder / "connector.properties"
        file.write_text(
            (EXAMPLE / file.name).read_text() + "".join(f"{name}={value}\n" for name, value in settings.items())
        )
        options = ["-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
        command = ["java", "-XX:TieredStopAtLevel=1", *options, HERE / "Capture.java", file]
        java = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8"))
        reader = threading.Thread(target=self.read, args=[java.stdout])
        reader.start()
        self.callback(reader.join)
        self.callback(java.kill)

    def read(self, output):
        for line in output:
            self.lines.put(line)
        self.lines.put(None)

    def events(self):
        """The lines for all that was committed since the last call."""
        self.postgres.wait_until("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'")
        self.postgres.sql("INSERT INTO marks DEFAULT VALUES")
        lines = []
        while line := self.lines.get(timeout=PATIENCE):
            event = json.loads(line)
            if event and event["source"]["table"] == "marks":
                return lines
            lines.append(line)
        raise RuntimeError("Debezium has stopped")
