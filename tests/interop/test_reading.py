"""everwas filters tables that Python `deltalake` wrote, and pyarrow and a terminal take what it prints."""

import io
import os
import pty
import subprocess
import tempfile
import unittest
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake

BINARY = Path(os.environ.get("EVERWAS", Path(__file__).parents[2] / "target/debug/everwas")).resolve()


def row(number):
    return {
        "id": 2**53 + number,
        "part": [None, "a b", "c"][number % 3],
        "text": "é" * 70 + f"{number:03}😀",
        "amount": Decimal("12345678901234567890.01") + number,
        "x": float("nan") if number % 7 == 0 else float(number),
        "at": datetime(2024, 3, 1, tzinfo=UTC) + timedelta(microseconds=number * 333),
        "rare": number if number > 25 else None,
    }


class Reading(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def everwas(self, *arguments):
        done = subprocess.run([BINARY, *arguments], cwd=self.root, capture_output=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def test_statistics_of_another_writer_lose_no_row(self):
        rows = pa.Table.from_pylist([row(number) for number in range(30)])
        for start in range(0, 30, 10):
            write_deltalake(self.root / "sources/raw/t", rows.slice(start, 10), mode="append", partition_by=["part"])
        filters = {"part IS NULL": range(0, 30, 3), "part = 'a b'": range(1, 30, 3), "x > 99": range(0, 30, 7)}
        filters |= {"rare IS NULL": range(26), "rare IS NOT NULL": range(26, 30)}
        # These are the least or the greatest of their files.
        for number in (0, 9, 19, 29):
            for column in ("id", "text", "amount", "at"):
                value = f"'{row(number)[column]}'" + {"id": "::BIGINT", "amount": "::DECIMAL(22, 2)"}.get(column, "")
                filters[f'"{column}" = {value}'] = [number]
                filters[f'"{column}" >= {value}'] = range(number, 30)
                filters[f'"{column}" <= {value}'] = range(number + 1)
        for condition, expected in filters.items():
            with self.subTest(condition):
                stream = self.everwas("query", f"SELECT * FROM raw.t WHERE {condition}", "--format", "arrow")
                found = pa.ipc.open_stream(stream).read_all()["id"].to_pylist()
                self.assertEqual(sorted(key - 2**53 for key in found), list(expected))
        written = pq.read_table(io.BytesIO(self.everwas("query", "FROM raw.t ORDER BY id", "--format", "parquet")))
        self.assertEqual(written.drop_columns("x").to_pylist(), rows.drop_columns("x").to_pylist())

    def test_colours_show_only_on_a_terminal_that_wants_them(self):
        def on_terminal(**environment):
            reader, writer = pty.openpty()
            with os.fdopen(reader, "rb", buffering=0) as screen, os.fdopen(writer, "wb") as terminal:
                environment["TERM"] = "xterm"
                subprocess.run([BINARY, *diff], cwd=self.root, stdout=terminal, env=environment, check=True)
                return screen.read(4096)

        self.everwas("init")
        self.everwas("run")
        diff = ["diff", "shop.menu", "1960-01-01", "2024-01-01"]
        self.assertIn(b"\x1b[", on_terminal())
        for plain in (on_terminal(NO_COLOR="1"), self.everwas(*diff)):
            self.assertIn(b"added", plain)
            self.assertNotIn(b"\x1b", plain)
