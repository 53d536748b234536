"""A folder of models, with a method for each command."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from everwas._calls import Call, Place, warn
from everwas._errors import RefusedError
from everwas._reports import (
    ImportReport,
    LogEntry,
    ModelInfo,
    ModelReport,
    Plan,
    Published,
    PublishReport,
    RunReport,
    Tracked,
    load,
)
from everwas._values import Table, Time, time_text

if TYPE_CHECKING:
    import pyarrow

Names = str | Iterable[str]
"""One name, or several."""
File = str | os.PathLike[str]
Report = TypeVar("Report", bound=ModelReport | RunReport | Plan | PublishReport)
Format = Literal["arrow", "csv", "json", "parquet", "xlsx"]

EXTENSIONS = {"arrow": "arrows", "csv": "csv", "json": "json", "parquet": "parquet", "xlsx": "xlsx"}


class Project:
    """A folder of models. Each call reads its files again, and lets other threads run meanwhile.

    `engine` and `warehouse` take the place of those in `everwas.toml`. Where a call takes `models`, `a.*` is all
    of a schema, `+a.b` a model with what it reads, and `a.b+` one with what reads it.
    """

    def __init__(self, folder: File = ".", *, engine: str | None = None, warehouse: File | None = None) -> None:
        self.folder = Path(folder).absolute()
        self._engine = engine
        self._warehouse = None if warehouse is None else _absolute(warehouse)
        self._call("open").result()

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    @classmethod
    def init(cls, folder: File = ".") -> Project:
        """Writes a small project that runs as it is."""
        Call(Place(Path(folder), None, None), {"init": {}}).result()
        return cls(folder)

    def track(
        self,
        path: File,
        *,
        key: Names = (),
        name: str | None = None,
        except_: Names = (),
        overwrite: Names = (),
        scope: Names = (),
        encoding: str | None = None,
        rename: Mapping[str, str] | None = None,
        execution_time: Time | None = None,
        force: bool = False,
        memory_limit: int | str | None = None,
    ) -> Tracked:
        """Writes a model that keeps the history of an export, or of a folder of dated ones, and runs it."""
        lists = {"key": key, "except": except_, "overwrite": overwrite, "scope": scope}
        arguments = {option: _list(names) for option, names in lists.items()}
        others = {"path": path, "name": name, "encoding": encoding, "rename": list((rename or {}).items())}
        options = _options(None, execution_time, memory_limit, force=force)
        return _checked(Tracked, self._call("track", arguments | others, options))

    def track_database(
        self,
        database: str,
        tables: Names | None = None,
        *,
        schema: str | None = None,
        key: Names = (),
        name: str | None = None,
        except_: Names = (),
        overwrite: Names = (),
        execution_time: Time | None = None,
        force: bool = False,
        memory_limit: int | str | None = None,
        jobs: int | None = None,
    ) -> Tracked:
        """Writes a model for each of these tables of a database, or for all with a primary key, and runs them."""
        lists = {"tables": _some("tables", tables), "key": key, "except": except_, "overwrite": overwrite}
        arguments = {option: _list(names) for option, names in lists.items()}
        others = {"database": database, "schema": schema, "name": name}
        options = _options(None, execution_time, memory_limit, force=force, jobs=jobs)
        return _checked(Tracked, self._call("track_database", arguments | others, options))

    def run(
        self,
        models: Names | None = None,
        *,
        sources: Mapping[str, Table] | None = None,
        execution_time: Time | None = None,
        force: bool = False,
        accept_stale: bool = False,
        memory_limit: int | str | None = None,
        jobs: int | None = None,
    ) -> RunReport:
        """Brings the tables of these models, or of all, up to date.

        `sources` gives tables by the names that the queries use. `memory_limit` is bytes, or text such as `2GB`.

        If a model fails, those that do not read it still run.
        Then its error is raised, with the run's report in `report`.
        """
        options = _options(models, execution_time, memory_limit, force=force, accept_stale=accept_stale, jobs=jobs)
        return _checked(RunReport, self._call("run", options=options, sources=sources))

    def plan(
        self,
        models: Names | None = None,
        *,
        sources: Mapping[str, Table] | None = None,
        execution_time: Time | None = None,
        force: bool = False,
        memory_limit: int | str | None = None,
        jobs: int | None = None,
    ) -> Plan:
        """Says what `run` would do, and writes nothing. A guard that would stop it is in the plan, and not raised."""
        options = _options(models, execution_time, memory_limit, force=force, jobs=jobs)
        return _checked(Plan, self._call("plan", options=options, sources=sources))

    def ls(self, models: Names | None = None) -> list[ModelInfo]:
        """Lists the models, each after those that it reads."""
        return load(list[ModelInfo], self._call("ls", options=_options(models)).result())

    def publish(
        self, models: Names | None = None, *, to: str, verify: bool = False, force: bool = False
    ) -> PublishReport:
        """Makes tables of the database `to` equal to the models, sending only what has changed."""
        return _checked(PublishReport, self._call("publish", {"to": to}, _options(models, verify=verify, force=force)))

    @overload
    def query(
        self,
        sql: str,
        *,
        sources: Mapping[str, Table] | None = None,
        dialect: str = "datafusion",
        stream: Literal[False] = False,
        output: None = None,
    ) -> pyarrow.Table: ...

    @overload
    def query(
        self,
        sql: str,
        *,
        sources: Mapping[str, Table] | None = None,
        dialect: str = "datafusion",
        stream: Literal[True],
        output: None = None,
    ) -> pyarrow.RecordBatchReader: ...

    @overload
    def query(
        self,
        sql: str,
        *,
        sources: Mapping[str, Table] | None = None,
        dialect: str = "datafusion",
        output: File,
        format: Format | None = None,
    ) -> None: ...

    def query(
        self,
        sql: str,
        *,
        sources: Mapping[str, Table] | None = None,
        dialect: str = "datafusion",
        stream: bool = False,
        output: File | None = None,
        format: Format | None = None,
    ) -> pyarrow.Table | pyarrow.RecordBatchReader | None:
        """Runs a query over the models and sources. `as_of('a.b', TIME)` is a history at one time.

        It returns a `pyarrow.Table`. With `stream`, it returns a `pyarrow.RecordBatchReader`, which works the rows
        out as they are read, and stops when it is closed or dropped. With `output`, it writes a file and returns
        None. The file's extension gives the `format` by default.
        """
        question = {"sql": sql, "dialect": dialect}
        return self._rows({"query": question}, stream, output, format, sources)

    @overload
    def as_of(
        self,
        model: str,
        time: Time,
        *,
        known_at: Time | None = None,
        stream: Literal[False] = False,
        output: None = None,
    ) -> pyarrow.Table: ...

    @overload
    def as_of(
        self, model: str, time: Time, *, known_at: Time | None = None, stream: Literal[True], output: None = None
    ) -> pyarrow.RecordBatchReader: ...

    @overload
    def as_of(
        self, model: str, time: Time, *, known_at: Time | None = None, output: File, format: Format | None = None
    ) -> None: ...

    def as_of(
        self,
        model: str,
        time: Time,
        *,
        known_at: Time | None = None,
        stream: bool = False,
        output: File | None = None,
        format: Format | None = None,
    ) -> pyarrow.Table | pyarrow.RecordBatchReader | None:
        """The versions that held at a time, given as by `query`. With `known_at`, as the history stood then."""
        question = {"model": model, "time": time_text(time), "known_at": _time(known_at)}
        return self._rows({"as_of": question}, stream, output, format)

    @overload
    def history(
        self,
        model: str,
        key: object,
        *,
        known_at: Time | None = None,
        stream: Literal[False] = False,
        output: None = None,
    ) -> pyarrow.Table: ...

    @overload
    def history(
        self, model: str, key: object, *, known_at: Time | None = None, stream: Literal[True], output: None = None
    ) -> pyarrow.RecordBatchReader: ...

    @overload
    def history(
        self, model: str, key: object, *, known_at: Time | None = None, output: File, format: Format | None = None
    ) -> None: ...

    def history(
        self,
        model: str,
        key: object,
        *,
        known_at: Time | None = None,
        stream: bool = False,
        output: File | None = None,
        format: Format | None = None,
    ) -> pyarrow.Table | pyarrow.RecordBatchReader | None:
        """One key's versions, oldest first, given as by `query`. `key` is a value, or a tuple of its parts."""
        question = {"model": model, "key": _key(key), "known_at": _time(known_at)}
        return self._rows({"history": question}, stream, output, format)

    @overload
    def diff(
        self, model: str, start: Time, end: Time, *, stream: Literal[False] = False, output: None = None
    ) -> pyarrow.Table: ...

    @overload
    def diff(
        self, model: str, start: Time, end: Time, *, stream: Literal[True], output: None = None
    ) -> pyarrow.RecordBatchReader: ...

    @overload
    def diff(self, model: str, start: Time, end: Time, *, output: File, format: Format | None = None) -> None: ...

    def diff(
        self,
        model: str,
        start: Time,
        end: Time,
        *,
        stream: bool = False,
        output: File | None = None,
        format: Format | None = None,
    ) -> pyarrow.Table | pyarrow.RecordBatchReader | None:
        """The keys that were added, changed and removed between two times, given as by `query`."""
        question = {"model": model, "from": time_text(start), "to": time_text(end)}
        return self._rows({"diff": question}, stream, output, format)

    def report(self, models: Names | None = None, *, output: File) -> None:
        """Writes one HTML page with the models, their changes and each key's timeline."""
        path = Path(output)
        if path.exists() and not path.suffix.lower().startswith(".htm"):
            raise ValueError(f"`{path}` exists, and does not look like an earlier report; name a `.html` file")
        self._call("report", options=_options(models)).save(path)

    def render(self, model: str, *, execution_time: Time | None = None) -> str:
        """The Spark SQL with which a run would apply a batch of a model."""
        return str(self._call("render", {"model": model}, _options(None, execution_time)).result())

    def log(self, model: str) -> list[LogEntry]:
        """The runs and repairs of a model's table, oldest first."""
        return load(list[LogEntry], self._call("log", {"model": model}).result())

    @overload
    def restate(
        self,
        model: str,
        start: Time,
        *,
        downstream: Literal[False] = False,
        sources: Mapping[str, Table] | None = None,
        allow_missing: bool = False,
        execution_time: Time | None = None,
        force: bool = False,
        memory_limit: int | str | None = None,
        jobs: int | None = None,
    ) -> ModelReport: ...

    @overload
    def restate(
        self,
        model: str,
        start: Time,
        *,
        downstream: Literal[True],
        sources: Mapping[str, Table] | None = None,
        allow_missing: bool = False,
        execution_time: Time | None = None,
        force: bool = False,
        memory_limit: int | str | None = None,
        jobs: int | None = None,
    ) -> RunReport: ...

    @overload
    def restate(
        self,
        model: str,
        start: Time,
        *,
        downstream: bool,
        sources: Mapping[str, Table] | None = None,
        allow_missing: bool = False,
        execution_time: Time | None = None,
        force: bool = False,
        memory_limit: int | str | None = None,
        jobs: int | None = None,
    ) -> ModelReport | RunReport: ...

    def restate(
        self,
        model: str,
        start: Time,
        *,
        downstream: bool = False,
        sources: Mapping[str, Table] | None = None,
        allow_missing: bool = False,
        execution_time: Time | None = None,
        force: bool = False,
        memory_limit: int | str | None = None,
        jobs: int | None = None,
    ) -> ModelReport | RunReport:
        """Keeps what came before `start`, and does the rest again from the source.

        With `downstream`, it then brings the models that read this one up to date, and reports on them all.
        """
        arguments = {"model": model, "from": time_text(start), "downstream": downstream, "dry_run": False}
        options = _options(None, execution_time, memory_limit, force=force, allow_missing=allow_missing, jobs=jobs)
        call = self._call("restate", arguments, options, sources)
        return _checked(RunReport, call) if downstream else _checked(ModelReport, call)

    def plan_restate(
        self,
        model: str,
        start: Time,
        *,
        downstream: bool = False,
        sources: Mapping[str, Table] | None = None,
        allow_missing: bool = False,
        execution_time: Time | None = None,
        force: bool = False,
        memory_limit: int | str | None = None,
        jobs: int | None = None,
    ) -> Plan:
        """Says what `restate` would do, and writes nothing."""
        arguments = {"model": model, "from": time_text(start), "downstream": downstream, "dry_run": True}
        options = _options(None, execution_time, memory_limit, force=force, allow_missing=allow_missing, jobs=jobs)
        return _checked(Plan, self._call("restate", arguments, options, sources))

    def undo(self, model: str, *, run: int | None = None, execution_time: Time | None = None) -> ModelReport:
        """Puts a model's table back to before its last run.

        With `run`, that must be the last run's number. If it is undone already, nothing changes.
        """
        return _checked(ModelReport, self._call("undo", {"model": model, "run": run}, _options(None, execution_time)))

    def redo(self, model: str, *, run: int | None = None, execution_time: Time | None = None) -> ModelReport:
        """Takes back the last `undo`, if no run has followed it.

        With `run`, that must be the number of the run that comes back. If it is not undone, nothing changes.
        """
        return _checked(ModelReport, self._call("redo", {"model": model, "run": run}, _options(None, execution_time)))

    def forget(
        self, model: str, key: object, *, force: bool = False, execution_time: Time | None = None
    ) -> ModelReport:
        """Erases a key and all older versions from a model's table, for good, and keeps the key out of later runs.

        `key` is a value, or a tuple or a list with one for each part. It fails if no file holds it, unless `force`.
        """
        options = _options(None, execution_time, force=force)
        return _checked(ModelReport, self._call("forget", {"model": model, "key": _key(key)}, options))

    def import_history(
        self,
        model: str,
        source: File,
        *,
        tool: Literal["dbt", "dlt", "databricks", "sqlmesh"],
        repair: bool = False,
        rename: Mapping[str, str] | None = None,
        drop: Names = (),
        valid_to_current: Time | None = None,
        to_time: str | None = None,
        last_run: Time | None = None,
        execution_time: Time | None = None,
        memory_limit: int | str | None = None,
    ) -> ImportReport:
        """Adopts a history that another tool kept. `source` is the name of a source or a view, or a path."""
        arguments = {
            "model": model,
            "source": _absolute(source) if Path(source).exists() else source,
            "tool": tool,
            "repair": repair,
            "rename": list((rename or {}).items()),
            "drop": _list(drop),
            "valid_to_current": _time(valid_to_current),
            "to_time": to_time,
            "last_run": _time(last_run),
        }
        return _checked(ImportReport, self._call("import", arguments, _options(None, execution_time, memory_limit)))

    def check(self, models: Names | None = None) -> RunReport:
        """Reads every file of the models' tables, and tests the rules that always hold."""
        return _checked(RunReport, self._call("check", options=_options(models)))

    def compact(self, models: Names | None = None) -> RunReport:
        """Merges small files, and deletes those past retention. The rows stay the same."""
        return _checked(RunReport, self._call("compact", options=_options(models)))

    def _call(
        self,
        command: str,
        arguments: Mapping[str, object] | None = None,
        options: Mapping[str, object] | None = None,
        sources: Mapping[str, Table] | None = None,
    ) -> Call:
        return Call(Place(self.folder, self._engine, self._warehouse), {command: arguments or {}}, options, sources)

    def _rows(
        self,
        question: object,
        stream: bool,
        output: File | None,
        format: Format | None,
        sources: Mapping[str, Table] | None = None,
    ) -> Any:
        if output is not None:
            if stream:
                raise ValueError("pass `output` or `stream`, not both")
            path = Path(output)
            return self._call("rows", {"format": _extension(path, format), "of": question}, sources=sources).save(path)
        if format is not None:
            raise ValueError("`format` is that of a file, so it needs `output`")

        from everwas._streams import Stream

        reader = Stream(self._call("rows", {"format": "arrows", "of": question}, sources=sources))
        if stream:
            return reader
        with reader:
            return reader.read_all()


