"""Rows that are worked out as they are read. This imports pyarrow, so import it only when rows are asked for."""

from __future__ import annotations

import pyarrow.ipc

from everwas._calls import Call, warn

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class Stream(pyarrow.ipc.RecordBatchStreamReader):  # type: ignore[misc]
    """A reader whose `close` stops the work, which that of `RecordBatchReader.from_batches` cannot."""

    def __init__(self, call: Call) -> None:
        self._file = _File(call)
        try:
            super().__init__(self._file)
        except BaseException:
            call.close()
            raise

    def close(self) -> None:
        self._file.close()


class _File:
    """A command's bytes, as pyarrow reads them. After an error each read fails, so none looks like the end."""

    # If this were true, pyarrow would stop reading with an error of its own.
    closed = False

    def __init__(self, call: Call) -> None:
        self._call = call
        self._buffer = bytearray()
        self._tail = b""
        self._error: Exception | None = None

    def read(self, size: int) -> bytes:
        if self._error:
            raise self._error
        try:
            # pyarrow reads nothing after the end's mark, but the command has yet to give its warnings or its error.
            while len(self._buffer) < size or self._tail == END_OF_STREAM:
                piece = self._call.piece()
                if not piece:
                    self._tail = b""
                    warn(self._call.result())
                    break
                self._buffer += piece
                self._tail = (self._tail + piece[-8:])[-8:]
            data = bytes(memoryview(self._buffer)[:size])
            del self._buffer[:size]
        except BaseException as error:
            self._error = error if isinstance(error, Exception) else ValueError("the stream was interrupted")
            self.close()
            raise
        return data

    def close(self) -> None:
        self._error = self._error or ValueError("the stream is closed")
        self._call.close()
