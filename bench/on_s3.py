"""Times runs whose source and table are both in S3, with a delay on each request. Run it through scripts/with-s3."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from slow_proxy import Request, SlowProxy, in_a_row
from trial import ENVIRONMENT, HERE, Trial, measure
from workloads import DAILY, WORKLOADS, day_text, file_name

# As in scripts/with-s3.
BUCKET, REGION, KEY, SECRET = "everwas", "us-east-1", "everwas-test", "everwas-test-secret"
SMALL_KEYS = 1000


def environment(endpoint: str) -> dict[str, str]:
    """Gives a client all that it could look for elsewhere."""
    return {name: value for name, value in ENVIRONMENT.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


def server() -> str:
    return os.environ["EVERWAS_TEST_S3"]


def curl(path: str, *options: str) -> bytes:
    signed = ["--aws-sigv4", f"aws:amz:{REGION}:s3", "--user", f"{KEY}:{SECRET}"]
    signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    return subprocess.check_output(["curl", "-sSf", "--noproxy", "*", *signed, *options, f"{server()}/{BUCKET}{path}"])


def objects(folder: str) -> set[tuple[str, str]]:
    """Each key in a folder, with its ETag."""
    listing = ElementTree.fromstring(curl(f"?list-type=2&prefix={quote(folder + '/', safe='')}"))
    if listing.findtext("{*}IsTruncated") == "true":
        sys.exit(f"{folder} has too many objects to list at once")
    return {(entry.findtext("{*}Key", ""), entry.findtext("{*}ETag", "")) for entry in listing.findall("{*}Contents")}


@dataclass(frozen=True)
class Case:
    name: str
    workload: str
    """Whose data it has."""
    keys: int
    is_repeat: bool = False
    """Whether the timed run finds the folder of dated files as the run before did. Others read one Parquet file."""

    @property
    def days(self) -> int:
        return len(WORKLOADS[self.workload].changes)

    @property
    def source(self) -> str:
        return f"{self.name}/accounts" + ("" if self.is_repeat else ".parquet")

    def folder(self, trial: Trial) -> str:
        return f"{self.name}/{trial.tool}"

    def upload(self, trial: Trial, day: int) -> None:
        file = trial.export(day) if self.is_repeat else trial.data / file_name(day)
        curl(f"/{self.source}" + f"/{file.name}" * self.is_repeat, "--upload-file", str(file))

    def run(self, trial: Trial, day: int, endpoint: str) -> float:
        warehouse, source = f"s3://{BUCKET}/{self.folder(trial)}", f"s3://{BUCKET}/{self.source}"
        shutil.rmtree(trial.project, ignore_errors=True)
        (trial.project / "models").mkdir(parents=True)
        model = (WORKLOADS[self.workload] if self.is_repeat else DAILY).model("everwas")
        (trial.project / "models/accounts.sql").write_text(model)
        settings = f'warehouse = "{warehouse}"\n[sources."raw.accounts"]\npath = "{source}"\n'
        (trial.project / "everwas.toml").write_text(settings)
        now = f"{day_text(day + 1)} 06:00:00"
        arguments = {
            "everwas": ["run", "--execution-time", now],
            "delta-rs": [str(HERE / "delta_rs_baseline.py"), "daily", now, warehouse, source],
        }
        os.sync()
        return measure([trial.program, *arguments[trial.tool]], trial.project, environment(endpoint)).seconds


def print_log(title: str, requests: list[Request]) -> None:
    print(f"\n{title}\nstart ms  end ms  status      sent   fetched  request", file=sys.stderr)
    first = min(request.start for request in requests)
    for it in sorted(requests, key=lambda request: request.start):
        figures = f"{(it.start - first) * 1000:8.0f}{(it.end - first) * 1000:8.0f}{it.status:8}{it.sent:10}"
        print(f"{figures}{it.fetched:10}  {it.method} {it.path} {it.range}".rstrip(), file=sys.stderr)


def race(case: Case, trials: list[Trial], proxy: SlowProxy, repeat: int, log: bool) -> list[str]:
    """Returns a row for each tool. Only the timed runs go through the proxy."""
    timed_day = case.days if case.is_repeat else case.days - 1
    trials[0].expected()
    for day in range(case.days):
        case.upload(trials[0], day)
        for trial in trials if day < timed_day else []:
            case.run(trial, day, server())
    starts = {trial: objects(case.folder(trial)) for trial in trials}

    turns: dict[str, list[tuple[float, ...]]] = {}
    for turn in range(repeat):
        for trial, start in starts.items():
            requests = proxy.requests = []
            seconds = case.run(trial, timed_day, proxy.url)
            if log:
                print_log(f"{case.name}, {trial.tool}, turn {turn + 1}: {seconds:.3f} s", requests)
            if turn == 0 and not trial.is_right(environment(server()), f"s3://{BUCKET}/{case.folder(trial)}"):
                sys.exit(f"{case.name}: the table of {trial.tool} is WRONG")
            fetched, sent = sum(it.fetched for it in requests) / 1e6, sum(it.sent for it in requests) / 1e6
            turns.setdefault(trial.tool, []).append((seconds, len(requests), fetched, sent, in_a_row(requests)))
            # These runs only add objects, so deleting those brings the table back.
            after = objects(case.folder(trial))
            if not start <= after:
                sys.exit(f"{case.name}: {trial.tool} changed or deleted {sorted(start - after)}")
            for key, _ in after - start:
                curl(f"/{quote(key)}", "--request", "DELETE")
    row = "| {} | {} | {:.3f} | {:.0f} | {:.2f} | {:.2f} | {:.0f} |"
    return [row.format(case.name, tool, *map(statistics.median, zip(*it, strict=True))) for tool, it in turns.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help="default: all of daily, small, nothing-new")
    parser.add_argument("--everwas", type=Path, default=Path("target/release/everwas"), help="a release build")
    parser.add_argument("--keys", type=int, default=5_000_000, help="of daily")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--delay", type=float, default=30, help="of each request, in milliseconds")
    parser.add_argument("--log", action="store_true", help="print each timed run's requests, on standard error")
    parser.add_argument("--cache", type=Path, default=Path("target/bench"), help="for data")
    arguments = parser.parse_args()
    cases = [
        Case("daily", "daily-csv", arguments.keys),
        Case("small", "day-2", SMALL_KEYS),
        Case("nothing-new", "dated-csv", SMALL_KEYS, is_repeat=True),
    ]
    if unknown := set(arguments.runs) - {case.name for case in cases}:
        parser.error(f"no such run: {', '.join(sorted(unknown))}")
    if "EVERWAS_TEST_S3" not in os.environ:
        parser.error("run it through scripts/with-s3")

    proxy, rows = SlowProxy(server(), arguments.delay / 1000), []
    programs = {"everwas": str(arguments.everwas.absolute()), "delta-rs": sys.executable}
    for case in (case for case in cases if case.name in (arguments.runs or [case.name])):
        tools = ["everwas"] if case.is_repeat else list(programs)
        keys = round(case.keys / WORKLOADS[case.workload].share)
        trials = [Trial(case.workload, tool, programs[tool], keys, arguments.cache.resolve()) for tool in tools]
        rows += race(case, trials, proxy, arguments.repeat, arguments.log)
    print("| Run | Tool | Seconds | Requests | Fetched MB | Sent MB | Round trips in a row |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |", *rows, sep="\n")


if __name__ == "__main__":
    main()
