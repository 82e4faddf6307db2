"""The stand-in kubelet's API: a container's log, and exec by version 5 of the WebSocket form."""

import base64
import hashlib
import json
import os
import pty
import queue
import select
import socket
import ssl
import struct
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

_STDIN, _STDOUT, _STDERR, _STATUS, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
_NOT_RUNNING = (
    "Internal error occurred: error executing command in container: container not running"
)
_ACCEPT = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455 fixes this.


class KubeletServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, plane, containers):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.containers = containers
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(plane.certificate, plane.key)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, address)

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        _, what, _, pod, _ = url.path.split("/")
        container, self.close_connection = self.server.containers.get(pod), True
        if what == "containerLogs" and container and container.pid:
            self._answer(200, (container.folder / "log").read_bytes())
        elif what == "exec" and container and container.pid and not container.is_over:
            asked = parse_qs(url.query)
            self._exec(container, asked["command"], has_terminal="tty" in asked)
        else:
            self._answer(400 if what == "containerLogs" else 500, b"container not found")

    def log_message(self, *details):
        pass

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _exec(self, container, command, has_terminal):
        digest = hashlib.sha1(self.headers["Sec-WebSocket-Key"].encode() + _ACCEPT).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.send_header("Sec-WebSocket-Protocol", "v5.channel.k8s.io")
        self.end_headers()
        process = (_in_a_terminal if has_terminal else _with_pipes)(container, command)
        given = queue.SimpleQueue()
        threading.Thread(target=_feed, args=(process.stdin, given), daemon=True).start()
        try:
            self._relay(process, given)
        finally:
            given.put(None)
        status = {"status": "Success"}
        code = process.wait()
        if code == 1 and not Path(f"/proc/{container.pid}/ns/pid").exists():
            # The container ended just before it was entered, which is no status of the command's.
            status = {"status": "Failure", "reason": "InternalError", "message": _NOT_RUNNING}
        elif code:
            cause = {"reason": "ExitCode", "message": str(code if code > 0 else 128 - code)}
            status = {
                "status": "Failure",
                "reason": "NonZeroExitCode",
                "details": {"causes": [cause]},
            }
        self._send(bytes([_STATUS]) + json.dumps(status).encode())
        self._send(struct.pack(">H", 1000), kind=8)
        while self._receive()[0] != 8:  # Closing with unread data would reset the connection.
            pass

    def _relay(self, process, given):
        """One thread does all that touches the socket, which TLS demands."""
        channels, channel = {process.stdout: _STDOUT, process.stderr: _STDERR}, _STDIN
        channels.pop(None, None)
        while channels:
            has_more = self.connection.pending()
            ready = select.select([self.connection, *channels], [], [], 0 if has_more else None)[0]
            for pipe in channels.keys() & ready:
                if data := _read_from(pipe):
                    self._send(bytes([channels[pipe]]) + data)
                else:
                    del channels[pipe]
            if has_more or self.connection in ready:
                kind, data = self._receive()
                if kind == 8:
                    raise ConnectionResetError
                if kind == 9:
                    self._send(data, kind=10)
                    continue
                channel, data = (data[0], data[1:]) if kind else (channel, data)
                if channel != _RESIZE:
                    given.put(None if channel == _CLOSE else data)

    def _send(self, data, kind=2):
        size = len(data)
        length = bytes([size]) if size < 126 else struct.pack(">BH", 126, size & 0xFFFF)
        length = struct.pack(">BQ", 127, size) if size > 0xFFFF else length
        self.connection.sendall(bytes([0x80 | kind]) + length + data)

    def _receive(self):
        first, second = self._read(2)
        size = second & 127
        size = int.from_bytes(self._read(2 if size == 126 else 8), "big") if size >= 126 else size
        mask = (self._read(4) * (size // 4 + 1))[:size]
        plain = int.from_bytes(self._read(size), "big") ^ int.from_bytes(mask, "big")
        return first & 15, plain.to_bytes(size, "big")

    def _read(self, size):
        data = b""
        while len(data) < size:
            if not (more := self.connection.recv(size - len(data))):
                raise ConnectionResetError
            data += more
        return data


def _with_pipes(container, command):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(container.entering(command), env=container.variables, **pipes)


def _in_a_terminal(container, command):
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        ["/usr/bin/setsid", "--ctty", "--wait", *container.entering(command)],
        env=container.variables | {"TERM": "xterm"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
    )
    os.close(terminal)
    process.stdin, process.stdout = os.fdopen(os.dup(screen), "wb"), os.fdopen(screen, "rb")
    return process


def _read_from(pipe):
    with suppress(OSError):  # The end of a terminal reads as an error.
        return os.read(pipe.fileno(), 1 << 20)
    return b""


def _feed(pipe, given):
    with suppress(OSError), pipe:
        for data in iter(given.get, None):
            pipe.write(data)
            pipe.flush()
