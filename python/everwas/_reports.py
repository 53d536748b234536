"""What a run did."""

from __future__ import annotations

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from everwas._errors import EverwasError, error_from


@dataclass(frozen=True, kw_only=True)
class ModelReport:
    """What a run did to one model. A history counts the first four numbers, and other kinds the last three."""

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


@dataclass(frozen=True, kw_only=True)
class RunReport:
    """What a run did to each of its models."""

    execution_time: datetime
    models: dict[str, ModelReport]
    """By name, in the order they ran."""


def report_from(run: dict[str, Any]) -> RunReport:
    def model_from(model: dict[str, Any]) -> ModelReport:
        values = {field.name: model[field.name] for field in fields(ModelReport)}
        values["error"] = model["error"] and error_from(model["error"], model["model"])
        return ModelReport(**values)

    time = datetime.fromisoformat(run["execution_time"].replace("Z", "+00:00"))
    return RunReport(execution_time=time, models={model["model"]: model_from(model) for model in run["models"]})
