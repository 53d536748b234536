"""Calls of the native module: their arguments on the way in, and their reports or rows on the way out."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, SupportsIndex

from everwas import _everwas
from everwas._errors import EverwasWarning, typed_errors
from everwas._values import Table, write_parquet

# ADBC drivers that pip has installed are found here.
_everwas.add_driver_folders([folder for folder in sys.path if Path(folder).is_absolute()])


@dataclass(frozen=True)
class Place:
    """Where a project is, and where its work is done and kept."""

    folder: Path
    engine: str | None
    warehouse: str | None


class Call:
    """A command at work on another thread. Closing it, or dropping it, stops the work."""

    def __init__(
        self,
        place: Place,
        command: Mapping[str, object],
        options: Mapping[str, object] | None = None,
        sources: Mapping[str, Table] | None = None,
    ) -> None:
        self._call: _everwas.Call | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._result: Any = None
        self._has_ended = False
        try:
            paths = {name: self._written(name, table) for name, table in (sources or {}).items()}
            request = vars(place) | {"sources": paths, "options": options or {}, "command": command}
            self._call = _everwas.start(json.dumps(request, default=_plain))
        except BaseException:
            self.close()
            raise

    def _written(self, name: str, table: Table) -> Path:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="everwas-")
        # One name each time, so that other rows for an applied batch count as they do in a file that is replaced.
        path = Path(tempfile.mkdtemp(dir=self._folder.name), "table.parquet")
        write_parquet(name, table, path)
        return path

    def close(self) -> None:
        self._call = None
        if self._folder:
            self._folder.cleanup()

    __del__ = close

    def piece(self) -> bytes:
        """The next bytes that the command writes. There are none only once it has succeeded."""
        try:
            while not self._has_ended:
                if self._call is None:
                    raise ValueError("the stream was closed before its end")
                with typed_errors():
                    message = self._call.next()
                if isinstance(message, str):
                    self._result, self._has_ended = json.loads(message), True
                elif message:
                    return message
        except BaseException:
            self.close()
            raise
        self.close()
        return b""

    def result(self) -> Any:
        """Waits for the command's end, and returns its report."""
        with closing(self):
            while self.piece():
                pass
        return self._result

    def save(self, path: Path) -> None:
        """Writes the command's bytes to a file, whole or not at all."""
        with closing(self), _replacing(path) as file:
            while piece := self.piece():
                file.write(piece)
        warn(self._result)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    # A pipe or a device must not be replaced, and neither must a file that a shell has opened for us.
    is_open = any(path.is_relative_to(start) for start in ("/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"))
    if is_open or (path.exists() and not path.is_file()):
        with path.open("ab") as file:
            yield file
        return
    target = path.resolve()
    # The name is hidden, so that a source in that folder never reads it.
    staged = target.with_name(f".everwas-{uuid.uuid4()}")
    try:
        staged.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with staged.open("wb") as file:
            if target.exists():
                staged.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        staged.replace(target)
    finally:
        staged.unlink(missing_ok=True)


def _plain(value: object) -> str | int:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, SupportsIndex):
        return value.__index__()
    raise TypeError(f"everwas cannot take {value!r} as an argument")


def warn(messages: Iterable[str]) -> None:
    """Issues warnings at the line outside this package that led to them."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    for message in messages:
        warnings.warn(message, EverwasWarning, stacklevel=level)
