"""Brings one tool to the start of a workload's last run, and measures that run.

It imports only the standard library: Linux reports a child's peak memory as at least that of its parent.
"""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from workloads import FORMATS, WORKLOADS, day_text, file_name

HERE = Path(__file__).resolve().parent
ENVIRONMENT = os.environ | {"TZ": "UTC", "MAX_FORK_WORKERS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
DUCKDB_QUERY = """import duckdb, sys
with duckdb.connect('warehouse.duckdb') as db: print(*db.sql(sys.argv[1]).fetchall()[0], sep=',')"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mb: float
    written_mb: float


def measure(command: list[str], folder: Path, environment: dict[str, str] = ENVIRONMENT) -> Usage:
    start = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    errors = child.stderr.read() if child.stderr else b""
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{errors.decode()}")
    return Usage(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, usage.ru_oublock * 512 / 1e6)


def generate(*arguments: object) -> None:
    subprocess.run([sys.executable, HERE / "generate.py", *map(str, arguments)], check=True)


@functools.cache
def build_of(program: str) -> str:
    with Path(program).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


@dataclass(frozen=True)
class Trial:
    name: str
    tool: str
    program: str
    """The everwas binary, or the Python that has the peer."""
    keys: int
    cache: Path

    @property
    def size(self) -> int:
        return max(100, int(self.keys * WORKLOADS[self.name].share))

    @property
    def data(self) -> Path:
        work = WORKLOADS[self.name]
        return self.cache / "data" / f"{work.files_of or self.name}-{self.size}"

    @property
    def project(self) -> Path:
        """Always the same place, as SQLMesh remembers paths."""
        return self.cache / "project"

    def export(self, day: int) -> Path:
        """The file of a day, in the workload's format."""
        format = WORKLOADS[self.name].format
        path = self.data / file_name(day, format)
        if not path.exists():
            generate("--text", format, day, self.data)
        return path

    def expected(self) -> list[int]:
        """The numbers of versions and of open ones, and the sum of their credit. It generates the data if need be."""
        path = self.data / f"{self.name}.json"
        if not path.exists():
            generate(self.name, self.size, self.data)
        return list(json.loads(path.read_text()))

    def run(self, days: range) -> Usage:
        work = WORKLOADS[self.name]
        for day in days:
            source = self.project / work.source(day)
            source.parent.mkdir(parents=True, exist_ok=True)
            source.symlink_to(self.export(day))  # a hard link would count as a change
            if day >= days.stop - max(work.new_days, 3):
                subprocess.run(["cat", source], stdout=subprocess.DEVNULL, check=True)  # into the page cache
        if work.lookup_rows:
            regions = "".join(f"{code},Region {code}\n" for code in range(work.lookup_rows))
            (self.project / "sources/raw/regions.csv").write_text(f"code,region\n{regions}")
        now = f"{day_text(days.stop)} 06:00:00"
        is_too_early = work.command[0] == "restate" and not (self.project / "warehouse").exists()
        arguments = {
            "everwas": [*(("run",) if is_too_early else work.command), "--execution-time", now],
            "duckdb": [str(HERE / "duckdb_baseline.py"), self.name, now],
            "delta-rs": [str(HERE / "delta_rs_baseline.py"), self.name, now],
            "sqlmesh": [str(HERE / "sqlmesh_baseline.py"), now],
        }
        os.sync()
        usage = measure([self.program, *arguments[self.tool]], self.project)
        shutil.rmtree(self.project / "sources")
        return usage

    def start(self) -> Path:
        """The project before the timed run. The tool builds it itself, once for each build of everwas."""
        work = WORKLOADS[self.name]
        self.expected()
        start = self.cache / "starts" / f"{self.name}-{self.size}-{self.tool}" / build_of(self.program)
        if not start.exists():
            for folder in (start.parent, self.project):
                shutil.rmtree(folder, ignore_errors=True)
            (self.project / "models").mkdir(parents=True)
            (self.project / "models/accounts.sql").write_text(work.model(self.tool))
            for days in work.runs[:-1]:
                self.run(days)
                if not FORMATS[work.format].is_kept:
                    self.export(days[-1]).unlink()
            start.parent.mkdir(parents=True)
            self.project.rename(start)
        return start

    def timed(self, start: Path) -> Usage:
        shutil.rmtree(self.project, ignore_errors=True)
        # everwas never changes a file, so links will do.
        shutil.copytree(start, self.project, copy_function=os.link if self.tool == "everwas" else shutil.copy2)
        return self.run(WORKLOADS[self.name].runs[-1])

    def is_right(self, environment: dict[str, str] = ENVIRONMENT, warehouse: str = "warehouse") -> bool:
        """Whether the table has the generator's number of versions and of open ones, and its sum of their credit."""
        is_open = "true" if WORKLOADS[self.name].style == "window" else "valid_to IS NULL"
        sql = f"""SELECT count(*) AS a, count(*) FILTER (WHERE {is_open}) AS b,
            (sum({WORKLOADS[self.name].summed}) FILTER (WHERE {is_open}) * 100)::BIGINT AS c FROM crm.accounts"""
        arguments = {
            "everwas": ["query", sql, "--format", "csv", "--warehouse", warehouse],
            "delta-rs": [str(HERE / "delta_rs_baseline.py"), "--query", sql, warehouse],
        }.get(self.tool, ["-c", DUCKDB_QUERY, sql])
        printed = subprocess.run(
            [self.program, *arguments], cwd=self.project, env=environment, check=True, capture_output=True, text=True
        )
        found = [int(cell) for cell in printed.stdout.splitlines()[-1].split(",")]
        return found == self.expected()
