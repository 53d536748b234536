"""Times a project of many small histories on one core and on two, its report, and sources that wait.

Run it through scripts/with-postgres.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from trial import Usage, measure

MODEL = """MODEL (name history.t{0},
    kind SCD_TYPE_2_BY_COLUMN (unique_key id, columns *, invalidate_hard_deletes true));
SELECT * FROM raw.t{0}"""
WAITING_MODELS = 8


def write_models(project: Path, models: int) -> None:
    (project / "models").mkdir(parents=True)
    for number in range(models):
        (project / f"models/t{number}.sql").write_text(MODEL.format(number))


def write_exports(project: Path, models: int, rows: int, day: int) -> None:
    """On the second day, one row in a hundred has another price."""
    (project / "sources/raw").mkdir(parents=True, exist_ok=True)
    for number in range(models):
        lines = (
            f"{key},Item {key} of table {number},{key % 977 + day * (key % 100 == 0)}.25,2024-01-{key % 28 + 1:02}\n"
            for key in range(rows)
        )
        (project / f"sources/raw/t{number}.csv").write_text("id,name,price,since\n" + "".join(lines))


def two_days(everwas: str, project: Path, models: int, rows: int, cores: int) -> dict[str, Usage]:
    write_models(project, models)
    pinned = ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])), everwas]
    usages = {}
    for day, name in enumerate(("The first run", "The second day")):
        write_exports(project, models, rows, day)
        os.sync()
        usages[f"{name}, on {cores}"] = measure([*pinned, "run", "--execution-time", f"2024-03-0{day + 1}"], project)

    count = [everwas, "query", f"SELECT count(*) FROM history.t{models - 1}", "--format", "csv"]
    printed = subprocess.run(count, cwd=project, check=True, capture_output=True, text=True).stdout
    if int(printed.split()[-1]) != rows + len(range(0, rows, 100)):
        sys.exit("the table is WRONG")
    return usages


def waiting(everwas: str, project: Path) -> dict[str, Usage]:
    write_models(project, WAITING_MODELS)
    source = '[sources."raw.t{}"]\ndatabase = "slow"\nquery = "SELECT 1 AS id, 2 AS n FROM pg_sleep(1)"\n'
    sources = "".join(source.format(number) for number in range(WAITING_MODELS))
    (project / "everwas.toml").write_text(f'[databases.slow]\nurl_env = "EVERWAS_TEST_POSTGRES"\n{sources}')
    name = f"{WAITING_MODELS} sources that each wait a second, with `-j {{}}`"
    return {name.format(jobs): measure([everwas, "run", "-j", str(jobs)], project) for jobs in (2, WAITING_MODELS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--everwas", type=Path, default=Path("target/release/everwas"), help="a release build")
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--rows", type=int, default=1000, help="of each model")
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--cache", type=Path, default=Path("target/bench"), help="for the project")
    arguments = parser.parse_args()
    everwas = str(arguments.everwas.absolute())
    # Each turn has new folders, as a file system is slower to make files just after it has deleted many.
    arguments.cache.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=arguments.cache.resolve()))

    turns = []
    for number in range(arguments.repeat):
        turn = waiting(everwas, folder / f"{number}-waiting")
        for cores in (1, 2):
            project = folder / f"{number}-{cores}"
            turn |= two_days(everwas, project, arguments.models, arguments.rows, cores)
        turns.append(turn | {"The report": measure([everwas, "report", "--output", "report.html"], project)})

    print("| Work | Seconds | Peak MB |\n| --- | ---: | ---: |")
    for name in turns[0]:
        seconds = statistics.median(turn[name].seconds for turn in turns)
        print(f"| {name} | {seconds:.2f} | {statistics.median(turn[name].peak_mb for turn in turns):.0f} |")
    print(f"\nThe report has {(project / 'report.html').stat().st_size / 1e6:.1f} MB.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
