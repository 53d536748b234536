"""What commands did. Each class has the fields of the JSON that the command line prints."""

from __future__ import annotations

import types
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from everwas._errors import EverwasError, error_from

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Counts:
    """What happened to rows.

    A history counts the first five, and `removed` in a repair. Other kinds count the last three.
    """

    opened: int
    closed: int
    deleted: int
    updated: int = 0
    """The keys of a history whose open version only had columns overwritten."""
    unchanged: int
    added: int
    removed: int


@dataclass(frozen=True, kw_only=True)
class TimeRange:
    """The times with `start <= t < end`. A side that is None is open."""

    start: datetime | None = field(metadata={"json": "from"})
    end: datetime | None = field(metadata={"json": "to"})


@dataclass(frozen=True, kw_only=True)
class LogEntry(Counts):
    """One run or repair of a table. Its counts are those of its report."""

    run: int
    """Its number, from 1."""
    operation: str
    """`run`, `restate`, `undo`, `redo`, `forget` or `import`."""
    execution_time: datetime
    version: int
    undone: bool
    batches: int = 0
    first_batch: datetime | None = None
    last_batch: datetime | None = None
    sources: list[str] = field(default_factory=list, hash=False)


@dataclass(frozen=True, kw_only=True)
class ScopeReport:
    """What a batch of a period overwrite did in one scope."""

    scope: str
    added: int
    supplied: TimeRange | None


@dataclass(frozen=True, kw_only=True)
class BatchReport(Counts):
    """One batch that a run applied."""

    time: datetime
    rows: int
    supplied: TimeRange | None
    scopes: list[ScopeReport] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Compaction:
    """What `compact` did to a table's files."""

    merged_files: int
    written_files: int
    deleted_files: int
    deleted_bytes: int


@dataclass(frozen=True, kw_only=True)
class ModelReport(Counts):
    """What a run or a repair did to one model."""

    model: str
    kind: str
    status: str
    """`changed`, `unchanged`, `failed`, or `skipped` because a model that it reads failed."""
    version: int | None
    """The Delta version that was committed, if any was."""
    warnings: list[str]
    warning_codes: list[str]
    """The stable code of each of the `warnings`, in the same order."""
    error: EverwasError | None
    undone: LogEntry | None = None
    """For `undo`, the run that was taken back."""
    redone: LogEntry | None = None
    """For `redo`, the run that was brought back."""
    batches: list[BatchReport] = field(default_factory=list)
    intervals: list[TimeRange] = field(default_factory=list)
    """The ranges of time that were read."""
    compaction: Compaction | None = None
    stale: list[str] = field(default_factory=list)
    """After a repair, the models that read this one."""
    stale_from: datetime | None = None
    """The time from which its rows lack a repair of a model that it reads."""
    duration_seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class RunReport:
    """What a run did to each of its models."""

    execution_time: datetime
    models: dict[str, ModelReport]
    """By name, each after those that it reads."""
    duration_seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Tracked(RunReport):
    """What `track` wrote, and the run of its models."""

    written: list[Path]
    """Relative to the project."""
    without_key: list[str] = field(default_factory=list)
    """The tables of a database that were left out, as they have no primary key."""


@dataclass(frozen=True, kw_only=True)
class ColumnPlan:
    """What a run would do to one column."""

    name: str
    is_key: bool
    is_new: bool
    changes: int


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One row that a run would change, with its values as text."""

    change: str
    """`added`, `changed` or `removed`."""
    time: datetime | None
    before: dict[str, str | None] | None
    after: dict[str, str | None] | None


@dataclass(frozen=True, kw_only=True)
class Edit:
    """The rows of a table that an earlier query gave, and that the run would leave."""

    batches: list[datetime]
    ranges: list[TimeRange]
    runs: list[datetime]
    restate_from: datetime | None


@dataclass(frozen=True, kw_only=True)
class ModelPlan(ModelReport):
    """What a run would do to one model. A guard that would stop it is its `error`, a `RefusedError`."""

    forced: ModelReport | None
    """What a forced run would then do."""
    columns: list[ColumnPlan]
    samples: list[Sample]
    edit: Edit | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a run would do to each of its models."""

    execution_time: datetime
    models: dict[str, ModelPlan]


@dataclass(frozen=True, kw_only=True)
class Repair:
    """A row of an imported table that was not taken as it was."""

    key: str
    fault: str
    before: TimeRange
    after: TimeRange | None


@dataclass(frozen=True, kw_only=True)
class ImportReport(ModelReport):
    """What an import did."""

    until: datetime
    """The time from which runs carry the history on."""
    repairs: list[Repair]


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """One model, as `ls` lists it."""

    model: str
    kind: str
    parents: list[str]
    sources: list[str]
    last_run: LogEntry | None
    stale: bool
    stale_from: datetime | None
    error: EverwasError | None


@dataclass(frozen=True, kw_only=True)
class Published:
    """What was sent to a database for one model."""

    model: str
    table: str | None
    status: str
    version: int | None
    created: bool
    compared: bool
    inserted: int
    deleted: int
    duration_seconds: float
    error: EverwasError | None


@dataclass(frozen=True, kw_only=True)
class PublishReport:
    """What `publish` did."""

    database: str
    models: dict[str, Published]


def load(kind: type[T], json: Any) -> T:
    """Makes a report, or a list of them, from its JSON."""
    return cast(T, _load(kind, json, None))


_hints = cache(get_type_hints)


def _datetime(text: str) -> datetime:
    """A time outside the years 1 to 9999, such as the end of 9999-12-31, becomes the nearest that Python has."""
    if text.startswith(("@-", "0000")):
        return datetime.min.replace(tzinfo=timezone.utc)
    if text.startswith("@"):
        return datetime.max.replace(tzinfo=timezone.utc)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _load(kind: Any, json: Any, model: str | None) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if json is None:
        return None
    if origin is types.UnionType:
        return _load(arguments[0], json, model)
    if origin is list:
        return [_load(arguments[0], item, model) for item in json]
    if origin is dict and isinstance(json, list):
        return {item["model"]: _load(arguments[1], item, model) for item in json}
    if kind is datetime:
        return _datetime(json)
    if kind is Path:
        return Path(json)
    if kind is EverwasError:
        return error_from(json, model)
    if isinstance(kind, type) and is_dataclass(kind):
        keys = {it.name: it.metadata.get("json", it.name) for it in fields(kind)}
        given = {name: json[key] for name, key in keys.items() if key in json}
        return kind(**{name: _load(_hints(kind)[name], it, json.get("model")) for name, it in given.items()})
    return json