def _extension(path: Path, format: Format | None) -> str:
    """The usual extension of the format to write, which is how the native module names it."""
    if format is not None:
        if format not in EXTENSIONS:
            raise ValueError(f"`format` is one of {', '.join(EXTENSIONS)}, not {format!r}")
        return EXTENSIONS[format]
    extension = path.suffix.lower().removeprefix(".")
    if extension not in EXTENSIONS.values():
        raise ValueError(f"`{path}` ends in none of .{', .'.join(EXTENSIONS.values())}; rename it, or pass `format`")
    return extension


def _list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _some(argument: str, names: Names | None) -> list[str]:
    """A list that came out empty must not be taken for all."""
    listed = [] if names is None else _list(names)
    if names is not None and not listed:
        raise ValueError(f"`{argument}` is empty; pass None for all")
    return listed


def _time(time: Time | None) -> str | None:
    return None if time is None else time_text(time)


def _key(key: object) -> list[str | None]:
    parts = key if isinstance(key, (tuple, list)) else [key]
    return [None if part is None else _key_text(part) for part in parts]


def _key_text(part: object) -> str:
    if isinstance(part, bytes):
        return part.decode()
    return f"{part:f}" if isinstance(part, Decimal) else str(part)


def _absolute(place: File) -> str:
    return place if isinstance(place, str) and "://" in place else str(Path(place).absolute())


def _options(
    models: Names | None,
    time: Time | None = None,
    limit: int | str | None = None,
    jobs: int | None = None,
    **flags: bool,
) -> dict[str, object]:
    if jobs is not None and jobs < 1:
        raise ValueError(f"`jobs` is at least 1, not {jobs}")
    size = limit if limit is None or isinstance(limit, str) else f"{limit / 1000}kB"
    return {
        "models": _some("models", models),
        "execution_time": _time(time),
        "memory_limit": size,
        "jobs": jobs,
        **flags,
    }


def _checked(kind: type[Report], call: Call) -> Report:
    """A call's report. Its warnings are issued, and its first error is raised."""
    report = load(kind, call.result())
    whole: ModelReport | RunReport | Plan | PublishReport = report
    models: list[ModelReport | Published] = [whole] if isinstance(whole, ModelReport) else [*whole.models.values()]
    warn(f"{it.model}: {warning}" for it in models if isinstance(it, ModelReport) for warning in it.warnings)
    for model in models:
        if model.error and not (isinstance(whole, Plan) and isinstance(model.error, RefusedError)):
            model.error.report = whole
            raise model.error
    return report
