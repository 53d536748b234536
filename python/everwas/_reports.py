"""What a run did."""

from __future__ import annotations

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from everwas._errors import EverwasError, error_from


@dataclass(frozen=True, kw_only=True)
class LogEntry:
    """One run or repair of a table. Its counts are those of its report."""

    run: int
    """Its number, from 1."""
    operation: str
    """`run`, `restate`, `undo`, `redo`, `forget` or `import`."""
    execution_time: datetime
    version: int
    opened: int
    closed: int
    deleted: int
    unchanged: int
    added: int
    removed: int
    undone: bool
    updated: int = 0


@dataclass(frozen=True, kw_only=True)
class ModelReport:
    """What a run or a repair did to one model.

    A history counts the first four numbers, and `removed` in a repair. Other kinds count the last three.
    """

    model: str
    kind: str
    status: str
    """`changed`, `unchanged`, `failed`, or `skipped` because a model that it reads failed."""
    version: int | None
    """The Delta version that was committed, if any was."""
    opened: int
    closed: int
    deleted: int
    unchanged: int
    added: int
    removed: int
    warnings: list[str]
    warning_codes: list[str]
    """The stable code of each of the `warnings`, in the same order."""
    error: EverwasError | None
    undone: LogEntry | None = None
    """For `undo`, the run that was taken back."""
    redone: LogEntry | None = None
    """For `redo`, the run that was brought back."""
    updated: int = 0
    """The keys of a history whose open version only had columns overwritten."""


@dataclass(frozen=True, kw_only=True)
class RunReport:
    """What a run did to each of its models."""

    execution_time: datetime
    models: dict[str, ModelReport]
    """By name, in the order they ran."""


def entry_from(entry: dict[str, Any]) -> LogEntry:
    values = {field.name: entry[field.name] for field in fields(LogEntry)}
    values["execution_time"] = _time(entry["execution_time"])
    return LogEntry(**values)


def model_from(model: dict[str, Any]) -> ModelReport:
    values: dict[str, Any] = {field.name: model.get(field.name) for field in fields(ModelReport)}
    values["error"] = values["error"] and error_from(values["error"], model["model"])
    for name in ("undone", "redone"):
        values[name] = values[name] and entry_from(values[name])
    return ModelReport(**values)


def report_from(run: dict[str, Any]) -> RunReport:
    models = {model["model"]: model_from(model) for model in run["models"]}
    return RunReport(execution_time=_time(run["execution_time"]), models=models)


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
