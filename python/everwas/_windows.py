"""The window planner."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Literal

from everwas import _everwas
from everwas._values import Time, time_text

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


@dataclass(frozen=True)
class Window:
    """The range to load from one batch. Both ends are included."""

    ingest_time: datetime
    min: datetime
    max: datetime


def plan_windows(
    batches: Iterable[tuple[Time, Time, Time]],
    period_days: int,
    *,
    step: timedelta = timedelta(days=1),
    watermark: Literal["date", "timestamp"] = "date",
    oldest_first: bool = False,
    time_zone: str = "UTC",
) -> list[Window]:
    """Says which range to load from each batch, when every batch delivers the last `period_days` days again.

    A batch is its ingest time and the times of its earliest and latest rows. `step` is how far before one window's
    start the next one ends. With the watermark `date`, starts are cut to the day. `time_zone` says whose day
    that is, such as `Asia/Tokyo`. An ingest time that is a date is never moved.
    """
    if watermark not in ("date", "timestamp"):
        raise ValueError(f"`watermark` is 'date' or 'timestamp', not {watermark!r}")
    texts = [[time_text(time) for time in batch] for batch in batches]
    planned = _everwas.plan_windows(texts, period_days, step, watermark == "date", oldest_first, time_zone)
    return [Window(*(EPOCH + timedelta(microseconds=micros) for micros in window)) for window in planned]
