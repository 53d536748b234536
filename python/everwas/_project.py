"""A folder of models."""

from __future__ import annotations

import json
import os
import tempfile
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from everwas import _everwas
from everwas._errors import EverwasWarning, typed_errors
from everwas._reports import RunReport, report_from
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

    @contextmanager
    def _opened(self, sources: Mapping[str, Table] | None) -> Iterator[_everwas.Project]:
        with tempfile.TemporaryDirectory(prefix="everwas-") as folder, typed_errors():
            # A new name each time, so that no run takes the file for one that it has read.
            paths = {name: Path(folder, f"{uuid.uuid4().hex}.parquet") for name in sources or {}}
            for name, table in (sources or {}).items():
                write_parquet(name, table, paths[name])
            yield _everwas.Project(self.folder, paths)
