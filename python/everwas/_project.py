"""A folder of models."""

from __future__ import annotations

import json
import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from everwas import _everwas
from everwas._errors import EverwasWarning, typed_errors
from everwas._reports import LogEntry, ModelReport, RunReport, entry_from, model_from, report_from
from everwas._values import Table, Time, time_text, write_parquet

if TYPE_CHECKING:
    import pyarrow


class Project:
    """A folder of models. Each call reads its files again, and lets other threads run meanwhile."""

    def __init__(self, folder: str | os.PathLike[str] = ".") -> None:
        self.folder = Path(folder).absolute()
        with typed_errors():
            _everwas.Project(self.folder, {})

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    @classmethod
    def init(cls, folder: str | os.PathLike[str] = ".") -> Project:
        """Writes a small project that runs as it is."""
        with typed_errors():
            _everwas.init(Path(folder))
        return cls(folder)

    def run(
        self,
        models: str | Iterable[str] | None = None,
        *,
        sources: Mapping[str, Table] | None = None,
        execution_time: Time | None = None,
        force: bool = False,
        memory_limit: int | str | None = None,
    ) -> RunReport:
        """Brings the tables of these models, or of all, up to date.

        `sources` gives tables by the names that the queries use. `memory_limit` is bytes, or text such as `2GB`.
        If a model fails, those that do not read it still run.
        Then its error is raised, with the run's report in `report`.
        """
        names = [models] if isinstance(models, str) else list(models or ())
        if models is not None and not names:
            raise ValueError("`models` is empty; pass None to run all")
        time = None if execution_time is None else time_text(execution_time)
        limit = f"{memory_limit / 1000}kB" if isinstance(memory_limit, int) else memory_limit
        options = {"models": names, "execution_time": time, "force": force, "memory_limit": limit}
        with self._opened(sources) as project:
            report = report_from(json.loads(project.run(options)))
        for model in report.models.values():
            for warning in model.warnings:
                warnings.warn(f"{model.model}: {warning}", EverwasWarning, stacklevel=2)
        for model in report.models.values():
            if model.error:
                model.error.report = report
                raise model.error
        return report

    def query(self, sql: str, *, sources: Mapping[str, Table] | None = None) -> pyarrow.Table:
        """Runs a query over the models and sources. `as_of('a.b', TIME)` is a history at one time."""
        import pyarrow

        with self._opened(sources) as project:
            stream, notes = project.query(sql)
        for note in notes:
            warnings.warn(note, EverwasWarning, stacklevel=2)
        return pyarrow.ipc.open_stream(stream).read_all()

    def log(self, model: str) -> list[LogEntry]:
        """The runs and repairs of a model's table, oldest first."""
        with self._opened(None) as project:
            return [entry_from(entry) for entry in json.loads(project.log(model))]

    def undo(self, model: str, *, run: int | None = None) -> ModelReport:
        """Puts a model's table back to before its last run.

        With `run`, that must be the last run's number. If it is undone already, nothing changes.
        """
        with self._opened(None) as project:
            return _repaired(project.undo(model, run))

    def redo(self, model: str, *, run: int | None = None) -> ModelReport:
        """Takes back the last `undo`, if no run has followed it.

        With `run`, that must be the number of the run that comes back. If it is not undone, nothing changes.
        """
        with self._opened(None) as project:
            return _repaired(project.redo(model, run))

    def forget(self, model: str, key: object, *, force: bool = False) -> ModelReport:
        """Erases a key and all older versions from a model's table, for good, and keeps the key out of later runs.

        `key` is a value, or a tuple or a list with one for each part. It fails if no file holds it, unless `force`.
        """
        parts = key if isinstance(key, (tuple, list)) else [key]
        texts = [None if part is None else str(part) for part in parts]
        with self._opened(None) as project:
            return _repaired(project.forget(model, texts, force))

    @contextmanager
    def _opened(self, sources: Mapping[str, Table] | None) -> Iterator[_everwas.Project]:
        with tempfile.TemporaryDirectory(prefix="everwas-") as folder, typed_errors():
            # One name each time, so that other rows for an applied batch count as they do in a file that is replaced.
            paths = {name: Path(tempfile.mkdtemp(dir=folder), "table.parquet") for name in sources or {}}
            for name, table in (sources or {}).items():
                write_parquet(name, table, paths[name])
            yield _everwas.Project(self.folder, paths)


def _repaired(text: str) -> ModelReport:
    """The report of a repair. Its warnings are issued at the line that asked for it."""
    report = model_from(json.loads(text))
    for warning in report.warnings:
        warnings.warn(f"{report.model}: {warning}", EverwasWarning, stacklevel=3)
    return report
