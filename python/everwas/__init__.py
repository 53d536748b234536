"""Keeps the history of changing tables in Delta Lake. Start with `Project`."""

from everwas._errors import (
    ConflictError,
    EverwasError,
    EverwasWarning,
    InputError,
    InternalError,
    Location,
    ProjectError,
    RefusedError,
    StorageError,
    TableError,
)
from everwas._everwas import VERSION as __version__
from everwas._project import Project
from everwas._reports import LogEntry, ModelReport, RunReport
from everwas._windows import Window, plan_windows

__all__ = [
    "ConflictError",
    "EverwasError",
    "EverwasWarning",
    "InputError",
    "InternalError",
    "Location",
    "LogEntry",
    "ModelReport",
    "Project",
    "ProjectError",
    "RefusedError",
    "RunReport",
    "StorageError",
    "TableError",
    "Window",
    "__version__",
    "plan_windows",
]
