"""usage: scale.py EVERWAS FOLDER MILLIONS... Times a second day of a narrow table on one machine, at several sizes."""

import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
from trial import measure

MODEL = """MODEL (name crm.accounts,
    kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes true));
SELECT * FROM raw.accounts"""


def export(path: Path, keys: int, day: int) -> None:
    """Each day has the keys in another order, and one in a hundred changes. Sorting so many would take too long."""
    step = (1_000_003, 2_750_159)[day]
    duckdb.connect(config={"preserve_insertion_order": False}).execute(
        f"""COPY (SELECT id, (hash(id) % 1000 + (id % 100 < {day})::INT)::INT AS credit, (id % 7)::INT AS tier
            FROM (SELECT range * {step} % {keys} AS id FROM range({keys}))) TO $path""",
        {"path": str(path)},
    )


def main(everwas: str, project: Path, sizes: list[int]) -> None:
    print("| Million keys | First load | Second day | Peak MB | Written MB |\n| ---: | ---: | ---: | ---: | ---: |")
    for millions in sizes:
        keys = millions * 10**6
        for folder in ("models", "sources/raw"):
            (project / folder).mkdir(parents=True)
        (project / "models/accounts.sql").write_text(MODEL)
        usages = []
        for day in (0, 1):
            # In a process of its own, or its memory would count as that of everwas.
            arguments = ["--export", str(project / "sources/raw/accounts.parquet"), str(keys), str(day)]
            subprocess.run([sys.executable, __file__, *arguments], check=True)
            usages.append(measure([everwas, "run", "--execution-time", f"2024-01-0{day + 1}"], project))
        query = [everwas, "query", "SELECT count(*), count(valid_to) FROM crm.accounts", "--format", "csv"]
        if f"{keys + keys // 100},{keys // 100}" not in subprocess.check_output(query, cwd=project, text=True):
            sys.exit(f"the table of {millions} million keys is WRONG")
        first, second = usages
        figures = f"{first.seconds:.2f} | {second.seconds:.2f} | {second.peak_mb:.0f} | {second.written_mb:.0f}"
        print(f"| {millions} | {figures} |", flush=True)
        shutil.rmtree(project)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    elif sys.argv[1] == "--export":
        export(Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
    else:
        main(str(Path(sys.argv[1]).resolve()), Path(sys.argv[2]).resolve(), [int(size) for size in sys.argv[3:]])
