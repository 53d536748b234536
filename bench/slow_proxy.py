"""An HTTP proxy on loopback that makes a server seem far away. It delays each request, and records it.

It changes no byte, so signatures hold. Bodies go from socket to socket inside the kernel, which needs Linux.
"""

import contextlib
import fcntl
import os
import socket
import threading
import time
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

PIPE_BYTES = 1 << 20


@dataclass
class Request:
    method: str
    path: str
    range: str
    start: float
    end: float
    status: int = 0
    sent: int = 0
    fetched: int = 0


def in_a_row(requests: list[Request]) -> int:
    """The longest chain of requests of which each starts after the one before has ended."""
    length, end = 0, float("-inf")
    for request in sorted(requests, key=lambda request: request.end):
        if request.start >= end:
            length, end = length + 1, request.end
    return length


def read_through(source: socket.socket, mark: bytes) -> bytes:
    """Takes nothing after the mark from the socket."""
    text = b""
    while not text.endswith(mark):
        waiting = source.recv(8192, socket.MSG_PEEK)
        if not waiting:
            raise ConnectionError("closed")
        before, found, _ = (text + waiting).partition(mark)
        text += source.recv(len(before + found) - len(text))
    return text


def read_head(source: socket.socket) -> tuple[bytes, list[str], dict[str, str]]:
    """The bytes of a message's head, the words of its first line, and its headers."""
    head = read_through(source, b"\r\n\r\n")
    first, *lines = head.decode("latin-1").strip().split("\r\n")
    pairs = (line.partition(":") for line in lines)
    return head, first.split(), {name.lower(): value.strip() for name, _, value in pairs}


@dataclass
class Relay:
    """One direction of one request."""

    source: socket.socket
    target: socket.socket
    pipe: tuple[int, int]
    request: Request

    def stamp(self) -> None:
        """Comes before each write. After the last one, the client may already have sent its next request."""
        self.request.end = time.perf_counter()

    def send(self, data: bytes) -> bytes:
        self.stamp()
        self.target.sendall(data)
        return data

    def splice(self, size: int) -> int:
        left = size
        while left:
            held = os.splice(self.source.fileno(), self.pipe[1], min(left, PIPE_BYTES))
            if not held:
                raise ConnectionError("closed")
            left -= held
            while held:
                self.stamp()
                held -= os.splice(self.pipe[0], self.target.fileno(), held)
        return size

    def body(self, headers: dict[str, str]) -> int:
        if "chunked" not in headers.get("transfer-encoding", ""):
            return self.splice(int(headers.get("content-length", 0)))
        total = 0
        while size := int(self.send(read_through(self.source, b"\r\n")).split(b";")[0], 16):
            total += self.splice(size + 2) - 2
        while self.send(read_through(self.source, b"\r\n")) != b"\r\n":
            pass  # a trailer
        return total


class SlowProxy:
    def __init__(self, server_url: str, delay: float) -> None:
        server = urlsplit(server_url)
        self.server, self.delay = (server.hostname, server.port or 80), delay
        self.requests: list[Request] = []
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            threading.Thread(target=self.serve, args=(self.listener.accept()[0],), daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        with client, socket.create_connection(self.server) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            pipe = os.pipe()
            with contextlib.suppress(PermissionError):  # A user's pipes may take only so much in all.
                fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, PIPE_BYTES)
            with contextlib.suppress(ConnectionError):
                while True:
                    self.pass_on(client, server, pipe)
            for descriptor in pipe:
                os.close(descriptor)

    def pass_on(self, client: socket.socket, server: socket.socket, pipe: tuple[int, int]) -> None:
        head, (method, path, _), headers = read_head(client)
        now = time.perf_counter()
        request = Request(method, unquote(path), headers.get("range", "").removeprefix("bytes="), now, now)
        self.requests.append(request)
        up, down = Relay(client, server, pipe, request), Relay(server, client, pipe, request)
        time.sleep(self.delay)
        up.send(head)
        request.sent = up.body(headers)
        while request.status < 200:
            head, words, headers = read_head(server)
            request.status = int(words[1])
            down.send(head)
        if method != "HEAD" and request.status not in (204, 304):
            request.fetched = down.body(headers)
