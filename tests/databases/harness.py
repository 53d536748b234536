"""A project with databases, and the binary run in it.

Run the suite with `python -m unittest discover -s tests/databases`. EVERWAS names the binary, by default the debug
build. DuckDB's library is taken from the environment that `.ci/run` installs, or else from the active one of conda.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from databases import PASSWORD, PATIENCE, tuples

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("EVERWAS", ROOT / "target/debug/everwas")).resolve()
CONDA = ROOT / "target/ci-tools/conda"
UPSERT = "INCREMENTAL_BY_UNIQUE_KEY (unique_key id)"


class Project(ExitStack):
    def __init__(self):
        super().__init__()
        # The project has a parent of its own, so that a file which strays out of it can be found.
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory())) / "project"
        self.write("everwas.toml", "")
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(("PG", "EVERWAS"))}
        # A zone other than UTC shows any time that is moved on its way.
        self.variables |= {"VIRTUAL_ENV": sys.prefix, "TZ": "America/New_York"}
        if CONDA.is_dir():
            self.variables["CONDA_PREFIX"] = str(CONDA)

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text, encoding="utf-8")

    def configure(self, text):
        with (self.root / "everwas.toml").open("a", encoding="utf-8") as file:
            file.write(f"\n{text}\n")

    def database(self, kind, name="db"):
        database = kind(self.root, name)
        self.callback(database.close)
        self.configure(f"[databases.{name}]\n{database.settings}")
        self.variables |= database.variables
        return database

    def source(self, name, query=None):
        """Makes `db.NAME` the source for a query, or else for the table of that name."""
        self.configure(f'[sources."db.{name}"]\ndatabase = "db"\n' + (f"query = {json.dumps(query)}" if query else ""))

    def model(self, name, kind, query):
        self.write(f"models/{name}.sql", f"MODEL (name {name}, kind {kind});\n{query}")

    def export(self, name, columns):
        file = self.root / f"sources/raw/{name}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), file)

    def load(self, columns, kind="FULL", name="t"):
        """Runs the model `m.NAME` over these columns."""
        self.export(name, columns)
        self.model(f"m.{name}", kind, f"SELECT * FROM raw.{name}")
        self.run("run", f"m.{name}", "--force")

    def start(self, *arguments, under=()):
        command = [*under, BINARY, *arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.enter_context(subprocess.Popen(command, cwd=self.root, env=self.variables, **pipes))
        self.callback(process.kill)
        return process

    def finish(self, process, *statuses):
        """Gives what a command has printed and what it has complained of. No command may show the password."""
        output, errors = process.communicate(timeout=PATIENCE)
        said = (errors + output).decode(errors="replace")
        command = " ".join(process.args[process.args.index(BINARY) + 1 :])
        if process.returncode not in statuses or PASSWORD in said or "panicked" in said:
            raise AssertionError(f"`{command}` exited with {process.returncode}, and said:\n{said[:3000]}")
        return output, errors.decode()

    def run(self, *arguments):
        return self.finish(self.start(*arguments), 0)[0]

    def report(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def fail(self, *arguments):
        """All that a command which must fail says."""
        output, errors = self.finish(self.start(*arguments), 1, 2)
        return errors + output.decode()

    def track(self, *arguments):
        return self.report("track", "--database", "db", *arguments)

    def publish(self, *arguments):
        """The report for the only model."""
        [report] = self.report("publish", "--to", "db", *arguments)["models"]
        return report

    def query(self, sql):
        return pa.ipc.open_stream(self.run("query", sql, "--format", "arrow")).read_all()

    def rows(self, sql):
        return tuples(self.query(sql))


def names(report):
    return sorted(model["model"] for model in report["models"])


def on(*kinds):
    """Runs a test once for each kind of database, with a new project that has such a database as `db`."""

    def decorate(body):
        def test(self):
            def once(kind):
                with Project() as project:
                    body(self, project, project.database(kind))

            self.side_by_side(once, {kind.__name__: kind for kind in kinds})

        return test

    return decorate


class Case(unittest.TestCase):
    maxDiff = None

    def side_by_side(self, check, cases):
        """Calls `check` with each value of `cases`, two at a time. Each is a subtest, named by its key."""
        with ThreadPoolExecutor(2) as pool:
            results = {name: pool.submit(check, case) for name, case in cases.items()}
        for name, result in results.items():
            with self.subTest(name):
                result.result()

    def assert_rows(self, found, wanted):
        """The same rows, each as often, in any order."""
        found, wanted = Counter(found), Counter(wanted)
        if found != wanted:
            self.fail(f"missing: {list((wanted - found).items())[:5]}\nsurplus: {list((found - wanted).items())[:5]}")

    def assert_has(self, report, **wanted):
        self.assertEqual({name: report[name] for name in wanted}, wanted)
