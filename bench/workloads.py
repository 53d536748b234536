"""What is measured. Each workload is a series of runs, and the last one is timed."""

from dataclasses import dataclass, replace
from datetime import date, timedelta

from shapes import SHAPES

PERIOD_DAYS = 7
PEERS = ("duckdb", "sqlmesh")


@dataclass(frozen=True)
class Format:
    """How an export is written. Text is made from the day's Parquet file when a run needs it."""

    suffix: str
    options: str = ""
    """Those of DuckDB's `COPY`."""
    select: str = "*"
    """Its columns, from those of the Parquet file. `{day}` stands for its date."""
    is_kept: bool = True
    """Whether the files of the days before the timed one stay in the cache."""


# Three rows in ten have a line break. One of those three also has quotes, and another a comma.
TWO_LINES = """company || CASE id % 10 WHEN 0 THEN chr(10) || 'Head office' WHEN 1 THEN chr(10) || 'The "Old" Wharf'
    WHEN 2 THEN chr(10) || 'Pier 4, East' ELSE '' END"""
FORMATS = {
    "parquet": Format("parquet"),
    "csv": Format("csv", "FORMAT csv"),
    "stamped.csv": Format("csv", "FORMAT csv", "*, TIMESTAMP '{day} 23:30:00' AS exported_at", is_kept=False),
    "quoted.csv": Format("csv", "FORMAT csv, FORCE_QUOTE *", f"* REPLACE ({TWO_LINES} AS company)", is_kept=False),
    "jsonl": Format("jsonl", "FORMAT json", is_kept=False),
    "csv.gz": Format("csv.gz", "FORMAT csv, COMPRESSION gzip"),
}


@dataclass(frozen=True)
class Workload:
    style: str
    """`column` and `time` compare daily exports, and `dated` finds each in a folder with the earlier ones. `replay` and
    `window` read a folder of batches. Or `events`."""
    changes: tuple[int, ...]
    """For each day, how many keys in a thousand change. The first day has them all."""
    share: float = 1
    """Its size, as a share of `--keys`."""
    shape: str = "plain"
    turnover: bool = True
    """Whether a key in a thousand is swapped for a new one each day."""
    new_days: int = 1
    """How many days the timed run finds new."""
    peers: tuple[str, ...] = ()
    command: tuple[str, ...] = ("run",)
    files_of: str = ""
    """Another workload whose files it can use."""
    lookup_rows: int = 0
    """The size of a lookup that the query joins each row to, if it has one."""
    twist: str = ""
    """On the last day: `overwritten` changes two more columns in 1% of the keys, `all-scopes` and `one-scope` have
    those of 100 stores, and `partial` leaves four columns of each event NULL."""
    by_store: bool = False
    """Whether an export has one store's rows after another's, as a table loaded from each store's files would."""
    format: str = "parquet"
    """One of `FORMATS`."""
    casts: bool = True
    """Whether the query casts each column. If not, the model is as `everwas track` writes it."""

    @property
    def summed(self) -> str:
        """What the check of the table adds up over its open rows."""
        if self.format == "quoted.csv":
            return "credit::DECIMAL(12, 2) + length(company)"
        # Without a cast the credit is a float, and a sum of floats is not exact.
        credit = "credit" if self.casts else "credit::DECIMAL(12, 2)"
        return credit + {"overwritten": " + points", "partial": " + length(port)"}.get(self.twist, "")

    @property
    def runs(self) -> list[range]:
        """The days that are in the source at each run."""
        days = len(self.changes)
        if self.style in ("replay", "window"):
            return [range(end) for end in (days - self.new_days, days) if end]
        return [range(0 if self.style == "dated" else day, day + 1) for day in range(days)]

    def source(self, day: int) -> str:
        """Where a project has the export of a day."""
        name = f"accounts/{day_text(day)}" if self.style in ("dated", "replay", "window") else "accounts"
        return f"sources/raw/{name}.{FORMATS[self.format].suffix}"

    def model(self, tool: str) -> str:
        shape = SHAPES[self.shape]
        key, columns = f"unique_key ({', '.join(shape.key)})", f"columns [{', '.join(shape.values)}]"
        if not self.casts and self.format != "stamped.csv":
            columns = "columns *"
        batches = "ingest_column got" if tool == "everwas" else "updated_at_name got, batch_size 1"
        more, option = TWISTS[self.twist]
        key += option
        kind = {
            "column": f"SCD_TYPE_2_BY_COLUMN ({key}, {columns}, invalidate_hard_deletes true)",
            "dated": f"SCD_TYPE_2_BY_COLUMN ({key}, {columns}, invalidate_hard_deletes true, {DATED_BY})",
            "time": f"SCD_TYPE_2_BY_TIME ({key}, invalidate_hard_deletes true)",
            "replay": f"SCD_TYPE_2_BY_COLUMN ({key}, {columns}, {batches})",
            "events": f"SCD_TYPE_2_BY_EVENT ({key})",
            "window": f"INCREMENTAL_BY_INGEST_WINDOW ({batches}, time_column sailed, period_days {PERIOD_DAYS})",
        }[self.style]
        # SQLMesh needs every type spelt out.
        is_typed = self.casts and self.shape == "plain" and self.style != "window"
        select = TYPED + ", got::DATE" * (self.style == "replay") if is_typed else "*"
        select += ", _file_time AS exported_at" * (self.style == "dated")
        where = " WHERE got BETWEEN @start_date AND @end_date" if (tool, self.style) == ("sqlmesh", "replay") else ""
        source = "raw.accounts"
        if self.lookup_rows:
            select += ", region"
            source += f" JOIN raw.regions ON code = id % {self.lookup_rows}"
        return f"MODEL (name crm.accounts, kind {kind});\nSELECT {select}{more} FROM {source}{where};\n"


