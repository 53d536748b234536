"""Runs a command of dbt or SQLMesh in a process of its own, whose end unlocks the DuckDB file."""

import datetime as dt
import importlib
import multiprocessing
import os
import sys

import time_machine

# The processes share the seconds that these imports take.
# `sqlmesh.cli` must not be among them: it takes the working folder at its import for the project.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["dbt.cli.main", "dbt.task.build", "dbt.adapters.duckdb", "pandas", "sqlmesh"])


def run(words, folder, time, log):
    """Gives the exit code. The tool's clock starts at `time`, and its output goes to the file `log`."""
    process = PROCESSES.Process(target=main, args=(words, folder, time, log))
    process.start()
    process.join()
    return process.exitcode


def main(words, folder, time, log):
    os.chdir(folder)
    with log.open("w") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    sys.argv = words
    with time_machine.travel(time.replace(tzinfo=dt.UTC)):
        importlib.import_module(f"{words[0]}.cli.main").cli()
