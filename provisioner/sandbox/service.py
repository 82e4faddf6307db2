"""An HTTP service on loopback that records its calls and fails on request."""

import json
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from provisioner.runtime.clock import Clock


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    seconds_a_byte: float = 0  # The body trickles at this pace, in real time.

    @classmethod
    def json(cls, status: int, data: object, headers: Mapping[str, str] | None = None) -> "Answer":
        sent = {"Content-Type": "application/json", **(headers or {})}
        return cls(status, json.dumps(data).encode(), sent)


@dataclass(kw_only=True)
class Call:
    method: str
    path: str
    headers: dict[str, str]  # The names are in lower case.
    body: bytes
    parameters: dict[str, str]
    at: float
    operation: str = ""
    answer: Answer | None = None
    faulted: bool = False


# An effect gets the call and the means to carry it out. Returning None drops the connection.
Effect = Callable[[Call, Callable[[], Answer]], Answer | None]


def reply(answer: Answer) -> Effect:
    return lambda call, proceed: answer


def lose_reply(call: Call, proceed: Callable[[], Answer]) -> None:
    proceed()


def lose_request(call: Call, proceed: Callable[[], Answer]) -> None:
    return None


def trickle(call: Call, proceed: Callable[[], Answer]) -> Answer:
    return replace(proceed(), seconds_a_byte=1)


@dataclass
class Fault:
    operation: str
    effect: Effect
    times: int | None
    when: Callable[[Call], bool]


class Service:
    def __init__(self, clock: Clock, lock: "threading.RLock", tick: Callable[[], None]) -> None:
        """Calls take effect one at a time under the lock, each after a tick."""
        self.clock = clock
        self.lock = lock
        self.log: list[Call] = []
        self.faults: list[Fault] = []
        # This is real time. Half of it passes before a call takes effect, and half after.
        self.latency_s = 0.0
        self.closed = threading.Event()
        self._tick = tick
        self._servers: list[_Server] = []
        self.url = f"http://127.0.0.1:{self.listen('127.0.0.1', 0)}"

    def listen(self, host: str, port: int) -> int:
        """Serves at this address too, and returns its port."""
        self._servers.append(server := _Server(self, (host, port)))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server.server_port

    def close(self) -> None:
        self.closed.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def fault(
        self,
        operation: str,
        effect: Effect,
        *,
        times: int | None = 1,
        when: Callable[[Call], bool] = lambda call: True,
    ) -> None:
        """Scripts a fault. The operation * matches every call, and times=None never runs out."""
        self.faults.append(Fault(operation, effect, times, when))

    def calls(self, operation: str) -> list[Call]:
        return [call for call in self.log if call.operation == operation]

    def identify(self, call: Call) -> str:
        raise NotImplementedError

    def serve(self, call: Call) -> Answer:
        raise NotImplementedError

    def handle(self, call: Call) -> Answer | None:
        def proceed() -> Answer:
            with self.lock:
                self._tick()
                return self.serve(call)

        with self.lock:
            call.operation = self.identify(call)
            self.log.append(call)
            fault = self._take_fault(call)
        call.faulted = fault is not None
        time.sleep(self.latency_s / 2)
        call.answer = fault.effect(call, proceed) if fault else proceed()
        time.sleep(self.latency_s / 2)
        return call.answer

    def _take_fault(self, call: Call) -> Fault | None:
        for fault in self.faults:
            matches = fault.operation in ("*", call.operation) and fault.times != 0
            if matches and fault.when(call):
                fault.times = None if fault.times is None else fault.times - 1
                return fault
        return None


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, service: Service, address: tuple[str, int]) -> None:
        super().__init__(address, _Handler)
        self.service = service


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # Tests kill clients in the middle of calls on purpose.
            super().handle()

    def _respond(self) -> None:
        service, url = self.server.service, urlsplit(self.path)
        answer = service.handle(
            Call(
                method=self.command,
                path=url.path,
                headers={name.lower(): value for name, value in self.headers.items()},
                body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
                parameters=dict(parse_qsl(url.query, keep_blank_values=True)),
                at=service.clock.now(),
            )
        )
        if answer is None:
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        date = self.date_time_string(service.clock.now())
        sent = {"Date": date, **answer.headers, "Content-Length": str(len(answer.body))}
        for name, value in sent.items():
            self.send_header(name, value)
        self.end_headers()
        if not answer.seconds_a_byte:
            self.wfile.write(answer.body)
            return
        for byte in answer.body:
            self.wfile.write(bytes([byte]))
            if service.closed.wait(answer.seconds_a_byte):
                self.close_connection = True
                return

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _respond

    def log_message(self, format: str, *args: Any) -> None:
        pass