TYPES = {"id": "BIGINT"} | dict.fromkeys(("company", "contact", "port", "tier", "standing"), "TEXT")
TYPES |= {
    "credit": "DECIMAL(12, 2)",
    "rating": "DOUBLE",
    "joined": "DATE",
    "insured": "BOOLEAN",
    "updated_at": "TIMESTAMP",
}
TYPED = ", ".join(map("::".join, TYPES.items()))
DATED_BY = "ingest_column exported_at"

# What each twist adds to a model's columns, and to its options.
TWISTS = {
    "": ("", ""),
    "overwritten": (", phone::TEXT, points::INT", ", overwrite_columns [phone, points]"),
    "all-scopes": (", store::INT", ", scope_by [store]"),
    "one-scope": (", store::INT", ", scope_by [store]"),
    "partial": ("", ", ignore_null_updates *"),
}


def day_text(day: int) -> str:
    return str(date(2024, 1, 1) + timedelta(day))


def file_name(day: int, format: str = "parquet") -> str:
    return f"{day_text(day)}.{format}"


# Three days on which every key changes leave three closed versions for each open one.
DAILY = Workload("column", (1000, 1000, 1000, 1000, 10), peers=PEERS)
SECOND_DAY = Workload("column", (1000, 10), share=0.4, peers=("duckdb",))
REPLAY = Workload("replay", (1000,) + (10,) * 29, share=0.1, turnover=False, new_days=30, peers=PEERS)
HUNDRED = replace(REPLAY, changes=(1000,) + (10,) * 99, new_days=100, peers=())
WINDOW = Workload("window", (0,) * 58, share=0.02, new_days=5, peers=("duckdb",))
NEXT_BATCH = replace(REPLAY, changes=(1000,) + (10,) * 19, share=0.2, new_days=1, peers=())
SMALL_DAILY = replace(DAILY, share=0.1, peers=())
DAILY_CSV = Workload("column", (1000, 10, 10), peers=("duckdb",), format="csv")
UNCAST = replace(DAILY_CSV, casts=False, files_of="daily-csv")
WITH_DELTA_RS = ("duckdb", "delta-rs", "sqlmesh")

WORKLOADS = {
    "daily-csv": DAILY_CSV,
    "daily-uncast": UNCAST,
    "dated-csv": replace(UNCAST, style="dated"),
    "stamped-csv": replace(UNCAST, format="stamped.csv"),
    "quoted-csv": replace(UNCAST, format="quoted.csv"),
    "daily-jsonl": replace(UNCAST, format="jsonl"),
    "daily-gzip": replace(UNCAST, format="csv.gz"),
    "daily": replace(DAILY, peers=WITH_DELTA_RS),
    "daily-time": replace(DAILY, style="time", files_of="daily"),
    "replay": replace(REPLAY, files_of="replay-100"),
    "first": replace(DAILY, changes=(1000,), files_of="daily", peers=WITH_DELTA_RS),
    "window": replace(WINDOW, peers=("duckdb", "delta-rs")),
    "uuid-keys": replace(SECOND_DAY, shape="uuid"),
    "three-part-keys": replace(SECOND_DAY, shape="three-part"),
    "nulls": replace(SECOND_DAY, shape="nulls"),
    "200-columns": replace(SECOND_DAY, shape="wide", share=0.04),
    "half-change": replace(SECOND_DAY, changes=(1000, 500)),
    "tiny": replace(DAILY, changes=(1000, 10), share=0, peers=("sqlmesh",)),
    "small-daily": SMALL_DAILY,
    "ten-times-closed": replace(SMALL_DAILY, changes=(1000,) * 31 + (10,)),
    "day-2": replace(SMALL_DAILY, changes=(1000, 10), files_of="day-365"),
    "day-365": replace(SMALL_DAILY, changes=(1000,) + (10,) * 364),
    "old-batches-53": replace(WINDOW, share=0.002, peers=()),
    "old-batches-530": replace(WINDOW, share=0.002, peers=(), changes=(0,) * 535),
    "next-batch": NEXT_BATCH,
    "next-batch-joined": replace(NEXT_BATCH, files_of="next-batch", lookup_rows=50),
    "replay-100": HUNDRED,
    "restate-3": replace(
        HUNDRED, new_days=0, files_of="replay-100", command=("restate", "crm.accounts", "--from", day_text(97))
    ),
    "events": replace(DAILY, style="events", turnover=False, peers=()),
    "partial-events": replace(DAILY, style="events", turnover=False, peers=(), twist="partial"),
    "daily-overwritten": replace(DAILY, peers=(), twist="overwritten"),
    "all-scopes": replace(DAILY, changes=(1000, 10), peers=(), twist="all-scopes"),
    "one-scope": replace(DAILY, changes=(1000, 10), peers=(), twist="one-scope"),
    "all-scopes-by-store": replace(DAILY, changes=(1000, 10), peers=(), twist="all-scopes", by_store=True),
    "one-scope-by-store": replace(DAILY, changes=(1000, 10), peers=(), twist="one-scope", by_store=True),
    "30m-keys": replace(SECOND_DAY, shape="uuid", share=6, peers=(), command=("run", "--memory-limit", "1GB")),
}
