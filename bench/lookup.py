"""usage: lookup.py BINARY CACHE [KEYS]. Times questions about the `daily` table against a scan of all its columns."""

import statistics
import subprocess
import sys
from pathlib import Path

from trial import Trial, measure
from workloads import TYPES, day_text

TABLE = "crm.accounts"


def printed(command: list[str], project: Path) -> list[str]:
    done = subprocess.run([*command, "--format", "csv"], cwd=project, check=True, capture_output=True, text=True)
    return done.stdout.splitlines()


def main(binary: Path, cache: Path, keys: int) -> None:
    trial = Trial("daily", "everwas", str(binary), keys, cache)
    trial.timed(trial.start())
    key, greatest = trial.size // 2, ", ".join(f"max({name})" for name in [*TYPES, "valid_from", "valid_to"])
    commands = {
        "Full scan": [str(binary), "query", f"SELECT {greatest} FROM {TABLE}"],
        "One key's history": [str(binary), "history", TABLE, str(key)],
        "Scan at one time": [str(binary), "query", f"SELECT {greatest} FROM as_of('{TABLE}', '{day_text(6)}')"],
        "Diff of the last day": [str(binary), "diff", TABLE, day_text(5), day_text(6), "--format", "csv"],
    }
    # No statistic says anything of this expression, so every row is read.
    unaided = [str(binary), "query", f"SELECT * FROM {TABLE} WHERE abs(id) = {key} ORDER BY valid_from"]
    versions = printed(commands["One key's history"], trial.project)
    if len(versions) < 2 or versions != printed(unaided, trial.project):
        sys.exit("the key's history is WRONG")
    turns = [[measure(command, trial.project).seconds for command in commands.values()] for _ in range(5)]
    medians = [statistics.median(times) for times in zip(*turns, strict=True)]
    print("| Question | Seconds | Share of a full scan |\n| --- | ---: | ---: |")
    for label, seconds in zip(commands, medians, strict=True):
        print(f"| {label} | {seconds:.3f} | {seconds / medians[0]:.2f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), int(sys.argv[3]) if len(sys.argv) > 3 else 5_000_000)
