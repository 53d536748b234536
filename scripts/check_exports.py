"""usage: check_exports.py BINARY FOLDER KEY. Keeps the history of CSV exports named like 2024-03-01T063000.csv.

The history at each file's time must equal that file, whether each had its own run or all were replayed in one.
"""

import csv
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from delta_rows import read


def history(binary: Path, exports: dict[datetime, Path], key: str, replay: bool) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        for name in ("models", "sources/raw/exports"):
            (project / name).mkdir(parents=True)
        option, column = ("ingest_column got", ", _file_time AS got") if replay else ("", "")
        kind = f'SCD_TYPE_2_BY_COLUMN (unique_key "{key}", columns *, invalidate_hard_deletes true, {option})'
        (project / "models/m.sql").write_text(f"MODEL (name db.m, kind {kind}); SELECT *{column} FROM raw.exports")
        for time, export in exports.items():
            shutil.copyfile(export, project / "sources/raw/exports" / (export.name if replay else "today.csv"))
            if not replay or time == max(exports):
                command = [str(binary), "run", "-p", folder, "--execution-time", time.isoformat()]
                subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return [
            {name: value for name, value in row.items() if name != "got"} for row in read(project / "warehouse/db/m")
        ]


def main(binary: Path, folder: Path, key: str) -> None:
    exports = {
        datetime.strptime(f.stem, "%Y-%m-%dT%H%M%S").replace(tzinfo=UTC): f for f in sorted(folder.glob("*.csv"))
    }
    daily, replayed = (history(binary, exports, key, replay) for replay in (False, True))
    if Counter(map(repr, daily)) != Counter(map(repr, replayed)):
        sys.exit("the replay differs from one run for each file")
    for time, export in exports.items():
        header, *rows = csv.reader(export.read_text(encoding="utf-8").splitlines())
        held = (
            row for row in daily if row["valid_from"] <= time and (row["valid_to"] is None or time < row["valid_to"])
        )
        if sorted(["" if row[name] is None else str(row[name]) for name in header] for row in held) != sorted(rows):
            sys.exit(f"the history at {time} differs from {export.name}")
    print(f"{len(daily)} versions match all {len(exports)} exports")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3])
