"""Calls of the native module: their arguments on the way in, and their reports or rows on the way out."""

from __future__ import annotations

import io
import json
import os
import sys
import tempfile
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from everwas import _everwas
from everwas._errors import EverwasWarning, typed_errors
from everwas._values import Table, write_parquet

if TYPE_CHECKING:
    import pyarrow
    from _typeshed import WriteableBuffer

# ADBC drivers that pip has installed are found here.
_everwas.add_driver_folders([folder for folder in sys.path if Path(folder).is_absolute()])


@dataclass(frozen=True)
class Place:
    """Where a project is, and where its work is done and kept."""

    folder: Path
    engine: str | None
    warehouse: str | None


class Call(io.RawIOBase):
    """A command at work on another thread. Reading gives the bytes that it writes, and closing stops it."""

    def __init__(
        self,
        place: Place,
        command: Mapping[str, object],
        options: Mapping[str, object] | None = None,
        sources: Mapping[str, Table] | None = None,
    ) -> None:
        self._call: _everwas.Call | None = None
        self._piece = memoryview(b"")
        self._result: Any = None
        self._folder = tempfile.TemporaryDirectory(prefix="everwas-") if sources else None
        try:
            paths = {name: self._written(name, table) for name, table in (sources or {}).items()}
            request = vars(place) | {"sources": paths, "options": options or {}, "command": command}
            self._call = _everwas.start(json.dumps(request, default=_text))
        except BaseException:
            self.close()
            raise

    def _written(self, name: str, table: Table) -> Path:
        # One name each time, so that other rows for an applied batch count as they do in a file that is replaced.
        path = Path(tempfile.mkdtemp(dir=self._folder.name if self._folder else None), "table.parquet")
        write_parquet(name, table, path)
        return path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        while not self._piece and self._call:
            with typed_errors():
                message = self._call.next()
            if isinstance(message, str):
                self._result, self._call = json.loads(message), None
            else:
                self._piece = memoryview(message)
        room = memoryview(buffer)
        size = min(len(room), len(self._piece))
        room[:size], self._piece = self._piece[:size], self._piece[size:]
        return size

    def result(self) -> Any:
        """Waits for the command's end, and returns its report."""
        with self:
            self.readall()
        return self._result

    def close(self) -> None:
        self._call = None
        if self._folder:
            self._folder.cleanup()
        super().close()

    def reader(self) -> pyarrow.RecordBatchReader:
        """The rows of a command that writes Arrow. They are worked out as they are read."""
        import pyarrow

        file = io.BufferedReader(self)
        try:
            stream = pyarrow.ipc.open_stream(file)
        except BaseException:
            file.close()
            raise

        def batches() -> Iterator[pyarrow.RecordBatch]:
            with file:
                yield from stream
                warn(self.result())

        return pyarrow.RecordBatchReader.from_batches(stream.schema, batches())

    def save(self, path: Path) -> None:
        """Writes the command's bytes to a file, whole or not at all."""
        path = path.resolve()
        staged = path.with_name(f".everwas-{uuid.uuid4()}")
        try:
            with self, staged.open("xb") as file:
                if path.exists():
                    staged.chmod(path.stat().st_mode)
                while piece := self.read(1 << 20):
                    file.write(piece)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)
        warn(self._result)


def _text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"everwas cannot take {value!r} as an argument")


def warn(messages: Iterable[str]) -> None:
    """Issues warnings at the line outside this package that led to them."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    for message in messages:
        warnings.warn(message, EverwasWarning, stacklevel=level)
