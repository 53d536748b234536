"""The exceptions, one for each next step."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everwas import _everwas


@dataclass(frozen=True)
class Location:
    """A place in a file of the project."""

    file: Path
    line: int
    column: int


class EverwasWarning(UserWarning):
    """Something that deserves a look, although it stopped nothing."""


class EverwasError(Exception):
    """The base of all errors of everwas."""

    message: str = ""
    hint: str | None = None
    """The next step."""
    location: Location | None = None
    model: str | None = None
    """The model that failed, if the error is from a run."""
    report: Any = None
    """What the call would have returned, such as a `RunReport`, with what the other models did."""


class ProjectError(EverwasError):
    """Fix a model, a query, a setting or an argument."""


class InputError(EverwasError):
    """Fix the source data."""


class RefusedError(EverwasError):
    """A guard or an audit stopped the run. Check the data."""


class ConflictError(EverwasError):
    """Another writer committed first. Try again."""


class StorageError(EverwasError):
    """Reading or writing failed. Fix the disk, the permissions or the network, and try again."""


class TableError(EverwasError):
    """The stored table is damaged, foreign or too new."""


class InternalError(EverwasError):
    """A bug in everwas. Report it."""


KINDS: dict[str, type[EverwasError]] = {
    "project": ProjectError,
    "input": InputError,
    "refused": RefusedError,
    "conflict": ConflictError,
    "storage": StorageError,
    "table": TableError,
    "internal": InternalError,
}


def error_from(fields: dict[str, Any], model: str | None = None) -> EverwasError:
    place = fields["location"]
    location = place and Location(Path(place["file"]), place["line"], place["column"])
    parts = [model, place and "{file}:{line}:{column}".format(**place), fields["message"]]
    text = ": ".join(filter(None, parts)) + (f"\nhint: {fields['hint']}" if fields["hint"] else "")
    error = KINDS.get(fields["kind"], EverwasError)(text)
    error.message, error.hint, error.location, error.model = fields["message"], fields["hint"], location, model
    return error


@contextmanager
def typed_errors() -> Iterator[None]:
    try:
        yield
    except _everwas.Failure as failure:
        raise error_from(json.loads(failure.args[0])) from None
