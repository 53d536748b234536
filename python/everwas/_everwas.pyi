from collections.abc import Sequence
from datetime import timedelta

VERSION: str

class Failure(Exception): ...

class Call:
    def next(self) -> bytes | str: ...

def start(request: str) -> Call: ...
def add_driver_folders(folders: Sequence[str]) -> None: ...
def plan_windows(
    batches: Sequence[Sequence[str]],
    period_days: int,
    step: timedelta,
    by_date: bool,
    oldest_first: bool,
    time_zone: str,
) -> list[list[int]]: ...
def command(arguments: Sequence[str]) -> int: ...
