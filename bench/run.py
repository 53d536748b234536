"""Runs the benchmarks and prints a Markdown table. docs/performance.md says how to set them up."""

import argparse
import json
import statistics
import sys
from pathlib import Path

from trial import Trial, Usage
from workloads import WORKLOADS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--everwas", type=Path, default=Path("target/release/everwas"), help="a release build")
    parser.add_argument("--sqlmesh-python", type=Path, help="a Python with SQLMesh; without it, SQLMesh is left out")
    parser.add_argument("--keys", type=int, default=5_000_000)
    parser.add_argument("--repeat", type=int, default=3, help="0 only prepares the data and the tables")
    parser.add_argument("--cache", type=Path, default=Path("target/bench"), help="for data and starting tables")
    parser.add_argument("--json", type=Path, help="also add the medians to this file, for chart.py")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    return arguments


def race(trials: list[Trial], repeat: int) -> dict[str, Usage]:
    """The tools take turns, so that a busy moment on the machine does not favour one."""
    starts = {trial: trial.start() for trial in trials}
    usages: dict[str, list[Usage]] = {}
    for turn in range(repeat):
        for trial, start in starts.items():
            if turn and trial.tool == "sqlmesh":
                continue  # It takes most of a minute, and is behind by far more than the noise.
            usages.setdefault(trial.tool, []).append(trial.timed(start))
            if turn == 0 and not trial.is_right():
                sys.exit(f"{trial.name}: the table of {trial.tool} is WRONG")
    return {
        tool: Usage(
            *(statistics.median(figures) for figures in zip(*(vars(run).values() for run in runs), strict=True))
        )
        for tool, runs in usages.items()
    }


def main() -> None:
    arguments = parse_arguments()
    python = Path(sys.executable)
    programs = {"everwas": arguments.everwas, "duckdb": python, "delta-rs": python, "sqlmesh": arguments.sqlmesh_python}
    print("| Workload | Tool | Seconds | Peak MB | Written MB |\n| --- | --- | ---: | ---: | ---: |")
    for name in arguments.workloads or WORKLOADS:
        tools = [tool for tool in ("everwas", *WORKLOADS[name].peers) if programs[tool]]
        trials = [
            Trial(name, tool, str(programs[tool].absolute()), arguments.keys, arguments.cache.resolve())
            for tool in tools
        ]
        medians = race(trials, arguments.repeat)
        for tool, usage in medians.items():
            print(
                f"| {name} | {tool} | {usage.seconds:.3f} | {usage.peak_mb:.0f} | {usage.written_mb:.1f} |", flush=True
            )
        if arguments.json and medians:
            earlier = json.loads(arguments.json.read_text()) if arguments.json.exists() else {}
            arguments.json.write_text(
                json.dumps(earlier | {name: {tool: usage.seconds for tool, usage in medians.items()}})
            )


if __name__ == "__main__":
    main()
